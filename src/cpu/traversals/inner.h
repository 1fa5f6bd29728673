/* The traversals of inner reductions and row norms. A row's slot holds its coefficients, and in an
 * inner reduction its parameters. */
#ifndef TT_CPU_TRAVERSALS_INNER_H
#define TT_CPU_TRAVERSALS_INNER_H

#include "cpu/traversals/cursor.h"

enum {
  DPARAM_STEPS = 32,   /* the terms of a constant gradient all round one way, so few go in a row */
  ROW_NORM_STEPS = 64, /* of a chain in a row norm: a piece, in the widest vectors */
  MOST_CHAINS = 2      /* independent additions that hide an addition's latency */
};

/* The gradients of a smooth activation are so heavy that hardware keeps up. */
INLINE void prefetch_pair(tt_form form, action now, bool is_row_norm, const row_cursor *r,
                          int64_t at) {
  const int bytes = tt_dtype_bytes(form.dtype), outputs = fast_outputs(form);
  const int64_t count = tt_divide_up(pair_bytes(form), TT_CACHE_LINE);
  if (tt_is_smooth(form) && tt_signature_of(form).dparams > 0) {
    return;
  }
  if (r->ahead[0] != 0) {
    EACH(line, count) {
      prefetch_ahead(form, now, r, at + (int64_t)line * LANES, is_row_norm || outputs == 0);
    }
  }
  if (r->fetches_outputs) {
    EACH(i, count * outputs) {
      const int64_t ahead = now == APPLY ? r->ahead[TT_MAX_INPUTS + i / count] : 0;
      prefetch(r->c.row[TT_MAX_INPUTS + i / count], ahead + at * bytes + i % count * TT_CACHE_LINE,
               is_row_norm);
    }
  }
}

/* In a row norm the parameter gradients vary along the row, so they go to their tables and not to
 * `sums`. */
INLINE void visit_along(tt_form form, action now, bool is_row_norm, row_cursor *r, int64_t at,
                        int count, lane *sums) {
  const bool by_position = is_row_norm && now == APPLY;
  const int word_count = sums_of(form, now);
  lane next[TT_MAX_SUMS];
  if (is_row_norm) {
    load_parameters(form, r->tables, r->first_parameter + at, count, &r->c);
  }
  EACH(i, word_count) {
    next[i] = by_position ? lane_load(REAL_DTYPE, &r->tables->dparam[i][at]) : sums[i];
  }
  visit(form, now, &r->c, at, count, next);
  if (!by_position) {
    EACH(i, word_count) { sums[i] = lane_splice(next[i], sums[i], count); }
  } else if (r->dparams) {
    EACH(i, tt_row_dparams(form)) { lane_store(REAL_DTYPE, &r->tables->dparam[i][at], next[i]); }
  }
}

INLINE void visit_pair_along(tt_form form, action now, bool is_row_norm, row_cursor *r, int64_t at,
                             lane *sums, lane *second_sums) {
  const bool by_position = is_row_norm && now == APPLY;
  const int dparams = by_position ? tt_row_dparams(form) : 0;
  cursor second = r->c;
  lane dparam[2][TT_MAX_DPARAMS] = {{{0}}};
  prefetch_pair(form, now, is_row_norm, r, at);
  if (is_row_norm) {
    load_parameters(form, r->tables, r->first_parameter + at, LANES, &r->c);
    load_parameters(form, r->tables, r->first_parameter + at + LANES, LANES, &second);
  }
  EACH(i, 2 * dparams) {
    dparam[i % 2][i / 2] =
        lane_load(REAL_DTYPE, &r->tables->dparam[i / 2][at + (int64_t)(i % 2) * LANES]);
  }
  visit_pair(form, now, &r->c, &second, at, by_position ? dparam[0] : sums,
             by_position ? dparam[1] : second_sums);
  EACH(i, 2 * dparams) {
    lane_store(REAL_DTYPE, &r->tables->dparam[i / 2][at + (int64_t)(i % 2) * LANES],
               dparam[i % 2][i / 2]);
  }
}

