/* L2, after Blue's method: values that would take the sum of squares out of range are scaled into
 * it, and summed apart. */

#include "formula/additive.h"
#include "formula/reduction.h"

enum { L2_MIDDLE, L2_LARGE, L2_SMALL }; /* sums */
enum {
  L2_ALONG = 1
}; /* a parameter and a parameter gradient: the sum of ddx * x / y, without alpha */

/* In each range no square that matters is subnormal, and 2^48 of them do not overflow. */
TT_FORMULA real l2_scale(void) { return (real)(sizeof(real) == 4 ? 0x1p90 : 0x1p600); }
TT_FORMULA real l2_highest(void) { return (real)(sizeof(real) == 4 ? 0x1p76 : 0x1p960); }
TT_FORMULA real l2_lowest(void) { return (real)(sizeof(real) == 4 ? 0x1p-112 : 0x1p-960); }

/* Most runs stay in range, which one test of their plain sum of squares shows. */
TT_FORMULA void hasten(const lane *input, lane *sums) {
  sums[L2_MIDDLE] = lane_fma(input[TT_X], input[TT_X], sums[L2_MIDDLE]);
}

TT_FORMULA bool haste_held(const lane *sums) {
  return lane_surely_between(sums[L2_MIDDLE], lane_of(l2_lowest()), lane_of(l2_highest()));
}

TT_FORMULA void formula_reduce(tt_form form, const formula_constants *k, const lane *input,
                               const lane *parameter, const lane *coefficient, lane *sums) {
  (void)form, (void)k, (void)parameter, (void)coefficient;
  const lane x = input[TT_X], zero = lane_of(0), middle = sums[L2_MIDDLE];
  const lane high = lane_of(l2_highest()), low = lane_of(l2_lowest());
  const lane grown = lane_fma(x, x, middle);
  if (sizeof(lane) > sizeof(real) && lane_surely_between(grown, low, high)) { /* worth a branch */
    sums[L2_MIDDLE] = grown;
    return;
  }
  const lane large = lane_if_greater(grown, high, x, zero) * (1 / l2_scale());
  const lane small = lane_if_greater(low, grown, x, zero) * l2_scale();
  sums[L2_MIDDLE] =
      lane_if_greater(grown, high, middle, lane_if_greater(low, grown, middle, grown));
  sums[L2_LARGE] += large * large;
  sums[L2_SMALL] += small * small;
}

/* Takes the highest range that has anything, and adds the one below it. NaN is in the middle. */
TT_FORMULA void formula_finalize(tt_form form, const formula_constants *k, const lane *state,
                                 lane *coefficient, lane *result) {
  const lane zero = lane_of(0), up = lane_of(l2_scale()), down = lane_of(1 / l2_scale());
  const lane large = state[L2_LARGE], middle = state[L2_MIDDLE], small = state[L2_SMALL];
  const lane upper = lane_if_equal(large, zero, middle, large);
  const lane lower = lane_if_equal(large, zero, small, middle);
  /* Masked before the scaling, whose subnormal results are slow. */
  const lane added = lane_if_equal(upper, zero, zero, lower) * down * down;
  const lane squares = lane_if_equal(upper, zero, small, upper + added);
  const lane group = lane_if_equal(upper, zero, down, lane_if_equal(large, zero, lane_of(1), up));
  const lane norm = lane_sqrt(squares) * group;
  if (form.formula == TT_L2_FORWARD) {
    result[0] = k->alpha * norm;
  } else { /* dividing by infinity gives the gradient of 0 at a norm of 0 */
    coefficient[0] = lane_if_equal(norm, zero, -lane_lowest(), norm);
  }
}

TT_FORMULA void formula_apply(tt_form form, const formula_constants *k, const lane *input,
                              const lane *parameter, const lane *coefficient, lane *output,
                              lane *dparam) {
  (void)form;
  const lane group = input[TT_X] / coefficient[0], ddx = input[TT_DIRECTION];
  dparam[L2_ALONG] += ddx * group;
  const lane slope = k->second_order ? (ddx - group * parameter[L2_ALONG]) / coefficient[0] : group;
  apply_slope(k->alpha * slope, input, parameter, output, dparam);
}
