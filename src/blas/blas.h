/* Products through the device's BLAS library, where the build has one. */
#ifndef TT_BLAS_BLAS_H
#define TT_BLAS_BLAS_H

#include "plan/product.h"

/* Here a b may also have a row stride of 1 instead. The answer never depends on addresses. */
bool tt_blas_takes(const trimtab_context *context, const tt_product *product);

/* As the GRU back end's product_bytes and product, for one that BLAS takes. */
size_t tt_blas_bytes(const trimtab_context *context, const tt_product *product);
trimtab_status tt_blas_product(const trimtab_context *context, const tt_product *product,
                               void *scratch);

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

typedef trimtab_status tt_blas(const trimtab_context *context, const tt_gemm *gemm, void *scratch,
                               size_t scratch_bytes);
tt_blas tt_linked_cublas;

#endif
