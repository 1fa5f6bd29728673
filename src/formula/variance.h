/* The mean and the variance. Results, parameters and parameter gradients are in that order. */

#include "formula/moments.h"
#include "formula/reduction.h"

TT_FORMULA lane formula_start(tt_form form, int word) {
  (void)form, (void)word;
  return lane_of(0);
}

TT_FORMULA void formula_reduce(tt_form form, const formula_constants *k, const lane *input,
                               const lane *parameter, const lane *coefficient, lane *sums) {
  (void)form, (void)k, (void)parameter;
  moments_reduce(input[TT_X], coefficient[0], sums);
}

TT_FORMULA void formula_empty(tt_form form, lane *state) {
  for (int i = 0; i < tt_signature_of(form).state; i++) {
    state[i] = lane_of(0);
  }
}

TT_FORMULA void formula_close(tt_form form, lane count, const lane *coefficient, const lane *sums,
                              lane *state) {
  (void)form;
  moments_close(count, coefficient[0], sums, state);
}

TT_FORMULA void formula_merge(tt_form form, lane *state, const lane *other) {
  (void)form;
  moments_merge(state, other);
}

TT_FORMULA void formula_finalize(tt_form form, const formula_constants *k, const lane *state,
                                 lane *coefficient, lane *result) {
  if (form.formula == TT_VARIANCE_FORWARD) {
    result[0] = k->alpha * state[MOMENTS_HIGH];
    result[1] = k->slope * state[MOMENTS_SQUARES];
  } else {
    coefficient[0] = state[MOMENTS_HIGH];
    coefficient[1] = state[MOMENTS_LOW];
  }
}

TT_FORMULA void formula_apply(tt_form form, const formula_constants *k, const lane *input,
                              const lane *parameter, const lane *coefficient, lane *output,
                              lane *dparam) {
  (void)form;
  const lane slope = (input[TT_X] - coefficient[0] - coefficient[1]) * (2 * k->slope);
  apply_slope(lane_of(k->mean_slope), input, parameter, output, dparam);
  output[TT_DX] += parameter[1] * slope;
  dparam[1] += input[TT_DIRECTION] * slope;
}
