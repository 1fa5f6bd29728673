/* The traversal of outer reductions. Each position has a slot. A few rows go abreast, so that the
 * tables are read and written once for all of them, and memory serves several streams. */
#ifndef TT_CPU_TRAVERSALS_OUTER_H
#define TT_CPU_TRAVERSALS_OUTER_H

#include "cpu/traversals/cursor.h"

enum { NARROW_ABREAST = 64 };

/* A running mean, so that it does not matter how the rows are cut into blocks. */
INLINE void move_shift(tt_form form, cursor *c, int64_t earlier_rows, int64_t at, int count) {
  lane input[TT_MAX_INPUTS];
  read_inputs(form, SHIFT, c, at, count, input);
  const lane step = (input[0] - c->coefficient[0]) * (1 / (real)(earlier_rows + 1));
  c->coefficient[0] = earlier_rows == 0 ? input[0] : c->coefficient[0] + step;
}

/* Stores leave in order, so one that misses would hold up those to the tables too. */
INLINE void prefetch_across(tt_form form, action now, const row_cursor *r, int64_t at,
                            int64_t lines) {
  EACH(line, lines) {
    const int64_t first = at + (int64_t)line * LANES;
    prefetch_ahead(form, now, r, first, true);
    if (now == APPLY && !r->c.streams) {
      EACH(i, fast_outputs(form)) {
        prefetch(element_at(form, &r->c, TT_MAX_INPUTS + i, first), r->ahead[TT_MAX_INPUTS + i],
                 true);
      }
    }
  }
}

INLINE real *sums_at(action now, tables *t, int word, int64_t slot) {
  return (now == APPLY ? t->dparam[word] : t->sums[word]) + slot;
}

INLINE void load_column(tt_form form, action now, tables *t, int64_t slot, int count, cursor *c,
                        lane *sums) {
  load_parameters(form, t, slot, count, c);
  EACH(i, coefficients_of(form, now)) {
    c->coefficient[i] = table_load(&t->coefficient[i][slot], count);
  }
  EACH(i, sums_of(form, now)) {
    if (i < kept_sums(form, now, c)) {
      sums[i] = table_load(sums_at(now, t, i, slot), count);
    }
  }
}

INLINE void store_column(tt_form form, action now, tables *t, int64_t slot, int count,
                         const cursor *c, const lane *sums) {
  if (now == SHIFT) {
    table_store(&t->coefficient[0][slot], c->coefficient[0], count);
  }
  EACH(i, sums_of(form, now)) {
    if (i < kept_sums(form, now, c)) {
      table_store(sums_at(now, t, i, slot), sums[i], count);
    }
  }
}

/* These take their cursor by value, and move it down the rows. */
INLINE void visit_down(tt_form form, action now, const block *given, row_cursor r, tt_range rows,
                       int64_t at) {
  const int count = lanes_left(at, given->width);
  lane sums[TT_MAX_SUMS] = {{0}};
  load_column(form, now, r.tables, given->slot + at, count, &r.c, sums);
  if (TRIES_HASTE && now == REDUCE) { /* or the spare lanes' zeros would seem out of range */
    sums[0] = lane_splice(sums[0], lane_of(1), count);
  }
  for (int64_t row = 0; row < rows.count; row++, skip_rows(given, 1, &r.c)) {
    if (now == SHIFT) {
      move_shift(form, &r.c, rows.first + row, at, count);
    } else {
      if (given->fetches_columns) {
        prefetch_across(form, now, &r, at, 1);
      }
      visit(form, now, &r.c, at, count, sums);
    }
  }
  store_column(form, now, r.tables, given->slot + at, count, &r.c, sums);
}

INLINE void step_pair_down(tt_form form, action now, const block *given, row_cursor *r,
                           cursor *second, int64_t at, lane (*sums)[TT_MAX_SUMS]) {
  if (given->fetches_columns) {
    prefetch_across(form, now, r, at, tt_divide_up(pair_bytes(form), TT_CACHE_LINE));
  }
  visit_pair(form, now, &r->c, second, at, sums[0], sums[1]);
  skip_rows(given, 1, &r->c);
  skip_rows(given, 1, second);
}

