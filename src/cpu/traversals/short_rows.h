/* Rows of a vector or two. They are gathered transposed, so that each has a lane. One by one, most
 * of their time would go to masks, to loops and to adding up each row's lanes. */
#ifndef TT_CPU_TRAVERSALS_SHORT_ROWS_H
#define TT_CPU_TRAVERSALS_SHORT_ROWS_H

#include "cpu/runtime/tables.h"
#include "cpu/simd/transpose.h"
#include "cpu/traversals/inner.h"
#include "cpu/traversals/states.h"

enum { SHORT_ROW = 2 * LANES, SHORT_CHAIN = 8 };

typedef lane positions[SHORT_ROW];

INLINE void load_square(trimtab_dtype dtype, const char *from, int64_t stride, int rows, int count,
                        lane *to) {
  lane square[LANES];
  EACH(row, LANES) {
    square[row] = count == LANES ? lane_load(dtype, from) : lane_load_some(dtype, from, count);
    from += row + 1 < rows ? stride : 0;
  }
  lanes_transpose(square);
  EACH(i, LANES) { to[i] = square[i]; }
}

/* Out of line, for all of a family's kernels. Spare lanes repeat the last row. */
static __attribute__((noinline, unused)) void read_positions(trimtab_dtype dtype, const char *from,
                                                             int64_t stride, int rows,
                                                             int64_t width, lane *to) {
  for (int64_t at = 0; at < width; at += LANES) {
    const char *first = from + at * tt_dtype_bytes(dtype);
    const int count = lanes_left(at, width);
    if (dtype == REAL_DTYPE) {
      load_square(REAL_DTYPE, first, stride, rows, count, to + at);
    } else if (is_16_bit(dtype) && dtype == TRIMTAB_BFLOAT16) {
      load_square(TRIMTAB_BFLOAT16, first, stride, rows, count, to + at);
    } else {
      load_square(dtype, first, stride, rows, count, to + at);
    }
  }
}

INLINE void visit_position(tt_form form, bool lines, const tables *t, positions *group, int64_t at,
                           cursor *c, lane *input) {
  EACH(i, lines ? tt_signature_of(form).parameters : 0) {
    c->parameter[i] = lane_of(t->parameter[i][at]);
  }
  EACH(i, inputs_of(form, GATHER)) { input[i] = is_absent(form, c, i) ? lane_of(0) : group[i][at]; }
  if (c->prepares) {
    formula_prepare(form, input, c->parameter);
  }
}

INLINE lane pivot_across(tt_form form, bool lines, row_cursor *r, positions *group, int64_t width) {
  const int64_t sampled = pivot_samples(width);
  lane first = {0}, distances = {0};
  for (int64_t at = 0; at < sampled; at++) {
    lane input[TT_MAX_INPUTS];
    visit_position(form, lines, r->tables, group, at, &r->c, input);
    first = at == 0 ? input[0] : first;
    distances += input[0] - first;
  }
  return pivot_from(form, first, distances, sampled);
}

/* Returns whether the sums stand. */
INLINE bool gather_group(tt_form form, stage now, bool lines, row_cursor *r, positions *group,
                         int64_t width, tt_range slots) {
  const int word_count = tt_signature_of(form).sums;
  lane sums[TT_MAX_SUMS] = {{0}};
  EACH(i, word_count) { sums[i] = formula_start(form, i); }
  for (int64_t start = 0; start < width; start += SHORT_CHAIN) {
    lane chain[TT_MAX_SUMS], input[TT_MAX_INPUTS];
    EACH(i, word_count) { chain[i] = formula_start(form, i); }
    for (int64_t at = start; at < tt_min(start + SHORT_CHAIN, width); at++) {
      visit_position(form, lines, r->tables, group, at, &r->c, input);
      compute(form, now, &r->c, input, NULL, chain);
    }
    combine_sums(form, sums, chain);
  }
  EACH(i, word_count) { table_store(&r->tables->sums[i][slots.first], sums[i], (int)slots.count); }
  return now != HASTEN || haste_held(sums);
}

