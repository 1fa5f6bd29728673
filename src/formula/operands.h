/* Each formula's operands, and its signature. Only the formulas and src/ops/ use these names. */

/* The norms. */
enum { TT_X = 0, TT_RESIDUAL = 1, TT_DY = 1, TT_DSUM = 2, TT_DDX = 2 };             /* inputs */
enum { TT_Y = 0, TT_SUM = 1, TT_DX = 0, TT_DDY = 1 };                               /* outputs */
enum { TT_WEIGHT = 0, TT_BIAS = 1, TT_OFFSET = 2, TT_DDWEIGHT = 2, TT_DDBIAS = 3 }; /* parameters */
enum { TT_DWEIGHT, TT_DBIAS, TT_DRESIDUAL };                                        /* dparams */
enum { TT_MEAN, TT_RSTD, TT_VARIANCE, TT_DEVIATION, TT_RUNNING_MEAN, TT_RUNNING_VARIANCE };
enum { TT_SUM_DT, TT_SUM_DTX }; /* the first sums of both gradient passes */

/* With a branch. Its input bias is TT_OFFSET, with TT_DRESIDUAL as its gradient. */
enum { TT_BRANCH = 3, TT_DBRANCH = 1, TT_GATE = 3, TT_DGATE = 3 };

/* With a skip, or with any operands. These have no prologue. */
enum { TT_FORWARD_SKIP = 1, TT_FORWARD_SCALE }; /* inputs */
enum { TT_EXTRA_DY = 2, TT_SKIP, TT_LATE_DSUM = 4, TT_DDSKIP = 4, TT_SCALE, TT_DDSCALE };
enum { TT_DSKIP = 1, TT_DSCALE, TT_SECOND_DSKIP };                     /* outputs */
enum { TT_SLOPE = 2, TT_SECOND_SLOPE = 4, TT_DDSLOPE, TT_DSLOPE = 2 }; /* parameters; a dparam */

/* Pointwise blocks. The bias and the gate are each an input or a parameter. A parameter's gradient
 * has its index, and its direction lies TT_PW_DIRECTIONS on. */
enum { TT_PW_X, TT_PW_GATE, TT_PW_SKIP, TT_PW_DY = TT_PW_SKIP, TT_PW_BIAS }; /* inputs */
enum { TT_PW_DDX = TT_PW_BIAS + 1, TT_PW_DDGATE, TT_PW_DDSKIP };
enum { TT_PW_Y = 0, TT_PW_DX = 0, TT_PW_DGATE, TT_PW_DDY };         /* outputs */
enum { TT_PW_BIASES, TT_PW_GATES, TT_PW_SLOPES, TT_PW_DIRECTIONS }; /* parameters */

/* A modulation has a norm's TT_WEIGHT and TT_BIAS, and its two outputs and their gradients go by
 * the same indices. Its backward pass has those after the scale. */
enum { TT_MODULATION_SCALE, TT_MODULATION_SHIFT, TT_MODULATED_GRADIENTS = 1 };

/* In binary formulas x and y are inputs 0 and 1, and their gradients outputs 0 and 1. One that goes
 * by channel is parameter 0, with dparam 0 as its gradient. On the fast path that one is y. */
enum { TT_DZ = 2, TT_DD_OPERANDS = 3 }; /* inputs */
enum { TT_DDZ = 2 };                    /* outputs */

/* The gradients of reductions read TT_X and ddx, and write TT_DX. */
enum { TT_DIRECTION = 1 };

enum {
  TT_PLAIN_PROLOGUE = TT_INPUT(TT_RESIDUAL) | TT_PARAMETER(TT_OFFSET) | TT_OUTPUT(TT_SUM),
  TT_RUNNING_RESULTS = 1 << TT_RUNNING_MEAN | 1 << TT_RUNNING_VARIANCE,
  TT_ITS_WEIGHT = TT_PARAMETER(TT_WEIGHT),
  TT_GATING = TT_INPUT(TT_BRANCH) | TT_PARAMETER(TT_GATE) | TT_DPARAM(TT_DGATE),
  TT_PW_RARE = TT_INPUT(TT_PW_GATE) | TT_INPUT(TT_PW_BIAS) | TT_OUTPUT(TT_PW_DGATE) |
               TT_PARAMETER(TT_PW_SLOPES) | TT_DPARAM(TT_PW_SLOPES)
};

