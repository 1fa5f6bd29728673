/* The operands of the norms' passes. */
#include "ops/norm/norm.h"

enum {
  ELEMENTS = TT_NORM_ELEMENTS,
  BROADCAST = TT_NORM_BROADCAST,
  PARAMETER = TT_NORM_PARAMETER,
  STATISTIC = TT_NORM_STATISTIC,
  SAVED = TT_NORM_SAVED,
  RUNNING = TT_NORM_RUNNING
};

#define AS(kind, index) .slot = (TT_AS_##kind + TT_##index)
#define SUMS TT_ROW(local_sums, TT_WRITTEN), TT_ROW(global_sums, 0)

#define ARGS trimtab_norm_forward_args
static const tt_row FORWARD[] = {
    TT_ROW(x, ELEMENTS | TT_REQUIRED, AS(INPUT, X)),
    TT_ROW(residual, BROADCAST | TT_IN_PLACE, AS(INPUT, RESIDUAL)),
    TT_ROW(weight, PARAMETER, AS(PARAMETER, WEIGHT)),
    TT_ROW(bias, PARAMETER, AS(PARAMETER, BIAS)),
    TT_ROW(running_mean, RUNNING, AS(RESULT, RUNNING_MEAN)),
    TT_ROW(running_variance, RUNNING, AS(RESULT, RUNNING_VARIANCE)),
    TT_ROW(y, ELEMENTS | TT_WRITTEN, AS(OUTPUT, Y)),
    TT_ROW(sum, ELEMENTS | TT_WRITTEN, AS(OUTPUT, SUM), TT_LIKE(x)),
    TT_ROW(mean, SAVED | TT_WRITTEN, AS(RESULT, MEAN)),
    TT_ROW(rstd, SAVED | TT_WRITTEN, AS(RESULT, RSTD)),
    TT_ROW(variance, STATISTIC | TT_WRITTEN, AS(RESULT, VARIANCE)),
    TT_ROW(deviation, STATISTIC | TT_WRITTEN, AS(RESULT, DEVIATION)),
    SUMS,
};
TT_DEFINE_PASS(norm_forward, norm, FORWARD, .plan = tt_plan_norm_forward,
               .describe = tt_describe_norm_output)
#undef ARGS

/* What both gradient passes have, with a third input as given. */
#define GRADIENT_ROWS(...)                                                                         \
  TT_ROW(x, ELEMENTS | TT_REQUIRED, AS(INPUT, X)),                                                 \
      TT_ROW(dy, ELEMENTS | TT_REQUIRED, AS(INPUT, DY)), __VA_ARGS__,                              \
      TT_ROW(weight, PARAMETER, AS(PARAMETER, WEIGHT)),                                            \
      TT_ROW(bias, PARAMETER, AS(PARAMETER, BIAS)),                                                \
      TT_ROW(mean, SAVED | TT_REQUIRED, AS(SAVED, MEAN)),                                          \
      TT_ROW(rstd, SAVED | TT_REQUIRED, AS(SAVED, RSTD)),                                          \
      TT_ROW(dweight, PARAMETER | TT_WRITTEN, AS(DPARAM, DWEIGHT), TT_LIKE(weight)),               \
      TT_ROW(dbias, PARAMETER | TT_WRITTEN, AS(DPARAM, DBIAS), TT_LIKE(bias)),                     \
      TT_ROW(dx, ELEMENTS | TT_WRITTEN, AS(OUTPUT, DX), TT_LIKE(x))

#define ARGS trimtab_norm_backward_args
static const tt_row BACKWARD[] = {
    GRADIENT_ROWS(TT_ROW(dsum, ELEMENTS, AS(INPUT, DSUM))),
    TT_ROW(dresidual, BROADCAST | TT_WRITTEN, AS(DPARAM, DRESIDUAL)),
    SUMS,
};
TT_DEFINE_PASS(norm_backward, norm, BACKWARD, .plan = tt_plan_norm_backward)
#undef ARGS

#define ARGS trimtab_norm_double_backward_args
static const tt_row DOUBLE_BACKWARD[] = {
    GRADIENT_ROWS(TT_ROW(ddx, ELEMENTS, AS(INPUT, DDX))),
    TT_ROW(ddy, ELEMENTS | TT_WRITTEN, AS(OUTPUT, DDY), TT_LIKE(x)),
    TT_ROW(ddweight, PARAMETER, AS(PARAMETER, DDWEIGHT)),
    TT_ROW(ddbias, PARAMETER, AS(PARAMETER, DDBIAS)),
    SUMS,
};
TT_DEFINE_PASS(norm_double_backward, norm, DOUBLE_BACKWARD, .plan = tt_plan_norm_double_backward)
