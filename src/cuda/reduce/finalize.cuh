/* The middle launch of a split job: merges each unit's partial states, and solves it. */
#pragma once

#include "cuda/reduce/reducer.cuh"

namespace tt {

/* Merges part(0) to part(count - 1). A team whose unit does not exist only joins in. */
template <class M, class Part>
TT_DEVICE typename M::State merge_parts(const Team<M> &team, bool exists, int64_t count,
                                        Part part) {
  constexpr int BATCH = 4, RUN = 16 * BATCH;
  typename M::State state = M::empty();
  for (int64_t first = team.lane; exists && first < count; first += RUN * team.lanes) {
    typename M::State run = M::empty();
    const int64_t end = tt_min(count, first + RUN * team.lanes);
#pragma unroll BATCH
    for (int64_t at = first; at < end; at += team.lanes) {
      M::merge(run, part(at));
    }
    M::merge(state, run);
  }
  team.merge(state, 0);
  return state;
}

template <class Op>
__global__ void __launch_bounds__(TT_SOLVE_THREADS)
    solve_kernel(const __grid_constant__ Work work,
                 const __grid_constant__ typename Op::Constants k) {
  using real = typename Op::real;
  __shared__ real mailboxes[2 * TT_SOLVE_THREADS / TT_WARP * Op::STATE];
  const tt_gpu_plan &plan = work.plan;
  const int lanes = plan.solve_lanes, index = static_cast<int>(threadIdx.x) / lanes;
  const Team<Op> team = {lanes, 1,         index,  static_cast<int>(threadIdx.x) % lanes,
                         0,     mailboxes, nullptr};
  const int64_t flat_unit = static_cast<int64_t>(blockIdx.x) * (TT_SOLVE_THREADS / lanes) + index;
  const int64_t outer = flat_unit / plan.units, unit = flat_unit - outer * plan.units;
  const bool exists = outer < work.job.outer;
  const real *states = work.partial_states<real>() + flat_unit * plan.states * Op::STATE;

  release_next_launch(); /* the apply launch fills its rings meanwhile */
  follow_previous_launch();
  if (exists && team.lane == 0) {
    Op::prefetch_results(work, outer, unit);
  }
  typename Op::Coefficients coefficient{};
#pragma unroll
  for (int i = 0; i < Op::SAVED; i++) {
    coefficient[i] =
        exists ? value_of<real>(work.job.saved[i], load_bits(work.job.saved[i], outer, unit)) : 0;
  }
  const bool sums_are_totals = Op::SUMS_MAY_BE_TOTALS && plan.direct.sums_are_totals;
  const tt_vector &weight = work.job.parameter[TT_WEIGHT];
  typename Op::Parameters parameter{};
  if (sums_are_totals && exists) {
    parameter[TT_WEIGHT] = value_of<real>(weight, load_bits(weight, outer, unit));
  }
  typename Op::State state = merge_parts(team, exists, plan.states, [&](int64_t at) {
    return read_state<Op>(states + at * Op::STATE, 1);
  });
  if (exists && team.lane == 0) {
    if (sums_are_totals) {
      Op::publish_sums(work, state, 0, 1, outer, unit);
      Op::weigh(parameter, coefficient, state);
    }
    Op::solve(work, k, state, coefficient, true, outer, unit);
#pragma unroll
    for (int i = 0; i < Op::COEFFICIENTS; i++) {
      work.coefficients<real>()[flat_unit * Op::COEFFICIENTS + i] = coefficient[i];
    }
  }
}

} // namespace tt
