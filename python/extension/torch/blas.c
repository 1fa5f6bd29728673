/* Lends PyTorch's matrix products to the recurrent layers, through its stable C ABI. Its own calls
 * of cuBLAS take their precision from global settings, so these go to cuBLAS directly.
 * _native.pyi has the signatures. */
#include <Python.h>

#include "blas/cublas_gemm.h"
#include "common/module.h"
#include "torch/stable.h"

/* Each gives 0 for success, or else a number. */
static struct {
  int32_t (*aoti_torch_dtype_float16)(void), (*aoti_torch_dtype_bfloat16)(void);
  int32_t (*aoti_torch_device_type_cpu)(void);
  int32_t (*aoti_torch_create_tensor_from_blob)(void *data, int64_t rank, const int64_t *shape,
                                                const int64_t *strides, int64_t offset,
                                                int32_t dtype, int32_t device_type,
                                                int32_t device_index, void **tensor);
  int32_t (*aoti_torch_delete_tensor_object)(void *tensor);
  int32_t (*aoti_torch_cpu_addmm_out)(void *out, void *self, void *a, void *b, double beta,
                                      double alpha);
  int32_t (*aoti_torch_create_cuda_guard)(int32_t device_index, void **guard);
  int32_t (*aoti_torch_delete_cuda_guard)(void *guard);
  int32_t (*torch_get_current_cuda_blas_handle)(void **handle);
} shim;

static tt_cublas_functions cublas;

/* The handle is this thread's, which PyTorch sets to the current stream and gives a workspace. */
static trimtab_status multiply_on_gpu(const trimtab_context *context, const tt_gemm *gemm,
                                      void *scratch, size_t scratch_bytes) {
  (void)scratch, (void)scratch_bytes;
  void *guard = NULL, *own = NULL;
  if (shim.aoti_torch_create_cuda_guard(context->device.index, &guard)) {
    return TT_FAIL(TRIMTAB_DEVICE_ERROR, "device: PyTorch could not select it");
  }
  int status = shim.torch_get_current_cuda_blas_handle(&own);
  status = status ? status : tt_cublas_gemm(&cublas, own, gemm);
  shim.aoti_torch_delete_cuda_guard(guard);
  return status ? TT_FAIL(TRIMTAB_DEVICE_ERROR, "device: cuBLAS: status %d", status) : TRIMTAB_OK;
}

/* Gives the transpose of a matrix of `rows` by `columns`, which is row-major, or NULL. */
static void *transpose_of(tt_blas_matrix matrix, trimtab_dtype dtype, int rows, int columns) {
  const int64_t strides[] = {matrix.is_transposed ? 1 : matrix.pitch,
                             matrix.is_transposed ? matrix.pitch : 1};
  void *tensor = NULL;
  shim.aoti_torch_create_tensor_from_blob(
      matrix.data, 2, (int64_t[]){columns, rows}, strides, 0,
      dtype == TRIMTAB_FLOAT16 ? shim.aoti_torch_dtype_float16() : shim.aoti_torch_dtype_bfloat16(),
      shim.aoti_torch_device_type_cpu(), 0, &tensor);
  return tensor;
}

static trimtab_status multiply_on_cpu(const trimtab_context *context, const tt_gemm *g,
                                      void *scratch, size_t scratch_bytes) {
  (void)context, (void)scratch, (void)scratch_bytes;
  void *a = transpose_of(g->a, g->dtype, g->m, g->k), *b = transpose_of(g->b, g->dtype, g->k, g->n),
       *c = transpose_of(g->c, g->dtype, g->m, g->n);
  const bool is_done = a && b && c && !shim.aoti_torch_cpu_addmm_out(c, c, b, a, g->accumulates, 1);
  shim.aoti_torch_delete_tensor_object(a);
  shim.aoti_torch_delete_tensor_object(b);
  shim.aoti_torch_delete_tensor_object(c);
  return is_done ? TRIMTAB_OK : TT_FAIL(TRIMTAB_DEVICE_ERROR, "device: PyTorch's product failed");
}

/* PyTorch uses a CPU's 16-bit matrix units. In the other types the library's products are faster on
 * AMD's CPUs, and give the same bits on any number of threads. */
tt_blas torch_blas[TRIMTAB_CUDA + 1] = {
    {multiply_on_cpu, .takes_16_bits = true},
    {NULL, .takes_16_bits = true, .takes_compute_types = true, .widens = true}};

