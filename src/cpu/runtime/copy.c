/* Strided copies, a rectangle at a time. Its columns run along the axis that is fastest in `to`,
 * and its rows along the one that is fastest in `from` if that is another. Memory sets the pace, so
 * the 16-byte vectors that every machine has are enough. */
#include "cpu/runtime/copy.h"

#include <stdlib.h>
#include <string.h>

#include "cpu/runtime/threads.h"
#include "cpu/simd/inline.h"
#include "plan/cpu/tiling.h"

enum {
  TRANSPOSED_SIDE = 64, /* whole cache lines of both views, which together stay in L1 */
  RECTANGLE_ELEMENTS = TRANSPOSED_SIDE * TRANSPOSED_SIDE,
  CHUNK_BYTES = 16
};

typedef uint16_t chunk __attribute__((vector_size(CHUNK_BYTES)));
typedef uint8_t chunk_of_16 __attribute__((vector_size(CHUNK_BYTES)));
typedef uint32_t chunk_of_4 __attribute__((vector_size(CHUNK_BYTES)));
typedef uint64_t chunk_of_2 __attribute__((vector_size(CHUNK_BYTES)));

/* Strides are in bytes. */
typedef struct axis {
  tt_cut cut;
  int64_t to, from;
} axis;

typedef struct rectangle {
  char *to;
  const char *from;
  int64_t rows, columns;
  int64_t to_row, to_column, from_row, from_column;
} rectangle;

typedef struct copy_plan {
  const tt_copy *copy;
  tt_converter *convert;
  const char *from;
  int rank;
  axis axes[TRIMTAB_MAX_RANK + 1]; /* columns, rows, then the rest from the inside out */
} copy_plan;

/* Given a list of elements in its place, gcc moves each through an integer register. */
#ifdef __clang__
#define SHUFFLE(type, a, b, ...) (chunk) __builtin_shufflevector((type)(a), (type)(b), __VA_ARGS__)
#else
#define SHUFFLE(type, a, b, ...)                                                                   \
  (chunk) __builtin_shuffle((type)(a), (type)(b), (type){__VA_ARGS__})
#endif

