#include "cuda/rnn/rows.cuh"

#include "cuda/arch/cluster.cuh"
#include "cuda/arch/mma.cuh"
#include "plan/gpu/rnn/plan.h"

namespace tt {
namespace {

constexpr int THREADS = 256;

/* Each thread makes one fragment. */
template <trimtab_dtype DTYPE>
__global__ void __launch_bounds__(THREADS)
    pack_kernel(const __grid_constant__ tt_gate_matrices matrices, Vector *packed, int64_t count) {
  using T = typename Storage<DTYPE>::type;
  constexpr int RUN = sizeof(uint2) / sizeof(T);
  pdl_wait_and_release();
  const int64_t at = int64_t{blockIdx.x} * THREADS + threadIdx.x;
  if (at >= count) {
    return;
  }
  const int lane = threadIdx.x % TT_WARP, part = threadIdx.x / TT_WARP % 2;
  const int64_t slabs = tt_gru_slabs(DTYPE, matrices.depth), slab = at / (2 * TT_WARP * TT_GATES);
  const tt_matrix &matrix = matrices.of[at / (2 * TT_WARP) % TT_GATES];
  const int64_t unit = slab / slabs * TT_UNIT_TILE + lane / 4;
  const int64_t column = (slab % slabs * 8 + lane % 4 * 2 + part) * RUN;
  T rows[2][RUN];
  with_type<float>(matrices.from_dtype, matrix.data, [&](auto *data) {
    using Wide = std::conditional_t<sizeof *data == 8, double, float>;
#pragma unroll
    for (int i = 0; i < 2 * RUN; i++) {
      const int64_t row = unit + i / RUN * 8, k = column + i % RUN;
      rows[i / RUN][i % RUN] = static_cast<T>(
          row < matrices.units && k < matrices.depth
              ? static_cast<Wide>(data[row * matrix.row_stride + k * matrix.column_stride])
              : 0);
    }
  });
  uint2 words[2];
  memcpy(words, rows, sizeof words);
  packed[at] = Arithmetic<DTYPE>::fragment(words[0], words[1]);
}

/* A block takes a share of one sequence. */
__global__ void __launch_bounds__(THREADS)
    copy_live_kernel(const __grid_constant__ tt_live_copy c) {
  pdl_wait_and_release();
  const tt_span span = tt_span_of(&c.sequences, blockIdx.x);
  const int halves = tt_dtype_bytes(c.dtype) / 2;
  const int64_t width = c.width * halves;
  for (int64_t at = int64_t{blockIdx.y} * THREADS + threadIdx.x; at < span.length * width;
       at += int64_t{gridDim.y} * THREADS) {
    const int64_t row = span.first + at / width * c.sequences.time_stride, column = at % width;
    static_cast<uint16_t *>(c.to.data)[row * c.to.pitch * halves + column] =
        static_cast<const uint16_t *>(c.from.data)[row * c.from.pitch * halves + column];
  }
}

} // namespace

size_t packed_weight_bytes(const tt_gate_matrices *matrices) {
  return static_cast<size_t>(tt_divide_up(matrices->units, TT_UNIT_TILE) *
                             tt_gru_slabs(matrices->dtype, matrices->depth) * TT_WEIGHT_SLAB_BYTES);
}

trimtab_status pack_weights(const trimtab_context *context, const tt_gate_matrices *matrices,
                            void *packed) {
  tt_gate_matrices given = *matrices;
  auto count = static_cast<int64_t>(packed_weight_bytes(matrices) / TT_VECTOR_BYTES);
  void *arguments[] = {&given, &packed, &count};
  Kernel &packer = given.dtype == TRIMTAB_FLOAT16    ? kernel<pack_kernel<TRIMTAB_FLOAT16>>
                   : given.dtype == TRIMTAB_BFLOAT16 ? kernel<pack_kernel<TRIMTAB_BFLOAT16>>
                   : given.dtype == TRIMTAB_FLOAT32  ? kernel<pack_kernel<TRIMTAB_FLOAT32>>
                                                     : kernel<pack_kernel<TRIMTAB_FLOAT64>>;
  return count == 0
             ? TRIMTAB_OK
             : launch(context, packer,
                      {static_cast<unsigned>(tt_divide_up(count, THREADS)), THREADS}, arguments);
}

trimtab_status copy_live_rows(const trimtab_context *context, const tt_live_copy *copy) {
  constexpr int64_t ENOUGH_BLOCKS = 4096;
  tt_live_copy given = *copy;
  void *arguments[] = {&given};
  const int64_t shares = tt_min(tt_divide_up(ENOUGH_BLOCKS, copy->sequences.batch),
                                tt_divide_up(copy->sequences.steps * copy->width + 1, THREADS));
  const dim3 blocks = {static_cast<unsigned>(copy->sequences.batch), static_cast<unsigned>(shares)};
  return launch(context, kernel<copy_live_kernel>, {blocks, THREADS}, arguments);
}

} // namespace tt
