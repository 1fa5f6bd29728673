#include "ops/block/operands.h"

#include "ops/reduction/reduction.h"

unsigned tt_axes_shared(tt_shape shape, const tt_varied *operand) {
  const tt_view *views[] = {&operand->value, &operand->direction, &operand->gradient};
  unsigned axes = tt_axes_below(shape.rank);
  for (int i = 0; i < TT_VIEWS_EACH; i++) {
    for (int axis = 0; views[i]->data && axis < shape.rank; axis++) {
      axes &= shape.extents[axis] > 1 && views[i]->strides[axis] != 0 ? ~(1U << axis) : ~0U;
    }
  }
  return axes;
}

trimtab_dtype tt_common_dtype(trimtab_dtype so_far, const tt_view *view) {
  if (!view->data || so_far == TT_NO_DTYPE || so_far == view->dtype) {
    return view->data ? view->dtype : so_far;
  }
  return so_far == TRIMTAB_FLOAT64 ? so_far : tt_compute_dtype(view->dtype);
}

trimtab_dtype tt_dtype_to_write(trimtab_dtype so_far, tt_shape shape, const tt_view *output) {
  return output->data && tt_still_axes(shape.rank, shape.extents, output) == 0
             ? tt_common_dtype(so_far, output)
             : so_far;
}

tt_output_array tt_dparam_for(tt_call *call, tt_step *step, tt_shape shape,
                              const tt_view *gradient) {
  if (!gradient->data) {
    return tt_step_write(step, gradient);
  }
  const tt_frame *frame = &step->frame;
  const bool by_outer = tt_frame_varies(frame, gradient, TT_OUTER);
  int64_t extents[TRIMTAB_MAX_RANK] = {1, 1, 1, 1, 1, 1, 1, 1};
  tt_view varying = {0};
  for (int at = by_outer ? 0 : frame->begin[TT_CHANNEL]; at < frame->begin[TT_POSITION]; at++) {
    if (at < frame->begin[TT_SEGMENT] || at >= frame->begin[TT_CHANNEL]) {
      extents[frame->axis[at]] = shape.extents[frame->axis[at]];
      varying.strides[frame->axis[at]] = 1;
    }
  }
  if (tt_still_axes(shape.rank, extents, gradient) == 0) {
    return tt_step_write(step, gradient);
  }
  const tt_frame part = tt_frame_without_repeats(frame, &varying, ~0U);
  const tt_view all = tt_dense_view(step->arena, &part, tt_compute_dtype(step->job.form.dtype));
  tt_sum_to_shape(call, shape.rank, extents, &all, gradient);
  return tt_step_write(step, &all);
}

void tt_sum_output(tt_call *call, tt_step *step, tt_shape shape, tt_view *output,
                   const tt_view *gradient) {
  if (gradient->data && !output->data && tt_still_axes(shape.rank, shape.extents, gradient) == 0) {
    *output = *gradient;
  } else if (gradient->data) {
    if (output->data && tt_dtype_to_write(output->dtype, shape, gradient) != output->dtype) {
      const tt_view narrower = *output; /* whose rounding a mere copy must not inherit */
      *output = tt_dense_view(step->arena, &step->frame, step->job.form.dtype);
      tt_sum_to_shape(call, shape.rank, shape.extents, output, &narrower);
    }
    *output =
        output->data ? *output : tt_dense_view(step->arena, &step->frame, step->job.form.dtype);
    tt_sum_to_shape(call, shape.rank, shape.extents, output, gradient);
  }
}

tt_view tt_output_for(tt_call *call, tt_step *step, tt_shape shape, const tt_view *gradient) {
  tt_view output = {0};
  tt_sum_output(call, step, shape, &output, gradient);
  return output;
}
