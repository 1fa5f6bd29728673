/* Adds up partial gradients. */
#include "cuda/arch/cluster.cuh"
#include "cuda/runtime/launch.cuh"

namespace tt {
namespace {

constexpr int THREADS = 512;

struct Collects {
  tt_collect each[TT_MAX_DPARAMS];
};

/* Threads along x take neighbouring channels, and those along y share out the parts. */
template <class real>
__global__ void __launch_bounds__(THREADS) collect_kernel(const __grid_constant__ Collects all) {
  __shared__ real sums[THREADS];
  const tt_collect &collect = all.each[blockIdx.y];
  const int64_t elementwise = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
  const int64_t outer = elementwise / collect.channels,
                channel = elementwise - outer * collect.channels;
  const real *from =
      static_cast<const real *>(collect.from) + outer * collect.parts * collect.channels + channel;
  const int64_t parts = outer < collect.outer ? collect.parts : 0;
  pdl_wait_and_release();
  real sum = 0;
  for (int64_t first = threadIdx.y; first < parts; first += 8 * blockDim.y) {
    real batch = 0;
#pragma unroll
    for (int i = 0; i < 8; i++) {
      const int64_t part = first + i * blockDim.y;
      batch += part < parts ? from[part * collect.channels] : 0;
    }
    sum += batch;
  }
  /* First within a warp, which has several parts if it has few channels. */
  const unsigned own = threadIdx.y * blockDim.x + threadIdx.x, width = max(blockDim.x, TT_WARP);
  for (unsigned distance = TT_WARP / 2; distance >= blockDim.x; distance /= 2) {
    sum += __shfl_xor_sync(~0U, sum, distance);
  }
  sums[own] = sum;
  __syncthreads();
#pragma unroll
  for (unsigned row = 1; row < THREADS / TT_WARP; row++) {
    sum += threadIdx.y == 0 && row * width < THREADS ? sums[own + row * width] : 0;
  }
  if (threadIdx.y == 0 && parts > 0) {
    store(collect.out, outer, channel, sum);
  }
}

} // namespace

trimtab_status launch_collects(const trimtab_context *context, const tt_collect *collects,
                               int count) {
  Collects all = {};
  int64_t outer = 1, parts = 1;
  for (int i = 0; i < count; i++) {
    all.each[i] = collects[i];
    outer = tt_max(outer, collects[i].outer);
    parts = tt_max(parts, collects[i].parts);
  }
  const auto depth = static_cast<unsigned>(tt_min(tt_power_of_two_up(tt_divide_up(parts, 8)), 64));
  const auto blocks =
      static_cast<unsigned>(tt_divide_up(outer * collects->channels, THREADS / depth));
  void *arguments[] = {&all};
  return launch(context,
                tt_compute_dtype(collects->dtype) == TRIMTAB_FLOAT64
                    ? kernel<collect_kernel<double>>
                    : kernel<collect_kernel<float>>,
                {{blocks, static_cast<unsigned>(count)}, {THREADS / depth, depth}}, arguments);
}

} // namespace tt
