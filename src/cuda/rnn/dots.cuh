/* A product of few rows, on weights that lie along the depth. A warp takes a patch of the result,
 * and its lanes share out each dot product. */
#pragma once

#include "cuda/arch/lane.cuh"
#include "cuda/arch/pdl.cuh"
#include "cuda/runtime/launch.cuh"
#include "plan/product.h"

namespace tt {

constexpr int DOT_ROWS = 8, DOT_COLUMNS = TT_WARP / DOT_ROWS, DOT_WARPS = 2;

/* Leaves in each lane the whole warp's total of the sum that has its number. */
template <class real> TT_DEVICE real total_for_lane(real (&sums)[TT_WARP]) {
#pragma unroll
  for (int half = TT_WARP / 2; half > 0; half /= 2) {
    const bool is_upper = threadIdx.x & half;
#pragma unroll
    for (int i = 0; i < TT_WARP / 2; i++) {
      if (i < half) {
        const real lower = sums[i], upper = sums[i + half];
        sums[i] = (is_upper ? upper : lower) + __shfl_xor_sync(~0U, is_upper ? lower : upper, half);
      }
    }
  }
  return sums[0];
}

template <trimtab_dtype DTYPE>
__global__ void __launch_bounds__(DOT_WARPS *TT_WARP)
    dots_kernel(const __grid_constant__ tt_product p) {
  using T = typename Storage<DTYPE>::type;
  using real = std::conditional_t<DTYPE == TRIMTAB_FLOAT64, double, float>;
  const int lane = threadIdx.x % TT_WARP;
  const int64_t row = blockIdx.y * DOT_ROWS,
                column = (int64_t{blockIdx.x} * DOT_WARPS + threadIdx.x / TT_WARP) * DOT_COLUMNS;
  real sums[TT_WARP] = {};
  pdl_wait_and_release();
#pragma unroll 1
  for (int term = 0; term < p.terms; term++) {
    const tt_matrix &a = p.a[blockIdx.z][term], &b = p.b[blockIdx.z][term];
    /* Past an edge they repeat the last one, so that no load needs a predicate. */
    const T *rows[DOT_ROWS], *columns[DOT_COLUMNS];
#pragma unroll
    for (int i = 0; i < DOT_ROWS; i++) {
      rows[i] = static_cast<const T *>(a.data) + min(row + i, p.m - 1) * a.row_stride;
    }
#pragma unroll
    for (int j = 0; j < DOT_COLUMNS; j++) {
      columns[j] = static_cast<const T *>(b.data) + min(column + j, p.n - 1) * b.column_stride;
    }
#pragma unroll 8
    for (int k = lane; k < static_cast<int>(p.k); k += TT_WARP) {
#pragma unroll
      for (int at = 0; at < TT_WARP; at++) {
        sums[at] = fma(static_cast<real>(rows[at / DOT_COLUMNS][k]),
                       static_cast<real>(columns[at % DOT_COLUMNS][k * b.row_stride]), sums[at]);
      }
    }
  }
  const real sum = total_for_lane(sums);
  const int64_t i = row + lane / DOT_COLUMNS, j = column + lane % DOT_COLUMNS;
  if (i < p.m && j < p.n) {
    const tt_matrix &c = p.c[blockIdx.z];
    T &to = static_cast<T *>(c.data)[i * c.row_stride + j * c.column_stride];
    to = static_cast<T>(p.accumulates ? sum + static_cast<real>(to) : sum);
  }
}

inline trimtab_status launch_dots(const trimtab_context *context, tt_product p) {
  Kernel &dots = p.dtype == TRIMTAB_FLOAT16    ? kernel<dots_kernel<TRIMTAB_FLOAT16>>
                 : p.dtype == TRIMTAB_BFLOAT16 ? kernel<dots_kernel<TRIMTAB_BFLOAT16>>
                 : p.dtype == TRIMTAB_FLOAT32  ? kernel<dots_kernel<TRIMTAB_FLOAT32>>
                                               : kernel<dots_kernel<TRIMTAB_FLOAT64>>;
  const dim3 blocks(tt_divide_up(p.n, DOT_WARPS * DOT_COLUMNS), tt_divide_up(p.m, DOT_ROWS),
                    p.count);
  void *arguments[] = {&p};
  return launch(context, dots, {blocks, DOT_WARPS * TT_WARP}, arguments);
}

} // namespace tt
