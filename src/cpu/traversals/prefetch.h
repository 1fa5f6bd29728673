/* What a sweep prefetches. None of this changes a bit of a result. */
#ifndef TT_CPU_TRAVERSALS_PREFETCH_H
#define TT_CPU_TRAVERSALS_PREFETCH_H

#include "cpu/runtime/piece.h"

enum {
  COLUMNS_AHEAD = 4096, /* bytes to prefetch */
  L2_BYTES = 4 << 20,   /* of a few cores: for fewer, prefetching down columns only costs */
  L3_BYTES = 32 << 20,
  CACHED_ELEMENTS = 1 << 20 /* for fewer, prefetching along rows only costs */
};

static inline void fetch_rows_ahead(block *b, int64_t rows) {
  for (int i = 0; i < TT_OPERANDS; i++) {
    b->ahead[i] = rows * b->stride[i];
  }
}

static inline void fetch_bytes_ahead(block *b, int64_t bytes) {
  for (int i = 0; i < TT_OPERANDS; i++) {
    b->ahead[i] = bytes;
  }
}

/* Where hardware keeps up with L3, it also does with memory for a gradient's several inputs. */
static inline bool leaves_rows_to_hardware(const work *w) {
  return HARDWARE_KEEPS_UP && (w->moved_bytes <= L3_BYTES || w->signature.dparams > 0);
}

/* An L1 block's first sweep fetches the cache lines that its second will write, and the second the
 * next L1 block. Long rows read and write so nearly at once that in L3 the hardware keeps up. Where
 * they are written past the caches, both sweeps fetch inputs. */
static inline void look_l1_blocks_ahead(const work *w, bool applies, block *b) {
  if (leaves_rows_to_hardware(w)) {
    return;
  }
  const bool is_short = w->job->channels < TT_SHORT_ROW;
  const bool is_far = w->moved_bytes > (is_short ? L2_BYTES : L3_BYTES / 2);
  b->fetches_outputs = is_far && !applies && !b->streams;
  fetch_rows_ahead(b, w->tiling.l1_rows * (b->streams && !is_short ? 2 : is_far && applies));
}

/* A few rows on; or the tile beside it, once this one is in cache or if it has so few. */
static inline void look_columns_ahead(const work *w, const piece *p, bool applies, block *b) {
  const int64_t row_bytes = p->slots.count * p->layers * tt_dtype_bytes(w->job->form.dtype);
  b->fetches_columns = w->moved_bytes > L2_BYTES;
  const bool is_shallow = w->job->segments <= TT_MOST_ABREAST;
  if (((applies && w->tiling.cached) || is_shallow) && w->tiling.groups.count > 1) {
    fetch_bytes_ahead(b, row_bytes);
  } else {
    fetch_rows_ahead(b, tt_max(tt_divide_up(COLUMNS_AHEAD, row_bytes) + 1, TT_MOST_ABREAST));
  }
}

/* Both sweeps of a cached tile keep memory busy: the first fetches the cache lines that the second
 * will write, and the second fetches the next tile. Rows that lie apart fetch the next row. */
static inline void look_rows_ahead(const work *w, const piece *p, bool applies, block *b) {
  const tt_tiling *tiling = &w->tiling;
  const int64_t elements = tt_elements_of(w->job);
  const bool is_far = elements > CACHED_ELEMENTS;
  const bool skips = tiling->stacks ? is_far && !tiling->cached
                                    : p->slots.count > 1 && tiling->positions.count > 1;
  b->fetches_outputs = is_far && !b->streams && (tiling->cached ? !applies : applies && skips);
  if (is_far && applies && tiling->cached) {
    for (int i = 0; i < TT_OPERANDS; i++) {
      b->ahead[i] = p->slots.count * w->layout.slots.strides[0][i];
    }
  } else if (skips) {
    fetch_rows_ahead(b, 1);
  } else {
    fetch_bytes_ahead(b,
                      elements > (int64_t)4 * CACHED_ELEMENTS && !tiling->applies ? ROW_AHEAD : 0);
  }
}

/* L1 blocks look ahead for themselves, before each sweep. */
static inline void look_ahead(const work *w, const piece *p, bool applies, block *b) {
  if (w->is_dense) {
    fetch_bytes_ahead(b, w->moved_bytes > L3_BYTES ? COLUMNS_AHEAD / 2 : 0);
  } else if (w->tiling.traversal == TT_OUTER_REDUCTION) {
    look_columns_ahead(w, p, applies, b);
  } else if (w->tiling.l1_rows == 0 && !leaves_rows_to_hardware(w)) {
    look_rows_ahead(w, p, applies, b);
  }
}

#endif
