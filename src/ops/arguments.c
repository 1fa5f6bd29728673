#include "ops/arguments.h"

#include <stdlib.h>
#include <string.h>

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

/* Refuses an output that may share memory with itself, another argument or the workspace. Slices
 * that interleave in one buffer, such as its left and right halves, are told apart. */
static trimtab_status check_overlap(const trimtab_context *context, const tt_argument *arguments,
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

static trimtab_status check_tensor(const tt_call *call, const tt_argument *argument) {
  const char *name = argument->name;
  const trimtab_tensor *tensor = argument->tensor;
  TT_TRY(tt_check_geometry(name, tensor));
  const trimtab_device own = tensor->device, wanted = call->context->device;
  if (!(argument->use & TT_ON_HOST) &&
      (own.type != wanted.type || (own.type != TRIMTAB_CPU && own.index != wanted.index))) {
    return TT_INVALID("%s: is on device %s:%d, and the context on %s:%d", name,
                      own.type == TRIMTAB_CPU ? "cpu" : "cuda", own.index,
                      wanted.type == TRIMTAB_CPU ? "cpu" : "cuda", wanted.index);
  }
  if ((unsigned)tensor->dtype >= TT_DTYPES) {
    return TT_INVALID("%s: %d is not a dtype", name, (int)tensor->dtype);
  }
  if (!(argument->use & TT_ANY_DTYPE) && !tt_is_float(tensor->dtype)) {
    return TT_INVALID("%s: is %s, and must be a float type", name, tt_dtype_name(tensor->dtype));
  }
  if (!tensor->data && !call->measure && tt_count(tensor) > 0) {
    return TT_INVALID("%s: data is NULL", name);
  }
  if (((uintptr_t)tensor->data & (uintptr_t)(tt_dtype_bytes(tensor->dtype) - 1)) != 0) {
    return TT_INVALID("%s: data is not aligned to the size of a %s", name,
                      tt_dtype_name(tensor->dtype));
  }
  return TRIMTAB_OK;
}

trimtab_status tt_check_arguments(const tt_call *call, const tt_argument *arguments, int count) {
  for (const tt_argument *argument = arguments; argument < arguments + count; argument++) {
    if (argument->tensor) {
      TT_TRY(check_tensor(call, argument));
    } else if (argument->use & TT_REQUIRED) {
      return TT_INVALID("%s: is required", argument->name);
    }
  }
  return call->measure ? TRIMTAB_OK : check_overlap(call->context, arguments, count);
}

trimtab_status tt_check_dtype(const tt_argument *argument, trimtab_dtype dtype) {
  if (argument->tensor && argument->tensor->dtype != dtype) {
    return TT_INVALID("%s: is %s, and must be %s", argument->name,
                      tt_dtype_name(argument->tensor->dtype), tt_dtype_name(dtype));
  }
  return TRIMTAB_OK;
}

static trimtab_status wrong_shape(const tt_argument *argument, const char *demand, int rank,
                                  const int64_t *shape) {
  return TT_INVALID("%s: has shape %s, and must %s %s", argument->name,
                    tt_show_shape(argument->tensor->rank, argument->tensor->shape).text, demand,
                    tt_show_shape(rank, shape).text);
}

trimtab_status tt_check_shape(const tt_argument *argument, int rank, const int64_t *shape) {
  const trimtab_tensor *tensor = argument->tensor;
  if (tensor &&
      (tensor->rank != rank || memcmp(tensor->shape, shape, (size_t)rank * sizeof *shape) != 0)) {
    return wrong_shape(argument, "have", rank, shape);
  }
  return TRIMTAB_OK;
}

trimtab_status tt_check_broadcasts(const tt_argument *argument, int rank, const int64_t *shape) {
  const trimtab_tensor *tensor = argument->tensor;
  for (int back = 1; tensor && back <= tensor->rank; back++) {
    const int64_t extent = tensor->shape[tensor->rank - back];
    if (back > rank || (extent != 1 && extent != shape[rank - back])) {
      return wrong_shape(argument, "broadcast to", rank, shape);
    }
  }
  return TRIMTAB_OK;
}

static tt_view unstrided_view(const trimtab_tensor *tensor) {
  return tensor ? (tt_view){tensor->data ? tensor->data : tt_unplaced, tensor->dtype, {0}}
                : (tt_view){0};
}

tt_view tt_view_of(const trimtab_tensor *tensor, int rank) {
  tt_view view = unstrided_view(tensor);
  for (int axis = 0; tensor && axis < tensor->rank; axis++) {
    view.strides[axis + rank - tensor->rank] = tensor->shape[axis] > 1 ? tensor->strides[axis] : 0;
  }
  return view;
}

trimtab_status tt_view_along(const tt_argument *argument, const int64_t *shape, int first, int end,
                             tt_view *view) {
  const trimtab_tensor *tensor = argument->tensor;
  *view = unstrided_view(tensor);
  if (!tensor) {
    return TRIMTAB_OK;
  }
  int own[TRIMTAB_MAX_RANK], own_count = 0;
  for (int axis = 0; axis < tensor->rank; axis++) {
    if (tensor->shape[axis] != 1) {
      own[own_count++] = axis;
    }
  }
  const bool is_flat = own_count == 1;
  int64_t count = 1;
  bool matches = true;
  for (int axis = end - 1; axis >= first && matches; axis--) {
    if (shape[axis] == 1) {
      continue;
    }
    if (is_flat) {
      matches = !__builtin_mul_overflow(tensor->strides[own[0]], count, &view->strides[axis]);
    } else {
      matches = own_count > 0 && tensor->shape[own[--own_count]] == shape[axis];
      view->strides[axis] = matches ? tensor->strides[own[own_count]] : 0;
    }
    matches &= !__builtin_mul_overflow(count, shape[axis], &count);
  }
  if (!matches || (is_flat ? tensor->shape[own[0]] != count : own_count > 0)) {
    return wrong_shape(argument, "have", end - first, shape + first);
  }
  return TRIMTAB_OK;
}
