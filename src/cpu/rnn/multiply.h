/* The one matrix kernel behind scans, projections and products. */
#ifndef TT_CPU_RNN_MULTIPLY_H
#define TT_CPU_RNN_MULTIPLY_H

#include "cpu/rnn/grid.h"

#if VECTOR_BYTES == 64 || defined(__aarch64__)
enum { TILE_VECTORS = 4 }; /* with 32 registers */
#else
enum { TILE_VECTORS = 2 };
#endif
enum { TILE_ROWS = 6, WIDEST = 8, RUN_TERMS = 128 };

/* Fewer rows take more panels, to keep enough independent sums in flight. */
INLINE int widest_tile(int64_t rows) {
  if (TILE_VECTORS == 4) {
    return rows == 1 ? WIDEST : rows == 2 ? 6 : TILE_VECTORS;
  }
  return rows == 1 ? WIDEST : rows == 2 ? 4 : rows <= 4 ? 3 : TILE_VECTORS;
}

/* Called before each tile, to prefetch a little of what comes next. All at once, prefetches would
 * fill the core's queue of misses and stall it. */
typedef void errand(void *state);

/* sums = a b. A panel is one vector's width of b: `depth` vectors, one after another. */
typedef struct factors {
  const real *a, *b;
  int64_t row_pitch, panel_pitch; /* of a, and of b */
  int64_t depth;
  grid sums;
  bool adds;      /* to what `sums` holds */
  errand *errand; /* may be NULL */
  void *errand_state;
} factors;

/* Each sum is taken in order, in runs of RUN_TERMS that are then added in order. So its bits do not
 * depend on `rows` and `panels`, nor on whether the runs come in one call. */
void VARIANT(multiply)(const factors *f, int64_t rows, int64_t panels);

/* The last two pieces share what is left evenly, since a sliver would run at a fraction of the
 * rate.
 */
INLINE int64_t next_piece(int64_t left, int64_t most) {
  return left <= most ? left : left < 2 * most ? (left + 1) / 2 : most;
}

/* About how many tiles it has. */
INLINE int64_t tile_count(int64_t rows, int64_t panels, int64_t depth) {
  return tt_divide_up(rows, TILE_ROWS) * tt_divide_up(panels, widest_tile(rows)) *
         tt_divide_up(depth, RUN_TERMS);
}

/* About how long it takes. One row waits for the cache, and more wait for the arithmetic. */
INLINE double multiply_cycles(int64_t rows, int64_t panels, int64_t depth) {
  return (double)tt_max(rows, 2) / 2 * (double)panels * (double)depth;
}

#endif
