/* Chooses the launch for rows and columns in tiles. The numbers come from sweeps on an H100. */
#include "plan/gpu/plan.h"

enum {
  MOST_ROW_STEPS = 64,     /* summed one after another, several elements each */
  MOST_COLUMN_STEPS = 256, /* and one element each */
  RESIDENT_STEPS = 32,     /* past this, too little of a part stays on the chip to matter */
  FLOWING_STEPS = 8,       /* are all in flight at once */
  LONG_STEPS = 16,         /* in two flights */
  FEWEST_STEPS = 6,        /* repay the merges that a block ends with */
  FEWEST_CLUSTER_STEPS = 3,
  MOST_TILE_CELLS = 1024 /* whose tables leave room for the ring */
};

typedef struct chooser {
  const tt_gpu *gpu;
  const tt_job *job;
  int repeat;
  int64_t depth;
  int64_t wave; /* blocks that run at once */
  bool has_two_sweeps;
  tt_gpu_choice best;
  double best_time;
} chooser;

static int64_t clamp(int64_t value, int64_t low, int64_t high) {
  return tt_max(low, tt_min(value, high));
}

/* The blocks that a unit is cut into across its cells. */
static int64_t pieces_of(const chooser *c, tt_gpu_choice choice) {
  return tt_divide_up(c->job->group, choice.tile);
}

static int64_t teams_of(const chooser *c, tt_gpu_choice choice) {
  return c->job->outer * tt_divide_up(c->job->cells, tt_max(c->job->group, choice.tile));
}

static int64_t steps_of(const chooser *c, tt_gpu_choice choice) {
  return tt_divide_up(c->depth, choice.lanes * choice.parts);
}

static int64_t most_steps(const chooser *c) {
  return c->job->traversal == TT_ROWS ? MOST_ROW_STEPS : MOST_COLUMN_STEPS;
}

/* At most `parts`, unless that would make runs too long, and with none empty. */
static tt_gpu_choice with_parts(const chooser *c, tt_gpu_choice choice, int64_t parts) {
  const int64_t all = tt_divide_up(c->depth, choice.lanes);
  choice.parts = tt_divide_up(all, tt_min(tt_divide_up(all, tt_max(parts, 1)), most_steps(c)));
  return choice;
}

/* A multiple of the group if that is at most `most`, and otherwise an even piece of it. */
static int tile_within(const chooser *c, int64_t most) {
  const int64_t group = c->job->group;
  return (int)(group <= most ? tt_min(most / group * group, c->job->cells)
                             : tt_divide_up(group, tt_divide_up(group, most)));
}

/* ---- Rows ---- */

/* A team of about `team` blocks shares a unit's cells first, which leaves fewer partial totals. */
static tt_gpu_choice rows_for(const chooser *c, int64_t team, int64_t steps) {
  const int64_t fewest = tt_min(tt_power_of_two_up(c->depth), 4);
  const int64_t cells = tt_divide_up(c->job->group, tt_min(team, c->job->group));
  const int64_t lanes = tt_min(tt_power_of_two_down(TT_TILE_THREADS / cells),
                               tt_power_of_two_up(tt_divide_up(c->depth, steps)));
  tt_gpu_choice choice = {.lanes = (int)tt_max(lanes, fewest)};
  choice.tile = tile_within(c, team > 1 ? tt_min(cells, TT_TILE_THREADS / choice.lanes)
                                        : TT_TILE_THREADS / choice.lanes);
  return with_parts(c, choice, team / pieces_of(c, choice));
}

