/* Moves one thread's element between the operands and its registers. Each access is predicated,
 * since a round has no time for branches. */
#pragma once

#include "cuda/arch/divide.cuh"
#include "cuda/arch/held.cuh"
#include "cuda/rnn/work.cuh"

namespace tt {

/* A round's inputs as they were stored. They are loaded before its products, and widened only for
 * use. */
template <class A> struct Inputs {
  using T = typename A::type;
  std::conditional_t<sizeof(T) == 8, uint64_t, unsigned> bits[TT_SCAN_INPUTS];
  unsigned reset;

  TT_DEVICE typename A::real operator[](int operand) const {
    if constexpr (sizeof(T) == 2) {
      return static_cast<float>(bits_as<T>(static_cast<uint16_t>(bits[operand])));
    } else {
      return bits_as<T>(bits[operand]);
    }
  }
};

template <class A, tt_scan_kind KIND> struct Operands {
  using T = typename A::type;
  static constexpr bool IS_BACKWARD = KIND == TT_SCAN_BACKWARD;
  const Member &member;
  const ScanWork &work = member.work;
  const unsigned column = pinned((member.first_unit() + member.unit) * sizeof(T));

  template <tt_halves HALVES> TT_DEVICE Inputs<A> load(tt_span span, int step, int tile) const {
    constexpr unsigned READ = tt_operands_read(KIND, HALVES);
    constexpr unsigned STATE = IS_BACKWARD ? READ & 1U << TT_BACKWARD_Y : 0;
    constexpr unsigned SOURCES = IS_BACKWARD ? READ & tt_bits(TT_BACKWARD_SOURCES, TT_SOURCES) : 0;
    const unsigned wanted = step < span.length ? work.present_inputs : 0;
    const int row = member.row_of(span, step);
    Inputs<A> in = {};
    load_each<READ & ~STATE & ~SOURCES>(in, wanted, row);
    load_each<STATE>(in, step + 1 < span.length ? wanted : 0, row + work.row_stride);
    const tt_rows &resets = work.scan.sequences.resets, &h0 = work.scan.h0;
    load_if<1>(resets.data && step < span.length,
               static_cast<char *>(resets.data) +
                   wide_product_plus(row, static_cast<int>(resets.pitch), 0),
               in.reset);
    if (STATE && step + 1 == span.length) {
      const int64_t first = member.sequence_at(tile, member.slot) * h0.pitch * int{sizeof(T)};
      load_if<sizeof(T)>(h0.data != nullptr, static_cast<const char *>(h0.data) + first + column,
                         in.bits[TT_BACKWARD_Y]);
    }
    if (work.present_inputs & SOURCES) {
      load_each<SOURCES>(in, wanted, row);
    }
    return in;
  }

  template <tt_halves HALVES>
  TT_DEVICE void store(tt_span span, int step, const typename A::real *out) const {
    constexpr unsigned WRITTEN = tt_operands_written(KIND, HALVES);
    constexpr unsigned SAVED = KIND == TT_SCAN_FORWARD ? WRITTEN & tt_bits(0, TT_SAVED_VALUES) : 0;
    const unsigned wanted = step < span.length ? work.present_outputs : 0;
    const int row = member.row_of(span, step);
    store_each<WRITTEN & ~SAVED>(out, wanted, row);
    if (work.present_outputs & SAVED) {
      store_each<SAVED>(out, wanted, row);
    }
  }

private:
  TT_DEVICE char *address_in(const Operand &operand, int row) const {
    return operand.data + wide_product_plus(row, operand.pitch, column);
  }

  template <unsigned OPERANDS>
  TT_DEVICE void load_each(Inputs<A> &in, unsigned wanted, int row) const {
#pragma unroll
    for (int i = 0; i < TT_SCAN_INPUTS; i++) {
      if (OPERANDS >> i & 1) {
        load_if<sizeof(T)>(wanted & 1U << i, address_in(work.inputs[i], row), in.bits[i]);
      }
    }
  }

  template <unsigned OPERANDS>
  TT_DEVICE void store_each(const typename A::real *out, unsigned wanted, int row) const {
#pragma unroll
    for (int i = 0; i < TT_SCAN_OUTPUTS; i++) {
      if (OPERANDS >> i & 1) {
        store_if(wanted & 1U << i, address_in(work.outputs[i], row), static_cast<T>(out[i]));
      }
    }
  }
};

} // namespace tt
