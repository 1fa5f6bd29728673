/* Inner and outer reductions whose channels need no block: each is one thread's, or in inner
 * reductions that of a few lanes of a warp. If nothing is summed, any threads may share one. There
 * are no tables and no barriers.
 */
#pragma once

#include "cuda/kernels/prefetch.cuh"
#include "cuda/kernels/sweeps.cuh"
#include "cuda/reduce/reducer.cuh"

namespace tt {

/* Neighbouring threads take neighbouring vectors. */
template <class Op, tt_traversal TRAVERSAL> TT_DEVICE Strand strand_in_warp(const Work &work) {
  const tt_gpu_plan &plan = work.plan;
  int64_t index = static_cast<int64_t>(blockIdx.x) * TT_TILE_THREADS + threadIdx.x;
  Strand strand = {};
  if constexpr (TRAVERSAL == TT_OUTER_REDUCTION) {
    strand.channel = divide(index, plan.warp_width) * Op::V;
  }
  strand.lane = static_cast<int>(index) & (plan.lanes.value - 1);
  index >>= plan.lanes.shift;
  if (plan.warp_parts.value > 1) {
    strand.part = divide(index, plan.warp_parts);
  }
  if constexpr (TRAVERSAL == TT_INNER_REDUCTION) {
    strand.channel = divide(index, plan.warp_width);
  }
  strand.outer = index;
  strand.channels =
      index < work.job.outer
          ? static_cast<int>(tt_min(work.job.channels - strand.channel, CHANNELS_OF<Op, TRAVERSAL>))
          : 0;
  return strand;
}

template <class Op, tt_traversal TRAVERSAL>
TT_DEVICE void load_own_parameters(const Work &work, const Strand &strand,
                                   Sweeps<Op, TRAVERSAL> &sweeps) {
  using real = typename Op::real;
  constexpr int CHANNELS = CHANNELS_OF<Op, TRAVERSAL>;
  const tt_small_divisor &repeat = work.plan.repeat;
#pragma unroll
  for (int i = 0; i < Op::PARAMETERS; i++) {
    const tt_array &array = work.job.parameter[i];
#pragma unroll
    for (int c = 0; c < CHANNELS; c++) {
      sweeps.parameters[c][i] = number_as<real>(array.absent);
    }
    if (array.data && strand.channels > 0) {
      with_type<real>(array.dtype, array.data, [&](auto *data) {
        data += strand.outer * array.outer_stride;
#pragma unroll
        for (int c = 0; c < CHANNELS; c++) {
          const int64_t channel = strand.channel + min(c, strand.channels - 1);
          const int64_t index = CHANNELS > 1 && repeat.value > 1
                                    ? quotient(static_cast<int>(channel), repeat)
                                    : channel;
          sweeps.parameters[c][i] = static_cast<real>(data[index * array.stride]);
        }
      });
    }
  }
}

template <class Op, tt_traversal TRAVERSAL>
__global__ void __launch_bounds__(TT_TILE_THREADS,
                                  tt_gpu_resident_threads(Op::form(), TRAVERSAL) / TT_TILE_THREADS)
    warp_kernel(const __grid_constant__ Work work,
                const __grid_constant__ typename Op::Constants k) {
  constexpr int CHANNELS = CHANNELS_OF<Op, TRAVERSAL>;
  const int sharing = TRAVERSAL == TT_INNER_REDUCTION ? work.plan.lanes.value : 1;
  prefetch_operands_to_l2(work);
  const Strand strand = strand_in_warp<Op, TRAVERSAL>(work);
  const int published = strand.lane == 0 ? strand.channels : 0;
  Sweeps<Op, TRAVERSAL> sweeps(work, k, strand);
  pdl_wait_and_release();
  sweeps.prime(true);
  load_own_parameters(work, strand, sweeps);
  if constexpr (Op::REDUCED > 0) {
    typename Op::State states[CHANNELS];
#pragma unroll
    for (int c = 0; c < CHANNELS; c++) {
      sweeps.coefficients[c] = {};
    }
    sweeps.reduce(states);
#pragma unroll
    for (int c = 0; c < CHANNELS; c++) {
      merge_lanes<Op>(states[c], sharing);
      if constexpr (Op::OUTPUTS > 0 && TRAVERSAL == TT_INNER_REDUCTION) {
        share_lanes<Op>(states[c], sharing);
      }
      Op::finalize(work, k, states[c], sweeps.coefficients[c], c < published, strand.outer,
                   strand.channel + c);
    }
  }
  if constexpr (Op::OUTPUTS > 0) {
    using M = Sums<typename Op::real, 1>;
    typename Op::Dparams dparams[CHANNELS] = {};
    sweeps.apply(dparams);
#pragma unroll
    for (int i = 0; i < Op::DPARAMS; i++) {
#pragma unroll
      for (int c = 0; c < CHANNELS && work.job.dparam[i].to.data; c++) {
        typename M::State sum = {{dparams[c][i]}};
        merge_lanes<M>(sum, sharing);
        if (c < published) {
          store(work.job.dparam[i], strand.outer, strand.channel + c, sum[0]);
        }
      }
    }
  }
}

} // namespace tt
