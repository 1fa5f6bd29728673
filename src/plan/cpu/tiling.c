#include "plan/cpu/tiling.h"

#include "plan/cpu/axes.h"

enum {
  L1_BYTES = 16 << 10,   /* inputs that stay in L1 beside the tables and the outputs */
  L2_BYTES = 128 << 10,  /* inputs that stay in L2 beside the outputs and the next tile */
  L3_BYTES = 2 << 20,    /* and in a core's share of L3 */
  MANY_TASKS = 128,      /* enough to spread evenly over any common number of threads */
  ENOUGH_TASKS = 32,     /* with this many, cutting tiles up is not worth a trip out of cache */
  PART_RUNS = 64,        /* the most states that merge one after another, and tiles to a band */
  RUN_STRETCHES = 8,     /* that a run of an inner reduction adds up in registers */
  PARTIAL_TERMS = 32,    /* the fewest elements behind a partial gradient, to keep scratch small */
  PACKED_ROWS = 16,      /* rows that repay the packing of their parameters */
  RUN_ELEMENTS = 4096,   /* elements that repay the closing of a run */
  TILE_ELEMENTS = 32768, /* and the finalizing of a tile */
  STREAM_ELEMENTS = 65536, /* contiguous elements that keep memory busy in a single sweep */
  NARROWEST_BYTES = 256,   /* of a tile of columns */
  POSITION_QUANTUM = 64    /* whole vectors and cache lines in any type */
};

/* The most additions in a run of an outer reduction, where one lane alone sums a slot. Terms with
 * the same low bits all round the same way, so the error grows in proportion to this. */
enum { COLUMN_STEPS = TT_RUN_STEPS / 4 };

enum { COLUMN_PART_ELEMENTS = 8 * TT_TASK_ELEMENTS };

enum { BLOCK_ELEMENTS = 2048 }; /* that repay the call of a sweep */

/* The job with a row norm seen as rows of one channel, and short rows as columns. */
typedef struct shape {
  int64_t channels, group_size, length;
  int64_t lanes, slots; /* in a vector; in a table */
  int64_t element_bytes, real_bytes;
  int64_t group_bytes; /* of all the inputs */
  int64_t tasks;       /* as many as the job is worth */
  int64_t task_elements;
  bool sweeps_twice, only_reads;
  bool is_dense;   /* it has no table but its parameters */
  bool adds_up;    /* it reduces, or has a parameter gradient */
  bool sums_outer; /* some parameter gradient does */
  /* In an outer reduction: */
  int64_t adjoining;  /* segments that follow each other in memory */
  bool interleaves;   /* outer indices lie between segments */
  int64_t least_rows; /* to a run, if a row is in planes that lie nearer than the next row; or 0 */
} shape;

static int64_t clamp(int64_t value, int64_t low, int64_t high) {
  return tt_min(tt_max(value, low), high);
}

/* The fewest copies of `size` that make a multiple of `power`, a power of two. */
static int64_t copies_to_fill(int64_t size, int64_t power) {
  return power / tt_min(power, size & -size);
}

static int64_t round_down(int64_t value, int64_t quantum) { return value / quantum * quantum; }

tt_cut tt_cut_evenly(int64_t extent, int64_t most, int64_t quantum) {
  if (extent <= most) {
    return (tt_cut){extent, extent, 1};
  }
  while (quantum > most) {
    quantum /= 2;
  }
  const int64_t count = tt_divide_up(extent, round_down(most, quantum));
  const int64_t step = tt_round_up(tt_divide_up(extent, count), quantum);
  return (tt_cut){extent, step, tt_divide_up(extent, step)};
}

static tt_cut cut_by(int64_t extent, int64_t step) {
  return step >= extent ? (tt_cut){extent, extent, 1}
                        : (tt_cut){extent, step, tt_divide_up(extent, step)};
}

/* Short rows lie far apart from one segment to the next, and are seldom whole cache lines. So a
 * tile takes up to a page of each segment, as far as that leaves enough tiles. A dense job can
 * instead be cut into parts, which cost it nothing. */
static int64_t wider_slots(const tt_job *job, const shape *s) {
  const int64_t share = job->outer * job->channels * job->length / (s->is_dense ? 1 : ENOUGH_TASKS);
  return tt_max(s->slots, tt_min(share, TT_WIDE_SLOT_BYTES / s->real_bytes));
}

