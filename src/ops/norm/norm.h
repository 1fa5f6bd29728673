/* What the norms' tables, their planner and int8 group norm share. */
#ifndef TT_OPS_NORM_NORM_H
#define TT_OPS_NORM_NORM_H

#include "ops/arguments.h"

/* What a tensor of a norm is, beside how it is used. */
enum {
  TT_NORM_ELEMENTS = TT_OWN_USE | TT_IN_PLACE,
  TT_NORM_BROADCAST = TT_OWN_USE << 1,
  TT_NORM_PARAMETER = TT_OWN_USE << 2,
  TT_NORM_STATISTIC = TT_OWN_USE << 3,
  TT_NORM_SAVED = TT_OWN_USE << 4 | TT_NORM_STATISTIC, /* of the compute type */
  TT_NORM_RUNNING = TT_OWN_USE << 5 | TT_NORM_PARAMETER
};

/* A row's slot is one of these, plus its index in the formula. */
enum {
  TT_AS_INPUT = 0,
  TT_AS_OUTPUT = TT_AS_INPUT + TT_MAX_INPUTS,
  TT_AS_PARAMETER = TT_AS_OUTPUT + TT_MAX_OUTPUTS,
  TT_AS_SAVED = TT_AS_PARAMETER + TT_MAX_PARAMETERS,
  TT_AS_RESULT = TT_AS_SAVED + TT_MAX_SAVED,
  TT_AS_DPARAM = TT_AS_RESULT + TT_MAX_RESULTS,
  TT_NORM_SLOTS = TT_AS_DPARAM + TT_MAX_DPARAMS
};

/* A table starts with x, and ends with local_sums and global_sums. */
trimtab_status tt_plan_norm_forward(tt_request *request);
trimtab_status tt_plan_norm_backward(tt_request *request);
trimtab_status tt_plan_norm_double_backward(tt_request *request);
trimtab_status tt_describe_norm_output(const tt_request *request, int row, trimtab_tensor *output);

trimtab_status tt_check_norm(const trimtab_norm *norm);
trimtab_status tt_check_groups(const trimtab_norm *norm, int64_t channels);

/* Sets the job's group size, and all that follows from the description. */
void tt_describe_norm(const trimtab_norm *norm, tt_job *job);

#endif
