/* A matrix product on PyTorch's cuBLAS, whose own calls take their precision from global settings.
 * _native.pyi has the signatures. */
#include <Python.h>

#include "blas/cublas_gemm.h"
#include "common/module.h"
#include "torch/stable.h"

static tt_cublas_functions cublas;

// NOLINTBEGIN(performance-no-int-to-ptr): Python gives addresses as numbers

static PyObject *attach_cublas(PyObject *Py_UNUSED(module), PyObject *args) {
  unsigned long long get_math_mode, set_math_mode, gemm_ex;
  if (!PyArg_ParseTuple(args, "KKK", &get_math_mode, &set_math_mode, &gemm_ex)) {
    return NULL;
  }
  cublas = (tt_cublas_functions){(tt_cublas_function)get_math_mode,
                                 (tt_cublas_function)set_math_mode, (tt_cublas_function)gemm_ex};
  Py_RETURN_NONE;
}

typedef struct product_call {
  void *handle;
  tt_gemm gemm;
  int status;
} product_call;

static void multiply(void *state) {
  product_call *c = state;
  c->status = tt_cublas_gemm(&cublas, c->handle, &c->gemm);
}

static tt_matrix matrix_of(const trimtab_tensor *tensor) {
  return (tt_matrix){tensor->data, tensor->strides[0], tensor->strides[1]};
}

static PyObject *cublas_product(PyObject *Py_UNUSED(module), PyObject *args) {
  enum { A, B, C, COUNT };
  unsigned long long cublas_handle;
  int allow_tf32, accumulates;
  PyObject *tensors[COUNT], *copies[COUNT] = {NULL};
  trimtab_tensor views[COUNT];
  bool is_ready = PyArg_ParseTuple(args, "(Kpp)OOO", &cublas_handle, &allow_tf32, &accumulates,
                                   &tensors[A], &tensors[B], &tensors[C]);
  for (int i = A; is_ready && i < COUNT; i++) {
    if (!stable_host.view(tensors[i], &views[i])) {
      PyErr_Clear();
      copies[i] = resolve_tensor(tensors[i], "a product's operand", i == C, false);
      is_ready = copies[i] && stable_host.view(copies[i], &views[i]);
    }
  }
  product_call c = {.status = 0};
  if (is_ready) {
    const tt_product product = {.dtype = views[C].dtype,
                                .c_dtype = views[C].dtype,
                                .allow_tf32 = allow_tf32,
                                .accumulates = accumulates,
                                .m = views[C].shape[0],
                                .n = views[C].shape[1],
                                .k = views[A].shape[1],
                                .a = {{matrix_of(&views[A])}},
                                .b = {{matrix_of(&views[B])}},
                                .c = {matrix_of(&views[C])}};
    c = (product_call){(void *)cublas_handle, tt_gemm_of(&product, 0, 0), 0};
    stable_host.launch("trimtab::product", multiply, &c);
  }
  for (int i = A; i < COUNT; i++) {
    Py_XDECREF(copies[i]);
  }
  if (c.status) {
    return PyErr_Format(PyExc_RuntimeError, "device: cuBLAS: status %d", c.status);
  }
  return is_ready ? Py_NewRef(Py_None) : NULL;
}

// NOLINTEND(performance-no-int-to-ptr)

bool add_product(PyObject *module) {
  static PyMethodDef functions[] = {
      {"attach_cublas", attach_cublas, METH_VARARGS, NULL},
      {"cublas_product", cublas_product, METH_VARARGS, NULL},
      {NULL, NULL, 0, NULL},
  };
  return !PyModule_AddFunctions(module, functions);
}
