/* The gradient passes. Backward is one scan, and then products and sums over all rows.
 *
 * In double backward, (ddx, the states' and the weights' dd) is a direction. The forward pass's
 * derivative along it gives ddy and the final states' dd, and the backward pass's the other
 * outputs. */
#include "ops/rnn/operations.h"

#include <string.h>

/* Of the gates' inputs, and of aux. */
typedef struct gradients {
  tt_blocks dx;
  tt_rows daux;
} gradients;

/* What the forward pass left, and what one scan leaves for a later one or for the products. */
typedef struct relay {
  const void *packed; /* for a backward scan, unless that is direct */
  tt_rows start[TT_STATES], y, saved[TT_SAVED_VALUES], previous[TT_STATES];
  tt_blocks dpeepholes; /* the terms of each row, and in double backward the tangent scan's too */
  /* Only in double backward. */
  bool is_second_order;
  gradients first;
  tt_rows tangent_of_previous, tangent_of_aux, sources[TT_SOURCES];
} relay;

static relay read_history(tt_rnn_call *c, bool is_direct) {
  relay r = {.packed = is_direct ? NULL : tt_rnn_pack(c, TT_SCAN_BACKWARD)};
  tt_rnn_read_resets(c);
  for (int state = 0; state < c->signature.states; state++) {
    r.start[state] = tt_rnn_read_rows(c, c->tensors.initial[state]);
  }
  r.saved[0] = r.y = tt_rnn_read_rows(c, c->tensors.y);
  tt_rnn_set_operands(c, r.saved, tt_rnn_read(c, c->tensors.gates, c->signature.saved));
  return r;
}

static tt_rows saved_aux(const tt_rnn_call *c, const relay *r) {
  return c->signature.rounds > 1 ? r->saved[c->signature.saved - 1] : (tt_rows){0};
}

static bool wants_dweights(const tt_rnn_call *c) {
  const tt_rnn_parameters *wanted = &c->dweights;
  return tt_rnn_has(&wanted->input) || tt_rnn_has_inner(wanted) || wanted->input_bias.data ||
         wanted->recurrent_bias.data || wanted->peepholes.data;
}

static tt_blocks take_dpeepholes(tt_rnn_call *c, int scans) {
  return c->dweights.peepholes.data
             ? tt_rnn_take_blocks(c, scans * c->sequences.rows, TT_PEEPHOLES, c->sizes.hidden)
             : (tt_blocks){0};
}

/* The gradients of the inner weights' products. */
static tt_by_matrix product_gradients(const tt_rnn_call *c, gradients g) {
  tt_by_matrix operands = tt_rnn_by_gate(c, g.dx);
  if (c->signature.has_daux) {
    operands.of[c->signature.plain] = g.daux;
  }
  return operands;
}

/* The vectors that those products took. */
static tt_by_matrix product_inputs(const tt_rnn_call *c, tt_rows previous, tt_rows aux) {
  tt_by_matrix operands = tt_rnn_for_all(previous);
  if (c->signature.rounds > 1) {
    operands.of[c->signature.plain] = aux;
  }
  return operands;
}

static void begin_backward(tt_rnn_call *c, tt_scan *scan, const relay *r, gradients g) {
  tt_rnn_begin_scan(c, scan, TT_SCAN_BACKWARD, r->packed);
  memcpy(scan->start, r->start, sizeof r->start);
  memcpy(scan->input, r->saved, sizeof r->saved);
  scan->input[TT_BACKWARD_STATES + TT_STATE_H] = r->y;
  scan->input[TT_BACKWARD_STATES + TT_STATE_C] = r->saved[TT_LSTM_C];
  tt_rnn_set_gates(c, scan->output + TT_BACKWARD_DX, g.dx);
  scan->output[TT_BACKWARD_DAUX] = g.daux;
}

/* A direct pass takes the plain and the odd matrices apart, so that each is one call of BLAS. */
static int first_apart(const tt_rnn_call *c, const relay *r) {
  return r->packed ? TT_MATRICES : c->signature.plain;
}

