/* What one thread does: reduces a piece, finalizes a tile, applies a piece. */
#ifndef TT_CPU_RUNTIME_WORKER_H
#define TT_CPU_RUNTIME_WORKER_H

#include "cpu/runtime/arrays.h"
#include "cpu/traversals/prefetch.h"

enum { MEAN_WORD = 1 }; /* of a shifted state: MOMENTS_HIGH */

typedef struct worker {
  tables tables;
  table group_coefficient[TT_MAX_COEFFICIENTS];
  union {
    table part_state[TT_MAX_STATE]; /* of a fused tile */
    pack dparam[TT_MAX_DPARAMS];    /* of a piece's runs */
  };
  const work *work;
  block block; /* for the sweep under way */
  /* What each parameter's table holds. It often serves the next piece too. */
  struct loaded {
    tt_range outers, channels;
  } loaded[TT_MAX_PARAMETERS];
} worker;

static inline void load_parameters(worker *self, const piece *p) {
  const work *w = self->work;
  const tt_tiling *tiling = &w->tiling;
  const tt_range outers =
      tiling->traversal == TT_ROW_NORM ? (tt_range){p->tile->sample, 1} : p->tile->outers;
  for (int i = 0; i < w->signature.parameters; i++) {
    const tt_array *parameter = &w->job->parameter[i];
    const struct loaded wanted = {
        {parameter->data && parameter->outer_stride != 0 ? outers.first : 0, outers.count},
        {parameter->data ? p->channels.first : 0, p->channels.count}};
    if (memcmp(&wanted, &self->loaded[i], sizeof wanted) == 0) {
      continue;
    }
    self->loaded[i] = wanted;
    real *slots = self->tables.parameter[i];
    if (tiling->channel_slots * tiling->layers == 1) {
      read_array(parameter, outers, p->channels, slots);
    } else {
      table channels;
      read_array(parameter, outers, p->channels, channels);
      spread(slots, channels, outers.count * p->channels.count, tiling->channel_slots,
             tiling->layers);
    }
  }
}

static inline void load_saved(worker *self, const tile *t) {
  for (int i = 0; i < self->work->signature.saved; i++) {
    read_array(&self->work->job->saved[i], t->outers, t->groups, self->group_coefficient[i]);
  }
}

static inline void load_coefficients(worker *self, const piece *p, int coefficients) {
  for (int i = 0; i < coefficients; i++) {
    spread(self->tables.coefficient[i], self->group_coefficient[i], p->tile->count, p->group_slots,
           p->layers);
  }
}

static inline block *open_block(worker *self, const piece *p, bool applies) {
  self->block.dparam_count = 0;
  look_ahead(self->work, p, applies, &self->block);
  return &self->block;
}

/* Sets what a kernel expects to find before a run, and the counts that close it. */
static inline void open_run(worker *self, const piece *p, block *b, run r, bool is_first) {
  const work *w = self->work;
  tables *t = &self->tables;
  if (w->tiling.traversal != TT_OUTER_REDUCTION) {
    fill_values(t->count, (real)r.positions.count, p->slots.count * p->layers);
    return;
  }
  const int64_t layers = w->tiling.layers, rounds = r.segments.count / layers;
  const int64_t slots = layers * p->slots.count,
                fuller = r.segments.count % layers * p->slots.count;
  fill_values(t->count, (real)(rounds + 1), fuller);
  fill_values(t->count + fuller, (real)rounds, slots - fuller);
  w->kernel->open(t, slots);
  if (w->signature.shifted && !is_first) {
    /* However far the mean so far lies from this run, that distance is part of the variance. */
    copy_values(t->coefficient[0], t->state[MEAN_WORD], slots);
  } else if (w->signature.shifted) {
    sweep_segments(w, p, w->kernel->shift_columns, b,
                   range_within(r.segments, SHIFT_SAMPLES * layers, 0));
  }
}

/* Sends the slots' values of parameter gradient `i` to its output, or to the partial sums in
 * scratch. */