/* Plain sums add, as do those about one shift. Any other formula's are states already. */
INLINE void combine_sums(tt_form form, lane *sums, const lane *other) {
  if (tt_signature_of(form).shifted || tt_signature_of(form).additive) {
    EACH(i, tt_signature_of(form).sums) { sums[i] += other[i]; }
  } else {
    formula_merge(form, sums, other);
  }
}

INLINE int64_t shift_samples(int64_t width) { return tt_min(width, tt_max(SHIFT_SAMPLES, LANES)); }

/* Bits that the storage type lacks are rounded off: every distance would share them, and so round
 * the same way in the sum. */
INLINE lane shift_from(tt_form form, lane first, lane distances, int64_t sampled) {
  return lane_round(form.dtype, first + distances * (1 / (real)sampled));
}

/* The mean of the row's first few elements. */
INLINE lane shift_along(tt_form form, bool is_row_norm, row_cursor *r, int64_t width) {
  const bool is_long = is_row_norm && width > (int64_t)(TT_PIECE_BYTES / sizeof(real));
  const int64_t sampled = is_long ? LONG_ROW_SAMPLES : shift_samples(width);
  lane first = {0}, distances = {0};
  EACH(i, tt_divide_up(is_row_norm ? LONG_ROW_SAMPLES : SHIFT_SAMPLES, LANES)) {
    const int64_t at = (int64_t)i * LANES;
    if (i == 0 || at < sampled) {
      const int count = lanes_left(at, sampled);
      lane input[TT_MAX_INPUTS] = {{0}};
      if (is_row_norm) {
        load_parameters(form, r->tables, at, count, &r->c);
      }
      read_inputs(form, SHIFT, &r->c, at, count, input);
      first = i == 0 ? lane_of(input[0][0]) : first;
      distances += lane_splice(input[0] - first, lane_of(0), count);
    }
  }
  return shift_from(form, first, lane_sum(distances), sampled);
}

INLINE bool is_cached(const row_cursor *r) {
  return r->ahead[0] == 0 && !r->fetches_outputs && !r->c.streams;
}

/* Makes constants of what is_cached has tested, so that a loop tests nothing. */
INLINE row_cursor quieted(row_cursor r) {
  r.ahead[0] = r.fetches_outputs = r.c.streams = false;
  return r;
}

typedef lane row_sums[TT_MAX_SUMS];

/* Sweeps rows from `at` to `end`. Neighbouring vectors go to different sums, if there are two. */
INLINE void finish_rows(tt_form form, action now, bool is_row_norm, row_cursor *r, int rows,
                        int64_t at, int64_t end, row_sums *sums, row_sums *second_sums) {
  if (r->c.is_fast && !tt_is_smooth(form) && is_cached(r)) {
    row_cursor quiet[TT_MOST_ABREAST];
    EACH(row, rows) { quiet[row] = quieted(r[row]); }
    for (; at + 2 * (int64_t)LANES <= end; at += 2 * (int64_t)LANES) {
      EACH(row, rows) {
        visit_pair_along(form, now, is_row_norm, &quiet[row], at, sums[row], second_sums[row]);
      }
    }
  }
  for (; at + 2 * (int64_t)LANES <= end; at += 2 * (int64_t)LANES) {
    EACH(row, rows) {
      visit_pair_along(form, now, is_row_norm, &r[row], at, sums[row], second_sums[row]);
    }
  }
  for (; at < end; at += LANES) {
    EACH(row, rows) {
      visit_along(form, now, is_row_norm, &r[row], at, lanes_left(at, end), sums[row]);
    }
  }
}

INLINE int chains_of(tt_form form) { return tt_signature_of(form).sums <= 3 ? MOST_CHAINS : 1; }

