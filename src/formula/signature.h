/* What each formula reads, sums and writes. Planners and traversals know a formula by this alone.
 *
 * A family's header, such as norm.h, holds the mathematics, as the functions below. Their
 * operands are arrays of `lane`, indexed by the family's enums and sized by the signature.
 *
 * - formula_prepare changes an element's inputs in place. It comes first in both sweeps, and only
 *   when the job `prepares`.
 * - formula_reduce adds one element to the `sums` of a run, which start as formula_start.
 * - formula_weigh multiplies in what is constant over a channel, in place. It is linear, so it
 * comes once after a run, except in a row norm, where each element is a channel.
 * - formula_close turns the sums of a run into a `state`.
 * - formula_merge merges two states. formula_empty gives the state of no elements.
 * - formula_finalize turns a group's state into its `coefficients` and `results`.
 * - formula_apply gives an element's outputs, and adds its terms to the channel's `dparams`.
 *
 * Headers of formulas have no include guards, since CUDA includes them inside a template.
 *
 * Before a group is reduced or finalized, its first coefficients are loaded from the job's `saved`.
 * A run should be at most a few hundred elements to each accumulator, and states should be merged
 * as a tree or in double precision: that is what keeps long sums accurate.
 *
 * Whoever includes a family's header defines first:
 *
 *   real, lane                     the compute type, and a scalar or GNU vector of it
 *   IS_WHOLE                       whether `real` is uint64_t, in which integers compute so that
 *                                  they wrap; the functions below take it as signed
 *   TT_FORMULA                     the qualifiers of a function that is always inlined
 *   lane_of(real)                  a value in every lane
 *   lane_if_greater(a, b, yes, no) a > b ? yes : no
 *   lane_if_equal(a, b, yes, no)
 *   lane_max(a, b)                 for operands that are not NaN
 *   lane_greatest(a, b)            NaN if either is
 *   lane_lowest()                  -inf, or the lowest integer
 *   lane_abs(a)
 *   lane_divide(a, b)              integers truncate, give 0 for a divisor of 0, and never trap
 *   lane_truncate(a)
 *   lane_fma(a, b, c)              a * b + c, rounded once
 *   lane_round(dtype, a)           a as it would be read back from that float type
 *
 * and for float types:
 *
 *   lane_reciprocal(a)             within an ulp or two
 *   lane_sqrt(a), lane_rsqrt(a)
 *   lane_exp(a)                    as exact as `a` is; may flush to 0, and gives +inf or the
 * largest number on overflow lane_surely_between(a, low, high)   a bool, for short cuts: true only
 * if all lanes are inside */
#ifndef TT_FORMULA_SIGNATURE_H
#define TT_FORMULA_SIGNATURE_H

#include "trimtab.h"

#ifdef __CUDACC__
#define TT_CONSTEXPR static constexpr __host__ __device__
#define TT_TABLE constexpr
#else
#define TT_CONSTEXPR static inline __attribute__((always_inline))
#define TT_TABLE static const
#endif

typedef enum tt_formula {
  TT_NORM_FORWARD,
  TT_NORM_BACKWARD,
  TT_NORM_DOUBLE_BACKWARD,
  TT_BINARY_FORWARD,
  TT_BINARY_COMPARE,
  TT_BINARY_BACKWARD,
  TT_BINARY_DOUBLE_BACKWARD,
  TT_SUM_FORWARD, /* sum, mean and L1 */
  TT_SUM_BACKWARD,
  /* A reduction's _GRADIENT serves both orders: it applies dy to dx, and ddx to ddy. */
  TT_L1_GRADIENT,
  TT_EXTREME_FORWARD,
  TT_EXTREME_GRADIENT,
  TT_L2_FORWARD,
  TT_L2_GRADIENT,
  TT_VARIANCE_FORWARD,
  TT_VARIANCE_GRADIENT,
  TT_FORMULAS
} tt_formula;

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

enum { TT_DTYPES = TRIMTAB_INT8 + 1, TT_BINARY_KINDS = TRIMTAB_EQUAL + 1 };

TT_CONSTEXPR bool tt_is_float(trimtab_dtype dtype) { return dtype <= TRIMTAB_BFLOAT16; }

TT_CONSTEXPR bool tt_is_whole(trimtab_dtype dtype) {
  return dtype == TRIMTAB_INT32 || dtype == TRIMTAB_INT64;
}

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

/* Whether a norm is common enough to be compiled once more, for calls with no residual. */
TT_CONSTEXPR bool tt_has_lean_kernels(tt_form form) {
  return form.dtype != TRIMTAB_FLOAT64 && form.rule != TT_SMOOTH;
}

TT_CONSTEXPR bool tt_is_comparison(int kind) { return kind >= TRIMTAB_LESS; }

