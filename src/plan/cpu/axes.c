#include "plan/cpu/axes.h"

enum { CONTIGUOUS = -2, CHANNELS = -1 }; /* axes besides those of tt_job.extents */

static int64_t stride_of(const tt_job *job, int operand, int axis) {
  const tt_operand *s = tt_operand_at(job, operand);
  if (!s->data || axis == CONTIGUOUS) {
    return s->data ? tt_operand_step(job, operand) : 0;
  }
  return (axis == CHANNELS ? s->channel_stride : s->strides[axis]) * tt_operand_bytes(job, operand);
}

/* Whether `axis` carries on where `extent` steps of `strides` end. */
static bool continues(const tt_job *job, int axis, int64_t extent, const int64_t *strides) {
  for (int i = 0; i < TT_OPERANDS; i++) {
    if (stride_of(job, i, axis) != extent * strides[i]) {
      return false;
    }
  }
  return true;
}

static void append(const tt_job *job, int axis, int64_t extent, tt_axes *axes) {
  for (int i = 0; i < TT_OPERANDS; i++) {
    axes->strides[axes->rank][i] = stride_of(job, i, axis);
  }
  axes->extents[axes->rank++] = extent;
}

static void wrap(const tt_job *job, int axis, int64_t extent, tt_axes *axes) {
  const int last = axes->rank - 1;
  if (extent == 1) {
    return;
  }
  const bool ends_in_gap = last == 0 && axes->block_gap != 0 && axis != CONTIGUOUS;
  if (last >= 0 && !ends_in_gap && continues(job, axis, axes->extents[last], axes->strides[last])) {
    axes->extents[last] *= extent;
  } else {
    append(job, axis, extent, axes);
  }
}

static void wrap_all(const tt_job *job, int first, int count, tt_axes *axes) {
  for (int axis = first + count - 1; axis >= first; axis--) {
    wrap(job, axis, job->extents[axis], axes);
  }
  if (axes->rank == 0) {
    append(job, CONTIGUOUS, 1, axes);
  }
}

void tt_layout_of(const tt_job *job, const tt_tiling *tiling, tt_layout *layout) {
  tt_axes *slots = &layout->slots, *segments = &layout->segments;
  for (int i = 0; i < TT_OPERANDS; i++) {
    layout->steps[i] = stride_of(job, i, CONTIGUOUS);
  }
  slots->rank = segments->rank = 0;
  slots->block_gap = job->block_gap;
  segments->block_gap = 0;
  if (tiling->traversal == TT_OUTER_REDUCTION) {
    append(job, CONTIGUOUS, tiling->channel_slots, slots);
  }
  if (job->traversal != TT_ROW_NORM) {
    wrap(job, job->traversal == TT_OUTER_REDUCTION ? CONTIGUOUS : CHANNELS, job->channels, slots);
  }
  layout->layers_touch = slots->rank == 1 && job->block_gap == 0;
  wrap_all(job, 0, job->outer_rank, slots);
  wrap_all(job, job->outer_rank, job->segment_rank, segments);
  for (int i = 0; i < TT_OPERANDS; i++) {
    const int64_t width = job->channels * tiling->channel_slots * slots->strides[0][i];
    layout->layers_touch &= segments->strides[0][i] == width;
  }
}
