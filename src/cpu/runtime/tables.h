/* Rearranges and merges the values in tables. A write may spill up to a vector past its end. */
#ifndef TT_CPU_RUNTIME_TABLES_H
#define TT_CPU_RUNTIME_TABLES_H

#include "cpu/traversals/kernel.h"

static inline void fill_values(real *to, real value, int64_t count) {
  for (int64_t at = 0; at < count; at += LANES) {
    lane_store(REAL_DTYPE, to + at, lane_of(value));
  }
}

static inline void copy_values(real *to, const real *from, int64_t count) {
  for (int64_t at = 0; at < count; at += LANES) {
    lane_store(REAL_DTYPE, to + at, lane_load(REAL_DTYPE, from + at));
  }
}

/* Never spills, since the next values may be another thread's. */
static inline void add_values(real *to, const real *from, int64_t count) {
  int64_t at = 0;
  for (; at + LANES <= count; at += LANES) {
    lane_store(REAL_DTYPE, to + at,
               lane_load(REAL_DTYPE, to + at) + lane_load(REAL_DTYPE, from + at));
  }
  if (at < count) {
    const int live = lanes_left(at, count);
    const lane sum = lane_load_some(REAL_DTYPE, to + at, live) + table_load(from + at, live);
    lane_store_some(REAL_DTYPE, to + at, sum, live);
  }
}

static inline void merge_dparams(sheet into, const real *other, int64_t count) {
  add_values(into.values, other, count);
}

/* (a, b) becomes (a, a, a, b, b, b) for 3 `copies`, and that whole again for each further layer. */
static inline void spread(real *to, const real *from, int64_t count, int64_t copies,
                          int64_t layers) {
  if (count == 1) {
    fill_values(to, *from, copies * layers);
    return;
  }
  for (int64_t layer = 0; layer < layers; layer++, to += count * copies) {
    if (copies == 1) {
      copy_values(to, from, count);
      continue;
    }
    for (int64_t at = 0; at < count; at++) {
      /* NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): it takes `from` to be empty */
      fill_values(to + at * copies, from[at], copies);
    }
  }
}

/* Merges `layers` layers of `count` slots into the first, as a tree. */
static inline void merge_layers(merge_function *merge, sheet slots, int64_t count, int64_t layers) {
  for (; layers > 1; layers -= layers / 2) {
    merge(slots, slots.values + (layers - layers / 2) * count, layers / 2 * count);
  }
}

/* Merges each of `count` groups of neighbouring slots into one slot. A group folds onto itself
 * while that fills vectors. What is left moves, value by value, into layers with a slot for each
 * group. */
static inline void merge_groups(merge_function *merge, sheet slots, int word_count, int64_t count,
                                int64_t members) {
  int64_t left = members;
  for (; left > LANES; left -= left / 2) {
    for (real *group = slots.values; group < slots.values + count * members; group += members) {
      merge((sheet){group, slots.pitch}, group + left - left / 2, left / 2);
    }
  }
  for (int word = 0; word < word_count && count > 1 && members > 1; word++) {
    real *values = slots.values + word * slots.pitch;
    table grouped;
    copy_values(grouped, values, count * members);
    for (int64_t group = 0; group < count; group++) {
      for (int64_t member = 0; member < left; member++) {
        /* NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Assign): it takes the copy as empty */
        values[member * count + group] = grouped[group * members + member];
      }
    }
  }
  merge_layers(merge, slots, count, left);
}

#endif