/* clang-format off */
#define TT_MOMENTS .saved = 2, .sums = 2, .state = 4, .coefficients = 3, .results = 6, .shifted = true
#define TT_FIRST_SUMS(count)                                                                       \
  .saved = 2, .sums = 2, .state = 2, .coefficients = 4, .dparams = (count), .additive = true
#define TT_SUMMED                                                                                  \
  .summed = TT_DPARAM(TT_DWEIGHT) | TT_DPARAM(TT_DBIAS), .sum_of_dparam = {TT_SUM_DTX, TT_SUM_DT}
#define TT_SECOND_SUMS(count, dparam_count)                                                        \
  .saved = 2, .sums = (count), .state = (count), .coefficients = 7, .dparams = (dparam_count),     \
  .additive = true

#define TT_PLAIN_NORM(X, rule)                                                                     \
  X(NORM_FORWARD, rule, .inputs = 2, .reduced = 2, .outputs = 2, .parameters = 3, TT_MOMENTS,      \
    .prologue = TT_PLAIN_PROLOGUE, .not_in_rows = TT_PARAMETER(TT_OFFSET), .ones = TT_ITS_WEIGHT,  \
    .running = TT_RUNNING_RESULTS)                                                                 \
  X(NORM_BACKWARD, rule, .inputs = 3, .reduced = 2, .outputs = 1, .parameters = 2,                 \
    TT_FIRST_SUMS(3), .rare = TT_INPUT(TT_DSUM) | TT_DPARAM(TT_DRESIDUAL),                         \
    .unread = (rule) == TT_IDENTITY ? TT_PARAMETER(TT_BIAS) : 0,                                   \
    .not_in_rows = TT_DPARAM(TT_DRESIDUAL), .ones = TT_ITS_WEIGHT, TT_SUMMED)                      \
  X(NORM_DOUBLE_BACKWARD, rule, .inputs = 3, .reduced = 3, .outputs = 2, .parameters = 4,          \
    TT_SECOND_SUMS((rule) >= TT_SILU ? 10 : 7, 2),                                                 \
    .unread = (rule) == TT_IDENTITY ? TT_PARAMETER(TT_BIAS) : 0, .ones = TT_ITS_WEIGHT)

