/* A product of few rows reads its weights once, so it takes them where they lie: the lanes go along
 * k, and each dot product ends with a sum across them. */
#include "cpu/rnn/matrix.h"

enum { DOT_ROWS = TILE_VECTORS, DOT_COLUMNS = 4, STRIP_COLUMNS = 64 };

/* Pitches are in bytes. */
typedef struct dots {
  const char *a, *b[DOT_COLUMNS];
  int64_t a_pitch, depth;
  real *sums; /* STRIP_COLUMNS for each row */
} dots;

INLINE void add_terms(const dots *d, trimtab_dtype dtype, int rows, int64_t term, int count,
                      lane sums[][DOT_COLUMNS]) {
  const int64_t offset = term * tt_dtype_bytes(dtype);
  lane weights[DOT_COLUMNS];
  EACH(column, DOT_COLUMNS) { weights[column] = load_up_to(dtype, d->b[column] + offset, count); }
  EACH(row, rows) {
    const lane values = load_up_to(dtype, d->a + row * d->a_pitch + offset, count);
    EACH(column, DOT_COLUMNS) {
      sums[row][column] = multiply_add(values, weights[column], sums[row][column]);
    }
  }
}

/* Runs of RUN_TERMS vectors are added in order, which bounds the error as elsewhere. */
INLINE void take_tile(const dots *d, trimtab_dtype dtype, int rows) {
  for (int64_t term = 0; term < d->depth;) {
    const bool adds = term > 0;
    const int64_t end = tt_min(term + (int64_t)RUN_TERMS * LANES, d->depth);
    lane sums[DOT_ROWS][DOT_COLUMNS];
    EACH(row, rows) {
      EACH(column, DOT_COLUMNS) { sums[row][column] = lane_of(0); }
    }
    for (; term + LANES <= end; term += LANES) {
      add_terms(d, dtype, rows, term, LANES, sums);
    }
    if (term < end) {
      add_terms(d, dtype, rows, term, (int)(end - term), sums);
      term = end;
    }
    EACH(row, rows) {
      EACH(column, DOT_COLUMNS) {
        real *to = d->sums + (ptrdiff_t)row * STRIP_COLUMNS + column;
        *to = lane_sum(sums[row][column])[0] + (adds ? *to : 0);
      }
    }
  }
}

INLINE void take_rows(dots d, trimtab_dtype dtype, int64_t rows) {
  for (; rows >= DOT_ROWS; rows -= DOT_ROWS) {
    take_tile(&d, dtype, DOT_ROWS);
    d.a += DOT_ROWS * d.a_pitch, d.sums += (ptrdiff_t)DOT_ROWS * STRIP_COLUMNS;
  }
  for (; rows > 0; rows--, d.a += d.a_pitch, d.sums += STRIP_COLUMNS) {
    take_tile(&d, dtype, 1);
  }
}

static void take_strip(const tt_product *p, int index, tt_range columns) {
  _Alignas(TT_CACHE_LINE) real sums[MOST_DOT_ROWS * STRIP_COLUMNS];
  const view b = {p->dtype, p->b[index][0]};
  dots d = {.a = p->a[index][0].data,
            .a_pitch = p->a[index][0].row_stride * tt_dtype_bytes(p->dtype),
            .depth = p->k};
  for (int64_t at = 0; at < columns.count; at += DOT_COLUMNS) {
    EACH(i, DOT_COLUMNS) { /* past the end, the last again */
      d.b[i] = view_from(b, 0, columns.first + tt_min(at + i, columns.count - 1)).matrix.data;
    }
    d.sums = sums + at;
    if (!is_16_bit(p->dtype)) {
      take_rows(d, REAL_DTYPE, p->m);
    } else if (p->dtype == TRIMTAB_FLOAT16) {
      take_rows(d, TRIMTAB_FLOAT16, p->m);
    } else {
      take_rows(d, TRIMTAB_BFLOAT16, p->m);
    }
  }
  const view c = view_from((view){p->c_dtype, p->c[index]}, 0, columns.first);
  VARIANT(write_grid)(&c, &(grid){sums, STRIP_COLUMNS, LANES}, p->m, columns.count, p->accumulates);
}

typedef struct strips {
  const tt_product *product;
  int64_t in_each; /* of the products */
  int shares;
} strips;

static void take_shares(int64_t begin, int64_t end, void *state) {
  const strips *s = state;
  const int64_t all = s->product->count * s->in_each;
  for (int64_t i = all * begin / s->shares; i < all * end / s->shares; i++) {
    const int64_t first = i % s->in_each * STRIP_COLUMNS;
    take_strip(s->product, (int)(i / s->in_each),
               (tt_range){first, tt_min(STRIP_COLUMNS, s->product->n - first)});
  }
}

void VARIANT(dot_products)(const trimtab_context *context, const tt_product *product) {
  strips s = {product, tt_divide_up(product->n, STRIP_COLUMNS), 0};
  const double cycles =
      multiply_cycles(product->m, product->count * product->n, vectors_in(product->k));
  s.shares = tt_share_count(cycles, product->count * s.in_each);
  tt_run_shares(context, s.shares, take_shares, &s);
}