static inline void deliver_dparam(const work *w, const piece *p, int i, real *values) {
  const tt_tiling *tiling = &w->tiling;
  const tt_output_array *out = &w->job->dparam[i];
  const bool sums_outer = tt_sums_bands(w->job, i);
  const tt_range rows = sums_outer ? (tt_range){p->tile->band, 1} : p->tile->outers;
  if (tiling->traversal != TT_ROW_NORM) {
    const sheet slots = {values, 0};
    merge_layers(merge_dparams, slots, p->slots.count, p->layers);
    merge_groups(merge_dparams, slots, 1, p->tile->outers.count * p->channels.count,
                 tiling->channel_slots);
    merge_layers(merge_dparams, slots, p->channels.count, sums_outer ? p->tile->outers.count : 1);
  }
  if (tiling->partials[i].rows == 0) {
    write_array(out, sums_outer ? (tt_range){p->tile->sample, 1} : rows, p->channels, values);
    return;
  }
  real *partials = (real *)(w->scratch + tiling->partials[i].at) + p->channels.first;
  for (int64_t row = rows.first; row < rows.first + rows.count;
       row++, values += p->channels.count) {
    real *to = partials + (row * tiling->channel_parts + p->channel_part) * w->job->channels;
    if (sums_outer && p->tile->outers.first % tiling->bands.extent % tiling->bands.step > 0) {
      add_values(to, values, p->channels.count);
    } else {
      memcpy(to, values, (size_t)p->channels.count * sizeof(real));
    }
  }
}

/* Adds up the runs' sums of each parameter gradient, and sends them on after the last. */
static inline void keep_summed_dparams(worker *self, const piece *p, int64_t index) {
  const work *w = self->work;
  for (int i = 0; i < w->signature.dparams; i++) {
    if (w->job->dparam[i].to.data) {
      const real *sums = self->tables.sums[w->signature.sum_of_dparam[i]];
      real *total = self->tables.dparam[i];
      (index == 0 ? copy_values : add_values)(total, sums, p->slots.count * p->layers);
      if (index == p->runs - 1) {
        deliver_dparam(w, p, i, total);
      }
    }
  }
}

/* Leaves each group's state at the start of the state tables. Needs load_saved. */
static inline sheet reduce_piece(worker *self, const piece *p) {
  const work *w = self->work;
  const kernel *k = w->kernel;
  block *b = open_block(self, p, false);
  if (!w->signature.shifted || w->has_prologue) { /* moments have no parameter in them */
    load_parameters(self, p);
  }
  load_coefficients(self, p, w->signature.saved);
  for (int64_t index = 0; index < p->runs; index++) {
    const run r = run_of(w, p, index);
    if (w->has_prologue) {
      sweep_run(w, p, k->prologue[w->tiling.traversal], b, r);
    }
    open_run(self, p, b, r, index == 0);
    sweep_run(w, p, k->reduce[w->tiling.traversal], b, r);
    if (w->tiling.sums_are_dparams) {
      keep_summed_dparams(self, p, index);
    }
    k->close(&w->job->settings, &self->tables, p->slots.count * p->layers,
             w->tiling.traversal != TT_ROW_NORM, index > 0);
  }
  const sheet state = {(real *)self->tables.state, TABLE_PITCH};
  merge_layers(k->merge, state, p->slots.count, p->layers);
  merge_groups(k->merge, state, w->signature.state, p->tile->count, p->group_slots);
  return state;
}

static inline void deliver_results(const worker *self, const tile *t) {
  const tt_job *job = self->work->job;
  for (int i = 0; i < self->work->signature.results; i++) {
    if (job->result[i].to.data) {
      write_array(&job->result[i], t->outers, t->groups, self->tables.result[i]);
    }
  }
}

/* `states` has a layer for each part. Needs load_saved, and adds the other group coefficients. */
static inline void finalize_tile(worker *self, const tile *t, sheet states, int64_t parts) {
  const work *w = self->work;
  if (states.values) {
    merge_layers(w->kernel->merge, states, t->count, parts);
  }
  w->kernel->finalize(&w->job->settings, states, self->group_coefficient, self->tables.result,
                      t->count);
  deliver_results(self, t);
}

