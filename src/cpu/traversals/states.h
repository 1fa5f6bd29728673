/* From sums to states to coefficients, for whichever family's formulas were included first. Each
 * lane is a slot or a group, so a vector of tiny groups costs what one does. */
#ifndef TT_CPU_TRAVERSALS_STATES_H
#define TT_CPU_TRAVERSALS_STATES_H

#include "cpu/traversals/kernel.h"

INLINE void load_words(const real *from, int64_t pitch, int count, int live, lane *to) {
  EACH(i, count) { to[i] = table_load(from + i * pitch, live); }
}

INLINE void store_words(real *to, int64_t pitch, int count, const lane *from) {
  EACH(i, count) { lane_store(REAL_DTYPE, to + i * pitch, from[i]); }
}

INLINE void open_runs(tt_form form, tables *t, int64_t count) {
  for (int64_t at = 0; at < count; at += LANES) {
    EACH(i, tt_signature_of(form).sums) {
      lane_store(REAL_DTYPE, &t->sums[i][at], formula_start(form, i));
    }
  }
}

INLINE void close_runs(tt_form form, const tt_settings *settings, tables *t, int64_t count,
                       bool weighs, bool merges) {
  const formula_constants constants = formula_constants_of(settings);
  const tt_signature signature = tt_signature_of(form);
  for (int64_t at = 0; at < count; at += LANES) {
    const int live = lanes_left(at, count);
    lane coefficient[TT_MAX_SAVED], sums[TT_MAX_SUMS], run[TT_MAX_STATE], state[TT_MAX_STATE];
    load_words((real *)t->coefficient + at, TABLE_PITCH, signature.saved, live, coefficient);
    load_words((real *)t->sums + at, TABLE_PITCH, signature.sums, live, sums);
    if (weighs) {
      lane parameter[TT_MAX_PARAMETERS];
      load_words((real *)t->parameter + at, PACK_PITCH, signature.parameters, live, parameter);
      formula_weigh(form, &constants, parameter, coefficient, sums);
    }
    formula_close(form, table_load(&t->count[at], live), coefficient, sums, run);
    if (merges) {
      load_words((real *)t->state + at, TABLE_PITCH, signature.state, live, state);
      formula_merge(form, state, run);
    }
    EACH(i, signature.state) {
      lane_store(REAL_DTYPE, &t->state[i][at], merges ? state[i] : run[i]);
    }
  }
}

INLINE void merge_states(tt_form form, sheet into, const real *others, int64_t count) {
  const int word_count = tt_signature_of(form).state;
  for (int64_t at = 0; at < count; at += LANES) {
    const int live = lanes_left(at, count);
    lane state[TT_MAX_STATE], other[TT_MAX_STATE];
    load_words(into.values + at, into.pitch, word_count, live, state);
    load_words(others + at, into.pitch, word_count, live, other);
    formula_merge(form, state, other);
    EACH(i, word_count) { table_store(into.values + i * into.pitch + at, state[i], live); }
  }
}

INLINE void finalize_groups(tt_form form, const tt_settings *settings, sheet states,
                            table *coefficients, table *results, int64_t count) {
  const tt_signature signature = tt_signature_of(form);
  const formula_constants constants = formula_constants_of(settings);
  for (int64_t at = 0; at < count; at += LANES) {
    const int live = lanes_left(at, count);
    lane state[TT_MAX_STATE], coefficient[TT_MAX_COEFFICIENTS], result[TT_MAX_RESULTS];
    if (states.values) {
      load_words(states.values + at, states.pitch, signature.state, live, state);
    } else {
      formula_empty(form, state);
    }
    load_words((real *)coefficients + at, TABLE_PITCH, signature.saved, live, coefficient);
    formula_finalize(form, &constants, state, coefficient, result);
    store_words((real *)coefficients + at, TABLE_PITCH, signature.coefficients, coefficient);
    store_words((real *)results + at, TABLE_PITCH, signature.results, result);
  }
}

#endif
