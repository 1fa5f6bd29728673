/* Runs a job: one parallel phase if its tiles are fused, and otherwise one each to reduce, finalize
 * and apply. Partial gradients are collected at the end. */
#include "cpu/runtime/sums.h"
#include "cpu/runtime/threads.h"
#include "cpu/runtime/worker.h"

#include <pthread.h>

/* ---- Collecting partial sums ---- */

typedef double wide_lane __attribute__((vector_size(LANES * sizeof(double))));

/* As a tree, since float64 has no wider type to hide a long chain's roundings in. */
static void add_parts(wide_lane *dparam, const real *from, int64_t parts, int64_t pitch, int live) {
  enum { LEAF_PARTS = 16 };
  wide_lane sum = {0};
  if (parts > LEAF_PARTS) {
    const int64_t half = parts / 2;
    add_parts(&sum, from, half, pitch, live);
    add_parts(&sum, from + half * pitch, parts - half, pitch, live);
  } else {
    for (int64_t part = 0; part < parts; part++) {
      const real *at = from + part * pitch;
      sum += __builtin_convertvector(live == LANES ? lane_load(REAL_DTYPE, at)
                                                   : lane_load_some(REAL_DTYPE, at, live),
                                     wide_lane);
    }
  }
  *dparam += sum;
}

/* An item is a vector of channels of one outer index. */
static void collect_items(int64_t begin, int64_t end, void *state) {
  const tt_collect *c = state;
  const tt_cut vectors = {c->channels, LANES, tt_divide_up(c->channels, LANES)};
  for (int64_t item = begin; item < end; item++) {
    int64_t outer = item;
    const tt_range channels = tt_take_range(vectors, &outer);
    const real *from = (const real *)c->from + outer * c->parts * c->channels + channels.first;
    wide_lane sum = {0};
    add_parts(&sum, from, c->parts, c->channels, (int)channels.count);
    real values[LANES];
    lane_store(REAL_DTYPE, values, __builtin_convertvector(sum, lane));
    write_array(&c->out, (tt_range){outer, 1}, channels, values);
  }
}

static void collect(const trimtab_context *context, const tt_collect *given) {
  tt_collect c = *given;
  tt_parallel(context, c.outer * tt_divide_up(c.channels, LANES), c.outer * c.parts * c.channels,
              collect_items, &c);
}

static void collect_dparams(const trimtab_context *context, const work *w) {
  for (int i = 0; i < w->signature.dparams; i++) {
    const struct tt_partials partials = w->tiling.partials[i];
    if (partials.rows > 0) {
      const int64_t outers = tt_array_outers(w->job, &w->job->dparam[i].to);
      collect(context, &(tt_collect){.from = w->scratch + partials.at,
                                     .dtype = REAL_DTYPE,
                                     .outer = outers,
                                     .parts = w->tiling.channel_parts * (partials.rows / outers),
                                     .channels = w->job->channels,
                                     .out = w->job->dparam[i]});
    }
  }
}

/* ---- Phases: what is done to one tile, or to one of its parts ---- */

static void copy_words(sheet to, int64_t at, sheet from, int count, int64_t groups) {
  for (int i = 0; i < count; i++) {
    memcpy(to.values + i * to.pitch + at, from.values + i * from.pitch,
           (size_t)groups * sizeof(real));
  }
}

static void reduce_into(worker *self, const tile *t, int64_t part, sheet states) {
  const piece p = piece_of(self->work, t, part);
  copy_words(states, part * t->count, reduce_piece(self, &p), self->work->signature.state,
             t->count);
}

static void l1_blocked_phase(worker *self, const tile *t, int64_t part) {
  const piece p = piece_of(self->work, t, part);
  load_saved(self, t);
  apply_piece(self, &p);
  deliver_results(self, t);
}

static void fused_phase(worker *self, const tile *t, int64_t part) {
  const work *w = self->work;
  const int64_t parts = w->tiling.parts;
  piece p = piece_of(w, t, parts - 1);
  sheet states = {NULL, TABLE_PITCH};
  load_saved(self, t);
  if (w->job->reduces && parts == 1) {
    states = reduce_piece(self, &p);
  } else if (w->job->reduces) {
    states.values = (real *)self->part_state;
    for (part = 0; part < parts; part++) {
      reduce_into(self, t, part, states);
    }
  }
  finalize_tile(self, t, states, parts);
  for (part = parts - 1; w->tiling.applies && part >= 0; part--) {
    if (part < parts - 1) {
      p = piece_of(w, t, part);
    }
    apply_piece(self, &p);
  }
}

