/* Where the CPU finds a job's slots and segments in memory. */
#ifndef TT_PLAN_CPU_AXES_H
#define TT_PLAN_CPU_AXES_H

#include "plan/cpu/tiling.h"

/* Axes behind one flat index, innermost first, merged wherever every operand allows it. */
typedef struct tt_axes {
  int rank;
  int64_t
      block_gap; /* bytes that every operand skips after each TT_BLOCK_CHANNELS of the first axis */
  int64_t extents[TRIMTAB_MAX_RANK + 2];
  int64_t strides[TRIMTAB_MAX_RANK + 2][TT_OPERANDS]; /* in bytes; 0 for an absent operand */
} tt_axes;

typedef struct tt_layout {
  int64_t steps[TT_OPERANDS]; /* from one position to the next */
  tt_axes slots, segments;
  bool layers_touch; /* each segment starts where the last one ends */
} tt_layout;

void tt_layout_of(const tt_job *job, const tt_tiling *tiling, tt_layout *layout);

/* In bytes, from one element to the next along the contiguous axis. */
static inline int64_t tt_operand_step(const tt_job *job, int operand) {
  return tt_operand_at(job, operand)->is_splat ? 0 : tt_operand_bytes(job, operand);
}

/* Moves each operand's pointer on by `index`. Returns how many indices from there on are evenly
 * spaced, by strides[0]. */
static inline int64_t tt_advance(const tt_axes *axes, int64_t index, char **data) {
  const int64_t first = index < axes->extents[0] ? index : index % axes->extents[0];
  for (int axis = 0; axis < axes->rank && index > 0; axis++) {
    const int64_t extent = axes->extents[axis], rest = index < extent ? 0 : index / extent;
    const int64_t digit = index - rest * extent;
    for (int i = 0; i < TT_OPERANDS && digit > 0; i++) {
      data[i] += digit * axes->strides[axis][i];
    }
    index = rest;
  }
  if (axes->block_gap == 0) {
    return axes->extents[0] - first;
  }
  for (int i = 0; i < TT_OPERANDS; i++) {
    data[i] += axes->strides[0][i] != 0 ? first / TT_BLOCK_CHANNELS * axes->block_gap : 0;
  }
  return tt_min(axes->extents[0] - first, TT_BLOCK_CHANNELS - first % TT_BLOCK_CHANNELS);
}

#endif
