/* Chooses the launch for inner and outer reductions in tiles. */
#include "plan/gpu/cache.h"
#include "plan/gpu/plan.h"

enum {
  MOST_INNER_STEPS = 64,  /* summed one after another, several elements each */
  MOST_OUTER_STEPS = 256, /* and one element each */
  RESIDENT_STEPS = 32,    /* past this, too little of a part stays on the chip to matter */
  FLOWING_STEPS = 8,      /* are all in flight at once */
  LONG_STEPS = 16,        /* in two flights */
  FEWEST_STEPS = 6,       /* repay the merges that a block ends with */
  FEWEST_CLUSTER_STEPS = 3,
  MOST_TILE_CHANNELS = 1024,   /* whose tables leave room for the pipeline */
  LEAST_LARGE_BYTES = 4 << 20, /* from which wide tiles and thin blocks are worth a search */
  WIDEST_BYTES = 2048,
  FEWEST_THREADS = 49 /* of a thin block */
};

typedef struct chooser {
  const tt_gpu *gpu;
  const tt_job *job;
  int repeat;
  int64_t depth;
  int64_t wave; /* blocks that run at once */
  bool has_two_sweeps, is_large;
  tt_gpu_choice best;
  double best_time;
} chooser;

static int64_t clamp(int64_t value, int64_t low, int64_t high) {
  return tt_max(low, tt_min(value, high));
}

/* The blocks that a group is cut into across its channels. */
static int64_t pieces_of(const chooser *c, tt_gpu_choice choice) {
  return tt_divide_up(c->job->group_size, choice.tile);
}

static int64_t spans_of(const chooser *c, tt_gpu_choice choice) {
  return c->job->outer * tt_divide_up(c->job->channels, tt_max(c->job->group_size, choice.tile));
}

static int64_t steps_of(const chooser *c, tt_gpu_choice choice) {
  return tt_divide_up(c->depth, choice.lanes * choice.parts);
}

static int64_t most_steps(const chooser *c) {
  return c->job->traversal == TT_INNER_REDUCTION ? MOST_INNER_STEPS : MOST_OUTER_STEPS;
}

/* At most `parts`, unless that would make runs too long, and with none empty. */
static tt_gpu_choice with_parts(const chooser *c, tt_gpu_choice choice, int64_t parts) {
  const int64_t all = tt_divide_up(c->depth, choice.lanes);
  choice.parts = tt_divide_up(all, tt_min(tt_divide_up(all, tt_max(parts, 1)), most_steps(c)));
  return choice;
}

/* A multiple of the group if that is at most `most`, and otherwise an even piece of it. */
static int tile_within(const chooser *c, int64_t most) {
  const int64_t group_size = c->job->group_size;
  return (int)(group_size <= most ? tt_min(most / group_size * group_size, c->job->channels)
                                  : tt_divide_up(group_size, tt_divide_up(group_size, most)));
}

/* ---- Rows ---- */

/* About `group_blocks` blocks share a group's channels first, which leaves fewer partial gradients.
 */
static tt_gpu_choice inner_for(const chooser *c, int64_t group_blocks, int64_t steps) {
  const int64_t fewest = tt_min(tt_power_of_two_up(c->depth), 4);
  const int64_t channels =
      tt_divide_up(c->job->group_size, tt_min(group_blocks, c->job->group_size));
  const int64_t lanes = tt_min(tt_power_of_two_down(TT_TILE_THREADS / channels),
                               tt_power_of_two_up(tt_divide_up(c->depth, steps)));
  tt_gpu_choice choice = {.lanes = (int)tt_max(lanes, fewest)};
  choice.tile = tile_within(c, group_blocks > 1 ? tt_min(channels, TT_TILE_THREADS / choice.lanes)
                                                : TT_TILE_THREADS / choice.lanes);
  return with_parts(c, choice, group_blocks / pieces_of(c, choice));
}

