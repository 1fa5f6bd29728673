/* Chooses the pipelined launch of a row norm. How a row is cut up fixes the order of its sums, so
 * that choice never looks at the number of rows. */
#include "plan/gpu/plan.h"

enum {
  SPLIT_LANES = 128,
  USUAL_ITEMS = 4,
  LONG_ITEMS = 6,        /* of a forward pass, where that saves merging across warps or blocks */
  BLOCK_THREADS = 256,   /* for narrow rows, whose parameters cost little to load once more */
  FORWARD_THREADS = 128, /* few, since the block's rows wait for each other */
  MAX_ROWS_IN_A_DPARAM = 512 /* added up one by one, in one register */
};

static bool persists(const tt_job *job) { return tt_signature_of(job->form).dparams > 0; }

/* Covers `vectors` with about `items` for each thread, but with whole sectors of the cache. */
static void cut(const tt_job *job, tt_gpu_choice *choice, int64_t vectors, int items) {
  const int64_t fewest = tt_min(vectors, persists(job) || vectors > 4 ? 4 : 2);
  const int64_t least = tt_min(tt_max(tt_divide_up(vectors, items), fewest), TT_ROW_THREADS);
  choice->lanes = (int)tt_gpu_reducer_threads(least);
  choice->items = (int)tt_divide_up(vectors, choice->lanes);
}

static int resident_blocks(const tt_gpu *gpu, const tt_job *job, tt_gpu_choice choice) {
  const tt_gpu_plan plan = tt_gpu_lay_out(job, 1, choice);
  return tt_gpu_resident_blocks(gpu, job, &plan);
}

/* With parameter gradients there are more than a row needs, since every block ends by writing those
 * of all its columns. */
static int64_t wanted_parts(const tt_job *job, int64_t vectors) {
  if (!persists(job)) {
    return tt_power_of_two_up(tt_divide_up(vectors, (int64_t)TT_ROW_THREADS * LONG_ITEMS));
  }
  const int64_t most = job->form.formula == TT_NORM_BACKWARD       ? TT_MAX_CLUSTER
                       : tt_gpu_max_items(job->form) < USUAL_ITEMS ? 2
                                                                   : 4;
  return vectors <= 384 ? 1
                        : tt_min(tt_max(tt_power_of_two_up(tt_divide_up(vectors, 512)), 2), most);
}

/* Ragged vectors move too slowly to do without the next row in flight. */
static bool cut_long_row(const tt_gpu *gpu, const tt_job *job, tt_gpu_choice *choice) {
  const int usual = tt_gpu_max_items(job->form), vector = tt_vector_elements(job->form.dtype);
  const int64_t vectors = job->channels / vector, part = tt_divide_up(vectors, TT_MAX_CLUSTER);
  if (!tt_gpu_has_long_rows(job->form) || job->channels % vector != 0 ||
      part > (int64_t)TT_ROW_THREADS * 2 * usual) {
    return false;
  }
  tt_gpu_choice longer = {.tile = 1, .slots = 1, .bands = job->outer};
  cut(job, &longer, part, usual);
  longer.parts = tt_divide_up(vectors, (int64_t)longer.lanes * longer.items);
  const bool fits = longer.items > usual && resident_blocks(gpu, job, longer) > 0;
  *choice = fits ? longer : *choice;
  return fits;
}

static tt_gpu_choice cut_row(const tt_gpu *gpu, const tt_job *job) {
  const int max_items = tt_gpu_max_items(job->form);
  const int64_t vectors = tt_divide_up(job->channels, tt_vector_elements(job->form.dtype));
  const int64_t warps = tt_divide_up(vectors, (int64_t)TT_WARP * USUAL_ITEMS);
  const bool is_long =
      warps > TT_ROW_THREADS / TT_WARP ||
      (vectors <= (int64_t)TT_WARP * LONG_ITEMS && (warps == 2 || tt_mixes(job->form)));
  const int items = (int)tt_min(max_items, is_long ? LONG_ITEMS : USUAL_ITEMS);
  /* A pass that is short of registers needs every multiprocessor. */
  const int64_t most_parts = tt_power_of_two_down(
      tt_min(gpu->max_cluster, max_items < USUAL_ITEMS ? TT_EASY_CLUSTER : TT_MAX_CLUSTER));
  tt_gpu_choice choice = {.tile = 1, .slots = tt_gpu_row_stages(job->form), .bands = job->outer};
  for (int64_t parts = tt_min(wanted_parts(job, vectors), most_parts); parts <= most_parts;
       parts *= 2) {
    if (vectors <= parts * TT_ROW_THREADS * max_items) {
      cut(job, &choice, tt_divide_up(vectors, parts), items);
      choice.parts = tt_divide_up(vectors, (int64_t)choice.lanes * choice.items);
      if (resident_blocks(gpu, job, choice) > 0) {
        return choice;
      }
    }
  }
  if (most_parts == TT_MAX_CLUSTER && cut_long_row(gpu, job, &choice)) {
    return choice;
  }
  choice.split = TT_THREE_LAUNCHES;
  choice.lanes = SPLIT_LANES;
  choice.items = (int)tt_min(max_items, USUAL_ITEMS);
  choice.parts = tt_divide_up(vectors, (int64_t)SPLIT_LANES * choice.items);
  return choice;
}

tt_gpu_choice tt_gpu_choose_row_norm(const tt_gpu *gpu, const tt_job *job) {
  tt_gpu_choice choice = cut_row(gpu, job);
  const int multiprocessors = gpu->clustered_multiprocessors[choice.split ? 1 : choice.parts];
  const int in_warp = (int)tt_divide_up(TT_WARP, choice.lanes);
  const int64_t sample_rows = job->outer / job->samples;
  const int64_t share =
      tt_min(tt_divide_up(job->outer, tt_max(multiprocessors / choice.parts, 1)), sample_rows);
  const int threads = !persists(job)                ? FORWARD_THREADS
                      : choice.lanes <= 2 * TT_WARP ? BLOCK_THREADS
                                                    : TT_ROW_THREADS;
  choice.tile = (int)tt_min(tt_max(threads / choice.lanes, 1), tt_round_up(share, in_warp));
  int resident = resident_blocks(gpu, job, choice);
  while (resident == 0) {
    choice.tile = (int)tt_round_up(tt_max(choice.tile / 2, 1), in_warp);
    resident = resident_blocks(gpu, job, choice);
  }
  const int64_t blocks_of_rows = tt_divide_up(sample_rows, tt_max(choice.tile, 1));
  const int64_t wave = tt_max((int64_t)multiprocessors * resident / choice.parts / job->samples, 1);
  const int64_t waves = tt_divide_up(blocks_of_rows, wave * MAX_ROWS_IN_A_DPARAM);
  choice.bands =
      job->samples * (persists(job) ? tt_min(blocks_of_rows, wave * waves) : blocks_of_rows);
  return choice;
}
