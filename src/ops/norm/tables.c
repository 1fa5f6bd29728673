/* The operands of the norms' passes. */
#include "ops/norm/norm.h"

enum {
  ELEMENTS = TT_NORM_ELEMENTS,
  FULL = TT_NORM_FULL,
  BROADCAST = TT_NORM_BROADCAST,
  ANY_FLOAT = TT_NORM_ANY_FLOAT,
  PARAMETER = TT_NORM_PARAMETER,
  SLOPE = TT_NORM_SLOPE,
  STATISTIC = TT_NORM_STATISTIC,
  SAVED = TT_NORM_SAVED,
  RUNNING = TT_NORM_RUNNING
};

#define AS(operand) TT_SLOT(TT_OF_##operand, VALUE)
#define D(operand) TT_SLOT(TT_OF_##operand, GRADIENT_OF)
#define DD(operand) TT_SLOT(TT_OF_##operand, DIRECTION_OF)
#define RESULT(name) TT_SLOT(TT_OF_RESULTS + TT_##name, VALUE)
#define SUMS TT_ROW(local_sums, TT_WRITTEN), TT_ROW(global_sums, 0)

/* With the use that the skip has. */
#define BLOCK_ROWS(skip_use)                                                                       \
  TT_ROW(weight, PARAMETER, AS(WEIGHT)), TT_ROW(bias, PARAMETER, AS(BIAS)),                        \
      TT_ROW(gate, ANY_FLOAT, AS(GATE)), TT_ROW(input_bias, ANY_FLOAT, AS(INPUT_BIAS)),            \
      TT_ROW(scale, ANY_FLOAT, AS(SCALE)), TT_ROW(shift, ANY_FLOAT, AS(SHIFT)),                    \
      TT_ROW(skip, skip_use, AS(SKIP)), TT_ROW(slope, SLOPE, AS(SLOPE))

#define ARGS trimtab_norm_forward_args
static const tt_row FORWARD[] = {
    TT_ROW(x, ELEMENTS | TT_REQUIRED, AS(BRANCH)),
    TT_ROW(residual, BROADCAST | TT_IN_PLACE, AS(RESIDUAL)),
    BLOCK_ROWS(ELEMENTS),
    TT_ROW(running_mean, RUNNING, RESULT(RUNNING_MEAN)),
    TT_ROW(running_variance, RUNNING, RESULT(RUNNING_VARIANCE)),
    TT_ROW(y, ELEMENTS | TT_WRITTEN, AS(Y)),
    TT_ROW(sum, ELEMENTS | TT_WRITTEN, AS(SUM)),
    TT_ROW(mean, SAVED | TT_WRITTEN, RESULT(MEAN)),
    TT_ROW(rstd, SAVED | TT_WRITTEN, RESULT(RSTD)),
    TT_ROW(variance, STATISTIC | TT_WRITTEN, RESULT(VARIANCE)),
    TT_ROW(deviation, STATISTIC | TT_WRITTEN, RESULT(DEVIATION)),
    SUMS,
};
TT_DEFINE_PASS(norm_forward, norm, FORWARD, .plan = tt_plan_norm_forward,
               .describe = tt_describe_norm_output)
#undef ARGS

/* What both gradient passes have, with a third input as given. */
#define GRADIENT_ROWS(...)                                                                         \
  TT_ROW(x, ELEMENTS | TT_REQUIRED, AS(SUM)), TT_ROW(dy, ELEMENTS | TT_REQUIRED, D(Y)),            \
      __VA_ARGS__, BLOCK_ROWS(FULL), TT_ROW(branch, FULL, AS(BRANCH)), TT_ROW(y, FULL, AS(Y)),     \
      TT_ROW(mean, SAVED | TT_REQUIRED, RESULT(MEAN)),                                             \
      TT_ROW(rstd, SAVED | TT_REQUIRED, RESULT(RSTD)),                                             \
      TT_ROW(dweight, PARAMETER | TT_WRITTEN, D(WEIGHT), TT_LIKE(weight)),                         \
      TT_ROW(dbias, PARAMETER | TT_WRITTEN, D(BIAS), TT_LIKE(bias)),                               \
      TT_ROW(dx, ELEMENTS | TT_WRITTEN, D(SUM), TT_LIKE(x)),                                       \
      TT_ROW(dgate, ANY_FLOAT | TT_WRITTEN, D(GATE), TT_LIKE(gate)),                               \
      TT_ROW(dinput_bias, ANY_FLOAT | TT_WRITTEN, D(INPUT_BIAS), TT_LIKE(input_bias)),             \
      TT_ROW(dscale, ANY_FLOAT | TT_WRITTEN, D(SCALE), TT_LIKE(scale)),                            \
      TT_ROW(dshift, ANY_FLOAT | TT_WRITTEN, D(SHIFT), TT_LIKE(shift)),                            \
      TT_ROW(dskip, FULL | TT_WRITTEN, D(SKIP), TT_LIKE(skip)),                                    \
      TT_ROW(dslope, SLOPE | TT_WRITTEN, D(SLOPE), TT_LIKE(slope)),                                \
      TT_ROW(dbranch, FULL | TT_WRITTEN, D(BRANCH), TT_LIKE(branch))

#define ARGS trimtab_norm_backward_args
static const tt_row BACKWARD[] = {
    GRADIENT_ROWS(TT_ROW(dsum, ELEMENTS, AS(ARRIVING))),
    TT_ROW(extra_dy, FULL, D(ARRIVING)),
    TT_ROW(dresidual, BROADCAST | TT_WRITTEN, D(RESIDUAL)),
    SUMS,
};
TT_DEFINE_PASS(norm_backward, norm, BACKWARD, .plan = tt_plan_norm_backward)
#undef ARGS

#define ARGS trimtab_norm_double_backward_args
static const tt_row DOUBLE_BACKWARD[] = {
    GRADIENT_ROWS(TT_ROW(ddx, ELEMENTS, DD(SUM))),
    TT_ROW(first_dx, FULL, AS(ARRIVING)),
    TT_ROW(ddweight, PARAMETER, DD(WEIGHT)),
    TT_ROW(ddbias, PARAMETER, DD(BIAS)),
    TT_ROW(ddgate, ANY_FLOAT, DD(GATE)),
    TT_ROW(ddinput_bias, ANY_FLOAT, DD(INPUT_BIAS)),
    TT_ROW(ddscale, ANY_FLOAT, DD(SCALE)),
    TT_ROW(ddshift, ANY_FLOAT, DD(SHIFT)),
    TT_ROW(ddskip, FULL, DD(SKIP)),
    TT_ROW(ddslope, SLOPE, DD(SLOPE)),
    TT_ROW(ddbranch, FULL, DD(BRANCH)),
    TT_ROW(ddy, ELEMENTS | TT_WRITTEN, DD(Y), TT_LIKE(dy)),
    TT_ROW(ddsum, FULL | TT_WRITTEN, DD(ARRIVING), TT_LIKE(x)),
    SUMS,
};
TT_DEFINE_PASS(norm_double_backward, norm, DOUBLE_BACKWARD, .plan = tt_plan_norm_double_backward)
