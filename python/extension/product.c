/* A matrix product on PyTorch's cuBLAS, whose own calls take their precision from global settings.
 * _native.pyi has the signatures. */
#include "call.h"

#include "blas/cublas_gemm.h"
#include "core/error.h"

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

typedef struct product_options {
  int64_t handle, allow_tf32, accumulates;
} product_options;

static tt_matrix matrix_of(const trimtab_tensor *tensor) {
  return (tt_matrix){tensor->data, tensor->strides[0], tensor->strides[1]};
}

static trimtab_status call_product(const trimtab_context *Py_UNUSED(context), const void *given,
                                   const trimtab_tensor *const *tensors, size_t *workspace_bytes) {
  const product_options *options = given;
  const trimtab_tensor *a = tensors[0], *b = tensors[1], *c = tensors[2];
  const tt_product product = {.dtype = c->dtype,
                              .c_dtype = c->dtype,
                              .allow_tf32 = options->allow_tf32,
                              .accumulates = options->accumulates,
                              .m = c->shape[0],
                              .n = c->shape[1],
                              .k = a->shape[1],
                              .a = {{matrix_of(a)}},
                              .b = {{matrix_of(b)}},
                              .c = {matrix_of(c)}};
  const tt_gemm gemm = tt_gemm_of(&product, 0, 0);
  const int status = workspace_bytes ? 0 : tt_cublas_gemm(&cublas, (void *)options->handle, &gemm);
  return status ? TT_FAIL(TRIMTAB_DEVICE_ERROR, "device: cuBLAS: status %d", status) : TRIMTAB_OK;
}

// NOLINTEND(performance-no-int-to-ptr)

static const pass product_pass = {.name = "trimtab::product",
                                  .call = call_product,
                                  .first_written = 2,
                                  .names = {"a", "b", "out"},
                                  .rarely_needs_workspace = true};

static PyObject *run_product(const pass *chosen, PyObject *given, PyObject *const *tensors,
                             Py_ssize_t count) {
  product_options options;
  return read_integer(given, 0, "handle", &options.handle) &&
                 read_integer(given, 1, "allow_tf32", &options.allow_tf32) &&
                 read_integer(given, 2, "accumulates", &options.accumulates)
             ? run_pass(chosen, &options, tensors, count)
             : NULL;
}

PASS_FUNCTION(cublas_product, run_product, product_pass)

bool add_product(PyObject *module) {
  static PyMethodDef functions[] = {
      {"attach_cublas", attach_cublas, METH_VARARGS, NULL},
      FAST_FUNCTION(cublas_product),
      {NULL, NULL, 0, NULL},
  };
  return !PyModule_AddFunctions(module, functions);
}
