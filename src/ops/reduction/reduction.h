#ifndef TT_OPS_REDUCTION_REDUCTION_H
#define TT_OPS_REDUCTION_REDUCTION_H

#include "ops/call.h"

/* Adds a step that sums `from` over the axes along which `to` is broadcast. */
tt_step *tt_sum_to_shape(tt_call *call, int rank, const int64_t *shape, const tt_view *from,
                         const tt_view *to);

/* The same, over the segments and positions of a frame. */
tt_step *tt_sum_in_frame(tt_call *call, const tt_frame *frame, const tt_view *from,
                         const tt_view *to);

#endif