static bool rows_adjoin(const tt_job *job) {
  bool adjoin = true;
  for (int i = 0; i < TT_OPERANDS; i++) {
    const tt_operand *each = tt_operand_at(job, i);
    adjoin &= !each->data || (each->channel_stride == job->length && !each->is_splat);
  }
  return adjoin;
}

static shape choose_traversal(const tt_job *job, int lanes, tt_tiling *tiling) {
  shape s = {.channels = job->channels,
             .group_size = job->group_size,
             .length = job->length,
             .lanes = lanes,
             .adds_up = job->reduces};
  s.element_bytes = tt_dtype_bytes(job->form.dtype);
  s.real_bytes = tt_dtype_bytes(tt_cpu_compute_dtype(job->form));
  s.only_reads = tt_signature_of(job->form).outputs == 0;

  int64_t inputs = 0;
  for (int i = 0; i < TT_MAX_INPUTS; i++) {
    inputs += job->input[i].data != NULL;
  }
  for (int i = 0; i < TT_MAX_OUTPUTS; i++) {
    tiling->applies |= job->output[i].data != NULL;
  }
  for (int i = 0; i < TT_MAX_DPARAMS; i++) {
    tiling->applies |= job->dparam[i].to.data != NULL;
    s.adds_up |= job->dparam[i].to.data != NULL;
    s.sums_outer |= job->dparam[i].to.data != NULL && tt_sums_bands(job, i);
  }

  /* The more of each row that a tile of columns takes, the better it streams. */
  s.is_dense = !s.adds_up && tt_signature_of(job->form).coefficients == 0;
  const int64_t column_bytes = s.is_dense ? TT_PACK_BYTES : TT_WIDE_SLOT_BYTES;
  s.slots = (job->traversal == TT_OUTER_REDUCTION ? column_bytes : TT_SLOT_BYTES) / s.real_bytes;

  tiling->traversal = job->traversal;
  tiling->channel_slots = 1;
  /* Columns spare a row the adding up of its lanes, and in a reduction cost it the streaming of
   * its neighbours. With no sum, they spare it only its tail. */
  const int64_t longest_short_row = s.only_reads ? 6 * s.lanes : s.adds_up ? s.slots : 3 * s.lanes;
  if (job->traversal == TT_ROW_NORM) {
    s.length = job->channels;
    s.channels = s.group_size = 1;
  } else if ((s.length <= longest_short_row && job->segments >= clamp(s.length, 4, 16)) ||
             (s.is_dense && s.length < s.lanes && rows_adjoin(job))) {
    tiling->traversal = TT_OUTER_REDUCTION;
    tiling->channel_slots = s.length;
    s.length = 1;
    s.slots = wider_slots(job, &s);
  }

  const int64_t channel_elements = job->segments * job->length;
  s.group_bytes = job->group_size * channel_elements * s.element_bytes * tt_max(inputs, 1);
  s.sweeps_twice = job->reduces && tiling->applies && !job->is_shared;
  const unsigned dparams = tt_present_operands(job) & TT_EVERY(TT_DPARAM);
  tiling->sums_are_dparams = s.sweeps_twice && tiling->traversal == TT_OUTER_REDUCTION &&
                             !(dparams & ~tt_signature_of(job->form).summed);
  /* A task that only streams is over so soon that, with enough of them, larger ones pay. */
  const int64_t worth = tt_elements_of(job) / TT_TASK_ELEMENTS;
  const bool is_light = (s.only_reads || s.is_dense) && worth > ENOUGH_TASKS;
  s.tasks = clamp(is_light ? tt_max(worth / 4, ENOUGH_TASKS) : worth, 1, MANY_TASKS);
  s.task_elements = tt_elements_of(job) / s.tasks;
  return s;
}

/* A norm's order of sums must not depend on its strides, so its columns count as tidy. */
static void inspect_columns(const tt_job *job, const tt_tiling *tiling, shape *s) {
  s->adjoining = job->segments;
  if (tiling->traversal != TT_OUTER_REDUCTION || tt_is_norm(job->form.formula) ||
      tt_elements_of(job) < RUN_ELEMENTS) {
    return;
  }
  tt_layout layout;
  tt_layout_of(job, tiling, &layout);
  const tt_axes *slots = &layout.slots, *rows = &layout.segments;
  s->adjoining = layout.layers_touch ? rows->extents[0] : 1;
  for (int i = 0; i < TT_OPERANDS; i++) {
    s->interleaves |= rows->strides[rows->rank - 1][i] > slots->strides[slots->rank > 1][i];
    if (slots->rank > 1 && rows->strides[0][i] > slots->strides[1][i]) {
      s->least_rows =
          tt_divide_up(BLOCK_ELEMENTS, tt_min(slots->extents[0] * slots->extents[1], s->slots));
    }
  }
}

