/* Applies the formula to a tile's elements, one for each batch slot and unit of a block. */
#pragma once

#include "cuda/arch/lane.cuh"
#include "cuda/rnn/operands.cuh"
#include "cuda/rnn/sums.cuh"

namespace tt {

template <class real> struct GruMath {
  using lane = real;
  TT_FORMULA lane lane_of(real value) { return value; }
#include "formula/gru.h"
};

/* One thread's element, in each tile. */
template <class A, tt_scan_kind KIND> struct Elements {
  using T = typename A::type;
  using real = typename A::real;
  using Math = GruMath<real>;
  using Element = typename Math::gru_element;
  using Biases = Partial<real, TT_GATES + 1>;
  using Sum = typename Lane<A, KIND>::Sum;

  const Member &member;
  const tt_scan &scan = member.work.scan;
  const tt_rnn_plan &plan = member.work.plan;
  const int slot = member.slot, unit = member.unit;
  const unsigned slot_at = member.slot_at();
  const unsigned sums_at = pinned_shared(Lane<A, KIND>::sum_offset(plan, slot, unit));
  const unsigned biases_at = pinned_shared(plan.biases_at + unit * sizeof(Biases));

  TT_DEVICE tt_span span(int tile) const { return span_in(slot_at, tile); }

  /* A block's carries lie as [tile][element][carry]. */
  TT_DEVICE int carry_offset() const { return threadIdx.x * plan.carries * sizeof(real); }
  TT_DEVICE int tile_carry_bytes() const { return plan.elements * plan.carries * sizeof(real); }

  TT_DEVICE void load_biases() const {
    if (KIND != TT_SCAN_BACKWARD && threadIdx.x == unit) {
      const int64_t index = tt_min(member.first_unit() + unit, scan.hidden - 1);
      Bits bits[2][TT_GATES];
      real values[2][TT_GATES];
#pragma unroll
      for (int gate = 0; gate < TT_GATES; gate++) {
        bits[0][gate] = load_bits(scan.input_bias[gate], 0, index);
        bits[1][gate] = load_bits(scan.recurrent_bias[gate], 0, index);
      }
#pragma unroll
      for (int gate = 0; gate < TT_GATES; gate++) {
        values[0][gate] = value_of<real>(scan.input_bias[gate], bits[0][gate]);
        values[1][gate] = value_of<real>(scan.recurrent_bias[gate], bits[1][gate]);
      }
      Math::gru_biases(values[0], values[1], shared<Biases>(biases_at).word);
    }
  }

  TT_DEVICE Element start(int tile, real *carry) const {
    Element element;
    const bool is_given = scan.initial.data && span(tile).length >= 0;
    Math::gru_start(KIND, &element, is_given ? static_cast<real>(state(scan.initial, tile)) : 0);
    carry[0] = element.carry[0];
    return element;
  }

  /* An element with no steps left runs too, which is quicker than a branch. It sends zeros. */
  template <tt_halves HALVES>
  TT_DEVICE Element step(int steps_left, const Inputs<A> &inputs, int stage, real *carry) const {
    Element element = read<HALVES>(inputs, stage, carry);
    if (KIND == TT_SCAN_BACKWARD && HALVES != TT_SECOND_HALF && steps_left == 0) {
      carry[0] = Math::gru_finish(KIND, &element);
    }
    if (sizeof(real) == 4 && member.has(IS_FAST)) {
      Math::gru_step({KIND, HALVES, A::DTYPE, true, &scan.rule}, &element);
    } else {
      Math::gru_step({KIND, HALVES, A::DTYPE, false, &scan.rule}, &element);
    }
#pragma unroll
    for (int i = 0; i < (HALVES == TT_FIRST_HALF ? TT_SCAN_CARRIES : 1); i++) {
      if (steps_left > 0) {
        carry[i] = element.carry[i];
      }
    }
#pragma unroll
    for (real &value : element.send) {
      value = steps_left > 0 ? value : 0;
    }
    return element;
  }

  TT_DEVICE void finish(int tile, const real *carry) const {
    if (scan.final.data && member.has(HAS_ELEMENT) && span(tile).length >= 0) {
      state(scan.final, tile) = static_cast<T>(carry[0]);
    }
  }

private:
  TT_DEVICE T &state(const tt_rows &rows, int tile) const {
    const int64_t first = member.sequence_at(tile, slot) * rows.pitch + member.first_unit();
    return static_cast<T *>(rows.data)[first + unit];
  }

  /* Of up to four splits. */
  TT_DEVICE Sum sum_of(unsigned first) const {
    Sum sums[4] = {};
#pragma unroll
    for (int i = 0; i < 4; i++) {
      if (i == 0 || member.has(i == 1 ? TWO_SPLITS : FOUR_SPLITS)) {
        sums[i] = shared<Sum>(first + i * Lane<A, KIND>::SPLIT_PITCH);
      }
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  template <tt_halves HALVES>
  TT_DEVICE Element read(const Inputs<A> &inputs, int stage, const real *carry) const {
    Element element = {inputs.reset != 0};
#pragma unroll
    for (int i = 0; i < (HALVES == TT_SECOND_HALF ? TT_SCAN_CARRIES : 1); i++) {
      element.carry[i] = carry[i];
    }
    if constexpr (KIND != TT_SCAN_BACKWARD) {
      const Biases biases = shared<Biases>(biases_at);
      memcpy(element.bias, &biases, sizeof element.bias);
    }
    Sum sum = sum_of(sums_at + stage);
    if (member.has(EIGHT_SPLITS)) {
      sum = sum + sum_of(sums_at + stage + 4 * Lane<A, KIND>::SPLIT_PITCH);
    }
    memcpy(element.product, &sum, min(sizeof sum, sizeof element.product));
#pragma unroll
    for (int i = 0; i < TT_SCAN_INPUTS; i++) {
      element.in[i] = inputs[i];
    }
    return element;
  }
};

} // namespace tt
