/* Max, and min as the max in the reverse order, of values or of their sizes. The gradient also
 * counts the ties. */

#include "formula/reduction.h"

enum { EXTREME_BEST, EXTREME_TIES }; /* state, and coefficients */

/* For integers this is -x - 1, since -x would leave the lowest one where it is. */
TT_FORMULA lane in_order(const formula_constants *k, lane x) {
  return !k->lowest ? x : IS_WHOLE ? -x - (real)1 : -x;
}

TT_FORMULA lane formula_start(tt_form form, int word) {
  (void)form;
  return word == EXTREME_BEST ? lane_lowest() : lane_of(0);
}

#include "formula/sums_are_state.h"

TT_FORMULA void formula_merge(tt_form form, lane *state, const lane *other) {
  const lane best = lane_greatest(state[EXTREME_BEST], other[EXTREME_BEST]), zero = lane_of(0);
  if (form.formula == TT_EXTREME_GRADIENT) {
    state[EXTREME_TIES] = lane_if_equal(state[EXTREME_BEST], best, state[EXTREME_TIES], zero) +
                          lane_if_equal(other[EXTREME_BEST], best, other[EXTREME_TIES], zero);
  }
  state[EXTREME_BEST] = best;
}

TT_FORMULA void formula_reduce(tt_form form, const formula_constants *k, const lane *input,
                               const lane *parameter, const lane *coefficient, lane *sums) {
  (void)parameter, (void)coefficient;
  const lane alone[] = {in_order(k, measure_of(k, input[TT_X])), lane_of(1)};
  formula_merge(form, sums, alone);
}

/* NaN has no ties, so the share of each is infinite, and the gradient NaN as in PyTorch. */
TT_FORMULA void formula_finalize(tt_form form, const formula_constants *k, const lane *state,
                                 lane *coefficient, lane *result) {
  const lane best = in_order(k, state[EXTREME_BEST]), alpha = lane_of(k->alpha);
  if (form.formula == TT_EXTREME_FORWARD) {
    result[0] = alpha * best;
    return;
  }
  coefficient[EXTREME_BEST] = best;
  coefficient[EXTREME_TIES] = k->ties_get_all ? alpha : lane_divide(alpha, state[EXTREME_TIES]);
}

TT_FORMULA void formula_apply(tt_form form, const formula_constants *k, const lane *input,
                              const lane *parameter, const lane *coefficient, lane *output,
                              lane *dparam) {
  (void)form;
  const lane x = input[TT_X], one = lane_of(1);
  const lane wins = lane_if_equal(measure_of(k, x), coefficient[EXTREME_BEST],
                                  k->absolute ? with_sign(one, x) : one, lane_of(0));
  apply_slope(wins * coefficient[EXTREME_TIES], input, parameter, output, dparam);
}
