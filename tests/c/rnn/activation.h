/* The cells' activations, with their clipping, for the reference. */
#ifndef TEST_RNN_ACTIVATION_H
#define TEST_RNN_ACTIVATION_H

#include "rnn/dual.h"

#include <trimtab.h>

typedef struct curve {
  trimtab_activation activation;
  double clip;
  /* Values between these came from inputs that were clearly not clipped. Those of clipped inputs
   * lie beyond them by `margin`. */
  double low, high, margin;
} curve;

static inline double curve_at(trimtab_activation activation, double input) {
  return activation == TRIMTAB_SIGMOID ? 1 / (1 + exp(-input))
         : activation == TRIMTAB_TANH  ? tanh(input)
         : activation == TRIMTAB_RELU  ? fmax(input, 0)
                                       : input;
}

static inline curve curve_of(trimtab_activation activation, double clip, double relative_margin) {
  if (isinf(clip)) {
    return (curve){activation, clip, -INFINITY, INFINITY, 0};
  }
  const double high = curve_at(activation, clip), margin = relative_margin * high;
  const double low = activation == TRIMTAB_RELU ? -INFINITY : curve_at(activation, -clip);
  return (curve){activation, clip, low + margin, high - margin, margin};
}

/* The slope where the curve has the value `y`. */
static inline dual slope_at(const curve *f, dual y) {
  const dual one = constant(1);
  if (y.value.value > f->high + f->margin / 2 || y.value.value < f->low - f->margin / 2) {
    return constant(0);
  }
  return f->activation == TRIMTAB_SIGMOID ? dual_times(y, dual_minus(one, y))
         : f->activation == TRIMTAB_TANH
             ? dual_minus(one, dual_times(y, y))
             : constant(f->activation != TRIMTAB_RELU || y.value.value > 0);
}

/* A tanh may be computed as a difference of numbers near 1. */
static inline sized activated(const curve *f, sized input) {
  const double value = curve_at(f->activation, fmax(-f->clip, fmin(input.value, f->clip)));
  const double slope = f->activation == TRIMTAB_SIGMOID ? value * (1 - value)
                       : f->activation == TRIMTAB_TANH  ? 1 - value * value
                                                        : 1;
  const sized result = function_of(input, value, slope);
  return (sized){value, result.size + (f->activation == TRIMTAB_TANH)};
}

#endif
