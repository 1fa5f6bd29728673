#include "rnn/step.h"

enum { SAVED_R, SAVED_U, SAVED_C, SAVED_FOURTH };

/* In the layout's 3H. */
static int64_t reset_at(const rnn_reference *r) {
  return r->data->c->options.layout == TRIMTAB_GRU_PYTORCH ? 0 : r->data->c->hidden;
}

static int64_t update_at(const rnn_reference *r) { return r->data->c->hidden - reset_at(r); }

/* The share of the previous state in the next. */
static dual kept_share(const rnn_reference *r, dual u) {
  return r->data->c->options.update_selects_candidate ? dual_minus(constant(1), u) : u;
}

static dual candidate_share(const rnn_reference *r, dual u) {
  return r->data->c->options.update_selects_candidate ? u : dual_minus(constant(1), u);
}

/* Returns r * p, and keeps the saved one true to an r that was moved. */
static dual reset_state(const rnn_reference *r, int64_t row, int64_t j, dual reset, dual p) {
  const int64_t at = saved_at(r, row, SAVED_FOURTH, j), r_at = saved_at(r, row, SAVED_R, j);
  const dual product = save(r, at, dual_times(reset, p));
  const double moved = array_get(&r->data->tensors[GATES], r_at);
  if (moved != r->saved[r_at].value.value) {
    array_set(&r->data->tensors[GATES], at, moved * p.value.value);
  }
  return dual_stored(&r->precision, product);
}

static void step_forward(const rnn_reference *r, int64_t b, int64_t row) {
  const int64_t hidden = r->data->c->hidden;
  const bool reset_after = r->data->c->options.reset_after;
  dual *p = linear_taken(&r->gates, row), *product = r->product;
  dual *reset = product + reset_at(r), *u = product + update_at(r);
  for (int64_t j = 0; j < hidden; j++) {
    reset[j] = activate(r, &r->f, saved_at(r, row, SAVED_R, j), gate_input(r, reset_at(r) + j));
    u[j] = activate(r, &r->f, saved_at(r, row, SAVED_U, j), gate_input(r, update_at(r) + j));
    linear_taken(&r->odd, row)[j] = reset_after ? p[j] : reset_state(r, row, j, reset[j], p[j]);
  }
  linear_forward(&r->odd, row, product + 2 * hidden);
  for (int64_t j = 0; j < hidden; j++) {
    dual recurrent = dual_plus(stored_if_one_step(r, product[2 * hidden + j]), r->odd.bias[j]);
    if (reset_after) {
      recurrent = dual_times(reset[j], save(r, saved_at(r, row, SAVED_FOURTH, j), recurrent));
    }
    const dual c =
        activate(r, &r->g, saved_at(r, row, SAVED_C, j),
                 dual_plus(dual_plus(r->projected[2 * hidden + j], r->input.bias[2 * hidden + j]),
                           recurrent));
    dual h =
        dual_plus(dual_times(kept_share(r, u[j]), p[j]), dual_times(candidate_share(r, u[j]), c));
    /* It may be computed from p - c. */
    h.value.size += fabs(p[j].value.value) + fabs(c.value.value);
    give_h(r, b, row, j, h);
  }
}

static void step_backward(const rnn_reference *r, int64_t row) {
  const trimtab_gru *options = &r->data->c->options;
  const int64_t hidden = r->data->c->hidden;
  const bool reset_after = options->reset_after;
  const dual *p = linear_taken(&r->gates, row), *reset = &r->saved[saved_at(r, row, SAVED_R, 0)];
  const dual *u = reset + hidden, *c = u + hidden, *fourth = c + hidden;
  dual *dx = linear_gradient(&r->input, row), *dc = dx + 2 * hidden, *dp = r->state;
  for (int64_t j = 0; j < hidden; j++) {
    const dual dh = take_dh(r, row, j);
    const dual gap =
        options->update_selects_candidate ? dual_minus(c[j], p[j]) : dual_minus(p[j], c[j]);
    dx[update_at(r) + j] = through(r, &r->f, u[j], dual_times(dh, gap));
    dc[j] = through(r, &r->g, c[j], dual_times(dh, candidate_share(r, u[j])));
    dp[j] = dual_times(dh, kept_share(r, u[j]));
    linear_gradient(&r->odd, row)[j] = reset_after ? dual_times(dc[j], reset[j]) : dc[j];
  }
  linear_backward(&r->odd, row, r->product);
  for (int64_t j = 0; j < hidden; j++) {
    const dual back = reset_after ? r->product[j] : dual_stored(&r->precision, r->product[j]);
    const dual dr = reset_after ? dual_times(dc[j], fourth[j]) : dual_times(back, p[j]);
    dx[reset_at(r) + j] = through(r, &r->f, reset[j], dr);
    dp[j] =
        dual_plus(stored_if_one_step(r, dp[j]), reset_after ? back : dual_times(back, reset[j]));
  }
}

const cell_formula gru_formula = {step_forward, step_backward};
