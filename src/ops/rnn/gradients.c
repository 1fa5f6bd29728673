/* The GRU's gradient passes. Backward is one scan, and then products and sums over all rows.
 *
 * In double backward, (ddx, ddh0, ddweights) is a direction. The forward pass's derivative along it
 * gives ddy and ddh_final, and the backward pass's gives the other outputs. */
#include "ops/rnn/operations.h"

/* Of the activations' inputs, and of aux. */
typedef struct gradients {
  tt_blocks dx, daux;
} gradients;

/* What the forward pass left, and what one scan leaves for a later one or for the products. */
typedef struct relay {
  const void *packed; /* for a backward scan */
  tt_rows h0, y, previous;
  tt_blocks gates;
  /* Only in double backward. */
  gradients first;
  tt_rows tangent_of_previous, tangent_of_aux;
  tt_blocks sources;
} relay;

static relay read_history(tt_rnn_call *c) {
  relay r = {.packed = tt_rnn_pack(c, TT_SCAN_BACKWARD)};
  tt_rnn_read_resets(c);
  r.h0 = tt_rnn_read_rows(c, c->tensors.h0);
  r.y = tt_rnn_read_rows(c, c->tensors.y);
  r.gates = tt_rnn_read(c, c->tensors.gates, TT_SAVED_VALUES);
  return r;
}

static bool wants_dweights(const tt_rnn_call *c) {
  const tt_rnn_parameters *wanted = &c->dweights;
  return tt_rnn_has(&wanted->input) || tt_rnn_has(&wanted->recurrent) || wanted->input_bias.data ||
         wanted->recurrent_bias.data;
}

/* With no sources it starts from dy and dh_final, and also writes the previous states. */
static void scan_backward(tt_rnn_call *c, const relay *r, gradients g, tt_blocks sources,
                          tt_rows dh, const trimtab_tensor *dh0) {
  const size_t mark = tt_rnn_mark(c);
  tt_scan scan;
  tt_rnn_begin_scan(c, &scan, TT_SCAN_BACKWARD, r->packed, NULL);
  scan.h0 = r->h0;
  scan.input[TT_BACKWARD_Y] = r->y;
  tt_rnn_set_operands(c, scan.input + TT_SAVED_R, r->gates);
  tt_rnn_set_operands(c, scan.input + TT_BACKWARD_SOURCES, sources);
  tt_rnn_set_gates(c, scan.output + TT_BACKWARD_DX, g.dx);
  tt_rnn_set_operands(c, scan.output + TT_BACKWARD_DAUX, g.daux);
  scan.output[TT_BACKWARD_DH] = dh;
  if (!sources.data) {
    scan.input[TT_BACKWARD_DY] = tt_rnn_read_rows(c, c->tensors.dy);
    scan.output[TT_BACKWARD_PREVIOUS] = r->previous;
  }
  tt_rnn_scan(c, &scan, sources.data ? NULL : c->tensors.dh_final, dh0);
  tt_rnn_release(c, mark);
}

/* The two biases have the same gradient, but for the candidate's with the reset after. */
static void sum_biases(tt_rnn_call *c, gradients g) {
  const tt_array input = c->dweights.input_bias, recurrent = c->dweights.recurrent_bias;
  const int shared = c->gru->reset_after ? TT_GATE_C : TT_GATES;
  if (input.data) {
    tt_rnn_sum_rows(c, input, g.dx);
  }
  if (!recurrent.data) {
    return;
  }
  if (input.data && input.dtype == recurrent.dtype) {
    tt_rnn_copy_array(c, shared * c->sizes.hidden, recurrent, input);
  } else {
    tt_rnn_sum_rows(c, recurrent, g.dx); /* all three, for the same bits */
  }
  if (shared < TT_GATES) {
    tt_rnn_sum_rows(c, tt_array_from(recurrent, shared * c->sizes.hidden), g.daux);
  }
}

/* The gradients of the three recurrent products. */
static tt_by_gate product_gradients(const tt_rnn_call *c, gradients g) {
  tt_by_gate operands = tt_rnn_by_gate(c, g.dx);
  if (c->gru->reset_after) {
    operands.of[TT_GATE_C] = tt_rnn_block(c, g.daux, 0);
  }
  return operands;
}

