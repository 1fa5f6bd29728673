/* Matrices of the compute type, and their way to and from the caller's. */
#ifndef TT_CPU_RNN_GRID_H
#define TT_CPU_RNN_GRID_H

#include "plan/scan.h" /* first, since its parameters would shadow the type `halves` */

#include "cpu/traversals/kernel.h"

enum { LINE_REALS = TT_CACHE_LINE / sizeof(real), LINE_VECTORS = LINE_REALS / LANES };

/* Each row is a number of whole vectors, which need not adjoin. Pitches are in elements. */
typedef struct grid {
  real *data;
  int64_t row_pitch, vector_pitch;
} grid;

INLINE grid grid_from(grid g, int64_t row, int64_t vector) {
  g.data += row * g.row_pitch + vector * g.vector_pitch;
  return g;
}

INLINE int64_t vectors_in(int64_t count) {
  return (int64_t)((uint64_t)(count + LANES - 1) / LANES);
}

/* An odd number of cache lines, so that neighbours fall in different sets. */
INLINE int64_t pitch_for(int64_t count) { return tt_round_up(count, LINE_REALS) | LINE_REALS; }

/* Into L2. */
INLINE void prefetch_bytes(const void *from, int64_t count) {
  for (int64_t at = 0; at < count; at += TT_CACHE_LINE) {
    __builtin_prefetch((const char *)from + at, 0, 2);
  }
  __builtin_prefetch((const char *)from + count - 1, 0, 2);
}

/* `count` is from 1 to LANES. Where masks are slow, whole vectors avoid them. */
INLINE lane load_up_to(trimtab_dtype dtype, const void *from, int count) {
  return count == LANES ? lane_load(dtype, from) : lane_load_some(dtype, from, count);
}

INLINE void store_up_to(trimtab_dtype dtype, void *to, lane value, int count) {
  if (count == LANES) {
    lane_store(dtype, to, value);
  } else {
    lane_store_some(dtype, to, value, count);
  }
}

/* A matrix of any float type. */
typedef struct view {
  trimtab_dtype dtype;
  tt_matrix matrix;
} view;

INLINE view view_from(view v, int64_t row, int64_t column) {
  const int64_t offset = row * v.matrix.row_stride + column * v.matrix.column_stride;
  v.matrix.data = (char *)v.matrix.data + offset * tt_dtype_bytes(v.dtype);
  return v;
}

INLINE view view_transposed(view v) {
  return (view){v.dtype, {v.matrix.data, v.matrix.column_stride, v.matrix.row_stride}};
}

INLINE view view_of_rows(trimtab_dtype dtype, tt_rows rows) {
  return (view){dtype, {rows.data, rows.pitch, 1}};
}

/* Rounds to `dtype`, and fills each row's last vector up with 0. */
void VARIANT(read_grid)(const grid *to, const view *from, int64_t rows, int64_t columns,
                        trimtab_dtype dtype);

void VARIANT(write_grid)(const view *to, const grid *from, int64_t rows, int64_t columns,
                         bool adds);

#endif
