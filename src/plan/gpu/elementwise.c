/* Says whether a job can be elementwise, and lays it out. No choice here changes a bit of any
 * result. */
#include "plan/gpu/plan.h"

#include <stdlib.h>

static int64_t volume_of(const tt_job *job) { return job->segments * job->channels * job->length; }

static bool is_aligned(const tt_operand *operand) {
  return !operand->is_splat && (uintptr_t)operand->data % TT_VECTOR_BYTES == 0;
}

static bool is_dense(const tt_job *job) {
  bool all = job->outer_rank == 1 && job->segment_rank == 1;
  for (int i = 0; i < TT_OPERANDS; i++) {
    const tt_operand *operand = tt_operand_at(job, i);
    all &= !operand->data ||
           (is_aligned(operand) && (job->channels == 1 || operand->channel_stride == job->length) &&
            (job->segments == 1 || operand->strides[1] == job->channels * job->length) &&
            (job->outer == 1 || operand->strides[0] == volume_of(job)));
  }
  return all;
}

/* The operands in which some row does not start a vector, as a set. */
static unsigned ragged_operands(const tt_job *job) {
  unsigned ragged = 0;
  for (int i = 0; i < TT_OPERANDS; i++) {
    const tt_operand *operand = tt_operand_at(job, i);
    int64_t strides = job->traversal == TT_INNER_REDUCTION ? operand->channel_stride : 0;
    for (int axis = 0; axis < job->outer_rank + job->segment_rank; axis++) {
      strides |= operand->strides[axis];
    }
    if (operand->data && (!is_aligned(operand) || strides % tt_vector_elements(job->form.dtype))) {
      ragged |= i < TT_MAX_INPUTS ? TT_INPUT(i) : TT_OUTPUT(i - TT_MAX_INPUTS);
    }
  }
  return ragged;
}

/* Then no vector spans two rows, and each operand may have strides of its own. */
static bool has_whole_rows(const tt_job *job) {
  const int64_t row = job->traversal == TT_INNER_REDUCTION ? job->length : job->channels;
  return row % tt_vector_elements(job->form.dtype) == 0 && tt_gpu_has_short_strides(job) &&
         !(ragged_operands(job) & TT_EVERY(TT_OUTPUT));
}

bool tt_gpu_choose_elementwise(const tt_gpu *gpu, const tt_job *job, tt_gpu_choice *choice) {
  const int vector = tt_vector_elements(job->form.dtype);
  bool fits = tt_gpu_may_use(gpu, job, TT_ELEMENTWISE) && !tt_has_dparams(job) &&
              tt_elements_of(job) <= INT32_MAX - (1 << 20) &&
              (is_dense(job) || has_whole_rows(job));
  /* A vector has the parameters of one outer index. */
  for (const tt_array *each = job->parameter; each < job->parameter + TT_MAX_PARAMETERS; each++) {
    const bool varies = each->data && job->outer > 1 && each->outer_stride != 0;
    fits &= !varies ||
            (volume_of(job) % vector == 0 && llabs(each->outer_stride) <= INT32_MAX / job->outer);
  }
  fits &= tt_gpu_has_parameters_like(job, job->form.dtype, 1) ||
          tt_gpu_has_parameters_like(job, tt_compute_dtype(job->form.dtype), 1);
  *choice = (tt_gpu_choice){.method = TT_ELEMENTWISE};
  return fits;
}

void tt_gpu_lay_out_elementwise(const tt_job *job, tt_gpu_plan *plan) {
  const int vector = tt_vector_elements(job->form.dtype);
  const bool dense = is_dense(job);
  plan->elementwise = (tt_elementwise_plan){.elements = (int)tt_elements_of(job),
                                            .is_dense = dense,
                                            .ragged = dense ? 0 : ragged_operands(job),
                                            .length = tt_small_divisor_of(job->length),
                                            .channels = tt_small_divisor_of(job->channels),
                                            .segments = tt_small_divisor_of(job->segments),
                                            .volume = tt_small_divisor_of(volume_of(job))};
  plan->threads = TT_ELEMENTWISE_THREADS;
  plan->has_wide_parameters = !tt_gpu_has_parameters_like(job, job->form.dtype, 1);
  const trimtab_dtype stored =
      plan->has_wide_parameters ? tt_compute_dtype(job->form.dtype) : job->form.dtype;
  plan->has_aligned_parameters = job->length == 1 && job->channels % vector == 0 &&
                                 tt_gpu_has_parameters_like(job, stored, TT_VECTOR_BYTES);
}

int64_t tt_gpu_elementwise_blocks(const tt_job *job, const tt_gpu_plan *plan) {
  const int64_t vectors = (int64_t)plan->threads * tt_gpu_elementwise_items(plan->kernel.variant);
  return tt_divide_up(plan->elementwise.elements, vectors * tt_vector_elements(job->form.dtype));
}