/* For a job that keeps nothing on the chip. */
static tt_gpu_choice stream_rows(const chooser *c) {
  const tt_job *job = c->job;
  const int64_t units = job->outer * (job->cells / job->group);
  const int64_t block_steps = tt_divide_up(job->group * c->depth, TT_TILE_THREADS);
  const int64_t filling = tt_divide_up(units * block_steps, c->wave);
  /* A job too small to fill the card is bound by the length of a thread's walk. */
  const int haste = !c->has_two_sweeps && filling <= FLOWING_STEPS / 2 ? 2 : 1;
  if (job->gathers && !c->has_two_sweeps) {
    const int64_t wanted = LONG_STEPS / haste;
    const int64_t team = tt_min(tt_divide_up(block_steps, wanted), c->gpu->max_cluster);
    const tt_gpu_choice whole = rows_for(c, team, wanted);
    const int64_t cluster = whole.parts * pieces_of(c, whole);
    const bool is_busy = teams_of(c, whole) * cluster >= c->gpu->multiprocessors;
    /* A cluster saves only a launch, and leaves multiprocessors idle. */
    if ((cluster <= 2 || filling <= LONG_STEPS) && cluster <= c->gpu->max_cluster &&
        steps_of(c, whole) <= (is_busy ? MOST_ROW_STEPS : LONG_STEPS)) {
      return whole;
    }
  }
  const int64_t steps = clamp(filling, FLOWING_STEPS / haste,
                              c->has_two_sweeps ? RESIDENT_STEPS
                              : job->gathers    ? LONG_STEPS
                                                : FLOWING_STEPS);
  tt_gpu_choice choice = rows_for(c, tt_divide_up(block_steps, steps), steps);
  choice.split = job->gathers;
  return choice;
}

/* ---- Columns ---- */

/* Where rows are not whole sectors of the cache, neighbouring tiles each move part of one. So those
 * are few, and equally wide. */
static bool splits_sectors(const chooser *c) {
  return c->job->block_gap == 0 && c->job->cells * tt_dtype_bytes(c->job->form.dtype) % 32 != 0;
}

/* A tile of whole units and whole chunks if one is small enough, and about `bytes` wide. */
static tt_gpu_choice columns_for(const chooser *c, int bytes) {
  const int64_t chunk = tt_chunk_elements(c->job->form.dtype), group = c->job->group;
  const int64_t most = tt_min(MOST_TILE_CELLS, TT_TILE_THREADS * chunk);
  const int64_t lanes = tt_divide_up(c->depth, 2); /* where these are few, width fills the block */
  const int64_t wanted =
      tt_min(tt_max(bytes / TT_CHUNK_BYTES, TT_TILE_THREADS / lanes) * chunk, most);
  const int64_t tidy = group * chunk / tt_min(chunk, group & -group);
  tt_gpu_choice choice = {.parts = 1};
  const int64_t quantum = tidy <= most ? tidy : group, rounded = tt_round_up(wanted, quantum);
  choice.tile =
      (int)(quantum > most ? wanted
                           : tt_min(rounded <= most ? rounded : rounded - quantum, c->job->cells));
  if (splits_sectors(c) && quantum <= most) {
    const int64_t even = tt_divide_up(c->job->cells, tt_divide_up(c->job->cells, choice.tile));
    choice.tile = (int)tt_min(tt_round_up(even, quantum), c->job->cells);
  }
  choice.lanes = (int)clamp(TT_TILE_THREADS / tt_divide_up(choice.tile, chunk), 1, lanes);
  return choice;
}

static int widest_bytes(const chooser *c) {
  return c->job->block_gap != 0 ? TT_BLOCK_CELLS : splits_sectors(c) ? 1024 : 256;
}

static tt_gpu_choice stream_columns(const chooser *c) {
  tt_gpu_choice choice = columns_for(c, widest_bytes(c));
  const int64_t all = steps_of(c, choice), blocks = teams_of(c, choice) * pieces_of(c, choice);
  const int64_t wave =
      c->has_two_sweeps ? c->wave : tt_min(c->wave, 2 * (int64_t)c->gpu->multiprocessors);
  const int64_t waves = tt_divide_up(blocks * all, wave * MOST_COLUMN_STEPS);
  choice.split = c->job->gathers;
  return with_parts(c, choice, tt_min(waves * wave / blocks, all / FEWEST_STEPS));
}

