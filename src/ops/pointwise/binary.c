/* The passes of broadcast arithmetic, and their checks. */
#include "ops/pointwise/steps.h"

#include <string.h>

static trimtab_status check_kind(const trimtab_binary *binary) {
  if ((unsigned)binary->kind >= TT_BINARY_KINDS) {
    return TT_INVALID("kind: %d is not a binary operator", (int)binary->kind);
  }
  return TRIMTAB_OK;
}

/* ---- How the shapes of two operands line up, by NumPy's rule or by Paddle's ---- */

/* Under Paddle's rule, which operand lies inside the other, and from which of the other's axes. */
typedef struct placement {
  bool moves[2]; /* x, then y */
  int axis;
} placement;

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

static trimtab_status align(const trimtab_binary *binary, const tt_argument *x,
                            const tt_argument *y, placement *place) {
  *place = (placement){0};
  if (!binary->use_axis) {
    return TRIMTAB_OK;
  }
  const bool y_fits = fits_inside(y->tensor, x->tensor, binary->axis, &place->axis);
  if (y_fits || (x->tensor->rank < y->tensor->rank &&
                 fits_inside(x->tensor, y->tensor, binary->axis, &place->axis))) {
    place->moves[y_fits] = true;
    return TRIMTAB_OK;
  }
  return TT_INVALID("axis: %lld is out of range for %s of shape %s and %s of shape %s",
                    (long long)binary->axis, x->name, shape_of(x).text, y->name, shape_of(y).text);
}

/* A tensor of an operand's shape, with axes of size 1 added so that NumPy's rule aligns it in a
 * result of `rank`. */
