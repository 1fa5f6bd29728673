/* The three traversals of a block, for whichever family's formulas were included first. Everything
 * here is inlined with a constant form and stage, which leaves straight loops over registers. */
#ifndef TT_CPU_TRAVERSALS_H
#define TT_CPU_TRAVERSALS_H

#include "cpu/kernel.h"

/* `lines` weigh each element as they gather it. */
typedef enum stage { PIVOT, GATHER, WEIGH, APPLY } stage;

enum {
  TOTAL_STEPS = 32, /* the terms of a constant gradient all round one way, so few go in a row */
  MOST_CHAINS = 2   /* independent additions that hide an addition's latency */
};

/* A sweep's registers. */
typedef struct cursor {
  formula_constants constants;
  bool prepares, streams, is_splat[TT_MAX_INPUTS], writes[TT_MAX_OUTPUTS];
  char *row[TT_STREAMS];
  lane parameter[TT_MAX_PARAMETERS], coefficient[TT_MAX_COEFFICIENTS];
} cursor;

INLINE int inputs_of(tt_form form, stage now) {
  return now == APPLY ? tt_signature_of(form).inputs : tt_signature_of(form).gathered;
}

INLINE int coefficients_of(tt_form form, stage now) {
  return now == APPLY ? tt_signature_of(form).coefficients : tt_signature_of(form).saved;
}

/* The usual block has no residual, and writes every output but the sum with one. */
INLINE int usual_outputs(tt_form form) {
  return form.formula == TT_NORM_FORWARD ? 1 : tt_signature_of(form).outputs;
}

INLINE bool is_usual_block(tt_form form, const block *given) {
  bool is_usual = !given->prepares;
  EACH(i, TT_MAX_OUTPUTS) { is_usual &= given->writes[i] == (i < usual_outputs(form)); }
  return is_usual;
}

/* Copies what the loops need out of the block, which for all the compiler knows a store changes. */
INLINE void begin(tt_form form, const block *given, bool is_usual, cursor *c) {
  c->constants = formula_constants_of(given->settings);
  c->prepares = !is_usual && given->prepares;
  EACH(i, TT_MAX_INPUTS) { c->is_splat[i] = given->is_splat[i]; }
  EACH(i, TT_MAX_OUTPUTS) { c->writes[i] = is_usual ? i < usual_outputs(form) : given->writes[i]; }
  EACH(i, TT_STREAMS) { c->row[i] = given->data[i]; }
  uintptr_t misalignment = 0;
  EACH(i, tt_signature_of(form).outputs) {
    misalignment |=
        (uintptr_t)given->data[TT_MAX_INPUTS + i] | (uintptr_t)given->stride[TT_MAX_INPUTS + i];
  }
  c->streams = can_stream(tt_output_dtype(form)) && given->streams &&
               misalignment % ((uintptr_t)LANES * tt_dtype_bytes(form.dtype)) == 0;
}

INLINE void next_row(const block *given, cursor *c) {
  EACH(i, TT_STREAMS) { c->row[i] += given->stride[i]; }
}

/* Into L2: a line that arrives in L1 early pushes out one that is still needed. */
INLINE void prefetch(const char *from, int64_t bytes) {
  /* NOLINTNEXTLINE(performance-no-int-to-ptr): the address may lie outside the buffer */
  __builtin_prefetch((const void *)((uintptr_t)from + (uintptr_t)bytes), 0, 2);
}

INLINE bool is_splat(tt_form form, const cursor *c, int stream) {
  return tt_signature_of(form).broadcasts && stream < TT_MAX_INPUTS && c->is_splat[stream];
}

INLINE char *element_at(tt_form form, const cursor *c, int stream, int64_t at) {
  const trimtab_dtype dtype = stream < TT_MAX_INPUTS ? form.dtype : tt_output_dtype(form);
  return c->row[stream] + (is_splat(form, c, stream) ? 0 : at * tt_dtype_bytes(dtype));
}

/* ---- One vector of elements, of which the first `count` exist ---- */

