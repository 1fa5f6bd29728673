/* Rows of a vector or two. They are reduced transposed, so that each has a lane. One by one, most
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

INLINE void visit_position(tt_form form, bool is_row_norm, const tables *t, positions *bunch,
                           int64_t at, cursor *c, lane *input) {
  EACH(i, is_row_norm ? tt_signature_of(form).parameters : 0) {
    c->parameter[i] = lane_of(t->parameter[i][at]);
  }
  EACH(i, inputs_of(form, REDUCE)) { input[i] = is_absent(c, i) ? lane_of(0) : bunch[i][at]; }
}

INLINE lane shift_across(tt_form form, bool is_row_norm, row_cursor *r, positions *bunch,
                         int64_t width) {
  const int64_t sampled = shift_samples(width);
  lane first = {0}, distances = {0};
  for (int64_t at = 0; at < sampled; at++) {
    lane input[TT_MAX_INPUTS];
    visit_position(form, is_row_norm, r->tables, bunch, at, &r->c, input);
    first = at == 0 ? input[0] : first;
    distances += input[0] - first;
  }
  return shift_from(form, first, distances, sampled);
}

/* Returns whether the sums stand. */
INLINE bool reduce_transposed(tt_form form, action now, bool is_row_norm, row_cursor *r,
                              positions *bunch, int64_t width, tt_range slots) {
  const int word_count = tt_signature_of(form).sums;
  lane sums[TT_MAX_SUMS] = {{0}};
  EACH(i, word_count) { sums[i] = formula_start(form, i); }
  for (int64_t start = 0; start < width; start += SHORT_CHAIN) {
    lane chain[TT_MAX_SUMS], input[TT_MAX_INPUTS];
    EACH(i, word_count) { chain[i] = formula_start(form, i); }
    for (int64_t at = start; at < tt_min(start + SHORT_CHAIN, width); at++) {
      visit_position(form, is_row_norm, r->tables, bunch, at, &r->c, input);
      compute(form, now, &r->c, input, NULL, chain);
    }
    combine_sums(form, sums, chain);
  }
  EACH(i, word_count) { table_store(&r->tables->sums[i][slots.first], sums[i], (int)slots.count); }
  return now != HASTEN || haste_held(sums);
}

INLINE void reduce_short_rows(tt_form form, bool is_row_norm, bool is_fast, const block *given) {
  const int64_t width = given->width, end = given->slot + given->rows;
  row_cursor r;
  begin_rows(form, given, is_fast, &r);
  for (int64_t slot = given->slot; slot < end; slot += LANES) {
    const tt_range slots = {slot, lanes_left(slot, end)};
    const int rows = (int)slots.count;
    positions bunch[TT_MAX_INPUTS];
    EACH(i, inputs_of(form, REDUCE)) {
      const trimtab_dtype dtype = r.c.is_narrow[i] ? r.c.narrow_dtype : form.dtype;
      if (given->moving[i] && !is_absent(&r.c, i)) {
        read_positions(dtype, r.c.row[i], given->stride[i], rows, width, bunch[i]);
      } else if (is_splat(form, &r.c, i)) {
        read_positions(dtype, r.c.row[i], given->stride[i], rows, 1, bunch[i]);
        spread((real *)&bunch[i][1], (real *)bunch[i], LANES, 1, width - 1);
      } else if (!is_absent(&r.c, i)) {
        fill_values((real *)bunch[i], 0, width * LANES);
      }
    }
    for (int row = 0; row < rows && (r.ahead[0] || r.fetches_outputs); row++) {
      row_cursor each = r;
      skip_rows(given, row, &each.c);
      prefetch_pair(form, REDUCE, is_row_norm, &each, 0);
    }
    EACH(i, coefficients_of(form, REDUCE)) {
      r.c.coefficient[i] = table_load(&r.tables->coefficient[i][slot], rows);
    }
    if (!is_row_norm) {
      load_parameters(form, r.tables, slot, rows, &r.c);
    }
    if (tt_signature_of(form).shifted) {
      r.c.coefficient[0] = shift_across(form, is_row_norm, &r, bunch, width);
      table_store(&r.tables->coefficient[0][slot], r.c.coefficient[0], rows);
    }
    if (!TRIES_HASTE || !reduce_transposed(form, HASTEN, is_row_norm, &r, bunch, width, slots)) {
      reduce_transposed(form, is_row_norm ? WEIGH : REDUCE, is_row_norm, &r, bunch, width, slots);
    }
    skip_rows(given, rows, &r.c);
  }
}

INLINE void reduce_any_rows(tt_form form, bool is_row_norm, bool is_fast, const block *given) {
  if (given->width <= SHORT_ROW) {
    reduce_short_rows(form, is_row_norm, is_fast, given);
  } else {
    reduce_rows(form, is_row_norm, is_fast, given);
  }
}

/* Their parameters and parameter gradients stay in registers. */
INLINE void apply_short_rows(tt_form form, bool is_fast, const block *given, int vectors) {
  const block b = *given; /* which no store can change */
  const int dparams = tt_row_dparams(form);
  const int last_count = (int)b.width - (vectors - 1) * LANES;
  lane parameter[2][TT_MAX_PARAMETERS], dparam[2][TT_MAX_DPARAMS] = {{{0}}};
  row_cursor r;
  begin_rows(form, &b, is_fast, &r);
  EACH(v, vectors) {
    load_words((real *)r.tables->parameter + (int64_t)v * LANES, PACK_PITCH,
               tt_signature_of(form).parameters, lanes_left((int64_t)v * LANES, b.width),
               parameter[v]);
    load_words((real *)r.tables->dparam + (int64_t)v * LANES, PACK_PITCH, dparams, LANES,
               dparam[v]);
  }
  for (int64_t slot = b.slot; slot < b.slot + b.rows; slot++, skip_rows(&b, 1, &r.c)) {
    load_slot(form, APPLY, true, &r, slot);
    prefetch_pair(form, APPLY, true, &r, 0);
    EACH(v, vectors) {
      EACH(i, tt_signature_of(form).parameters) { r.c.parameter[i] = parameter[v][i]; }
      visit(form, APPLY, &r.c, (int64_t)v * LANES, v + 1 < vectors ? LANES : last_count, dparam[v]);
    }
  }
  EACH(v, vectors) {
    store_words((real *)r.tables->dparam + (int64_t)v * LANES, PACK_PITCH, dparams, dparam[v]);
  }
}

INLINE void apply_row_norm(tt_form form, bool is_fast, const block *given) {
  if (is_fast && given->width <= LANES) {
    apply_short_rows(form, is_fast, given, 1);
  } else if (is_fast && given->width < SHORT_ROW) {
    apply_short_rows(form, is_fast, given, 2);
  } else {
    apply_rows(form, true, is_fast, given);
  }
}

#endif
