#include "rnn/step.h"

#include <float.h>

/* A rounding to 16 bits, or to TF32, counts as this many. The errors of a product's terms add up to
 * a deviation of less than half of one, so this lies far out in their tail. */
static const double COARSE_ROUNDINGS = 2.5;

static precision precision_of(const rnn_case *c, trimtab_device_type where) {
  const double per_size = ROUNDINGS_ALLOWED * dtype_roundoff(dtype_computed_in(c->dtype));
  const bool uses_tf32 =
      where == TRIMTAB_CUDA && c->options.allow_tf32 && c->dtype == TRIMTAB_FLOAT32;
  return (precision){COARSE_ROUNDINGS * dtype_roundoff(c->dtype) / per_size,
                     c->dtype == TRIMTAB_FLOAT16   ? 0x1p-14
                     : c->dtype == TRIMTAB_FLOAT64 ? DBL_MIN
                                                   : FLT_MIN,
                     uses_tf32 ? 2 * COARSE_ROUNDINGS * 0x1p-11 / per_size : 0};
}

static dual *take_duals(worker *w, int64_t count) {
  return worker_take_zeros(w, count, sizeof(dual));
}

rnn_reference rnn_reference_open(worker *w, const rnn_data *d, const call *calls) {
  const rnn_case *c = d->c;
  const int64_t hidden = c->hidden, all = gates_of(c) * hidden,
                plain = c->cell == GRU ? 2 * hidden : all;
  const precision p = precision_of(c, w->options->device->type);
  const double roundoff = dtype_roundoff(dtype_computed_in(c->dtype));
  const double margin = 8 * dtype_roundoff(c->dtype) + 256 * roundoff;
  return (rnn_reference){
      .data = d,
      .calls = calls,
      .precision = p,
      .roundoff = roundoff,
      .f = curve_of(c->options.gate_activation, c->options.clip, margin),
      .g = curve_of(c->options.candidate_activation, c->options.clip, margin),
      .s = curve_of(c->output_activation, INFINITY, 0),
      .input = linear_open(w, d, p, INPUT_WEIGHT, 0, all),
      .gates = linear_open(w, d, p, RECURRENT_WEIGHT, 0, plain),
      .odd = c->cell == GRU ? linear_open(w, d, p, RECURRENT_WEIGHT, plain, hidden)
                            : linear_open(w, d, p, PROJECTION_WEIGHT, 0, c->projection),
      .saved = take_duals(w, d->rows * (c->cell == RNN ? 1 : saved_of(c)) * hidden),
      .previous_c = take_duals(w, c->cell == LSTM ? d->rows * hidden : 0),
      .dpeepholes = take_duals(w, 3 * hidden),
      .state = take_duals(w, hidden),
      .c_state = take_duals(w, hidden),
      .projected = take_duals(w, all),
      .product = take_duals(w, all + c->inputs)};
}

/* The row that a sequence takes at its `step`, counted in the order of the forward pass. */
static int64_t row_of(const rnn_data *d, int64_t b, int64_t step) {
  const span s = d->spans[b];
  return s.first + (d->c->options.reverse ? s.length - 1 - step : step) * d->time_stride;
}

static const cell_formula *formula_of(const rnn_reference *r) {
  const cell kind = r->data->c->cell;
  return kind == GRU ? &gru_formula : kind == LSTM ? &lstm_formula : &plain_formula;
}

/* One unit of h or of c. A state's tensors are those of h, moved by `shift`. */
typedef struct state_unit {
  dual *value;
  int shift;
  int64_t index;
} state_unit;

static int64_t state_units(const rnn_case *c) {
  return outputs_of(c) + (c->cell == LSTM ? c->hidden : 0);
}

static state_unit state_at(const rnn_reference *r, int64_t b, int64_t j) {
  const int64_t outputs = outputs_of(r->data->c), of_c = j - outputs;
  return j < outputs ? (state_unit){&r->state[j], 0, b * outputs + j}
                     : (state_unit){&r->c_state[of_c], C0 - H0, b * r->data->c->hidden + of_c};
}

/* ---- Forward ---- */

