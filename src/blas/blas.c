#include "blas/blas.h"

#include "core/error.h"

#include <limits.h>

#ifdef TT_HAS_OPENBLAS
#include <cblas.h>

static trimtab_status openblas(const trimtab_context *context, const tt_gemm *g, void *scratch,
                               size_t scratch_bytes) {
  (void)context, (void)scratch, (void)scratch_bytes;
  const enum CBLAS_TRANSPOSE of_a = g->a.is_transposed ? CblasTrans : CblasNoTrans;
  const enum CBLAS_TRANSPOSE of_b = g->b.is_transposed ? CblasTrans : CblasNoTrans;
  if (g->dtype == TRIMTAB_FLOAT64) {
    cblas_dgemm(CblasColMajor, of_a, of_b, g->m, g->n, g->k, 1, g->a.data, g->a.pitch, g->b.data,
                g->b.pitch, g->accumulates, g->c.data, g->c.pitch);
  } else {
    cblas_sgemm(CblasColMajor, of_a, of_b, g->m, g->n, g->k, 1, g->a.data, g->a.pitch, g->b.data,
                g->b.pitch, g->accumulates, g->c.data, g->c.pitch);
  }
  return TRIMTAB_OK;
}
#endif

const tt_blas tt_linked_blas[TRIMTAB_CUDA + 1] = {
#ifdef TT_HAS_OPENBLAS
    {openblas, .takes_compute_types = true},
#else
    {.multiply = NULL},
#endif
#ifdef TT_HAS_CUBLAS
    {tt_linked_cublas, .takes_16_bits = true, .takes_compute_types = true, .widens = true,
     .needs_scratch = true}
#endif
};

/* Its pitch is 0 if BLAS cannot describe it. An axis of one element may have any stride. */
static tt_blas_matrix describe(tt_matrix matrix, int64_t rows, int64_t columns) {
  const int64_t down = matrix.row_stride, across = matrix.column_stride;
  const int64_t by_columns = columns == 1 ? rows : across, by_rows = rows == 1 ? columns : down;
  if ((rows == 1 || down == 1) && by_columns >= rows && by_columns <= INT_MAX) {
    return (tt_blas_matrix){matrix.data, false, (int)by_columns};
  }
  if ((columns == 1 || across == 1) && by_rows >= columns && by_rows <= INT_MAX) {
    return (tt_blas_matrix){matrix.data, true, (int)by_rows};
  }
  return (tt_blas_matrix){0};
}

static tt_blas_matrix flipped(tt_blas_matrix matrix) {
  matrix.is_transposed = !matrix.is_transposed;
  return matrix;
}

/* A row-major c is found as its transpose, b' a'. */
tt_gemm tt_gemm_of(const tt_product *p, int i, int term) {
  const tt_blas_matrix a = describe(p->a[i][term], p->m, p->k);
  const tt_blas_matrix b = describe(p->b[i][term], p->k, p->n), c = describe(p->c[i], p->m, p->n);
  const bool flips = c.is_transposed;
  return (tt_gemm){.dtype = p->dtype,
                   .c_dtype = p->c_dtype,
                   .allow_tf32 = p->allow_tf32,
                   .accumulates = p->accumulates || term > 0,
                   .m = (int)(flips ? p->n : p->m),
                   .n = (int)(flips ? p->m : p->n),
                   .k = (int)p->k,
                   .a = flips ? flipped(b) : a,
                   .b = flips ? flipped(a) : b,
                   .c = flips ? flipped(c) : c};
}

bool tt_blas_takes(const tt_blas *blas, const tt_product *product) {
  const trimtab_dtype dtype = product->dtype, sum_dtype = tt_compute_dtype(dtype);
  /* Terms meet in c, so a 16-bit c would round their sum on the way. */
  bool takes = blas->multiply &&
               (dtype == sum_dtype ? blas->takes_compute_types : blas->takes_16_bits) &&
               (product->c_dtype == sum_dtype ? dtype == sum_dtype || blas->widens
                                              : product->c_dtype == dtype && product->terms == 1) &&
               tt_max(product->m, tt_max(product->n, product->k)) <= INT_MAX;
  for (int at = 0; takes && at < product->count * product->terms; at++) {
    const tt_gemm gemm = tt_gemm_of(product, at / product->terms, at % product->terms);
    takes = gemm.a.pitch > 0 && gemm.b.pitch > 0 && gemm.c.pitch > 0;
  }
  return takes;
}

/* cuBLAS has room to split the sum in up to 16 float32 parts. NVIDIA suggests the upper bound for
 * Hopper. */
size_t tt_blas_bytes(const tt_blas *blas, const tt_product *product) {
  enum { BYTES_EACH = 64, LEAST = 1 << 20, MOST = 32 << 20 };
  const int64_t results = tt_min(product->m * product->n, MOST / BYTES_EACH);
  return blas->needs_scratch ? (size_t)tt_max(LEAST, results * BYTES_EACH) : 0;
}

trimtab_status tt_blas_product(const tt_blas *blas, const trimtab_context *context,
                               const tt_product *product, void *scratch) {
  for (int at = 0; at < product->count * product->terms; at++) {
    const tt_gemm gemm = tt_gemm_of(product, at / product->terms, at % product->terms);
    TT_TRY(blas->multiply(context, &gemm, scratch, tt_blas_bytes(blas, product)));
  }
  return TRIMTAB_OK;
}