/* For a job that keeps nothing on the chip. */
static tt_gpu_choice stream_inner(const chooser *c) {
  const tt_job *job = c->job;
  const int64_t groups = job->outer * (job->channels / job->group_size);
  const int64_t block_steps = tt_divide_up(job->group_size * c->depth, TT_TILE_THREADS);
  const int64_t filling = tt_divide_up(groups * block_steps, c->wave);
  /* A job too small to fill the card is bound by the length of a thread's walk. */
  const int haste = !c->has_two_sweeps && filling <= FLOWING_STEPS / 2 ? 2 : 1;
  if (job->reduces && !c->has_two_sweeps) {
    const int64_t wanted = LONG_STEPS / haste;
    const int64_t group_blocks = tt_min(tt_divide_up(block_steps, wanted), c->gpu->max_cluster);
    const tt_gpu_choice whole = inner_for(c, group_blocks, wanted);
    const int64_t cluster = whole.parts * pieces_of(c, whole);
    const bool is_busy = spans_of(c, whole) * cluster >= c->gpu->multiprocessors;
    /* A cluster saves only a launch, and leaves multiprocessors idle. */
    if ((cluster <= 2 || filling <= LONG_STEPS) && cluster <= c->gpu->max_cluster &&
        steps_of(c, whole) <= (is_busy ? MOST_INNER_STEPS : LONG_STEPS)) {
      return whole;
    }
  }
  const int64_t steps = clamp(filling, FLOWING_STEPS / haste,
                              c->has_two_sweeps ? RESIDENT_STEPS
                              : job->reduces    ? LONG_STEPS
                                                : FLOWING_STEPS);
  tt_gpu_choice choice = inner_for(c, tt_divide_up(block_steps, steps), steps);
  choice.split = job->reduces;
  return choice;
}

/* ---- Columns ---- */

static int64_t row_bytes(const chooser *c) {
  return c->job->channels * tt_dtype_bytes(c->job->form.dtype);
}

/* Where rows are not whole sectors of the cache, neighbouring tiles each move part of one. So those
 * are few. */
static bool splits_sectors(const chooser *c) {
  return c->job->block_gap == 0 && row_bytes(c) % TT_SECTOR_BYTES != 0;
}

/* As many tiles, but as equally wide as they can be without splitting more lines or sectors. */
static int evened(const chooser *c, int tile, int64_t quantum) {
  const int bytes = tt_dtype_bytes(c->job->form.dtype);
  const int64_t edges = row_bytes(c) | (int64_t)tile * bytes | TT_LINE_BYTES;
  const int64_t whole = edges % TT_LINE_BYTES == 0     ? TT_LINE_BYTES
                        : edges % TT_SECTOR_BYTES == 0 ? TT_SECTOR_BYTES
                                                       : bytes;
  while (quantum * bytes % whole != 0) {
    quantum *= 2;
  }
  const int64_t even = tt_divide_up(c->job->channels, tt_divide_up(c->job->channels, tile));
  return (int)tt_min(tt_round_up(even, quantum), tile);
}

/* A tile of whole groups and whole vectors if one is small enough, and about `bytes` wide. */
static tt_gpu_choice outer_for(const chooser *c, int bytes) {
  const int64_t vector = tt_vector_elements(c->job->form.dtype), group_size = c->job->group_size;
  const int64_t most = tt_min(MOST_TILE_CHANNELS, TT_TILE_THREADS * vector);
  const int64_t lanes = tt_divide_up(c->depth, 2); /* where these are few, width fills the block */
  const int64_t wanted =
      tt_min(tt_max(bytes / TT_VECTOR_BYTES, TT_TILE_THREADS / lanes) * vector, most);
  const int64_t aligned = group_size * vector / tt_min(vector, group_size & -group_size);
  tt_gpu_choice choice = {.parts = 1};
  const int64_t quantum = aligned <= most ? aligned : group_size,
                rounded = tt_round_up(wanted, quantum);
  choice.tile = (int)(quantum > most ? wanted
                                     : tt_min(rounded <= most ? rounded : rounded - quantum,
                                              c->job->channels));
  if (c->job->block_gap == 0 && quantum <= most) {
    choice.tile = evened(c, choice.tile, quantum);
  }
  choice.lanes = (int)clamp(TT_TILE_THREADS / tt_divide_up(choice.tile, vector), 1, lanes);
  return choice;
}

static int widest_bytes(const chooser *c) {
  return c->job->block_gap != 0 ? TT_BLOCK_CHANNELS : splits_sectors(c) ? 1024 : 256;
}

/* In as many parts as make whole waves of blocks. */
static tt_gpu_choice in_waves(const chooser *c, tt_gpu_choice choice, int64_t wave) {
  const int64_t all = tt_divide_up(c->depth, choice.lanes);
  const int64_t blocks = spans_of(c, choice) * pieces_of(c, choice);
  const int64_t waves = tt_divide_up(blocks * all, wave * MOST_OUTER_STEPS);
  choice.split = c->job->reduces;
  return with_parts(c, choice, tt_min(waves * wave / blocks, all / FEWEST_STEPS));
}

