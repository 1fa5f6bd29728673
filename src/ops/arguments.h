/* Checks of a call's tensors, and views of those that pass. */
#ifndef TT_OPS_ARGUMENTS_H
#define TT_OPS_ARGUMENTS_H

#include "ops/call.h"

/* Checks what holds for any operator: each tensor is well formed and on the call's device, and no
 * output overlaps anything. */
trimtab_status tt_check_arguments(const tt_call *call, const tt_argument *arguments, int count);

/* These pass an absent tensor. */
trimtab_status tt_check_dtype(const tt_argument *argument, trimtab_dtype dtype);
trimtab_status tt_check_shape(const tt_argument *argument, int rank, const int64_t *shape);
trimtab_status tt_check_broadcasts(const tt_argument *argument, int rank, const int64_t *shape);

/* The view of a tensor, or of none, whose last axes line up with those of a shape of `rank`. */
tt_view tt_view_of(const trimtab_tensor *tensor, int rank);

/* The view of a tensor that must hold one value for each index of shape[first:end], in that shape
 * or flat, give or take axes of size 1. */
trimtab_status tt_view_along(const tt_argument *argument, const int64_t *shape, int first, int end,
                             tt_view *view);

#endif
