/* Where a thread of a direct launch sits in its tile, and how it merges with the rest of its crew.
 *
 * Merges want a crew's threads side by side, which in rows also suits memory. In columns
 * neighbouring threads take neighbouring cells, so states are transposed around each merge. */
#pragma once

#include "cuda/reduce/reducer.cuh"

namespace tt {

template <bool IS_BRIEF> class Crews {
  const tt_gpu_plan &plan;
  const tt_direct_plan &direct;
  const bool transposes = !IS_BRIEF && direct.transposes;
  const int cluster = IS_BRIEF ? 1 : plan.cluster;
  int seat; /* the thread that merges for this one, or -1 */

public:
  int tile, part, cell, lane; /* `cell` counts from the tile's first */
  bool is_seated = true;

  TT_DEVICE explicit Crews(const tt_gpu_plan &plan) : plan(plan), direct(plan.direct) {
    tile = static_cast<int>(blockIdx.x);
    part = IS_BRIEF ? 0 : divide(tile, plan.team);
    seat = cell = lane = static_cast<int>(threadIdx.x);
    if (transposes) {
      int crew = cell = divide(lane, direct.tile);
      const int member = divide(crew, direct.crew_cells);
      is_seated = lane < plan.lanes.value;
      seat = is_seated ? crew * direct.crew_threads.value + member * plan.lanes.value + lane : -1;
    } else {
      int crew = seat, member = divide(crew, direct.crew_threads);
      lane = divide(member, plan.lanes);
      is_seated = member < direct.crew_cells.value;
      cell = crew * direct.crew_cells.value + member;
    }
    is_seated &= cell < direct.tile.value;
  }

  template <class Op> TT_DEVICE void assemble() const {
    team<Op>(direct.crew_threads, cluster, plan.states_at).assemble();
  }

  /* Gives each thread the state of its crew, in all the blocks of a cluster. */
  template <class Op> TT_DEVICE void merge_crew(typename Op::State &state) const {
    merge<Op>(state, direct.crew_threads, cluster, plan.states_at, direct.transposed_at);
  }

  /* And the sums of its cell, in this block. */
  template <class M> TT_DEVICE void merge_cell(typename M::State &sums) const {
    merge<M>(sums, plan.lanes, 1, plan.totals_at, direct.transposed_totals_at);
  }

private:
  template <class M>
  TT_DEVICE Team<M, true> team(const tt_small_divisor &threads, int blocks,
                               int mailboxes_at) const {
    int index = static_cast<int>(threadIdx.x);
    const int rank = divide(index, threads);
    auto *mailboxes = shared_at<typename M::real>(mailboxes_at);
    auto *doorbells = shared_at<uint64_t>(plan.exchange_at);
    return {threads.value, blocks, index, rank, blocks > 1 ? part : 0, mailboxes, doorbells};
  }

  TT_DEVICE bool is_own_seat_taken() const {
    int crew = static_cast<int>(threadIdx.x);
    const int rank = divide(crew, direct.crew_threads);
    return rank < direct.crew_cells.value * plan.lanes.value &&
           crew * direct.crew_cells.value < direct.tile.value;
  }

  template <class M>
  TT_DEVICE void merge(typename M::State &state, const tt_small_divisor &threads, int blocks,
                       int mailboxes_at, int transposed_at) const {
    const auto entry = [&](unsigned at) {
      return shared_at<typename M::real>(transposed_at) + at + at / TT_WARP;
    };
    const Team<M, true> merging = team<M>(threads, blocks, mailboxes_at);
    if (transposes) {
      if (seat >= 0) {
        write_state<M>(entry(seat), TT_SEATS_PITCH, state);
      }
      __syncthreads();
      state = is_own_seat_taken() ? read_state<M>(entry(threadIdx.x), TT_SEATS_PITCH) : M::empty();
    }
    merging.merge(state, 0);
    if (transposes) {
      if (merging.lane == 0) {
        write_state<M>(entry(threadIdx.x), TT_SEATS_PITCH, state);
      }
      __syncthreads();
      state = read_state<M>(entry(quotient(max(seat, 0), threads) * threads.value), TT_SEATS_PITCH);
    }
  }
};

} // namespace tt
