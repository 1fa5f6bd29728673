/* How a tt_product is laid over a GPU. A block takes one tile of one c, and one part of k. Several
 * parts leave partial sums in scratch, [product][row][part][column], for a tt_collect to add up. */
#ifndef TT_PLAN_GPU_RNN_PRODUCT_H
#define TT_PLAN_GPU_RNN_PRODUCT_H

#include "plan/gpu/plan.h"
#include "plan/product.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Wide tiles are only for tensor cores, and for whole, aligned vectors. */
typedef enum tt_tile_size { TT_SMALL_TILE, TT_SQUARE_TILE, TT_WIDE_TILE } tt_tile_size;

typedef struct tt_product_tile {
  int rows, columns;
  int warps_down, warps_across;
  int step_bytes; /* of k, in each stage of the pipeline */
  int stages;
  int resident; /* the blocks that every card's multiprocessor holds at once */
} tt_product_tile;

TT_CONSTEXPR tt_product_tile tt_product_tile_of(tt_tile_size size) {
  const tt_product_tile small = {32, 32, 2, 2, 128, 4, 3}, square = {128, 128, 2, 4, 64, 6, 1},
                        wide = {128, 256, 2, 4, 64, 4, 1};
  return size == TT_SMALL_TILE ? small : size == TT_SQUARE_TILE ? square : wide;
}

TT_CONSTEXPR int tt_product_threads(tt_product_tile tile) {
  return tile.warps_down * tile.warps_across * TT_WARP;
}

TT_CONSTEXPR int tt_product_stage_bytes(tt_product_tile tile) {
  return (tile.rows + tile.columns) * tile.step_bytes;
}

typedef struct tt_product_plan {
  tt_tile_size size;
  bool is_aligned; /* every vector is whole and aligned; this changes no result */
  int part_depth;
  int64_t tiles_down, tiles_across, parts, blocks;
  size_t scratch_bytes;
} tt_product_plan;

/* The parts, and so the scratch and the order of the sums, do not depend on addresses. */
tt_product_plan tt_gpu_plan_product(const tt_gpu *gpu, const tt_product *product);

#ifdef __cplusplus
}
#endif

#endif
