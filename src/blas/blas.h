/* Products through the device's BLAS library, where the build has one or a binding lends one. */
#ifndef TT_BLAS_BLAS_H
#define TT_BLAS_BLAS_H

#include "plan/product.h"

/* Column-major, unless it is transposed. */
typedef struct tt_blas_matrix {
  void *data;
  bool is_transposed;
  int pitch;
} tt_blas_matrix;

/* c = a b, or c += a b. c is never transposed. */
typedef struct tt_gemm {
  trimtab_dtype dtype, c_dtype; /* the second is the first, or its compute type */
  bool allow_tf32, accumulates;
  int m, n, k;
  tt_blas_matrix a, b, c;
} tt_gemm;

/* One term of one product. A matrix that BLAS cannot describe has a pitch of 0. */
tt_gemm tt_gemm_of(const tt_product *p, int i, int term);

typedef trimtab_status tt_gemm_function(const trimtab_context *context, const tt_gemm *gemm,
                                        void *scratch, size_t scratch_bytes);
tt_gemm_function tt_linked_cublas;

/* One device's library. */
typedef struct tt_blas {
  tt_gemm_function *multiply; /* NULL if there is none */
  bool takes_16_bits, takes_compute_types;
  bool widens; /* 16-bit operands may have a float32 result */
  bool needs_scratch;
} tt_blas;

/* Those of this build, by device type. */
extern const tt_blas tt_linked_blas[TRIMTAB_CUDA + 1];

/* Here a b may also have a row stride of 1 instead. The answer never depends on addresses. */
bool tt_blas_takes(const tt_blas *blas, const tt_product *product);

/* As a recurrent back end's product_bytes and product, for one that BLAS takes. */
size_t tt_blas_bytes(const tt_blas *blas, const tt_product *product);
trimtab_status tt_blas_product(const tt_blas *blas, const trimtab_context *context,
                               const tt_product *product, void *scratch);

#endif
