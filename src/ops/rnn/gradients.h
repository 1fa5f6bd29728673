/* What the two gradient passes share: a backward scan, and what follows from its operands. */
#ifndef TT_OPS_RNN_GRADIENTS_H
#define TT_OPS_RNN_GRADIENTS_H

#include "ops/rnn/operations.h"

/* What the forward pass left, and the weights packed for a backward scan. */
typedef struct tt_gru_history {
  const void *packed;
  tt_rows h0, y;
  tt_blocks gates;
} tt_gru_history;

tt_gru_history tt_gru_read_history(tt_gru_call *c, const trimtab_tensor *h0,
                                   const trimtab_tensor *y, const trimtab_tensor *gates);

/* The gradients of the activations' inputs, and of aux. */
typedef struct tt_gru_gradients {
  tt_gru_output dx; /* in a scan it may be the caller's */
  tt_blocks daux;
} tt_gru_gradients;

/* Room for those that `dx` and the call's dweights are made from, and if it is asked for, for the
 * previous states. */
tt_gru_gradients tt_gru_open_gradients(tt_gru_call *c, const trimtab_tensor *dx, tt_rows *previous);

/* Writes a scan's dx, and the gradients of the biases. */
void tt_gru_close_gradients(tt_gru_call *c, const tt_gru_gradients *gradients);

void tt_gru_begin_backward(const tt_gru_call *c, tt_scan *scan, const tt_gru_history *history,
                           const tt_gru_gradients *gradients);

/* The gradients of the three recurrent products, and the vectors that those products took. */
tt_by_gate tt_gru_product_gradients(const tt_gru_call *c, const tt_gru_gradients *gradients);
tt_by_gate tt_gru_product_inputs(const tt_gru_call *c, tt_rows previous, tt_rows aux);

/* Those vectors, as the weight's gradient needs them: see tt_gru_live_rows. */
tt_by_gate tt_gru_live_product_inputs(tt_gru_call *c, const tt_gru_history *history,
                                      tt_rows previous);

/* Writes a layer's dx and its input weight's gradient, from the gradient of the projected input. In
 * double backward the first scan's follows, and goes with ddx and the weight's direction. */
void tt_gru_layer_gradients(tt_gru_call *c, const tt_by_gate *gradients, const trimtab_tensor *x,
                            const trimtab_tensor *ddx, const trimtab_tensor *dx);

static inline bool tt_gru_wants_dweights(const tt_gru_call *c) {
  const tt_gru_parameters *wanted = &c->dweights;
  return tt_gru_has(&wanted->input) || tt_gru_has(&wanted->recurrent) || wanted->input_bias.data ||
         wanted->recurrent_bias.data;
}

#endif
