/* The large matrix products around a recurrent layer's scans. */
#ifndef TT_PLAN_PRODUCT_H
#define TT_PLAN_PRODUCT_H

#include "plan/job.h"

/* At any alignment. Strides are in elements. */
typedef struct tt_matrix {
  void *data;
  int64_t row_stride, column_stride;
} tt_matrix;

static inline tt_matrix tt_transposed(tt_matrix matrix) {
  const tt_matrix transposed = {matrix.data, matrix.column_stride, matrix.row_stride};
  return transposed;
}

enum { TT_MAX_PRODUCTS = 4, TT_MAX_TERMS = 4 };

/* For each i below `count`, c[i] = a[i][0] b[i][0] + a[i][1] b[i][1] + ..., summed in the compute
 * type and in an order that the sizes fix. Each a is m by k and each b is k by n; no size is 0.
 *
 * Every a has a column stride of 1, or with `a_is_transposed` a row stride of 1. A c has any
 * strides. Every b has a column stride of 1, or else a row stride of 1: on a GPU, only in a small
 * step's product with a weight. */
typedef struct tt_product {
  trimtab_dtype dtype, c_dtype; /* float types */
  bool allow_tf32;
  bool a_is_transposed;
  bool accumulates; /* adds to what c holds */
  bool is_one_step; /* so the order of its sums may also depend on m, and on b's strides */
  int count, terms;
  int64_t m, n, k;
  tt_matrix a[TT_MAX_PRODUCTS][TT_MAX_TERMS], b[TT_MAX_PRODUCTS][TT_MAX_TERMS], c[TT_MAX_PRODUCTS];
} tt_product;

#endif