static trimtab_tensor line_up(placement place, int operand, const trimtab_tensor *tensor,
                              int rank) {
  trimtab_tensor lined = *tensor;
  if (place.moves[operand]) {
    lined.rank = rank - place.axis;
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

/* As `align`, for a gradient pass that has z, and only one of x and y. */
static trimtab_status align_one(const trimtab_binary *binary, const tt_argument *x,
                                const tt_argument *y, const tt_argument *z, placement *place) {
  const trimtab_tensor *own = (x ? x : y)->tensor;
  const int rank = z->tensor->rank;
  if (own->rank != rank || binary->axis < -1 || binary->axis > rank) {
    return align(binary, x ? x : z, y ? y : z, place);
  }
  /* An x of z's rank stays where it is. So does such a y, unless it can lie inside. */
  *place = (placement){0};
  if (y && binary->use_axis && fits_inside(own, z->tensor, binary->axis, &place->axis)) {
    const trimtab_tensor moved = line_up((placement){{false, true}, place->axis}, 1, own, rank);
    place->moves[1] = broadcasts_to(&moved, z->tensor);
  }
  return TRIMTAB_OK;
}

/* Sets the rank and the shape of z. Of x and y it reads only those. */
static trimtab_status broadcast(const trimtab_binary *binary, const tt_argument *x,
                                const tt_argument *y, trimtab_tensor *z) {
  placement place;
  TT_TRY(align(binary, x, y, &place));
  const trimtab_tensor a = line_up(place, 0, x->tensor, y->tensor->rank);
  const trimtab_tensor b = line_up(place, 1, y->tensor, x->tensor->rank);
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
  TT_TRY(check_kind(&own));
  TT_TRY(tt_check_geometry("x", x));
  TT_TRY(tt_check_geometry("y", y));
  TT_TRY(tt_check_size("z", z, sizeof *z, sizeof *z));
  return broadcast(&own, &operands[0], &operands[1], z);
}

/* ---- Checks ---- */

static bool could_be_number(const trimtab_tensor *tensor) {
  return tensor && tensor->rank == 0 && tensor->device.type == TRIMTAB_CPU;
}

/* Before any tensor's fields are trusted, which is why their sizes are checked here too. */
static trimtab_status find_dtype_and_number(binary_call *c) {
  for (const tt_argument *argument = c->arguments; argument < c->arguments + COUNT; argument++) {
    if (argument->tensor) {
      TT_TRY(tt_check_geometry(argument->name, argument->tensor));
    } else if (argument->use & TT_REQUIRED) {
      return TT_INVALID("%s: is required", argument->name);
    }
  }
  const trimtab_tensor *x = c->arguments[X].tensor, *y = c->arguments[Y].tensor;
  const trimtab_tensor *leader = c->full->tensor;
  if (!c->arguments[UPSTREAM].tensor) {
    leader = could_be_number(x) && (!could_be_number(y) || y->dtype == leader->dtype) ? y : x;
  }
  c->form.dtype = leader->dtype;
  c->number = NEITHER;
  for (int operand = Y; operand >= X && c->number == NEITHER; operand--) {
    const trimtab_tensor *tensor = c->arguments[operand].tensor;
    if (could_be_number(tensor) &&
        (tensor->dtype != leader->dtype || c->call.context->device.type != TRIMTAB_CPU)) {
      c->number = operand;
      c->arguments[operand].use |= TT_ON_HOST;
    }
  }
  return TRIMTAB_OK;
}

static trimtab_status check_dtypes(const binary_call *c) {
  const trimtab_dtype dtype = c->form.dtype;
  for (int i = 0; i < COUNT; i++) {
    const tt_argument *argument = &c->arguments[i];
    if (!argument->tensor) {
      continue;
    }
    const trimtab_dtype own = argument->tensor->dtype;
    if (i == c->number) {
      if (!tt_is_whole(own) && !(tt_is_float(own) && tt_is_float(dtype))) {
        return TT_INVALID("%s: a number beside %s cannot be %s", argument->name,
                          tt_dtype_name(dtype), tt_dtype_name(own));
      }
    } else if (i < UPSTREAM && i % OPERANDS == c->number) {
      return TT_INVALID("%s: its operand is a number, which has no gradient", argument->name);
    } else if (i != RESULT && !tt_has_dtype(c->form.formula, own)) {
      return TT_INVALID("%s: is %s, which this call does not take", argument->name,
                        tt_dtype_name(own));
    } else {
      TT_TRY(tt_check_dtype(argument, i == RESULT ? tt_output_dtype(c->form) : dtype));
    }
  }
  return TRIMTAB_OK;
}

/* Gives the first argument that has the operand's shape, or NULL, once all of them agree. */
static trimtab_status find_shape(const binary_call *c, int operand, const tt_argument **first) {
  *first = NULL;
  for (int i = operand; i < UPSTREAM; i += OPERANDS) {
    const tt_argument *argument = &c->arguments[i];
    if (*first) {
      TT_TRY(tt_check_shape(argument, (*first)->tensor->rank, (*first)->tensor->shape));
    } else if (argument->tensor) {
      *first = argument;
    }
  }
  return TRIMTAB_OK;
}

static trimtab_status find_views(binary_call *c) {
  const trimtab_tensor *full = c->full->tensor;
  const tt_argument *x = NULL, *y = NULL;
  TT_TRY(find_shape(c, X, &x));
  TT_TRY(find_shape(c, Y, &y));
  if (x && y) {
    trimtab_tensor expected;
    TT_TRY(broadcast(c->binary, x, y, &expected));
    TT_TRY(tt_check_shape(c->full, expected.rank, expected.shape));
  }
  TT_TRY(tt_check_shape(&c->arguments[RESULT], full->rank, full->shape));
  placement place = {0};
  if (x || y) {
    TT_TRY(x && y ? align(c->binary, x, y, &place) : align_one(c->binary, x, y, c->full, &place));
  }
  for (int i = 0; i < COUNT; i++) {
    tt_argument argument = c->arguments[i];
    trimtab_tensor lined;
    if (argument.tensor && i < UPSTREAM) {
      lined = line_up(place, i % OPERANDS, argument.tensor, full->rank);
      argument.tensor = &lined;
    }
    TT_TRY(tt_check_broadcasts(&argument, full->rank, full->shape));
    c->view[i] = tt_view_of(argument.tensor, full->rank);
  }
  return TRIMTAB_OK;
}

/* Demands the operands that the gradients at `first` depend on, and forgets the others. */
static trimtab_status keep_needed_values(binary_call *c, int first) {
  for (int value = X; value < OPERANDS; value++) {
    bool is_needed = false;
    for (int gradient = X; gradient < OPERANDS; gradient++) {
      const tt_argument *reason = &c->arguments[first + gradient];
      if (reason->tensor && tt_gradient_depends(c->binary->kind, gradient, value)) {
        is_needed = true;
        if (!c->view[value].data) {
          return TT_INVALID("%s: is required for %s", c->arguments[value].name, reason->name);
        }
      }
    }
    c->view[value].data = is_needed ? c->view[value].data : NULL;
  }
  return TRIMTAB_OK;
}

static trimtab_status open_binary(binary_call *c, tt_request *request, tt_formula formula) {
  c->binary = &request->options.binary, c->arguments = request->arguments;
  c->form = (tt_form){.formula = formula, .rule = c->binary->kind};
  c->full = &c->arguments[c->arguments[UPSTREAM].name ? UPSTREAM : RESULT];
  TT_TRY(check_kind(c->binary));
  if (formula != TT_BINARY_COMPARE && tt_is_comparison(c->binary->kind)) {
    return TT_INVALID("kind: a comparison has no gradient");
  }
  TT_TRY(tt_call_open(&c->call, request));
  TT_TRY(find_dtype_and_number(c));
  for (tt_argument *argument = c->arguments; argument < c->arguments + COUNT; argument++) {
    const bool is_full =
        argument->tensor && tt_count(argument->tensor) == tt_count(c->full->tensor);
    argument->use |= is_full ? TT_ANY_DTYPE | TT_IN_PLACE : TT_ANY_DTYPE;
  }
  TT_TRY(tt_check_arguments(&c->call, c->arguments, COUNT));
  TT_TRY(check_dtypes(c));
  return find_views(c);
}

static trimtab_status forward(tt_request *request) {
  const bool compares = tt_is_comparison(request->options.binary.kind);
  binary_call c;
  TT_TRY(open_binary(&c, request, compares ? TT_BINARY_COMPARE : TT_BINARY_FORWARD));
  if (tt_count(c.full->tensor) > 0) {
    tt_add_binary_steps(&c);
  }
  return tt_call_finish(&c.call);
}

/* z takes after x, unless that is a number beside a tensor. */
static trimtab_status describe_z(const tt_request *request, int row, trimtab_tensor *z) {
  const tt_argument *arguments = request->arguments;
  const trimtab_tensor *operands[] = {arguments[X].tensor, arguments[Y].tensor};
  (void)row;
  *z = *operands[could_be_number(operands[X]) && !(request->options.numbers >> Y & 1)];
  z->data = NULL;
  z->dtype = tt_is_comparison(request->options.binary.kind) ? TRIMTAB_BOOL : z->dtype;
  TT_TRY(broadcast(&request->options.binary, &arguments[X], &arguments[Y], z));
  tt_set_strides(z, operands, OPERANDS);
  return TRIMTAB_OK;
}

static trimtab_status gradients(tt_request *request) {
  const tt_argument *arguments = request->arguments;
  const tt_formula formula =
      arguments[RESULT].name ? TT_BINARY_DOUBLE_BACKWARD : TT_BINARY_BACKWARD;
  binary_call c;
  TT_TRY(open_binary(&c, request, formula));
  TT_TRY(keep_needed_values(&c, formula == TT_BINARY_BACKWARD ? GRADIENT : MOVE));
  if (tt_count(c.full->tensor) == 0 || !tt_has_gradient(c.binary->kind)) {
    tt_call_fill(&c.call, arguments[GRADIENT + X].tensor, 0);
    tt_call_fill(&c.call, arguments[GRADIENT + Y].tensor, 0);
    tt_call_fill(&c.call, arguments[RESULT].tensor, 0);
  } else if (c.view[GRADIENT + X].data || c.view[GRADIENT + Y].data || c.view[RESULT].data) {
    tt_add_binary_steps(&c);
  }
  return tt_call_finish(&c.call);
}

#define ARGS trimtab_binary_forward_args
static const tt_row FORWARD[COUNT] = {
    TT_ROW(x, TT_REQUIRED), TT_ROW(y, TT_REQUIRED), [RESULT] = TT_ROW(z, TT_REQUIRED | TT_WRITTEN)};
TT_DEFINE_PASS(binary_forward, binary, FORWARD, .plan = forward, .describe = describe_z)
#undef ARGS

#define GRADIENT_ROWS                                                                              \
  TT_ROW(x, 0), TT_ROW(y, 0), [GRADIENT] = TT_ROW(dx, TT_WRITTEN), TT_ROW(dy, TT_WRITTEN),         \
                              TT_ROW(dz, TT_REQUIRED)

#define ARGS trimtab_binary_backward_args
static const tt_row BACKWARD[COUNT] = {GRADIENT_ROWS};
TT_DEFINE_PASS(binary_backward, binary, BACKWARD, .plan = gradients)
#undef ARGS

#define ARGS trimtab_binary_double_backward_args
static const tt_row DOUBLE_BACKWARD[COUNT] = {
    GRADIENT_ROWS, TT_ROW(ddz, TT_WRITTEN), [MOVE] = TT_ROW(ddx, 0), TT_ROW(ddy, 0)};
TT_DEFINE_PASS(binary_double_backward, binary, DOUBLE_BACKWARD, .plan = gradients)