/* ---- Both ---- */

/* Tiny units of many samples share a block, or their partial totals would rival the input. */
static int64_t bands_of(const chooser *c, tt_gpu_choice choice) {
  const tt_job *job = c->job;
  for (int i = 0; i < TT_MAX_TOTALS; i++) {
    if (job->total[i].to.data && job->total[i].to.outer_stride != 0) {
      return job->outer;
    }
  }
  const int64_t terms = job->segments * job->length / choice.parts;
  const int64_t band_blocks =
      teams_of(c, choice) / job->outer * pieces_of(c, choice) * choice.parts;
  return clamp(tt_divide_up(2 * c->wave, band_blocks),
               tt_divide_up(job->outer, tt_divide_up(32, tt_max(terms, 1))), job->outer);
}

/* With the smallest ring that streams, and if even that does not fit, with fewer threads. */
static tt_gpu_choice with_least_slots(const chooser *c, tt_gpu_choice choice, int *resident) {
  choice.slots = (int)tt_min(steps_of(c, choice), tt_gpu_flight(c->job->form));
  choice.bands = bands_of(c, choice);
  const tt_gpu_plan plan = tt_gpu_lay_out(c->job, c->repeat, choice);
  *resident = tt_gpu_resident_blocks(c->gpu, c->job, &plan);
  if (*resident > 0) {
    return choice;
  }
  const tt_gpu_choice thinner = {.split = c->job->gathers,
                                 .tile = choice.lanes > 1 ? choice.tile
                                                          : tile_within(c, choice.tile / 2),
                                 .lanes = (choice.lanes + 1) / 2};
  return with_least_slots(c, with_parts(c, thinner, choice.parts), resident);
}

static tt_tile_launch launch_of(const chooser *c, tt_gpu_choice choice) {
  const int64_t team = choice.parts * pieces_of(c, choice), cluster = choice.split ? 1 : team;
  const int64_t usable = tt_max(c->gpu->clustered_multiprocessors[cluster], 1);
  return (tt_tile_launch){.choice = choice,
                          .inputs = tt_present_inputs(c->job),
                          .steps = (int)steps_of(c, choice),
                          .cluster = (int)cluster,
                          .blocks_each = tt_divide_up(teams_of(c, choice) * team, usable)};
}

static void consider(chooser *c, const tt_tile_launch *launch) {
  const double time = tt_gpu_tile_time(c->job, launch);
  if (time <= c->best_time) { /* of equals, the later keeps more on the chip */
    c->best = launch->choice;
    c->best_time = time;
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
    const int least = (int)tt_min(steps, tt_gpu_flight(c->job->form));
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

static void consider_shapes(chooser *c) {
  if (c->job->traversal == TT_COLUMNS) {
    for (int bytes = widest_bytes(c), tried = 0; bytes >= 32; bytes /= 2) {
      const tt_gpu_choice choice = columns_for(c, bytes);
      if (choice.tile != tried) {
        consider_clusters(c, choice);
      }
      tried = choice.tile;
    }
    return;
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
               .has_two_sweeps = job->gathers && tt_signature_of(job->form).outputs > 0};
  const bool is_rows = job->traversal == TT_ROWS;
  int streaming_blocks = 0;
  c.best = with_least_slots(&c, is_rows ? stream_rows(&c) : stream_columns(&c), &streaming_blocks);
  if (job->is_shared || (is_rows ? !c.has_two_sweeps : !job->gathers)) {
    return c.best;
  }
  tt_tile_launch streaming = launch_of(&c, c.best);
  streaming.resident = streaming_blocks;
  c.best_time = tt_gpu_tile_time(job, &streaming);
  consider_shapes(&c);
  c.best.bands = bands_of(&c, c.best);
  return c.best;
}
