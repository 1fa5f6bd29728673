/* The passes of the pointwise block, and their checks. */
#include "ops/block/pointwise.h"

#include "ops/arguments.h"
#include "ops/block/activation.h"

enum { FULL = TT_OWN_USE | TT_IN_PLACE };

/* Checks a row, and notes its view. `full` has the block's shape. */
static trimtab_status read_row(const tt_argument *argument, int slot, const trimtab_tensor *full,
                               tt_pointwise_block *block) {
  TT_TRY(argument->use & TT_OWN_USE ? tt_check_shape(argument, full->rank, full->shape)
                                    : tt_check_broadcasts(argument, full->rank, full->shape));
  TT_TRY(slot / TT_VIEWS_EACH == TT_BLOCK_SLOPE ? tt_check_slope(block->activation, argument)
                                                : TRIMTAB_OK);
  *tt_view_at(block->operand, slot) = tt_view_of(argument->tensor, full->rank);
  return TRIMTAB_OK;
}

static trimtab_status check_needs(tt_pointwise_block *block) {
  tt_varied *x = &block->operand[TT_BLOCK_X];
  const tt_varied *gate = &block->operand[TT_BLOCK_GATE];
  if (block->activation == TRIMTAB_PRELU && !block->operand[TT_BLOCK_SLOPE].value.data) {
    return TT_INVALID("slope: is required for PReLU");
  }
  const bool needs_x = block->order == TRIMTAB_FORWARD || block->activation != TRIMTAB_IDENTITY ||
                       (block->order == TRIMTAB_BACKWARD ? gate->gradient : gate->direction).data;
  if (needs_x && !x->value.data) {
    return TT_INVALID("x: is required for an activation, and for the gate's gradient");
  }
  return TRIMTAB_OK;
}

/* A block that does nothing, from one layout to another. */
static bool only_moves(const tt_pointwise_block *block) {
  const tt_view *x = &block->operand[TT_BLOCK_X].value, *y = &block->operand[TT_BLOCK_Y].value;
  bool is_idle = block->order == TRIMTAB_FORWARD && block->activation == TRIMTAB_IDENTITY &&
                 x->dtype == y->dtype;
  for (int i = TT_BLOCK_BIAS; i <= TT_BLOCK_SKIP; i++) {
    is_idle &= !block->operand[i].value.data;
  }
  bool moves = false;
  for (int axis = 0; is_idle && axis < block->shape.rank; axis++) {
    moves |= block->shape.extents[axis] > 1 && x->strides[axis] != y->strides[axis];
  }
  return moves;
}

/* A table starts with a tensor that has the block's shape. */
static trimtab_status plan(tt_request *request, trimtab_pass order) {
  const trimtab_pointwise *options = &request->options.pointwise;
  const tt_argument *arguments = request->arguments;
  const trimtab_tensor *full = arguments[0].tensor;
  tt_call call;
  TT_TRY(tt_check_activation(options->activation, options->negative_slope));
  TT_TRY(tt_call_open(&call, request));
  TT_TRY(tt_check_arguments(&call, arguments, request->pass->count));
  tt_pointwise_block block = {order, options->activation, options->negative_slope,
                              .shape = {full->rank, full->shape}};
  for (int i = 0; i < request->pass->count; i++) {
    TT_TRY(read_row(&arguments[i], request->pass->rows[i].slot, full, &block));
  }
  TT_TRY(check_needs(&block));
  if (only_moves(&block)) {
    tt_call_copy(&call, arguments[request->pass->count - 1].tensor, full, 1);
  } else if (tt_count(full) > 0) {
    tt_add_pointwise_steps(&call, &block);
  }
  for (int i = 0; tt_count(full) == 0 && i < request->pass->count; i++) {
    tt_call_fill(&call, arguments[i].use & TT_WRITTEN ? arguments[i].tensor : NULL, 0);
  }
  return tt_call_finish(&call);
}

static trimtab_status forward(tt_request *request) { return plan(request, TRIMTAB_FORWARD); }
static trimtab_status backward(tt_request *request) { return plan(request, TRIMTAB_BACKWARD); }
static trimtab_status second(tt_request *request) { return plan(request, TRIMTAB_DOUBLE_BACKWARD); }