/* As X(formula, rule, fields). Only a norm's depend on the rule. */
#define TT_EACH_SIGNATURE(X)                                                                       \
  TT_PLAIN_NORM(X, TT_IDENTITY) TT_PLAIN_NORM(X, TT_RELU)                                          \
  TT_PLAIN_NORM(X, TT_SILU) TT_PLAIN_NORM(X, TT_SMOOTH)                                            \
  X(NORM_FORWARD, TT_WITH_SKIP, .inputs = 2, .reduced = 1, .outputs = 1, .parameters = 2,          \
    TT_MOMENTS, .ones = TT_ITS_WEIGHT, .running = TT_RUNNING_RESULTS)                              \
  X(NORM_BACKWARD, TT_WITH_SKIP, .inputs = 4, .reduced = 4, .outputs = 2, .parameters = 2,         \
    TT_FIRST_SUMS(2), .ones = TT_ITS_WEIGHT, TT_SUMMED)                                            \
  X(NORM_DOUBLE_BACKWARD, TT_WITH_SKIP, .inputs = 5, .reduced = 4, .outputs = 2, .parameters = 4,  \
    TT_SECOND_SUMS(7, 2), .ones = TT_ITS_WEIGHT)                                                   \
  X(NORM_FORWARD, TT_WITH_BRANCH, .inputs = 2, .reduced = 2, .outputs = 2, .parameters = 4,        \
    TT_MOMENTS, .mixes = true, .prologue = TT_PLAIN_PROLOGUE | TT_PARAMETER(TT_GATE),              \
    .ones = TT_ITS_WEIGHT | TT_PARAMETER(TT_GATE))                                                 \
  X(NORM_BACKWARD, TT_WITH_BRANCH, .inputs = 4, .reduced = 2, .outputs = 2, .parameters = 4,       \
    TT_FIRST_SUMS(4), .mixes = true, .rare = TT_GATING,                                            \
    .unread = TT_PARAMETER(TT_BIAS), .ones = TT_ITS_WEIGHT | TT_PARAMETER(TT_GATE))                \
  X(NORM_DOUBLE_BACKWARD, TT_WITH_BRANCH, .inputs = 3, .reduced = 3, .outputs = 2,                 \
    .parameters = 4, TT_SECOND_SUMS(7, 2), .mixes = true, .unread = TT_PARAMETER(TT_BIAS),         \
    .ones = TT_ITS_WEIGHT)                                                                         \
  X(NORM_FORWARD, TT_ACROSS, .inputs = 1, .reduced = 1, .outputs = 1, .parameters = 2,             \
    TT_MOMENTS, .by_segment = true, .mixes = true, .ones = TT_ITS_WEIGHT)                          \
  X(NORM_BACKWARD, TT_ACROSS, .inputs = 3, .reduced = 2, .outputs = 1, .parameters = 2,            \
    TT_FIRST_SUMS(2), .by_segment = true, .mixes = true, .ones = TT_ITS_WEIGHT)                    \
  X(NORM_DOUBLE_BACKWARD, TT_ACROSS, .inputs = 3, .reduced = 3, .outputs = 2, .parameters = 4,     \
    TT_SECOND_SUMS(10, 2), .by_segment = true, .mixes = true, .ones = TT_ITS_WEIGHT)               \
  X(NORM_FORWARD, TT_ANY, .inputs = 3, .reduced = 1, .outputs = 1, .parameters = 3, TT_MOMENTS,    \
    .broadcasts = true, .mixes = true, .ones = TT_ITS_WEIGHT, .running = TT_RUNNING_RESULTS)       \
  X(NORM_BACKWARD, TT_ANY, .inputs = 6, .reduced = 6, .outputs = 3, .parameters = 3,               \
    TT_FIRST_SUMS(3), .broadcasts = true, .mixes = true, .ones = TT_ITS_WEIGHT)                    \
  X(NORM_DOUBLE_BACKWARD, TT_ANY, .inputs = 7, .reduced = 7, .outputs = 4, .parameters = 6,        \
    TT_SECOND_SUMS(10, 3), .broadcasts = true, .mixes = true, .ones = TT_ITS_WEIGHT)               \
  X(POINTWISE_FORWARD, 0, .inputs = 4, .outputs = 1, .parameters = 3, .additive = true,            \
    .broadcasts = true, .mixes = true,                                                             \
    .rare = TT_PW_RARE | TT_INPUT(TT_PW_SKIP) | TT_PARAMETER(TT_PW_GATES),                         \
    .ones = TT_PARAMETER(TT_PW_GATES))                                                             \
  X(POINTWISE_BACKWARD, 0, .inputs = 4, .outputs = 2, .parameters = 3, .dparams = 3,               \
    .additive = true, .broadcasts = true, .mixes = true, .rare = TT_PW_RARE,                       \
    .ones = TT_PARAMETER(TT_PW_GATES))                                                             \
  X(POINTWISE_DOUBLE_BACKWARD, 0, .inputs = 7, .outputs = 3, .parameters = 6, .dparams = 3,        \
    .additive = true, .broadcasts = true, .mixes = true, .ones = TT_PARAMETER(TT_PW_GATES))        \
  X(MODULATION_FORWARD, 0, .inputs = 2, .outputs = 2, .parameters = 2, .additive = true,           \
    .broadcasts = true, .mixes = true, .ones = TT_ITS_WEIGHT)                                      \
  X(MODULATION_BACKWARD, 0, .inputs = 3, .outputs = 2, .parameters = 2, .dparams = 2,              \
    .additive = true, .broadcasts = true, .mixes = true, .ones = TT_ITS_WEIGHT)                    \
  X(BINARY_FORWARD, 0, .inputs = 2, .outputs = 1, .parameters = 1, .additive = true,               \
    .broadcasts = true, .rare = TT_INPUT(1))                                                       \
  X(BINARY_COMPARE, 0, .inputs = 2, .outputs = 1, .parameters = 1, .additive = true,               \
    .broadcasts = true, .rare = TT_INPUT(1))                                                       \
  X(BINARY_BACKWARD, 0, .inputs = 3, .outputs = 2, .parameters = 1, .dparams = 1,                  \
    .additive = true, .broadcasts = true, .rare = TT_INPUT(1) | TT_OUTPUT(1))                      \
  X(BINARY_DOUBLE_BACKWARD, 0, .inputs = 5, .outputs = 3, .parameters = 2, .dparams = 1,           \
    .additive = true, .broadcasts = true)                                                          \
  X(SUM_FORWARD, 0, .inputs = 1, .reduced = 1, .sums = 1, .state = 1, .results = 1,                \
    .additive = true)                                                                              \
  X(SUM_BACKWARD, 0, .outputs = 1, .parameters = 1, .additive = true)                              \
  X(L1_GRADIENT, 0, .inputs = 2, .outputs = 1, .parameters = 1, .dparams = 1, .additive = true)    \
  X(EXTREME_FORWARD, 0, .inputs = 1, .reduced = 1, .sums = 1, .state = 1, .results = 1)            \
  X(EXTREME_GRADIENT, 0, .inputs = 2, .reduced = 1, .outputs = 1, .parameters = 1, .sums = 2,      \
    .state = 2, .coefficients = 2, .dparams = 1)                                                   \
  X(L2_FORWARD, 0, .inputs = 1, .reduced = 1, .sums = 3, .state = 3, .results = 1,                 \
    .additive = true)                                                                              \
  X(L2_GRADIENT, 0, .inputs = 2, .reduced = 1, .outputs = 1, .parameters = 2, .sums = 3,           \
    .state = 3, .coefficients = 1, .dparams = 2, .additive = true)                                 \
  X(VARIANCE_FORWARD, 0, .inputs = 1, .reduced = 1, .saved = 1, .sums = 2, .state = 4,             \
    .coefficients = 1, .results = 2, .shifted = true)                                              \
  X(VARIANCE_GRADIENT, 0, .inputs = 2, .reduced = 1, .outputs = 1, .parameters = 2, .saved = 1,    \
    .sums = 2, .state = 4, .coefficients = 2, .dparams = 2, .shifted = true)

/* clang-format on */

/* The CPU's kernels inline this thousands of times, which with a switch takes minutes to compile.
 */
#ifdef __cplusplus
#define TT_SIGNATURE_CASE(formula, rule, ...)                                                      \
  case TT_##formula *TT_NORM_RULES + (rule):                                                       \
    return tt_signature{__VA_ARGS__};
TT_CONSTEXPR tt_signature tt_signature_of(tt_form form) {
  switch (form.formula * TT_NORM_RULES + (tt_is_norm(form.formula) ? form.rule : 0)) {
    TT_EACH_SIGNATURE(TT_SIGNATURE_CASE)
  }
  return {};
}
#else
#define TT_SIGNATURE_ENTRY(formula, rule, ...) [TT_##formula][rule] = {__VA_ARGS__},
static const tt_signature TT_SIGNATURES[TT_FORMULAS][TT_NORM_RULES] = {
    TT_EACH_SIGNATURE(TT_SIGNATURE_ENTRY)};
#define tt_signature_of(form)                                                                      \
  (TT_SIGNATURES[(form).formula][(form).formula <= TT_NORM_DOUBLE_BACKWARD ? (form).rule : 0])
#endif
