/* Chooses a product's tiles and parts by a rough count of the cycles that each choice takes. */
#include "plan/gpu/rnn/product.h"

enum {
  MAX_PART_DEPTH = 1 << 30,
  FETCH_CYCLES = 1000,   /* from asking for a stage to having it */
  BARRIER_CYCLES = 200,  /* the least that a step takes */
  COLLECT_CYCLES = 3000, /* for the launch alone */
  BYTES_PER_CYCLE = 24   /* between one multiprocessor and L2 */
};

static bool has_tensor_cores(const tt_product *product) {
  return tt_dtype_bytes(product->dtype) == 2 ||
         (product->dtype == TRIMTAB_FLOAT32 && product->allow_tf32);
}

/* Of one multiprocessor. Operands of half the size go twice as fast. */
static int multiplies_per_cycle(const tt_product *product) {
  return (has_tensor_cores(product) ? 2200 : 320) / tt_dtype_bytes(product->dtype);
}

static void lay_tiles(const tt_product *product, tt_tile_size size, tt_product_plan *plan) {
  plan->size = size;
  plan->tiles_down = tt_divide_up(product->m, tt_product_tile_of(size).rows);
  plan->tiles_across = tt_divide_up(product->n, tt_product_tile_of(size).columns);
  plan->blocks = product->count * plan->tiles_down * plan->tiles_across * plan->parts;
}

/* Cuts k so that there are at most `blocks` blocks, or else as little as possible. */
static tt_product_plan lay_out(const tt_product *product, tt_tile_size size, int64_t blocks) {
  tt_product_plan plan = {.parts = 1};
  lay_tiles(product, size, &plan);
  const int step = tt_product_tile_of(size).step_bytes / tt_dtype_bytes(product->dtype);
  const int64_t depth = tt_divide_up(product->k, tt_max(1, blocks / plan.blocks));
  plan.part_depth = (int)tt_min(tt_round_up(depth, step), MAX_PART_DEPTH);
  plan.parts = tt_divide_up(product->k, plan.part_depth);
  plan.blocks *= plan.parts;
  if (plan.parts > 1) {
    plan.scratch_bytes = (size_t)(product->count * product->m * plan.parts * product->n) *
                         (size_t)tt_dtype_bytes(tt_compute_dtype(product->dtype));
  }
  return plan;
}

static int64_t count_cycles(const tt_gpu *gpu, const tt_product *product,
                            const tt_product_plan *plan) {
  const tt_product_tile tile = tt_product_tile_of(plan->size);
  const int step = tile.step_bytes / tt_dtype_bytes(product->dtype);
  const int64_t rows = tt_min(tile.rows, product->m), columns = tt_min(tile.columns, product->n);
  const int64_t fetching = (rows + columns) * tile.step_bytes / BYTES_PER_CYCLE;
  const int64_t multiplying = tile.rows * tile.columns * step / multiplies_per_cycle(product);
  const int64_t storing = rows * columns * (int64_t)sizeof(float) / BYTES_PER_CYCLE;
  const int64_t blocks = tt_divide_up(plan->blocks, gpu->multiprocessors);
  const int64_t waves = tt_divide_up(blocks, tile.resident);
  const int64_t each_step = tt_max(blocks * tt_max(tt_max(fetching, multiplying), BARRIER_CYCLES),
                                   waves * FETCH_CYCLES / (tile.stages - 1));
  const int64_t collecting =
      (int64_t)plan->scratch_bytes / (gpu->multiprocessors * BYTES_PER_CYCLE / 2) + COLLECT_CYCLES;
  return product->terms * (waves * FETCH_CYCLES + plan->part_depth / step * each_step) +
         blocks * storing + (plan->parts > 1 ? collecting : 0);
}

/* `pitch` leads from one run of `length` contiguous elements to the next. */
static bool has_whole_vectors(const void *data, int64_t pitch, int64_t length, int bytes) {
  return ((uintptr_t)data | (uintptr_t)(pitch * bytes) | (uintptr_t)(length * bytes)) %
             TT_VECTOR_BYTES ==
         0;
}

static bool is_aligned(const tt_product *product) {
  const int bytes = tt_dtype_bytes(product->dtype);
  bool aligned = true;
  for (int i = 0; i < product->count; i++) {
    for (int term = 0; term < product->terms; term++) {
      const tt_matrix *a = &product->a[i][term], *b = &product->b[i][term];
      aligned = aligned && has_whole_vectors(b->data, b->row_stride, product->n, bytes) &&
                (product->a_is_transposed
                     ? has_whole_vectors(a->data, a->column_stride, product->m, bytes)
                     : has_whole_vectors(a->data, a->row_stride, product->k, bytes));
    }
  }
  return aligned;
}

tt_product_plan tt_gpu_plan_product(const tt_gpu *gpu, const tt_product *product) {
  static const int eighths_of_card[] = {0, 1, 2, 4, 8, 16, 24, 32, 48};
  const tt_tile_size largest = has_tensor_cores(product) ? TT_WIDE_TILE : TT_SQUARE_TILE;
  tt_product_plan best = {0};
  int64_t least = INT64_MAX;
  for (tt_tile_size size = TT_SMALL_TILE; size <= largest; size++) {
    for (size_t i = 0; i < sizeof eighths_of_card / sizeof *eighths_of_card; i++) {
      const tt_product_plan plan =
          lay_out(product, size, gpu->multiprocessors * eighths_of_card[i] / 8);
      const int64_t cycles = count_cycles(gpu, product, &plan);
      if (cycles < least) {
        best = plan, least = cycles;
      }
    }
  }
  best.is_aligned = is_aligned(product);
  if (best.size == TT_WIDE_TILE && !best.is_aligned) {
    lay_tiles(product, TT_SQUARE_TILE, &best);
  }
  return best;
}
