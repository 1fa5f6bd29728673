/* Matrices of the compute type: their way to and from the caller's, their products, and the layout
 * of packed weights. */
#ifndef TT_CPU_RNN_MATRIX_H
#define TT_CPU_RNN_MATRIX_H

#include "cpu/runtime/threads.h"
#include "cpu/traversals/kernel.h"
#include "plan/scan.h"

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

INLINE view view_transposed(view v) { return (view){v.dtype, tt_transposed(v.matrix)}; }

INLINE view view_of_rows(trimtab_dtype dtype, tt_rows rows) {
  return (view){dtype, {rows.data, rows.pitch, 1}};
}

/* Rounds to `dtype`, and fills each row's last vector up with 0. */
void VARIANT(read_grid)(const grid *to, const view *from, int64_t rows, int64_t columns,
                        trimtab_dtype dtype);

void VARIANT(write_grid)(const view *to, const grid *from, int64_t rows, int64_t columns,
                         bool adds);

/* ---- The one matrix kernel behind scans, projections and products ---- */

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
 * rate. */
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

/* A compiler that is left to choose may fuse in one shape of tile and not in another. */
INLINE lane multiply_add(lane a, lane b, lane c) {
#if defined(__FMA__) || defined(__ARM_FEATURE_FMA) || defined(__FP_FAST_FMA)
  return lane_fma(a, b, c);
#else
  return a * b + c;
#endif
}

/* The most rows for which dot products beat the packing of b. */
enum { MOST_DOT_ROWS = 32 };

/* For one term, with few rows, and a and b both contiguous along k. */
void VARIANT(dot_products)(const trimtab_context *context, const tt_product *product);

size_t VARIANT(product_bytes)(const tt_product *product);
trimtab_status VARIANT(product)(const trimtab_context *context, const tt_product *product,
                                void *scratch);

/* ---- Packed weights: for each vector of units, a panel for each matrix ---- */

/* A block is the units whose products are taken at one time. */
enum {
  BLOCK_VECTORS = 4 * LINE_VECTORS,
  BLOCK_UNITS = BLOCK_VECTORS * LANES,
  BLOCK_REALS = BLOCK_UNITS * TT_GATES
};

INLINE int64_t panel_pitch_for(int64_t depth) { return pitch_for(depth * LANES); }

INLINE tt_range units_of(tt_range vectors, int64_t units) {
  const int64_t first = vectors.first * LANES;
  return (tt_range){first, tt_min(vectors.count * LANES, units - first)};
}

/* The most slices that units are cut into, for threads. */
INLINE int64_t most_slices(int64_t units) { return tt_divide_up(units, BLOCK_UNITS); }

/* The vectors of some of the slices, which share no cache line with the others. Packing and its
 * users all cut by this, so that a thread finds its weights in its own cache. */
INLINE tt_range slice_vectors(int64_t units, int slices, int64_t begin, int64_t end) {
  const int64_t lines = tt_divide_up(units, LINE_REALS);
  const int shift = __builtin_ctz((unsigned)slices);
  const int64_t first = (lines * begin >> shift) * LINE_VECTORS;
  return (tt_range){first,
                    tt_min((lines * end >> shift) * LINE_VECTORS, vectors_in(units)) - first};
}

#endif
