/* Counts the terms of a pipelined launch over tiles. */
#include "plan/gpu/plan.h"

/* The share of L2 in which a second sweep still finds its input, by traversal. */
static const double REREAD_L2_SHARE[] = {[TT_INNER_REDUCTION] = 0.2, [TT_OUTER_REDUCTION] = 0.35};
static const double RAGGED_STEPS = 2; /* what a step costs if its vector moves in pieces */

static void count_memory(const tt_gpu *gpu, const tt_job *job, const tt_tile_launch *launch,
                         double waves, tt_tile_terms *terms) {
  enum { SECTOR_BYTES = 32, FULL_RUN_BYTES = 256 };
  const tt_gpu_choice *choice = &launch->choice;
  const bool is_inner = job->traversal == TT_INNER_REDUCTION;
  const int bytes = tt_dtype_bytes(job->form.dtype);
  /* Whichever are wanted, since that must change no bit of the others. */
  const tt_signature signature = tt_signature_of(job->form);
  const int outputs =
      signature.outputs - __builtin_popcount(signature.prologue & TT_EVERY(TT_OUTPUT));
  const int run = is_inner ? choice->lanes * TT_VECTOR_BYTES : choice->tile * bytes;
  const double tensor = bytes * (double)tt_elements_of(job), read = launch->inputs * tensor;
  const double lost = choice->split ? 1 : 1 - (double)choice->slots / launch->steps;
  const double cached =
      REREAD_L2_SHARE[job->traversal] * gpu->l2_bytes * (choice->split ? 1 : waves);
  const double again = outputs > 0 ? fmax(lost * read - cached, 0) : 0;
  const bool shares_sectors =
      run % SECTOR_BYTES != 0 ||
      (!is_inner && choice->tile < job->channels && job->channels * bytes % TT_VECTOR_BYTES != 0);
  terms->peak = (read + outputs * tensor + again) / gpu->bytes_per_microsecond;
  terms->narrow_peak = terms->peak * fmax((double)FULL_RUN_BYTES / run - 1, 0);
  terms->split_sector_peak = terms->peak * shares_sectors;
}

tt_tile_terms tt_gpu_tile_terms(const tt_gpu *gpu, const tt_job *job,
                                const tt_tile_launch *launch) {
  const bool is_inner = job->traversal == TT_INNER_REDUCTION;
  const int vector = tt_vector_elements(job->form.dtype);
  const double each = (double)launch->blocks_each;
  const double waves = (double)tt_divide_up(launch->blocks_each, launch->resident);
  const double channels = (is_inner ? 1 : vector) / 8.0;
  const bool is_ragged = (is_inner ? job->length : job->channels) % vector != 0;
  const double steps = launch->steps * (is_ragged ? RAGGED_STEPS : 1) * vector / 8 * launch->inputs;
  tt_tile_terms terms = {.step = steps * each,
                         .stalled_step = steps * waves,
                         .smooth_step = steps * each * tt_is_smooth(job->form),
                         .smooth_stalled_step = steps * waves * tt_is_smooth(job->form),
                         .block = each * channels * launch->inputs,
                         .wave = waves,
                         .cluster = waves * (launch->cluster > 1),
                         .large_cluster = waves * (launch->cluster > TT_EASY_CLUSTER),
                         .state_word = waves * channels * tt_signature_of(job->form).state,
                         .group = waves * fmax(launch->choice.tile / (double)job->group_size, 1),
                         .split = launch->choice.split};
  count_memory(gpu, job, launch, waves, &terms);
  return terms;
}
