#include "blas/cublas_gemm.h"

typedef int (*get_math_mode)(void *handle, int *mode);
typedef int (*set_math_mode)(void *handle, int mode);
typedef int (*gemm_ex)(void *handle, int transposes_a, int transposes_b, int m, int n, int k,
                       const void *alpha, const void *a, int a_type, int a_pitch, const void *b,
                       int b_type, int b_pitch, const void *beta, void *c, int c_type, int c_pitch,
                       int compute_type, int algorithm);

static int queue(gemm_ex multiply, void *handle, const tt_gemm *g) {
  static const int TYPES[] = {[TRIMTAB_FLOAT32] = TT_CUDA_R_32F,
                              [TRIMTAB_FLOAT64] = TT_CUDA_R_64F,
                              [TRIMTAB_FLOAT16] = TT_CUDA_R_16F,
                              [TRIMTAB_BFLOAT16] = TT_CUDA_R_16BF};
  static const double doubles[] = {0, 1};
  static const float floats[] = {0, 1};
  const bool is_double = g->dtype == TRIMTAB_FLOAT64;
  const void *alpha = is_double ? (const void *)&doubles[1] : &floats[1];
  const void *beta = is_double ? (const void *)&doubles[g->accumulates] : &floats[g->accumulates];
  const bool uses_tf32 = g->allow_tf32 && g->dtype == TRIMTAB_FLOAT32;
  const int compute_type = is_double   ? TT_CUBLAS_COMPUTE_64F
                           : uses_tf32 ? TT_CUBLAS_COMPUTE_TF32
                                       : TT_CUBLAS_COMPUTE_32F;
  return multiply(handle, g->a.is_transposed, g->b.is_transposed, g->m, g->n, g->k, alpha,
                  g->a.data, TYPES[g->dtype], g->a.pitch, g->b.data, TYPES[g->dtype], g->b.pitch,
                  beta, g->c.data, TYPES[g->c_dtype], g->c.pitch, compute_type,
                  TT_CUBLAS_GEMM_DEFAULT);
}

int tt_cublas_gemm(const tt_cublas_functions *cublas, void *handle, const tt_gemm *gemm) {
  const set_math_mode set_mode = (set_math_mode)cublas->set_math_mode;
  int mode = 0;
  int status = ((get_math_mode)cublas->get_math_mode)(handle, &mode);
  if (status) {
    return status;
  }
  status = set_mode(handle, TT_CUBLAS_FULL_PRECISION_SUMS);
  status = status ? status : queue((gemm_ex)cublas->gemm_ex, handle, gemm);
  (void)set_mode(handle, mode);
  return status;
}
