/* Each formula's operands, and its signature. Only the formulas and src/ops/ use these names. */

/* The norms. */
enum { TT_X = 0, TT_RESIDUAL = 1, TT_DY = 1, TT_DSUM = 2, TT_DDX = 2 };             /* inputs */
enum { TT_Y = 0, TT_SUM = 1, TT_DX = 0, TT_DDY = 1 };                               /* outputs */
enum { TT_WEIGHT = 0, TT_BIAS = 1, TT_OFFSET = 2, TT_DDWEIGHT = 2, TT_DDBIAS = 3 }; /* parameters */
enum { TT_DWEIGHT, TT_DBIAS, TT_DRESIDUAL };                                        /* dparams */
enum { TT_MEAN, TT_RSTD, TT_VARIANCE, TT_DEVIATION, TT_RUNNING_MEAN, TT_RUNNING_VARIANCE };
enum { TT_SUM_DT, TT_SUM_DTX }; /* the first sums of both gradient passes */

/* In binary formulas x and y are inputs 0 and 1, and their gradients outputs 0 and 1. One that goes
 * by channel is parameter 0, with dparam 0 as its gradient. On the fast path that one is y. */
enum { TT_DZ = 2, TT_DD_OPERANDS = 3 }; /* inputs */
enum { TT_DDZ = 2 };                    /* outputs */

/* The gradients of reductions read TT_X and ddx, and write TT_DX. */
enum { TT_DIRECTION = 1 };

#ifdef __cplusplus
#define TT_SIGNATURE(...) (tt_signature{__VA_ARGS__})
#else
#define TT_SIGNATURE(...) ((tt_signature){__VA_ARGS__})
#endif

/* clang-format off */
TT_CONSTEXPR tt_signature tt_signature_of(tt_form form) {
  const unsigned residual = TT_INPUT(TT_RESIDUAL) | TT_PARAMETER(TT_OFFSET) | TT_OUTPUT(TT_SUM);
  const unsigned idle_bias = form.rule == TT_IDENTITY ? TT_PARAMETER(TT_BIAS) : 0;
  const int second_sums = tt_has_curvature_sums(form) ? 10 : 7;
  switch (form.formula) {
  case TT_NORM_FORWARD:
    return TT_SIGNATURE(
        .inputs = 2, .reduced = 2, .outputs = 2, .parameters = 3, .saved = 2,
        .sums = 2, .state = 4, .coefficients = 3, .results = 6, .shifted = true,
        .prologue = residual, .unread = form.dtype == TRIMTAB_INT8 ? residual : 0,
        .ones = TT_PARAMETER(TT_WEIGHT),
        .running = 1U << TT_RUNNING_MEAN | 1U << TT_RUNNING_VARIANCE);
  case TT_NORM_BACKWARD:
    return TT_SIGNATURE(
        .inputs = 3, .reduced = 2, .outputs = 1, .parameters = 2, .saved = 2,
        .sums = 2, .state = 2, .coefficients = 4, .dparams = 3, .additive = true,
        .rare = TT_INPUT(TT_DSUM) | TT_DPARAM(TT_DRESIDUAL), .unread = idle_bias,
        .ones = TT_PARAMETER(TT_WEIGHT), .summed = TT_DPARAM(TT_DWEIGHT) | TT_DPARAM(TT_DBIAS),
        .sum_of_dparam = {TT_SUM_DTX, TT_SUM_DT});
  case TT_NORM_DOUBLE_BACKWARD:
    return TT_SIGNATURE(
        .inputs = 3, .reduced = 3, .outputs = 2, .parameters = 4, .saved = 2,
        .sums = second_sums, .state = second_sums, .coefficients = 7, .dparams = 2,
        .additive = true, .unread = idle_bias, .ones = TT_PARAMETER(TT_WEIGHT));
  case TT_BINARY_FORWARD:
  case TT_BINARY_COMPARE:
    return TT_SIGNATURE(.inputs = 2, .outputs = 1, .parameters = 1, .additive = true,
                        .broadcasts = true, .rare = TT_INPUT(1));
  case TT_BINARY_BACKWARD:
    return TT_SIGNATURE(.inputs = 3, .outputs = 2, .parameters = 1, .dparams = 1, .additive = true,
                        .broadcasts = true, .rare = TT_INPUT(1) | TT_OUTPUT(1));
  case TT_BINARY_DOUBLE_BACKWARD:
    return TT_SIGNATURE(.inputs = 5, .outputs = 3, .parameters = 2, .dparams = 1, .additive = true,
                        .broadcasts = true);
  case TT_SUM_FORWARD:
    return TT_SIGNATURE(.inputs = 1, .reduced = 1, .sums = 1, .state = 1, .results = 1,
                        .additive = true);
  case TT_SUM_BACKWARD:
    return TT_SIGNATURE(.outputs = 1, .parameters = 1, .additive = true);
  case TT_L1_GRADIENT:
    return TT_SIGNATURE(.inputs = 2, .outputs = 1, .parameters = 1, .dparams = 1, .additive = true);
  case TT_EXTREME_FORWARD:
    return TT_SIGNATURE(.inputs = 1, .reduced = 1, .sums = 1, .state = 1, .results = 1);
  case TT_EXTREME_GRADIENT:
    return TT_SIGNATURE(.inputs = 2, .reduced = 1, .outputs = 1, .parameters = 1,
                        .sums = 2, .state = 2, .coefficients = 2, .dparams = 1);
  case TT_L2_FORWARD:
    return TT_SIGNATURE(.inputs = 1, .reduced = 1, .sums = 3, .state = 3, .results = 1,
                        .additive = true);
  case TT_L2_GRADIENT:
    return TT_SIGNATURE(.inputs = 2, .reduced = 1, .outputs = 1, .parameters = 2,
                        .sums = 3, .state = 3, .coefficients = 1, .dparams = 2, .additive = true);
  case TT_VARIANCE_FORWARD:
    return TT_SIGNATURE(.inputs = 1, .reduced = 1, .saved = 1,
                        .sums = 2, .state = 4, .coefficients = 1, .results = 2, .shifted = true);
  default: /* TT_VARIANCE_GRADIENT */
    return TT_SIGNATURE(.inputs = 2, .reduced = 1, .outputs = 1, .parameters = 2, .saved = 1,
                        .sums = 2, .state = 4, .coefficients = 2, .dparams = 2, .shifted = true);
  }
}
/* clang-format on */
