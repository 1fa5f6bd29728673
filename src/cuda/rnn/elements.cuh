/* Applies the formula to a tile's cells, one for each seat and unit of a block. */
#pragma once

#include "cuda/arch/lane.cuh"
#include "cuda/rnn/operands.cuh"
#include "cuda/rnn/sums.cuh"

namespace tt {

/* Near 0, where the exponential would cancel, it is a minimax fit. */
TT_DEVICE float lane_tanh(float a) {
  const float s = a * a;
  const float series = fmaf(
      fmaf(fmaf(fmaf(0.0156126264F, s, -0.0522118025F), s, 0.133131161F), s, -0.333325982F) * s, a,
      a);
  const float far = fmaf(-2.0F, lane_reciprocal(1 + lane_exp(2 * fabsf(a))), 1);
  return fabsf(a) < 0.6F ? series : copysignf(far, a);
}

TT_DEVICE double lane_tanh(double a) { return tanh(a); }

template <class real> struct GruMath {
  using lane = real;
  TT_FORMULA lane lane_of(real value) { return value; }
#include "formula/gru.h"
};

/* One thread's cell, in each tile. */
template <class A, tt_sweep_kind KIND> struct Cells {
  using T = typename A::type;
  using real = typename A::real;
  using Math = GruMath<real>;
  using Cell = typename Math::gru_cell;
  using Biases = Partial<real, TT_GATES + 1>;
  using Sum = typename Lane<A, KIND>::Sum;

  const Member &member;
  const tt_sweep &sweep = member.work.sweep;
  const tt_gru_plan &plan = member.work.plan;
  const int seat = member.seat, unit = member.unit;
  const unsigned seat_at = member.seat_at();
  const unsigned sums_at = pinned_shared(Lane<A, KIND>::sum_offset(plan, seat, unit));
  const unsigned biases_at = pinned_shared(plan.biases_at + unit * sizeof(Biases));

  TT_DEVICE tt_span span(int tile) const { return span_in(seat_at, tile); }

  /* A block's carries lie as [tile][cell][carry]. */
  TT_DEVICE int carry_offset() const { return threadIdx.x * plan.carries * sizeof(real); }
  TT_DEVICE int tile_carry_bytes() const { return plan.cells * plan.carries * sizeof(real); }

  TT_DEVICE void load_biases() const {
    if (KIND != TT_SWEEP_BACKWARD && threadIdx.x == unit) {
      const int64_t index = tt_min(member.first_unit() + unit, sweep.hidden - 1);
      Bits bits[2][TT_GATES];
      real values[2][TT_GATES];
#pragma unroll
      for (int gate = 0; gate < TT_GATES; gate++) {
        bits[0][gate] = load_bits(sweep.input_bias[gate], 0, index);
        bits[1][gate] = load_bits(sweep.recurrent_bias[gate], 0, index);
      }
#pragma unroll
      for (int gate = 0; gate < TT_GATES; gate++) {
        values[0][gate] = value_of<real>(sweep.input_bias[gate], bits[0][gate]);
        values[1][gate] = value_of<real>(sweep.recurrent_bias[gate], bits[1][gate]);
      }
      Math::gru_biases(values[0], values[1], shared<Biases>(biases_at).word);
    }
  }

  TT_DEVICE Cell start(int tile, real *carry) const {
    Cell cell;
    const bool is_given = sweep.initial.data && span(tile).length >= 0;
    Math::gru_start(KIND, &cell, is_given ? static_cast<real>(state(sweep.initial, tile)) : 0);
    carry[0] = cell.carry[0];
    return cell;
  }

  /* A cell with no steps left runs too, which is quicker than a branch. It sends zeros. */
  template <tt_halves HALVES>
  TT_DEVICE Cell step(int steps_left, const Inputs<A> &inputs, int stage, real *carry) const {
    Cell cell = read<HALVES>(inputs, stage, carry);
    if (KIND == TT_SWEEP_BACKWARD && HALVES != TT_SECOND_HALF && steps_left == 0) {
      carry[0] = Math::gru_finish(KIND, &cell);
    }
    if (sizeof(real) == 4 && member.has(IS_USUAL)) {
      Math::gru_step({KIND, HALVES, A::DTYPE, true, &sweep.rule}, &cell);
    } else {
      Math::gru_step({KIND, HALVES, A::DTYPE, false, &sweep.rule}, &cell);
    }
#pragma unroll
    for (int i = 0; i < (HALVES == TT_FIRST_HALF ? TT_SWEEP_CARRIES : 1); i++) {
      if (steps_left > 0) {
        carry[i] = cell.carry[i];
      }
    }
#pragma unroll
    for (real &value : cell.send) {
      value = steps_left > 0 ? value : 0;
    }
    return cell;
  }

  TT_DEVICE void finish(int tile, const real *carry) const {
    if (sweep.final.data && member.has(HAS_CELL) && span(tile).length >= 0) {
      state(sweep.final, tile) = static_cast<T>(carry[0]);
    }
  }

private:
  TT_DEVICE T &state(const tt_rows &rows, int tile) const {
    const int64_t first = member.sequence_at(tile, seat) * rows.pitch + member.first_unit();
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
  TT_DEVICE Cell read(const Inputs<A> &inputs, int stage, const real *carry) const {
    Cell cell = {inputs.reset != 0};
#pragma unroll
    for (int i = 0; i < (HALVES == TT_SECOND_HALF ? TT_SWEEP_CARRIES : 1); i++) {
      cell.carry[i] = carry[i];
    }
    if constexpr (KIND != TT_SWEEP_BACKWARD) {
      const Biases biases = shared<Biases>(biases_at);
      memcpy(cell.bias, &biases, sizeof cell.bias);
    }
    Sum sum = sum_of(sums_at + stage);
    if (member.has(EIGHT_SPLITS)) {
      sum = sum + sum_of(sums_at + stage + 4 * Lane<A, KIND>::SPLIT_PITCH);
    }
    memcpy(cell.product, &sum, min(sizeof sum, sizeof cell.product));
#pragma unroll
    for (int i = 0; i < TT_SWEEP_INPUTS; i++) {
      cell.in[i] = inputs[i];
    }
    return cell;
  }
};

} // namespace tt
