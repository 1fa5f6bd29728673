#include "cpu/rnn/matrix.h"

/* One run, in registers. */
INLINE void multiply_tile(const factors *f, int rows, int panels) {
  if (panels > widest_tile(rows)) {
    return;
  }
  lane sums[TILE_ROWS][WIDEST];
  EACH(row, rows) {
    EACH(panel, panels) { sums[row][panel] = lane_of(0); }
  }
  const real *a = f->a, *b = f->b, *const end = a + f->depth;
  const int64_t row_pitch = f->row_pitch, panel_pitch = f->panel_pitch;
  do {
    lane weights[WIDEST];
    EACH(panel, panels) { weights[panel] = lane_load(REAL_DTYPE, b + panel * panel_pitch); }
    EACH(row, rows) {
      const lane value = lane_of(a[row * row_pitch]);
      EACH(panel, panels) {
        sums[row][panel] = multiply_add(value, weights[panel], sums[row][panel]);
      }
    }
    b += LANES;
  } while (++a < end);
  const grid to = f->sums;
  if (f->adds) {
    EACH(row, rows) {
      EACH(panel, panels) {
        sums[row][panel] += lane_load(REAL_DTYPE, grid_from(to, row, panel).data);
      }
    }
  }
  EACH(row, rows) {
    EACH(panel, panels) {
      lane_store(REAL_DTYPE, grid_from(to, row, panel).data, sums[row][panel]);
    }
  }
}

#define WIDTHS(X, rows)                                                                            \
  X(rows, 1) X(rows, 2) X(rows, 3) X(rows, 4) X(rows, 5) X(rows, 6) X(rows, 7) X(rows, 8)
#define SHAPES(X) WIDTHS(X, 1) WIDTHS(X, 2) WIDTHS(X, 3) WIDTHS(X, 4) WIDTHS(X, 5) WIDTHS(X, 6)
#define DEFINE_TILE(rows, panels)                                                                  \
  static void tile_##rows##_by_##panels(const factors *f) { multiply_tile(f, rows, panels); }
#define LIST_TILE(rows, panels) tile_##rows##_by_##panels,

SHAPES(DEFINE_TILE)

static void (*const tiles[TILE_ROWS * WIDEST])(const factors *f) = {SHAPES(LIST_TILE)};

void VARIANT(multiply)(const factors *f, int64_t rows, int64_t panels) {
  const int widest = widest_tile(rows);
  factors tile = *f;
  for (int64_t panel = 0, width = 0; panel < panels; panel += width) {
    width = next_piece(panels - panel, widest);
    for (int64_t term = 0; term < f->depth; term += RUN_TERMS) {
      tile.b = f->b + panel * f->panel_pitch + term * LANES;
      tile.depth = tt_min(RUN_TERMS, f->depth - term);
      tile.adds = f->adds || term > 0;
      for (int64_t row = 0, height = 0; row < rows; row += height) {
        height = next_piece(rows - row, TILE_ROWS);
        tile.a = f->a + row * f->row_pitch + term;
        tile.sums.data = grid_from(f->sums, row, panel).data;
        if (f->errand) {
          f->errand(f->errand_state);
        }
        tiles[(height - 1) * WIDEST + width - 1](&tile);
      }
    }
  }
}
