/* Reads, merges and writes the sums that a shared job's processes exchange. */
#ifndef TT_CPU_RUNTIME_SUMS_H
#define TT_CPU_RUNTIME_SUMS_H

#include "cpu/runtime/arrays.h"
#include "plan/share.h"

static inline tt_array word_of(const tt_sums *sums, int word) {
  tt_array array = sums->first_word;
  array.data = (real *)array.data + word * sums->word_stride;
  return array;
}

static inline void write_word(const tt_sums *to, int word, tt_range groups, const real *values) {
  write_array(&(tt_output_array){word_of(to, word), 1, 0}, (tt_range){0, 1}, groups, values);
}

/* Of at most one vector of groups. */
typedef struct few_sums {
  real word[TT_MAX_STATE + 1][LANES];
} few_sums;

/* Merges as a tree, which keeps thousands of parts accurate. */
static few_sums merged_parts(const kernel *k, const tt_sums *from, tt_range parts,
                             tt_range groups) {
  const int width = tt_sums_width(k->form);
  if (parts.count == 1) {
    few_sums sums = {0};
    for (int i = 0; i < width; i++) {
      const tt_array word = word_of(from, i);
      read_array(&word, parts, groups, sums.word[i]);
    }
    return sums;
  }
  const int64_t half = parts.count / 2;
  few_sums sums = merged_parts(k, from, (tt_range){parts.first, half}, groups);
  const few_sums other =
      merged_parts(k, from, (tt_range){parts.first + half, parts.count - half}, groups);
  k->merge((sheet){(real *)sums.word, LANES}, (const real *)other.word, groups.count);
  add_values(sums.word[width - 1], other.word[width - 1], LANES);
  return sums;
}

static inline few_sums merged_sums(const kernel *k, const tt_sums *from, tt_range groups) {
  return merged_parts(k, from, (tt_range){0, from->parts}, groups);
}

/* The vector of `groups` that starts `at` groups in. */
static inline tt_range few_groups(tt_range groups, int64_t at) {
  return (tt_range){groups.first + at, lanes_left(at, groups.count)};
}

#endif
