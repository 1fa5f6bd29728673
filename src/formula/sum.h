/* Sum, mean and L1. */

#include "formula/additive.h"
#include "formula/reduction.h"

TT_FORMULA void formula_reduce(tt_form form, const formula_constants *k, const lane *input,
                               const lane *parameter, const lane *coefficient, lane *sums) {
  (void)form, (void)parameter, (void)coefficient;
  sums[0] += measure_of(k, input[TT_X]);
}

TT_FORMULA void formula_finalize(tt_form form, const formula_constants *k, const lane *state,
                                 const lane *coefficient, lane *result) {
  (void)coefficient;
  if (form.formula == TT_SUM_FORWARD) {
    result[0] = k->alpha * (IS_WHOLE || k->divisor == 1 ? state[0] : state[0] / k->divisor);
  }
}

TT_FORMULA void formula_apply(tt_form form, const formula_constants *k, const lane *input,
                              const lane *parameter, const lane *coefficient, lane *output,
                              lane *dparam) {
  (void)coefficient;
  if (form.formula == TT_SUM_BACKWARD) {
    output[TT_DX] = parameter[0] * k->slope;
    return;
  }
  apply_slope(with_sign(lane_of(k->alpha), input[TT_X]), input, parameter, output, dparam);
}
