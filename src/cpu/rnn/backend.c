/* The recurrent back end in one variant: all but its scans and products. */
#include "cpu/rnn/elements.h"

enum {
  PACK_CYCLES = 4, /* for a vector */
  PROJECTED_ROWS = 4 * TILE_ROWS
};

static size_t packed_bytes(trimtab_dtype dtype, int count, int64_t units, int64_t depth) {
  (void)dtype;
  return (size_t)(vectors_in(units) * count * panel_pitch_for(depth)) * sizeof(real);
}

typedef struct packing {
  const tt_gate_matrices *matrices;
  real *packed;
  int slices;
} packing;

static void pack_slices(int64_t begin, int64_t end, void *state) {
  const packing *p = state;
  const tt_gate_matrices *m = p->matrices;
  const tt_range vectors = slice_vectors(m->units, p->slices, begin, end);
  const int64_t pitch = panel_pitch_for(m->depth), unit = vectors.first * LANES;
  for (int i = 0; i < m->count; i++) {
    const struct tt_gate_matrix *own = &m->of[i];
    const grid to = {p->packed + (vectors.first * m->count + i) * pitch, LANES, m->count * pitch};
    if (unit < own->units) {
      const view from = view_transposed(view_from((view){own->dtype, own->matrix}, unit, 0));
      VARIANT(read_grid)(&to, &from, own->depth, units_of(vectors, own->units).count, m->dtype);
    }
  }
}

static trimtab_status pack_weights(const trimtab_context *context, const tt_gate_matrices *matrices,
                                   void *packed) {
  const int64_t vectors = vectors_in(matrices->units) * matrices->count * matrices->depth;
  packing p = {matrices, packed,
               tt_share_count((double)vectors * PACK_CYCLES, most_slices(matrices->units))};
  tt_run_shares(context, p.slices, pack_slices, &p);
  return TRIMTAB_OK;
}

static void project_block(const tt_packed_product *p, tt_range rows, tt_range vectors) {
  _Alignas(TT_CACHE_LINE) real sums[PROJECTED_ROWS * BLOCK_REALS];
  _Alignas(TT_CACHE_LINE) real widened[PROJECTED_ROWS * RUN_TERMS];
  const int64_t pitch = panel_pitch_for(p->depth), unit = vectors.first * LANES;
  const real *panels = (const real *)p->packed + vectors.first * p->count * pitch;
  const bool widens = p->dtype != REAL_DTYPE;
  const int64_t stretch = widens ? RUN_TERMS : p->depth;
  for (int64_t term = 0; term < p->depth; term += stretch) {
    const view from = view_from(view_of_rows(p->dtype, p->from), rows.first, term);
    const factors f = {.a = widens ? widened : from.matrix.data,
                       .b = panels + term * LANES,
                       .row_pitch = widens ? RUN_TERMS : p->from.pitch,
                       .panel_pitch = pitch,
                       .depth = tt_min(stretch, p->depth - term),
                       .sums = {sums, BLOCK_REALS, LANES},
                       .adds = term > 0};
    if (widens) {
      VARIANT(read_grid)(&(grid){widened, RUN_TERMS, LANES}, &from, rows.count, f.depth, p->dtype);
    }
    VARIANT(multiply)(&f, rows.count, vectors.count * p->count);
  }
  for (int64_t gate = 0; gate < p->count; gate++) {
    const view to = view_from(view_of_rows(p->dtype, p->to), rows.first, gate * p->units + unit);
    const grid from = {sums + gate * LANES, BLOCK_REALS, (int64_t)p->count * LANES};
    VARIANT(write_grid)
    (&to, &from, rows.count, units_of(vectors, p->units).count, false);
  }
}

/* Shares cut either the rows or the units. */
typedef struct projecting {
  const tt_packed_product *projection;
  int shares;
  bool cuts_rows;
} projecting;

static void project_shares(int64_t begin, int64_t end, void *state) {
  enum { CACHED_ROWS = 8 * PROJECTED_ROWS }; /* they stay in L2 while the weights go by */
  const projecting *job = state;
  const tt_packed_product *p = job->projection;
  const int64_t first_row = job->cuts_rows ? p->rows * begin / job->shares : 0;
  const int64_t end_row = job->cuts_rows ? p->rows * end / job->shares : p->rows;
  const tt_range vectors = job->cuts_rows ? (tt_range){0, vectors_in(p->units)}
                                          : slice_vectors(p->units, job->shares, begin, end);
  for (int64_t top = first_row; top < end_row; top += CACHED_ROWS) {
    const int64_t bottom = tt_min(top + CACHED_ROWS, end_row);
    for (int64_t at = 0; at < vectors.count; at += BLOCK_VECTORS) {
      const tt_range some = {vectors.first + at, tt_min(BLOCK_VECTORS, vectors.count - at)};
      for (int64_t row = top; row < bottom; row += PROJECTED_ROWS) {
        project_block(p, (tt_range){row, tt_min(PROJECTED_ROWS, bottom - row)}, some);
      }
    }
  }
}

static void project(const trimtab_context *context, const tt_packed_product *projection) {
  const int64_t by_rows = projection->rows / PROJECTED_ROWS;
  const int64_t by_units = most_slices(projection->units);
  const double cycles = multiply_cycles(
      projection->rows, vectors_in(projection->units) * projection->count, projection->depth);
  projecting job = {projection, tt_share_count(cycles, tt_max(by_rows, by_units)),
                    by_rows > by_units};
  tt_run_shares(context, job.shares, project_shares, &job);
}

static void copy_sequences(int64_t begin, int64_t end, void *state) {
  const tt_live_copy *copy = state;
  const int64_t bytes = tt_dtype_bytes(copy->dtype);
  for (int64_t sequence = begin; sequence < end; sequence++) {
    const tt_span span = tt_span_of(&copy->sequences, sequence);
    for (int64_t step = 0; step < span.length; step++) {
      const int64_t row = span.first + step * copy->sequences.time_stride;
      memcpy((char *)copy->to.data + row * copy->to.pitch * bytes,
             (const char *)copy->from.data + row * copy->from.pitch * bytes,
             (size_t)(copy->width * bytes));
    }
  }
}

static trimtab_status copy_live(const trimtab_context *context, const tt_live_copy *given) {
  tt_live_copy copy = *given;
  tt_parallel(context, copy.sequences.batch, copy.sequences.rows * copy.width, copy_sequences,
              &copy);
  return TRIMTAB_OK;
}

const tt_rnn_backend VARIANT(rnn) = {
    packed_bytes,           pack_weights,     VARIANT(scan_bytes), VARIANT(scan),
    VARIANT(product_bytes), VARIANT(product), copy_live,           project,
    MOST_DOT_ROWS};
