#include "ops/arguments.h"

#include "core/error.h"
#include "ops/overlap.h"

#include <stdio.h>
#include <string.h>

/* Far beyond any memory, and low enough that planners can add and scale sizes without overflow. */
static const int64_t MAX_ELEMENTS = INT64_C(1) << 48;

tt_shape_text tt_show_shape(int rank, const int64_t *shape) {
  tt_shape_text shown = {"("};
  size_t used = 1;
  for (int axis = 0; axis < rank; axis++) {
    used += (size_t)snprintf(shown.text + used, sizeof shown.text - used, "%s%lld",
                             axis > 0 ? ", " : "", (long long)shape[axis]);
  }
  shown.text[used] = ')';
  return shown;
}

trimtab_status tt_check_struct(const char *name, const void *given, size_t known_size) {
  enum { LARGEST_STRUCT = 4096 };
  if (!given) {
    return TT_INVALID("%s: is NULL", name);
  }
  const size_t size = *(const size_t *)given;
  if (size < known_size || size > LARGEST_STRUCT) {
    return TT_INVALID("%s: its size field is %zu, not %zu; start from the struct's _INIT value",
                      name, size, known_size);
  }
  for (size_t at = known_size; at < size; at++) {
    if (((const char *)given)[at] != 0) {
      return TT_FAIL(TRIMTAB_UNSUPPORTED, "%s: sets a field that trimtab %s does not have", name,
                     TRIMTAB_VERSION);
    }
  }
  return TRIMTAB_OK;
}

int64_t tt_count(const trimtab_tensor *tensor) {
  int64_t count = 1;
  for (int axis = 0; axis < tensor->rank; axis++) {
    count *= tensor->shape[axis];
  }
  return count;
}

trimtab_status tt_check_geometry(const char *name, const trimtab_tensor *tensor) {
  TT_TRY(tt_check_struct(name, tensor, sizeof *tensor));
  if (tensor->rank < 0 || tensor->rank > TRIMTAB_MAX_RANK) {
    return TT_INVALID("%s: rank %d is outside 0 to %d", name, tensor->rank, TRIMTAB_MAX_RANK);
  }
  int64_t count = 1;
  for (int axis = 0; axis < tensor->rank; axis++) {
    const int64_t extent = tensor->shape[axis];
    if (extent < 0) {
      return TT_INVALID("%s: shape %s has a negative size", name,
                        tt_show_shape(tensor->rank, tensor->shape).text);
    }
    int64_t reach = 0;
    if (__builtin_mul_overflow(count, tt_max(extent, 1), &count) || count > MAX_ELEMENTS ||
        __builtin_mul_overflow(tt_max(extent - 1, 0), tensor->strides[axis], &reach) ||
        reach > MAX_ELEMENTS || reach < -MAX_ELEMENTS) {
      return TT_INVALID("%s: shape %s with strides %s is past the limit of 2^48 elements", name,
                        tt_show_shape(tensor->rank, tensor->shape).text,
                        tt_show_shape(tensor->rank, tensor->strides).text);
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