/* Returns whether the sums stand. Haste must hold before and after, and then changes no bit. */
INLINE bool visit_pair_down(tt_form form, action now, const block *given, row_cursor r,
                            int64_t rows, bool unrolls, int64_t at) {
  const int64_t slot = given->slot + at;
  cursor second = r.c;
  lane sums[2][TT_MAX_SUMS] = {{{0}}};
  load_column(form, now, r.tables, slot, LANES, &r.c, sums[0]);
  load_column(form, now, r.tables, slot + LANES, LANES, &second, sums[1]);
  if (now == HASTEN && !(haste_held(sums[0]) && haste_held(sums[1]))) {
    return false;
  }
  if (unrolls) {
    EACH(row, TT_MOST_ABREAST) {
      if (row < rows) {
        step_pair_down(form, now, given, &r, &second, at, sums);
      }
    }
  } else {
    do {
      step_pair_down(form, now, given, &r, &second, at, sums);
    } while (--rows > 0);
  }
  if (now == HASTEN && !(haste_held(sums[0]) && haste_held(sums[1]))) {
    return false;
  }
  store_column(form, now, r.tables, slot, LANES, &r.c, sums[0]);
  store_column(form, now, r.tables, slot + LANES, LANES, &second, sums[1]);
  return true;
}

INLINE bool is_light(tt_form form) {
  return !tt_is_smooth(form) && tt_signature_of(form).sums <= 3;
}

INLINE void sweep_plane(tt_form form, action now, const block *b, row_cursor r) {
  const int64_t paired = now == SHIFT ? 0 : b->width & -(2 * (int64_t)LANES);
  const bool scatters = r.c.streams && b->stride[0] > b->width * tt_dtype_bytes(form.dtype);
  /* Unrolled, each load has one stride, which hardware prefetches. Heavy formulas gain nothing. */
  const bool is_unrolled = is_light(form) && (r.c.is_fast || tt_signature_of(form).outputs == 0);
  /* With no sums to store, more rows would only run out of registers for their addresses. */
  const int most =
      is_unrolled && now == APPLY && kept_sums(form, now, &r.c) == 0 ? 2 : TT_MOST_ABREAST;
  /* With no pair of vectors to work on meanwhile, each trip to the tables would be waited for. */
  const int64_t abreast = scatters ? 1 : b->width < 2 * (int64_t)LANES ? NARROW_ABREAST : most;
  for (int64_t done = 0; done < b->rows; done += abreast) {
    const tt_range rows = {b->earlier_rows + done, tt_min(abreast, b->rows - done)};
    const bool unrolls = is_unrolled && rows.count == most;
    for (int64_t at = 0; unrolls && at < paired; at += 2 * (int64_t)LANES) {
      if (!(TRIES_HASTE && now == REDUCE && visit_pair_down(form, HASTEN, b, r, most, true, at))) {
        visit_pair_down(form, now, b, r, most, true, at);
      }
    }
    for (int64_t at = 0; !unrolls && at < paired; at += 2 * (int64_t)LANES) {
      visit_pair_down(form, now, b, r, rows.count, false, at);
    }
    for (int64_t at = paired; at < b->width; at += LANES) {
      visit_down(form, now, b, r, rows, at);
    }
    skip_rows(b, rows.count, &r.c);
  }
}

INLINE void sweep_columns(tt_form form, action now, bool is_fast, bool drops_dparams,
                          const block *given) {
  block b = *given; /* which no store can change */
  row_cursor r;
  begin_rows(form, &b, is_fast, &r);
  r.c.operands &= drops_dparams ? ~TT_EVERY(TT_DPARAM) : ~0U;
  /* Stores past the caches are slow unless they fill whole cache lines, and close to each other. */
  r.c.streams &= now == APPLY && pair_bytes(form) >= TT_CACHE_LINE;
  for (int64_t planes = tt_is_norm(form.formula) ? 1 : b.planes; planes > 0; planes--) {
    sweep_plane(form, now, &b, r);
    skip_plane(&b, &r.c);
    b.slot += b.width;
  }
}

/* A form whose sums may serve as its dparams has a copy of its fast path without them. */
INLINE void apply_columns(tt_form form, bool is_fast, const block *given) {
  if (is_fast && tt_signature_of(form).summed && given->dparam_count == 0) {
    sweep_columns(form, APPLY, true, true, given);
  } else {
    sweep_columns(form, APPLY, is_fast, false, given);
  }
}

#endif
