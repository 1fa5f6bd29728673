/* A thread's walk through its vectors of an inner or outer reduction.
 *
 * `lanes` threads share a channel and take its vectors in turn, one at each step. In inner
 * reductions, a vector is several elements of one channel; in outer reductions, one element of each
 * of several channels. Either way a thread's channels never change. */
#pragma once

#include "cuda/kernels/pipeline.cuh"

namespace tt {

/* The channels of one thread. */
template <class Op, tt_traversal TRAVERSAL>
constexpr int CHANNELS_OF = TRAVERSAL == TT_OUTER_REDUCTION ? Op::V : 1;

struct Strand {
  int64_t outer, channel, part;
  int lane;
  int channels; /* that exist, from `channel` on; none for an idle thread */
};

template <class Op, tt_traversal TRAVERSAL> class Walk {
  static constexpr int STAGES = tt_gpu_stages(Op::form());

  const Work &work;
  const tt_gpu_plan &plan;
  int steps;
  int64_t origin; /* of step 0 in a same-strides plan */
  int lead;       /* inner: the vectors of its segment before step 0, counted as in near_segment */

public:
  const Strand strand;
  const Pipeline<Op> pipeline;

  TT_DEVICE Walk(const Work &work, const Strand &strand)
      : work(work), plan(work.plan), strand(strand), pipeline{work} {
    const int64_t first = vector_of(0);
    const auto left = static_cast<int>(tt_max(0, tt_min(plan.depth - first, plan.part_vectors)));
    steps = strand.channels > 0 ? quotient(left + plan.lanes.value - 1, plan.lanes) : 0;
    origin = strand.outer * plan.outer_jump;
    if constexpr (TRAVERSAL == TT_OUTER_REDUCTION) {
      origin +=
          first * plan.segment_jump +
          static_cast<int64_t>(static_cast<uint64_t>(pipeline.past_gaps(strand.channel)) / Op::V) *
              vector_jump<Op>(work) +
          (Op::IS_ALIGNED ? 0 : strand.channel % Op::V);
    } else {
      int64_t within = first;
      origin += strand.channel * plan.channel_jump + first * vector_jump<Op>(work);
      if (work.job.segments > 1) {
        int64_t segment = first;
        within = divide(segment, plan.segment_vectors);
        origin += segment * plan.segment_jump;
      }
      lead = static_cast<int>(
          tt_max(0, plan.near_segment.value - plan.segment_vectors.value + within));
    }
  }

  TT_DEVICE int step_count() const { return steps; }

  /* The elements of a step's vector. In outer reductions some may belong to no channel of this
   * thread. */
  TT_DEVICE int count_at(int step) const {
    if constexpr (TRAVERSAL == TT_OUTER_REDUCTION) {
      return Op::V;
    } else {
      const int vector = lead + step * plan.lanes.value;
      return vector + 1 == (quotient(vector, plan.near_segment) + 1) * plan.near_segment.value
                 ? plan.last_count
                 : Op::V;
    }
  }

  /* Fills the pipeline for a walk that starts at the first step, or with nothing kept, at the last.
   */
  TT_DEVICE void prime(bool from_last) const {
    const int count = min(steps, STAGES);
#pragma unroll 1
    for (int i = 0; i < count; i++) {
      const int step = from_last ? steps - 1 - i : i;
      fetch(step, step & (STAGES - 1));
      cp_async_commit();
    }
#pragma unroll
    for (int i = 0; i < STAGES; i++) {
      cp_async_commit(i >= count);
    }
  }

  /* After prime(false), waits for the first COUNT steps, which are in the slots of that number. */
  template <int COUNT> TT_DEVICE void await_first() const { cp_async_wait<STAGES - COUNT>(); }

  /* Calls visit(step, slot) for every step, and leaves the pipeline primed for a walk backwards. It
   * keeps no more than FLIGHT steps ahead, since a wait can leave only a fixed number pending. */
  template <class Visit> TT_DEVICE void forwards(Visit visit) const {
#pragma unroll 1
    for (int step = 0; step < steps; step++) {
      cp_async_wait<STAGES - 1>();
      visit(step, slot_of(step));
      if (step + STAGES < steps) {
        fetch(step + STAGES, slot_of(step + STAGES));
      }
      cp_async_commit();
    }
  }

  /* Starts with what is in flight, goes on with what L2 saw last, and ends with what was kept. So
   * L2 and the pipeline hold different steps, and a part that fits the pipeline is read once. */
  template <class Visit> TT_DEVICE void backwards(Visit visit) const {
    const bool streams = plan.steps > plan.choice.slots;
    streams ? cp_async_wait<STAGES - 1>() : cp_async_wait<0>();
    if constexpr (TRAVERSAL == TT_OUTER_REDUCTION && Op::DPARAMS == 0 && Op::V < TT_VECTOR_BYTES) {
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
        if (step - STAGES >= plan.kept) {
          fetch(step - STAGES, slot);
        }
        cp_async_commit();
        cp_async_wait<STAGES - 1>();
      }
    }
  }

  template <class ParametersOf>
  TT_DEVICE void read(int step, int slot, typename Op::Inputs (&elements)[Op::V],
                      ParametersOf parameters) const {
    pipeline.read(slot, common_offset(step), elements, parameters);
  }

  TT_DEVICE void store(int step, const typename Op::Outputs (&elements)[Op::V]) const {
    pipeline.store(
        elements, own_count_at(step), [&] { return common_offset(step); },
        [&] { return locate(step); });
  }

  /* In an outer reduction, the segment. */
  TT_DEVICE int64_t vector_of(int step) const {
    return strand.part * plan.part_vectors + (step * plan.lanes.value + strand.lane);
  }

private:
  TT_DEVICE int slot_of(int step) const {
    static_assert((STAGES & (STAGES - 1)) == 0);
    return min(step, plan.kept + ((step - plan.kept) & (STAGES - 1)));
  }

  TT_DEVICE int own_count_at(int step) const {
    return TRAVERSAL == TT_OUTER_REDUCTION ? strand.channels : count_at(step);
  }

  TT_DEVICE Spot locate(int step) const {
    int64_t vector = vector_of(step);
    const int64_t position =
        TRAVERSAL == TT_INNER_REDUCTION ? divide(vector, plan.segment_vectors) * Op::V : 0;
    return {strand.outer, strand.channel, vector, position, min(own_count_at(step), Op::V)};
  }

  TT_DEVICE int64_t common_offset(int step) const {
    const int vector = step * plan.lanes.value;
    if constexpr (TRAVERSAL == TT_OUTER_REDUCTION) {
      return wide_product_plus(vector, plan.segment_jump, origin);
    } else {
      return wide_product_plus(quotient(lead + vector, plan.near_segment), plan.segment_jump,
                               wide_product_plus(vector, vector_jump<Op>(work), origin));
    }
  }

  TT_DEVICE void fetch(int step, int slot) const {
    if (is_aligned<Op>(work)) {
      pipeline.fetch_aligned(slot, common_offset(step),
                             TRAVERSAL == TT_INNER_REDUCTION && !tt_is_norm(Op::form().formula) &&
                                 plan.lanes.value == 1);
    } else if (pipeline.has_same_strides()) {
      pipeline.fetch_unaligned(slot, common_offset(step), own_count_at(step));
    } else {
      pipeline.fetch_anywhere(slot, locate(step), Op::V);
    }
  }
};

} // namespace tt
