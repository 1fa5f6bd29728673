/* Says whether a job can be elementwise, and lays it out. No choice here changes a bit of any
 * result. */
#include "plan/gpu/plan.h"

#include <stdlib.h>

static int64_t volume_of(const tt_job *job) { return job->segments * job->channels * job->length; }

static bool is_dense(const tt_job *job, const tt_operand *operand) {
  return !operand->data ||
         (!operand->is_splat && (uintptr_t)operand->data % TT_VECTOR_BYTES == 0 &&
          (job->channels == 1 || operand->channel_stride == job->length) &&
          (job->segments == 1 || operand->strides[1] == job->channels * job->length) &&
          (job->outer == 1 || operand->strides[0] == volume_of(job)));
}

bool tt_gpu_choose_elementwise(const tt_gpu *gpu, const tt_job *job, tt_gpu_choice *choice) {
  const int vector = tt_vector_elements(job->form.dtype);
  bool fits = tt_gpu_may_use(gpu, job, TT_ELEMENTWISE) && !tt_has_dparams(job) &&
              job->outer_rank == 1 && job->segment_rank == 1 &&
              job->outer * volume_of(job) <= INT32_MAX - (1 << 20);
  for (int i = 0; i < TT_OPERANDS; i++) {
    fits &= is_dense(job, tt_operand_at(job, i));
  }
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
  plan->elementwise = (tt_elementwise_plan){
      (int)(job->outer * volume_of(job)), tt_small_divisor_of(job->length),
      tt_small_divisor_of(job->channels), tt_small_divisor_of(volume_of(job))};
  plan->threads = TT_ELEMENTWISE_THREADS;
  plan->blocks = tt_divide_up(plan->elementwise.elements,
                              (int64_t)plan->threads * TT_ELEMENTWISE_ITEMS * vector);
  plan->has_wide_parameters = !tt_gpu_has_parameters_like(job, job->form.dtype, 1);
  const trimtab_dtype stored =
      plan->has_wide_parameters ? tt_compute_dtype(job->form.dtype) : job->form.dtype;
  plan->has_aligned_parameters = job->length == 1 && job->channels % vector == 0 &&
                                 tt_gpu_has_parameters_like(job, stored, TT_VECTOR_BYTES);
}
