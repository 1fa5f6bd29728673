#include "cpu/rnn/matrix.h"

#include "cpu/runtime/arrays.h"
#include "cpu/simd/transpose.h"

/* Rows that are moved side by side, so that both sides are taken in whole lines. */
enum { STRIP_ROWS = 16 };

static bool moves_in_lanes(view v, int64_t columns) {
  return (v.matrix.column_stride == 1 || columns == 1) && tt_compute_dtype(v.dtype) == REAL_DTYPE;
}

INLINE void read_lanes(grid to, view from, int64_t rows, int64_t columns, trimtab_dtype dtype) {
  from.dtype = dtype;
  for (int64_t column = 0; column < columns; column += LANES, to.data += to.vector_pitch) {
    const int count = lanes_left(column, columns);
    for (int64_t row = 0; row < rows; row++) {
      lane_store(REAL_DTYPE, to.data + row * to.row_pitch,
                 load_up_to(dtype, view_from(from, row, column).matrix.data, count));
    }
  }
}

static void read_elements(grid to, view from, int64_t rows, int64_t columns) {
  for (int64_t column = 0; column < columns; column += LANES, to.data += to.vector_pitch) {
    for (int64_t row = 0; row < rows; row++) {
      real *values = to.data + row * to.row_pitch;
      lane_store(REAL_DTYPE, values, lane_of(0));
      for (int i = 0; i < lanes_left(column, columns); i++) {
        values[i] = (real)read_element(from.dtype, view_from(from, row, column + i).matrix.data);
      }
    }
  }
}

static void read_strip(const grid *to, const view *from, int64_t rows, int64_t columns,
                       trimtab_dtype dtype) {
  if (!moves_in_lanes(*from, columns)) {
    read_elements(*to, *from, rows, columns);
  } else if (!is_16_bit(from->dtype)) {
    read_lanes(*to, *from, rows, columns, REAL_DTYPE);
  } else if (from->dtype == TRIMTAB_FLOAT16) {
    read_lanes(*to, *from, rows, columns, TRIMTAB_FLOAT16);
  } else {
    read_lanes(*to, *from, rows, columns, TRIMTAB_BFLOAT16);
  }
  for (int64_t row = 0; row < rows && is_16_bit(dtype) && dtype != from->dtype; row++) {
    for (int64_t vector = 0; vector < vectors_in(columns); vector++) {
      real *values = grid_from(*to, row, vector).data;
      lane_store(REAL_DTYPE, values, lane_round(dtype, lane_load(REAL_DTYPE, values)));
    }
  }
}

/* Stores the first `rows` rows. */
static void transpose_square(real *to, int64_t to_pitch, const real *from, int64_t from_pitch,
                             int rows) {
  lane square[LANES];
  EACH(i, LANES) { square[i] = lane_load(REAL_DTYPE, from + i * from_pitch); }
  lanes_transpose(square);
  EACH(i, LANES) {
    if (i < rows) {
      lane_store(REAL_DTYPE, to + i * to_pitch, square[i]);
    }
  }
}

/* One vector's width of columns. A square at an edge, or of another type, is staged. */
static void read_transposed(grid to, view from, int64_t rows, int columns, trimtab_dtype dtype) {
  const int64_t pitch = from.matrix.column_stride;
  const bool is_plain = from.dtype == REAL_DTYPE && dtype == REAL_DTYPE && columns == LANES;
  _Alignas(VECTOR_BYTES) real staged[LANES * LANES];
  fill_values(staged + (ptrdiff_t)columns * LANES, 0, (int64_t)(LANES - columns) * LANES);
  for (int64_t row = 0; row < rows; row += LANES, to.data += LANES * to.row_pitch) {
    const int count = lanes_left(row, rows);
    const view square = view_transposed(view_from(from, row, 0));
    if (is_plain && count == LANES) {
      transpose_square(to.data, to.row_pitch, square.matrix.data, pitch, LANES);
    } else {
      read_strip(&(grid){staged, LANES, 0}, &square, columns, count, dtype);
      transpose_square(to.data, to.row_pitch, staged, LANES, count);
    }
  }
}

void VARIANT(read_grid)(const grid *to, const view *from, int64_t rows, int64_t columns,
                        trimtab_dtype dtype) {
  if (from->matrix.column_stride != 1 && from->matrix.row_stride == 1) {
    for (int64_t column = 0; column < columns; column += LANES) {
      read_transposed(grid_from(*to, 0, column / LANES), view_from(*from, 0, column), rows,
                      lanes_left(column, columns), dtype);
    }
    return;
  }
  for (int64_t row = 0; row < rows; row += STRIP_ROWS) {
    const grid strip = grid_from(*to, row, 0);
    const view given = view_from(*from, row, 0);
    read_strip(&strip, &given, tt_min(STRIP_ROWS, rows - row), columns, dtype);
  }
}

INLINE void write_lanes(view to, grid from, int64_t rows, int64_t columns, bool adds,
                        trimtab_dtype dtype) {
  to.dtype = dtype;
  for (int64_t row = 0; row < rows; row++) {
    const real *values = grid_from(from, row, 0).data;
    for (int64_t column = 0; column < columns; column += LANES, values += from.vector_pitch) {
      void *place = view_from(to, row, column).matrix.data;
      const int count = lanes_left(column, columns);
      const lane value = lane_load(REAL_DTYPE, values);
      store_up_to(dtype, place, adds ? value + load_up_to(dtype, place, count) : value, count);
    }
  }
}

static void write_elements(view to, grid from, int64_t rows, int64_t columns, bool adds) {
  const tt_output_array sink = {.to.dtype = to.dtype, .scale = 1, .keep = adds};
  for (int64_t top = 0; top < rows; top += STRIP_ROWS) {
    for (int64_t column = 0; column < columns; column++) {
      for (int64_t row = top; row < tt_min(top + STRIP_ROWS, rows); row++) {
        write_element(&sink, view_from(to, row, column).matrix.data,
                      grid_from(from, row, column / LANES).data[column % LANES]);
      }
    }
  }
}

void VARIANT(write_grid)(const view *to, const grid *from, int64_t rows, int64_t columns,
                         bool adds) {
  if (!moves_in_lanes(*to, columns)) {
    write_elements(*to, *from, rows, columns, adds);
  } else if (!is_16_bit(to->dtype)) {
    write_lanes(*to, *from, rows, columns, adds, REAL_DTYPE);
  } else if (to->dtype == TRIMTAB_FLOAT16) {
    write_lanes(*to, *from, rows, columns, adds, TRIMTAB_FLOAT16);
  } else {
    write_lanes(*to, *from, rows, columns, adds, TRIMTAB_BFLOAT16);
  }
}
