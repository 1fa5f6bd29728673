/* Checks the weights in each layout, and views them all in one way. */
#include "ops/rnn/call.h"

#include <string.h>

enum {
  INPUT_WEIGHT,
  RECURRENT_WEIGHT,
  INPUT_BIAS,
  RECURRENT_BIAS,
  BIASES,
  PEEPHOLES,
  PROJECTION_WEIGHT
};

static const trimtab_rnn_weights INITIAL = TRIMTAB_RNN_WEIGHTS_INIT;
const tt_struct tt_weights_struct = {"weights", &INITIAL},
                tt_dweights_struct = {"dweights", &INITIAL},
                tt_ddweights_struct = {"ddweights", &INITIAL};

static bool has_gates_last(const tt_recurrence *rnn) {
  return rnn->layout == TRIMTAB_RNN_KERAS || rnn->layout == TRIMTAB_RNN_PADDLE;
}

/* An absent matrix has a depth of -1. */
static trimtab_status find_depth(const tt_recurrence *rnn, const tt_argument *argument,
                                 const char *units, const char *letter, int64_t *depth) {
  const trimtab_tensor *tensor = argument->tensor;
  if (tensor && tensor->rank != 2 && tensor->rank != 3) {
    return TT_INVALID("%s: has shape %s, and must have (%s, %s)", argument->name,
                      tt_show_shape(tensor->rank, tensor->shape).text,
                      has_gates_last(rnn) ? letter : units, has_gates_last(rnn) ? units : letter);
  }
  *depth = tensor ? tensor->shape[tensor->rank - (has_gates_last(rnn) ? 2 : 1)] : -1;
  return TRIMTAB_OK;
}

/* Keras keeps both biases in one [2, GH], which would pass for a bias in two directions. */
static trimtab_status check_keras_bias(const tt_recurrence *rnn,
                                       const tt_argument *const *arguments) {
  const bool is_one_way = arguments[RECURRENT_WEIGHT]->tensor->rank == 2;
  for (int i = INPUT_BIAS; rnn->layout == TRIMTAB_RNN_KERAS && is_one_way && i < BIASES; i++) {
    const trimtab_tensor *bias = arguments[i]->tensor;
    if (bias && bias->rank == 2 && bias->shape[0] == 2) {
      return TT_INVALID("%s: has shape %s, as Keras's two biases have: pass them as biases",
                        arguments[i]->name, tt_show_shape(2, bias->shape).text);
    }
  }
  return TRIMTAB_OK;
}

static trimtab_status refuse_shape(const tt_argument *argument, const char *rule) {
  return TT_INVALID("%s: has shape %s, and %s", argument->name,
                    tt_show_shape(argument->tensor->rank, argument->tensor->shape).text, rule);
}

trimtab_status tt_rnn_find_sizes(tt_rnn_call *c) {
  const tt_recurrence *rnn = c->rnn;
  const tt_argument *const *arguments = c->arguments + TT_SLOT(weights);
  const bool projects = rnn->cell == TT_LSTM_CELL && arguments[PROJECTION_WEIGHT]->tensor;
  const tt_argument *of_hidden = arguments[projects ? PROJECTION_WEIGHT : RECURRENT_WEIGHT];
  const char *units = rnn->cell == TT_GRU_CELL ? "3H" : rnn->cell == TT_LSTM_CELL ? "4H" : "H";
  tt_rnn_sizes *sizes = &c->sizes;
  tt_rnn_set_cell(c, projects);
  TT_TRY(check_keras_bias(rnn, arguments));
  TT_TRY(
      find_depth(rnn, arguments[RECURRENT_WEIGHT], units, projects ? "P" : "H", &sizes->outputs));
  TT_TRY(find_depth(rnn, of_hidden, "P", "H", &sizes->hidden));
  TT_TRY(find_depth(rnn, arguments[INPUT_WEIGHT], units, "I", &sizes->inputs));
  if (!tt_rnn_sizes_fit(sizes->hidden, sizes->inputs)) {
    return refuse_shape(tt_rnn_sizes_fit(sizes->hidden, 0) ? arguments[INPUT_WEIGHT] : of_hidden,
                        "H must be below 2^24 and I below 2^27");
  }
  if (projects && (sizes->outputs < 1 || sizes->outputs > sizes->hidden)) {
    return refuse_shape(arguments[RECURRENT_WEIGHT],
                        "with a projection_weight, P must be from 1 to H");
  }
  return TRIMTAB_OK;
}

