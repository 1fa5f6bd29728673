/* The GRU's backward pass: one scan, and then products and sums over all rows. */
#include "ops/passes.h"
#include "ops/rnn/gradients.h"

static void plan_backward(tt_gru_call *c, const void *given) {
  const trimtab_gru_backward_args *args = given;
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

static trimtab_status backward(const trimtab_context *context, const trimtab_gru *gru,
                               const trimtab_gru_backward_args *args, size_t *measure) {
  tt_gru_call c;
  TT_TRY(tt_gru_open(&c, context, gru, measure));
  TT_TRY(tt_check_struct("args", args, sizeof *args));
  const tt_argument tensors[] = {{"y", args->y, TT_LIKE_Y | TT_REQUIRED},
                                 {"gates", args->gates, TT_LIKE_GATES | TT_REQUIRED},
                                 {"x", args->x, TT_LIKE_X},
                                 {"h0", args->h0, TT_LIKE_H},
                                 {"dy", args->dy, TT_LIKE_Y},
                                 {"dh_final", args->dh_final, TT_LIKE_H},
                                 {"dx", args->dx, TT_LIKE_X | TT_WRITTEN},
                                 {"dh0", args->dh0, TT_LIKE_H | TT_WRITTEN}};
  const tt_gru_request request = {tensors, sizeof tensors / sizeof *tensors, args->sequences,
                                  .weights = args->weights, .dweights = args->dweights};
  TT_TRY(tt_gru_check_request(&c, &request));
  if (!args->x && tt_gru_has(&c.dweights.input)) {
    return TT_INVALID("x: is required for dweights.input_weight");
  }
  return args->dx || args->dh0 || tt_gru_wants_dweights(&c) ? tt_gru_finish(&c, plan_backward, args)
                                                            : tt_call_demand(&c.call, 0);
}

TT_EXPORT_PASS(gru_backward, backward, gru, trimtab_gru_backward_args)