TT_CONSTEXPR bool tt_has_gradient(int kind) {
  return kind != TRIMTAB_DIV_TRUNCATE && kind != TRIMTAB_DIV_FLOOR && !tt_is_comparison(kind);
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

enum {
  TT_MAX_INPUTS = 5,
  TT_MAX_OUTPUTS = 3,
  TT_MAX_PARAMETERS = 4,
  TT_MAX_SAVED = 2,
  TT_MAX_SUMS = 10,
  TT_MAX_STATE = 10,
  TT_MAX_COEFFICIENTS = 7,
  TT_MAX_RESULTS = 6,
  TT_MAX_DPARAMS = 3
};

typedef struct tt_signature {
  int inputs;       /* for each element; an absent one reads as 0 */
  int reduced;      /* how many of the first inputs formula_reduce reads */
  int outputs;      /* for each element; a formula with none has no apply sweep */
  int parameters;   /* for each channel */
  int saved;        /* for each group */
  int sums;         /* for each run */
  int state;        /* for each run or group */
  int coefficients; /* for each group */
  int results;      /* for each group */
  int dparams;      /* for each channel; always plain sums */
  /* The state is the sums themselves and merges by addition, so its words can be merged apart. */
  bool additive;
  /* Before each run, the traversal sets coefficient 0 near the run's values of input 0: to the mean
   * of its first few, taken as first + mean(x - first) so that a constant stays exact. The
   * state is that of moments.h. */
  bool shifted;
  /* Inputs may be splats, and any of them absent. Otherwise input 0 is always there. */
  bool broadcasts;
} tt_signature;

TT_CONSTEXPR tt_signature tt_signature_of(tt_form form) {
  /* In the order of tt_formula, and last the double backward of a norm whose activation is smooth.
   */
  TT_TABLE tt_signature signatures[TT_FORMULAS + 1] = {
      {2, 2, 2, 3, 2, 2, 4, 3, 6, 0, false, true, false},  /* norm forward */
      {3, 2, 1, 2, 2, 2, 2, 4, 0, 3, true, false, false},  /* norm backward */
      {3, 3, 2, 4, 2, 7, 7, 7, 0, 2, true, false, false},  /* norm double backward */
      {2, 0, 1, 1, 0, 0, 0, 0, 0, 0, true, false, true},   /* binary forward */
      {2, 0, 1, 1, 0, 0, 0, 0, 0, 0, true, false, true},   /* binary compare */
      {3, 0, 2, 1, 0, 0, 0, 0, 0, 1, true, false, true},   /* binary backward */
      {5, 0, 3, 2, 0, 0, 0, 0, 0, 1, true, false, true},   /* binary double backward */
      {1, 1, 0, 0, 0, 1, 1, 0, 1, 0, true, false, false},  /* sum forward */
      {0, 0, 1, 1, 0, 0, 0, 0, 0, 0, true, false, false},  /* sum backward */
      {2, 0, 1, 1, 0, 0, 0, 0, 0, 1, true, false, false},  /* l1 gradient */
      {1, 1, 0, 0, 0, 1, 1, 0, 1, 0, false, false, false}, /* extreme forward */
      {2, 1, 1, 1, 0, 2, 2, 2, 0, 1, false, false, false}, /* extreme gradient */
      {1, 1, 0, 0, 0, 3, 3, 0, 1, 0, true, false, false},  /* l2 forward */
      {2, 1, 1, 2, 0, 3, 3, 1, 0, 2, true, false, false},  /* l2 gradient */
      {1, 1, 0, 0, 1, 2, 4, 1, 2, 0, false, true, false},  /* variance forward */
      {2, 1, 1, 2, 1, 2, 4, 2, 0, 2, false, true, false},  /* variance gradient */
      {3, 3, 2, 4, 2, 10, 10, 7, 0, 2, true, false, false}};
  return signatures[tt_has_curvature_sums(form) ? TT_FORMULAS : form.formula];
}

TT_CONSTEXPR trimtab_dtype tt_output_dtype(tt_form form) {
  return form.formula == TT_BINARY_COMPARE ? TRIMTAB_BOOL : form.dtype;
}

/* Where the norms keep their operands. */
enum { TT_X = 0, TT_RESIDUAL = 1, TT_DY = 1, TT_DSUM = 2, TT_DDX = 2 };             /* inputs */
enum { TT_Y = 0, TT_SUM = 1, TT_DX = 0, TT_DDY = 1 };                               /* outputs */
enum { TT_WEIGHT = 0, TT_BIAS = 1, TT_OFFSET = 2, TT_DDWEIGHT = 2, TT_DDBIAS = 3 }; /* parameters */
enum { TT_DWEIGHT, TT_DBIAS, TT_DRESIDUAL }; /* parameter gradients */
enum {
  TT_MEAN,
  TT_RSTD,
  TT_VARIANCE,
  TT_DEVIATION,
  TT_RUNNING_MEAN,
  TT_RUNNING_VARIANCE
}; /* results */

/* Where binary formulas keep theirs. Operands are inputs 0 and 1, and their gradients outputs 0 and
 * 1. One that goes by channel is parameter 0, with dparam 0 as its gradient. */
enum { TT_DZ = 2, TT_DD_OPERANDS = 3 }; /* inputs */
enum { TT_DDZ = 2 };                    /* outputs */

/* The gradients of reductions read TT_X and ddx, and write TT_DX. */
enum { TT_DIRECTION = 1 };

#endif
