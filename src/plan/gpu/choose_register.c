/* Chooses a register-resident launch, and whether a job should be one. Since that fixes the order
 * of its sums, a norm's choice looks at neither its strides nor which of its operands are present.
 */
#include "plan/gpu/memo.h"
#include "plan/gpu/register.h"

enum {
  BLOCK_THREADS = 256,
  FEWEST_STEPS = 8, /* that are asked for */
  MOST_STEPS = 128, /* summed one after another */
  MOST_PARTS = 256,
  PARTIAL_TERMS = 16, /* the fewest elements behind a partial sum, to keep scratch small */
  NARROWEST_TILE = 8,
  WIDEST_TILE = 64,
  /* Of an operand. Past these, fewer instructions for each byte count for more. */
  MOST_WHOLE_ELEMENTS = 2 << 20,
  MOST_REDUCED_BYTES = 64 << 20,
  MOST_RAGGED_BYTES = 128 << 20,
  MOST_REALIGNED_BYTES = 24 << 20 /* ragged 16-bit rows, which a pipeline stores in whole vectors */
};

typedef struct chooser {
  const tt_gpu *gpu;
  const tt_job *job;
  int64_t elements; /* of a channel */
  tt_gpu_choice best;
  double best_time;
} chooser;

static void consider(chooser *c, tt_gpu_choice choice, int reducers, tt_register_launch launch) {
  const int64_t channels = c->job->outer * c->job->channels;
  choice.tile = (int)tt_min((int64_t)reducers * launch.reducer_channels, channels);
  launch.threads = (int)tt_round_up(
      (int64_t)choice.tile / launch.reducer_channels * launch.reducer_threads, TT_WARP);
  if (launch.threads <= TT_REGISTER_THREADS) {
    launch.blocks = tt_divide_up(channels, choice.tile) * choice.parts;
    const tt_register_terms terms = tt_gpu_register_terms(c->gpu, c->job, &choice, &launch);
    const tt_model model = TT_MODEL_BY_TRAVERSAL(c->gpu, c->job, registers, TT_REGISTER_TERMS);
    const double time = tt_predict(c->gpu, model, &terms, tt_gpu_knobs_of(choice));
    if (time < c->best_time) {
      c->best = choice;
      c->best_time = time;
    }
  }
}

static void consider_tiles(chooser *c, tt_gpu_choice choice, tt_register_launch launch) {
  const int filling = (int)tt_max(BLOCK_THREADS / launch.reducer_threads, 1);
  consider(c, choice, filling, launch);
  for (int channels = NARROWEST_TILE, tried = filling;
       c->job->traversal == TT_OUTER_REDUCTION && channels <= WIDEST_TILE; channels *= 2) {
    /* A tile that takes whole rows is contiguous. */
    const int64_t wanted = c->job->channels < 2 * (int64_t)channels ? c->job->channels : channels;
    const int reducers = (int)tt_divide_up(wanted, launch.reducer_channels);
    if (reducers > tried) {
      consider(c, choice, tried = reducers, launch);
    }
  }
}

static void consider_lanes(chooser *c, tt_gpu_choice choice) {
  const bool merges_groups = c->job->reduces && !choice.split;
  tt_register_launch launch = {.reducer_channels = merges_groups ? (int)c->job->group_size : 1,
                               .cluster = merges_groups ? (int)choice.parts : 1};
  const int64_t share = tt_divide_up(c->elements, choice.parts);
  for (int steps = FEWEST_STEPS; steps <= MOST_STEPS && choice.lanes != 1; steps *= 2) {
    const int64_t lanes = tt_gpu_reducer_threads(tt_divide_up(share, steps));
    const int64_t threads = tt_gpu_reducer_threads(launch.reducer_channels * lanes);
    launch.steps = (int)tt_divide_up(share, lanes);
    const bool fills_parts = (choice.parts - 1) * launch.steps * lanes < c->elements;
    if (threads <= TT_REGISTER_THREADS && fills_parts &&
        (launch.cluster == 1 || threads >= TT_WARP)) {
      choice.lanes = (int)lanes;
      launch.reducer_threads = (int)threads;
      consider_tiles(c, choice, launch);
    }
  }
}

static void consider_parts(chooser *c, bool split) {
  const tt_job *job = c->job;
  const bool merges_groups = job->reduces && !split;
  const int64_t groups = job->outer * job->channels / (merges_groups ? job->group_size : 1);
  const int64_t fewest_parts = split && job->group_size == 1 ? 2 : 1;
  for (int64_t parts = fewest_parts; parts <= (merges_groups ? c->gpu->max_cluster : MOST_PARTS);
       parts *= 2) {
    const bool posts = split || tt_gpu_register_collects(job, parts);
    const int64_t share = c->elements / parts;
    /* With reducers enough for every multiprocessor, parts serve only to shorten the longest
     * channels. */
    const bool is_busy = groups * parts > (int64_t)c->gpu->multiprocessors * 2 * WIDEST_TILE &&
                         share < TT_REGISTER_THREADS;
    if (share < (posts ? PARTIAL_TERMS : 1) || (parts > 1 && (is_busy || share < FEWEST_STEPS))) {
      return;
    }
    consider_lanes(c,
                   (tt_gpu_choice){
                       .method = TT_REGISTER, .split = split, .parts = parts, .bands = job->outer});
  }
}

static int64_t most_bytes(const tt_job *job) {
  const bool only_reads = tt_signature_of(job->form).outputs == 0;
  const int64_t bytes = tt_dtype_bytes(job->form.dtype);
  if (!tt_gpu_is_ragged(job)) {
    return only_reads ? MOST_REDUCED_BYTES : MOST_WHOLE_ELEMENTS * bytes;
  }
  return !only_reads && bytes == 2 && job->traversal == TT_INNER_REDUCTION ? MOST_REALIGNED_BYTES
                                                                           : MOST_RAGGED_BYTES;
}

static tt_gpu_choice search(const tt_gpu *gpu, const tt_job *job, int repeat) {
  (void)repeat;
  const tt_vector_terms terms = tt_gpu_vector_terms(gpu, job);
  const double to_beat = tt_predict(gpu, TT_MODEL_BY_TRAVERSAL(gpu, job, vectors, TT_VECTOR_TERMS),
                                    &terms, (tt_knobs){.without = TT_REGISTER + 1});
  chooser c = {
      .gpu = gpu, .job = job, .elements = job->segments * job->length, .best_time = to_beat};
  consider_parts(&c, false);
  if (job->reduces) {
    consider_parts(&c, true);
  }
  return c.best;
}

bool tt_gpu_choose_register(const tt_gpu *gpu, const tt_job *job, tt_gpu_choice *choice) {
  const bool is_norm = tt_is_norm(job->form.formula);
  if (!tt_gpu_may_use(gpu, job, TT_REGISTER) || job->is_shared || job->samples > 1 ||
      !(is_norm || ((job->reduces || tt_has_dparams(job)) && tt_gpu_is_regular(job)))) {
    return false;
  }
  if (job->traversal == TT_ROW_NORM) {
    return tt_gpu_choose_register_rows(gpu, job, choice);
  }
  if (tt_elements_of(job) * tt_dtype_bytes(job->form.dtype) > most_bytes(job)) {
    return false;
  }
  *choice = tt_gpu_memoised(search, gpu, job, 1);
  return choice->method == TT_REGISTER;
}
