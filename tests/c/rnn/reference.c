#include "rnn/reference.h"

#include <float.h>

enum { SAVED_R, SAVED_U, SAVED_C, SAVED_FOURTH, SAVED_VALUES };

/* A rounding to 16 bits, or to TF32, counts as this many. The errors of a product's terms add up to
 * a deviation of less than half of one, so this lies far out in their tail. */
static const double COARSE_ROUNDINGS = 2.5;

static precision precision_of(const gru_case *c, trimtab_device_type where) {
  const double per_size = ROUNDINGS_ALLOWED * dtype_roundoff(dtype_computed_in(c->dtype));
  const bool uses_tf32 = where == TRIMTAB_CUDA && c->gru.allow_tf32 && c->dtype == TRIMTAB_FLOAT32;
  return (precision){COARSE_ROUNDINGS * dtype_roundoff(c->dtype) / per_size,
                     c->dtype == TRIMTAB_FLOAT16   ? 0x1p-14
                     : c->dtype == TRIMTAB_FLOAT64 ? DBL_MIN
                                                   : FLT_MIN,
                     uses_tf32 ? 2 * COARSE_ROUNDINGS * 0x1p-11 / per_size : 0};
}

gru_reference gru_reference_open(worker *w, const gru_data *d, const call *calls) {
  const gru_case *c = d->c;
  const int64_t hidden = c->hidden, reset_at = c->gru.layout == TRIMTAB_GRU_PYTORCH ? 0 : hidden;
  const precision p = precision_of(c, w->options->device->type);
  const double roundoff = dtype_roundoff(dtype_computed_in(c->dtype));
  const double margin = 8 * dtype_roundoff(c->dtype) + 256 * roundoff;
  return (gru_reference){.data = d,
                         .calls = calls,
                         .precision = p,
                         .roundoff = roundoff,
                         .reset_at = reset_at,
                         .update_at = hidden - reset_at,
                         .f = curve_of(c->gru.gate_activation, c->gru.clip, margin),
                         .g = curve_of(c->gru.candidate_activation, c->gru.clip, margin),
                         .input = linear_open(w, d, p, INPUT_WEIGHT, 0, 3 * hidden),
                         .gates = linear_open(w, d, p, RECURRENT_WEIGHT, 0, 2 * hidden),
                         .candidate = linear_open(w, d, p, RECURRENT_WEIGHT, 2 * hidden, hidden),
                         .saved =
                             worker_take_zeros(w, d->rows * SAVED_VALUES * hidden, sizeof(dual)),
                         .state = worker_take_zeros(w, hidden, sizeof(dual)),
                         .projected = worker_take_zeros(w, 3 * hidden, sizeof(dual)),
                         .product = worker_take_zeros(w, 3 * hidden + c->inputs, sizeof(dual))};
}

static dual read_dual(const gru_reference *r, gru_tensor tensor, gru_tensor direction,
                      int64_t index) {
  const array *tensors = r->data->tensors;
  const double tangent =
      r->stage == DIFFERENTIATING ? array_get_or(&tensors[direction], index, 0) : 0;
  return (dual){given(array_get_or(&tensors[tensor], index, 0)), given(tangent)};
}

static dual read_constant(const gru_reference *r, gru_tensor tensor, int64_t index) {
  return constant(array_get_or(&r->data->tensors[tensor], index, 0));
}

static bool is_reset(const gru_reference *r, int64_t row) {
  return array_get_or(&r->data->tensors[RESETS], row, 0) != 0;
}

/* The row that a sequence takes at its `step`, counted in the order of the forward pass. */
static int64_t row_of(const gru_data *d, int64_t b, int64_t step) {
  const span s = d->spans[b];
  return s.first + (d->c->gru.reverse ? s.length - 1 - step : step) * d->time_stride;
}

static int64_t saved_at(const gru_reference *r, int64_t row, int which, int64_t unit) {
  return (row * SAVED_VALUES + which) * r->data->c->hidden + unit;
}

/* ---- Forward ---- */

/* Deals with an element of y or of the gates as the stage asks, and returns what is there then. */
static dual record(const gru_reference *r, gru_tensor tensor, int64_t index, dual computed) {
  if (r->stage != DIFFERENTIATING) {
    expect(&r->calls[FORWARD], tensor, index, computed.value);
  }
  if (r->stage == LEADING) {
    array_set(&r->data->tensors[tensor], index, computed.value.value);
  }
  return (dual){read_constant(r, tensor, index).value, stored(&r->precision, computed.tangent)};
}

/* Within a step the library need not round a gate, so only derivatives go on from the saved one. */
static dual save(const gru_reference *r, int64_t index, dual computed) {
  r->saved[index] = record(r, GATES, index, computed);
  return r->stage == DIFFERENTIATING ? r->saved[index] : computed;
}

