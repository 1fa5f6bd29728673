#include "ops/overlap.h"

#include "core/error.h"

#include <stdlib.h>

typedef struct byte_span {
  uintptr_t begin, length;
} byte_span;

static int64_t byte_stride(const trimtab_tensor *tensor, int axis) {
  return tensor->shape[axis] > 1 ? tensor->strides[axis] * tt_dtype_bytes(tensor->dtype) : 0;
}

/* The bytes that a tensor reaches, leaving out any axis whose stride is a multiple of `period`. */
static byte_span span_of(const trimtab_tensor *tensor, int64_t period) {
  byte_span span = {(uintptr_t)tensor->data, (uintptr_t)tt_dtype_bytes(tensor->dtype)};
  for (int axis = 0; axis < tensor->rank; axis++) {
    const int64_t stride = byte_stride(tensor, axis);
    if (period == 0 || stride % period != 0) {
      const int64_t reach = stride * (tensor->shape[axis] - 1);
      span.begin += (uintptr_t)tt_min(reach, 0);
      span.length += (uintptr_t)llabs(reach);
    }
  }
  return span;
}

static bool spans_meet(byte_span a, byte_span b) {
  return b.begin - a.begin < a.length || a.begin - b.begin < b.length;
}

/* Whether, modulo one of a's strides, the two tensors keep to different addresses. */
static bool interleave(const trimtab_tensor *a, const trimtab_tensor *b) {
  for (int axis = 0; axis < a->rank; axis++) {
    const int64_t period = llabs(byte_stride(a, axis));
    if (period > 0) {
      const byte_span own = span_of(a, period), other = span_of(b, period);
      const uintptr_t size = (uintptr_t)period;
      const uintptr_t gap = (other.begin % size + size - own.begin % size) % size;
      if (gap >= own.length && size - gap >= other.length) {
        return true;
      }
    }
  }
  return false;
}

/* Each stride must step over all that the smaller ones reach. */
static bool overlaps_itself(const trimtab_tensor *tensor) {
  for (int axis = 0; axis < tensor->rank; axis++) {
    const int64_t stride = llabs(byte_stride(tensor, axis));
    int64_t reach = 0;
    for (int other = 0; other < tensor->rank; other++) {
      const int64_t smaller = llabs(byte_stride(tensor, other));
      reach += other != axis && smaller <= stride ? smaller * (tensor->shape[other] - 1) : 0;
    }
    if (tensor->shape[axis] > 1 && stride <= reach) {
      return true;
    }
  }
  return false;
}

static bool is_in_place(const tt_argument *output, const tt_argument *input) {
  const trimtab_tensor *a = output->tensor, *b = input->tensor;
  bool same = (output->use & input->use & TT_IN_PLACE) && !(input->use & TT_WRITTEN) &&
              a->data == b->data && a->dtype == b->dtype && a->rank == b->rank;
  for (int axis = 0; same && axis < a->rank; axis++) {
    same = a->shape[axis] == b->shape[axis] && byte_stride(a, axis) == byte_stride(b, axis);
  }
  return same;
}

trimtab_status tt_check_overlap(const trimtab_context *context, const tt_argument *arguments,
                                int count) {
  const byte_span workspace = {(uintptr_t)context->workspace, context->workspace_bytes};
  const tt_argument *present[TT_MAX_ARGUMENTS];
  byte_span spans[TT_MAX_ARGUMENTS];
  int present_count = 0;
  for (const tt_argument *argument = arguments; argument < arguments + count; argument++) {
    if (argument->tensor && tt_count(argument->tensor) > 0) {
      const byte_span span = span_of(argument->tensor, 0);
      if (workspace.begin != 0 && workspace.length > 0 && spans_meet(workspace, span)) {
        return TT_INVALID("workspace: overlaps %s", argument->name);
      }
      spans[present_count] = span;
      present[present_count++] = argument;
    }
  }
  for (int i = present_count - 1; i >= 0; i--) {
    const tt_argument *output = present[i];
    if (!(output->use & TT_WRITTEN)) {
      continue;
    }
    if (overlaps_itself(output->tensor)) {
      return TT_INVALID("%s: is an output, and its strides make its elements overlap",
                        output->name);
    }
    for (int j = 0; j < present_count; j++) {
      const trimtab_tensor *other = present[j]->tensor;
      if (j != i && spans_meet(spans[i], spans[j]) && !is_in_place(output, present[j]) &&
          !interleave(output->tensor, other) && !interleave(other, output->tensor)) {
        return TT_INVALID("%s: is an output, and overlaps %s", output->name, present[j]->name);
      }
    }
  }
  return TRIMTAB_OK;
}
