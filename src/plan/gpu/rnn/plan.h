/* How a scan is laid over a GPU. Plain C, so that every plan can be checked without one.
 *
 * A team of blocks shares out the hidden units, and takes some sequences from start to end. These
 * sit in tiles of up to TT_SLOTS, the width of a tensor core's product. A warp takes TT_UNIT_TILE
 * units and a part of their dot products, in slabs of TT_SLAB_BYTES. Its weights stay on chip,
 * unless the scan is stepwise. A round is one tile's products and formula, in which a thread has at
 * most one element: a unit of a batch slot. */
#ifndef TT_PLAN_GPU_RNN_PLAN_H
#define TT_PLAN_GPU_RNN_PLAN_H

#include "plan/gpu/plan.h"
#include "plan/scan.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
  TT_SLOTS = 8,
  TT_UNIT_TILE = 16,
  TT_SLAB_BYTES = 64,
  TT_MESSAGE_SLAB_BYTES = TT_SLOTS * TT_SLAB_BYTES,
  TT_WEIGHT_SLAB_BYTES = TT_UNIT_TILE * TT_SLAB_BYTES, /* of one matrix */
  TT_WEIGHT_SLABS_IN_REGISTERS = 24,                   /* three quarters of a warp's */
  TT_SCAN_WARPS = 8,
  TT_SCAN_THREADS = TT_SCAN_WARPS * TT_WARP,
  TT_MAX_TILES = 16,
  TT_TILE_SPANS = 2 * TT_SLOTS + 1
};

/* Where a team meets. A stepwise team meets only between launches, one for each round. */
typedef enum tt_rnn_scope {
  TT_IN_BLOCK,
  TT_IN_CLUSTER,
  TT_IN_FLAGGED_GRID,
  TT_IN_GRID,
  TT_STEPWISE,
  TT_DIRECT /* it has no team, and no plan */
} tt_rnn_scope;

TT_CONSTEXPR bool tt_rnn_is_cooperative(tt_rnn_scope scope) {
  return scope == TT_IN_FLAGGED_GRID || scope == TT_IN_GRID;
}

/* What is a matter of judgement. The first three numbers are powers of two. */
typedef struct tt_rnn_choice {
  tt_rnn_scope scope;
  int unit_tiles, splits; /* a block has a warp for each pair of these */
  int slots;              /* in use in each tile */
  int tiles;              /* of a team; 1 in a block, a cluster or a flagged grid */
  int stages;             /* rounds that have room in shared memory at once */
  bool elements_apart; /* they have warps of their own, whose loads and stores then delay no product
                        */
} tt_rnn_choice;

typedef struct tt_rnn_plan {
  tt_rnn_choice choice;
  int threads, team_blocks;
  int64_t teams;
  int64_t launch_teams; /* the most in one launch */
  int unit_bits;        /* log2 of a block's units */
  int slot_bits;
  int elements; /* in a tile of a block, made up to a whole warp */

  int slabs;         /* in a row of the weights */
  int held_slabs;    /* by each warp: an even number */
  int shared_slabs;  /* those of them for which it has no registers */
  int sent_slabs;    /* that the team sends for each message */
  int message_slabs; /* in shared memory, where the rest are 0 */

  int scout_lead; /* the steps by which spare threads load inputs early */

  /* Shared memory, as byte offsets. The stages are first: each has a tile's messages, and then its
   * partial sums. */
  int partials_at, stage_bytes;
  int outbox_at, weights_at, carries_at, parameters_at, spans_at, mbarriers_at, shared_bytes;

  /* Scratch. Messages are first, in two halves that rounds take in turn. */
  size_t tile_bytes, half_bytes, scratch_carries, scratch_counters, scratch_bytes;
} tt_rnn_plan;

/* The most slabs that a warp holds, and how many of them in registers. */
TT_CONSTEXPR int tt_rnn_held_slabs(tt_cell cell) { return tt_cell_of(cell).matrices == 1 ? 16 : 8; }

TT_CONSTEXPR int tt_rnn_register_slabs(tt_cell cell) {
  return (int)tt_min(tt_rnn_held_slabs(cell),
                     TT_WEIGHT_SLABS_IN_REGISTERS / tt_cell_of(cell).matrices);
}

/* The biases of a unit, and then its peepholes, made up to whole vectors. */
TT_CONSTEXPR int tt_rnn_parameter_words(tt_cell cell) {
  return tt_cell_of(cell).biases + (tt_cell_of(cell).states > TT_STATE_C ? 8 : 0);
}

/* For each element and split, a backward scan has one sum, and the others one for each gate. */
TT_CONSTEXPR int tt_rnn_partial_words(tt_cell cell, tt_scan_kind kind) {
  return kind == TT_SCAN_BACKWARD || tt_cell_of(cell).gates == 1 ? 1 : TT_GATES;
}

/* Partial sums lie as [unit tile][split][batch slot][unit]. The padding keeps writers off each
 * other's banks. */
TT_CONSTEXPR int tt_rnn_slot_pitch(tt_cell cell, tt_scan_kind kind, trimtab_dtype dtype) {
  return TT_UNIT_TILE * tt_rnn_partial_words(cell, kind) * tt_dtype_bytes(tt_compute_dtype(dtype)) +
         TT_VECTOR_BYTES;
}

/* Messages lie as [slab][message][batch slot][TT_SLAB_BYTES], so that a warp reads a slab in one
 * piece. A step's first round has the most. */
TT_CONSTEXPR int tt_rnn_slab_pitch(tt_cell cell, tt_scan_kind kind) {
  const tt_round first = {cell, kind, 0};
  return tt_message_count(first) * TT_MESSAGE_SLAB_BYTES;
}

TT_CONSTEXPR bool tt_rnn_uses_tensor_cores(trimtab_dtype dtype, bool allow_tf32) {
  return dtype != TRIMTAB_FLOAT32 || allow_tf32;
}

/* The tiles whose sums a stepwise warp has registers for. */
TT_CONSTEXPR int tt_rnn_stepwise_tiles(tt_cell cell, trimtab_dtype dtype, bool allow_tf32) {
  return !tt_rnn_uses_tensor_cores(dtype, allow_tf32) ? (tt_cell_of(cell).gates < TT_GATES ? 2 : 1)
         : dtype == TRIMTAB_FLOAT64                   ? 2
                                                      : 4;
}

TT_CONSTEXPR int64_t tt_rnn_slabs(trimtab_dtype dtype, int64_t depth) {
  return tt_divide_up(depth * tt_dtype_bytes(dtype), TT_SLAB_BYTES);
}

/* The plan that follows from a choice. Only sizes matter to it. */
tt_rnn_plan tt_rnn_lay_out(const tt_gpu *gpu, const tt_scan *scan, tt_rnn_choice choice);

/* Whether the card can run it. */
bool tt_rnn_fits(const tt_gpu *gpu, const tt_rnn_plan *plan);

tt_rnn_choice tt_rnn_choose(const tt_gpu *gpu, const tt_scan *scan);
tt_rnn_choice tt_rnn_choose_stepwise(const tt_scan *scan);

#ifdef __cplusplus
}
#endif

#endif
