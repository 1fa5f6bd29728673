/* A product is cut into patches of c. Where those are too few for the threads, k is cut into parts
 * too, and a second pass adds up the parts' sums in order.
 *
 * For each run of k, a patch's rows of a are packed into L2, and then a tile's width of b at a time
 * into L1. */
#include "cpu/rnn/matrix.h"
#include "cpu/runtime/tables.h"

enum {
  PATCH_ROWS = 256,
  SHORTEST_PATCH = 48, /* fewer rows do not repay the packing of b */
  PATCH_COLUMNS = 1024 / sizeof(real),
  TILE_COLUMNS = TILE_VECTORS * LANES,
  PART_TERMS = 8 * RUN_TERMS, /* fewer do not repay the second pass */
  STORE_TERMS = 32,           /* take as long as storing their sum */
  ENOUGH_ITEMS = 16,
  MOST_SHARES = 32,
  A_PITCH = RUN_TERMS + LINE_REALS,
  PANEL_PITCH = RUN_TERMS * LANES + LINE_REALS
};

typedef struct product_plan {
  const tt_product *product;
  tt_cut rows, columns, parts;
  int64_t patches;
  int shares;
  int64_t sum_pitch, sum_reals, a_reals; /* of a patch */
  real *scratch;                         /* a for each share; then sums for each share or item */
} product_plan;

static product_plan plan_of(const tt_product *p) {
  product_plan plan = {.product = p, .columns = tt_cut_evenly(p->n, PATCH_COLUMNS, TILE_COLUMNS)};
  const int64_t strips = p->count * plan.columns.count, most_parts = tt_max(p->k / PART_TERMS, 1);
  const double cycles =
      multiply_cycles(p->m, vectors_in(p->n), p->k * p->terms + STORE_TERMS) * p->count;
  const int64_t wanted = tt_share_count(cycles, ENOUGH_ITEMS);
  int64_t height = PATCH_ROWS;
  while (height / 2 >= SHORTEST_PATCH &&
         strips * tt_divide_up(p->m, height) * most_parts < wanted) {
    height /= 2;
  }
  plan.rows = tt_cut_evenly(p->m, height, LANES);
  plan.patches = strips * plan.rows.count;
  int64_t parts = 1;
  while (2 * parts <= most_parts && plan.patches * parts < wanted) {
    parts *= 2;
  }
  plan.parts = tt_cut_evenly(p->k, tt_round_up(tt_divide_up(p->k, parts), LINE_REALS), LINE_REALS);
  /* With up to twice as many shares as items, the empty ones fall evenly among the threads. */
  plan.shares =
      tt_share_count(cycles, tt_min(2 * plan.patches * plan.parts.count - 1, MOST_SHARES));
  plan.sum_pitch = pitch_for(plan.columns.step);
  plan.sum_reals = plan.rows.step * plan.sum_pitch;
  plan.a_reals = plan.rows.step * A_PITCH;
  return plan;
}

static bool is_by_dots(const tt_product *p) {
  bool fits = p->is_one_step && p->m <= MOST_DOT_ROWS && p->terms == 1 && !p->a_is_transposed;
  for (int i = 0; i < p->count; i++) {
    fits &= p->b[i][0].row_stride == 1;
  }
  return fits;
}

size_t VARIANT(product_bytes)(const tt_product *product) {
  if (is_by_dots(product)) {
    return 0;
  }
  const product_plan plan = plan_of(product);
  const int64_t sums = plan.parts.count > 1 ? plan.patches * plan.parts.count : plan.shares;
  return (size_t)(plan.shares * plan.a_reals + sums * plan.sum_reals) * sizeof(real);
}

static grid sums_at(const product_plan *plan, int64_t index) {
  return (grid){plan->scratch + plan->shares * plan->a_reals + index * plan->sum_reals,
                plan->sum_pitch, LANES};
}

typedef struct patch {
  tt_range rows, columns;
  int64_t product;
} patch;

static patch patch_at(const product_plan *plan, int64_t index) {
  const tt_range columns = tt_take_range(plan->columns, &index);
  const tt_range rows = tt_take_range(plan->rows, &index);
  return (patch){rows, columns, index};
}

static void write_patch(const tt_product *p, patch at, grid sums) {
  const view c = view_from((view){p->c_dtype, p->c[at.product]}, at.rows.first, at.columns.first);
  VARIANT(write_grid)(&c, &sums, at.rows.count, at.columns.count, p->accumulates);
}

/* What is left to prefetch of a matrix that is contiguous along its rows. */
typedef struct rectangle {
  view first;
  int64_t rows, columns;
  int64_t at_once; /* rows */
} rectangle;

