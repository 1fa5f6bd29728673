/* The cp.async pipeline. A thread copies vectors into slots of shared memory that only
 * it reads, so loads in flight cost no registers and need no barrier. A vector holds the same
 * elements wherever the tensor lies, which keeps results independent of alignment. */
#pragma once

#include "cuda/arch/cluster.cuh"
#include "cuda/arch/divide.cuh"
#include "cuda/arch/vectors.cuh"
#include "cuda/kernels/op.cuh"
#include "cuda/kernels/realigned.cuh"

namespace tt {

template <class Op> struct Pipeline {
  using T = typename Op::type;
  using real = typename Op::real;
  static constexpr bool HAS_GAPS = Op::form().dtype == TRIMTAB_INT8;
  static constexpr int SIZE = sizeof(T);
  /* A norm's gradients lose more to the shuffles than L2 gains. */
  static constexpr bool REALIGNS_STORES =
      SIZE == 2 && (Op::DPARAMS == 0 || !tt_is_norm(Op::form().formula));
  const Work &work;
  unsigned first_slot;

  TT_DEVICE explicit Pipeline(const Work &work)
      : work(work), first_slot(shared_address(shared_at<Vector>(0) + threadIdx.x)) {
    /* Left to itself the compiler finds this again at every step, from a slow special register. */
    make_opaque_to_ptxas(first_slot);
  }

  /* Where a channel of an outer reduction lies. */
  TT_DEVICE int64_t past_gaps(int64_t channel) const {
    return HAS_GAPS ? channel +
                          static_cast<int64_t>(static_cast<uint64_t>(channel) / TT_BLOCK_CHANNELS) *
                              work.job.block_gap
                    : channel;
  }

  /* Fetches the vector that is `offset` vectors into each operand of an aligned plan. It is alone
   * if no other thread fetches its neighbour at the same time. */
  TT_DEVICE void fetch_aligned(int slot, int64_t offset, bool is_alone = false) const {
#pragma unroll
    for (int i = 0; i < Op::INPUTS; i++) {
      const Vector *from = static_cast<Vector *>(work.job.input[i].data) + offset;
      if (!(Op::PRESENT & TT_INPUT(i))) {
        continue;
      }
      if constexpr (Op::MIXES) {
        const bool narrow = work.job.input[i].is_narrow;
        cp_async_narrow(vector_at(slot, i), static_cast<uint2 *>(work.job.input[i].data) + offset,
                        narrow && is_fetched(i));
        cp_async_vector(vector_at(slot, i), from, !narrow && is_fetched(i));
      } else if (!is_alone) {
        cp_async_vector(vector_at(slot, i), from, is_fetched(i));
      } else if (is_fetched(i)) {
        fetch_half_sector(vector_at(slot, i), from);
      }
    }
  }

  /* Fetches `count` elements, or a vector if that is fewer, from `offset` in a same-strides plan.
   */
  TT_DEVICE void fetch_unaligned(int slot, int64_t offset, int count) const {
    count = min(count, Op::V);
    const bool ends_in_half = SIZE == 2 && offset + count == work.plan.odd_end;
    const int bytes = misalignment_of(offset) + (count - ends_in_half) * SIZE;
#pragma unroll
    for (int i = 0; i < Op::INPUTS; i++) {
      if (is_fetched(i)) {
        const unsigned to = vector_at(slot, i);
        fetch_pieces<T>(to, spill_of(to), word_at(work.job.input[i], offset), bytes);
      }
    }
#pragma unroll 1
    for (int i = 0; __builtin_expect(ends_in_half, 0) && i < Op::INPUTS; i++) {
      if (work.fetches[i]) {
        const unsigned to = vector_at(slot, i);
        fetch_last_half(to, spill_of(to), word_at(work.job.input[i], offset), bytes);
      }
    }
  }

  TT_DEVICE bool has_same_strides() const {
    return !HAS_GAPS && __builtin_expect(work.plan.has_same_strides, 1);
  }

  /* Goes on with the next slot, `pitch` elements further, for as long as spot.count lasts. */
  TT_DEVICE void fetch_anywhere(int slot, const Spot &spot, int pitch) const {
#pragma unroll 1
    for (int i = 0; i < Op::INPUTS; i++) {
      if (work.fetches[i] && is_narrow<Op>(work.job.input[i])) {
        fetch_narrow(vector_at(slot, i), i, spot, pitch);
      } else if (work.fetches[i]) {
        const T *from = address_of<T>(work.job.input[i], i, spot);
        unsigned to = vector_at(slot, i);
        const int step = Op::BROADCASTS && work.job.input[i].is_splat ? 0 : pitch;
#pragma unroll 1
        for (int left = spot.count; left > 0;
             left -= pitch, from += step, to += work.plan.slot_bytes) {
          if constexpr (HAS_GAPS) {
            is_whole(spot, from)
                ? cp_async_vector(to, from)
                : fetch_bytes(to, from, left, before_gap(spot), work.job.block_gap);
          } else {
            Op::BROADCASTS &&work.job.input[i].is_splat ? fetch_splat(to, from)
                                                        : fetch_ragged(to, from, left);
          }
        }
      }
    }
  }

  /* The inputs of a slot's elements, prepared. parameters(i) are those of element i.
   * In a same-strides plan, `offset` is where the vector came from. */
  template <class ParametersOf>
  TT_DEVICE void read(int slot, int64_t offset, typename Op::Inputs (&elements)[Op::V],
                      ParametersOf parameters) const {
    unpack<Op::MAIN>(slot, offset, elements);
    if constexpr (Op::PROLOGUE != 0) {
      if (prepares<Op>(work)) {
        prepare(slot, offset, elements, parameters);
      }
    }
  }

  /* Calls offset() in a same-strides plan, and spot() in any other. */
  template <class OffsetOf, class SpotOf>
  TT_DEVICE void store(const typename Op::Outputs (&elements)[Op::V], int count, OffsetOf offset,
                       SpotOf spot) const {
    if constexpr (tt_output_dtype(Op::form()) == TRIMTAB_BOOL) {
      store_truths(elements, count, offset, spot);
    } else {
      store_vectors(elements, count, offset, spot);
    }
  }

  /* A shift for a run that starts with the first `count` of these elements. */
  static TT_DEVICE real shift_of(const typename Op::Inputs (&elements)[Op::V], int count) {
    return tt::shift_of<Op::V>([&](int e) { return elements[e][0]; }, count);
  }

private:
  TT_DEVICE void fetch_narrow(unsigned to, int input, const Spot &spot, int pitch) const {
    const tt_operand &operand = work.job.input[input];
    const unsigned short *from = address_of<unsigned short>(operand, input, spot);
#pragma unroll 1
    for (int left = spot.count; left > 0; left -= pitch, to += work.plan.slot_bytes) {
      operand.is_splat ? fetch_splat(to, from) : fetch_ragged(to, from, min(left, Op::V));
      from += operand.is_splat ? 0 : pitch;
    }
  }

  /* Replaces input 0 with the prologue's result, rounded two elements at a time. Its own input is
   * the last. */
  template <class ParametersOf>
  TT_DEVICE void prepare(int slot, int64_t offset, typename Op::Inputs (&elements)[Op::V],
                         ParametersOf parameters) const {
    constexpr tt_form UNROUNDED = {Op::form().formula, Op::form().rule,
                                   tt_compute_dtype(Op::form().dtype)};
    real values[Op::V];
    const auto prepare_each = [&] {
#pragma unroll
      for (int i = 0; i < Op::V; i++) {
        Op::Math::formula_prepare(UNROUNDED, elements[i], parameters(i));
        values[i] = elements[i][0];
      }
    };
    if (is_fetched(Op::INPUTS - 1)) {
      unpack<Op::PROLOGUE>(slot, offset, elements);
      prepare_each();
    } else {
#pragma unroll
      for (int i = 0; i < Op::V; i++) {
        elements[i][Op::INPUTS - 1] = -real{}; /* adding this compiles to nothing */
      }
      prepare_each();
    }
    Op::unpack(Op::pack(values), values);
#pragma unroll
    for (int i = 0; i < Op::V; i++) {
      elements[i][0] = values[i];
    }
  }

  template <class OffsetOf, class SpotOf>
  TT_DEVICE void store_truths(const typename Op::Outputs (&elements)[Op::V], int count,
                              OffsetOf offset, SpotOf spot) const {
    real values[Op::V];
#pragma unroll
    for (int e = 0; e < Op::V; e++) {
      values[e] = elements[e][0];
    }
    bool *data = static_cast<bool *>(work.job.output[0].data);
    store_flags(work.plan.is_aligned ? data + offset() * Op::V
                : has_same_strides() ? data + offset()
                                     : output_at<bool>(0, spot()),
                values, count, work.plan.is_aligned);
  }

  template <class OffsetOf, class SpotOf>
  TT_DEVICE void store_vectors(const typename Op::Outputs (&elements)[Op::V], int count,
                               OffsetOf offset, SpotOf spot) const {
    Vector vectors[Op::OUTPUTS];
#pragma unroll
    for (int i = 0; i < Op::OUTPUTS; i++) {
      real values[Op::V];
#pragma unroll
      for (int e = 0; e < Op::V; e++) {
        values[e] = elements[e][i];
      }
      vectors[i] = Op::pack(values);
      if (is_narrow<Op>(work.job.output[i])) {
        vectors[i] = narrowed(work.job.narrow_dtype, vectors[i]);
      }
    }
    if (is_aligned<Op>(work)) {
      const int64_t at = offset();
#pragma unroll
      for (int i = 0; i < Op::OUTPUTS; i++) {
        const tt_operand &output = work.job.output[i];
        if (Op::MIXES && (Op::PRESENT & TT_OUTPUT(i))) {
          store_narrow(static_cast<uint2 *>(output.data) + at, vectors[i], output.is_narrow);
        }
        if (Op::PRESENT & TT_OUTPUT(i)) {
          store_whole(static_cast<Vector *>(output.data) + at, vectors[i],
                      work.stores[i] && !is_narrow<Op>(output));
        }
      }
      return;
    }
    if (has_same_strides()) {
      const int64_t at = offset();
      const int misalignment = misalignment_of(at), bytes = misalignment + min(count, Op::V) * SIZE;
      const auto store_each = [&](auto store) {
#pragma unroll
        for (int i = 0; i < Op::OUTPUTS; i++) {
          if (work.stores[i]) {
            store(word_at(work.job.output[i], at), vectors[i]);
          }
        }
      };
      if (REALIGNS_STORES && work.plan.realigns_stores) {
        const RealignedStore realigned(at, count);
        store_each(
            [&](char *to, Vector vector) { realigned.store(to, vector, misalignment, bytes); });
      } else {
        store_each([&](char *to, Vector vector) {
          store_pieces<T>(to, vector, misalignment, misalignment, bytes);
        });
      }
      return;
    }
    const Spot at = spot();
#pragma unroll 1
    for (int i = 0; i < Op::OUTPUTS; i++) {
      if (is_narrow<Op>(work.job.output[i])) {
        store_ragged(output_at<unsigned short>(i, at), vectors[0], min(at.count, Op::V));
      } else if (work.stores[i]) {
        T *to = output_at<T>(i, at);
        if constexpr (HAS_GAPS) {
          is_whole(at, to)
              ? store_whole(to, vectors[0])
              : store_bytes(to, vectors[0], at.count, before_gap(at), work.job.block_gap);
        } else {
          store_ragged(to, vectors[0], at.count);
        }
      }
#pragma unroll
      for (int next = 1; next < Op::OUTPUTS; next++) {
        vectors[next - 1] = vectors[next];
      }
    }
  }

  TT_DEVICE int is_fetched(int input) const {
    return !(Op::PRESENT & TT_INPUT(input)) ? 0
           : input == 0 && !Op::BROADCASTS  ? 1
                                            : work.fetches[input];
  }

  TT_DEVICE unsigned vector_at(int slot, int input) const {
    const int within = input == 0 ? 0 : work.plan.input_at[input];
    return first_slot + within + slot * work.plan.slot_bytes;
  }

  /* A word for each thread lies after an input's vectors. */
  static TT_DEVICE unsigned spill_of(unsigned vector) {
    return vector + blockDim.x * TT_VECTOR_BYTES - threadIdx.x * (TT_VECTOR_BYTES - TT_SPILL_BYTES);
  }

  /* The bytes by which an offset in a same-strides plan lies past the start of a word. */
  static TT_DEVICE int misalignment_of(int64_t offset) { return SIZE == 2 ? (offset & 1) * 2 : 0; }

  static TT_DEVICE char *word_at(const tt_operand &operand, int64_t offset) {
    return static_cast<char *>(operand.data) + (SIZE == 2 ? offset & ~1 : offset) * SIZE;
  }

  static TT_DEVICE int before_gap(const Spot &spot) {
    return TT_BLOCK_CHANNELS - static_cast<int>(spot.channel & (TT_BLOCK_CHANNELS - 1));
  }

  static TT_DEVICE bool is_whole(const Spot &spot, const T *first) {
    return min(spot.count, before_gap(spot)) >= Op::V &&
           reinterpret_cast<uintptr_t>(first) % TT_VECTOR_BYTES == 0;
  }

  template <class Element> TT_DEVICE Element *output_at(int output, const Spot &spot) const {
    return address_of<Element>(work.job.output[output], TT_MAX_INPUTS + output, spot);
  }

  template <class Element>
  TT_DEVICE Element *address_of(const tt_operand &operand, int index, const Spot &spot) const {
    const tt_job &job = work.job;
    Element *data = static_cast<Element *>(operand.data);
    const int64_t position = Op::BROADCASTS && operand.is_splat ? 0 : spot.position;
    if (!HAS_GAPS && __builtin_expect(work.plan.has_short_strides, 1)) {
      return data + (short_offset(work, index, spot) + static_cast<int>(position));
    }
    return data + position + past_gaps(spot.channel) * operand.channel_stride +
           offset_along(work, operand, 0, job.outer_rank, spot.outer) +
           (spot.segment == 0
                ? 0
                : offset_along(work, operand, job.outer_rank, job.segment_rank, spot.segment));
  }

  template <unsigned WHICH>
  TT_DEVICE void unpack(int slot, int64_t offset, typename Op::Inputs (&elements)[Op::V]) const {
    Vector vectors[TT_MAX_INPUTS];
#pragma unroll
    for (int input = 0; input < Op::INPUTS; input++) {
      vectors[input] = (WHICH & TT_INPUT(input)) && is_fetched(input)
                           ? read_slot(vector_at(slot, input))
                           : Vector{};
    }
    if (SIZE == 2 && !Op::IS_ALIGNED && work.plan.is_misaligned) {
#pragma unroll
      for (int input = 0; input < Op::INPUTS; input++) {
        if ((WHICH & TT_INPUT(input)) && is_fetched(input)) {
          vectors[input] =
              realign(vectors[input], spill_of(vector_at(slot, input)), misalignment_of(offset));
        }
      }
    }
#pragma unroll
    for (int input = 0; input < Op::INPUTS; input++) {
      real values[Op::V];
      if ((WHICH & TT_INPUT(input)) && is_narrow<Op>(work.job.input[input])) {
        vectors[input] = widened(work.job.narrow_dtype, vectors[input]);
      }
      Op::unpack(vectors[input], values);
#pragma unroll
      for (int i = 0; i < Op::V; i++) {
        if (WHICH == Op::MAIN || (WHICH & TT_INPUT(input))) {
          elements[i][input] = values[i];
        }
      }
    }
  }
};

} // namespace tt
