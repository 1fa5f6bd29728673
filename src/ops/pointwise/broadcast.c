#include "ops/pointwise/broadcast.h"

#include "core/error.h"

#include <string.h>

trimtab_status tt_check_binary(const trimtab_binary *binary) {
  if ((unsigned)binary->kind >= TT_BINARY_KINDS) {
    return TT_INVALID("kind: %d is not a binary operator", (int)binary->kind);
  }
  return TRIMTAB_OK;
}

static tt_shape_text shape_of(const tt_argument *argument) {
  return tt_show_shape(argument->tensor->rank, argument->tensor->shape);
}

static int rank_without_trailing_ones(const trimtab_tensor *tensor) {
  int rank = tensor->rank;
  while (rank > 0 && tensor->shape[rank - 1] == 1) {
    rank--;
  }
  return rank;
}

static bool fits_inside(const trimtab_tensor *inner, const trimtab_tensor *outer, int64_t given,
                        int *axis) {
  const int64_t first = given == -1 ? outer->rank - inner->rank : given;
  *axis = (int)first;
  return first >= 0 && first <= outer->rank - rank_without_trailing_ones(inner);
}

trimtab_status tt_align(const trimtab_binary *binary, const tt_argument *x, const tt_argument *y,
                        tt_alignment *alignment) {
  *alignment = (tt_alignment){0};
  if (!binary->use_axis) {
    return TRIMTAB_OK;
  }
  const bool y_fits = fits_inside(y->tensor, x->tensor, binary->axis, &alignment->axis);
  if (y_fits || (x->tensor->rank < y->tensor->rank &&
                 fits_inside(x->tensor, y->tensor, binary->axis, &alignment->axis))) {
    alignment->moves[y_fits] = true;
    return TRIMTAB_OK;
  }
  return TT_INVALID("axis: %lld is out of range for %s of shape %s and %s of shape %s",
                    (long long)binary->axis, x->name, shape_of(x).text, y->name, shape_of(y).text);
}

trimtab_tensor tt_line_up(tt_alignment alignment, int operand, const trimtab_tensor *tensor,
                          int rank) {
  trimtab_tensor lined = *tensor;
  if (alignment.moves[operand]) {
    lined.rank = rank - alignment.axis;
    for (int at = rank_without_trailing_ones(tensor); at < lined.rank; at++) {
      lined.shape[at] = 1;
    }
  }
  return lined;
}

static bool broadcasts_to(const trimtab_tensor *from, const trimtab_tensor *to) {
  bool fits = true;
  for (int back = 1; back <= from->rank; back++) {
    const int64_t extent = from->shape[from->rank - back];
    fits &= extent == 1 || extent == to->shape[to->rank - back];
  }
  return fits;
}

trimtab_status tt_align_one(const trimtab_binary *binary, const tt_argument *x,
                            const tt_argument *y, const tt_argument *z, tt_alignment *alignment) {
  const trimtab_tensor *own = (x ? x : y)->tensor;
  const int rank = z->tensor->rank;
  if (own->rank != rank || binary->axis < -1 || binary->axis > rank) {
    return tt_align(binary, x ? x : z, y ? y : z, alignment);
  }
  /* An x of z's rank stays where it is. So does such a y, unless it can lie inside. */
  *alignment = (tt_alignment){0};
  if (y && binary->use_axis && fits_inside(own, z->tensor, binary->axis, &alignment->axis)) {
    const trimtab_tensor moved =
        tt_line_up((tt_alignment){{false, true}, alignment->axis}, 1, own, rank);
    alignment->moves[1] = broadcasts_to(&moved, z->tensor);
  }
  return TRIMTAB_OK;
}

trimtab_status tt_broadcast(const trimtab_binary *binary, const tt_argument *x,
                            const tt_argument *y, trimtab_tensor *z) {
  tt_alignment alignment;
  TT_TRY(tt_align(binary, x, y, &alignment));
  const trimtab_tensor a = tt_line_up(alignment, 0, x->tensor, y->tensor->rank);
  const trimtab_tensor b = tt_line_up(alignment, 1, y->tensor, x->tensor->rank);
  const int rank = (int)tt_max(a.rank, b.rank);
  int64_t shape[TRIMTAB_MAX_RANK];
  for (int back = 1; back <= rank; back++) {
    const int64_t of_x = back <= a.rank ? a.shape[a.rank - back] : 1;
    const int64_t of_y = back <= b.rank ? b.shape[b.rank - back] : 1;
    if (of_x != of_y && of_x != 1 && of_y != 1) {
      return TT_INVALID("%s: has shape %s, which does not broadcast against %s of shape %s%s",
                        y->name, shape_of(y).text, x->name, shape_of(x).text,
                        binary->use_axis ? " from this axis" : "");
    }
    shape[rank - back] = of_x == 1 ? of_y : of_x;
  }
  z->rank = rank;
  memcpy(z->shape, shape, (size_t)rank * sizeof *shape);
  return TRIMTAB_OK;
}

trimtab_status trimtab_binary_shape(const trimtab_binary *binary, const trimtab_tensor *x,
                                    const trimtab_tensor *y, trimtab_tensor *z) {
  const tt_argument operands[] = {{"x", x, 0}, {"y", y, 0}};
  trimtab_binary own = TRIMTAB_BINARY_INIT;
  TT_TRY(tt_read_struct("binary", binary, &own));
  TT_TRY(tt_check_binary(&own));
  TT_TRY(tt_check_geometry("x", x));
  TT_TRY(tt_check_geometry("y", y));
  TT_TRY(tt_check_size("z", z, sizeof *z, sizeof *z));
  return tt_broadcast(&own, &operands[0], &operands[1], z);
}
