/* What the families of reductions share. */

#include "formula/as_given.h"

typedef struct formula_constants {
  real alpha, divisor;
  real mean_slope, slope; /* alpha over the count, and over the divisor */
  bool absolute, lowest, ties_get_all, second_order;
} formula_constants;

static inline formula_constants formula_constants_of(const tt_settings *settings) {
  const double alpha = IS_WHOLE ? 0 : settings->alpha.fraction;
  const formula_constants constants = {IS_WHOLE ? (real)settings->alpha.whole : (real)alpha,
                                       (real)settings->divisor,
                                       (real)(alpha / settings->count),
                                       (real)(alpha / settings->divisor),
                                       settings->absolute,
                                       settings->lowest,
                                       settings->ties_get_all,
                                       settings->second_order};
  return constants;
}

TT_FORMULA lane measure_of(const formula_constants *k, lane x) {
  return k->absolute ? lane_abs(x) : x;
}

/* `value` times the derivative of |x|, which is taken to be 0 at 0. */
TT_FORMULA lane with_sign(lane value, lane x) {
  const lane zero = lane_of(0);
  return lane_if_greater(x, zero, value, lane_if_greater(zero, x, -value, zero));
}

/* Applies the derivative of y by one element both ways: to dy for dx, and to ddx for ddy. */
TT_FORMULA void apply_slope(lane slope, const lane *input, const lane *parameter, lane *output,
                            lane *dparam) {
  output[TT_DX] = parameter[0] * slope;
  dparam[0] += input[TT_DIRECTION] * slope;
}