INLINE void reduce_stretch(tt_form form, action now, bool is_row_norm, row_cursor *r, int rows,
                           int64_t at, int64_t end, row_sums *into) {
  const int word_count = tt_signature_of(form).sums;
  const int chains = chains_of(form);
  row_sums sums[MOST_CHAINS][TT_MOST_ABREAST];
  EACH(row, rows) {
    EACH(chain, chains) {
      EACH(i, word_count) { sums[chain][row][i] = formula_start(form, i); }
    }
  }
  finish_rows(form, now, is_row_norm, r, rows, at, end, sums[0], sums[chains - 1]);
  EACH(row, rows) {
    EACH(chain, chains - 1) { combine_sums(form, sums[0][row], sums[chain + 1][row]); }
    if (at > 0) {
      combine_sums(form, sums[0][row], into[row]);
    }
    EACH(i, word_count) { into[row][i] = sums[0][row][i]; }
  }
}

/* A row or its piece has so few stretches that they are unrolled: a loop over them would take
 * registers from the one within. */
INLINE void reduce_stretches(tt_form form, action now, bool is_row_norm, row_cursor *r, int rows,
                             int64_t width, row_sums *sums) {
  const int64_t chain = is_row_norm ? ROW_NORM_STEPS : TT_CHAIN_STEPS;
  const bool shifts = tt_signature_of(form).shifted,
             rounds = shifts || tt_signature_of(form).additive;
  const int64_t stretch = LANES * (rounds ? chain * chains_of(form) : TT_RUN_STEPS);
  const int64_t row_stretches = tt_divide_up(TT_PACK_BYTES / sizeof(real), stretch);
  if (is_row_norm ? row_stretches == 1
                  : shifts) { /* in an inner reduction the planner keeps a shift's run short */
    reduce_stretch(form, now, is_row_norm, r, rows, 0, width, sums);
  } else if (is_row_norm) {
    EACH(i, row_stretches) {
      if (i == 0 || i * stretch < width) {
        reduce_stretch(form, now, is_row_norm, r, rows, i * stretch,
                       tt_min((i + 1) * stretch, width), sums);
      }
    }
  } else {
    int64_t at = 0;
    do {
      reduce_stretch(form, now, is_row_norm, r, rows, at, tt_min(at + stretch, width), sums);
      at += stretch;
    } while (at < width);
  }
}

/* Reduces into `slots`, which are `step` apart. Returns whether the sums stand. */
INLINE bool reduce_abreast(tt_form form, action now, bool is_row_norm, row_cursor *r, int64_t width,
                           tt_range slots, int64_t step) {
  const int word_count = tt_signature_of(form).sums, rows = (int)slots.count;
  row_sums sums[TT_MOST_ABREAST];
  EACH(i, rows * word_count) { sums[i / word_count][i % word_count] = lane_of(0); }
  EACH(row, tt_signature_of(form).shifted ? rows : 0) {
    r[row].c.coefficient[0] = shift_along(form, is_row_norm, &r[row], width);
    r->tables->coefficient[0][slots.first + row * step] = r[row].c.coefficient[0][0];
  }
  reduce_stretches(form, now, is_row_norm, r, rows, width, sums);
  bool stand = true;
  EACH(row, rows) {
    EACH(level, LANE_LEVELS) {
      lane partner[TT_MAX_SUMS];
      EACH(i, word_count) { partner[i] = lane_partner(sums[row][i], level); }
      combine_sums(form, sums[row], partner);
    }
    EACH(i, word_count) { /* haste leaves the others at 0, and this spares their additions */
      r->tables->sums[i][slots.first + row * step] = now == HASTEN && i > 0 ? 0 : sums[row][i][0];
    }
    stand &= now != HASTEN || haste_held(sums[row]);
  }
  return stand;
}

