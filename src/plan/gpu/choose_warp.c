/* Chooses the launch for a warp reduction, and whether a job should be one. */
#include "plan/gpu/plan.h"

enum {
  STREAMING_STEPS = 4,   /* repay the finding of a thread's place, and are all in flight at once */
  MOST_INNER_STEPS = 16, /* of a thread that sums; a block reads longer rows in better order */
  MOST_OUTER_STEPS = 64,
  BUSY_THREADS = 384 /* keep a multiprocessor's share of the memory busy */
};

bool tt_gpu_choose_warp(const tt_gpu *gpu, const tt_job *job, int repeat, tt_gpu_choice *choice) {
  const tt_signature signature = tt_signature_of(job->form);
  const bool is_inner = job->traversal == TT_INNER_REDUCTION,
             sums = job->reduces || tt_has_dparams(job);
  bool sums_outer = false;
  for (int i = 0; i < TT_MAX_DPARAMS; i++) {
    sums_outer |= job->dparam[i].to.data && tt_array_outers(job, &job->dparam[i].to) < job->outer;
  }
  if (tt_is_norm(job->form.formula) || sums_outer ||
      (sums && (repeat > 1 || !tt_gpu_may_use(gpu, job, TT_WARP_REDUCE)))) {
    return false;
  }
  const int64_t depth = tt_gpu_depth(job);
  const int64_t width =
      is_inner ? job->channels : tt_divide_up(job->channels, tt_vector_elements(job->form.dtype));
  /* In outer reductions each thread also loads a parameter for each of its channels. */
  const int64_t usual = is_inner && !sums ? STREAMING_STEPS : 2 * STREAMING_STEPS;
  const int64_t filling =
      tt_divide_up(job->outer * width * depth, (int64_t)gpu->multiprocessors * 2 * BUSY_THREADS);
  const int64_t summed = is_inner && filling <= STREAMING_STEPS ? STREAMING_STEPS : usual;
  const int64_t wanted = sums ? summed : tt_min(usual, filling);
  const int64_t most_lanes = sums ? (is_inner ? TT_WARP : 1)
                                  : tt_power_of_two_down(TT_TILE_THREADS / (is_inner ? 1 : width));
  *choice = (tt_gpu_choice){.method = TT_WARP_REDUCE, .parts = 1};
  choice->lanes = (int)tt_min(tt_power_of_two_up(tt_divide_up(depth, wanted)), most_lanes);
  if (!sums) {
    choice->parts = tt_divide_up(depth, choice->lanes * wanted);
  }
  const int64_t steps = tt_divide_up(depth, choice->lanes * choice->parts);
  choice->slots = (int)tt_min(steps, tt_gpu_stages(job->form));
  const bool is_busy =
      job->outer * width * choice->lanes >= (int64_t)gpu->multiprocessors * BUSY_THREADS;
  /* What a second sweep reads again, a tile would more often have kept on the chip. */
  const bool rereads = is_inner && job->reduces && signature.outputs > 0;
  const bool is_forced = gpu->forced.kernel == TT_WARP_REDUCE + 1;
  return steps <= wanted || ((is_forced || (is_busy && !rereads)) &&
                             steps <= (is_inner ? MOST_INNER_STEPS : MOST_OUTER_STEPS));
}