/* Alternates the elements of a and b, from the lower or the upper half of each. */
INLINE chunk interleave(chunk a, chunk b, int bytes, bool is_upper) {
  if (bytes == 1) {
    return is_upper
               ? SHUFFLE(chunk_of_16, a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30,
                         15, 31)
               : SHUFFLE(chunk_of_16, a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
  }
  if (bytes == 2) {
    return is_upper ? SHUFFLE(chunk, a, b, 4, 12, 5, 13, 6, 14, 7, 15)
                    : SHUFFLE(chunk, a, b, 0, 8, 1, 9, 2, 10, 3, 11);
  }
  if (bytes == 4) {
    return is_upper ? SHUFFLE(chunk_of_4, a, b, 2, 6, 3, 7) : SHUFFLE(chunk_of_4, a, b, 0, 4, 1, 5);
  }
  return is_upper ? SHUFFLE(chunk_of_2, a, b, 1, 3) : SHUFFLE(chunk_of_2, a, b, 0, 2);
}

/* Shuffling a square's chunks like a deck of cards, log2(side) times, transposes it. */
INLINE void transpose_square(char *to, int64_t to_row, const char *from, int64_t from_column,
                             int bytes) {
  const int side = CHUNK_BYTES / bytes;
  chunk deck[CHUNK_BYTES], shuffled[CHUNK_BYTES];
  EACH(i, side) { memcpy(&deck[i], from + i * from_column, CHUNK_BYTES); }
  EACH(round, __builtin_ctz((unsigned)side)) {
    EACH(i, side) { shuffled[i] = interleave(deck[i / 2], deck[(side + i) / 2], bytes, i % 2); }
    EACH(i, side) { deck[i] = shuffled[i]; }
  }
  EACH(i, side) { memcpy(to + i * to_row, &deck[i], CHUNK_BYTES); }
}

/* A square at an edge overlaps its neighbour, which does no harm in a copy. */
INLINE void transpose(rectangle r, int bytes) {
  const int64_t side = CHUNK_BYTES / bytes;
  for (int64_t down = 0; down < r.rows; down += side) {
    const int64_t row = tt_min(down, r.rows - side);
    for (int64_t across = 0; across < r.columns; across += side) {
      const int64_t column = tt_min(across, r.columns - side);
      transpose_square(r.to + row * r.to_row + column * bytes, r.to_row,
                       r.from + row * bytes + column * r.from_column, r.from_column, bytes);
    }
  }
}

/* `count` is at least a chunk's worth. */
INLINE void repeat_element(char *to, const char *from, int64_t count, int bytes) {
  char copies[CHUNK_BYTES];
  EACH(i, CHUNK_BYTES / bytes) { memcpy(copies + (ptrdiff_t)i * bytes, from, (size_t)bytes); }
  const int64_t last = count * bytes - CHUNK_BYTES;
  for (int64_t at = 0; at < last; at += CHUNK_BYTES) {
    memcpy(to + at, copies, CHUNK_BYTES);
  }
  memcpy(to + last, copies, CHUNK_BYTES);
}

INLINE void copy_rectangle(rectangle r, int bytes) {
  const bool in_chunks = r.to_column == bytes && r.columns * bytes >= CHUNK_BYTES;
  if (in_chunks && r.from_row == bytes && r.rows * bytes >= CHUNK_BYTES && r.from_column != 0 &&
      r.from_column != bytes) {
    transpose(r, bytes);
    return;
  }
  for (int64_t row = 0; row < r.rows; row++) {
    char *to = r.to + row * r.to_row;
    const char *from = r.from + row * r.from_row;
    if (in_chunks && r.from_column == bytes) {
      memcpy(to, from, (size_t)(r.columns * bytes));
    } else if (in_chunks && r.from_column == 0) {
      repeat_element(to, from, r.columns, bytes);
    } else {
      for (int64_t column = 0; column < r.columns; column++) {
        memcpy(to + column * r.to_column, from + column * r.from_column, (size_t)bytes);
      }
    }
  }
}

static void copy_of_type(rectangle r, trimtab_dtype dtype) {
  switch (tt_dtype_bytes(dtype)) {
  case 1:
    copy_rectangle(r, 1);
    break;
  case 2:
    copy_rectangle(r, 2);
    break;
  case 4:
    copy_rectangle(r, 4);
    break;
  default:
    copy_rectangle(r, 8);
  }
}

/* Packs the rectangle, converts it while it is in L1, and copies it out. */
static void convert_rectangle(const copy_plan *plan, rectangle r) {
  const tt_copy *copy = plan->copy;
  const int64_t from_bytes = tt_dtype_bytes(copy->from_dtype),
                to_bytes = tt_dtype_bytes(copy->to_dtype);
  const int64_t count = r.rows * r.columns;
  double wide[RECTANGLE_ELEMENTS];
  float narrow[RECTANGLE_ELEMENTS];
  char *packed = from_bytes < to_bytes ? (char *)narrow : (char *)wide,
       *converted = from_bytes < to_bytes ? (char *)wide : (char *)narrow;
  copy_of_type((rectangle){packed, r.from, r.rows, r.columns, r.columns * from_bytes, from_bytes,
                           r.from_row, r.from_column},
               copy->from_dtype);
  memset(packed + count * from_bytes, 0, (size_t)((-count & (TT_CACHE_LINE - 1)) * from_bytes));
  plan->convert(copy, converted, packed, count);
  copy_of_type((rectangle){r.to, converted, r.rows, r.columns, r.to_row, r.to_column,
                           r.columns * to_bytes, to_bytes},
               copy->to_dtype);
}

static void copy_rectangles(int64_t begin, int64_t end, void *state) {
  const copy_plan *plan = state;
  const axis columns = plan->axes[0], rows = plan->axes[1];
  for (int64_t item = begin; item < end; item++) {
    rectangle r = {plan->copy->to, plan->from, 0, 0, rows.to, columns.to, rows.from, columns.from};
    int64_t index = item;
    for (int i = 0; i < plan->rank; i++) {
      const tt_range range = tt_take_range(plan->axes[i].cut, &index);
      r.to += range.first * plan->axes[i].to;
      r.from += range.first * plan->axes[i].from;
      r.columns = i == 0 ? range.count : r.columns;
      r.rows = i == 1 ? range.count : r.rows;
    }
    if (plan->convert) {
      convert_rectangle(plan, r);
    } else {
      copy_of_type(r, plan->copy->to_dtype);
    }
  }
}

/* Puts the rows second, and cuts them and the columns into rectangles. */
static void cut_rectangles(copy_plan *plan) {
  axis *axes = plan->axes;
  int fastest = 0;
  for (int i = 1; i < plan->rank; i++) {
    fastest = axes[i].from != 0 && llabs(axes[i].from) < llabs(axes[fastest].from) ? i : fastest;
  }
  /* Only a conversion needs its whole rectangle in L1. Longer sides stream better. */
  const int64_t side = plan->convert ? TRANSPOSED_SIDE : 2 * TRANSPOSED_SIDE;
  int64_t width = side * side;
  if (fastest > 0) {
    const axis rows = axes[fastest];
    axes[fastest] = axes[1];
    axes[1] = rows;
    width /= tt_min(rows.cut.extent, side);
  }
  axes[0].cut = tt_cut_evenly(axes[0].cut.extent, width, TRANSPOSED_SIDE / 2);
  axes[1].cut =
      tt_cut_evenly(axes[1].cut.extent, side * side / axes[0].cut.step, TRANSPOSED_SIDE / 2);
}

void tt_cpu_copy(const trimtab_context *context, const tt_copy *copy, tt_converter *convert) {
  const int bytes = tt_dtype_bytes(copy->to_dtype), from_bytes = tt_dtype_bytes(copy->from_dtype);
  const char *fill = (const char *)&copy->fill;
  if (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__) {
    fill += sizeof copy->fill - (size_t)bytes;
  }
  copy_plan plan = {copy, convert, copy->from ? copy->from : fill, (int)tt_max(copy->rank, 2),
                    .axes[1].cut = {1, 1, 1}};
  int64_t elements = 1, rectangles = 1;
  for (int i = 0; i < copy->rank; i++) {
    const int64_t extent = copy->extents[i];
    plan.axes[copy->rank - 1 - i] = (axis){{extent, 1, extent},
                                           copy->to_strides[i] * bytes,
                                           copy->from ? copy->from_strides[i] * from_bytes : 0};
    elements *= extent;
  }
  cut_rectangles(&plan);
  for (int i = 0; i < plan.rank; i++) {
    rectangles *= plan.axes[i].cut.count;
  }
  tt_parallel(context, rectangles, elements, copy_rectangles, &plan);
}
