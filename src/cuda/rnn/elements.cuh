/* Applies the formula to a tile's elements, one for each batch slot and unit of a block. */
#pragma once

#include "cuda/rnn/formula.cuh"
#include "cuda/rnn/operands.cuh"
#include "cuda/rnn/sums.cuh"

namespace tt {

/* One thread's element, in each tile. */
template <class S> struct Elements {
  using T = typename S::type;
  using real = typename S::real;
  using Element = typename Formula<S>::Element;
  using Peepholes = typename Formula<S>::Peepholes;
  using Biases = Partial<real, S::BIASES>;
  using Sum = typename Lane<S>::Sum;

  const Member &member;
  const tt_scan &scan = member.work.scan;
  const tt_rnn_plan &plan = member.work.plan;
  const int slot = member.slot, unit = member.unit;
  const unsigned slot_at = member.slot_at();
  const unsigned sums_at = pinned_shared(Lane<S>::sum_offset(plan, slot, unit));
  const unsigned biases_at =
      pinned_shared(plan.parameters_at + unit * tt_rnn_parameter_words(S::CELL) * sizeof(real));

  TT_DEVICE tt_span span(int tile) const { return span_in(slot_at, tile); }

  /* A block's carries lie as [tile][element][carry]. */
  TT_DEVICE int carry_offset() const { return threadIdx.x * S::CARRIES * sizeof(real); }
  TT_DEVICE int tile_carry_bytes() const { return plan.elements * S::CARRIES * sizeof(real); }

  TT_DEVICE void load_parameters() const {
    const int64_t index = tt_min(member.first_unit() + unit, scan.hidden - 1);
    if (S::KIND != TT_SCAN_BACKWARD && threadIdx.x == unit) {
      Formula<S>::load_biases(scan, index, shared<Biases>(biases_at).word);
    }
    if (Formula<S>::MAY_PEEP && scan.rule.has_peepholes && threadIdx.x == unit) {
      load_by_unit(scan.peephole, index, peepholes());
    }
  }

  TT_DEVICE Element start(int tile, real *carry) const {
#pragma unroll
    for (int i = 0; i < S::STATES; i++) {
      carry[i] =
          has_state(scan.initial, i, tile) ? static_cast<real>(state(scan.initial[i], tile)) : 0;
    }
    Element element = {};
    element.send[0] = Formula<S>::Math::cell_first_message(S::KIND, carry[TT_STATE_H]);
    return element;
  }

  /* An element with no steps left runs too, which is quicker than a branch. It sends zeros. */
  template <int ROUND>
  TT_DEVICE Element step(int steps_left, const Inputs<S> &inputs, int stage, real *carry) const {
    Element element = read<ROUND>(inputs, stage, carry);
    if (S::KIND == TT_SCAN_BACKWARD && ROUND == 0 && steps_left == 0) {
      carry[TT_STATE_H] = element.carry[TT_STATE_H] + element.product[0];
    }
    Formula<S>::template step<ROUND>(scan, member.has(IS_FAST), peepholes(), element);
#pragma unroll
    for (int i = 0; i < tt_carries_written(S::round(ROUND)); i++) {
      if (steps_left > 0) {
        carry[i] = element.carry[i];
      }
    }
#pragma unroll
    for (int i = 0; i < S::messages(ROUND + 1); i++) {
      element.send[i] = steps_left > 0 ? element.send[i] : 0;
    }
    return element;
  }

  TT_DEVICE void finish(int tile, const real *carry) const {
#pragma unroll
    for (int i = 0; i < S::STATES; i++) {
      if (member.has(HAS_ELEMENT) && has_state(scan.final, i, tile)) {
        state(scan.final[i], tile) = static_cast<T>(carry[i]);
      }
    }
  }

private:
  TT_DEVICE Peepholes &peepholes() const { return shared<Peepholes>(biases_at + sizeof(Biases)); }

  TT_DEVICE bool has_state(const tt_rows *states, int index, int tile) const {
    return states[index].data && span(tile).length >= 0 &&
           (!tt_projects(S::CELL) || member.first_unit() + unit < tt_state_width(&scan, index));
  }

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
        sums[i] = shared<Sum>(first + i * Lane<S>::SPLIT_PITCH);
      }
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  template <int ROUND>
  TT_DEVICE Element read(const Inputs<S> &inputs, int stage, const real *carry) const {
    Element element = {inputs.reset != 0};
#pragma unroll
    for (int i = 0; i < tt_carries_read(S::round(ROUND)); i++) {
      element.carry[i] = carry[i];
    }
    if constexpr (S::KIND != TT_SCAN_BACKWARD) {
      const Biases biases = shared<Biases>(biases_at);
      memcpy(element.bias, &biases, sizeof biases);
    }
    Sum sum = sum_of(sums_at + stage);
    if (member.has(EIGHT_SPLITS)) {
      sum = sum + sum_of(sums_at + stage + 4 * Lane<S>::SPLIT_PITCH);
    }
    constexpr bool IS_BACKWARD = S::KIND == TT_SCAN_BACKWARD;
#pragma unroll
    for (int i = 0; i < (IS_BACKWARD ? 1 : tt_matrix_count(S::round(ROUND))); i++) {
      element.product[(IS_BACKWARD ? 0 : tt_first_matrix(S::round(ROUND))) + i] = sum.word[i];
    }
    widen(inputs.of, element.in);
    return element;
  }
};

} // namespace tt
