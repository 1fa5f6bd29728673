/* Says whether a job can be flat, and lays it out. No choice here changes a bit of any result. */
#include "plan/gpu/plan.h"

#include <stdlib.h>

static int64_t volume_of(const tt_job *job) { return job->segments * job->cells * job->length; }

static bool is_dense(const tt_job *job, const tt_stream *stream) {
  return !stream->data || (!stream->is_splat && (uintptr_t)stream->data % TT_CHUNK_BYTES == 0 &&
                           (job->cells == 1 || stream->cell_stride == job->length) &&
                           (job->segments == 1 || stream->strides[1] == job->cells * job->length) &&
                           (job->outer == 1 || stream->strides[0] == volume_of(job)));
}

bool tt_gpu_choose_flat(const tt_job *job, tt_gpu_choice *choice) {
  const int chunk = tt_chunk_elements(job->form.dtype);
  bool fits = tt_gpu_has_flat_kernel(job->form) && !tt_has_totals(job) && job->outer_rank == 1 &&
              job->segment_rank == 1 && job->outer * volume_of(job) <= INT32_MAX - (1 << 20);
  for (int i = 0; i < TT_STREAMS; i++) {
    fits &= is_dense(job, tt_stream_at(job, i));
  }
  /* A chunk has the parameters of one outer index. */
  for (const tt_vector *each = job->parameter; each < job->parameter + TT_MAX_PARAMETERS; each++) {
    const bool varies = each->data && job->outer > 1 && each->outer_stride != 0;
    fits &= !varies ||
            (volume_of(job) % chunk == 0 && llabs(each->outer_stride) <= INT32_MAX / job->outer);
  }
  fits &= tt_gpu_has_parameters_like(job, job->form.dtype, 1) ||
          tt_gpu_has_parameters_like(job, tt_compute_dtype(job->form.dtype), 1);
  *choice = (tt_gpu_choice){.method = TT_FLAT};
  return fits;
}

void tt_gpu_lay_out_flat(const tt_job *job, tt_gpu_plan *plan) {
  const int chunk = tt_chunk_elements(job->form.dtype);
  plan->flat = (tt_flat_plan){(int)(job->outer * volume_of(job)), tt_small_divisor_of(job->length),
                              tt_small_divisor_of(job->cells), tt_small_divisor_of(volume_of(job))};
  plan->threads = TT_FLAT_THREADS;
  plan->blocks = tt_divide_up(plan->flat.elements, (int64_t)plan->threads * TT_FLAT_ITEMS * chunk);
  plan->has_wide_parameters = !tt_gpu_has_parameters_like(job, job->form.dtype, 1);
  plan->has_tidy_parameters = job->length == 1 && job->cells % chunk == 0 &&
                              tt_gpu_has_parameters_like(job, job->form.dtype, TT_CHUNK_BYTES);
}