INLINE void read_inputs(tt_form form, stage now, const cursor *c, int64_t at, int count,
                        lane *input) {
  EACH(i, inputs_of(form, now)) {
    const char *from = element_at(form, c, i, at);
    input[i] = __builtin_expect(is_splat(form, c, i), 0) ? lane_splat(form.dtype, from)
               : count == LANES                          ? lane_load(form.dtype, from)
                                                         : lane_load_some(form.dtype, from, count);
  }
  if (__builtin_expect(c->prepares, 0)) {
    formula_prepare(form, input, c->parameter);
  }
}

INLINE void write_outputs(tt_form form, const cursor *c, int64_t at, int count,
                          const lane *output) {
  EACH(i, tt_signature_of(form).outputs) {
    char *to = element_at(form, c, TT_MAX_INPUTS + i, at);
    if (c->writes[i] && count == LANES) {
      lane_put(tt_output_dtype(form), to, output[i], c->streams);
    } else if (c->writes[i]) {
      lane_store_some(tt_output_dtype(form), to, output[i], count);
    }
  }
}

/* Gathers into the sums, or applies and adds to the totals. Every lane takes part. */
INLINE void compute(tt_form form, stage now, const cursor *c, const lane *input, lane *output,
                    lane *sums) {
  if (now == GATHER) {
    formula_gather(form, &c->constants, input, c->parameter, c->coefficient, sums);
  } else if (now == WEIGH) {
    lane terms[TT_MAX_SUMS];
    EACH(i, TT_MAX_SUMS) { terms[i] = -lane_of(0); } /* adding to this compiles to nothing */
    formula_gather(form, &c->constants, input, c->parameter, c->coefficient, terms);
    formula_weigh(form, c->parameter, c->coefficient, terms);
    EACH(i, tt_signature_of(form).sums) { sums[i] += terms[i]; }
  } else {
    formula_apply(form, &c->constants, input, c->parameter, c->coefficient, output, sums);
  }
}

INLINE void visit(tt_form form, stage now, const cursor *c, int64_t at, int count, lane *sums) {
  lane input[TT_MAX_INPUTS], output[TT_MAX_OUTPUTS];
  read_inputs(form, now, c, at, count, input);
  compute(form, now, c, input, output, sums);
  if (now == APPLY) {
    write_outputs(form, c, at, count, output);
  }
}

/* Two whole vectors, both read before either is written, so that the compiler can interleave their
 * long chains of dependent instructions. */
INLINE void visit_pair(tt_form form, stage now, const cursor *first, const cursor *second,
                       int64_t at, int64_t second_at, lane *sums, lane *second_sums) {
  lane input[2][TT_MAX_INPUTS], output[2][TT_MAX_OUTPUTS];
  read_inputs(form, now, first, at, LANES, input[0]);
  read_inputs(form, now, second, second_at, LANES, input[1]);
  compute(form, now, first, input[0], output[0], sums);
  compute(form, now, second, input[1], output[1], second_sums);
  EACH(i, now == APPLY ? tt_signature_of(form).outputs : 0) {
    char *const to[] = {element_at(form, first, TT_MAX_INPUTS + i, at),
                        element_at(form, second, TT_MAX_INPUTS + i, second_at)};
    if (first->writes[i]) {
      lane_put_pair(tt_output_dtype(form), to, output[0][i], output[1][i], first->streams);
    }
  }
}

INLINE int sums_of(tt_form form, stage now) {
  return now == APPLY ? tt_signature_of(form).totals : tt_signature_of(form).sums;
}

INLINE void load_parameters(tt_form form, const tables *t, int64_t at, int count, cursor *c) {
  EACH(i, tt_signature_of(form).parameters) {
    c->parameter[i] = table_load(&t->parameter[i][at], count);
  }
}

/* ---- Rows and lines: a row's slot holds its coefficients, and in `rows` its parameters ---- */

typedef struct row_cursor {
  cursor c;
  tables *tables;
  int64_t ahead[TT_STREAMS];
  bool totals, fetches_outputs;
} row_cursor;

INLINE void prefetch_ahead(tt_form form, stage now, const row_cursor *r, int64_t at) {
  EACH(i, inputs_of(form, now)) {
    if (form.formula != TT_NORM_FORWARD || i == TT_X || r->c.prepares) {
      prefetch(r->c.row[i], r->ahead[i] + at * tt_dtype_bytes(form.dtype));
    }
  }
}

