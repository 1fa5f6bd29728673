/* Checks the weights in each layout, and views them all in one way. */
#include "ops/rnn/call.h"

#include <string.h>

enum { INPUT_WEIGHT, RECURRENT_WEIGHT, INPUT_BIAS, RECURRENT_BIAS, BIASES };

static const trimtab_gru_weights INITIAL = TRIMTAB_GRU_WEIGHTS_INIT;
const tt_struct tt_weights_struct = {"weights", &INITIAL},
                tt_dweights_struct = {"dweights", &INITIAL},
                tt_ddweights_struct = {"ddweights", &INITIAL};

static bool has_gates_last(const trimtab_gru *gru) {
  return gru->layout == TRIMTAB_GRU_KERAS || gru->layout == TRIMTAB_GRU_PADDLE;
}

static trimtab_status find_depth(const trimtab_gru *gru, const tt_argument *argument,
                                 const char *letter, int64_t *depth) {
  const trimtab_tensor *tensor = argument->tensor;
  if (tensor && tensor->rank != 2 && tensor->rank != 3) {
    return TT_INVALID("%s: has shape %s, and must have (%s, %s)", argument->name,
                      tt_show_shape(tensor->rank, tensor->shape).text,
                      has_gates_last(gru) ? letter : "3H", has_gates_last(gru) ? "3H" : letter);
  }
  *depth = tensor ? tensor->shape[tensor->rank - (has_gates_last(gru) ? 2 : 1)] : -1;
  return TRIMTAB_OK;
}

/* Keras keeps both biases in one [2, 3H], which would pass for a bias in two directions. */
static trimtab_status check_keras_bias(const trimtab_gru *gru, const tt_argument *arguments) {
  const bool is_one_way = arguments[RECURRENT_WEIGHT].tensor->rank == 2;
  for (int i = INPUT_BIAS; gru->layout == TRIMTAB_GRU_KERAS && is_one_way && i < BIASES; i++) {
    const trimtab_tensor *bias = arguments[i].tensor;
    if (bias && bias->rank == 2 && bias->shape[0] == 2) {
      return TT_INVALID("%s: has shape %s, as Keras's two biases have: pass them as biases",
                        arguments[i].name, tt_show_shape(2, bias->shape).text);
    }
  }
  return TRIMTAB_OK;
}

trimtab_status tt_rnn_find_sizes(const trimtab_gru *gru, const tt_argument *arguments,
                                 tt_rnn_sizes *sizes) {
  TT_TRY(check_keras_bias(gru, arguments));
  TT_TRY(find_depth(gru, &arguments[RECURRENT_WEIGHT], "H", &sizes->hidden));
  TT_TRY(find_depth(gru, &arguments[INPUT_WEIGHT], "I", &sizes->inputs));
  if (!tt_rnn_sizes_fit(sizes->hidden, sizes->inputs)) {
    const tt_argument *argument =
        &arguments[tt_rnn_sizes_fit(sizes->hidden, 0) ? INPUT_WEIGHT : RECURRENT_WEIGHT];
    return TT_INVALID("%s: has shape %s, and H must be below 2^24 and I below 2^27", argument->name,
                      tt_show_shape(argument->tensor->rank, argument->tensor->shape).text);
  }
  return TRIMTAB_OK;
}

/* The view of a tensor that has `shape`, perhaps after an axis of directions. */
static trimtab_status view_direction(const trimtab_gru *gru, const tt_argument *argument, int rank,
                                     const int64_t *shape, tt_view *view) {
  const trimtab_tensor *tensor = argument->tensor;
  if (!tensor || tensor->rank != rank + 1) {
    TT_TRY(tt_check_shape(argument, rank, shape));
    *view = tt_view_of(tensor, rank);
    return TRIMTAB_OK;
  }
  if (tensor->shape[0] != 1 && tensor->shape[0] != 2) {
    return TT_INVALID("%s: has shape %s, and must have %s, or that after an axis of 1 or 2",
                      argument->name, tt_show_shape(tensor->rank, tensor->shape).text,
                      tt_show_shape(rank, shape).text);
  }
  TT_TRY(
      tt_check_shape(argument, rank + 1, (int64_t[]){tensor->shape[0], shape[0], shape[rank - 1]}));
  *view = tt_view_of(tensor, rank + 1);
  view->data = tt_element_at(view->data, view->dtype, gru->reverse ? view->strides[0] : 0);
  memmove(view->strides, view->strides + 1, (size_t)rank * sizeof *view->strides);
  return TRIMTAB_OK;
}