static rectangle rectangle_of(view v, int64_t rows, int64_t columns) {
  return v.matrix.column_stride == 1 ? (rectangle){v, rows, columns, 0}
                                     : (rectangle){view_transposed(v), columns, rows, 0};
}

static void prefetch_operands(void *state) {
  EACH(operand, 2) {
    rectangle *r = (rectangle *)state + operand;
    for (int64_t i = 0; i < r->at_once && r->rows > 0; i++) {
      r->rows--;
      prefetch_bytes(view_from(r->first, r->rows, 0).matrix.data,
                     r->columns * tt_dtype_bytes(r->first.dtype));
    }
  }
}

/* Prefetches the next run, which has `next` terms, while it multiplies this one. */
static void multiply_run(patch at, view a, view b, int64_t next, factors f) {
  _Alignas(TT_CACHE_LINE) real panels[TILE_VECTORS * PANEL_PITCH];
  rectangle ahead[2] = {0};
  if (next > 0) {
    ahead[0] = rectangle_of(view_from(a, 0, f.depth), at.rows.count, next);
    ahead[1] = rectangle_of(view_from(b, f.depth, 0), next, at.columns.count);
    const int64_t tiles = tile_count(at.rows.count, vectors_in(at.columns.count), f.depth);
    EACH(i, 2) { ahead[i].at_once = tt_divide_up(ahead[i].rows, tiles); }
    f.errand = prefetch_operands;
    f.errand_state = ahead;
  }
  f.b = panels;
  VARIANT(read_grid)(&(grid){(real *)f.a, A_PITCH, LANES}, &a, at.rows.count, f.depth, a.dtype);
  for (int64_t column = 0; column < at.columns.count; column += TILE_COLUMNS) {
    const int64_t width = tt_min(TILE_COLUMNS, at.columns.count - column);
    const view strip = view_from(b, 0, column);
    VARIANT(read_grid)(&(grid){panels, LANES, PANEL_PITCH}, &strip, f.depth, width, b.dtype);
    VARIANT(multiply)(&f, at.rows.count, vectors_in(width));
    f.sums.data += TILE_COLUMNS;
  }
}

static void multiply_shares(int64_t begin, int64_t end, void *state) {
  const product_plan *plan = state;
  const tt_product *p = plan->product;
  const int64_t items = plan->patches * plan->parts.count;
  for (int64_t item = items * begin / plan->shares; item < items * end / plan->shares; item++) {
    const patch at = patch_at(plan, item % plan->patches);
    const tt_range part = tt_range_at(plan->parts, item / plan->patches);
    factors f = {.a = plan->scratch + begin * plan->a_reals,
                 .row_pitch = A_PITCH,
                 .panel_pitch = PANEL_PITCH,
                 .sums = sums_at(plan, plan->parts.count > 1 ? item : begin)};
    for (int term = 0; term < p->terms; term++) {
      const view a = {p->dtype, p->a[at.product][term]}, b = {p->dtype, p->b[at.product][term]};
      for (int64_t done = 0; done < part.count; done += RUN_TERMS, f.adds = true) {
        f.depth = tt_min(RUN_TERMS, part.count - done);
        multiply_run(at, view_from(a, at.rows.first, part.first + done),
                     view_from(b, part.first + done, at.columns.first),
                     tt_min(RUN_TERMS, part.count - done - f.depth), f);
      }
    }
    if (plan->parts.count == 1) {
      write_patch(p, at, f.sums);
    }
  }
}

static void add_up_parts(int64_t begin, int64_t end, void *state) {
  const product_plan *plan = state;
  for (int64_t index = begin; index < end; index++) {
    const patch at = patch_at(plan, index);
    const grid total = sums_at(plan, index);
    for (int64_t row = 0; row < at.rows.count; row++) {
      for (int64_t part = 1; part < plan->parts.count; part++) {
        add_values(grid_from(total, row, 0).data,
                   grid_from(sums_at(plan, index + part * plan->patches), row, 0).data,
                   at.columns.count);
      }
    }
    write_patch(plan->product, at, total);
  }
}

trimtab_status VARIANT(product)(const trimtab_context *context, const tt_product *product,
                                void *scratch) {
  if (is_by_dots(product)) {
    VARIANT(dot_products)(context, product);
    return TRIMTAB_OK;
  }
  product_plan plan = plan_of(product);
  plan.scratch = scratch;
  tt_run_shares(context, plan.shares, multiply_shares, &plan);
  if (plan.parts.count > 1) {
    tt_parallel(context, plan.patches, plan.patches * plan.parts.count * plan.sum_reals,
                add_up_parts, &plan);
  }
  return TRIMTAB_OK;
}
