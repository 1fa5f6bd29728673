/* Rows and columns whose cells need no block: each is one thread's, or in rows that of a few lanes
 * of a warp. If nothing is summed, any threads may share one. There are no tables and no barriers.
 */
#pragma once

#include "cuda/kernels/prefetch.cuh"
#include "cuda/kernels/sweeps.cuh"
#include "cuda/reduce/reducer.cuh"

namespace tt {

/* Neighbouring threads take neighbouring chunks. */
template <class Op, tt_traversal TRAVERSAL> TT_DEVICE Strand strand_in_map(const Work &work) {
  const tt_gpu_plan &plan = work.plan;
  int64_t index = static_cast<int64_t>(blockIdx.x) * TT_TILE_THREADS + threadIdx.x;
  Strand strand = {};
  if constexpr (TRAVERSAL == TT_COLUMNS) {
    strand.cell = divide(index, plan.map_width) * Op::V;
  }
  strand.lane = static_cast<int>(index) & (plan.lanes.value - 1);
  index >>= plan.lanes.shift;
  if (plan.map_parts.value > 1) {
    strand.part = divide(index, plan.map_parts);
  }
  if constexpr (TRAVERSAL == TT_ROWS) {
    strand.cell = divide(index, plan.map_width);
  }
  strand.outer = index;
  strand.cells =
      index < work.job.outer
          ? static_cast<int>(tt_min(work.job.cells - strand.cell, CELLS_OF<Op, TRAVERSAL>))
          : 0;
  return strand;
}

template <class Op, tt_traversal TRAVERSAL>
TT_DEVICE void load_own_parameters(const Work &work, const Strand &strand,
                                   Sweeps<Op, TRAVERSAL> &sweeps) {
  using real = typename Op::real;
  constexpr int CELLS = CELLS_OF<Op, TRAVERSAL>;
  const tt_small_divisor &repeat = work.plan.repeat;
#pragma unroll
  for (int i = 0; i < Op::PARAMETERS; i++) {
    const tt_vector &vector = work.job.parameter[i];
#pragma unroll
    for (int c = 0; c < CELLS; c++) {
      sweeps.parameters[c][i] = number_as<real>(vector.absent);
    }
    if (vector.data && strand.cells > 0) {
      with_type<real>(vector.dtype, vector.data, [&](auto *data) {
        data += strand.outer * vector.outer_stride;
#pragma unroll
        for (int c = 0; c < CELLS; c++) {
          const int64_t cell = strand.cell + min(c, strand.cells - 1);
          const int64_t index =
              CELLS > 1 && repeat.value > 1 ? quotient(static_cast<int>(cell), repeat) : cell;
          sweeps.parameters[c][i] = static_cast<real>(data[index * vector.stride]);
        }
      });
    }
  }
}

template <class Op, tt_traversal TRAVERSAL>
__global__ void __launch_bounds__(TT_TILE_THREADS,
                                  tt_gpu_resident_threads(Op::form(), TRAVERSAL) / TT_TILE_THREADS)
    map_kernel(const __grid_constant__ Work work,
               const __grid_constant__ typename Op::Constants k) {
  constexpr int CELLS = CELLS_OF<Op, TRAVERSAL>;
  const int sharing = TRAVERSAL == TT_ROWS ? work.plan.lanes.value : 1;
  take_head_start(work);
  const Strand strand = strand_in_map<Op, TRAVERSAL>(work);
  const int published = strand.lane == 0 ? strand.cells : 0;
  Sweeps<Op, TRAVERSAL> sweeps(work, k, strand);
  follow_previous_launch();
  sweeps.prime(true);
  load_own_parameters(work, strand, sweeps);
  if constexpr (Op::GATHERED > 0) {
    typename Op::State states[CELLS];
#pragma unroll
    for (int c = 0; c < CELLS; c++) {
      sweeps.coefficients[c] = {};
    }
    sweeps.gather(states);
#pragma unroll
    for (int c = 0; c < CELLS; c++) {
      merge_lanes<Op>(states[c], sharing);
      if constexpr (Op::OUTPUTS > 0 && TRAVERSAL == TT_ROWS) {
        share_lanes<Op>(states[c], sharing);
      }
      Op::solve(work, k, states[c], sweeps.coefficients[c], c < published, strand.outer,
                strand.cell + c);
    }
  }
  if constexpr (Op::OUTPUTS > 0) {
    using M = Sums<typename Op::real, 1>;
    typename Op::Totals totals[CELLS] = {};
    sweeps.apply(totals);
#pragma unroll
    for (int i = 0; i < Op::TOTALS; i++) {
#pragma unroll
      for (int c = 0; c < CELLS && work.job.total[i].to.data; c++) {
        typename M::State sum = {{totals[c][i]}};
        merge_lanes<M>(sum, sharing);
        if (c < published) {
          store(work.job.total[i], strand.outer, strand.cell + c, sum[0]);
        }
      }
    }
  }
}

} // namespace tt