INLINE void apply_row(tt_form form, bool is_row_norm, row_cursor *r, int64_t width, int64_t slot) {
  const int dparams = is_row_norm ? 0 : tt_signature_of(form).dparams;
  const int64_t stretch = dparams > 0 ? (int64_t)DPARAM_STEPS * LANES : width;
  lane dparam[TT_MAX_DPARAMS] = {{0}};
  for (int64_t at = 0; at < width; at += stretch) {
    row_sums part = {{0}};
    finish_rows(form, APPLY, is_row_norm, r, 1, at, tt_min(at + stretch, width), &part, &part);
    EACH(i, dparams) { dparam[i] += part[i]; }
  }
  EACH(i, dparams) {
    if (r->dparams && i < kept_sums(form, APPLY, &r->c)) {
      r->tables->dparam[i][slot] += lane_sum(dparam[i])[0];
    }
  }
}

INLINE void load_slot(tt_form form, action now, bool is_row_norm, row_cursor *r, int64_t slot) {
  EACH(i, coefficients_of(form, now)) {
    r->c.coefficient[i] = lane_of(r->tables->coefficient[i][slot]);
  }
  EACH(i, is_row_norm ? 0 : tt_signature_of(form).parameters) {
    r->c.parameter[i] = lane_of(r->tables->parameter[i][slot]);
  }
}

/* A reduction waits only for memory, which serves several streams faster than one. So it cuts its
 * rows into bunches, and takes one of each at a time. Returns how many rows that settled. */
INLINE int64_t reduce_bunches(tt_form form, bool is_fast, const block *given) {
  const int bunches = tt_signature_of(form).shifted ? TT_MOST_ABREAST / 2 : TT_MOST_ABREAST;
  const int64_t step = given->rows / bunches;
  bool stand = true;
  row_cursor top;
  begin_rows(form, given, is_fast, &top);
  top.ahead[0] = HARDWARE_KEEPS_UP ? 0 : ROW_AHEAD / bunches;
  top.fetches_outputs = false;
  for (int64_t first = 0; stand && first < step; first++, skip_rows(given, 1, &top.c)) {
    row_cursor r[TT_MOST_ABREAST];
    EACH(row, bunches) {
      r[row] = top;
      skip_rows(given, row * step, &r[row].c);
    }
    stand = reduce_abreast(form, TRIES_HASTE ? HASTEN : REDUCE, false, r, given->width,
                           (tt_range){given->slot + first, bunches}, step);
  }
  return stand ? bunches * step : 0;
}

INLINE void reduce_rows(tt_form form, bool is_row_norm, bool is_fast, const block *given) {
  const int64_t width = given->width, end = given->slot + given->rows;
  const int64_t settled =
      tt_signature_of(form).outputs == 0 ? reduce_bunches(form, is_fast, given) : 0;
  row_cursor r;
  begin_rows(form, given, is_fast, &r);
  skip_rows(given, settled, &r.c);
  for (int64_t slot = given->slot + settled; slot < end; slot++, skip_rows(given, 1, &r.c)) {
    load_slot(form, REDUCE, is_row_norm, &r, slot);
    if (!TRIES_HASTE ||
        !reduce_abreast(form, HASTEN, is_row_norm, &r, width, (tt_range){slot, 1}, 0)) {
      reduce_abreast(form, is_row_norm ? WEIGH : REDUCE, is_row_norm, &r, width,
                     (tt_range){slot, 1}, 0);
    }
  }
}

INLINE void apply_rows(tt_form form, bool is_row_norm, bool is_fast, const block *given) {
  const int64_t width = given->width, end = given->slot + given->rows;
  row_cursor r;
  begin_rows(form, given, is_fast, &r);
  for (int64_t slot = given->slot; slot < end; slot++, skip_rows(given, 1, &r.c)) {
    load_slot(form, APPLY, is_row_norm, &r, slot);
    apply_row(form, is_row_norm, &r, width, slot);
  }
}

#endif