INLINE void gather_short_rows(tt_form form, bool lines, bool is_usual, const block *given) {
  const int64_t width = given->width, end = given->slot + given->rows;
  row_cursor r;
  begin_rows(form, given, is_usual, &r);
  for (int64_t slot = given->slot; slot < end; slot += LANES) {
    const tt_range slots = {slot, lanes_left(slot, end)};
    const int rows = (int)slots.count;
    positions group[TT_MAX_INPUTS];
    EACH(i, inputs_of(form, GATHER)) {
      if (given->moving[i]) {
        read_positions(form.dtype, r.c.row[i], given->stride[i], rows, width, group[i]);
      } else if (!is_absent(form, &r.c, i)) {
        fill_values((real *)group[i], 0, width * LANES);
      }
    }
    for (int row = 0; row < rows && (r.ahead[0] || r.fetches_outputs); row++) {
      row_cursor each = r;
      skip_rows(given, row, &each.c);
      prefetch_pair(form, GATHER, lines, &each, 0);
    }
    EACH(i, coefficients_of(form, GATHER)) {
      r.c.coefficient[i] = table_load(&r.tables->coefficient[i][slot], rows);
    }
    if (!lines) {
      load_parameters(form, r.tables, slot, rows, &r.c);
    }
    if (tt_signature_of(form).pivoted) {
      r.c.coefficient[0] = pivot_across(form, lines, &r, group, width);
      table_store(&r.tables->coefficient[0][slot], r.c.coefficient[0], rows);
    }
    if (!TRIES_HASTE || !gather_group(form, HASTEN, lines, &r, group, width, slots)) {
      gather_group(form, lines ? WEIGH : GATHER, lines, &r, group, width, slots);
    }
    skip_rows(given, rows, &r.c);
  }
}

INLINE void gather_any_rows(tt_form form, bool lines, bool is_usual, const block *given) {
  if (given->width <= SHORT_ROW) {
    gather_short_rows(form, lines, is_usual, given);
  } else {
    gather_rows(form, lines, is_usual, given);
  }
}

/* Their parameters and totals stay in registers. */
INLINE void apply_short_lines(tt_form form, bool is_usual, const block *given, int vectors) {
  const block b = *given; /* which no store can change */
  const int totals = (int)tt_min(sums_of(form, APPLY), TT_LINE_TOTALS);
  const int last_count = (int)b.width - (vectors - 1) * LANES;
  lane parameter[2][TT_MAX_PARAMETERS], total[2][TT_MAX_TOTALS] = {{{0}}};
  row_cursor r;
  begin_rows(form, &b, is_usual, &r);
  EACH(v, vectors) {
    load_words((real *)r.tables->parameter + (int64_t)v * LANES, PACK_PITCH,
               tt_signature_of(form).parameters, lanes_left((int64_t)v * LANES, b.width),
               parameter[v]);
    load_words((real *)r.tables->total + (int64_t)v * LANES, PACK_PITCH, totals, LANES, total[v]);
  }
  for (int64_t slot = b.slot; slot < b.slot + b.rows; slot++, skip_rows(&b, 1, &r.c)) {
    load_slot(form, APPLY, true, &r, slot);
    prefetch_pair(form, APPLY, true, &r, 0);
    EACH(v, vectors) {
      EACH(i, tt_signature_of(form).parameters) { r.c.parameter[i] = parameter[v][i]; }
      visit(form, APPLY, &r.c, (int64_t)v * LANES, v + 1 < vectors ? LANES : last_count, total[v]);
    }
  }
  EACH(v, vectors) {
    store_words((real *)r.tables->total + (int64_t)v * LANES, PACK_PITCH, totals, total[v]);
  }
}

INLINE void apply_any_lines(tt_form form, bool is_usual, const block *given) {
  if (is_usual && given->width <= LANES) {
    apply_short_lines(form, is_usual, given, 1);
  } else if (is_usual && given->width < SHORT_ROW) {
    apply_short_lines(form, is_usual, given, 2);
  } else {
    apply_rows(form, true, is_usual, given);
  }
}

#endif
