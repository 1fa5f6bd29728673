/* The short route of the reductions. _native.pyi has the signatures. */
#include "plain_route.h"
#include "plain_tensor.h"
#include "reduction.h"

static struct { PyObject *plan, *record; } lent;

static PyObject *attach_plain_reduction(PyObject *Py_UNUSED(module), PyObject *args) {
  if (!PyArg_ParseTuple(args, "OO", &lent.plan, &lent.record)) {
    return NULL;
  }
  Py_INCREF(args); /* keeps them all alive */
  Py_RETURN_NONE;
}

/* ---- Forward ---- */

enum { KIND, INPUT, DIM, KEEPDIM, CORRECTION, ARGUMENTS };

/* A cache takes 1.0 and True for 1, so a plan is looked up only by exact types. */
static bool is_plain_dim(PyObject *dim) {
  if (!PyTuple_CheckExact(dim)) {
    return dim == Py_None || PyLong_CheckExact(dim);
  }
  for (Py_ssize_t i = PyTuple_Size(dim) - 1; i >= 0; i--) {
    if (!PyLong_CheckExact(PyTuple_GetItem(dim, i))) {
      return false;
    }
  }
  return true;
}

/* Returns the options and y's shape, as a pair. If it cannot, an exception may be set. */
static PyObject *find_plan(PyObject *const *args, const trimtab_tensor *x) {
  PyObject *dim = PyList_CheckExact(args[DIM]) ? PyList_AsTuple(args[DIM]) : Py_NewRef(args[DIM]);
  const bool is_plain =
      dim && is_plain_dim(dim) && PyBool_Check(args[KEEPDIM]) &&
      (PyLong_CheckExact(args[CORRECTION]) || PyFloat_CheckExact(args[CORRECTION]));
  PyObject *shape = is_plain ? tuple_of_integers(x->rank, x->shape) : NULL;
  PyObject *plan =
      shape ? PyObject_CallFunctionObjArgs(lent.plan, args[KIND], shape, dim, args[KEEPDIM],
                                           args[CORRECTION], plain_dtype(x->dtype), NULL)
            : NULL;
  Py_XDECREF(dim);
  Py_XDECREF(shape);
  return plan;
}

static bool read_plan(PyObject *plan, const trimtab_tensor *x, trimtab_reduction *reduction,
                      trimtab_tensor *y) {
  int32_t rank;
  int64_t shape[TRIMTAB_MAX_RANK];
  if (!read_integers(PyTuple_GetItem(plan, 1), "shape", &rank, shape)) {
    return false;
  }
  *y = trimtab_dense(NULL, x->dtype, rank, shape);
  y->device = x->device;
  return read_reduction(PyTuple_GetItem(plan, 0), reduction);
}

/* Returns y, or for moments y and the variance. */
static PyObject *reduce(const trimtab_reduction *reduction, const trimtab_tensor *x,
                        trimtab_tensor *y_view) {
  const bool has_variance = reduction->kind == TRIMTAB_MOMENTS;
  trimtab_tensor variance_view = *y_view;
  const trimtab_tensor *views[] = {x, y_view, has_variance ? &variance_view : NULL};
  PyObject *y = plain_empty(y_view), *outputs = NULL;
  PyObject *variance = y && has_variance ? plain_empty(&variance_view) : NULL;
  if ((has_variance ? variance : y) && run_on_views(&reduction_forward_pass, reduction, views, y)) {
    outputs = has_variance ? PyTuple_Pack(2, y, variance) : Py_NewRef(y);
  }
  Py_XDECREF(y);
  Py_XDECREF(variance);
  return outputs;
}

static PyObject *plain_reduction(PyObject *Py_UNUSED(module), PyObject *const *args,
                                 Py_ssize_t count) {
  trimtab_tensor x, y;
  trimtab_reduction reduction;
  if (count != ARGUMENTS || !plain_view(args[INPUT], &x) || !plain_device(x.device)) {
    return decline();
  }
  PyObject *plan = find_plan(args, &x);
  if (!plan || !read_plan(plan, &x, &reduction, &y)) {
    Py_XDECREF(plan);
    return decline();
  }
  const bool is_recorded = needs_graph(args[INPUT], NULL, NULL);
  PyObject *outputs = PyErr_Occurred() ? NULL : reduce(&reduction, &x, &y);
  PyObject *result = outputs && is_recorded
                         ? PyObject_CallFunction(lent.record, "O(OO)", args[INPUT], outputs,
                                                 PyTuple_GetItem(plan, 0))
                         : Py_XNewRef(outputs);
  Py_XDECREF(outputs);
  Py_DECREF(plan);
  return result;
}

/* ---- Backward ---- */

static PyObject *plain_reduction_backward(PyObject *Py_UNUSED(module), PyObject *const *args,
                                          Py_ssize_t count) {
  enum { X, DY, DVARIANCE, DX, PLACES };
  enum { OPTIONS, TENSORS };
  PyObject *const *given = args + TENSORS;
  trimtab_tensor storage[PLACES];
  const trimtab_tensor *views[PLACES] = {[DX] = &storage[DX]};
  trimtab_reduction reduction;
  if (count != TENSORS + DX || !read_reduction(args[OPTIONS], &reduction)) {
    return decline();
  }
  for (int i = X; i < DX; i++) {
    if (i == X || given[i] != Py_None) {
      views[i] = &storage[i];
      if (!plain_view(given[i], &storage[i])) {
        return decline();
      }
    }
  }
  if (!is_dense(views[X]) || !plain_device(views[X]->device)) {
    return decline();
  }
  storage[DX] = storage[X];
  PyObject *dx = plain_empty(&storage[DX]);
  PyObject *gradients = dx && run_on_views(&reduction_backward_pass, &reduction, views, dx)
                            ? PyTuple_Pack(2, dx, Py_None)
                            : NULL;
  Py_XDECREF(dx);
  return gradients;
}

bool add_plain_reductions(PyObject *module) {
  static PyMethodDef functions[] = {
      {"attach_plain_reduction", attach_plain_reduction, METH_VARARGS, NULL},
      FAST_FUNCTION(plain_reduction),
      FAST_FUNCTION(plain_reduction_backward),
      {NULL, NULL, 0, NULL},
  };
  return !PyModule_AddFunctions(module, functions);
}
