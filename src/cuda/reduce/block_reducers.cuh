/* Where a thread of a register-resident launch sits in its tile, and how it merges with the rest of
 * its reducer.
 *
 * Merges want a reducer's threads side by side, which in inner reductions also suits memory. In
 * outer reductions neighbouring threads take neighbouring channels, so states are transposed around
 * each merge. */
#pragma once

#include "cuda/reduce/reducer.cuh"

namespace tt {

template <bool IS_FAST> class BlockReducers {
  const tt_gpu_plan &plan;
  const tt_register_plan &registers;
  const bool transposes = !IS_FAST && registers.transposes;
  const int cluster = IS_FAST ? 1 : plan.cluster;
  int merger; /* the thread that merges for this one, or -1 */

public:
  int tile, part, channel, lane; /* `channel` counts from the tile's first */
  bool is_active = true;

  TT_DEVICE explicit BlockReducers(const tt_gpu_plan &plan)
      : plan(plan), registers(plan.registers) {
    tile = static_cast<int>(blockIdx.x);
    part = IS_FAST ? 0 : divide(tile, plan.group_blocks);
    merger = channel = lane = static_cast<int>(threadIdx.x);
    if (transposes) {
      int reducer = channel = divide(lane, registers.tile);
      const int member = divide(reducer, registers.reducer_channels);
      is_active = lane < plan.lanes.value;
      merger = is_active
                   ? reducer * registers.reducer_threads.value + member * plan.lanes.value + lane
                   : -1;
    } else {
      int reducer = merger, member = divide(reducer, registers.reducer_threads);
      lane = divide(member, plan.lanes);
      is_active = member < registers.reducer_channels.value;
      channel = reducer * registers.reducer_channels.value + member;
    }
    is_active &= channel < registers.tile.value;
  }

  template <class Op> TT_DEVICE void assemble() const {
    reducer<Op>(registers.reducer_threads, cluster, plan.states_at).assemble();
  }

  /* Gives each thread the state of its reducer, in all the blocks of a cluster. */
  template <class Op> TT_DEVICE void merge_reducer(typename Op::State &state) const {
    merge<Op>(state, registers.reducer_threads, cluster, plan.states_at, registers.transposed_at);
  }

  /* And the sums of its channel, in this block. */
  template <class M> TT_DEVICE void merge_channel(typename M::State &sums) const {
    merge<M>(sums, plan.lanes, 1, plan.dparams_at, registers.transposed_dparams_at);
  }

private:
  template <class M>
  TT_DEVICE Reducer<M, true> reducer(const tt_small_divisor &threads, int blocks,
                                     int partials_at) const {
    int index = static_cast<int>(threadIdx.x);
    const int rank = divide(index, threads);
    auto *partials = shared_at<typename M::real>(partials_at);
    auto *mbarriers = shared_at<uint64_t>(plan.exchange_at);
    return {threads.value, blocks, index, rank, blocks > 1 ? part : 0, partials, mbarriers};
  }

  TT_DEVICE bool merges_for_a_thread() const {
    int reducer = static_cast<int>(threadIdx.x);
    const int rank = divide(reducer, registers.reducer_threads);
    return rank < registers.reducer_channels.value * plan.lanes.value &&
           reducer * registers.reducer_channels.value < registers.tile.value;
  }

  template <class M>
  TT_DEVICE void merge(typename M::State &state, const tt_small_divisor &threads, int blocks,
                       int partials_at, int transposed_at) const {
    const auto entry = [&](unsigned at) {
      return shared_at<typename M::real>(transposed_at) + at + at / TT_WARP;
    };
    const Reducer<M, true> merging = reducer<M>(threads, blocks, partials_at);
    if (transposes) {
      if (merger >= 0) {
        write_state<M>(entry(merger), TT_TRANSPOSE_PITCH, state);
      }
      __syncthreads();
      state = merges_for_a_thread() ? read_state<M>(entry(threadIdx.x), TT_TRANSPOSE_PITCH)
                                    : M::empty();
    }
    merging.merge(state, 0);
    if (transposes) {
      if (merging.lane == 0) {
        write_state<M>(entry(threadIdx.x), TT_TRANSPOSE_PITCH, state);
      }
      __syncthreads();
      state = read_state<M>(entry(quotient(max(merger, 0), threads) * threads.value),
                            TT_TRANSPOSE_PITCH);
    }
  }
};

} // namespace tt
