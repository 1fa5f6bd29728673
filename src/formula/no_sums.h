/* For a family that only applies. */

#include "formula/additive.h"
#include "formula/as_given.h"

TT_FORMULA void formula_reduce(tt_form form, const void *k, const lane *input,
                               const lane *parameter, const lane *coefficient, const lane *sums) {
  (void)form, (void)k, (void)input, (void)parameter, (void)coefficient, (void)sums;
}

TT_FORMULA void formula_finalize(tt_form form, const void *k, const lane *state,
                                 const lane *coefficient, const lane *result) {
  (void)form, (void)k, (void)state, (void)coefficient, (void)result;
}
