/* Folds each sample's scale and shift into a norm's weight and bias, and unfolds the gradients. The
 * norm then needs no further operand. */

#include "formula/no_sums.h"

typedef struct formula_constants {
  bool unused;
} formula_constants;

static inline formula_constants formula_constants_of(const tt_settings *settings) {
  const formula_constants constants = {settings->fixed};
  return constants;
}

TT_FORMULA void formula_apply(tt_form form, const formula_constants *k, const lane *input,
                              const lane *parameter, const lane *coefficient, lane *output,
                              lane *dparam) {
  (void)k, (void)coefficient;
  const lane gain = input[TT_MODULATION_SCALE] + (real)1;
  if (form.formula == TT_MODULATION_FORWARD) {
    output[TT_WEIGHT] = parameter[TT_WEIGHT] * gain;
    output[TT_BIAS] = parameter[TT_BIAS] * gain + input[TT_MODULATION_SHIFT];
    return;
  }
  const lane *gradient = input + TT_MODULATED_GRADIENTS;
  output[TT_MODULATION_SCALE] =
      gradient[TT_WEIGHT] * parameter[TT_WEIGHT] + gradient[TT_BIAS] * parameter[TT_BIAS];
  output[TT_MODULATION_SHIFT] = gradient[TT_BIAS];
  dparam[TT_DWEIGHT] += gradient[TT_WEIGHT] * gain;
  dparam[TT_DBIAS] += gradient[TT_BIAS] * gain;
}
