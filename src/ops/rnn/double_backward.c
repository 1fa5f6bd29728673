/* The GRU's double backward pass. (ddx, ddh0, ddweights) is a direction. The forward pass's
 * derivative along it gives ddy and ddh_final, and the backward pass's gives the other outputs. */
#include "ops/rnn/gradients.h"

/* What one scan leaves for a later one, or for the products at the end. */
typedef struct relay {
  const tt_gru_tensors *args;
  tt_gru_history history;
  tt_gru_gradients first;
  tt_rows previous, tangent_of_previous, tangent_of_aux;
  tt_blocks sources;
} relay;

static bool wants_gradients(const tt_gru_call *c, const tt_gru_tensors *args) {
  return args->dx || args->dh0 || tt_gru_wants_dweights(c);
}

static void take_operands(tt_gru_call *c, relay *r) {
  const tt_gru_tensors *args = r->args;
  const bool goes_on = wants_gradients(c, args), reset_after = c->gru->reset_after;
  const bool wants_recurrent = tt_gru_has(&c->dweights.recurrent);
  const bool for_recurrent = wants_recurrent || (goes_on && tt_gru_has(&c->ddweights.recurrent));
  const bool for_input = (args->dx && tt_gru_has(&c->ddweights.input)) ||
                         (args->ddx && tt_gru_has(&c->dweights.input));
  const size_t mark = tt_gru_mark(c);
  r->first.dx.blocks = tt_gru_take_operands(c, TT_GATES, for_recurrent || for_input);
  r->first.daux = tt_gru_take_operands(c, 1, reset_after ? for_recurrent : goes_on);
  r->previous = tt_gru_take_operand(c, true);
  r->tangent_of_previous = tt_gru_take_operand(c, wants_recurrent);
  r->tangent_of_aux = tt_gru_take_operand(c, wants_recurrent && !reset_after);
  if (wants_recurrent || for_input) {
    tt_gru_clear_since(c, mark);
  }
  r->sources = tt_gru_take_operands(c, TT_SOURCES, goes_on);
}

/* If only the tangents are wanted, this is here for the previous states alone. */
static void scan_first(tt_gru_call *c, const relay *r, tt_rows dh) {
  const size_t mark = tt_gru_mark(c);
  tt_scan scan;
  tt_gru_begin_backward(c, &scan, &r->history, &r->first);
  if (dh.data) {
    scan.initial = tt_gru_read_rows(c, r->args->dh_final);
    scan.input[TT_BACKWARD_DY] = tt_gru_read_rows(c, r->args->dy);
  }
  scan.output[TT_BACKWARD_PREVIOUS] = r->previous;
  scan.output[TT_BACKWARD_DH] = dh;
  tt_gru_scan(c, &scan);
  tt_gru_release(c, mark);
}

static tt_blocks tangent_of_x(tt_gru_call *c, const tt_gru_tensors *args) {
  if (!tt_gru_is_layer(c)) {
    return tt_gru_read(c, args->ddx, TT_GATES);
  }
  const bool weight_moves = tt_gru_has(&c->ddweights.input);
  const tt_blocks tangent = tt_gru_take_operands(c, TT_GATES, args->ddx || weight_moves);
  if (args->ddx) {
    tt_gru_project(c, tangent, args->ddx, &c->weights.input, false);
  }
  if (weight_moves) {
    tt_gru_project(c, tangent, args->x, &c->ddweights.input, args->ddx != NULL);
  }
  return tangent;
}

static void scan_tangent(tt_gru_call *c, const relay *r, tt_rows dh) {
  const tt_blocks x = tangent_of_x(c, r->args);
  const tt_blocks products = tt_gru_take_operands(c, TT_GATES, tt_gru_has(&c->ddweights.recurrent));
  if (products.data) {
    const tt_rows aux = tt_gru_block(c, r->history.gates, TT_SAVED_AUX);
    tt_gru_apply(c, tt_gru_by_gate(c, products), tt_gru_product_inputs(c, r->previous, aux),
                 &c->ddweights.recurrent, false);
  }
  const tt_gru_output ddy = tt_gru_open_scanned(c, r->args->ddy, 1);
  const tt_gru_output ddh_final = tt_gru_open_output(c, r->args->ddh_final, 1);
  tt_scan scan;
  tt_gru_begin_scan(c, &scan, TT_SCAN_TANGENT, tt_gru_pack(c, TT_FOR_FORWARD), &c->ddweights);
  scan.initial = tt_gru_read_rows(c, r->args->ddh0);
  scan.final = tt_gru_block(c, ddh_final.blocks, 0);
  tt_gru_set_operands(c, scan.input + TT_SAVED_R, r->history.gates);
  scan.input[TT_TANGENT_PREVIOUS] = r->previous;
  scan.input[TT_TANGENT_DH] = dh;
  if (!c->gru->reset_after) {
    tt_gru_set_operands(c, scan.input + TT_TANGENT_DAUX, r->first.daux);
  }
  tt_gru_set_gates(c, scan.input + TT_TANGENT_X, x);
  tt_gru_set_gates(c, scan.input + TT_TANGENT_PRODUCTS, products);
  tt_gru_set_operands(c, scan.output + TT_TANGENT_SOURCES, r->sources);
  tt_gru_set_operands(c, scan.output + TT_TANGENT_Y, ddy.blocks);
  scan.output[TT_TANGENT_OF_PREVIOUS] = r->tangent_of_previous;
  scan.output[TT_TANGENT_OF_AUX] = r->tangent_of_aux;
  tt_gru_scan(c, &scan);
  tt_gru_close_output(c, &ddy);
  tt_gru_close_output(c, &ddh_final);
}

