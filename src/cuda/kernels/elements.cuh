/* How a thread of a register-resident launch finds and moves its elements. `lanes` threads share a
 * channel and take its elements in turn, one at each step, so a warp's accesses are contiguous at
 * any alignment. */
#pragma once

#include "cuda/arch/held.cuh"
#include "cuda/kernels/op.cuh"

namespace tt {

/* Some steps in a row. */
template <int SIZE> struct Steps {
  int count;    /* that exist; any more than SIZE are ignored */
  int at[SIZE]; /* for an aligned Op, offsets into the channel; for any other, elements of it */
};

template <class Op> struct Elements {
  using T = typename Op::type;

  const Work &work;
  int outer, channel, first, steps; /* `first` is the element of step 0 */

  template <int SIZE> TT_DEVICE Steps<SIZE> from(int step) const {
    const tt_register_plan &registers = work.plan.registers;
    const int lanes = work.plan.lanes.value;
    int element = first + step * lanes;
    make_opaque(element); /* or offsets are kept for later, and spill */
    /* Unsigned, since the offsets past the last step may wrap. */
    const unsigned pitch = Op::IS_ALIGNED && !Op::IS_FAST ? registers.pitch : 1,
                   jump = registers.jump;
    Steps<SIZE> found = {steps - step, {}};
#pragma unroll
    for (int e = 0; e < SIZE; e++) {
      found.at[e] = e == 0 ? element * pitch : found.at[e - 1] + lanes * pitch;
    }
    if (Op::IS_ALIGNED && jump != 0) {
#pragma unroll
      for (int &at : found.at) {
        at += quotient(at, registers.run) * jump;
      }
    }
    return found;
  }

  /* Where this thread's channel starts. */
  TT_DEVICE T *origin(const tt_operand &operand) const {
    T *origin = static_cast<T *>(operand.data) + channel * operand.channel_stride +
                offset_along(work, operand, 0, Op::IS_ALIGNED ? 1 : work.job.outer_rank, outer);
    /* Or each address would be found from the operand's start, in 64 bits. */
    make_opaque(origin);
    return origin;
  }

  /* What does not exist reads as 0. */
  template <int SIZE>
  TT_DEVICE void load(int input, const T *origin, const Steps<SIZE> &these,
                      Held<T> (&held)[SIZE]) const {
    const int count = (input == 0 && !Op::BROADCASTS) || work.fetches[input] ? these.count : 0;
    const auto offset = offsets(work.job.input[input], these);
#pragma unroll
    for (int e = 0; e < SIZE; e++) {
      held[e] = {};
      held[e].load(origin + offset.word[e], e < count);
    }
  }

  template <int SIZE>
  TT_DEVICE void store(int output, T *origin, const Steps<SIZE> &these,
                       const Held<T> (&held)[SIZE]) const {
    const int count = work.stores[output] ? these.count : 0;
    const auto offset = offsets(work.job.output[output], these);
#pragma unroll
    for (int e = 0; e < SIZE; e++) {
      held[e].store(origin + offset.word[e], e < count);
    }
  }

private:
  template <int SIZE>
  TT_DEVICE auto offsets(const tt_operand &operand, const Steps<SIZE> &these) const {
    constexpr bool ARE_KNOWN = Op::IS_ALIGNED;
    const tt_job &job = work.job;
    Words<std::conditional_t<ARE_KNOWN, int, int64_t>, SIZE> found;
    const auto offset_of = [&](int segment, int rank) {
      const int position = divide(segment, work.plan.registers.run);
      return position + offset_along(work, operand, job.outer_rank, rank, segment);
    };
#pragma unroll
    for (int e = 0; e < SIZE; e++) {
      found[e] = ARE_KNOWN || job.segment_rank > 1 ? these.at[e] : offset_of(these.at[e], 1);
    }
    /* Unrolled, this rare case would be most of the kernel. */
#pragma unroll 1
    for (int e = 0; !ARE_KNOWN && job.segment_rank > 1 && e < SIZE; e++) {
      const int64_t offset = offset_of(static_cast<int>(found[0]), job.segment_rank);
#pragma unroll
      for (int next = 1; next < SIZE; next++) {
        found[next - 1] = found[next];
      }
      found[SIZE - 1] = offset;
    }
    return found;
  }
};

} // namespace tt
