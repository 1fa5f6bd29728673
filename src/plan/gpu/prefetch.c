/* Chooses what a launch asks L2 for while the one before it drains. */
#include "plan/gpu/plan.h"

enum {
  INPUT_BYTES = 4 << 20, /* of all together: more gets in the way of the loads that follow */
  ARRAY_BYTES = 256 << 10,
  FIRST_BLOCKS = 32, /* are the soonest to find room on the card */
  LEAST_SLICE = 2048,
  FEWEST_STRIPS = 32,
  MOST_STRIPS = 256
};

static bool is_dense(const tt_job *job, const tt_operand *operand) {
  int64_t reach = job->length + (job->channels - 1) * operand->channel_stride;
  bool ascends = !operand->is_splat && operand->channel_stride >= 0;
  for (int axis = 0; axis < job->outer_rank + job->segment_rank; axis++) {
    reach += (job->extents[axis] - 1) * operand->strides[axis];
    ascends &= operand->strides[axis] >= 0;
  }
  return ascends && reach == tt_elements_of(job);
}

static void want(tt_prefetch *prefetch, tt_wanted wanted) {
  prefetch->wanted[prefetch->count++] = wanted;
  prefetch->blocks = (int)tt_max(prefetch->blocks, tt_divide_up(wanted.bytes, wanted.slice));
}

/* Shares out the whole vectors among these bytes. */
static void want_run(tt_prefetch *prefetch, int64_t blocks, const void *data, int64_t bytes) {
  const int64_t skipped = (int64_t)(-(uintptr_t)data % TT_VECTOR_BYTES);
  const int whole = (int)((bytes - skipped) / TT_VECTOR_BYTES * TT_VECTOR_BYTES);
  if (whole > 0) {
    const int slice =
        (int)tt_round_up(tt_divide_up(whole, tt_min(blocks, FIRST_BLOCKS)), LEAST_SLICE);
    want(prefetch, (tt_wanted){(const char *)data + skipped, slice, slice, whole});
  }
}

/* The first blocks of a batch norm, or of a reduction like it, read the start of every segment. */
static void want_input(tt_prefetch *prefetch, const tt_job *job, const tt_gpu_plan *plan, int input,
                       int64_t share) {
  const void *data = job->input[input].data;
  const int64_t bytes = tt_elements_of(job) * tt_operand_bytes(job, input);
  const int64_t strips = job->segments, pitch = bytes / strips;
  if (tt_gpu_merges_warps(plan->choice.method) && job->outer == 1 && bytes > share &&
      strips >= FEWEST_STRIPS && strips <= tt_min(plan->blocks, MOST_STRIPS) &&
      ((uintptr_t)data | pitch) % TT_VECTOR_BYTES == 0) {
    const int slice = (int)(share / strips / TT_VECTOR_BYTES * TT_VECTOR_BYTES);
    want(prefetch, (tt_wanted){data, pitch, slice, (int)strips * slice});
  } else {
    want_run(prefetch, plan->blocks, data, tt_min(bytes, share));
  }
}

/* It has `width` values for each outer index. */
static void want_array(tt_prefetch *prefetch, const tt_gpu_plan *plan, const tt_array *array,
                       int64_t rows, int64_t width) {
  if (array->data && (width == 1 || array->stride == 1) &&
      (rows == 1 || array->outer_stride == width)) {
    want_run(prefetch, plan->blocks, array->data,
             tt_min(rows * width * tt_dtype_bytes(array->dtype), ARRAY_BYTES));
  }
}

tt_prefetch tt_gpu_plan_prefetch(const tt_job *job, const tt_gpu_plan *plan) {
  const tt_signature signature = tt_signature_of(job->form);
  const int64_t share = INPUT_BYTES / tt_max(tt_present_inputs(job), 1);
  tt_prefetch prefetch = {0};
  for (int i = 0; i < (plan->choice.split ? signature.reduced : signature.inputs); i++) {
    if (job->input[i].data && is_dense(job, &job->input[i])) {
      want_input(&prefetch, job, plan, i, share);
    }
  }
  for (int i = 0; i < signature.parameters; i++) {
    want_array(&prefetch, plan, &job->parameter[i], tt_array_outers(job, &job->parameter[i]),
               signature.by_segment ? job->segments : job->channels / plan->repeat.value);
  }
  for (int i = 0; i < signature.saved; i++) {
    want_array(&prefetch, plan, &job->saved[i], job->saved[i].outer_stride ? job->outer : 1,
               plan->groups);
  }
  return prefetch;
}
