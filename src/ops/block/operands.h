/* The operands of a block, which may be broadcast in any way, and how they enter a job. */
#ifndef TT_OPS_BLOCK_OPERANDS_H
#define TT_OPS_BLOCK_OPERANDS_H

#include "ops/call.h"

/* An operand in any of the three passes. Its direction is the gradient that arrives for its first
 * gradient. For a result, the gradient is what arrives, and the direction is written. */
typedef struct tt_varied {
  tt_view value, direction, gradient;
} tt_varied;

/* For a row of a table whose slots index an array of them, taken as views. */
enum { TT_VALUE, TT_DIRECTION_OF, TT_GRADIENT_OF, TT_VIEWS_EACH };
#define TT_SLOT(operand, view) .slot = ((operand)*TT_VIEWS_EACH + TT_##view)

static inline tt_view *tt_view_at(tt_varied *operands, int slot) {
  tt_varied *operand = &operands[slot / TT_VIEWS_EACH];
  const int view = slot % TT_VIEWS_EACH;
  return view == TT_VALUE          ? &operand->value
         : view == TT_DIRECTION_OF ? &operand->direction
                                   : &operand->gradient;
}

static inline bool tt_is_present(const tt_varied *operand) {
  return operand->value.data || operand->direction.data || operand->gradient.data;
}

/* The shape that a call's views share. */
typedef struct tt_shape {
  int rank;
  const int64_t *extents;
} tt_shape;

/* The axes along which none of it varies. */
unsigned tt_axes_shared(tt_shape shape, const tt_varied *operand);

/* The dtype of a job with this view, and others whose dtype is `so_far`, or TT_NO_DTYPE. */
#define TT_NO_DTYPE ((trimtab_dtype)TT_DTYPES)
trimtab_dtype tt_common_dtype(trimtab_dtype so_far, const tt_view *view);

/* The same for an output, which counts only if it has the whole shape. */
trimtab_dtype tt_dtype_to_write(trimtab_dtype so_far, tt_shape shape, const tt_view *output);

/* These give what a job is to write for a gradient. Where that is broadcast further, it is room in
 * the workspace, which a later step sums. */
tt_output_array tt_dparam_for(tt_call *call, tt_step *step, tt_shape shape,
                              const tt_view *gradient);
tt_view tt_output_for(tt_call *call, tt_step *step, tt_shape shape, const tt_view *gradient);

/* For several gradients that are the job's `output`, or sums of it. */
void tt_sum_output(tt_call *call, tt_step *step, tt_shape shape, tt_view *output,
                   const tt_view *gradient);

#endif
