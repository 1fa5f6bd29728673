#include "ops/arguments.h"

#include "core/error.h"
#include "ops/overlap.h"

#include <string.h>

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
  return call->measure ? TRIMTAB_OK : tt_check_overlap(call->context, arguments, count);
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
