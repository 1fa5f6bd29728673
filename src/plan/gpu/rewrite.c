/* Turns a job into one with the same results, whose vectors are fuller and better aligned. */
#include "plan/gpu/plan.h"

/* Short segments waste part of each vector or of each cache line. Side by side, the segments of
 * neighbouring channels make long runs, in which every position is a column. */
int tt_gpu_rewrite_short_rows(tt_job *job) {
  const int vector = tt_vector_elements(job->form.dtype);
  if (!tt_has_short_rows(job) || job->channels * job->length > INT32_MAX ||
      (job->length % vector == 0 && job->length >= (int64_t)16 * vector)) {
    return 1;
  }
  for (int i = 0; i < TT_OPERANDS && job->channels > 1; i++) {
    const tt_operand *operand = tt_operand_at(job, i);
    if (operand->data && operand->channel_stride != (operand->is_splat ? 0 : job->length)) {
      return 1;
    }
  }
  const int repeat = (int)job->length;
  job->traversal = TT_OUTER_REDUCTION;
  job->channels *= repeat;
  job->group_size *= repeat;
  job->length = 1;
  for (int i = 0; i < TT_MAX_INPUTS; i++) {
    job->input[i].channel_stride = !job->input[i].is_splat;
  }
  for (int i = 0; i < TT_MAX_OUTPUTS; i++) {
    job->output[i].channel_stride = 1;
  }
  return repeat;
}
