#include "blas/cublas_gemm.h"
#include "core/error.h"
#include "cuda/runtime/context.h"

#include <cublas_v2.h>
#include <pthread.h>

#define IS(ours, theirs) _Static_assert((int)(ours) == (int)(theirs), #theirs)
IS(TT_CUDA_R_32F, CUDA_R_32F);
IS(TT_CUDA_R_64F, CUDA_R_64F);
IS(TT_CUDA_R_16F, CUDA_R_16F);
IS(TT_CUDA_R_16BF, CUDA_R_16BF);
IS(TT_CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F);
IS(TT_CUBLAS_COMPUTE_64F, CUBLAS_COMPUTE_64F);
IS(TT_CUBLAS_COMPUTE_TF32, CUBLAS_COMPUTE_32F_FAST_TF32);
IS(TT_CUBLAS_FULL_PRECISION_SUMS, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
IS(TT_CUBLAS_GEMM_DEFAULT, CUBLAS_GEMM_DEFAULT);
IS(true, CUBLAS_OP_T);

/* One handle serves all of a context's streams, since every call brings its own workspace. The lock
 * keeps those settings together with their product, and is held only while that is queued.
 * A handle is never destroyed, since its context may be gone. */
static struct owned_handle {
  uint64_t context_id;
  cublasHandle_t handle;
} handles[TT_CACHED_CONTEXTS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static trimtab_status check(cublasStatus_t status) {
  return status == CUBLAS_STATUS_SUCCESS
             ? TRIMTAB_OK
             : TT_FAIL(TRIMTAB_DEVICE_ERROR, "device: cuBLAS: %s", cublasGetStatusString(status));
}

static trimtab_status queue(const trimtab_context *context, const tt_gemm *g, void *scratch,
                            size_t scratch_bytes) {
  static const tt_cublas_functions linked = {(tt_cublas_function)cublasGetMathMode,
                                             (tt_cublas_function)cublasSetMathMode,
                                             (tt_cublas_function)cublasGemmEx};
  const uint64_t id = tt_cuda_context_id();
  struct owned_handle *own = &handles[id % TT_CACHED_CONTEXTS];
  if (own->context_id != id) {
    own->context_id = 0;
    TT_TRY(check(cublasCreate(&own->handle)));
    own->context_id = id;
  }
  TT_TRY(check(cublasSetStream(own->handle, context->stream))); /* first: it drops the workspace */
  TT_TRY(check(cublasSetWorkspace(own->handle, scratch, scratch_bytes)));
  return check((cublasStatus_t)tt_cublas_gemm(&linked, own->handle, g));
}

trimtab_status tt_linked_cublas(const trimtab_context *context, const tt_gemm *g, void *scratch,
                                size_t scratch_bytes) {
  TT_TRY(tt_cuda_push_context());
  (void)pthread_mutex_lock(&lock);
  const trimtab_status status = queue(context, g, scratch, scratch_bytes);
  (void)pthread_mutex_unlock(&lock);
  tt_cuda_pop_context();
  return status;
}
