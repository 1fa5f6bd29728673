/* Turns a job into one with the same results, whose chunks are fuller and better aligned. */
#include "plan/gpu/plan.h"

/* Short segments waste part of each chunk or of each cache line. Side by side, the segments of
 * neighbouring cells make long runs, in which every position is a column. */
int tt_gpu_rewrite_short_rows(tt_job *job) {
  const int chunk = tt_chunk_elements(job->form.dtype);
  if (!tt_has_short_rows(job) || job->cells * job->length > INT32_MAX ||
      (job->length % chunk == 0 && job->length >= (int64_t)16 * chunk)) {
    return 1;
  }
  for (int i = 0; i < TT_STREAMS && job->cells > 1; i++) {
    const tt_stream *stream = tt_stream_at(job, i);
    if (stream->data && stream->cell_stride != (stream->is_splat ? 0 : job->length)) {
      return 1;
    }
  }
  const int repeat = (int)job->length;
  job->traversal = TT_COLUMNS;
  job->cells *= repeat;
  job->group *= repeat;
  job->length = 1;
  for (int i = 0; i < TT_MAX_INPUTS; i++) {
    job->input[i].cell_stride = !job->input[i].is_splat;
  }
  for (int i = 0; i < TT_MAX_OUTPUTS; i++) {
    job->output[i].cell_stride = 1;
  }
  return repeat;
}