/* The last scan: from dy and the final states' gradients, or else from the sources. */
static void scan_backward(tt_rnn_call *c, const relay *r, gradients g, tt_rows previous) {
  const size_t mark = tt_rnn_mark(c);
  const tt_rnn_tensors *t = &c->tensors;
  tt_scan scan;
  begin_backward(c, &scan, r, g);
  memcpy(scan.input + TT_BACKWARD_SOURCES, r->sources, sizeof r->sources);
  scan.input[TT_BACKWARD_DY] = tt_rnn_read_rows(c, r->is_second_order ? NULL : t->dy);
  scan.output[TT_BACKWARD_PREVIOUS] = previous;
  tt_rnn_set_peepholes(c, scan.output + TT_BACKWARD_DPEEPHOLES, r->dpeepholes);
  tt_rnn_set_states(c, &scan, r->is_second_order ? NULL : t->dfinal, t->dinitial);
  tt_rnn_scan(c, &scan);
  const tt_rows dh0 = scan.final[TT_STATE_H];
  if (scan.is_direct && dh0.data) {
    const tt_rnn_weight *weight = &c->weights.inner[TT_RECURRENT];
    const tt_by_matrix from = product_gradients(c, g);
    tt_rnn_apply_transpose(c, dh0, from, tt_rnn_part(*weight, 0, first_apart(c, r)), true);
    tt_rnn_apply_transpose(c, dh0, from, tt_rnn_part(*weight, first_apart(c, r), TT_MATRICES),
                           true);
  }
  tt_rnn_flush(c);
  tt_rnn_release(c, mark);
}

/* The two biases have the same gradient, but for an odd gate whose product has its own. */
static void sum_biases(tt_rnn_call *c, gradients g) {
  const tt_array input = c->dweights.input_bias, recurrent = c->dweights.recurrent_bias;
  const int shared = c->signature.has_daux ? c->signature.plain : c->signature.gates;
  const int64_t rows = c->sequences.rows;
  if (input.data) {
    tt_rnn_sum_rows(c, input, g.dx, rows);
  }
  if (!recurrent.data) {
    return;
  }
  if (input.data && input.dtype == recurrent.dtype) {
    tt_rnn_copy_array(c, shared * c->sizes.hidden, recurrent, input);
  } else {
    tt_rnn_sum_rows(c, recurrent, g.dx, rows); /* all of them, for the same bits */
  }
  if (shared < c->signature.gates) {
    tt_rnn_sum_rows(c, tt_array_from(recurrent, shared * c->sizes.hidden),
                    (tt_blocks){g.daux.data, 1, g.daux.pitch, g.daux.pitch}, rows);
  }
}

/* In double backward, this and the next have a second term, by the product rule. */
static void multiply_inner(tt_rnn_call *c, const relay *r, gradients g) {
  const size_t mark = tt_rnn_mark(c);
  const tt_rnn_weight *wanted = c->dweights.inner;
  const tt_rows aux = tt_rnn_live_rows(c, saved_aux(c, r), c->sizes.hidden);
  const tt_by_matrix products[] = {product_gradients(c, g), product_gradients(c, r->first)};
  const tt_by_matrix inputs[] = {product_inputs(c, r->previous[TT_STATE_H], aux),
                                 product_inputs(c, r->tangent_of_previous, r->tangent_of_aux)};
  const tt_rnn_weight parts[] = {tt_rnn_part(wanted[TT_RECURRENT], 0, first_apart(c, r)),
                                 tt_rnn_part(wanted[TT_RECURRENT], first_apart(c, r), TT_MATRICES),
                                 wanted[TT_PROJECTION]};
  for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
    tt_rnn_weight_gradient(c, parts[i], 1 + r->is_second_order, products, inputs);
  }
  tt_rnn_release(c, mark);
}

static tt_by_matrix live_inputs(tt_rnn_call *c, const trimtab_tensor *x) {
  return tt_rnn_for_all(tt_rnn_live_rows(c, tt_rnn_read_rows(c, x), c->sizes.inputs));
}

/* Writes a layer's dx and its input weight's gradient, from the gradient of the projected input. */
static void multiply_layer(tt_rnn_call *c, const relay *r, gradients g) {
  const tt_rnn_tensors *t = &c->tensors;
  const tt_by_matrix projected[] = {tt_rnn_by_gate(c, g.dx), tt_rnn_by_gate(c, r->first.dx)};
  if (tt_rnn_has(&c->dweights.input)) {
    const size_t mark = tt_rnn_mark(c);
    tt_by_matrix inputs[2] = {live_inputs(c, t->x)};
    inputs[1] = live_inputs(c, t->ddx);
    tt_rnn_weight_gradient(c, c->dweights.input, t->ddx ? 2 : 1, projected, inputs);
    tt_rnn_release(c, mark);
  }
  if (t->dx) {
    const tt_rows to = tt_rnn_block(c, tt_rnn_write(c, t->dx, 1), 0);
    tt_rnn_apply_transpose(c, to, projected[0], c->weights.input, false);
    if (tt_rnn_has(&c->ddweights.input)) {
      tt_rnn_apply_transpose(c, to, projected[1], c->ddweights.input, true);
    }
    tt_rnn_flush(c);
  }
}