static tt_gpu_choice stream_outer(const chooser *c) {
  const int64_t two_each = 2 * (int64_t)c->gpu->multiprocessors;
  return in_waves(c, outer_for(c, widest_bytes(c)),
                  c->has_two_sweeps ? c->wave : tt_min(c->wave, two_each));
}

/* ---- Both ---- */

/* Tiny groups of many samples share a block, or their partial gradients would rival the input. */
static int64_t bands_of(const chooser *c, tt_gpu_choice choice) {
  const tt_job *job = c->job;
  for (int i = 0; i < TT_MAX_DPARAMS; i++) {
    if (job->dparam[i].to.data && job->dparam[i].to.outer_stride != 0) {
      return job->outer;
    }
  }
  const int64_t terms = job->segments * job->length / choice.parts;
  const int64_t band_blocks =
      spans_of(c, choice) / job->outer * pieces_of(c, choice) * choice.parts;
  return clamp(tt_divide_up(2 * c->wave, band_blocks),
               tt_divide_up(job->outer, tt_divide_up(32, tt_max(terms, 1))), job->outer);
}

/* With the smallest pipeline that streams, and if even that does not fit, with fewer threads. */
static tt_gpu_choice with_least_slots(const chooser *c, tt_gpu_choice choice, int *resident) {
  choice.slots = (int)tt_min(steps_of(c, choice), tt_gpu_stages(c->job->form));
  choice.bands = bands_of(c, choice);
  const tt_gpu_plan plan = tt_gpu_lay_out(c->job, c->repeat, choice);
  *resident = tt_gpu_resident_blocks(c->gpu, c->job, &plan);
  if (*resident > 0) {
    return choice;
  }
  const tt_gpu_choice thinner = {
      .split = c->job->reduces,
      .tile = choice.lanes > 1
                  ? choice.tile
                  : tile_within(
                        c, tt_round_up(choice.tile / 2, tt_vector_elements(c->job->form.dtype))),
      .lanes = (choice.lanes + 1) / 2};
  return with_least_slots(c, with_parts(c, thinner, choice.parts), resident);
}

static tt_tile_launch launch_of(const chooser *c, tt_gpu_choice choice) {
  const int64_t group_blocks = choice.parts * pieces_of(c, choice),
                cluster = choice.split ? 1 : group_blocks;
  const int64_t usable = tt_max(c->gpu->clustered_multiprocessors[cluster], 1);
  const int64_t channels =
      c->job->traversal == TT_INNER_REDUCTION ? 1 : tt_vector_elements(c->job->form.dtype);
  return (tt_tile_launch){.choice = choice,
                          .threads = (int)tt_divide_up(choice.tile, channels) * choice.lanes,
                          .inputs = tt_present_inputs(c->job),
                          .steps = (int)steps_of(c, choice),
                          .cluster = (int)cluster,
                          .group_blocks = group_blocks,
                          .blocks_each = tt_divide_up(spans_of(c, choice) * group_blocks, usable)};
}

static void consider(chooser *c, const tt_tile_launch *launch) {
  const tt_tile_terms terms = tt_gpu_tile_terms(c->gpu, c->job, launch);
  const tt_model model = TT_MODEL_BY_TRAVERSAL(c->gpu, c->job, tiles, TT_TILE_TERMS);
  const double time = tt_predict(c->gpu, model, &terms, tt_gpu_knobs_of(launch->choice));
  if (time <= c->best_time) { /* of equals, the later keeps more on the chip */
    c->best = launch->choice;
    c->best_time = time;
  }
}

static void consider_splits(chooser *c, tt_gpu_choice choice) {
  int most_resident = 0;
  tt_tile_launch launch = launch_of(c, with_least_slots(c, choice, &most_resident));
  launch.resident = (int)tt_min(most_resident, launch.blocks_each);
  consider(c, &launch);
  if (c->has_two_sweeps) {
    launch.choice.split = TT_TWO_LAUNCHES;
    consider(c, &launch);
  }
}

/* Tries one launch of blocks of this shape, in clusters of each size. Fewer blocks on a
 * multiprocessor have room to keep more of their parts. */