/* The view of a tensor that has `shape`, perhaps after an axis of directions. */
static trimtab_status view_direction(const tt_recurrence *rnn, const tt_argument *argument,
                                     int rank, const int64_t *shape, tt_view *view) {
  const trimtab_tensor *tensor = argument->tensor;
  if (tensor->rank != rank + 1) {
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
  view->data = tt_element_at(view->data, view->dtype, rnn->reverse ? view->strides[0] : 0);
  memmove(view->strides, view->strides + 1, (size_t)rank * sizeof *view->strides);
  return TRIMTAB_OK;
}

/* Its run of matrices and their sizes have been set. */
static trimtab_status view_weight(const tt_recurrence *rnn, const tt_argument *argument,
                                  tt_rnn_weight *weight) {
  if (!argument->tensor) {
    return TRIMTAB_OK;
  }
  const int units_axis = has_gates_last(rnn);
  int64_t shape[2];
  shape[units_axis] = weight->count * weight->units, shape[!units_axis] = weight->depth;
  tt_view view;
  TT_TRY(view_direction(rnn, argument, 2, shape, &view));
  weight->dtype = view.dtype;
  const int64_t stride = view.strides[units_axis];
  for (int i = 0; i < weight->count; i++) {
    weight->of[weight->first + i] =
        (tt_matrix){tt_element_at(view.data, view.dtype, i * weight->units * stride), stride,
                    view.strides[!units_axis]};
  }
  return TRIMTAB_OK;
}

/* Paddle's [H, 3H] of a GRU is really an [H, 2H] and then an [H, H]. */
static trimtab_status split_weight(const tt_argument *argument, tt_rnn_weight *weight) {
  const trimtab_tensor *tensor = argument->tensor;
  const int64_t hidden = weight->depth;
  tt_matrix *of = weight->of;
  if ((hidden > 0 && of[0].row_stride != 1) ||
      (hidden > 1 && of[0].column_stride != weight->count * hidden)) {
    return TT_INVALID("%s: has strides %s, and in Paddle's layout must be dense", argument->name,
                      tt_show_shape(tensor->rank, tensor->strides).text);
  }
  weight->is_split = true;
  of[0].column_stride = of[1].column_stride = 2 * hidden;
  of[TT_GRU_C] =
      (tt_matrix){tt_element_at(of[0].data, weight->dtype, 2 * hidden * hidden), 1, hidden};
  return TRIMTAB_OK;
}

static trimtab_status view_bias(const tt_recurrence *rnn, const tt_argument *argument,
                                int64_t count, tt_array *bias) {
  if (!argument->tensor) {
    return TRIMTAB_OK;
  }
  tt_view view;
  TT_TRY(view_direction(rnn, argument, 1, &count, &view));
  *bias = (tt_array){.data = view.data, .dtype = view.dtype, .stride = view.strides[0]};
  return TRIMTAB_OK;
}

static trimtab_status view_both_biases(const tt_recurrence *rnn, const tt_argument *argument,
                                       int64_t count, tt_rnn_parameters *parameters) {
  const trimtab_tensor *tensor = argument->tensor;
  if (tensor->rank < 2 || (tensor->rank == 2 && tensor->shape[1] == 2 * count)) {
    TT_TRY(view_bias(rnn, argument, 2 * count, &parameters->input_bias));
    parameters->recurrent_bias = tt_array_from(parameters->input_bias, count);
    return TRIMTAB_OK;
  }
  if (tensor->rank == 2 && (tensor->shape[0] != 2 || tensor->shape[1] != count)) {
    return TT_INVALID("%s: has shape %s, and must have (2, %lld) or (%lld)", argument->name,
                      tt_show_shape(2, tensor->shape).text, (long long)count, 2LL * count);
  }
  tt_view view;
  TT_TRY(view_direction(rnn, argument, 2, (int64_t[]){2, count}, &view));
  parameters->input_bias = parameters->recurrent_bias =
      (tt_array){.data = view.data, .dtype = view.dtype, .stride = view.strides[1]};
  parameters->recurrent_bias.data = tt_element_at(view.data, view.dtype, view.strides[0]);
  return TRIMTAB_OK;
}

static trimtab_status check_presence(const tt_rnn_call *c, const tt_argument *const *arguments) {
  const tt_argument *alone = arguments[arguments[INPUT_BIAS]->tensor ? INPUT_BIAS : RECURRENT_BIAS];
  if (arguments[BIASES]->tensor && alone->tensor) {
    return TT_INVALID("%s: holds both biases, and cannot be given together with %s",
                      arguments[BIASES]->name, alone->name);
  }
  for (int i = PEEPHOLES; i <= PROJECTION_WEIGHT && c->rnn->cell != TT_LSTM_CELL; i++) {
    if (arguments[i]->tensor) {
      return TT_INVALID("%s: is given, and %s has none", arguments[i]->name,
                        tt_cell_name(c->rnn->cell));
    }
  }
  if (arguments[INPUT_WEIGHT]->tensor && !tt_rnn_is_layer(c)) {
    return TT_INVALID("%s: is given, and the weights have no input_weight",
                      arguments[INPUT_WEIGHT]->name);
  }
  if (arguments[PROJECTION_WEIGHT]->tensor && !tt_projects(c->cell)) {
    return TT_INVALID("%s: is given, and the weights have no projection_weight",
                      arguments[PROJECTION_WEIGHT]->name);
  }
  return TRIMTAB_OK;
}

trimtab_status tt_rnn_view_weights(const tt_rnn_call *c, int slot, tt_rnn_parameters *parameters) {
  const tt_recurrence *rnn = c->rnn;
  const tt_argument *const *arguments = c->arguments + slot;
  const int gates = c->signature.gates;
  const int64_t hidden = c->sizes.hidden, outputs = c->sizes.outputs;
  *parameters = (tt_rnn_parameters){
      .input = {.count = gates, .units = hidden, .depth = c->sizes.inputs, .is_input = true},
      .inner = {{.count = gates, .units = hidden, .depth = outputs},
                {.first = gates,
                 .count = c->signature.matrices - gates,
                 .units = outputs,
                 .depth = hidden}}};
  TT_TRY(check_presence(c, arguments));
  TT_TRY(view_weight(rnn, arguments[RECURRENT_WEIGHT], &parameters->inner[TT_RECURRENT]));
  if (arguments[RECURRENT_WEIGHT]->tensor && rnn->cell == TT_GRU_CELL &&
      rnn->layout == TRIMTAB_RNN_PADDLE) {
    TT_TRY(split_weight(arguments[RECURRENT_WEIGHT], &parameters->inner[TT_RECURRENT]));
  }
  TT_TRY(view_weight(rnn, arguments[PROJECTION_WEIGHT], &parameters->inner[TT_PROJECTION]));
  TT_TRY(view_weight(rnn, arguments[INPUT_WEIGHT], &parameters->input));
  TT_TRY(view_bias(rnn, arguments[PEEPHOLES], TT_PEEPHOLES * hidden, &parameters->peepholes));
  if (arguments[BIASES]->tensor) {
    return view_both_biases(rnn, arguments[BIASES], gates * hidden, parameters);
  }
  TT_TRY(view_bias(rnn, arguments[INPUT_BIAS], gates * hidden, &parameters->input_bias));
  return view_bias(rnn, arguments[RECURRENT_BIAS], gates * hidden, &parameters->recurrent_bias);
}
