#include "ops/rnn/gradients.h"

tt_gru_history tt_gru_read_history(tt_gru_call *c, const trimtab_tensor *h0,
                                   const trimtab_tensor *y, const trimtab_tensor *gates) {
  tt_gru_history history = {.packed = tt_gru_pack(c, TT_FOR_BACKWARD)};
  tt_gru_read_resets(c);
  history.h0 = tt_gru_read_rows(c, h0);
  history.y = tt_gru_read_rows(c, y);
  history.gates = tt_gru_read(c, gates, TT_SAVED_VALUES);
  return history;
}

tt_gru_gradients tt_gru_open_gradients(tt_gru_call *c, const trimtab_tensor *dx,
                                       tt_rows *previous) {
  const tt_gru_parameters *wanted = &c->dweights;
  const bool wants_recurrent = tt_gru_has(&wanted->recurrent);
  tt_gru_gradients gradients = {tt_gru_open_scanned(c, tt_gru_is_layer(c) ? NULL : dx, TT_GATES),
                                {0}};
  const size_t mark = tt_gru_mark(c);
  if (!gradients.dx.blocks.data) {
    gradients.dx.blocks = tt_gru_take_operands(c, TT_GATES, dx || tt_gru_wants_dweights(c));
  }
  gradients.daux = tt_gru_take_operands(
      c, 1, c->gru->reset_after && (wants_recurrent || wanted->recurrent_bias.data));
  if (previous) {
    *previous = tt_gru_take_operand(c, wants_recurrent);
  }
  tt_gru_clear_since(c, mark);
  return gradients;
}

/* The two biases have the same gradient, but for the candidate's with the reset after. */
void tt_gru_close_gradients(tt_gru_call *c, const tt_gru_gradients *gradients) {
  const tt_array input = c->dweights.input_bias, recurrent = c->dweights.recurrent_bias;
  const int shared = c->gru->reset_after ? TT_GATE_C : TT_GATES;
  tt_gru_close_output(c, &gradients->dx);
  if (input.data) {
    tt_gru_sum_rows(c, input, gradients->dx.blocks);
  }
  if (!recurrent.data) {
    return;
  }
  if (input.data && input.dtype == recurrent.dtype) {
    tt_gru_copy_array(c, shared * c->sizes.hidden, recurrent, input);
  } else {
    tt_gru_sum_rows(c, recurrent, gradients->dx.blocks); /* all three, for the same bits */
  }
  if (shared < TT_GATES) {
    tt_gru_sum_rows(c, tt_array_from(recurrent, shared * c->sizes.hidden), gradients->daux);
  }
}

void tt_gru_begin_backward(const tt_gru_call *c, tt_scan *scan, const tt_gru_history *history,
                           const tt_gru_gradients *gradients) {
  tt_gru_begin_scan(c, scan, TT_SCAN_BACKWARD, history->packed, NULL);
  scan->h0 = history->h0;
  scan->input[TT_BACKWARD_Y] = history->y;
  tt_gru_set_operands(c, scan->input + TT_SAVED_R, history->gates);
  tt_gru_set_gates(c, scan->output + TT_BACKWARD_DX, gradients->dx.blocks);
  tt_gru_set_operands(c, scan->output + TT_BACKWARD_DAUX, gradients->daux);
}

tt_by_gate tt_gru_product_gradients(const tt_gru_call *c, const tt_gru_gradients *gradients) {
  tt_by_gate operands = tt_gru_by_gate(c, gradients->dx.blocks);
  if (c->gru->reset_after) {
    operands.of[TT_GATE_C] = tt_gru_block(c, gradients->daux, 0);
  }
  return operands;
}

tt_by_gate tt_gru_product_inputs(const tt_gru_call *c, tt_rows previous, tt_rows aux) {
  return (tt_by_gate){{previous, previous, c->gru->reset_after ? previous : aux}};
}

tt_by_gate tt_gru_live_product_inputs(tt_gru_call *c, const tt_gru_history *history,
                                      tt_rows previous) {
  if (c->gru->reset_after) {
    return tt_gru_for_all_gates(previous);
  }
  const tt_rows aux = tt_gru_block(c, history->gates, TT_SAVED_AUX);
  return tt_gru_product_inputs(c, previous, tt_gru_live_rows(c, aux, c->sizes.hidden));
}

static tt_by_gate live_inputs(tt_gru_call *c, const trimtab_tensor *x) {
  return tt_gru_for_all_gates(tt_gru_live_rows(c, tt_gru_read_rows(c, x), c->sizes.inputs));
}

void tt_gru_layer_gradients(tt_gru_call *c, const tt_by_gate *gradients, const trimtab_tensor *x,
                            const trimtab_tensor *ddx, const trimtab_tensor *dx) {
  if (tt_gru_has(&c->dweights.input)) {
    const size_t mark = tt_gru_mark(c);
    tt_by_gate inputs[2] = {live_inputs(c, x)};
    inputs[1] = live_inputs(c, ddx);
    tt_gru_weight_gradient(c, &c->dweights.input, ddx ? 2 : 1, gradients, inputs);
    tt_gru_release(c, mark);
  }
  if (dx && tt_gru_is_layer(c)) {
    const tt_gru_output output = tt_gru_open_output(c, dx, 1);
    const tt_rows to = tt_gru_block(c, output.blocks, 0);
    tt_gru_apply_transpose(c, to, gradients[0], 0, TT_GATES, &c->weights.input, false);
    if (tt_gru_has(&c->ddweights.input)) {
      tt_gru_apply_transpose(c, to, gradients[1], 0, TT_GATES, &c->ddweights.input, true);
    }
    tt_gru_close_output(c, &output);
  }
}