static dual activate(const gru_reference *r, const curve *f, int64_t index, dual input) {
  if (r->stage == DIFFERENTIATING) {
    const dual y = read_constant(r, GATES, index);
    return save(r, index, (dual){y.value, times(slope_at(f, y).value, input.tangent)});
  }
  const dual result = save(r, index, (dual){activated(f, input.value), given(0)});
  const double doubt = ROUNDINGS_ALLOWED * r->roundoff * input.value.size;
  if (isfinite(f->clip) && fabs(input.value.value) <= f->clip + doubt) {
    array_set(&r->data->tensors[GATES], index,
              fmax(f->low, fmin(r->saved[index].value.value, f->high)));
  }
  return result;
}

static void project(const gru_reference *r, int64_t row) {
  const linear *input = &r->input;
  for (int64_t k = 0; k < input->inputs; k++) {
    linear_taken(input, row)[k] = read_dual(r, X, DDX, row * input->inputs + k);
  }
  linear_forward(input, row, r->projected);
  for (int64_t j = 0; j < input->outputs; j++) {
    const dual x = r->data->c->is_layer ? dual_stored(&r->precision, r->projected[j])
                                        : read_dual(r, X, DDX, row * input->outputs + j);
    r->projected[j] = dual_plus(x, input->bias[j]);
  }
}

static dual gate(const gru_reference *r, int64_t index, int64_t output) {
  const dual recurrent = dual_plus(r->product[output], r->gates.bias[output]);
  return activate(r, &r->f, index, dual_plus(r->projected[output], recurrent));
}

/* The share of the previous state in the next. */
static dual kept_share(const gru_reference *r, dual u) {
  return r->data->c->gru.update_selects_candidate ? dual_minus(constant(1), u) : u;
}

static dual candidate_share(const gru_reference *r, dual u) {
  return r->data->c->gru.update_selects_candidate ? u : dual_minus(constant(1), u);
}

/* Returns r * p, and keeps the saved one true to an r that was moved. */
static dual reset_state(const gru_reference *r, int64_t row, int64_t j, dual reset, dual p) {
  const int64_t at = saved_at(r, row, SAVED_FOURTH, j), reset_at = saved_at(r, row, SAVED_R, j);
  const dual product = save(r, at, dual_times(reset, p));
  const double moved = array_get(&r->data->tensors[GATES], reset_at);
  if (moved != r->saved[reset_at].value.value) {
    array_set(&r->data->tensors[GATES], at, moved * p.value.value);
  }
  return dual_stored(&r->precision, product);
}

static void step_forward(const gru_reference *r, int64_t b, int64_t row) {
  const int64_t hidden = r->data->c->hidden;
  const bool reset_after = r->data->c->gru.reset_after;
  dual *p = linear_taken(&r->gates, row), *product = r->product;
  for (int64_t j = 0; j < hidden; j++) {
    p[j] = is_reset(r, row) ? constant(0) : r->state[j];
  }
  project(r, row);
  linear_forward(&r->gates, row, product);
  dual *reset = product + r->reset_at, *u = product + r->update_at;
  for (int64_t j = 0; j < hidden; j++) {
    reset[j] = gate(r, saved_at(r, row, SAVED_R, j), r->reset_at + j);
    u[j] = gate(r, saved_at(r, row, SAVED_U, j), r->update_at + j);
    linear_taken(&r->candidate, row)[j] =
        reset_after ? p[j] : reset_state(r, row, j, reset[j], p[j]);
  }
  linear_forward(&r->candidate, row, product + 2 * hidden);
  for (int64_t j = 0; j < hidden; j++) {
    dual recurrent = dual_plus(product[2 * hidden + j], r->candidate.bias[j]);
    if (reset_after) {
      recurrent = dual_times(reset[j], save(r, saved_at(r, row, SAVED_FOURTH, j), recurrent));
    }
    const dual c = activate(r, &r->g, saved_at(r, row, SAVED_C, j),
                            dual_plus(r->projected[2 * hidden + j], recurrent));
    dual h =
        dual_plus(dual_times(kept_share(r, u[j]), p[j]), dual_times(candidate_share(r, u[j]), c));
    /* It may be computed from p - c. */
    h.value.size += fabs(p[j].value.value) + fabs(c.value.value);
    r->state[j] = record(r, Y, row * hidden + j, h);
    if (r->stage == DIFFERENTIATING) {
      expect(&r->calls[DOUBLE_BACKWARD], DDY, row * hidden + j, h.tangent);
    } else {
      expect(&r->calls[FORWARD], H_FINAL, b * hidden + j,
             r->stage == LEADING ? h.value : exactly(r->state[j].value.value));
    }
  }
}