/* A reduction is so light that asking for every cache line holds up its own loads. The gradients
 * of a bent curve are so heavy that hardware keeps up. */
INLINE void prefetch_pair(tt_form form, stage now, const row_cursor *r, int64_t at) {
  const int bytes = tt_dtype_bytes(form.dtype), outputs = usual_outputs(form);
  const int64_t count = outputs == 0 ? 1 : tt_divide_up((int64_t)2 * LANES * bytes, TT_CACHE_LINE);
  if (tt_is_norm(form.formula) && form.formula != TT_NORM_FORWARD && form.rule >= TT_SILU) {
    return;
  }
  if (r->ahead[0] != 0) {
    EACH(line, count) { prefetch_ahead(form, now, r, at + (int64_t)line * LANES); }
  }
  if (now != APPLY && r->fetches_outputs) {
    EACH(i, count * outputs) {
      prefetch(r->c.row[TT_MAX_INPUTS + i / count], at * bytes + i % count * TT_CACHE_LINE);
    }
  }
}

/* In `lines` the totals vary along the row, so they go to their tables and not to `sums`. */
INLINE void visit_along(tt_form form, stage now, bool lines, row_cursor *r, int64_t at, int count,
                        lane *sums) {
  const bool by_position = lines && now == APPLY;
  const int word_count = sums_of(form, now);
  lane next[TT_MAX_SUMS];
  if (lines) {
    load_parameters(form, r->tables, at, count, &r->c);
  }
  EACH(i, word_count) {
    next[i] = by_position ? lane_load(REAL_DTYPE, &r->tables->total[i][at]) : sums[i];
  }
  visit(form, now, &r->c, at, count, next);
  if (!by_position) {
    EACH(i, word_count) { sums[i] = lane_splice(next[i], sums[i], count); }
  } else if (r->totals) {
    EACH(i, tt_min(word_count, TT_LINE_TOTALS)) {
      lane_store(REAL_DTYPE, &r->tables->total[i][at], next[i]);
    }
  }
}

INLINE void visit_pair_along(tt_form form, stage now, bool lines, row_cursor *r, int64_t at,
                             lane *sums, lane *second_sums) {
  const bool by_position = lines && now == APPLY;
  const int totals = by_position ? (int)tt_min(sums_of(form, now), TT_LINE_TOTALS) : 0;
  cursor second = r->c;
  lane total[2][TT_MAX_TOTALS] = {{{0}}};
  prefetch_pair(form, now, r, at);
  if (lines) {
    load_parameters(form, r->tables, at, LANES, &r->c);
    load_parameters(form, r->tables, at + LANES, LANES, &second);
  }
  EACH(i, 2 * totals) {
    total[i % 2][i / 2] =
        lane_load(REAL_DTYPE, &r->tables->total[i / 2][at + (int64_t)(i % 2) * LANES]);
  }
  visit_pair(form, now, &r->c, &second, at, at + LANES, by_position ? total[0] : sums,
             by_position ? total[1] : second_sums);
  EACH(i, 2 * totals) {
    lane_store(REAL_DTYPE, &r->tables->total[i / 2][at + (int64_t)(i % 2) * LANES],
               total[i % 2][i / 2]);
  }
}

/* Sums about one pivot add. Those of any other formula are states already. */
INLINE void combine_sums(tt_form form, lane *sums, const lane *other) {
  if (tt_signature_of(form).pivoted) {
    EACH(i, tt_signature_of(form).sums) { sums[i] += other[i]; }
  } else {
    formula_merge(form, sums, other);
  }
}

/* The mean of the row's first few elements. Bits that the storage type lacks are rounded off: every
 * distance would share them, and so round the same way in the sum. */
INLINE lane pivot_along(tt_form form, bool lines, row_cursor *r, int64_t width) {
  const int64_t sampled = tt_min(width, tt_max(PIVOT_SAMPLES, LANES));
  lane first = {0}, distances = {0};
  EACH(i, tt_divide_up(PIVOT_SAMPLES, LANES)) {
    const int64_t at = (int64_t)i * LANES;
    if (i == 0 || at < sampled) {
      const int count = lanes_left(at, sampled);
      lane input[TT_MAX_INPUTS];
      if (lines) {
        load_parameters(form, r->tables, at, count, &r->c);
      }
      read_inputs(form, PIVOT, &r->c, at, count, input);
      first = i == 0 ? lane_of(input[0][0]) : first;
      distances += lane_splice(input[0] - first, lane_of(0), count);
    }
  }
  return lane_round(form.dtype, first + lane_sum(distances) * (1 / (real)sampled));
}

