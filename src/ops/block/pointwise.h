/* A pointwise block, as its checks, or a norm with a branch, hand it to its planner. */
#ifndef TT_OPS_BLOCK_POINTWISE_H
#define TT_OPS_BLOCK_POINTWISE_H

#include "ops/block/operands.h"

enum {
  TT_BLOCK_X,
  TT_BLOCK_BIAS,
  TT_BLOCK_GATE,
  TT_BLOCK_SKIP,
  TT_BLOCK_SLOPE,
  TT_BLOCK_Y,
  TT_BLOCK_OPERANDS
};

typedef struct tt_pointwise_block {
  trimtab_pass order;
  trimtab_activation activation;
  double negative_slope;
  tt_shape shape; /* with elements */
  tt_varied operand[TT_BLOCK_OPERANDS];
} tt_pointwise_block;

void tt_add_pointwise_steps(tt_call *call, const tt_pointwise_block *block);

/* Gives a + b, for a job of this dtype: one of them, or room in the workspace that a new step
 * fills. */
tt_view tt_add_views(tt_call *call, const tt_frame *frame, tt_shape shape, trimtab_dtype dtype,
                     const tt_view *a, const tt_view *b);

#endif
