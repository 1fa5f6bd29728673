/* The GRU's backward pass: one scan, and then products and sums over all rows. */
#include "ops/rnn/gradients.h"

static void plan_backward(tt_gru_call *c, const void *given) {
  const tt_gru_tensors *args = given;
  const tt_gru_history history = tt_gru_read_history(c, args->h0, args->y, args->gates);
  tt_rows previous;
  const tt_gru_gradients gradients = tt_gru_open_gradients(c, args->dx, &previous);
  const size_t mark = tt_gru_mark(c);

  const tt_gru_output dh0 = tt_gru_open_output(c, args->dh0, 1);
  tt_scan scan;
  tt_gru_begin_backward(c, &scan, &history, &gradients);
  scan.initial = tt_gru_read_rows(c, args->dh_final);
  scan.final = tt_gru_block(c, dh0.blocks, 0);
  scan.input[TT_BACKWARD_DY] = tt_gru_read_rows(c, args->dy);
  scan.output[TT_BACKWARD_PREVIOUS] = previous;
  tt_gru_scan(c, &scan);
  tt_gru_close_output(c, &dh0);
  tt_gru_release(c, mark);
  tt_gru_close_gradients(c, &gradients);

  if (tt_gru_has(&c->dweights.recurrent)) {
    const tt_by_gate products = tt_gru_product_gradients(c, &gradients);
    const tt_by_gate inputs = tt_gru_live_product_inputs(c, &history, previous);
    tt_gru_weight_gradient(c, &c->dweights.recurrent, 1, &products, &inputs);
    tt_gru_release(c, mark);
  }
  const tt_by_gate dx = tt_gru_by_gate(c, gradients.dx.blocks);
  tt_gru_layer_gradients(c, &dx, args->x, NULL, args->dx);
}

static trimtab_status backward(tt_request *request) {
  tt_gru_call c;
  tt_gru_tensors args;
  TT_TRY(tt_gru_open_pass(&c, request, &args));
  if (!args.x && tt_gru_has(&c.dweights.input)) {
    return TT_INVALID("x: is required for dweights.input_weight");
  }
  return args.dx || args.dh0 || tt_gru_wants_dweights(&c) ? tt_gru_finish(&c, plan_backward, &args)
                                                          : tt_call_demand(&c.call, 0);
}

#define ARGS trimtab_gru_backward_args
static const tt_row ROWS[] = {
    TT_GRU_ROW(y, TT_LIKE_Y | TT_REQUIRED),
    TT_GRU_ROW(gates, TT_LIKE_GATES | TT_REQUIRED),
    TT_GRU_ROW(x, TT_LIKE_X),
    TT_GRU_ROW(h0, TT_LIKE_H),
    TT_GRU_ROW(dy, TT_LIKE_Y),
    TT_GRU_ROW(dh_final, TT_LIKE_H),
    TT_GRU_ROW(dx, TT_LIKE_X | TT_WRITTEN),
    TT_GRU_ROW(dh0, TT_LIKE_H | TT_WRITTEN),
    TT_SEQUENCE_ROWS,
    TT_WEIGHT_ROWS,
    TT_NO_WEIGHT_ROWS,
    TT_DWEIGHT_ROWS,
};
TT_DEFINE_PASS(gru_backward, gru, ROWS, .plan = backward, .scalars = {TT_LONGEST})