/* A tile's sheet in scratch. */
static sheet sheet_of(const work *w, const tile *t, size_t at, int count, int64_t pitch) {
  const tt_tiling *tiling = &w->tiling;
  const int64_t within = t->outers.first - t->sample * tiling->bands.extent;
  const int64_t before = t->sample * tt_divide_up(tiling->bands.extent, tiling->tile_outers);
  const int64_t index = (before + within / tiling->tile_outers) * tiling->groups.count +
                        t->groups.first / tiling->groups.step;
  return (sheet){(real *)(w->scratch + at) + index * count * pitch, pitch};
}

static sheet states_of(const work *w, const tile *t) {
  return sheet_of(w, t, w->tiling.states_at, w->signature.state, w->tiling.state_pitch);
}

static sheet coefficients_of(const work *w, const tile *t) {
  return sheet_of(w, t, w->tiling.coefficients_at, w->signature.coefficients,
                  w->tiling.coefficient_pitch);
}

static void reduce_phase(worker *self, const tile *t, int64_t part) {
  load_saved(self, t);
  reduce_into(self, t, part, states_of(self->work, t));
}

static void finalize_into_scratch(worker *self, const tile *t, sheet states, int64_t parts) {
  const work *w = self->work;
  const sheet finalized = {(real *)self->group_coefficient, TABLE_PITCH};
  load_saved(self, t);
  finalize_tile(self, t, states, parts);
  copy_words(coefficients_of(w, t), 0, finalized, w->signature.coefficients, t->count);
}

static void finalize_phase(worker *self, const tile *t, int64_t part) {
  const work *w = self->work;
  (void)part;
  finalize_into_scratch(self, t, w->job->reduces ? states_of(w, t) : (sheet){NULL, 0},
                        w->tiling.parts);
}

static void send_phase(worker *self, const tile *t, int64_t part) {
  const work *w = self->work;
  const sheet states = states_of(w, t);
  (void)part;
  merge_layers(w->kernel->merge, states, t->count, w->tiling.parts);
  for (int i = 0; i < w->signature.state; i++) {
    write_word(w->sums, i, t->groups, states.values + i * states.pitch);
  }
  fill_values(self->tables.count, (real)w->job->settings.count, t->count);
  write_word(w->sums, w->signature.state, t->groups, self->tables.count);
}

static void receive_phase(worker *self, const tile *t, int64_t part) {
  const work *w = self->work;
  const sheet states = {(real *)self->part_state, TABLE_PITCH};
  (void)part;
  for (int64_t at = 0; at < t->count; at += LANES) {
    few_sums sums = merged_sums(w->kernel, w->sums, few_groups(t->groups, at));
    copy_words(states, at, (sheet){(real *)sums.word, LANES}, w->signature.state, LANES);
  }
  finalize_into_scratch(self, t, states, 1);
}

static void apply_phase(worker *self, const tile *t, int64_t part) {
  const work *w = self->work;
  const sheet finalized = {(real *)self->group_coefficient, TABLE_PITCH};
  const piece p = piece_of(w, t, part);
  copy_words(finalized, 0, coefficients_of(w, t), w->signature.coefficients, t->count);
  apply_piece(self, &p);
}

/* ---- Tasks: a phase, for each tile of one band that has the same groups ---- */

typedef struct phase {
  const work *work;
  void (*visit)(worker *self, const tile *t, int64_t part);
  int64_t parts;  /* tasks to a tile */
  bool backwards; /* a thread starts with what it reduced last */
} phase;

static void do_task(worker *self, const phase *ph, int64_t task) {
  const tt_tiling *tiling = &ph->work->tiling;
  tile t = {.band = task};
  /* Groups vary fastest, since neighbouring tiles of columns share pages and cache lines. */
  t.groups = tt_take_range(tiling->groups, &t.band);
  const int64_t part = tt_take_range((tt_cut){ph->parts, 1, ph->parts}, &t.band).first;
  t.sample = t.band;
  tt_range band = tt_take_range(tiling->bands, &t.sample);
  band.first += t.sample * tiling->bands.extent;
  for (int64_t index = 0; index * tiling->tile_outers < band.count; index++) {
    t.outers = range_within(band, tiling->tile_outers, index);
    t.count = t.outers.count * t.groups.count;
    ph->visit(self, &t, part);
  }
}

static void do_tasks(tt_thief *thief, void *state) {
  const phase *ph = state;
  worker self;
  self.work = ph->work;
  self.block = ph->work->common_block;
  self.block.tables = &self.tables;
  memset(self.loaded, 0, sizeof self.loaded);
  for (tt_range tasks; (tasks = tt_next_range(thief)).count > 0;) {
    for (int64_t i = 0; i < tasks.count; i++) {
      do_task(&self, ph, tasks.first + (ph->backwards ? tasks.count - 1 - i : i));
    }
  }
  finish_streams();
}

