#include "plan/frame.h"

unsigned tt_still_axes(int rank, const int64_t *shape, const tt_view *view) {
  unsigned axes = 0;
  for (int axis = 0; axis < rank; axis++) {
    axes |= shape[axis] > 1 && view->strides[axis] == 0 ? 1U << axis : 0;
  }
  return axes;
}

/* A broadcast axis counts as the slowest. */
static uint64_t pace(const tt_view *view, int axis) {
  const int64_t stride = view->strides[axis];
  return stride == 0 ? UINT64_MAX : (uint64_t)(stride < 0 ? -stride : stride);
}

/* Gives the next role to `axes`, in the memory order of `lead`, or with none in their own. */
static void assign(tt_frame *frame, tt_role role, unsigned axes, const tt_view *lead) {
  const int first = frame->begin[role];
  int end = first;
  for (int axis = 0; axes >> axis != 0; axis++) {
    if (!tt_has_axis(axes, axis) || frame->shape[axis] == 1) {
      continue;
    }
    int at = end++;
    for (; lead && at > first && pace(lead, frame->axis[at - 1]) < pace(lead, axis); at--) {
      frame->axis[at] = frame->axis[at - 1];
    }
    frame->axis[at] = axis;
  }
  frame->begin[role + 1] = end;
}

/* Outer axes keep their own order, which is the one that statistics are stored in. */
static tt_frame frame_of(int rank, const int64_t *shape, const tt_view *lead, unsigned segments,
                         unsigned channels, unsigned positions) {
  tt_frame frame = {.shape = shape};
  assign(&frame, TT_OUTER, tt_axes_below(rank) & ~(segments | channels | positions), NULL);
  assign(&frame, TT_SEGMENT, segments, lead);
  assign(&frame, TT_CHANNEL, channels, lead);
  assign(&frame, TT_POSITION, positions, lead);
  return frame;
}

tt_frame tt_frame_memory_order(int rank, const int64_t *shape, const tt_view *lead) {
  tt_frame frame = {.shape = shape};
  for (tt_role role = TT_OUTER; role < TT_ROLES; role++) {
    assign(&frame, role, role == TT_OUTER ? tt_axes_below(rank) : 0, lead);
  }
  return frame;
}

tt_frame tt_frame_channels(int rank, const int64_t *shape, const tt_view *lead, unsigned channels,
                           unsigned reduced) {
  const tt_frame memory = tt_frame_memory_order(rank, shape, lead);
  unsigned positions = 0;
  for (int at = memory.begin[TT_ROLES] - 1; at >= 0 && !tt_has_axis(channels, memory.axis[at]);
       at--) {
    positions |= reduced & 1U << memory.axis[at];
  }
  return frame_of(rank, shape, lead, reduced & ~positions, channels, positions);
}

static bool continues(const int64_t *shape, const tt_view *view, int slower, int faster) {
  return view->strides[slower] == view->strides[faster] * shape[faster];
}

/* Takes the axes among `wanted`, outwards from memory->axis[*at], that all views walk as one. */
static unsigned take_run(const tt_frame *memory, int *at, unsigned wanted, const tt_view *views,
                         int count) {
  unsigned run = 0;
  for (; *at >= 0 && tt_has_axis(wanted, memory->axis[*at]); --*at) {
    const int axis = memory->axis[*at];
    for (int i = 0; run != 0 && i < count; i++) {
      if (!continues(memory->shape, &views[i], axis, memory->axis[*at + 1])) {
        return run;
      }
    }
    run |= 1U << axis;
  }
  return run;
}

tt_frame tt_frame_reduction(int rank, const int64_t *shape, const tt_view *views, int count,
                            unsigned reduced) {
  const tt_frame memory = tt_frame_memory_order(rank, shape, views);
  int at = memory.begin[TT_ROLES] - 1;
  const unsigned positions = take_run(&memory, &at, reduced, views, count);
  while (at >= 0 && tt_has_axis(reduced, memory.axis[at])) {
    at--;
  }
  const unsigned channels = take_run(&memory, &at, ~reduced, views, count);
  return frame_of(rank, shape, views, reduced & ~positions, channels, positions);
}

tt_frame tt_frame_without_repeats(const tt_frame *frame, const tt_view *view, unsigned roles) {
  tt_frame part = {.shape = frame->shape};
  int count = 0;
  for (tt_role role = TT_OUTER; role < TT_ROLES; role++) {
    for (int at = frame->begin[role]; at < frame->begin[role + 1]; at++) {
      if (!(roles >> role & 1) || view->strides[frame->axis[at]] != 0) {
        part.axis[count++] = frame->axis[at];
      }
    }
    part.begin[role + 1] = count;
  }
  return part;
}

int64_t tt_frame_extent(const tt_frame *frame, tt_role role) {
  int64_t extent = 1;
  for (int at = frame->begin[role]; at < frame->begin[role + 1]; at++) {
    extent *= frame->shape[frame->axis[at]];
  }
  return extent;
}

bool tt_frame_stride(const tt_frame *frame, const tt_view *view, tt_role role, int64_t *stride) {
  const int first = frame->begin[role], last = frame->begin[role + 1] - 1;
  *stride = last < first ? 0 : view->strides[frame->axis[last]];
  for (int at = first; at < last; at++) {
    if (!continues(frame->shape, view, frame->axis[at], frame->axis[at + 1])) {
      return false;
    }
  }
  return true;
}

bool tt_frame_varies(const tt_frame *frame, const tt_view *view, tt_role role) {
  for (int at = frame->begin[role]; at < frame->begin[role + 1]; at++) {
    if (view->strides[frame->axis[at]] != 0) {
      return true;
    }
  }
  return false;
}
