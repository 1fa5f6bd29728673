/* One product on a cuBLAS that the caller has found: the library links one, and the Python package
 * borrows PyTorch's. So this needs neither cuBLAS's header nor its library. */
#ifndef TT_BLAS_CUBLAS_GEMM_H
#define TT_BLAS_CUBLAS_GEMM_H

#include "blas/blas.h"

/* The numbers of cuBLAS's ABI. cublas.c checks them against its header. */
enum { TT_CUDA_R_32F = 0, TT_CUDA_R_64F = 1, TT_CUDA_R_16F = 2, TT_CUDA_R_16BF = 14 };
enum { TT_CUBLAS_COMPUTE_32F = 68, TT_CUBLAS_COMPUTE_64F = 70, TT_CUBLAS_COMPUTE_TF32 = 77 };
enum { TT_CUBLAS_FULL_PRECISION_SUMS = 16, TT_CUBLAS_GEMM_DEFAULT = -1 };

typedef void (*tt_cublas_function)(void);

typedef struct tt_cublas_functions {
  tt_cublas_function get_math_mode, set_math_mode, gemm_ex;
} tt_cublas_functions;

/* Queues the product on the handle's stream, and gives a cublasStatus_t. Its precision depends on
 * `gemm` alone, and the handle is left as it was. */
int tt_cublas_gemm(const tt_cublas_functions *cublas, void *handle, const tt_gemm *gemm);

#endif