static void run_phase(const trimtab_context *context, phase ph, int64_t elements) {
  const tt_tiling *tiling = &ph.work->tiling;
  const int64_t tasks =
      ph.work->job->samples * tiling->bands.count * tiling->groups.count * ph.parts;
  tt_parallel_stealing(context, tasks, elements, ph.backwards, do_tasks, &ph);
}

static const kernel *kernels[TT_FORMULAS][TT_BINARY_KINDS][TRIMTAB_INT8 + 1];

_Static_assert((int)TT_GELU_TANH < TT_BINARY_KINDS, "every rule is an index");

static void index_kernels(void) {
  static const family *const families[] = {
#if !IS_WHOLE
    &VARIANT(norm_forward),
    &VARIANT(norm_backward),
    &VARIANT(norm_double_backward),
    &VARIANT(pointwise),
    &VARIANT(modulation),
    &VARIANT(l2),
    &VARIANT(variance),
#endif
    &VARIANT(sum),
    &VARIANT(extreme),
    &VARIANT(binary)
  };
  for (size_t f = 0; f < sizeof families / sizeof families[0]; f++) {
    const kernel *end = families[f]->kernels + families[f]->count;
    for (const kernel *k = families[f]->kernels; k < end; k++) {
      kernels[k->form.formula][k->form.rule][k->form.dtype] = k;
    }
  }
}

static const kernel *kernel_of(tt_form form) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  (void)pthread_once(&once, index_kernels);
  return kernels[form.formula][form.rule][form.dtype];
}

static int64_t moved_bytes(const tt_job *job) {
  int64_t bytes = 0;
  for (int i = 0; i < TT_OPERANDS; i++) {
    bytes += tt_operand_at(job, i)->data ? tt_operand_step(job, i) : 0;
  }
  return bytes * tt_elements_of(job);
}

/* An output that no cache will keep need not be read before it is written. One that is also an
 * input has been read anyway. */
static bool is_worth_streaming(const work *w) {
  for (const tt_operand *to = w->job->output; to < w->job->output + TT_MAX_OUTPUTS; to++) {
    for (int input = 0; to->data && input < TT_MAX_INPUTS; input++) {
      if (w->job->input[input].data == to->data) {
        return false;
      }
    }
  }
  return w->moved_bytes > L3_BYTES;
}

/* Makes input 0 the memory in which the prologue leaves it: its own output, or else the first. */
static void redirect_input(tt_job *job) {
  const unsigned stored = tt_prologue_operands(job) & TT_EVERY(TT_OUTPUT);
  tt_operand *target = &job->output[stored ? __builtin_ctz(stored / TT_OUTPUT(0)) : 0];
  job->input[RAW_INPUT] = job->input[0];
  job->input[0] = *target;
  if (stored) {
    *target = (tt_operand){0};
  }
}

static sweep_function *dense_sweep(const work *w) {
  const tt_job *job = w->job;
  const unsigned operands = tt_present_operands(job) & ~TT_EVERY(TT_PARAMETER);
  const unsigned splats = operands & ~w->common_block.present;
  if (job->reduces || job->traversal == TT_ROW_NORM || job->narrow_dtype != TRIMTAB_FLOAT32) {
    return NULL;
  }
  for (int set = 0; set < DENSE_SETS; set++) {
    if (DENSE_SET[set].operands == operands && DENSE_SET[set].splats == splats) {
      return w->kernel->dense[set][w->tiling.traversal];
    }
  }
  return NULL;
}

static void lay_out_work(work *w, tt_step *step) {
  tt_job *job = &step->job;
  *w = (work){.job = job,
              .kernel = kernel_of(job->form),
              .signature = tt_signature_of(job->form),
              .tiling = step->plan.cpu,
              .scratch = step->scratch,
              .has_prologue = tt_prologue_operands(job) != 0,
              .reduces = job->reduces && !(job->is_shared && step->half.is_second),
              .moved_bytes = moved_bytes(job)};
  if (w->has_prologue) {
    redirect_input(job);
  }
  tt_layout_of(job, &w->tiling, &w->layout);
  w->has_planes = w->tiling.traversal == TT_OUTER_REDUCTION && w->layout.slots.rank > 1 &&
                  !tt_is_norm(job->form.formula);
  w->common_block = common_block(w, is_worth_streaming(w));
  w->apply = dense_sweep(w);
  w->is_dense = w->apply != NULL;
  w->apply = w->is_dense ? w->apply : w->kernel->apply[w->tiling.traversal];
}