/* Writes dx and the gradients of the initial states and the weights: all of backward, and the end
 * of double backward. */
static void write_gradients(tt_rnn_call *c, relay r) {
  const trimtab_tensor *dx = c->tensors.dx;
  const int gates = c->signature.gates;
  const bool wants_inner = tt_rnn_has_inner(&c->dweights);
  const bool multiplies = wants_inner || (!r.packed && c->tensors.dinitial[TT_STATE_H]);
  gradients g = {.dx = tt_rnn_write_scanned(c, tt_rnn_is_layer(c) ? NULL : dx, gates)};
  const size_t mark = tt_rnn_mark(c);
  g.dx = g.dx.data ? g.dx : tt_rnn_take_operands(c, gates, dx || multiplies || wants_dweights(c));
  g.daux = tt_rnn_take_operand(c, c->signature.has_daux &&
                                      (multiplies || c->dweights.recurrent_bias.data));
  tt_rows *previous = &r.previous[TT_STATE_H];
  *previous = r.packed ? *previous : r.start[TT_STATE_H];
  const tt_rows found = tt_rnn_take_operand(c, wants_inner && !previous->data);
  *previous = found.data ? found : *previous;
  r.dpeepholes = r.is_second_order ? r.dpeepholes : take_dpeepholes(c, 1);
  tt_rnn_clear_since(c, mark);
  scan_backward(c, &r, g, found);
  sum_biases(c, g);
  if (r.dpeepholes.data) {
    tt_rnn_sum_rows(c, c->dweights.peepholes, r.dpeepholes,
                    (1 + r.is_second_order) * c->sequences.rows);
  }
  if (wants_inner) {
    multiply_inner(c, &r, g);
  }
  if (tt_rnn_is_layer(c)) {
    multiply_layer(c, &r, g);
  }
}

static void plan_backward(tt_rnn_call *c) {
  write_gradients(c, read_history(c, tt_rnn_is_direct(c, TT_SCAN_BACKWARD)));
}

static trimtab_status open_gradient_pass(tt_rnn_call *c, const tt_request *request,
                                         bool is_one_step) {
  TT_TRY(tt_rnn_open_pass(c, request, is_one_step));
  const bool has_saved = c->signature.saved > 0 ? c->tensors.gates : c->tensors.y;
  return has_saved ? TRIMTAB_OK
                   : TT_INVALID("%s: is required", c->signature.saved > 0 ? "gates" : "y");
}

static trimtab_status backward(tt_request *request) {
  tt_rnn_call c;
  TT_TRY(open_gradient_pass(&c, request, request->pass == &tt_cell_backward_pass));
  if (!c.tensors.x && tt_rnn_has(&c.dweights.input)) {
    return TT_INVALID("x: is required for dweights.input_weight");
  }
  return tt_rnn_finish(&c, plan_backward);
}

#define GRADIENT_ROWS                                                                              \
  TT_RNN_ROW(gates, TT_LIKE_GATES), TT_STATE_ROWS(h0, c0, initial, 0), TT_RNN_ROW(dy, TT_LIKE_Y),  \
      TT_STATE_ROWS(dh_final, dc_final, dfinal, 0), TT_RNN_ROW(dx, TT_LIKE_X | TT_WRITTEN),        \
      TT_STATE_ROWS(dh0, dc0, dinitial, TT_WRITTEN), TT_SEQUENCE_ROWS, TT_WEIGHT_ROWS,             \
      TT_DWEIGHT_ROWS

#define ARGS trimtab_rnn_backward_args
static const tt_row BACKWARD[] = {TT_RNN_ROW(y, TT_LIKE_Y | TT_REQUIRED), TT_RNN_ROW(x, TT_LIKE_X),
                                  GRADIENT_ROWS};
TT_DEFINE_RNN_PASS(rnn_backward, BACKWARD, .plan = backward, .scalars = {TT_LONGEST});

