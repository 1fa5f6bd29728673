/* The cells in float64, from their definitions.
 *
 * A recurrence amplifies rounding, and ReLU and clip have jumps in their slopes. So each forward
 * step starts from the state that the library gave, and the gradients follow from the very y and
 * gates that its gradient passes are given. */
#ifndef TEST_RNN_REFERENCE_H
#define TEST_RNN_REFERENCE_H

#include "rnn/activation.h"
#include "rnn/linear.h"

typedef enum rnn_stage {
  FOLLOWING,      /* y and the gates hold the library's results */
  LEADING,        /* the reference writes its own there */
  DIFFERENTIATING /* they are taken as exact, and only tangents are new */
} rnn_stage;

typedef struct rnn_reference {
  const rnn_data *data;
  const call *calls; /* of each pass */
  rnn_stage stage;
  precision precision;
  double roundoff; /* of the compute type */
  curve f, g, s;   /* of the gates, the candidate and an LSTM's output */
  /* The odd one is a GRU's candidate, or an LSTM's projection. */
  linear input, gates, odd;
  dual *saved;      /* for each row, as in `gates`, or an RNN's y */
  dual *previous_c; /* for each row */
  dual *dpeepholes;
  dual *state, *c_state, *projected, *product; /* scratch */
} rnn_reference;

rnn_reference rnn_reference_open(worker *w, const rnn_data *d, const call *calls);

/* Says what the forward pass should give. Rounding leaves it open whether a gate next to the edge
 * of `clip` was clipped, so this also moves such gates a little inside. */
void rnn_expect_forward(rnn_reference *r, rnn_stage stage);

/* Says what both gradient passes should give. */
void rnn_expect_gradients(worker *w, rnn_reference *r);

#endif