/* Sweeps a row from `at` to `end`. Neighbouring vectors go to different sums, if there are two. */
INLINE void finish_row(tt_form form, stage now, bool lines, row_cursor *r, int64_t at, int64_t end,
                       lane *sums, lane *second_sums) {
  for (; at + 2 * (int64_t)LANES <= end; at += 2 * (int64_t)LANES) {
    visit_pair_along(form, now, lines, r, at, sums, second_sums);
  }
  for (; at < end; at += LANES) {
    visit_along(form, now, lines, r, at, lanes_left(at, end), sums);
  }
}

INLINE void gather_row(tt_form form, bool lines, row_cursor *r, int64_t width, int64_t slot) {
  const int word_count = tt_signature_of(form).sums;
  const int chains = word_count <= 3 ? MOST_CHAINS : 1;
  lane sums[MOST_CHAINS][TT_MAX_SUMS];
  EACH(chain, chains) {
    EACH(i, word_count) { sums[chain][i] = formula_start(form, i); }
  }
  if (tt_signature_of(form).pivoted) {
    r->c.coefficient[0] = pivot_along(form, lines, r, width);
    r->tables->coefficient[0][slot] = r->c.coefficient[0][0];
  }
  finish_row(form, lines ? WEIGH : GATHER, lines, r, 0, width, sums[0], sums[chains - 1]);
  EACH(chain, chains - 1) { combine_sums(form, sums[0], sums[chain + 1]); }
  EACH(level, LANE_LEVELS) {
    lane partner[TT_MAX_SUMS];
    EACH(i, word_count) { partner[i] = lane_partner(sums[0][i], level); }
    combine_sums(form, sums[0], partner);
  }
  EACH(i, word_count) { r->tables->sums[i][slot] = sums[0][i][0]; }
}

INLINE void apply_row(tt_form form, bool lines, row_cursor *r, int64_t width, int64_t slot) {
  const int totals = lines ? 0 : tt_signature_of(form).totals;
  const int64_t stretch = totals > 0 ? (int64_t)TOTAL_STEPS * LANES : width;
  lane total[TT_MAX_TOTALS] = {{0}};
  for (int64_t at = 0; at < width; at += stretch) {
    lane part[TT_MAX_TOTALS] = {{0}};
    finish_row(form, APPLY, lines, r, at, tt_min(at + stretch, width), part, part);
    EACH(i, totals) { total[i] += part[i]; }
  }
  if (r->totals) {
    EACH(i, totals) { r->tables->total[i][slot] += lane_sum(total[i])[0]; }
  }
}

INLINE void begin_rows(tt_form form, const block *given, bool is_usual, row_cursor *r) {
  begin(form, given, is_usual, &r->c);
  r->tables = given->tables;
  r->totals = given->totals;
  r->fetches_outputs = given->fetches_outputs;
  EACH(i, TT_STREAMS) { r->ahead[i] = given->ahead[i]; }
}

INLINE void load_slot(tt_form form, stage now, bool lines, row_cursor *r, int64_t slot) {
  EACH(i, coefficients_of(form, now)) {
    r->c.coefficient[i] = lane_of(r->tables->coefficient[i][slot]);
  }
  EACH(i, lines ? 0 : tt_signature_of(form).parameters) {
    r->c.parameter[i] = lane_of(r->tables->parameter[i][slot]);
  }
}

INLINE void gather_rows(tt_form form, bool lines, bool is_usual, const block *given) {
  const int64_t width = given->width, end = given->slot + given->rows;
  row_cursor r;
  begin_rows(form, given, is_usual, &r);
  for (int64_t slot = given->slot; slot < end; slot++, next_row(given, &r.c)) {
    load_slot(form, GATHER, lines, &r, slot);
    gather_row(form, lines, &r, width, slot);
  }
}