static bool find(PyObject *address_of, const char *name, void *function) {
  PyObject *address = PyObject_CallFunction(address_of, "s", name);
  void *found = address ? PyLong_AsVoidPtr(address) : NULL;
  Py_XDECREF(address);
  memcpy(function, (const void *)&found, sizeof found);
  return !PyErr_Occurred();
}

#define FIND(name) find(address_of, #name, (void *)&shim.name)

static PyObject *attach_cpu_blas(PyObject *Py_UNUSED(module), PyObject *address_of) {
  return FIND(aoti_torch_dtype_float16) && FIND(aoti_torch_dtype_bfloat16) &&
                 FIND(aoti_torch_device_type_cpu) && FIND(aoti_torch_create_tensor_from_blob) &&
                 FIND(aoti_torch_delete_tensor_object) && FIND(aoti_torch_cpu_addmm_out)
             ? Py_NewRef(Py_None)
             : NULL;
}

static PyObject *attach_cublas(PyObject *Py_UNUSED(module), PyObject *address_of) {
  if (!(FIND(aoti_torch_create_cuda_guard) && FIND(aoti_torch_delete_cuda_guard) &&
        FIND(torch_get_current_cuda_blas_handle) &&
        find(address_of, "cublasGetMathMode", (void *)&cublas.get_math_mode) &&
        find(address_of, "cublasSetMathMode", (void *)&cublas.set_math_mode) &&
        find(address_of, "cublasGemmEx", (void *)&cublas.gemm_ex))) {
    return NULL;
  }
  torch_blas[TRIMTAB_CUDA].multiply = multiply_on_gpu;
  Py_RETURN_NONE;
}

typedef struct product_call {
  trimtab_context context;
  tt_gemm gemm;
  trimtab_status status;
} product_call;

static void multiply(void *state) {
  product_call *c = state;
  c->status = multiply_on_gpu(&c->context, &c->gemm, NULL, 0);
}

static tt_matrix matrix_of(const trimtab_tensor *tensor) {
  return (tt_matrix){tensor->data, tensor->strides[0], tensor->strides[1]};
}

static PyObject *cublas_product(PyObject *Py_UNUSED(module), PyObject *args) {
  enum { A, B, C, COUNT };
  int allow_tf32;
  PyObject *tensors[COUNT], *copies[COUNT] = {NULL};
  trimtab_tensor views[COUNT];
  if (!torch_blas[TRIMTAB_CUDA].multiply) {
    return raise_status(TRIMTAB_UNSUPPORTED, "device: this PyTorch has no cuBLAS to lend");
  }
  bool is_ready =
      PyArg_ParseTuple(args, "OOOp", &tensors[A], &tensors[B], &tensors[C], &allow_tf32);
  for (int i = A; is_ready && i < COUNT; i++) {
    if (!stable_host.view(tensors[i], &views[i])) {
      PyErr_Clear();
      copies[i] = resolve_tensor(tensors[i], "a product's operand", i == C, false);
      is_ready = copies[i] && stable_host.view(copies[i], &views[i]);
    }
  }
  product_call c = {.status = TRIMTAB_OK};
  if (is_ready) {
    const tt_product product = {.dtype = views[C].dtype,
                                .c_dtype = views[C].dtype,
                                .allow_tf32 = allow_tf32,
                                .m = views[C].shape[0],
                                .n = views[C].shape[1],
                                .k = views[A].shape[1],
                                .a = {{matrix_of(&views[A])}},
                                .b = {{matrix_of(&views[B])}},
                                .c = {matrix_of(&views[C])}};
    c.context.device = views[C].device;
    c.gemm = tt_gemm_of(&product, 0, 0);
    stable_host.launch("trimtab::product", multiply, &c);
  }
  for (int i = A; i < COUNT; i++) {
    Py_XDECREF(copies[i]);
  }
  return c.status   ? raise_status(c.status, trimtab_last_error())
         : is_ready ? Py_NewRef(Py_None)
                    : NULL;
}

bool add_blas(PyObject *module) {
  static PyMethodDef functions[] = {
      {"attach_cpu_blas", attach_cpu_blas, METH_O, NULL},
      {"attach_cublas", attach_cublas, METH_O, NULL},
      {"cublas_product", cublas_product, METH_VARARGS, NULL},
      {NULL, NULL, 0, NULL},
  };
  return !PyModule_AddFunctions(module, functions);
}
