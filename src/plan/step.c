#include "plan/step.h"

tt_view tt_dense_view(tt_arena *arena, const tt_frame *frame, trimtab_dtype dtype) {
  tt_view view = {.dtype = dtype};
  int64_t count = 1;
  for (int at = frame->begin[TT_ROLES] - 1; at >= 0; at--) {
    view.strides[frame->axis[at]] = count;
    count *= frame->shape[frame->axis[at]];
  }
  view.data = tt_arena_take(arena, (size_t)count * (size_t)tt_dtype_bytes(dtype));
  return view;
}

static int64_t magnitude(int64_t stride) { return stride < 0 ? -stride : stride; }

tt_copy tt_copy_of(const tt_frame *frame, const tt_view *to, const tt_view *from) {
  int order[TRIMTAB_MAX_RANK];
  for (int count = 0; count < frame->begin[TT_ROLES]; count++) {
    const int axis = frame->axis[count];
    int at = count;
    for (; at > 0 && magnitude(to->strides[order[at - 1]]) < magnitude(to->strides[axis]); at--) {
      order[at] = order[at - 1];
    }
    order[at] = axis;
  }
  tt_copy copy = {.to = to->data,
                  .from = from ? from->data : NULL,
                  .to_dtype = to->dtype,
                  .from_dtype = from ? from->dtype : to->dtype,
                  .rank = 1,
                  .extents = {1},
                  .to_strides = {1}};
  for (int at = 0; at < frame->begin[TT_ROLES]; at++) {
    const int64_t extent = frame->shape[order[at]], to_stride = to->strides[order[at]];
    const int64_t from_stride = from ? from->strides[order[at]] : 0;
    if (at > 0 && (copy.to_strides[copy.rank - 1] != to_stride * extent ||
                   copy.from_strides[copy.rank - 1] != from_stride * extent)) {
      copy.extents[copy.rank++] = 1;
    }
    copy.extents[copy.rank - 1] *= extent;
    copy.to_strides[copy.rank - 1] = to_stride;
    copy.from_strides[copy.rank - 1] = from_stride;
  }
  return copy;
}

void tt_step_begin(tt_step *step, tt_arena *arena, const tt_frame *frame, tt_form form) {
  const int64_t segments = tt_frame_extent(frame, TT_SEGMENT);
  const int64_t length = tt_frame_extent(frame, TT_POSITION);
  step->frame = *frame;
  step->arena = arena;
  step->loads = step->stores = 0;
  step->job = (tt_job){.form = form,
                       .traversal = length > 1 ? TT_INNER_REDUCTION : TT_OUTER_REDUCTION,
                       .settings.count = (double)(segments * length),
                       .reduces = true,
                       .outer = tt_frame_extent(frame, TT_OUTER),
                       .channels = tt_frame_extent(frame, TT_CHANNEL),
                       .group_size = 1,
                       .samples = 1,
                       .segments = segments,
                       .length = length};
}

/* Whether a view can be an operand as it is. If so, gives that operand's stride between channels,
 * and says whether it is a splat. */
static bool as_operand(const tt_step *step, const tt_view *view, tt_operand *operand) {
  const tt_job *job = &step->job;
  int64_t position_stride = 0;
  if (!tt_frame_stride(&step->frame, view, TT_CHANNEL, &operand->channel_stride) ||
      !tt_frame_stride(&step->frame, view, TT_POSITION, &position_stride)) {
    return false;
  }
  const bool broadcasts = tt_signature_of(job->form).broadcasts;
  const int64_t fastest = job->length > 1     ? position_stride
                          : job->channels > 1 ? operand->channel_stride
                                              : 1;
  const bool channels_adjoin = operand->channel_stride == job->length || job->channels == 1;
  operand->data = view->data;
  operand->is_splat = fastest == 0;
  /* A norm's order of sums must not depend on its strides, so its short rows always adjoin. */
  return (fastest == 1 || (fastest == 0 && broadcasts)) &&
         (channels_adjoin || !tt_has_short_rows(job) || !tt_is_norm(job->form.formula));
}

/* The same, and whether it has the dtype `own` or may be narrow. */
static bool take_operand(tt_step *step, const tt_view *view, trimtab_dtype own,
                         tt_operand *operand) {
  tt_job *job = &step->job;
  if (view->dtype == own) {
    return as_operand(step, view, operand);
  }
  operand->is_narrow = tt_mixes(job->form) && tt_dtype_bytes(view->dtype) == 2 &&
                       (job->narrow_dtype == own || job->narrow_dtype == view->dtype) &&
                       as_operand(step, view, operand);
  job->narrow_dtype = operand->is_narrow ? view->dtype : job->narrow_dtype;
  return operand->is_narrow;
}

/* Whether an input can be staged in this output's memory, which the job then overwrites. */
static bool is_free(const tt_view *output, trimtab_dtype dtype, const tt_view *inputs, int count) {
  bool is_apart = output->dtype == dtype && output->data != tt_unplaced;
  for (int i = 0; i < count; i++) {
    is_apart &= inputs[i].data != output->data && inputs[i].data != tt_unplaced;
  }
  return is_apart;
}

/* An operand may stay put along any axis but its fastest, so a copy need not repeat itself there.
 */