/* One step needs y only where it has no gates. */
static const tt_row CELL_BACKWARD[] = {TT_RNN_ROW(x, TT_LIKE_X | TT_REQUIRED),
                                       TT_RNN_ROW(y, TT_LIKE_Y), GRADIENT_ROWS};
TT_DEFINE_RNN_PASS(cell_backward, CELL_BACKWARD, .plan = backward, .scalars = {TT_LONGEST});
#undef ARGS

/* ---- Double backward ---- */

static bool wants_gradients(const tt_rnn_call *c) {
  const tt_rnn_tensors *t = &c->tensors;
  return t->dx || t->dinitial[TT_STATE_H] || t->dinitial[TT_STATE_C] || wants_dweights(c);
}

static void take_operands(tt_rnn_call *c, relay *r) {
  const tt_cell_signature cell = c->signature;
  const bool goes_on = wants_gradients(c), wants_inner = tt_rnn_has_inner(&c->dweights);
  const bool for_inner = wants_inner || (goes_on && tt_rnn_has_inner(&c->ddweights));
  const bool for_input = (c->tensors.dx && tt_rnn_has(&c->ddweights.input)) ||
                         (c->tensors.ddx && tt_rnn_has(&c->dweights.input));
  const size_t mark = tt_rnn_mark(c);
  r->is_second_order = true;
  r->first.dx = tt_rnn_take_operands(c, cell.gates, for_inner || for_input);
  r->first.daux = tt_rnn_take_operand(c, cell.has_daux ? for_inner : goes_on && cell.rounds > 1);
  tt_rnn_set_operands(c, r->previous, tt_rnn_take_operands(c, cell.states, true));
  r->tangent_of_previous = tt_rnn_take_operand(c, wants_inner);
  r->tangent_of_aux = tt_rnn_take_operand(c, wants_inner && cell.rounds > 1);
  r->dpeepholes = take_dpeepholes(c, 2);
  if (wants_inner || for_input || r->dpeepholes.data) {
    tt_rnn_clear_since(c, mark);
  }
  const unsigned used = tt_sources_of(cell);
  const tt_blocks sources = tt_rnn_take_operands(c, __builtin_popcount(used), goes_on);
  for (int i = 0, taken = 0; i < TT_SOURCES; i++) {
    r->sources[i] = used & tt_bit(i) ? tt_rnn_block(c, sources, taken++) : (tt_rows){0};
  }
}

/* Where no gradient is wanted, it is run for the previous states alone. */
static void scan_first(tt_rnn_call *c, const relay *r, tt_blocks dstates) {
  const size_t mark = tt_rnn_mark(c);
  tt_scan scan;
  begin_backward(c, &scan, r, r->first);
  memcpy(scan.output + TT_BACKWARD_PREVIOUS, r->previous, sizeof r->previous);
  if (dstates.data) {
    scan.input[TT_BACKWARD_DY] = tt_rnn_read_rows(c, c->tensors.dy);
    tt_rnn_set_operands(c, scan.output + TT_BACKWARD_DSTATES, dstates);
    tt_rnn_set_states(c, &scan, c->tensors.dfinal, NULL);
  }
  tt_rnn_scan(c, &scan);
  tt_rnn_release(c, mark);
}

/* With the direction of each inner weight. */
static void multiply_directions(tt_rnn_call *c, const relay *r, tt_rows *products) {
  const tt_by_matrix inputs = product_inputs(c, r->previous[TT_STATE_H], saved_aux(c, r));
  const tt_rnn_weight *recurrent = &c->ddweights.inner[TT_RECURRENT],
                      *projection = &c->ddweights.inner[TT_PROJECTION];
  if (tt_rnn_has(recurrent)) {
    const tt_blocks of_gates = tt_rnn_take_operands(c, recurrent->count, true);
    tt_rnn_apply(c, tt_rnn_by_gate(c, of_gates), inputs, *recurrent, false);
    tt_rnn_set_gates(c, products, of_gates);
  }
  if (tt_rnn_has(projection)) {
    products[projection->first] = tt_rnn_take_operand(c, true);
    tt_rnn_apply(c, tt_rnn_for_all(products[projection->first]), inputs, *projection, false);
  }
}