INLINE void apply_rows(tt_form form, bool lines, bool is_usual, const block *given) {
  const int64_t width = given->width, end = given->slot + given->rows;
  row_cursor r;
  begin_rows(form, given, is_usual, &r);
  for (int64_t slot = given->slot; slot < end; slot++, next_row(given, &r.c)) {
    load_slot(form, APPLY, lines, &r, slot);
    apply_row(form, lines, &r, width, slot);
  }
}

/* ---- Columns: each position has a slot. Rows go two by two, as hardware prefetches best ---- */

/* A running mean, so that it does not matter how the rows are cut into blocks. */
INLINE void move_pivot(tt_form form, cursor *c, int64_t earlier_rows, int64_t at, int count) {
  lane input[TT_MAX_INPUTS];
  read_inputs(form, PIVOT, c, at, count, input);
  const lane step = (input[0] - c->coefficient[0]) * (1 / (real)(earlier_rows + 1));
  c->coefficient[0] = earlier_rows == 0 ? input[0] : c->coefficient[0] + step;
}

/* Stores leave in order, so one that misses would hold up those to the tables too. */
INLINE void prefetch_across(tt_form form, stage now, const row_cursor *r, int64_t at) {
  prefetch_ahead(form, now, r, at);
  if (now == APPLY && !r->c.streams) {
    EACH(i, usual_outputs(form)) {
      prefetch(element_at(form, &r->c, TT_MAX_INPUTS + i, at), r->ahead[TT_MAX_INPUTS + i]);
    }
  }
}

/* With a `second` row, the tables are read and written once for both. */
INLINE void visit_across(tt_form form, stage now, row_cursor *r, row_cursor *second,
                         int64_t earlier_rows, int64_t slot, int64_t at, int count) {
  tables *t = r->tables;
  const int word_count = now == PIVOT ? 0 : sums_of(form, now);
  lane sums[TT_MAX_SUMS];
  load_parameters(form, t, slot, count, &r->c);
  EACH(i, coefficients_of(form, now)) {
    r->c.coefficient[i] = table_load(&t->coefficient[i][slot], count);
  }
  if (now == PIVOT) {
    prefetch_ahead(form, now, r, at);
    move_pivot(form, &r->c, earlier_rows, at, count);
    table_store(&t->coefficient[0][slot], r->c.coefficient[0], count);
    return;
  }
  EACH(i, word_count) {
    sums[i] = table_load((now == APPLY ? t->total[i] : t->sums[i]) + slot, count);
  }
  prefetch_across(form, now, r, at);
  if (second) {
    cursor next = r->c;
    EACH(i, TT_STREAMS) { next.row[i] = second->c.row[i]; }
    prefetch_across(form, now, second, at);
    visit_pair(form, now, &r->c, &next, at, at, sums, sums);
  } else {
    visit(form, now, &r->c, at, count, sums);
  }
  EACH(i, word_count) {
    table_store((now == APPLY ? t->total[i] : t->sums[i]) + slot, sums[i], count);
  }
}

INLINE void sweep_columns(tt_form form, stage now, bool is_usual, const block *given) {
  const int64_t width = given->width, whole = width - (width & (LANES - 1)), slot = given->slot;
  const int64_t end = given->earlier_rows + given->rows;
  row_cursor r;
  begin_rows(form, given, is_usual, &r);
  for (int64_t row = given->earlier_rows; row < end;) {
    const bool has_pair = now != PIVOT && row + 1 < end;
    if (has_pair) {
      row_cursor second = r;
      next_row(given, &second.c);
      for (int64_t at = 0; at < whole; at += LANES) {
        visit_across(form, now, &r, &second, row, slot + at, at, LANES);
      }
    }
    if (has_pair && whole == width) {
      next_row(given, &r.c);
      next_row(given, &r.c);
      row += 2;
      continue;
    }
    for (const int64_t last = row + has_pair; row <= last; row++, next_row(given, &r.c)) {
      for (int64_t at = has_pair ? whole : 0; at < width; at += LANES) {
        visit_across(form, now, &r, NULL, row, slot + at, at, lanes_left(at, width));
      }
    }
  }
}

#endif
