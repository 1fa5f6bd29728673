/* The middle launch of a split job: merges each group's partial states, and finalizes it. */
#pragma once

#include "cuda/reduce/reducer.cuh"

namespace tt {

/* Merges part(0) to part(count - 1). A reducer whose group does not exist only joins in. */
template <class M, class Part>
TT_DEVICE typename M::State merge_parts(const Reducer<M> &reducer, bool exists, int64_t count,
                                        Part part) {
  constexpr int BATCH = 4, RUN = 16 * BATCH;
  typename M::State state = M::empty();
  for (int64_t first = reducer.lane; exists && first < count; first += RUN * reducer.lanes) {
    typename M::State run = M::empty();
    const int64_t end = tt_min(count, first + RUN * reducer.lanes);
#pragma unroll BATCH
    for (int64_t at = first; at < end; at += reducer.lanes) {
      M::merge(run, part(at));
    }
    M::merge(state, run);
  }
  reducer.merge(state, 0);
  return state;
}

template <class Op>
__global__ void __launch_bounds__(TT_FINALIZE_THREADS)
    finalize_kernel(const __grid_constant__ Work work,
                    const __grid_constant__ typename Op::Constants k) {
  using real = typename Op::real;
  __shared__ real partials[2 * TT_FINALIZE_THREADS / TT_WARP * Op::STATE];
  const tt_gpu_plan &plan = work.plan;
  const int lanes = plan.finalize_lanes, index = static_cast<int>(threadIdx.x) / lanes;
  const Reducer<Op> reducer = {lanes, 1,        index,  static_cast<int>(threadIdx.x) % lanes,
                               0,     partials, nullptr};
  const int64_t flat_group =
      static_cast<int64_t>(blockIdx.x) * (TT_FINALIZE_THREADS / lanes) + index;
  const int64_t outer = flat_group / plan.groups, group = flat_group - outer * plan.groups;
  const bool exists = outer < work.job.outer;
  const real *states = work.partial_states<real>() + flat_group * plan.states * Op::STATE;

  pdl_release(); /* the apply launch fills its pipelines meanwhile */
  pdl_wait_and_release();
  if (exists && reducer.lane == 0) {
    Op::prefetch_results(work, outer, group);
  }
  typename Op::Coefficients coefficient{};
#pragma unroll
  for (int i = 0; i < Op::SAVED; i++) {
    coefficient[i] =
        exists ? value_of<real>(work.job.saved[i], load_bits(work.job.saved[i], outer, group)) : 0;
  }
  const bool sums_are_dparams = Op::sums_are_dparams(work);
  typename Op::Parameters parameter{};
#pragma unroll
  for (int i = 0; i < Op::PARAMETERS; i++) {
    const tt_array &array = work.job.parameter[i];
    if (sums_are_dparams && exists && (Op::MAIN & TT_PARAMETER(i))) {
      parameter[i] = value_of<real>(array, load_bits(array, outer, group));
    }
  }
  typename Op::State state = merge_parts(reducer, exists, plan.states, [&](int64_t at) {
    return read_state<Op>(states + at * Op::STATE, 1);
  });
  if (!exists) {
    return;
  }
  if (sums_are_dparams) {
    Op::publish_sums(work, state, reducer.lane, lanes, outer, group);
    Op::weigh(k, parameter, coefficient, state);
  }
  const typename Op::Results results = Op::finalize(k, state, coefficient);
#pragma unroll
  for (int i = 0; i < Op::COEFFICIENTS && reducer.lane == 0; i++) {
    work.coefficients<real>()[flat_group * Op::COEFFICIENTS + i] = coefficient[i];
  }
  Op::publish(work, results, reducer.lane, lanes, outer, group);
}

} // namespace tt
