/* Checks a trimtab_norm, and turns it into a job's settings. */
#include "ops/norm/norm.h"

#include "ops/block/activation.h"

trimtab_status tt_check_norm(const trimtab_norm *norm) {
  if ((unsigned)norm->kind > TRIMTAB_BATCH_NORM) {
    return TT_INVALID("kind: %d is not a kind of norm", (int)norm->kind);
  }
  TT_TRY(tt_check_activation(norm->activation, norm->negative_slope));
  if (norm->activation == TRIMTAB_SIGMOID || norm->activation == TRIMTAB_TANH) {
    return TT_INVALID("activation: %d is not one that a norm takes", (int)norm->activation);
  }
  if (!isfinite(norm->epsilon) || norm->epsilon < 0) {
    return TT_INVALID("epsilon: %g is negative or not finite", norm->epsilon);
  }
  if (!isfinite(norm->momentum)) {
    return TT_INVALID("momentum: %g is not finite", norm->momentum);
  }
  if (norm->only_axis && norm->kind > TRIMTAB_RMS_NORM) {
    return TT_INVALID("only_axis: is for layer and RMS norm");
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

void tt_describe_norm(const trimtab_norm *norm, tt_job *job) {
  if (norm->kind == TRIMTAB_GROUP_NORM) {
    job->group_size = job->channels / norm->groups;
  }
  job->reduces = !norm->use_running_statistics;
  job->settings = (tt_settings){.centred = norm->kind != TRIMTAB_RMS_NORM,
                                .fixed = norm->use_running_statistics,
                                .epsilon = norm->epsilon,
                                .weight_offset = -0.0,
                                .scale_offset = 1,
                                .count = (double)(job->group_size * job->segments * job->length)};
  tt_describe_activation(norm->activation, norm->negative_slope, job);
}
