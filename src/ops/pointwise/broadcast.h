/* How the shapes of two operands line up, by NumPy's rule or by Paddle's. */
#ifndef TT_OPS_POINTWISE_BROADCAST_H
#define TT_OPS_POINTWISE_BROADCAST_H

#include "ops/arguments.h"

trimtab_status tt_check_binary(const trimtab_binary *binary);

/* Under Paddle's rule, which operand lies inside the other, and from which of the other's axes. */
typedef struct tt_alignment {
  bool moves[2]; /* x, then y */
  int axis;
} tt_alignment;

trimtab_status tt_align(const trimtab_binary *binary, const tt_argument *x, const tt_argument *y,
                        tt_alignment *alignment);

/* The same for a gradient pass that has z, and only one of x and y. */
trimtab_status tt_align_one(const trimtab_binary *binary, const tt_argument *x,
                            const tt_argument *y, const tt_argument *z, tt_alignment *alignment);

/* A tensor of an operand's shape, with axes of size 1 added so that NumPy's rule aligns it in a
 * result of `rank`. */
trimtab_tensor tt_line_up(tt_alignment alignment, int operand, const trimtab_tensor *tensor,
                          int rank);

/* Sets the rank and the shape of z. Of x and y it reads only those. */
trimtab_status tt_broadcast(const trimtab_binary *binary, const tt_argument *x,
                            const tt_argument *y, trimtab_tensor *z);

#endif
