/* Broadcast arithmetic, to second order. operators.h has each operator's own mathematics. */

#include "formula/no_sums.h"
#include "formula/operators.h"

typedef struct formula_constants {
  bool is_parameter[2], moves[2], divides_by_number;
} formula_constants;

static inline formula_constants formula_constants_of(const tt_settings *settings) {
  const formula_constants constants = {{settings->is_parameter[0], settings->is_parameter[1]},
                                       {settings->moves[0], settings->moves[1]},
                                       settings->divides_by_number};
  return constants;
}

/* A term of an absent gradient is left out, since 0 times an infinite operand would be NaN. */
TT_FORMULA lane both_moves(const formula_constants *k, lane of_x, lane of_y) {
  return (k->moves[0] ? of_x : lane_of(0)) + (k->moves[1] ? of_y : lane_of(0));
}

TT_FORMULA void formula_apply(tt_form form, const formula_constants *k, const lane *input,
                              const lane *parameter, const lane *coefficient, lane *output,
                              lane *dparam) {
  (void)coefficient;
  const bool is_second = form.formula == TT_BINARY_DOUBLE_BACKWARD;
  const bool is_gradient = is_second || form.formula == TT_BINARY_BACKWARD;
  /* A number may have more bits than the dtype. It keeps them in arithmetic, but not to compare. */
  const bool compares =
      form.rule == TRIMTAB_MAXIMUM || form.rule == TRIMTAB_MINIMUM || tt_is_comparison(form.rule);
  const lane by_channel = compares ? lane_round(form.dtype, parameter[0]) : parameter[0];
  lane operand[2], move[2];
  for (int i = 0; i < 2; i++) {
    operand[i] = k->is_parameter[i] ? by_channel : input[i];
    move[i] = !is_second           ? lane_of(0)
              : k->is_parameter[i] ? parameter[1]
                                   : input[TT_DD_OPERANDS + i];
  }
  const operated at = operate(form, k->divides_by_number, operand[0], operand[1],
                              is_gradient ? input[TT_DZ] : lane_of(0), move[0], move[1]);
  if (!is_gradient) {
    output[0] = at.value;
    return;
  }
  for (int i = 0; i < 2; i++) {
    output[i] = is_second ? both_moves(k, at.along_u[i], at.along_v[i]) : at.pulled[i];
  }
  output[TT_DDZ] = both_moves(k, at.pushed[0], at.pushed[1]);
  dparam[0] += k->is_parameter[0] ? output[0] : output[1];
}
