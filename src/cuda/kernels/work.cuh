/* What every kernel of a job is told. */
#pragma once

#include "cuda/arch/divide.cuh"

namespace tt {

/* What one launch of a job does. */
enum Phase { REDUCE = 1, APPLY = 2, WHOLE = REDUCE | APPLY };

struct Work {
  tt_job job;
  tt_gpu_plan plan;
  char *scratch;
  Phase phase;                                        /* WHOLE unless the plan is split */
  int fetches[TT_MAX_INPUTS], stores[TT_MAX_OUTPUTS]; /* whether this launch does */
  tt_prefetch prefetch;

  template <class real> TT_DEVICE real *partial_states() const {
    return reinterpret_cast<real *>(scratch);
  }
  template <class real> TT_DEVICE real *coefficients() const {
    return reinterpret_cast<real *>(scratch + plan.scratch_coefficients);
  }
  template <class real> TT_DEVICE real *partial_dparams(int which) const {
    return reinterpret_cast<real *>(scratch + plan.scratch_dparams[which]);
  }
  /* `part` counts through the parts of every band. */
  template <class real>
  TT_DEVICE void store_dparam(int which, int64_t band, int64_t part, int64_t channels,
                              int64_t channel, real value) const {
    if (plan.dparam_parts[which] == 1) {
      store(job.dparam[which], band, channel, value);
    } else {
      partial_dparams<real>(which)[part * channels + channel] = value;
    }
  }
};

/* A vector's place in the operands of a plan whose strides differ. */
struct Spot {
  int64_t outer, channel, segment, position;
  int count; /* of elements, at least 1; any more than a vector holds are ignored */
};

/* Where its row starts, in a plan with short strides. Outputs count on from TT_MAX_INPUTS. */
TT_DEVICE int short_offset(const Work &work, int operand, const Spot &spot) {
  const tt_short_strides &strides = work.plan.short_strides;
  const auto &own = strides.of[operand];
  const int outer = static_cast<int>(spot.outer), segment = static_cast<int>(spot.segment);
  return static_cast<int>(static_cast<unsigned>(spot.channel) * own.channel + outer * own.outer +
                          quotient(outer, strides.outer_wrap) * own.outer_jump +
                          segment * own.segment +
                          quotient(segment, strides.segment_wrap) * own.segment_jump);
}

/* The offset of a row-major index into `rank` of the job's axes. */
TT_DEVICE int64_t offset_along(const Work &work, const tt_operand &operand, int first, int rank,
                               int64_t index) {
  int64_t offset = 0;
#pragma unroll 1
  for (int axis = first + rank - 1; axis > first; axis--) {
    offset += divide(index, work.plan.extents[axis]) * operand.strides[axis];
  }
  return offset + index * operand.strides[first];
}

} // namespace tt