static void consider_clusters(chooser *c, tt_gpu_choice choice) {
  static const int PARTS[] = {1, 2, 3, 4, 6, 8, 16};
  const int64_t pieces = pieces_of(c, choice), all = tt_divide_up(c->depth, choice.lanes);
  const int64_t most_parts = c->gpu->max_cluster / pieces;
  if (all > most_parts * most_steps(c)) {
    return;
  }
  choice.parts = most_parts;
  choice.bands = 1;
  const tt_gpu_plan bare = tt_gpu_lay_out(c->job, c->repeat, choice);
  const int most_resident = tt_gpu_resident_blocks(c->gpu, c->job, &bare);
  for (size_t i = 0; i < sizeof PARTS / sizeof *PARTS && PARTS[i] <= most_parts; i++) {
    const int64_t steps = tt_divide_up(all, PARTS[i]);
    if (steps > most_steps(c) || (i > 0 && steps < FEWEST_CLUSTER_STEPS) ||
        (PARTS[i] - 1) * steps >= all) {
      continue;
    }
    choice.parts = PARTS[i];
    tt_tile_launch launch = launch_of(c, choice);
    const int least = (int)tt_min(steps, tt_gpu_stages(c->job->form));
    const int wanted = c->has_two_sweeps ? (int)steps : least;
    launch.resident = (int)tt_min(most_resident, launch.blocks_each);
    for (; launch.resident > 0 && launch.choice.slots < wanted; launch.resident--) {
      const int room = c->gpu->shared_bytes / launch.resident - TT_BLOCK_RESERVED_BYTES;
      launch.choice.slots = (int)tt_min(wanted, (room - bare.shared_bytes) / bare.slot_bytes);
      if (launch.choice.slots >= least) {
        consider(c, &launch);
      }
    }
  }
}

static void consider_columns(chooser *c) {
  const int64_t vector = tt_vector_elements(c->job->form.dtype);
  const bool widens = c->is_large && c->job->block_gap == 0;
  for (int bytes = widens ? WIDEST_BYTES : widest_bytes(c), tried = 0; bytes >= TT_SECTOR_BYTES;
       bytes /= 2) {
    tt_gpu_choice choice = outer_for(c, bytes);
    if (choice.tile == tried) {
      continue;
    }
    tried = choice.tile;
    if (widens && bytes >= TT_LINE_BYTES) {
      consider_splits(c, in_waves(c, choice, c->wave));
      if (c->has_two_sweeps && c->wave > c->gpu->multiprocessors) {
        consider_splits(c, in_waves(c, choice, c->gpu->multiprocessors));
      }
    }
    /* A thinner block has less to merge, and the card more blocks to share out. */
    do {
      consider_clusters(c, choice);
      choice.lanes /= 2;
    } while (widens && !c->has_two_sweeps &&
             choice.lanes * tt_divide_up(choice.tile, vector) >= FEWEST_THREADS);
  }
}

static void consider_rows(chooser *c) {
  const int64_t groups = c->job->outer * (c->job->channels / c->job->group_size);
  if (c->is_large && groups * 2 <= c->wave) {
    tt_gpu_choice one_wave = inner_for(c, c->wave / groups, RESIDENT_STEPS);
    one_wave.split = TT_THREE_LAUNCHES;
    consider_splits(c, one_wave);
  }
  const int64_t fewest = tt_min(tt_power_of_two_up(c->depth), 4);
  const int64_t most = clamp(tt_power_of_two_down(c->depth / 2), fewest, TT_TILE_THREADS);
  for (int lanes = (int)most; lanes >= fewest; lanes /= 2) {
    consider_clusters(
        c, (tt_gpu_choice){.tile = tile_within(c, TT_TILE_THREADS / lanes), .lanes = lanes});
  }
}

tt_gpu_choice tt_gpu_choose_tiles(const tt_gpu *gpu, const tt_job *job, int repeat) {
  const int resident = tt_gpu_resident_threads(job->form, job->traversal) / TT_TILE_THREADS;
  chooser c = {.gpu = gpu,
               .job = job,
               .repeat = repeat,
               .depth = tt_gpu_depth(job),
               .wave = (int64_t)gpu->multiprocessors * resident,
               .is_large =
                   tt_elements_of(job) * tt_dtype_bytes(job->form.dtype) >= LEAST_LARGE_BYTES,
               .has_two_sweeps = job->reduces && tt_signature_of(job->form).outputs > 0};
  const bool is_inner = job->traversal == TT_INNER_REDUCTION;
  const tt_gpu_choice streaming = is_inner ? stream_inner(&c) : stream_outer(&c);
  if (job->is_shared || (is_inner ? !c.has_two_sweeps : !job->reduces)) {
    return with_least_slots(&c, streaming, &(int){0});
  }
  c.best_time = INFINITY;
  consider_splits(&c, streaming);
  (is_inner ? consider_rows : consider_columns)(&c);
  c.best.bands = bands_of(&c, c.best);
  return c.best;
}