/* The first gradients also flow back through the direction of the recurrent weight. */
static void add_to_sources(tt_gru_call *c, const relay *r) {
  const tt_gru_matrix *direction = &c->ddweights.recurrent;
  const tt_by_gate from = tt_gru_product_gradients(c, &r->first);
  const int of_previous = c->gru->reset_after ? TT_GATES : TT_GATE_C;
  tt_gru_apply_transpose(c, tt_gru_block(c, r->sources, TT_SOURCE_PREVIOUS), from, 0, of_previous,
                         direction, true);
  if (of_previous < TT_GATES) {
    tt_gru_apply_transpose(c, tt_gru_block(c, r->sources, TT_SOURCE_AUX), from, TT_GATE_C, 1,
                           direction, true);
  }
}

static tt_gru_gradients scan_second(tt_gru_call *c, const relay *r) {
  const tt_gru_gradients second = tt_gru_open_gradients(c, r->args->dx, NULL);
  const tt_gru_output dh0 = tt_gru_open_output(c, r->args->dh0, 1);
  tt_scan scan;
  tt_gru_begin_backward(c, &scan, &r->history, &second);
  scan.final = tt_gru_block(c, dh0.blocks, 0);
  tt_gru_set_operands(c, scan.input + TT_BACKWARD_SOURCES, r->sources);
  tt_gru_scan(c, &scan);
  tt_gru_close_output(c, &dh0);
  tt_gru_close_gradients(c, &second);
  return second;
}

/* Each is the backward pass's product, by the product rule. */
static void multiply_out(tt_gru_call *c, const relay *r, const tt_gru_gradients *second) {
  const size_t mark = tt_gru_mark(c);
  if (tt_gru_has(&c->dweights.recurrent)) {
    const tt_by_gate products[] = {tt_gru_product_gradients(c, second),
                                   tt_gru_product_gradients(c, &r->first)};
    const tt_by_gate inputs[] = {
        tt_gru_live_product_inputs(c, &r->history, r->previous),
        tt_gru_product_inputs(c, r->tangent_of_previous, r->tangent_of_aux)};
    tt_gru_weight_gradient(c, &c->dweights.recurrent, 2, products, inputs);
    tt_gru_release(c, mark);
  }
  const tt_by_gate dx[] = {tt_gru_by_gate(c, second->dx.blocks),
                           tt_gru_by_gate(c, r->first.dx.blocks)};
  tt_gru_layer_gradients(c, dx, r->args->x, r->args->ddx, r->args->dx);
}

static void plan_double_backward(tt_gru_call *c, const void *given) {
  const tt_gru_tensors *args = given;
  relay r = {.args = args, .history = tt_gru_read_history(c, args->h0, args->y, args->gates)};
  take_operands(c, &r);
  const size_t mark = tt_gru_mark(c);
  const tt_rows dh = tt_gru_take_operand(c, wants_gradients(c, args));
  scan_first(c, &r, dh);
  scan_tangent(c, &r, dh);
  tt_gru_release(c, mark);
  if (wants_gradients(c, args)) {
    if (tt_gru_has(&c->ddweights.recurrent)) {
      add_to_sources(c, &r);
    }
    const tt_gru_gradients second = scan_second(c, &r);
    multiply_out(c, &r, &second);
  }
}

static trimtab_status double_backward(tt_request *request) {
  tt_gru_call c;
  tt_gru_tensors args;
  TT_TRY(tt_gru_open_pass(&c, request, &args));
  if (!args.x && tt_gru_is_layer(&c)) {
    return TT_INVALID("x: is required with an input_weight");
  }
  return args.ddy || args.ddh_final || wants_gradients(&c, &args)
             ? tt_gru_finish(&c, plan_double_backward, &args)
             : tt_call_demand(&c.call, 0);
}

#define ARGS trimtab_gru_double_backward_args
static const tt_row ROWS[] = {
    TT_GRU_ROW(y, TT_LIKE_Y | TT_REQUIRED),
    TT_GRU_ROW(gates, TT_LIKE_GATES | TT_REQUIRED),
    TT_GRU_ROW(x, TT_LIKE_X),
    TT_GRU_ROW(h0, TT_LIKE_H),
    TT_GRU_ROW(dy, TT_LIKE_Y),
    TT_GRU_ROW(dh_final, TT_LIKE_H),
    TT_GRU_ROW(ddx, TT_LIKE_X),
    TT_GRU_ROW(ddh0, TT_LIKE_H),
    TT_GRU_ROW(dx, TT_LIKE_X | TT_WRITTEN),
    TT_GRU_ROW(dh0, TT_LIKE_H | TT_WRITTEN),
    TT_GRU_ROW(ddy, TT_LIKE_Y | TT_WRITTEN),
    TT_GRU_ROW(ddh_final, TT_LIKE_H | TT_WRITTEN),
    TT_SEQUENCE_ROWS,
    TT_WEIGHT_ROWS,
    TT_DDWEIGHT_ROWS,
    TT_DWEIGHT_ROWS,
};
TT_DEFINE_PASS(gru_double_backward, gru, ROWS, .plan = double_backward, .scalars = {TT_LONGEST})