static void project(const rnn_reference *r, int64_t row) {
  const linear *input = &r->input;
  for (int64_t k = 0; k < input->inputs; k++) {
    linear_taken(input, row)[k] = read_dual(r, X, DDX, row * input->inputs + k);
  }
  linear_forward(input, row, r->projected);
  for (int64_t j = 0; j < input->outputs; j++) {
    r->projected[j] = r->data->c->is_layer ? dual_stored(&r->precision, r->projected[j])
                                           : read_dual(r, X, DDX, row * input->outputs + j);
  }
}

static void step_forward(const rnn_reference *r, int64_t b, int64_t row) {
  for (int64_t j = 0; j < r->gates.inputs; j++) {
    linear_taken(&r->gates, row)[j] = is_reset(r, row) ? constant(0) : r->state[j];
  }
  project(r, row);
  linear_forward(&r->gates, row, r->product);
  formula_of(r)->forward(r, b, row);
}

void rnn_expect_forward(rnn_reference *r, rnn_stage stage) {
  const rnn_data *d = r->data;
  r->stage = stage;
  for (int64_t b = 0; b < d->c->batch; b++) {
    for (int64_t j = 0; j < state_units(d->c); j++) {
      const state_unit u = state_at(r, b, j);
      *u.value = read_dual(r, H0 + u.shift, DDH0 + u.shift, u.index);
      expect(&r->calls[FORWARD], H_FINAL + u.shift, u.index, exactly(u.value->value.value));
    }
    for (int64_t step = 0; step < d->spans[b].length; step++) {
      step_forward(r, b, row_of(d, b, step));
    }
    for (int64_t j = 0; j < state_units(d->c); j++) {
      const state_unit u = state_at(r, b, j);
      expect(&r->calls[DOUBLE_BACKWARD], DDH_FINAL + u.shift, u.index, u.value->tangent);
    }
  }
}

/* ---- Backward ---- */

static void expect_dx(const rnn_reference *r, int64_t row) {
  const bool is_layer = r->data->c->is_layer;
  const int64_t width = is_layer ? r->input.inputs : r->input.outputs;
  linear_backward(&r->input, row, r->product);
  const dual *dx = is_layer ? r->product : linear_gradient(&r->input, row);
  for (int64_t k = 0; k < width; k++) {
    expect_gradient(r->calls, DX, row * width + k, dx[k]);
  }
}

static void step_backward(const rnn_reference *r, int64_t row) {
  formula_of(r)->backward(r, row);
  for (int64_t j = 0; j < r->gates.outputs; j++) {
    linear_gradient(&r->gates, row)[j] = linear_gradient(&r->input, row)[j];
  }
  linear_backward(&r->gates, row, r->product);
  for (int64_t j = 0; j < r->gates.inputs; j++) {
    const dual product = stored_if_one_step(r, r->product[j]);
    r->state[j] = is_reset(r, row) ? constant(0) : dual_plus(r->state[j], product);
  }
  expect_dx(r, row);
}

void rnn_expect_gradients(worker *w, rnn_reference *r) {
  const rnn_data *d = r->data;
  linear *linears[] = {&r->input, &r->gates, &r->odd};
  for (int i = 0; i < COUNT_OF(linears); i++) {
    linear_load_direction(w, linears[i]);
  }
  rnn_expect_forward(r, DIFFERENTIATING);
  for (int64_t b = 0; b < d->c->batch; b++) {
    for (int64_t j = 0; j < state_units(d->c); j++) {
      const state_unit u = state_at(r, b, j);
      *u.value = read_constant(r, DH_FINAL + u.shift, u.index);
    }
    for (int64_t step = d->spans[b].length - 1; step >= 0; step--) {
      step_backward(r, row_of(d, b, step));
    }
    for (int64_t j = 0; j < state_units(d->c); j++) {
      const state_unit u = state_at(r, b, j);
      expect_gradient(r->calls, DH0 + u.shift, u.index, *u.value);
    }
  }
  for (int i = 0; i < COUNT_OF(linears); i++) {
    linear_expect_gradients(w, linears[i], r->calls);
  }
  for (int64_t j = 0; j < 3 * d->c->hidden; j++) {
    expect_gradient(r->calls, DWEIGHTS + PEEPHOLES, rnn_bias_index(d->c, PEEPHOLES, j),
                    r->dpeepholes[j]);
  }
}