/* The vectors that those products took. */
static tt_by_gate product_inputs(const tt_rnn_call *c, tt_rows previous, tt_rows aux) {
  return (tt_by_gate){{previous, previous, c->gru->reset_after ? previous : aux}};
}

/* In double backward, this and the next have a second term, by the product rule. */
static void multiply_recurrent(tt_rnn_call *c, const relay *r, gradients g) {
  const size_t mark = tt_rnn_mark(c);
  const tt_rows aux = c->gru->reset_after ? (tt_rows){0} : tt_rnn_block(c, r->gates, TT_SAVED_AUX);
  const tt_by_gate products[] = {product_gradients(c, g), product_gradients(c, r->first)};
  const tt_by_gate inputs[] = {
      product_inputs(c, r->previous, tt_rnn_live_rows(c, aux, c->sizes.hidden)),
      product_inputs(c, r->tangent_of_previous, r->tangent_of_aux)};
  tt_rnn_weight_gradient(c, &c->dweights.recurrent, r->sources.data ? 2 : 1, products, inputs);
  tt_rnn_release(c, mark);
}

static tt_by_gate live_inputs(tt_rnn_call *c, const trimtab_tensor *x) {
  return tt_rnn_for_all_gates(tt_rnn_live_rows(c, tt_rnn_read_rows(c, x), c->sizes.inputs));
}

/* Writes a layer's dx and its input weight's gradient, from the gradient of the projected input. */
static void multiply_layer(tt_rnn_call *c, const relay *r, gradients g) {
  const tt_rnn_tensors *t = &c->tensors;
  const tt_by_gate projected[] = {tt_rnn_by_gate(c, g.dx), tt_rnn_by_gate(c, r->first.dx)};
  if (tt_rnn_has(&c->dweights.input)) {
    const size_t mark = tt_rnn_mark(c);
    tt_by_gate inputs[2] = {live_inputs(c, t->x)};
    inputs[1] = live_inputs(c, t->ddx);
    tt_rnn_weight_gradient(c, &c->dweights.input, t->ddx ? 2 : 1, projected, inputs);
    tt_rnn_release(c, mark);
  }
  if (t->dx) {
    const tt_rows to = tt_rnn_block(c, tt_rnn_write(c, t->dx, 1), 0);
    tt_rnn_apply_transpose(c, to, projected[0], 0, TT_GATES, &c->weights.input, false);
    if (tt_rnn_has(&c->ddweights.input)) {
      tt_rnn_apply_transpose(c, to, projected[1], 0, TT_GATES, &c->ddweights.input, true);
    }
    tt_rnn_flush(c);
  }
}

/* Writes dx, dh0 and the dweights: all of backward, and the end of double backward. */
static void write_gradients(tt_rnn_call *c, relay r) {
  const trimtab_tensor *dx = c->tensors.dx;
  const bool wants_recurrent = tt_rnn_has(&c->dweights.recurrent);
  gradients g = {.dx = tt_rnn_write_scanned(c, tt_rnn_is_layer(c) ? NULL : dx, TT_GATES)};
  const size_t mark = tt_rnn_mark(c);
  g.dx = g.dx.data ? g.dx : tt_rnn_take_operands(c, TT_GATES, dx || wants_dweights(c));
  g.daux = tt_rnn_take_operands(
      c, 1, c->gru->reset_after && (wants_recurrent || c->dweights.recurrent_bias.data));
  r.previous = r.previous.data ? r.previous : tt_rnn_take_operand(c, wants_recurrent);
  tt_rnn_clear_since(c, mark);
  scan_backward(c, &r, g, r.sources, (tt_rows){0}, c->tensors.dh0);
  sum_biases(c, g);
  if (wants_recurrent) {
    multiply_recurrent(c, &r, g);
  }
  if (tt_rnn_is_layer(c)) {
    multiply_layer(c, &r, g);
  }
}

static void plan_backward(tt_rnn_call *c) { write_gradients(c, read_history(c)); }

