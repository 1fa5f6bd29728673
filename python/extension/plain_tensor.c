#include "plain_tensor.h"

#include "call.h"
#include "host.h"

static struct {
  PyObject *tensor, *parameter;
  PyObject *dtypes[TRIMTAB_BOOL + 1];
  PyObject *empty[TRIMTAB_CUDA + 1], *current_gpu;
} lent;

PyObject *attach_plain(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject **dtypes = lent.dtypes;
  if (!PyArg_ParseTuple(args, "(OO)(OOOOO)OOO", &lent.tensor, &lent.parameter,
                        &dtypes[TRIMTAB_FLOAT64], &dtypes[TRIMTAB_FLOAT32],
                        &dtypes[TRIMTAB_FLOAT16], &dtypes[TRIMTAB_BFLOAT16], &dtypes[TRIMTAB_BOOL],
                        &lent.empty[TRIMTAB_CPU], &lent.empty[TRIMTAB_CUDA], &lent.current_gpu)) {
    return NULL;
  }
  Py_INCREF(args); /* keeps them all alive */
  Py_RETURN_NONE;
}

bool plain_view(PyObject *tensor, trimtab_tensor *view) {
  const PyObject *type = (PyObject *)Py_TYPE(tensor);
  return (type == lent.tensor || type == lent.parameter) &&
         host_view_as_it_is(tensor, false, view) && view->data;
}

bool plain_device(trimtab_device device) {
  if (device.type == TRIMTAB_CPU) {
    return true;
  }
  PyObject *current = PyObject_CallNoArgs(lent.current_gpu);
  const bool is_current = current && PyLong_AsLong(current) == device.index;
  Py_XDECREF(current);
  return is_current;
}

bool is_row_major(const trimtab_tensor *view) {
  int64_t step = 1;
  for (int32_t axis = view->rank - 1; axis >= 0; axis--) {
    if (view->shape[axis] > 1 && view->strides[axis] != step) {
      return false;
    }
    step *= view->shape[axis];
  }
  return true;
}

bool is_dense(const trimtab_tensor *view) {
  for (int32_t axis = 0; axis < view->rank; axis++) {
    int64_t faster = 1;
    for (int32_t other = 0; other < view->rank; other++) {
      const int64_t ahead = view->strides[axis] - view->strides[other];
      faster *= ahead > 0 || (ahead == 0 && other > axis) ? view->shape[other] : 1;
    }
    if (view->shape[axis] > 1 && view->strides[axis] != faster) {
      return false;
    }
  }
  return true;
}

PyObject *plain_dtype(trimtab_dtype dtype) { return lent.dtypes[dtype]; }

PyObject *plain_empty(trimtab_tensor *view) {
  PyObject *shape = tuple_of_integers(view->rank, view->shape);
  PyObject *strides = shape ? tuple_of_integers(view->rank, view->strides) : NULL;
  PyObject *tensor = strides ? PyObject_CallFunctionObjArgs(lent.empty[view->device.type], shape,
                                                            strides, lent.dtypes[view->dtype], NULL)
                             : NULL;
  Py_XDECREF(shape);
  Py_XDECREF(strides);
  if (tensor && !host_data(tensor, &view->data)) {
    Py_CLEAR(tensor);
  }
  return tensor;
}