static tt_frame frame_to_stage(const tt_step *step, const tt_view *input) {
  const bool shares_rows = step->job.length > 1 && !tt_is_norm(step->job.form.formula) &&
                           !tt_frame_varies(&step->frame, input, TT_CHANNEL);
  return tt_frame_without_repeats(&step->frame, input,
                                  1U << TT_OUTER | 1U << TT_SEGMENT |
                                      (shares_rows ? 1U << TT_CHANNEL : 0));
}

/* Appends a role's axes to the job's extents, merging those that every operand walks as one. */
static int merge_axes(tt_step *step, tt_role role, int first, const tt_view *views,
                      tt_operand *const *operands, int count) {
  const tt_frame *frame = &step->frame;
  int last = first;
  step->job.extents[last] = 1;
  for (int at = frame->begin[role]; at < frame->begin[role + 1]; at++) {
    const int axis = frame->axis[at];
    bool merges = true;
    for (int i = 0; i < count && at > frame->begin[role]; i++) {
      merges &= operands[i]->strides[last] == views[i].strides[axis] * frame->shape[axis];
    }
    if (!merges) {
      step->job.extents[++last] = 1;
    }
    step->job.extents[last] *= frame->shape[axis];
    for (int i = 0; i < count; i++) {
      operands[i]->strides[last] = views[i].strides[axis];
    }
  }
  return last - first + 1;
}

void tt_step_operands(tt_step *step, const tt_view *inputs, const tt_view *outputs) {
  tt_job *job = &step->job;
  const tt_signature signature = tt_signature_of(job->form);
  tt_view views[TT_MAX_INPUTS + TT_MAX_OUTPUTS];
  tt_operand *operands[TT_MAX_INPUTS + TT_MAX_OUTPUTS];
  int count = 0;
  for (int i = 0; i < signature.outputs; i++) {
    if (outputs[i].data) {
      views[count] = outputs[i];
      if (!take_operand(step, &outputs[i], tt_output_dtype(job->form), &job->output[i])) {
        views[count] = tt_dense_view(step->arena, &step->frame, tt_output_dtype(job->form));
        step->store[step->stores++] = tt_copy_of(&step->frame, &outputs[i], &views[count]);
      }
      operands[count++] = &job->output[i];
    }
  }
  const int output_count = count;
  for (int i = 0, lender = 0; i < signature.inputs; i++) {
    if (inputs[i].data) {
      views[count] = inputs[i];
      if (!take_operand(step, &inputs[i], job->form.dtype, &job->input[i])) {
        while (lender < output_count &&
               !is_free(&views[lender], job->form.dtype, inputs, signature.inputs)) {
          lender++;
        }
        const bool is_lent = lender < output_count;
        const tt_frame part = is_lent ? step->frame : frame_to_stage(step, &inputs[i]);
        views[count] =
            is_lent ? views[lender++] : tt_dense_view(step->arena, &part, job->form.dtype);
        step->load[step->loads++] = tt_copy_of(&part, &views[count], &inputs[i]);
      }
      operands[count++] = &job->input[i];
    }
  }
  for (int i = 0; i < count; i++) {
    as_operand(step, &views[i], operands[i]);
  }
  job->outer_rank = merge_axes(step, TT_OUTER, 0, views, operands, count);
  job->segment_rank = merge_axes(step, TT_SEGMENT, job->outer_rank, views, operands, count);
}

/* The part of a frame along which an array varies. */
static tt_frame frame_of_array(const tt_frame *frame, const tt_view *view) {
  tt_frame part = {.shape = frame->shape};
  int count = 0;
  for (tt_role role = TT_OUTER; role < TT_ROLES; role++) {
    const bool varies = tt_frame_varies(frame, view, role);
    for (int at = frame->begin[role]; varies && at < frame->begin[role + 1]; at++) {
      part.axis[count++] = frame->axis[at];
    }
    part.begin[role + 1] = count;
  }
  return part;
}

static bool as_array(const tt_frame *frame, const tt_view *view, tt_array *array) {
  array->data = view->data;
  array->dtype = view->dtype;
  return !view->data || (tt_frame_stride(frame, view, TT_OUTER, &array->outer_stride) &&
                         tt_frame_stride(frame, view, TT_CHANNEL, &array->stride));
}

tt_array tt_step_read(tt_step *step, const tt_view *view, float absent) {
  tt_array array = {.absent.fraction = absent};
  if (!as_array(&step->frame, view, &array)) {
    const tt_frame part = frame_of_array(&step->frame, view);
    const tt_view dense = tt_dense_view(step->arena, &part, view->dtype);
    step->load[step->loads++] = tt_copy_of(&part, &dense, view);
    as_array(&step->frame, &dense, &array);
  }
  return array;
}

tt_output_array tt_step_write(tt_step *step, const tt_view *view) {
  tt_output_array out = {.scale = 1};
  if (!as_array(&step->frame, view, &out.to)) {
    const tt_frame part = frame_of_array(&step->frame, view);
    const tt_view dense = tt_dense_view(step->arena, &part, view->dtype);
    step->store[step->stores++] = tt_copy_of(&part, view, &dense);
    as_array(&step->frame, &dense, &out.to);
  }
  return out;
}

tt_array tt_step_scratch_array(tt_step *step) {
  const tt_job *job = &step->job;
  const trimtab_dtype dtype = tt_compute_dtype(job->form.dtype);
  const size_t bytes = (size_t)(job->outer * job->channels * tt_dtype_bytes(dtype));
  return (tt_array){.data = tt_arena_take(step->arena, bytes),
                    .dtype = dtype,
                    .outer_stride = job->channels,
                    .stride = 1};
}
