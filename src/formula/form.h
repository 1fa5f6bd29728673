/* The formulas, what their kernels are specialised on, and their run-time constants. */
#ifndef TT_FORMULA_FORM_H
#define TT_FORMULA_FORM_H

#include "core/dtype.h"

/* SUM_FORWARD serves the mean and L1 too. A reduction's _GRADIENT serves both orders: it applies dy
 * to dx, and ddx to ddy. */
/* clang-format off */
#define TT_EACH_FORMULA(X)                                                                         \
  X(NORM_FORWARD) X(NORM_BACKWARD) X(NORM_DOUBLE_BACKWARD)                                         \
  X(BINARY_FORWARD) X(BINARY_COMPARE) X(BINARY_BACKWARD) X(BINARY_DOUBLE_BACKWARD)                 \
  X(SUM_FORWARD) X(SUM_BACKWARD) X(L1_GRADIENT)                                                    \
  X(EXTREME_FORWARD) X(EXTREME_GRADIENT)                                                           \
  X(L2_FORWARD) X(L2_GRADIENT)                                                                     \
  X(VARIANCE_FORWARD) X(VARIANCE_GRADIENT)
/* clang-format on */

#define TT_FORMULA_VALUE(name) TT_##name,
#define TT_FORMULA_NAME(name) #name,
typedef enum tt_formula { TT_EACH_FORMULA(TT_FORMULA_VALUE) TT_FORMULAS } tt_formula;

static inline const char *tt_formula_name(tt_formula formula) {
  static const char *const NAMES[] = {TT_EACH_FORMULA(TT_FORMULA_NAME)};
  return NAMES[formula];
}

/* Kernels exist for each activation below TT_ACTIVATION_CLASSES. Activations that differ only in
 * constants share one, and so do all that have none named here, so that adding one does not
 * lengthen the build. */
typedef enum tt_activation_class {
  TT_IDENTITY,
  TT_RELU,
  TT_SILU,
  TT_SMOOTH,
  TT_ACTIVATION_CLASSES
} tt_activation_class;

/* TT_ACTIVATION_CLASSES for a number that is no activation of a norm's. */
TT_CONSTEXPR tt_activation_class tt_class_of(trimtab_activation activation) {
  switch (activation) {
  case TRIMTAB_IDENTITY:
    return TT_IDENTITY;
  case TRIMTAB_RELU:
  case TRIMTAB_LEAKY_RELU:
    return TT_RELU;
  case TRIMTAB_SILU:
    return TT_SILU;
  case TRIMTAB_SIGMOID:
  case TRIMTAB_TANH:
    return TT_ACTIVATION_CLASSES;
  default:
    return (unsigned)activation < TRIMTAB_ACTIVATION_COUNT ? TT_SMOOTH : TT_ACTIVATION_CLASSES;
  }
}

/* What a kernel is specialised on. Formulas expect these to be known when they are compiled. */
typedef struct tt_form {
  tt_formula formula;
  int rule; /* a norm's tt_activation_class, a trimtab_binary_kind, or 0 */
  trimtab_dtype dtype;
} tt_form;

enum { TT_BINARY_KINDS = TRIMTAB_EQUAL + 1 };

TT_CONSTEXPR bool tt_is_norm(tt_formula formula) { return formula <= TT_NORM_DOUBLE_BACKWARD; }

/* Whether it is a norm whose activation has a second derivative. */
TT_CONSTEXPR bool tt_is_smooth(tt_form form) {
  return tt_is_norm(form.formula) && form.rule >= TT_SILU;
}

/* Whether curvature adds to the sums that are reduced. Otherwise every activation has the same
 * state. */
TT_CONSTEXPR bool tt_has_curvature_sums(tt_form form) {
  return form.formula == TT_NORM_DOUBLE_BACKWARD && tt_is_smooth(form);
}

/* The class whose kernels also serve this one, with the same results and a few more instructions.
 */
TT_CONSTEXPR int tt_wider_class(int rule) {
  return rule == TT_IDENTITY ? TT_RELU : rule == TT_SILU ? TT_SMOOTH : rule;
}

TT_CONSTEXPR bool tt_is_comparison(int kind) { return kind >= TRIMTAB_LESS; }

TT_CONSTEXPR bool tt_has_gradient(int kind) {
  return kind != TRIMTAB_DIV_TRUNCATE && kind != TRIMTAB_DIV_FLOOR && !tt_is_comparison(kind);
}

/* Whether the gradient of one operand depends on the value of another, or of itself. x is 0. */
TT_CONSTEXPR bool tt_gradient_depends(int kind, int gradient, int value) {
  if (kind == TRIMTAB_MUL || kind == TRIMTAB_DIV) {
    return gradient != value || (kind == TRIMTAB_DIV && gradient == 1);
  }
  return kind != TRIMTAB_ADD && kind != TRIMTAB_SUB && tt_has_gradient(kind);
}

TT_CONSTEXPR bool tt_has_dtype(tt_formula formula, trimtab_dtype dtype) {
  const bool takes_whole = formula == TT_BINARY_FORWARD || formula == TT_BINARY_COMPARE ||
                           formula == TT_SUM_FORWARD || formula == TT_EXTREME_FORWARD;
  return tt_is_float(dtype) || (tt_is_whole(dtype) && takes_whole) ||
         (dtype == TRIMTAB_INT8 && formula == TT_NORM_FORWARD);
}

TT_CONSTEXPR bool tt_has_rule(tt_formula formula, int rule) {
  switch (formula) {
  case TT_BINARY_FORWARD:
    return !tt_is_comparison(rule);
  case TT_BINARY_COMPARE:
    return tt_is_comparison(rule) && rule < TT_BINARY_KINDS;
  case TT_BINARY_BACKWARD:
  case TT_BINARY_DOUBLE_BACKWARD:
    return tt_has_gradient(rule);
  default:
    return rule < (tt_is_norm(formula) ? TT_ACTIVATION_CLASSES : 1);
  }
}

/* `whole` if the job's dtype is int32 or int64. */
typedef union tt_number {
  double fraction;
  int64_t whole;
} tt_number;

/* The run-time constants of a formula. Each family copies its own into the compute type. */
typedef struct tt_settings {
  double count; /* elements in a group */
  /* Norms. */
  bool centred;
  bool fixed; /* the statistics are given, not reduced */
  double epsilon;
  trimtab_activation activation;
  double relu_slope, relu_floor;
  /* A gradient is dropped where the activation's input is below the first. Elsewhere the second is
   * the slope at an input that is not positive: for ReLU that is NaN, which masks nothing. */
  double masked_below, unmasked_slope;
  double output_gain; /* int8 */
  /* Binary formulas. Each array is for x, then y. */
  bool is_parameter[2]; /* the operand and its gradients go by channel, and not by element */
  bool moves[2];        /* double backward has a gradient for this operand's gradient */
  bool divides_by_number;
  /* Reductions. */
  tt_number alpha;
  double divisor;
  bool absolute, lowest, ties_get_all, second_order;
} tt_settings;

TT_CONSTEXPR trimtab_dtype tt_output_dtype(tt_form form) {
  return form.formula == TT_BINARY_COMPARE ? TRIMTAB_BOOL : form.dtype;
}

#endif
