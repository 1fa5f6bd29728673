/* Turns a job into one with the same results, whose chunks are fuller and better aligned. */
#include "plan/gpu_plan.h"

enum { LEAST_CUT_BYTES = 1 << 21 }; /* of a stream, to repay a second launch */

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

/* The fewest segments that end on a whole chunk, or 1 if they cannot be taken as one. A sum would
 * have to be merged across them. */
static int fold_of(const tt_job *job) {
  const int chunk = tt_chunk_elements(job->form.dtype);
  if (job->traversal != TT_COLUMNS || tt_signature_of(job->form).gathered > 0 ||
      tt_has_totals(job) || job->segment_rank > 1 || job->cells > INT32_MAX / chunk) {
    return 1;
  }
  for (int i = 0; i < TT_STREAMS; i++) {
    const tt_stream *stream = tt_stream_at(job, i);
    if (stream->data && (stream->is_splat || stream->strides[job->outer_rank] != job->cells)) {
      return 1;
    }
  }
  return chunk / (int)tt_min(job->cells & -job->cells, chunk);
}

static tt_stream *stream_of(tt_job *job, int stream) {
  return (tt_stream *)tt_stream_at(job, stream);
}

static void set_segments(tt_job *job, int64_t segments) {
  job->segments = job->extents[job->outer_rank] = segments;
}

int tt_gpu_fold_segments(tt_job *job) {
  const int fold = fold_of(job), period = (int)job->cells;
  if (fold == 1 || job->segments % fold != 0) {
    return 0;
  }
  job->cells *= fold;
  set_segments(job, job->segments / fold);
  for (int i = 0; i < TT_STREAMS; i++) {
    stream_of(job, i)->strides[job->outer_rank] = job->cells;
  }
  return period;
}

bool tt_gpu_cut_to_fold(const tt_job *job, tt_job *bulk, tt_job *rest) {
  const int64_t left = job->segments % fold_of(job), folded = job->segments - left;
  if (left == 0 ||
      job->outer * folded * job->cells < LEAST_CUT_BYTES / tt_dtype_bytes(job->form.dtype)) {
    return false;
  }
  *bulk = *rest = *job;
  set_segments(bulk, folded);
  set_segments(rest, left);
  for (int i = 0; i < TT_STREAMS; i++) {
    const trimtab_dtype dtype = i < TT_MAX_INPUTS ? job->form.dtype : tt_output_dtype(job->form);
    tt_stream *stream = stream_of(rest, i);
    if (stream->data) {
      stream->data = (char *)stream->data + folded * job->cells * tt_dtype_bytes(dtype);
    }
  }
  return true;
}