/* Enough layers to fill a few vectors. */
static int64_t layers_of(const shape *s, const tt_tiling *tiling) {
  const int64_t width = s->channels * tiling->channel_slots;
  const int64_t most = tt_min(s->slots, TT_WIDE_SLOT_BYTES / s->real_bytes);
  if (tiling->traversal != TT_OUTER_REDUCTION || s->adjoining < TT_RUN_STEPS / 2 ||
      2 * width > most) {
    return 1;
  }
  const int64_t layers = tt_max((s->is_dense ? most / 2 : 8 * s->lanes) / width, 1);
  const int64_t whole = tt_round_up(layers, copies_to_fill(width, s->lanes));
  return whole * width <= most ? whole : layers;
}

/* A group that stays in cache has room for few others, and some jobs have few. Each run would then
 * have only a row or two. */
static bool stacks_segments(const tt_job *job, const shape *s, tt_traversal traversal) {
  const bool has_few_rows =
      s->sweeps_twice ||
      (s->is_dense ? s->channels == 1 : job->outer * s->channels * s->length < RUN_ELEMENTS / 2);
  return traversal == TT_INNER_REDUCTION && has_few_rows && s->group_size == 1 &&
         job->segments >= TT_MOST_ABREAST && s->length <= TT_RUN_STEPS * s->lanes &&
         job->segments * s->length >= RUN_ELEMENTS;
}

/* A gradient pass keeps more for each position, and so outgrows L1 sooner. */
static bool is_whole_row(const tt_job *job, const shape *s) {
  const int64_t most =
      tt_signature_of(job->form).dparams > 0 ? TT_PACK_BYTES * 3 / 4 : TT_PACK_BYTES;
  return s->length * s->real_bytes <= most;
}

static int64_t tile_groups(const tt_job *job, const shape *s, tt_traversal traversal) {
  const int64_t in_l1 = L1_BYTES / s->group_bytes, in_l2 = L2_BYTES / s->group_bytes;
  const int64_t per_outer = s->channels / s->group_size, share = job->outer * per_outer / s->tasks;
  switch (traversal) {
  case TT_OUTER_REDUCTION: {
    /* A narrow tile reaches only a few of the cache's sets. But in a small job, that costs less
     * than the further phases that parts would need. */
    const int64_t even = job->outer * per_outer / tt_round_up(s->tasks, 2);
    const bool narrows = s->sweeps_twice && s->tasks > 1 && s->tasks < ENOUGH_TASKS &&
                         even < per_outer &&
                         even * s->group_size * s->element_bytes >= NARROWEST_BYTES;
    /* A sweep takes a few rows of each outer index, so it takes many of those to repay a run. */
    const int64_t wide = s->interleaves ? s->slots : s->only_reads ? tt_min(in_l2, share) : 0;
    return narrows ? even : tt_max(tt_max(wide, in_l1), per_outer);
  }
  case TT_INNER_REDUCTION:
    if (!s->sweeps_twice) {
      const int64_t elements = tt_min(STREAM_ELEMENTS, s->task_elements);
      return tt_max(elements / (s->group_size * s->length), s->only_reads ? TT_MOST_ABREAST : 1);
    }
    return tt_min(tt_max(in_l1, tt_min(in_l2, RUN_ELEMENTS / (s->group_size * s->length))), share);
  default: {
    const int64_t wanted = tt_min(TILE_ELEMENTS / s->length, job->outer / (ENOUGH_TASKS / 2));
    const int64_t cached = tt_max(in_l2, tt_min(PACKED_ROWS / 2, L3_BYTES / s->group_bytes));
    const int64_t rows = tt_max(in_l1, tt_min(cached, tt_max(wanted, PACKED_ROWS)));
    const bool repacks = !is_whole_row(job, s);
    const int64_t spread =
        tt_max(tt_max(share, tt_min(wanted, 2 * share)), repacks ? PACKED_ROWS / 2 : 1);
    return tt_min(rows, s->sums_outer ? job->outer : spread);
  }
  }
}

