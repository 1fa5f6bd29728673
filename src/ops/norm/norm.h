/* What the norms' tables, their planner and int8 group norm share. */
#ifndef TT_OPS_NORM_NORM_H
#define TT_OPS_NORM_NORM_H

#include "ops/arguments.h"
#include "ops/block/operands.h"

/* What a tensor of a norm is, beside how it is used. */
enum {
  TT_NORM_FULL = TT_OWN_USE,
  TT_NORM_ELEMENTS = TT_NORM_FULL | TT_IN_PLACE,
  TT_NORM_BROADCAST = TT_OWN_USE << 1,
  TT_NORM_PARAMETER = TT_OWN_USE << 2,
  TT_NORM_STATISTIC = TT_OWN_USE << 3,
  TT_NORM_SAVED = TT_OWN_USE << 4 | TT_NORM_STATISTIC, /* of the compute type */
  TT_NORM_RUNNING = TT_OWN_USE << 5 | TT_NORM_PARAMETER,
  TT_NORM_ANY_FLOAT = TT_OWN_USE << 6 | TT_NORM_BROADCAST,
  TT_NORM_SLOPE = TT_OWN_USE << 7
};

/* The operands, as a row's slot counts them. The sum is the x of the gradient passes, which call
 * the forward pass's x the branch. Results follow the formula's order. */
enum {
  TT_OF_BRANCH,
  TT_OF_INPUT_BIAS,
  TT_OF_GATE,
  TT_OF_RESIDUAL,
  TT_OF_SUM,
  TT_OF_WEIGHT,
  TT_OF_BIAS,
  TT_OF_SCALE,
  TT_OF_SHIFT,
  TT_OF_SKIP,
  TT_OF_SLOPE,
  TT_OF_Y,
  TT_OF_ARRIVING, /* its value is dsum, or else the first dx; its gradient, extra_dy; and its
                     direction, ddsum */
  TT_OF_RESULTS,
  TT_NORM_OPERANDS = TT_OF_RESULTS + TT_MAX_RESULTS
};

/* A call, as its checks hand it to its planner. */
typedef struct tt_norm_call {
  tt_call call;
  const trimtab_norm *norm;
  trimtab_pass order;
  tt_shape shape;
  int axis;                      /* the first of a layer or RMS norm */
  trimtab_dtype sum_dtype;       /* to which the sum is rounded */
  trimtab_dtype direction_dtype; /* and its direction, even by a half that does not write it */
  bool is_shared;
  tt_half half;
  tt_varied operand[TT_NORM_OPERANDS];
} tt_norm_call;

/* For a call with elements. Gives the step that normalises. */
tt_step *tt_add_norm_steps(tt_norm_call *c);

/* A table starts with x, and ends with local_sums and global_sums. */
trimtab_status tt_plan_norm_forward(tt_request *request);
trimtab_status tt_plan_norm_backward(tt_request *request);
trimtab_status tt_plan_norm_double_backward(tt_request *request);
trimtab_status tt_describe_norm_output(const tt_request *request, int row, trimtab_tensor *output);

trimtab_status tt_check_norm(const trimtab_norm *norm);
trimtab_status tt_check_groups(const trimtab_norm *norm, int64_t channels);

/* Sets all that follows from the description. */
void tt_describe_norm(const trimtab_norm *norm, tt_job *job);

#endif
