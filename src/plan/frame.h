/* How a tensor's axes become the four indices of a job. */
#ifndef TT_PLAN_FRAME_H
#define TT_PLAN_FRAME_H

#include "plan/job.h"

/* An operand seen along the axes of a common shape, with stride 0 where it is broadcast. */
typedef struct tt_view {
  void *data; /* NULL: absent */
  trimtab_dtype dtype;
  int64_t strides[TRIMTAB_MAX_RANK];
} tt_view;

typedef enum tt_role { TT_OUTER, TT_SEGMENT, TT_CHANNEL, TT_POSITION, TT_ROLES } tt_role;

/* Role r is played by axis[begin[r]] up to axis[begin[r + 1]], slowest first. Axes of size 1 play
 * none. A frame follows the order of the leading operand's strides, but not their values or any
 * other operand's, so a sliced tensor is summed in the same order as a dense one. */
typedef struct tt_frame {
  const int64_t *shape;
  int axis[TRIMTAB_MAX_RANK];
  int begin[TT_ROLES + 1];
} tt_frame;

/* Sets of axes are bit masks. */
static inline unsigned tt_axes_below(int axis) { return (1U << axis) - 1; }
static inline bool tt_has_axis(unsigned axes, int axis) { return (axes >> axis & 1) != 0; }

/* The axes of more than one element along which a view stays put. */
unsigned tt_still_axes(int rank, const int64_t *shape, const tt_view *view);

/* The `reduced` axes that lie inside the `channels` in memory are positions, and the rest of them
 * are segments. All other axes are outer. */
tt_frame tt_frame_channels(int rank, const int64_t *shape, const tt_view *lead, unsigned channels,
                           unsigned reduced);

/* A frame that sums over the `reduced` axes, in the memory order of views[0]. Each of the views
 * that has a contiguous axis where that one has can go in it with no copy. */
tt_frame tt_frame_reduction(int rank, const int64_t *shape, const tt_view *views, int count,
                            unsigned reduced);

/* The frame without those of the `roles`' axes along which `view` stays put. `roles` is a mask. */
tt_frame tt_frame_without_repeats(const tt_frame *frame, const tt_view *view, unsigned roles);

/* Every axis is outer, in the order of `lead`'s memory. */
tt_frame tt_frame_memory_order(int rank, const int64_t *shape, const tt_view *lead);

int64_t tt_frame_extent(const tt_frame *frame, tt_role role);

/* Whether one stride walks `view` through all the axes of a role. With no such axes it is 0. */
bool tt_frame_stride(const tt_frame *frame, const tt_view *view, tt_role role, int64_t *stride);

bool tt_frame_varies(const tt_frame *frame, const tt_view *view, tt_role role);

#endif