static void scan_tangent(tt_rnn_call *c, const relay *r, tt_blocks dstates) {
  const tt_rnn_tensors *t = &c->tensors;
  const tt_blocks x = tt_rnn_gate_inputs(c, t->ddx, tt_rnn_has(&c->ddweights.input) ? t->x : NULL);
  tt_blocks dpeepholes = r->dpeepholes;
  dpeepholes.data = tt_element_at(dpeepholes.data, c->dtype, c->sequences.rows * dpeepholes.pitch);
  tt_scan scan;
  tt_rnn_begin_scan(c, &scan, TT_SCAN_TANGENT, tt_rnn_pack(c, TT_SCAN_TANGENT));
  memcpy(scan.input, r->saved, sizeof r->saved);
  scan.input[TT_TANGENT_PREVIOUS] = r->previous[c->signature.states - 1];
  tt_rnn_set_operands(c, scan.input + TT_TANGENT_DSTATES, dstates);
  scan.input[TT_TANGENT_DAUX] = r->first.daux;
  tt_rnn_set_gates(c, scan.input + TT_TANGENT_X, x);
  multiply_directions(c, r, scan.input + TT_TANGENT_PRODUCTS);
  memcpy(scan.output + TT_TANGENT_SOURCES, r->sources, sizeof r->sources);
  tt_rnn_set_operands(c, scan.output + TT_TANGENT_Y, tt_rnn_write_scanned(c, t->ddy, 1));
  scan.output[TT_TANGENT_OF_PREVIOUS] = r->tangent_of_previous;
  scan.output[TT_TANGENT_OF_AUX] = r->tangent_of_aux;
  tt_rnn_set_peepholes(c, scan.output + TT_TANGENT_DPEEPHOLES, dpeepholes);
  tt_rnn_set_states(c, &scan, t->ddinitial, t->ddfinal);
  tt_rnn_scan(c, &scan);
  tt_rnn_flush(c);
}

/* The first gradients also flow back through the directions of the inner weights. */
static void add_to_sources(tt_rnn_call *c, const relay *r) {
  const tt_by_matrix from = product_gradients(c, r->first);
  const int of_aux = c->signature.rounds > 1 ? c->signature.plain : TT_MATRICES;
  for (int i = 0; i < TT_INNER_WEIGHTS; i++) {
    const tt_rnn_weight *direction = &c->ddweights.inner[i];
    if (tt_rnn_has(direction)) {
      tt_rnn_apply_transpose(c, r->sources[TT_SOURCE_PREVIOUS], from,
                             tt_rnn_part(*direction, 0, of_aux), true);
      tt_rnn_apply_transpose(c, r->sources[TT_SOURCE_AUX], from,
                             tt_rnn_part(*direction, of_aux, TT_MATRICES), true);
    }
  }
}

static void plan_double_backward(tt_rnn_call *c) {
  relay r = read_history(c, false);
  take_operands(c, &r);
  const size_t mark = tt_rnn_mark(c);
  const tt_blocks dstates = tt_rnn_take_operands(c, c->signature.states, wants_gradients(c));
  scan_first(c, &r, dstates);
  scan_tangent(c, &r, dstates);
  tt_rnn_release(c, mark);
  if (wants_gradients(c)) {
    add_to_sources(c, &r);
    write_gradients(c, r);
  }
}

static trimtab_status double_backward(tt_request *request) {
  tt_rnn_call c;
  TT_TRY(open_gradient_pass(&c, request, false));
  if (!c.tensors.x && tt_rnn_is_layer(&c)) {
    return TT_INVALID("x: is required with an input_weight");
  }
  return tt_rnn_finish(&c, plan_double_backward);
}

#define ARGS trimtab_rnn_double_backward_args
static const tt_row DOUBLE_BACKWARD[] = {
    TT_RNN_ROW(y, TT_LIKE_Y | TT_REQUIRED),
    TT_RNN_ROW(x, TT_LIKE_X),
    GRADIENT_ROWS,
    TT_RNN_ROW(ddx, TT_LIKE_X),
    TT_STATE_ROWS(ddh0, ddc0, ddinitial, 0),
    TT_DDWEIGHT_ROWS,
    TT_RNN_ROW(ddy, TT_LIKE_Y | TT_WRITTEN),
    TT_STATE_ROWS(ddh_final, ddc_final, ddfinal, TT_WRITTEN),
};
TT_DEFINE_RNN_PASS(rnn_double_backward, DOUBLE_BACKWARD, .plan = double_backward,
                   .scalars = {TT_LONGEST});