static void cut_tiles(const tt_job *job, const shape *s, int64_t groups, tt_tiling *tiling) {
  const int64_t per_outer = s->channels / s->group_size,
                group_slots = s->group_size * tiling->channel_slots;
  const int64_t line =
      tiling->traversal == TT_OUTER_REDUCTION ? TT_CACHE_LINE / s->element_bytes : 1;
  groups = tt_max(1, tt_min(groups, s->slots / group_slots));
  tiling->groups = tt_cut_evenly(per_outer, groups, copies_to_fill(group_slots, line));
  tiling->members = tt_cut_evenly(s->group_size, s->slots / tiling->channel_slots, line);
  tiling->layers = tiling->groups.count > 1 ? 1 : tiling->layers; /* only whole rows adjoin */
  const int64_t outers = job->outer / job->samples;
  tiling->tile_outers = tiling->layers > 1 ? 1 : clamp(groups / per_outer, 1, outers);

  int64_t tiles = 1;
  if (s->sums_outer) {
    const int64_t terms = tiling->tile_outers * job->segments * job->length;
    const int64_t spare = job->outer / tiling->tile_outers * tiling->groups.count / MANY_TASKS;
    tiles = clamp(spare, tt_divide_up(PARTIAL_TERMS, terms), PART_RUNS);
  }
  tiling->bands = cut_by(outers, tiles * tiling->tile_outers);
}

/* Whole rows stream better than slices of them, so a lone group is first cut between its channels.
 */
static void cut_members(const shape *s, int64_t ways, tt_tiling *tiling) {
  if (tiling->traversal == TT_INNER_REDUCTION && tiling->tile_outers * tiling->groups.step == 1) {
    tiling->members = tt_cut_evenly(
        s->group_size, tt_min(tiling->members.step, tt_divide_up(s->group_size, ways)), 1);
  }
}

/* Small terms after a large one may each lose a rounding of it. So a short sum gets short chains,
 * of which none counts for much. */
static int64_t chain_steps(int64_t terms) {
  enum { FEWEST_CHAINS = 8, SHORTEST = 12 };
  return clamp(terms / FEWEST_CHAINS & -4, SHORTEST, TT_CHAIN_STEPS); /* rows go abreast */
}

/* A part of an outer reduction has a state and a parameter gradient for every slot, so it takes
 * more to repay one. Being few, they come in a number that many threads can share evenly. */
static int64_t parts_wanted(const shape *s, tt_traversal traversal) {
  const int64_t repaid =
      round_down(s->tasks * s->task_elements / COLUMN_PART_ELEMENTS, ENOUGH_TASKS / 2);
  return traversal == TT_OUTER_REDUCTION ? clamp(repaid, ENOUGH_TASKS / 2, s->tasks) : s->tasks;
}

/* Cuts each tile at least `ways` ways where it can, and as often as accuracy needs. */
static void cut_parts(const tt_job *job, const shape *s, int64_t ways, tt_tiling *tiling) {
  int64_t segments = tt_divide_up(job->segments, ways), positions = s->length;
  if (tiling->traversal == TT_OUTER_REDUCTION) {
    const tt_signature signature = tt_signature_of(job->form);
    const int64_t fewest = PARTIAL_TERMS / 2 * (int64_t)(signature.state + signature.dparams);
    const int64_t longest_run = COLUMN_STEPS * tiling->layers;
    const bool has_plain_sums = signature.additive || signature.dparams > 0;
    tiling->run =
        has_plain_sums ? chain_steps(job->segments / tiling->layers) * tiling->layers : longest_run;
    segments = tt_round_up(clamp(segments, fewest, PART_RUNS * longest_run), tiling->layers);
    tiling->run = s->adds_up ? tiling->run : s->least_rows > 0 ? s->least_rows : segments;
  } else if (tiling->traversal == TT_INNER_REDUCTION) {
    const int64_t stretch = TT_RUN_STEPS * s->lanes;
    segments = clamp(PART_RUNS / tt_divide_up(s->length, stretch), 1, segments);
    positions = tt_divide_up(s->length, tt_divide_up(ways, job->segments));
    positions = tt_min(tt_round_up(positions, POSITION_QUANTUM), PART_RUNS * stretch);
    /* A shift serves one stretch. Other sums save the cost of closing so many runs. */
    const bool shifts = job->reduces && tt_signature_of(job->form).shifted;
    tiling->run = shifts ? stretch : s->adds_up ? RUN_STRETCHES * stretch : positions;
  } else { /* by the width alone, so that a row's bits do not depend on the other rows */
    positions = tiling->run =
        (is_whole_row(job, s) ? TT_PACK_BYTES : TT_PIECE_BYTES) / s->real_bytes;
    tiling->run_rows = chain_steps(job->outer);
  }
  tiling->segments = cut_by(job->segments, segments);
  tiling->positions = tt_cut_evenly(s->length, positions, POSITION_QUANTUM);
  tiling->layers = tiling->stacks ? tiling->segments.step : tiling->layers;
  tiling->parts = tiling->members.count * tiling->segments.count * tiling->positions.count;
}

