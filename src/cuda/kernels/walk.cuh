/* A thread's walk through its chunks of rows or columns.
 *
 * `lanes` threads share a cell and take its chunks in turn, one at each step. In rows, a chunk is
 * several elements of one cell; in columns, one element of each of several cells. Either way a
 * thread's cells never change. */
#pragma once

#include "cuda/kernels/pipeline.cuh"

namespace tt {

/* The cells of one thread. */
template <class Op, tt_traversal TRAVERSAL>
constexpr int CELLS_OF = TRAVERSAL == TT_COLUMNS ? Op::V : 1;

struct Strand {
  int64_t outer, cell, part;
  int lane;
  int cells; /* that exist, from `cell` on; none for an idle thread */
};

template <class Op, tt_traversal TRAVERSAL> class Walk {
  static constexpr int FLIGHT = tt_gpu_flight(Op::form());

  const Work &work;
  const tt_gpu_plan &plan;
  const Strand strand;
  int steps;
  int64_t origin; /* of step 0 in an even plan */
  int lead;       /* rows: the chunks of its segment before step 0, counted as in near_segment */

public:
  const Ring<Op> ring;

  TT_DEVICE Walk(const Work &work, const Strand &strand)
      : work(work), plan(work.plan), strand(strand), ring{work} {
    const int64_t first = chunk_of(0);
    const auto left = static_cast<int>(tt_max(0, tt_min(plan.depth - first, plan.part_chunks)));
    steps = strand.cells > 0 ? quotient(left + plan.lanes.value - 1, plan.lanes) : 0;
    origin = strand.outer * plan.outer_jump;
    if constexpr (TRAVERSAL == TT_COLUMNS) {
      origin += first * plan.segment_jump +
                static_cast<int64_t>(static_cast<uint64_t>(ring.past_gaps(strand.cell)) / Op::V) *
                    chunk_jump<Op>(work) +
                (Op::IS_LEAN ? 0 : strand.cell % Op::V);
    } else {
      int64_t within = first;
      origin += strand.cell * plan.cell_jump + first * chunk_jump<Op>(work);
      if (work.job.segments > 1) {
        int64_t segment = first;
        within = divide(segment, plan.segment_chunks);
        origin += segment * plan.segment_jump;
      }
      lead =
          static_cast<int>(tt_max(0, plan.near_segment.value - plan.segment_chunks.value + within));
    }
  }

  TT_DEVICE int step_count() const { return steps; }

  /* The elements of a step's chunk. In columns some may belong to no cell of this thread. */
  TT_DEVICE int count_at(int step) const {
    if constexpr (TRAVERSAL == TT_COLUMNS) {
      return Op::V;
    } else {
      const int chunk = lead + step * plan.lanes.value;
      return chunk + 1 == (quotient(chunk, plan.near_segment) + 1) * plan.near_segment.value
                 ? plan.last_count
                 : Op::V;
    }
  }

  /* Fills the ring for a walk that starts at the first step, or with nothing kept, at the last. */
  TT_DEVICE void prime(bool from_last) const {
    const int count = min(steps, FLIGHT);
#pragma unroll 1
    for (int i = 0; i < count; i++) {
      const int step = from_last ? steps - 1 - i : i;
      fetch(step, step & (FLIGHT - 1));
      commit_fetches();
    }
#pragma unroll
    for (int i = 0; i < FLIGHT; i++) {
      commit_fetches(i >= count);
    }
  }

  /* After prime(false), waits for the first COUNT steps, which are in the slots of that number. */
  template <int COUNT> TT_DEVICE void await_first() const { await_fetches<FLIGHT - COUNT>(); }

  /* Calls visit(step, slot) for every step, and leaves the ring primed for a walk backwards. It
   * keeps no more than FLIGHT steps ahead, since a wait can leave only a fixed number pending. */
  template <class Visit> TT_DEVICE void forwards(Visit visit) const {
#pragma unroll 1
    for (int step = 0; step < steps; step++) {
      await_fetches<FLIGHT - 1>();
      visit(step, slot_of(step));
      if (step + FLIGHT < steps) {
        fetch(step + FLIGHT, slot_of(step + FLIGHT));
      }
      commit_fetches();
    }
  }

  /* Starts with what is in flight, goes on with what L2 saw last, and ends with what was kept. So
   * L2 and the ring hold different steps, and a part that fits the ring is read once. */
  template <class Visit> TT_DEVICE void backwards(Visit visit) const {
    const bool streams = plan.steps > plan.choice.slots;
    streams ? await_fetches<FLIGHT - 1>() : await_fetches<0>();
    if constexpr (TRAVERSAL == TT_COLUMNS && Op::PREPARES) {
      /* This is light enough for two steps to overlap, which small problems have no other warps
       * for. */
      if (!streams) {
#pragma unroll 2
        for (int step = steps - 1; step >= 0; step--) {
          visit(step, step);
        }
        return;
      }
    }
#pragma unroll 1
    for (int step = steps - 1; step >= 0; step--) {
      const int slot = slot_of(step);
      visit(step, slot);
      if (streams) {
        if (step - FLIGHT >= plan.kept) {
          fetch(step - FLIGHT, slot);
        }
        commit_fetches();
        await_fetches<FLIGHT - 1>();
      }
    }
  }

  template <class ParametersOf>
  TT_DEVICE void read(int step, int slot, typename Op::Inputs (&elements)[Op::V],
                      ParametersOf parameters) const {
    ring.read(slot, even_offset(step), elements, parameters);
  }

  TT_DEVICE void store(int step, const typename Op::Outputs (&elements)[Op::V]) const {
    ring.store(
        elements, own_count_at(step), [&] { return even_offset(step); },
        [&] { return locate(step); });
  }

private:
  TT_DEVICE int slot_of(int step) const {
    static_assert((FLIGHT & (FLIGHT - 1)) == 0);
    return min(step, plan.kept + ((step - plan.kept) & (FLIGHT - 1)));
  }

  TT_DEVICE int64_t chunk_of(int step) const {
    return strand.part * plan.part_chunks + (step * plan.lanes.value + strand.lane);
  }

  TT_DEVICE int own_count_at(int step) const {
    return TRAVERSAL == TT_COLUMNS ? strand.cells : count_at(step);
  }

  TT_DEVICE Spot locate(int step) const {
    int64_t chunk = chunk_of(step);
    const int64_t position = TRAVERSAL == TT_ROWS ? divide(chunk, plan.segment_chunks) * Op::V : 0;
    return {strand.outer, strand.cell, chunk, position, min(own_count_at(step), Op::V)};
  }

  TT_DEVICE int64_t even_offset(int step) const {
    const int chunk = step * plan.lanes.value;
    if constexpr (TRAVERSAL == TT_COLUMNS) {
      return wide_product_plus(chunk, plan.segment_jump, origin);
    } else {
      return wide_product_plus(quotient(lead + chunk, plan.near_segment), plan.segment_jump,
                               wide_product_plus(chunk, chunk_jump<Op>(work), origin));
    }
  }

  TT_DEVICE void fetch(int step, int slot) const {
    if (is_tidy<Op>(work)) {
      ring.fetch_tidy(slot, even_offset(step),
                      TRAVERSAL == TT_ROWS && !tt_is_norm(Op::form().formula) &&
                          plan.lanes.value == 1);
    } else if (ring.is_even()) {
      ring.fetch_even(slot, even_offset(step), own_count_at(step));
    } else {
      ring.fetch_anywhere(slot, locate(step), Op::V);
    }
  }
};

} // namespace tt
