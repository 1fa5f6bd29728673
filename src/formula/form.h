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
  X(POINTWISE_FORWARD) X(POINTWISE_BACKWARD) X(POINTWISE_DOUBLE_BACKWARD)                          \
  X(MODULATION_FORWARD) X(MODULATION_BACKWARD)                                                     \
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

/* What the code of a norm or a pointwise block is specialised on: a class of activations, and for a
 * norm the operands of its block. Activations that differ only in constants share a class. */
typedef enum tt_rule {
  TT_IDENTITY,
  TT_RELU,
  TT_SILU,
  TT_SMOOTH,      /* a norm with any activation that has curvature */
  TT_WITH_SKIP,   /* a norm over channels with a skip, and the class of ReLU */
  TT_WITH_BRANCH, /* a row norm with a gate and an input bias, and no activation */
  TT_ACROSS,      /* a norm whose parameters go by segment, with any activation but PReLU */
  TT_ANY,         /* any activation; in a norm, with a skip and a scale for each element */
  TT_NORM_RULES,
  TT_GELU = TT_NORM_RULES,
  TT_GELU_TANH
} tt_rule;

TT_CONSTEXPR tt_rule tt_norm_rule(trimtab_activation activation) {
  switch (activation) {
  case TRIMTAB_IDENTITY:
    return TT_IDENTITY;
  case TRIMTAB_RELU:
  case TRIMTAB_LEAKY_RELU:
  case TRIMTAB_RELU6:
    return TT_RELU;
  case TRIMTAB_SILU:
    return TT_SILU;
  case TRIMTAB_GELU:
  case TRIMTAB_GELU_TANH:
  case TRIMTAB_HARDSWISH:
    return TT_SMOOTH;
  default:
    return TT_ANY;
  }
}

TT_CONSTEXPR tt_rule tt_pointwise_rule(trimtab_activation activation) {
  return activation == TRIMTAB_GELU              ? TT_GELU
         : activation == TRIMTAB_GELU_TANH       ? TT_GELU_TANH
         : tt_norm_rule(activation) == TT_SMOOTH ? TT_ANY
                                                 : tt_norm_rule(activation);
}

/* What a kernel is specialised on. Formulas expect these to be known when they are compiled. */
typedef struct tt_form {
  tt_formula formula;
  int rule; /* a tt_rule, a trimtab_binary_kind, or 0 */
  trimtab_dtype dtype;
} tt_form;

enum { TT_BINARY_KINDS = TRIMTAB_EQUAL + 1 };

TT_CONSTEXPR bool tt_is_norm(tt_formula formula) { return formula <= TT_NORM_DOUBLE_BACKWARD; }

TT_CONSTEXPR bool tt_is_pointwise(tt_formula formula) {
  return formula >= TT_POINTWISE_FORWARD && formula <= TT_POINTWISE_DOUBLE_BACKWARD;
}

TT_CONSTEXPR bool tt_is_modulation(tt_formula formula) {
  return formula == TT_MODULATION_FORWARD || formula == TT_MODULATION_BACKWARD;
}

/* Whether it has an activation that may have a second derivative. */
TT_CONSTEXPR bool tt_is_smooth(tt_form form) {
  return (tt_is_norm(form.formula) || tt_is_pointwise(form.formula)) && form.rule >= TT_SILU &&
         form.rule != TT_WITH_SKIP && form.rule != TT_WITH_BRANCH;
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
  if (tt_is_modulation(formula)) {
    return dtype == TRIMTAB_FLOAT32 || dtype == TRIMTAB_FLOAT64;
  }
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
  case TT_POINTWISE_FORWARD:
  case TT_POINTWISE_BACKWARD:
    return rule <= TT_SILU || (rule >= TT_ANY && rule <= TT_GELU_TANH);
  case TT_POINTWISE_DOUBLE_BACKWARD:
    return rule <= TT_RELU || rule == TT_ANY;
  default:
    return rule < (tt_is_norm(formula) ? TT_NORM_RULES : 1);
  }
}

/* Whether a norm has code for its rule in this dtype, along rows or over channels. */
TT_CONSTEXPR bool tt_norm_has_form(tt_form form, bool is_row_norm) {
  const bool is_common = tt_is_float(form.dtype) && form.dtype != TRIMTAB_FLOAT64;
  /* A double backward leaves the branch to another job, and needs that rule only to mix dtypes. */
  const bool branches =
      form.formula == TT_NORM_DOUBLE_BACKWARD ? form.dtype == TRIMTAB_FLOAT32 : is_common;
  return tt_has_rule(form.formula, form.rule) &&
         (form.rule == TT_WITH_SKIP     ? is_common && !is_row_norm
          : form.rule == TT_WITH_BRANCH ? branches && is_row_norm
          : form.rule == TT_ACROSS      ? tt_is_float(form.dtype) && !is_row_norm
                                        : form.rule != TT_ANY || tt_is_float(form.dtype));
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
  double weight_offset, scale_offset; /* added to each; -0 changes no bit */
  /* Norms and pointwise blocks. */
  trimtab_activation activation;
  double relu_slope, relu_floor;
  /* A gradient is dropped where the activation's input is outside the first two. Elsewhere the
   * third is the slope at an input that is not positive: for ReLU that is NaN, which masks nothing.
   */
  double masked_below, masked_above, unmasked_slope;
  bool skip_is_y;     /* and stands for the activation's input */
  bool gate_is_input; /* and not a parameter */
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