void gru_expect_forward(gru_reference *r, gru_stage stage) {
  const gru_data *d = r->data;
  const int64_t hidden = d->c->hidden;
  r->stage = stage;
  for (int64_t b = 0; b < d->c->batch; b++) {
    for (int64_t j = 0; j < hidden; j++) {
      r->state[j] = read_dual(r, H0, DDH0, b * hidden + j);
      expect(&r->calls[FORWARD], H_FINAL, b * hidden + j, exactly(r->state[j].value.value));
    }
    for (int64_t step = 0; step < d->spans[b].length; step++) {
      step_forward(r, b, row_of(d, b, step));
    }
    for (int64_t j = 0; j < hidden; j++) {
      expect(&r->calls[DOUBLE_BACKWARD], DDH_FINAL, b * hidden + j, r->state[j].tangent);
    }
  }
}

/* ---- Backward: r->state holds the state's gradient ---- */

static dual through(const gru_reference *r, const curve *f, dual y, dual dy) {
  return dual_stored(&r->precision, dual_times(dy, slope_at(f, y)));
}

static void expect_dx(const gru_reference *r, int64_t row) {
  const bool is_layer = r->data->c->is_layer;
  const int64_t width = is_layer ? r->input.inputs : r->input.outputs;
  linear_backward(&r->input, row, r->product);
  const dual *dx = is_layer ? r->product : linear_gradient(&r->input, row);
  for (int64_t k = 0; k < width; k++) {
    expect_gradient(r->calls, DX, row * width + k, dx[k]);
  }
}

static void step_backward(const gru_reference *r, int64_t row) {
  const gru_case *options = r->data->c;
  const int64_t hidden = options->hidden;
  const bool reset_after = options->gru.reset_after;
  const dual *p = linear_taken(&r->gates, row), *reset = &r->saved[saved_at(r, row, SAVED_R, 0)];
  const dual *u = reset + hidden, *c = u + hidden, *fourth = c + hidden;
  dual *dx = linear_gradient(&r->input, row), *dc = dx + 2 * hidden, *dp = r->state;
  for (int64_t j = 0; j < hidden; j++) {
    const dual dh =
        dual_stored(&r->precision, dual_plus(r->state[j], read_constant(r, DY, row * hidden + j)));
    const dual gap =
        options->gru.update_selects_candidate ? dual_minus(c[j], p[j]) : dual_minus(p[j], c[j]);
    dx[r->update_at + j] = through(r, &r->f, u[j], dual_times(dh, gap));
    dc[j] = through(r, &r->g, c[j], dual_times(dh, candidate_share(r, u[j])));
    dp[j] = dual_times(dh, kept_share(r, u[j]));
    linear_gradient(&r->candidate, row)[j] = reset_after ? dual_times(dc[j], reset[j]) : dc[j];
  }
  linear_backward(&r->candidate, row, r->product);
  for (int64_t j = 0; j < hidden; j++) {
    const dual back = reset_after ? r->product[j] : dual_stored(&r->precision, r->product[j]);
    const dual dr = reset_after ? dual_times(dc[j], fourth[j]) : dual_times(back, p[j]);
    dx[r->reset_at + j] = through(r, &r->f, reset[j], dr);
    dp[j] = dual_plus(dp[j], reset_after ? back : dual_times(back, reset[j]));
  }
  for (int64_t j = 0; j < 2 * hidden; j++) {
    linear_gradient(&r->gates, row)[j] = dx[j];
  }
  linear_backward(&r->gates, row, r->product);
  for (int64_t j = 0; j < hidden; j++) {
    dp[j] = is_reset(r, row) ? constant(0) : dual_plus(dp[j], r->product[j]);
  }
  expect_dx(r, row);
}

void gru_expect_gradients(worker *w, gru_reference *r) {
  const gru_data *d = r->data;
  const int64_t hidden = d->c->hidden;
  linear *linears[] = {&r->input, &r->gates, &r->candidate};
  for (int i = 0; i < COUNT_OF(linears); i++) {
    linear_load_direction(w, linears[i]);
  }
  gru_expect_forward(r, DIFFERENTIATING);
  for (int64_t b = 0; b < d->c->batch; b++) {
    for (int64_t j = 0; j < hidden; j++) {
      r->state[j] = read_constant(r, DH_FINAL, b * hidden + j);
    }
    for (int64_t step = d->spans[b].length - 1; step >= 0; step--) {
      step_backward(r, row_of(d, b, step));
    }
    for (int64_t j = 0; j < hidden; j++) {
      expect_gradient(r->calls, DH0, b * hidden + j, r->state[j]);
    }
  }
  for (int i = 0; i < COUNT_OF(linears); i++) {
    linear_expect_gradients(w, linears[i], r->calls);
  }
}