static trimtab_status backward(tt_request *request) {
  tt_rnn_call c;
  TT_TRY(tt_rnn_open_pass(&c, request));
  if (!c.tensors.x && tt_rnn_has(&c.dweights.input)) {
    return TT_INVALID("x: is required for dweights.input_weight");
  }
  return tt_rnn_finish(&c, plan_backward);
}

#define ARGS trimtab_gru_backward_args
static const tt_row BACKWARD[] = {
    TT_RNN_ROW(y, TT_LIKE_Y | TT_REQUIRED),
    TT_RNN_ROW(gates, TT_LIKE_GATES | TT_REQUIRED),
    TT_RNN_ROW(x, TT_LIKE_X),
    TT_RNN_ROW(h0, TT_LIKE_H),
    TT_RNN_ROW(dy, TT_LIKE_Y),
    TT_RNN_ROW(dh_final, TT_LIKE_H),
    TT_RNN_ROW(dx, TT_LIKE_X | TT_WRITTEN),
    TT_RNN_ROW(dh0, TT_LIKE_H | TT_WRITTEN),
    TT_SEQUENCE_ROWS,
    TT_WEIGHT_ROWS,
    TT_NO_WEIGHT_ROWS,
    TT_DWEIGHT_ROWS,
};
TT_DEFINE_PASS(gru_backward, gru, BACKWARD, .plan = backward, .scalars = {TT_LONGEST})
#undef ARGS

/* ---- Double backward ---- */

static bool wants_gradients(const tt_rnn_call *c) {
  return c->tensors.dx || c->tensors.dh0 || wants_dweights(c);
}

static void take_operands(tt_rnn_call *c, relay *r) {
  const bool goes_on = wants_gradients(c), reset_after = c->gru->reset_after;
  const bool wants_recurrent = tt_rnn_has(&c->dweights.recurrent);
  const bool for_recurrent = wants_recurrent || (goes_on && tt_rnn_has(&c->ddweights.recurrent));
  const bool for_input = (c->tensors.dx && tt_rnn_has(&c->ddweights.input)) ||
                         (c->tensors.ddx && tt_rnn_has(&c->dweights.input));
  const size_t mark = tt_rnn_mark(c);
  r->first.dx = tt_rnn_take_operands(c, TT_GATES, for_recurrent || for_input);
  r->first.daux = tt_rnn_take_operands(c, 1, reset_after ? for_recurrent : goes_on);
  r->previous = tt_rnn_take_operand(c, true);
  r->tangent_of_previous = tt_rnn_take_operand(c, wants_recurrent);
  r->tangent_of_aux = tt_rnn_take_operand(c, wants_recurrent && !reset_after);
  if (wants_recurrent || for_input) {
    tt_rnn_clear_since(c, mark);
  }
  r->sources = tt_rnn_take_operands(c, TT_SOURCES, goes_on);
}

static void scan_tangent(tt_rnn_call *c, const relay *r, tt_rows dh) {
  const tt_rnn_tensors *t = &c->tensors;
  const tt_blocks x = tt_rnn_gate_inputs(c, t->ddx, tt_rnn_has(&c->ddweights.input) ? t->x : NULL);
  const tt_blocks products = tt_rnn_take_operands(c, TT_GATES, tt_rnn_has(&c->ddweights.recurrent));
  if (products.data) {
    const tt_by_gate inputs =
        product_inputs(c, r->previous, tt_rnn_block(c, r->gates, TT_SAVED_AUX));
    tt_rnn_apply(c, tt_rnn_by_gate(c, products), inputs, &c->ddweights.recurrent, false);
  }
  tt_scan scan;
  tt_rnn_begin_scan(c, &scan, TT_SCAN_TANGENT, tt_rnn_pack(c, TT_SCAN_TANGENT), &c->ddweights);
  tt_rnn_set_operands(c, scan.input + TT_SAVED_R, r->gates);
  scan.input[TT_TANGENT_PREVIOUS] = r->previous;
  scan.input[TT_TANGENT_DH] = dh;
  if (!c->gru->reset_after) {
    tt_rnn_set_operands(c, scan.input + TT_TANGENT_DAUX, r->first.daux);
  }
  tt_rnn_set_gates(c, scan.input + TT_TANGENT_X, x);
  tt_rnn_set_gates(c, scan.input + TT_TANGENT_PRODUCTS, products);
  tt_rnn_set_operands(c, scan.output + TT_TANGENT_SOURCES, r->sources);
  tt_rnn_set_operands(c, scan.output + TT_TANGENT_Y, tt_rnn_write_scanned(c, t->ddy, 1));
  scan.output[TT_TANGENT_OF_PREVIOUS] = r->tangent_of_previous;
  scan.output[TT_TANGENT_OF_AUX] = r->tangent_of_aux;
  tt_rnn_scan(c, &scan, t->ddh0, t->ddh_final);
}

