/* Reads, merges and writes the sums that a shared job's processes exchange. */
#ifndef TT_CPU_RUNTIME_SUMS_H
#define TT_CPU_RUNTIME_SUMS_H

#include "cpu/runtime/arrays.h"
#include "plan/share.h"

static inline tt_vector word_of(const tt_sums *sums, int word) {
  tt_vector vector = sums->first_word;
  vector.data = (real *)vector.data + word * sums->word_stride;
  return vector;
}

static inline void write_word(const tt_sums *to, int word, tt_range units, const real *values) {
  write_sink(&(tt_sink){word_of(to, word), 1, 0}, (tt_range){0, 1}, units, values);
}

/* Of at most one vector of units. */
typedef struct few_sums {
  real word[TT_MAX_STATE + 1][LANES];
} few_sums;

/* Merges as a tree, which keeps thousands of parts accurate. */
static few_sums merged_parts(const kernel *k, const tt_sums *from, tt_range parts, tt_range units) {
  const int width = tt_sums_width(k->form);
  if (parts.count == 1) {
    few_sums sums = {0};
    for (int i = 0; i < width; i++) {
      const tt_vector word = word_of(from, i);
      read_vector(&word, parts, units, sums.word[i]);
    }
    return sums;
  }
  const int64_t half = parts.count / 2;
  few_sums sums = merged_parts(k, from, (tt_range){parts.first, half}, units);
  const few_sums other =
      merged_parts(k, from, (tt_range){parts.first + half, parts.count - half}, units);
  k->merge((sheet){(real *)sums.word, LANES}, (const real *)other.word, units.count);
  add_values(sums.word[width - 1], other.word[width - 1], LANES);
  return sums;
}

static inline few_sums merged_sums(const kernel *k, const tt_sums *from, tt_range units) {
  return merged_parts(k, from, (tt_range){0, from->parts}, units);
}

/* The vector of `units` that starts `at` units in. */
static inline tt_range few_units(tt_range units, int64_t at) {
  return (tt_range){units.first + at, lanes_left(at, units.count)};
}

#endif