static void run_job(const trimtab_context *context, tt_step *step) {
  const tt_job *job = &step->job;
  work w;
  lay_out_work(&w, step);
  const int64_t elements = tt_elements_of(job), parts = w.tiling.parts;
  if (w.tiling.fused) {
    run_phase(context, (phase){&w, w.tiling.l1_rows > 0 ? l1_blocked_phase : fused_phase, 1, false},
              elements);
  } else {
    if (job->reduces) {
      run_phase(context, (phase){&w, reduce_phase, parts, false}, elements);
    }
    run_phase(context, (phase){&w, finalize_phase, 1, false},
              job->outer * job->channels / job->group_size * parts * w.signature.state);
    if (w.tiling.applies) {
      run_phase(context, (phase){&w, apply_phase, parts, job->reduces}, elements);
    }
  }
  collect_dparams(context, &w);
}

/* ---- Shared jobs ---- */

static void run_half(const trimtab_context *context, tt_step *step) {
  tt_job *job = &step->job;
  const tt_half *half = &step->half;
  work w;
  lay_out_work(&w, step);
  w.sums = &half->sums;
  const int64_t parts = w.tiling.parts, values = job->channels * w.signature.state;
  if (!half->is_second) {
    run_phase(context, (phase){&w, reduce_phase, parts, false}, tt_elements_of(job));
    run_phase(context, (phase){&w, send_phase, 1, false}, values * parts);
    return;
  }
  job->settings.count =
      (double)merged_sums(w.kernel, w.sums, (tt_range){0, 1}).word[w.signature.state][0];
  for (int i = 0; i < w.signature.results; i++) {
    job->result[i] = tt_result_for_count(job->result[i], w.signature.running >> i & 1,
                                         half->unbiased >> i & 1, job->settings.count);
  }
  run_phase(context, (phase){&w, receive_phase, 1, false}, values * w.sums->parts);
  if (w.tiling.applies) {
    run_phase(context, (phase){&w, apply_phase, parts, true}, tt_elements_of(job));
  }
  collect_dparams(context, &w);
}

static void merge(const tt_merge *given) {
  const kernel *k = kernel_of(given->form);
  for (int64_t at = 0; at < given->groups; at += LANES) {
    const tt_range groups = few_groups((tt_range){0, given->groups}, at);
    const few_sums sums = merged_sums(k, &given->from, groups);
    for (int i = 0; i < tt_sums_width(given->form); i++) {
      write_word(&given->to, i, groups, sums.word[i]);
    }
  }
}

/* ---- Conversions ---- */

typedef double double_lane __attribute__((vector_size(LANES * sizeof(double))));
typedef uint64_t double_lane_bits __attribute__((vector_size(sizeof(double_lane))));

static void convert_floats(const tt_copy *copy, char *to, const char *from, int64_t count) {
  const int to_bytes = tt_dtype_bytes(copy->to_dtype),
            from_bytes = tt_dtype_bytes(copy->from_dtype);
  for (int64_t at = 0; at < count; at += LANES) {
    double_lane wide;
    if (copy->from_dtype == TRIMTAB_FLOAT64) {
      memcpy(&wide, from + at * from_bytes, sizeof wide);
      if (to_bytes == 2) {
        wide = (double_lane)ROUNDED_TO_ODD((double_lane_bits)wide);
      }
      lane_store(copy->to_dtype, to + at * to_bytes, __builtin_convertvector(wide, lane));
    } else if (copy->to_dtype == TRIMTAB_FLOAT64) {
      wide =
          __builtin_convertvector(lane_load(copy->from_dtype, from + at * from_bytes), double_lane);
      memcpy(to + at * to_bytes, &wide, sizeof wide);
    } else {
      lane_store(copy->to_dtype, to + at * to_bytes,
                 lane_load(copy->from_dtype, from + at * from_bytes));
    }
  }
}

static void convert(const tt_copy *copy, char *to, const char *from, int64_t count) {
  if (REAL_WORDS == 1 && tt_is_float(copy->to_dtype) && tt_is_float(copy->from_dtype)) {
    convert_floats(copy, to, from, count);
    return;
  }
  const int to_bytes = tt_dtype_bytes(copy->to_dtype),
            from_bytes = tt_dtype_bytes(copy->from_dtype);
  const real scale = (real)copy->scale;
  for (int64_t at = 0; at < count; at += LANES) {
    const lane value = lane_load(copy->from_dtype, from + at * from_bytes);
    lane_store(copy->to_dtype, to + at * to_bytes, to_bytes == 1 ? value / scale : value * scale);
  }
}

const tt_engine VARIANT(engine) = {LANES, run_job, run_half, merge, collect, convert};