/* Short rows take long over few bytes, so they change sweeps more often to keep memory busy. */
static int64_t l1_rows_of(const shape *s) {
  const int64_t rows = (s->length < TT_SHORT_ROW ? L1_BYTES / 2 : L1_BYTES) / s->group_bytes;
  return clamp(rows > s->lanes ? round_down(rows, s->lanes) : rows, 1, s->slots);
}

static size_t reserve(const shape *s, int64_t values, tt_tiling *tiling) {
  const size_t at = tiling->scratch_bytes;
  tiling->scratch_bytes += (size_t)tt_round_up(values * s->real_bytes, TT_CACHE_LINE);
  return at;
}

static void lay_out_scratch(const tt_job *job, const shape *s, tt_tiling *tiling) {
  const tt_signature signature = tt_signature_of(job->form);
  if (!tiling->fused) {
    const int64_t tiles = job->samples * tt_divide_up(tiling->bands.extent, tiling->tile_outers) *
                          tiling->groups.count;
    const int64_t groups = tiling->tile_outers * tiling->groups.step;
    /* Tables are read in whole vectors, from any slot. */
    tiling->state_pitch =
        job->reduces ? tt_round_up(groups * tiling->parts, s->lanes) + s->lanes : 0;
    tiling->coefficient_pitch = tt_round_up(groups, s->lanes);
    tiling->states_at = reserve(s, tiles * signature.state * tiling->state_pitch, tiling);
    tiling->coefficients_at =
        reserve(s, tiles * signature.coefficients * tiling->coefficient_pitch, tiling);
  }
  tiling->channel_parts =
      job->traversal == TT_ROW_NORM ? 1 : tiling->segments.count * tiling->positions.count;
  for (int i = 0; i < signature.dparams; i++) {
    const bool sums_outer = tt_sums_bands(job, i);
    const int64_t summed = job->outer / tt_array_outers(job, &job->dparam[i].to);
    const bool shared = tiling->channel_parts > 1 || summed > tiling->tile_outers;
    if (job->dparam[i].to.data != NULL && shared) {
      const int64_t rows = sums_outer ? job->samples * tiling->bands.count : job->outer;
      tiling->partials[i].rows = rows;
      tiling->partials[i].at = reserve(s, rows * tiling->channel_parts * job->channels, tiling);
    }
  }
}

tt_tiling tt_tiling_of(const tt_job *job, int lanes) {
  tt_tiling tiling = {0};
  shape s = choose_traversal(job, lanes, &tiling);
  inspect_columns(job, &tiling, &s);
  tiling.layers = layers_of(&s, &tiling);
  tiling.stacks = stacks_segments(job, &s, tiling.traversal);
  cut_tiles(job, &s, tiling.stacks ? 1 : tile_groups(job, &s, tiling.traversal), &tiling);

  const int64_t tasks = job->samples * tiling.bands.count * tiling.groups.count;
  const bool enough = tasks >= tt_min(s.tasks, ENOUGH_TASKS);
  const int64_t ways = enough ? 1 : tt_divide_up(parts_wanted(&s, tiling.traversal), tasks);
  cut_members(&s, ways, &tiling);
  cut_parts(job, &s, tt_max(ways / tiling.members.count, 1), &tiling);

  const int64_t groups = tiling.tile_outers * tiling.groups.step;
  tiling.fused =
      !job->is_shared && (tiling.parts == 1 || (enough && tiling.parts * groups <= s.slots));
  tiling.cached = tiling.fused && s.sweeps_twice && groups * s.group_bytes <= L3_BYTES;
  if (tiling.traversal == TT_ROW_NORM && tiling.parts == 1 && s.sweeps_twice) {
    tiling.l1_rows = l1_rows_of(&s);
  }
  if (!tiling.fused && tiling.traversal == TT_ROW_NORM) {
    cut_tiles(job, &s, PARTIAL_TERMS, &tiling); /* with no cache to stay in, pack less often */
  }
  lay_out_scratch(job, &s, &tiling);
  return tiling;
}