/* y has the layout of x, unless it is to be row-major. Its dtype holds those of the bias, the gate
 * and the skip, where they have axes. */
static trimtab_status describe_y(const tt_request *request, int row, trimtab_tensor *y) {
  const int32_t given = request->options.y_dtype;
  (void)row;
  *y = tt_dense_like(request->arguments[0].tensor);
  if (request->options.is_row_major) {
    tt_set_strides(y, NULL, 0);
  }
  for (int i = TT_BLOCK_BIAS; i <= TT_BLOCK_SKIP; i++) {
    const trimtab_tensor *operand = request->arguments[i].tensor;
    const tt_view view =
        tt_view_of(operand && operand->rank > 0 ? operand : NULL, TRIMTAB_MAX_RANK);
    y->dtype = tt_common_dtype(y->dtype, &view);
  }
  y->dtype = given < 0 ? y->dtype : (trimtab_dtype)given;
  return TRIMTAB_OK;
}

#define AS(operand, view) TT_SLOT(TT_BLOCK_##operand, view)

#define ARGS trimtab_pointwise_forward_args
static const tt_row FORWARD[] = {
    TT_ROW(x, FULL | TT_REQUIRED, AS(X, VALUE)),
    TT_ROW(bias, TT_IN_PLACE, AS(BIAS, VALUE)),
    TT_ROW(gate, TT_IN_PLACE, AS(GATE, VALUE)),
    TT_ROW(skip, TT_IN_PLACE, AS(SKIP, VALUE)),
    TT_ROW(slope, 0, AS(SLOPE, VALUE)),
    TT_ROW(y, FULL | TT_REQUIRED | TT_WRITTEN, AS(Y, VALUE)),
};
TT_DEFINE_PASS(pointwise_forward, pointwise, FORWARD, .plan = forward, .describe = describe_y)
#undef ARGS

#define GRADIENT_ROWS                                                                              \
  TT_ROW(dy, FULL | TT_REQUIRED, AS(Y, GRADIENT_OF)), TT_ROW(x, FULL, AS(X, VALUE)),               \
      TT_ROW(bias, 0, AS(BIAS, VALUE)), TT_ROW(gate, 0, AS(GATE, VALUE)),                          \
      TT_ROW(slope, 0, AS(SLOPE, VALUE)),                                                          \
      TT_ROW(dx, FULL | TT_WRITTEN, AS(X, GRADIENT_OF), TT_LIKE(x)),                               \
      TT_ROW(dbias, TT_WRITTEN, AS(BIAS, GRADIENT_OF), TT_LIKE(bias)),                             \
      TT_ROW(dgate, TT_WRITTEN, AS(GATE, GRADIENT_OF), TT_LIKE(gate)),                             \
      TT_ROW(dslope, TT_WRITTEN, AS(SLOPE, GRADIENT_OF), TT_LIKE(slope))

#define ARGS trimtab_pointwise_backward_args
static const tt_row BACKWARD[] = {GRADIENT_ROWS, TT_ROW(dskip, TT_WRITTEN, AS(SKIP, GRADIENT_OF))};
TT_DEFINE_PASS(pointwise_backward, pointwise, BACKWARD, .plan = backward)
#undef ARGS

#define ARGS trimtab_pointwise_double_backward_args
static const tt_row DOUBLE_BACKWARD[] = {
    GRADIENT_ROWS,
    TT_ROW(ddx, FULL, AS(X, DIRECTION_OF)),
    TT_ROW(ddbias, 0, AS(BIAS, DIRECTION_OF)),
    TT_ROW(ddgate, 0, AS(GATE, DIRECTION_OF)),
    TT_ROW(ddskip, 0, AS(SKIP, DIRECTION_OF)),
    TT_ROW(ddslope, 0, AS(SLOPE, DIRECTION_OF)),
    TT_ROW(ddy, FULL | TT_WRITTEN, AS(Y, DIRECTION_OF), TT_LIKE(dy)),
};
TT_DEFINE_PASS(pointwise_double_backward, pointwise, DOUBLE_BACKWARD, .plan = second)
