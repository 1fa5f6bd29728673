/* The GRU in float64, from its definition.
 *
 * A recurrence amplifies rounding, and ReLU and clip have jumps in their slopes. So each forward
 * step starts from the state that the library gave, and the gradients follow from the very y and
 * gates that its gradient passes are given. */
#ifndef TEST_RNN_REFERENCE_H
#define TEST_RNN_REFERENCE_H

#include "rnn/activation.h"
#include "rnn/linear.h"

typedef enum gru_stage {
  FOLLOWING,      /* y and the gates hold the library's results */
  LEADING,        /* the reference writes its own there */
  DIFFERENTIATING /* they are taken as exact, and only tangents are new */
} gru_stage;

typedef struct gru_reference {
  const gru_data *data;
  const call *calls; /* of each pass */
  gru_stage stage;
  precision precision;
  double roundoff;             /* of the compute type */
  int64_t reset_at, update_at; /* in the layout's 3H */
  curve f, g;
  linear input, gates, candidate;
  dual *saved;                       /* 4H for each row, as in `gates` */
  dual *state, *projected, *product; /* scratch */
} gru_reference;

gru_reference gru_reference_open(worker *w, const gru_data *d, const call *calls);

/* Says what the forward pass should give. Rounding leaves it open whether a gate next to the edge
 * of `clip` was clipped, so this also moves such gates a little inside. */
void gru_expect_forward(gru_reference *r, gru_stage stage);

/* Says what both gradient passes should give. */
void gru_expect_gradients(worker *w, gru_reference *r);

#endif
