/* A job with the copies around it. Kernels want a contiguous axis and a single stride for each
 * index; an operand that has neither is staged through a dense buffer. */
#ifndef TT_PLAN_STEP_H
#define TT_PLAN_STEP_H

#include "core/workspace.h"
#include "plan/cpu/tiling.h"
#include "plan/frame.h"
#include "plan/gpu/plan.h"
#include "plan/share.h"

typedef struct tt_step {
  tt_frame frame;
  tt_arena *arena;
  tt_job job;
  tt_half half; /* of a shared job */
  union {
    tt_tiling cpu;
    tt_gpu_plan gpu;
  } plan;
  void *scratch;
  int loads, stores;
  tt_copy load[TT_MAX_INPUTS + TT_MAX_PARAMETERS + TT_MAX_SAVED];
  tt_copy store[TT_MAX_OUTPUTS + TT_MAX_RESULTS + TT_MAX_DPARAMS];
} tt_step;

/* Starts a job over an inner or outer reduction, as the frame has it, that reduces over single
 * channels. */
void tt_step_begin(tt_step *step, tt_arena *arena, const tt_frame *frame, tt_form form);

/* Sets the job's inputs and outputs, from as many views as its signature has. */
void tt_step_operands(tt_step *step, const tt_view *inputs, const tt_view *outputs);

/* For views that vary only along the frame's outer and channel axes. */
tt_array tt_step_read(tt_step *step, const tt_view *view, float absent);
tt_output_array tt_step_write(tt_step *step, const tt_view *view);

/* Room in the workspace for one value of the compute type for each channel of each outer index. */
tt_array tt_step_scratch_array(tt_step *step);

/* Room in the workspace for all the elements of a frame. */
tt_view tt_dense_view(tt_arena *arena, const tt_frame *frame, trimtab_dtype dtype);

/* With no `from`, a fill with zeros. */
tt_copy tt_copy_of(const tt_frame *frame, const tt_view *to, const tt_view *from);

#endif
