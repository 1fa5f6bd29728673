/* Moves one thread's element between the operands and its registers. Each access is predicated,
 * since a round has no time for branches. */
#pragma once

#include "cuda/arch/divide.cuh"
#include "cuda/arch/held.cuh"
#include "cuda/rnn/work.cuh"

namespace tt {

/* A value as it was stored. A round's are loaded before its products, and widened only for use. */
template <class S> struct Stored {
  using T = typename S::type;
  std::conditional_t<sizeof(T) == 8, uint64_t, unsigned> bits;

  TT_DEVICE void load_if(bool is_wanted, const void *from) {
    tt::load_if<sizeof(T)>(is_wanted, static_cast<const char *>(from), bits);
  }

  TT_DEVICE typename S::real widened() const {
    if constexpr (sizeof(T) == 2) {
      return static_cast<float>(bits_as<T>(static_cast<uint16_t>(bits)));
    } else {
      return bits_as<T>(bits);
    }
  }
};

template <class S, int COUNT>
TT_DEVICE void widen(const Stored<S> (&stored)[COUNT], typename S::real *values) {
#pragma unroll
  for (int i = 0; i < COUNT; i++) {
    values[i] = stored[i].widened();
  }
}

template <class S> struct Inputs {
  Stored<S> of[TT_SCAN_INPUTS];
  unsigned reset;
};

template <class S> struct Operands {
  using T = typename S::type;
  static constexpr bool IS_BACKWARD = S::KIND == TT_SCAN_BACKWARD;
  const Member &member;
  const ScanWork &work = member.work;
  const unsigned column = pinned((member.first_unit() + member.unit) * sizeof(T));

  template <int ROUND> TT_DEVICE Inputs<S> load(tt_span span, int step, int tile) const {
    constexpr unsigned READ = tt_operands_of_round(S::round(ROUND)).read;
    constexpr unsigned STATES = IS_BACKWARD ? READ & tt_bits(TT_BACKWARD_STATES, TT_STATES) : 0;
    constexpr unsigned SOURCES = IS_BACKWARD ? READ & tt_bits(TT_BACKWARD_SOURCES, TT_SOURCES) : 0;
    const bool is_live = step < span.length && has_unit<ROUND>();
    const unsigned wanted = is_live ? work.present_inputs : 0;
    const int row = member.row_of(span, step);
    Inputs<S> in = {};
    load_each<READ & ~STATES & ~SOURCES>(in, wanted, row);
    load_each<STATES>(in, step + 1 < span.length ? wanted : 0, row + work.row_stride);
    const tt_rows &resets = work.scan.sequences.resets;
    load_if<1>(resets.data && step < span.length,
               static_cast<char *>(resets.data) +
                   wide_product_plus(row, static_cast<int>(resets.pitch), 0),
               in.reset);
    if (STATES && step + 1 == span.length) {
      load_start<STATES>(in, is_live, member.sequence_at(tile, member.slot));
    }
    if (work.present_inputs & SOURCES) {
      load_each<SOURCES>(in, wanted, row);
    }
    return in;
  }

  /* What only some passes want is behind a branch. */
  template <int ROUND>
  TT_DEVICE void store(tt_span span, int step, const typename S::real *out) const {
    constexpr unsigned WRITTEN = tt_operands_of_round(S::round(ROUND)).written;
    constexpr unsigned RARE =
        WRITTEN & (S::KIND == TT_SCAN_FORWARD ? tt_bits(0, TT_SAVED_VALUES)
                   : IS_BACKWARD ? (S::STATES > 1 ? ~tt_bits(0, TT_BACKWARD_PREVIOUS + 1) : 0)
                                 : tt_bits(TT_TANGENT_DPEEPHOLES, TT_PEEPHOLES));
    const unsigned wanted = step < span.length && has_unit<ROUND>() ? work.present_outputs : 0;
    const int row = member.row_of(span, step);
    store_each<WRITTEN & ~RARE>(out, wanted, row);
    if (work.present_outputs & RARE) {
      store_each<RARE>(out, wanted, row);
    }
  }

private:
  template <int ROUND> TT_DEVICE bool has_unit() const {
    return !tt_is_narrow(S::round(ROUND)) || column < work.scan.outputs * sizeof(T);
  }

  template <unsigned STATES>
  TT_DEVICE void load_start(Inputs<S> &in, bool is_live, int64_t sequence) const {
#pragma unroll
    for (int state = 0; state < S::STATES; state++) {
      const tt_rows &start = work.scan.start[state];
      if (STATES & tt_bit(TT_BACKWARD_STATES + state)) {
        in.of[TT_BACKWARD_STATES + state].load_if(
            is_live && start.data, static_cast<const char *>(start.data) +
                                       sequence * start.pitch * int{sizeof(T)} + column);
      }
    }
  }

  TT_DEVICE char *address_in(const Operand &operand, int row) const {
    return operand.data + wide_product_plus(row, operand.pitch, column);
  }

  template <unsigned OPERANDS>
  TT_DEVICE void load_each(Inputs<S> &in, unsigned wanted, int row) const {
#pragma unroll
    for (int i = 0; i < TT_SCAN_INPUTS; i++) {
      if (OPERANDS >> i & 1) {
        in.of[i].load_if(wanted & 1U << i, address_in(work.inputs[i], row));
      }
    }
  }

  template <unsigned OPERANDS>
  TT_DEVICE void store_each(const typename S::real *out, unsigned wanted, int row) const {
#pragma unroll
    for (int i = 0; i < TT_SCAN_OUTPUTS; i++) {
      if (OPERANDS >> i & 1) {
        store_if(wanted & 1U << i, address_in(work.outputs[i], row), static_cast<T>(out[i]));
      }
    }
  }
};

} // namespace tt
