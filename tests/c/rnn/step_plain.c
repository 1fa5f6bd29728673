#include "rnn/step.h"

static void step_forward(const rnn_reference *r, int64_t b, int64_t row) {
  for (int64_t j = 0; j < r->data->c->hidden; j++) {
    const int64_t at = saved_at(r, row, 0, j);
    const dual h = activate(r, &r->g, at, gate_input(r, j));
    pass_on_h(r, b, row, j, h, r->saved[at]);
  }
}

static void step_backward(const rnn_reference *r, int64_t row) {
  for (int64_t j = 0; j < r->data->c->hidden; j++) {
    linear_gradient(&r->input, row)[j] =
        through(r, &r->g, r->saved[saved_at(r, row, 0, j)], take_dh(r, row, j));
  }
}

const cell_formula plain_formula = {step_forward, step_backward};