/* Reduces, finalizes and applies a run of whole rows, a few at a time. Needs load_saved. */
static inline void run_in_l1_blocks(worker *self, const piece *p, block *b, run r) {
  const work *w = self->work;
  const kernel *k = w->kernel;
  tables *t = &self->tables;
  char *data[TT_OPERANDS];
  find_segment(w, 0, 0, data);
  b->width = r.positions.count;
  b->slot = 0;
  fill_values(t->count, (real)b->width, w->tiling.l1_rows);
  const int64_t end = r.slots.first + r.slots.count;
  for (int64_t first = r.slots.first, evenly = 0; first < end;
       first += b->rows, evenly -= b->rows) {
    if (evenly == 0) {
      memcpy(b->data, data, sizeof data);
      evenly = tt_min(tt_advance(&w->layout.slots, p->slots.first + first, b->data), end - first);
    }
    b->rows = tt_min(evenly, w->tiling.l1_rows);
    for (int i = 0; i < w->signature.saved && !w->signature.shifted; i++) {
      copy_values(t->coefficient[i], self->group_coefficient[i] + first, b->rows);
    }
    if (w->has_prologue) {
      k->prologue[TT_ROW_NORM](b);
    }
    look_l1_blocks_ahead(w, false, b);
    k->reduce[TT_ROW_NORM](b);
    k->close(&w->job->settings, t, b->rows, false, false);
    k->finalize(&w->job->settings, (sheet){(real *)t->state, TABLE_PITCH}, t->coefficient,
                (table *)(t->result[0] + first), b->rows);
    look_l1_blocks_ahead(w, true, b);
    k->apply[TT_ROW_NORM](b);
    for (int i = 0; i < TT_OPERANDS; i++) {
      b->data[i] += b->rows * b->stride[i];
    }
  }
}

static inline void apply_piece(worker *self, const piece *p) {
  const work *w = self->work;
  tables *t = &self->tables;
  const int dparams = w->tiling.sums_are_dparams ? 0 : w->signature.dparams;
  const bool is_row_norm = w->tiling.traversal == TT_ROW_NORM;
  const int64_t width = is_row_norm ? p->channels.count : p->slots.count * p->layers;
  block *b = open_block(self, p, true);
  for (int i = 0; i < dparams; i++) {
    b->dparam_count = w->job->dparam[i].to.data ? i + 1 : b->dparam_count;
  }
  load_parameters(self, p);
  load_coefficients(self, p, w->tiling.l1_rows > 0 ? 0 : w->signature.coefficients);
  for (int i = dparams; i < w->signature.dparams; i++) {
    fill_values(t->dparam[i], 0, width); /* a sweep may add to them all the same */
  }
  const bool cuts_rows = is_row_norm && b->dparam_count > 0;
  const int64_t runs = cuts_rows ? tt_divide_up(p->slots.count, w->tiling.run_rows) : p->runs;
  for (int64_t index = 0; index < runs; index++) {
    for (int i = 0; i < dparams; i++) {
      fill_values(t->dparam[i], 0, width);
    }
    const run r = cuts_rows ? row_norm_run_of(w, p, index) : run_of(w, p, index);
    if (w->has_prologue && !w->reduces) {
      sweep_run(w, p, w->kernel->prologue[w->tiling.traversal], b, r);
    }
    if (w->tiling.l1_rows > 0) {
      run_in_l1_blocks(self, p, b, r);
    } else {
      sweep_run(w, p, w->apply, b, r);
    }
    for (int i = 0; i < dparams && runs > 1; i++) {
      if (w->job->dparam[i].to.data) {
        (index == 0 ? copy_values : add_values)(self->dparam[i], t->dparam[i], width);
      }
    }
  }
  for (int i = 0; i < dparams; i++) {
    if (w->job->dparam[i].to.data) {
      deliver_dparam(w, p, i, runs > 1 ? self->dparam[i] : t->dparam[i]);
    }
  }
}

#endif
