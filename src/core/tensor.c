#include "core/tensor.h"

#include "core/error.h"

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

trimtab_status tt_check_size(const char *name, const void *given, size_t least, size_t known) {
  enum { LARGEST_STRUCT = 4096 };
  if (!given) {
    return TT_INVALID("%s: is NULL", name);
  }
  const size_t size = *(const size_t *)given;
  if (size < least || size > LARGEST_STRUCT || (size < known && size % sizeof size != 0)) {
    return TT_INVALID("%s: its size field is %zu, not %zu; start from the struct's _INIT value",
                      name, size, known);
  }
  for (size_t at = known; at < size; at++) {
    if (((const char *)given)[at] != 0) {
      return TT_FAIL(TRIMTAB_UNSUPPORTED, "%s: sets a field that trimtab %s does not have", name,
                     TRIMTAB_VERSION);
    }
  }
  return TRIMTAB_OK;
}

trimtab_status tt_read_struct(const char *name, const void *given, void *own) {
  const size_t known = *(size_t *)own;
  TT_TRY(tt_check_size(name, given, sizeof known, known));
  const size_t size = *(const size_t *)given;
  memcpy((size_t *)own + 1, (const size_t *)given + 1, (size < known ? size : known) - sizeof size);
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
  TT_TRY(tt_check_size(name, tensor, sizeof *tensor, sizeof *tensor));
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

/* Whether the elements fill their memory, in any order of axes. */
static bool is_dense(const trimtab_tensor *tensor) {
  for (int axis = 0; axis < tensor->rank; axis++) {
    int64_t faster = 1;
    for (int other = 0; other < tensor->rank; other++) {
      const int64_t ahead = tensor->strides[axis] - tensor->strides[other];
      faster *= ahead > 0 || (ahead == 0 && other > axis) ? tensor->shape[other] : 1;
    }
    if (tensor->shape[axis] > 1 && tensor->strides[axis] != faster) {
      return false;
    }
  }
  return true;
}

static int64_t guiding_stride(const trimtab_tensor *guide, const trimtab_tensor *tensor, int axis) {
  const int own = axis - (tensor->rank - guide->rank);
  return own >= 0 && guide->shape[own] == tensor->shape[axis] ? guide->strides[own] : 0;
}

/* Positive if `first` is the slower axis. No plain sort would do, since a stride of 0 has no rank.
 */
static int64_t compare_axes(const trimtab_tensor *tensor, int first, int second,
                            const trimtab_tensor *const *guides, int count) {
  for (int i = 0; i < count; i++) {
    const int64_t a = guiding_stride(guides[i], tensor, first),
                  b = guiding_stride(guides[i], tensor, second);
    if (a != 0 && b != 0 && (a != b || tensor->shape[first] > tensor->shape[second])) {
      return a != b ? a - b : 1;
    }
  }
  return 0;
}

void tt_set_strides(trimtab_tensor *tensor, const trimtab_tensor *const *guides, int count) {
  int fastest_first[TRIMTAB_MAX_RANK];
  for (int start = 0; start < tensor->rank; start++) {
    const int axis = fastest_first[start] = tensor->rank - 1 - start;
    for (int at = start, before = start - 1; before >= 0; before--) {
      const int64_t order = compare_axes(tensor, fastest_first[before], axis, guides, count);
      if (order < 0) {
        break;
      }
      if (order > 0) {
        fastest_first[at] = fastest_first[before];
        fastest_first[at = before] = axis;
      }
    }
  }
  uint64_t step = 1;
  for (int at = 0; at < tensor->rank; at++) {
    tensor->strides[fastest_first[at]] = (int64_t)step;
    step *= (uint64_t)tt_max(tensor->shape[fastest_first[at]], 1);
  }
}

trimtab_tensor tt_dense_like(const trimtab_tensor *like) {
  trimtab_tensor tensor = *like;
  tensor.data = NULL;
  if (tt_count(like) > 0 && !is_dense(like)) {
    tt_set_strides(&tensor, &like, 1);
  }
  return tensor;
}
