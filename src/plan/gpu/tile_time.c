/* Counts the terms of a pipelined launch over tiles. */
#include "plan/gpu/cache.h"
#include "plan/gpu/plan.h"

/* The share of L2 in which a second sweep still finds its input, by traversal. */
static const double REREAD_L2_SHARE[] = {[TT_INNER_REDUCTION] = 0.2, [TT_OUTER_REDUCTION] = 0.35};
static const double RAGGED_STEPS = 2; /* what a step costs if its vector moves in pieces */
static const double LATENCY = 1.5;    /* microseconds, of a memory under load */
static const double MOST_EXCESS = 3;

static double excess(double ratio) { return fmin(fmax(ratio - 1, 0), MOST_EXCESS); }

/* How evenly and how fully the blocks draw on the memory. */
static void count_balance(const tt_gpu *gpu, const tt_job *job, const tt_tile_launch *launch,
                          tt_tile_terms *terms) {
  const double vectors = (double)tt_elements_of(job) / tt_vector_elements(job->form.dtype);
  const double threads = (double)gpu->multiprocessors * launch->threads;
  const double flight = threads * launch->resident * launch->inputs * TT_VECTOR_BYTES *
                        fmin(launch->steps, tt_gpu_stages(job->form));
  terms->idle_peak =
      terms->peak * excess(threads * (double)launch->blocks_each * launch->steps / vectors);
  terms->starved_peak = terms->peak * excess(LATENCY * gpu->bytes_per_microsecond / flight);
}

static void count_memory(const tt_gpu *gpu, const tt_job *job, const tt_tile_launch *launch,
                         double waves, tt_tile_terms *terms) {
  enum { FULL_RUN_BYTES = 256 };
  const tt_gpu_choice *choice = &launch->choice;
  const bool is_inner = job->traversal == TT_INNER_REDUCTION;
  const int bytes = tt_dtype_bytes(job->form.dtype);
  /* Whichever are wanted, since that must change no bit of the others. */
  const tt_signature signature = tt_signature_of(job->form);
  const int outputs =
      signature.outputs - __builtin_popcount(signature.prologue & TT_EVERY(TT_OUTPUT));
  const int run = is_inner ? choice->lanes * TT_VECTOR_BYTES : choice->tile * bytes;
  const double tensor = bytes * (double)tt_elements_of(job), read = launch->inputs * tensor;
  const double held = choice->split ? 0 : (double)choice->slots / launch->steps;
  const double lost = outputs > 0 ? 1 - held : 0;
  const double cached =
      REREAD_L2_SHARE[job->traversal] * gpu->l2_bytes * (choice->split ? 1 : waves);
  const double again = fmax(lost * read - cached, 0);
  const bool shares_sectors =
      run % TT_SECTOR_BYTES != 0 ||
      (!is_inner && choice->tile < job->channels && job->channels * bytes % TT_VECTOR_BYTES != 0);
  terms->peak = (read + outputs * tensor + again) / gpu->bytes_per_microsecond;
  terms->narrow_peak = terms->peak * fmax((double)FULL_RUN_BYTES / run - 1, 0);
  terms->split_sector_peak = terms->peak * shares_sectors;
  const bool shares_lines = !is_inner && choice->tile < job->channels &&
                            (run | job->channels * bytes) % TT_LINE_BYTES != 0;
  terms->split_line_peak = terms->peak * shares_lines * fmin((double)TT_LINE_BYTES / run, 1);
  terms->reread_peak = lost * read / gpu->bytes_per_microsecond;
}

tt_tile_terms tt_gpu_tile_terms(const tt_gpu *gpu, const tt_job *job,
                                const tt_tile_launch *launch) {
  const bool is_inner = job->traversal == TT_INNER_REDUCTION;
  const int vector = tt_vector_elements(job->form.dtype);
  const double each = (double)launch->blocks_each * launch->threads / TT_TILE_THREADS;
  const double waves = (double)tt_divide_up(launch->blocks_each, launch->resident);
  const double channels = (is_inner ? 1 : vector) / 8.0;
  const bool is_ragged = (is_inner ? job->length : job->channels) % vector != 0;
  const double steps = launch->steps * (is_ragged ? RAGGED_STEPS : 1) * vector / 8 * launch->inputs;
  const tt_signature signature = tt_signature_of(job->form);
  const double groups = fmax(launch->choice.tile / (double)job->group_size, 1);
  const double state_bytes = groups * signature.state * sizeof(float);
  const tt_gpu_split split = launch->choice.split;
  const bool sums_serve = signature.summed != 0 && job->outer * job->group_size == 1;
  tt_tile_terms terms = {.step = steps * each,
                         .stalled_step = steps * waves,
                         .smooth_step = steps * each * tt_is_smooth(job->form),
                         .smooth_stalled_step = steps * waves * tt_is_smooth(job->form),
                         .block = each * channels * launch->inputs,
                         .wave = waves,
                         .cluster = waves * (launch->cluster > 1),
                         .large_cluster = waves * (launch->cluster > TT_EASY_CLUSTER),
                         .state_word = waves * channels * signature.state,
                         .group = waves * groups,
                         .collect = signature.dparams > 0 && !sums_serve &&
                                    job->outer * launch->choice.parts > 1,
                         .three_launches = split == TT_THREE_LAUNCHES,
                         .two_launches = split == TT_TWO_LAUNCHES};
  terms.states =
      terms.three_launches * state_bytes * (double)launch->blocks_each * gpu->multiprocessors / 1e6;
  terms.own_states = terms.two_launches * waves * state_bytes * (double)launch->group_blocks / 1e3;
  count_memory(gpu, job, launch, waves, &terms);
  count_balance(gpu, job, launch, &terms);
  return terms;
}