/* The first gradients also flow back through the direction of the recurrent weight. */
static void add_to_sources(tt_rnn_call *c, const relay *r) {
  const tt_rnn_matrix *direction = &c->ddweights.recurrent;
  const tt_by_gate from = product_gradients(c, r->first);
  const int of_previous = c->gru->reset_after ? TT_GATES : TT_GATE_C;
  tt_rnn_apply_transpose(c, tt_rnn_block(c, r->sources, TT_SOURCE_PREVIOUS), from, 0, of_previous,
                         direction, true);
  if (of_previous < TT_GATES) {
    tt_rnn_apply_transpose(c, tt_rnn_block(c, r->sources, TT_SOURCE_AUX), from, TT_GATE_C, 1,
                           direction, true);
  }
}

static void plan_double_backward(tt_rnn_call *c) {
  relay r = read_history(c);
  take_operands(c, &r);
  const size_t mark = tt_rnn_mark(c);
  const tt_rows dh = tt_rnn_take_operand(c, wants_gradients(c));
  scan_backward(c, &r, r.first, (tt_blocks){0}, dh, NULL);
  scan_tangent(c, &r, dh);
  tt_rnn_release(c, mark);
  if (wants_gradients(c)) {
    if (tt_rnn_has(&c->ddweights.recurrent)) {
      add_to_sources(c, &r);
    }
    write_gradients(c, r);
  }
}

static trimtab_status double_backward(tt_request *request) {
  tt_rnn_call c;
  TT_TRY(tt_rnn_open_pass(&c, request));
  if (!c.tensors.x && tt_rnn_is_layer(&c)) {
    return TT_INVALID("x: is required with an input_weight");
  }
  if (!wants_gradients(&c)) { /* the first scan is then run for the previous states alone */
    c.tensors.dy = c.tensors.dh_final = NULL;
  }
  return tt_rnn_finish(&c, plan_double_backward);
}

#define ARGS trimtab_gru_double_backward_args
static const tt_row DOUBLE_BACKWARD[] = {
    TT_RNN_ROW(y, TT_LIKE_Y | TT_REQUIRED),
    TT_RNN_ROW(gates, TT_LIKE_GATES | TT_REQUIRED),
    TT_RNN_ROW(x, TT_LIKE_X),
    TT_RNN_ROW(h0, TT_LIKE_H),
    TT_RNN_ROW(dy, TT_LIKE_Y),
    TT_RNN_ROW(dh_final, TT_LIKE_H),
    TT_RNN_ROW(ddx, TT_LIKE_X),
    TT_RNN_ROW(ddh0, TT_LIKE_H),
    TT_RNN_ROW(dx, TT_LIKE_X | TT_WRITTEN),
    TT_RNN_ROW(dh0, TT_LIKE_H | TT_WRITTEN),
    TT_RNN_ROW(ddy, TT_LIKE_Y | TT_WRITTEN),
    TT_RNN_ROW(ddh_final, TT_LIKE_H | TT_WRITTEN),
    TT_SEQUENCE_ROWS,
    TT_WEIGHT_ROWS,
    TT_DDWEIGHT_ROWS,
    TT_DWEIGHT_ROWS,
};
TT_DEFINE_PASS(gru_double_backward, gru, DOUBLE_BACKWARD, .plan = double_backward,
               .scalars = {TT_LONGEST})
