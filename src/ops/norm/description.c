/* Checks a trimtab_norm, and turns it into a job's settings. */
#include "ops/norm/norm.h"

#include <float.h>

trimtab_status tt_check_norm(const trimtab_norm *norm) {
  if ((unsigned)norm->kind > TRIMTAB_BATCH_NORM) {
    return TT_INVALID("kind: %d is not a kind of norm", (int)norm->kind);
  }
  if (tt_class_of(norm->activation) == TT_ACTIVATION_CLASSES) {
    return TT_INVALID("activation: %d is not one that a norm takes", (int)norm->activation);
  }
  if (!isfinite(norm->epsilon) || norm->epsilon < 0) {
    return TT_INVALID("epsilon: %g is negative or not finite", norm->epsilon);
  }
  if (!isfinite(norm->momentum)) {
    return TT_INVALID("momentum: %g is not finite", norm->momentum);
  }
  if (!isfinite(norm->negative_slope)) {
    return TT_INVALID("negative_slope: %g is not finite", norm->negative_slope);
  }
  if (norm->use_running_statistics && norm->kind < TRIMTAB_INSTANCE_NORM) {
    return TT_INVALID("use_running_statistics: only batch and instance norm have them");
  }
  return TRIMTAB_OK;
}

trimtab_status tt_check_groups(const trimtab_norm *norm, int64_t channels) {
  if (norm->groups < 1 || channels % norm->groups != 0) {
    return TT_INVALID("groups: %lld does not divide %lld channels", (long long)norm->groups,
                      (long long)channels);
  }
  return TRIMTAB_OK;
}

/* Below this, ReLU's output is stored as 0, or is subnormal. */
static double least_positive_output(trimtab_dtype dtype) {
  return dtype == TRIMTAB_FLOAT16 ? 0x1.000002p-25 : dtype == TRIMTAB_FLOAT64 ? DBL_MIN : FLT_MIN;
}

void tt_describe_norm(const trimtab_norm *norm, tt_job *job) {
  if (norm->kind <= TRIMTAB_RMS_NORM) {
    job->traversal = TT_ROW_NORM;
    job->group_size = job->channels;
  } else if (norm->kind == TRIMTAB_GROUP_NORM) {
    job->group_size = job->channels / norm->groups;
  }
  /* The identity is a leaky ReLU of slope 1. */
  const bool leaks = norm->activation != TRIMTAB_RELU;
  const double slope = norm->activation == TRIMTAB_LEAKY_RELU ? norm->negative_slope : 1;
  job->reduces = !norm->use_running_statistics;
  job->settings =
      (tt_settings){.centred = norm->kind != TRIMTAB_RMS_NORM,
                    .fixed = norm->use_running_statistics,
                    .epsilon = norm->epsilon,
                    .activation = norm->activation,
                    .relu_slope = leaks ? slope : 0,
                    .relu_floor = leaks ? -INFINITY : 0,
                    .masked_below = leaks ? -INFINITY : least_positive_output(job->form.dtype),
                    .unmasked_slope = slope,
                    .count = (double)(job->group_size * job->segments * job->length)};
}