static trimtab_status view_matrix(const trimtab_gru *gru, const tt_argument *argument,
                                  int64_t hidden, int64_t depth, tt_rnn_matrix *matrix) {
  const int units_axis = has_gates_last(gru);
  int64_t shape[2];
  shape[units_axis] = TT_GATES * hidden, shape[!units_axis] = depth;
  tt_view view;
  TT_TRY(view_direction(gru, argument, 2, shape, &view));
  *matrix = (tt_rnn_matrix){.dtype = view.dtype, .depth = depth};
  for (int gate = 0; gate < TT_GATES; gate++) {
    const int64_t stride = view.strides[units_axis];
    matrix->of[gate] = (tt_matrix){tt_element_at(view.data, view.dtype, gate * hidden * stride),
                                   stride, view.strides[!units_axis]};
  }
  return TRIMTAB_OK;
}

/* Paddle's [H, 3H] is really an [H, 2H] and then an [H, H]. */
static trimtab_status split_matrix(const tt_argument *argument, tt_rnn_matrix *matrix) {
  const trimtab_tensor *tensor = argument->tensor;
  const int64_t hidden = matrix->depth;
  tt_matrix *of = matrix->of;
  if ((hidden > 0 && of[0].row_stride != 1) ||
      (hidden > 1 && of[0].column_stride != TT_GATES * hidden)) {
    return TT_INVALID("%s: has strides %s, and in Paddle's layout must be dense", argument->name,
                      tt_show_shape(tensor->rank, tensor->strides).text);
  }
  matrix->is_split = true;
  of[0].column_stride = of[1].column_stride = 2 * hidden;
  of[TT_GATE_C] =
      (tt_matrix){tt_element_at(of[0].data, matrix->dtype, 2 * hidden * hidden), 1, hidden};
  return TRIMTAB_OK;
}

static trimtab_status view_bias(const trimtab_gru *gru, const tt_argument *argument, int64_t count,
                                tt_array *bias) {
  tt_view view;
  TT_TRY(view_direction(gru, argument, 1, &count, &view));
  *bias = (tt_array){.data = view.data, .dtype = view.dtype, .stride = view.strides[0]};
  return TRIMTAB_OK;
}

static trimtab_status view_both_biases(const trimtab_gru *gru, const tt_argument *argument,
                                       int64_t count, tt_rnn_parameters *parameters) {
  const trimtab_tensor *tensor = argument->tensor;
  if (tensor->rank < 2 || (tensor->rank == 2 && tensor->shape[1] == 2 * count)) {
    TT_TRY(view_bias(gru, argument, 2 * count, &parameters->input_bias));
    parameters->recurrent_bias = tt_array_from(parameters->input_bias, count);
    return TRIMTAB_OK;
  }
  if (tensor->rank == 2 && (tensor->shape[0] != 2 || tensor->shape[1] != count)) {
    return TT_INVALID("%s: has shape %s, and must have (2, %lld) or (%lld)", argument->name,
                      tt_show_shape(2, tensor->shape).text, (long long)count, 2LL * count);
  }
  tt_view view;
  TT_TRY(view_direction(gru, argument, 2, (int64_t[]){2, count}, &view));
  parameters->input_bias = parameters->recurrent_bias =
      (tt_array){.data = view.data, .dtype = view.dtype, .stride = view.strides[1]};
  parameters->recurrent_bias.data = tt_element_at(view.data, view.dtype, view.strides[0]);
  return TRIMTAB_OK;
}

trimtab_status tt_rnn_view_weights(const tt_rnn_call *c, const tt_argument *arguments,
                                   tt_rnn_parameters *parameters) {
  const trimtab_gru *gru = c->gru;
  const tt_argument *alone = &arguments[arguments[INPUT_BIAS].tensor ? INPUT_BIAS : RECURRENT_BIAS];
  if (arguments[BIASES].tensor && alone->tensor) {
    return TT_INVALID("%s: holds both biases, and cannot be given together with %s",
                      arguments[BIASES].name, alone->name);
  }
  const tt_argument *input = &arguments[INPUT_WEIGHT], *recurrent = &arguments[RECURRENT_WEIGHT];
  const int64_t hidden = c->sizes.hidden;
  if (input->tensor && c->sizes.inputs < 0) {
    return TT_INVALID("%s: is given, and the weights have no input_weight", input->name);
  }
  TT_TRY(view_matrix(gru, recurrent, hidden, hidden, &parameters->recurrent));
  if (recurrent->tensor && gru->layout == TRIMTAB_GRU_PADDLE) {
    TT_TRY(split_matrix(recurrent, &parameters->recurrent));
  }
  TT_TRY(view_matrix(gru, input, hidden, c->sizes.inputs, &parameters->input));
  parameters->input.is_input = true;
  if (arguments[BIASES].tensor) {
    return view_both_biases(gru, &arguments[BIASES], TT_GATES * hidden, parameters);
  }
  TT_TRY(view_bias(gru, &arguments[INPUT_BIAS], TT_GATES * hidden, &parameters->input_bias));
  return view_bias(gru, &arguments[RECURRENT_BIAS], TT_GATES * hidden, &parameters->recurrent_bias);
}
