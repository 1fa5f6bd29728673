/* One step of the reference: what the cells share, and each one's formula.
 *
 * On the way back, the states hold their gradients. */
#ifndef TEST_RNN_STEP_H
#define TEST_RNN_STEP_H

#include "rnn/reference.h"

/* A forward step finds the previous h taken by r->gates, and their products in r->product.
 * A backward step leaves the gradient of the gates' inputs with r->input. */
typedef struct cell_formula {
  void (*forward)(const rnn_reference *r, int64_t b, int64_t row);
  void (*backward)(const rnn_reference *r, int64_t row);
} cell_formula;

extern const cell_formula gru_formula, lstm_formula, plain_formula;

static inline dual read_dual(const rnn_reference *r, rnn_tensor tensor, rnn_tensor direction,
                             int64_t index) {
  const array *tensors = r->data->tensors;
  const double tangent =
      r->stage == DIFFERENTIATING ? array_get_or(&tensors[direction], index, 0) : 0;
  return (dual){given(array_get_or(&tensors[tensor], index, 0)), given(tangent)};
}

static inline dual read_constant(const rnn_reference *r, rnn_tensor tensor, int64_t index) {
  return constant(array_get_or(&r->data->tensors[tensor], index, 0));
}

static inline bool is_reset(const rnn_reference *r, int64_t row) {
  return array_get_or(&r->data->tensors[RESETS], row, 0) != 0;
}

static inline rnn_tensor saving_tensor(const rnn_reference *r) {
  return r->data->c->cell == RNN ? Y : GATES;
}

static inline int64_t saved_at(const rnn_reference *r, int64_t row, int which, int64_t unit) {
  const rnn_case *c = r->data->c;
  return (row * (c->cell == RNN ? 1 : saved_of(c)) + which) * c->hidden + unit;
}

/* A layer's pass of one step takes its products apart, and stores what it adds them to. */
static inline dual stored_if_one_step(const rnn_reference *r, dual a) {
  const rnn_case *c = r->data->c;
  return c->steps == 1 && c->is_layer && !c->is_step ? dual_stored(&r->precision, a) : a;
}

/* Deals with an element of y or of the gates as the stage asks, and returns what is there then. */
static inline dual record(const rnn_reference *r, rnn_tensor tensor, int64_t index, dual computed) {
  if (r->stage != DIFFERENTIATING) {
    expect(&r->calls[FORWARD], tensor, index, computed.value);
  }
  if (r->stage == LEADING) {
    array_set(&r->data->tensors[tensor], index, computed.value.value);
  }
  return (dual){read_constant(r, tensor, index).value, stored(&r->precision, computed.tangent)};
}

/* Within a step the library need not round a gate, so only derivatives go on from the saved one. */
static inline dual save(const rnn_reference *r, int64_t index, dual computed) {
  r->saved[index] = record(r, saving_tensor(r), index, computed);
  return r->stage == DIFFERENTIATING ? r->saved[index] : computed;
}

static inline dual activate(const rnn_reference *r, const curve *f, int64_t index, dual input) {
  if (r->stage == DIFFERENTIATING) {
    const dual y = read_constant(r, saving_tensor(r), index);
    return save(r, index, (dual){y.value, times(slope_at(f, y).value, input.tangent)});
  }
  const dual result = save(r, index, (dual){activated(f, input.value), given(0)});
  const double doubt = ROUNDINGS_ALLOWED * r->roundoff * input.value.size;
  if (isfinite(f->clip) && fabs(input.value.value) <= f->clip + doubt) {
    array_set(&r->data->tensors[saving_tensor(r)], index,
              fmax(f->low, fmin(r->saved[index].value.value, f->high)));
  }
  return result;
}

/* Of a gate whose product is just added. */
static inline dual gate_input(const rnn_reference *r, int64_t output) {
  const dual sum = dual_plus(r->projected[output], stored_if_one_step(r, r->product[output]));
  return dual_plus(dual_plus(stored_if_one_step(r, sum), r->input.bias[output]),
                   r->gates.bias[output]);
}

/* Says what a final state should be, should this step be the last. */
static inline void expect_final(const rnn_reference *r, rnn_tensor tensor, int64_t index,
                                dual computed, dual recorded) {
  if (r->stage != DIFFERENTIATING) {
    expect(&r->calls[FORWARD], tensor, index,
           r->stage == LEADING ? computed.value : exactly(recorded.value.value));
  }
}

/* Ends a step whose new h is already in y. */
static inline void pass_on_h(const rnn_reference *r, int64_t b, int64_t row, int64_t j, dual h,
                             dual recorded) {
  const int64_t outputs = outputs_of(r->data->c);
  r->state[j] = recorded;
  expect_final(r, H_FINAL, b * outputs + j, h, recorded);
  if (r->stage == DIFFERENTIATING) {
    expect(&r->calls[DOUBLE_BACKWARD], DDY, row * outputs + j, h.tangent);
  }
}

static inline void give_h(const rnn_reference *r, int64_t b, int64_t row, int64_t j, dual h) {
  pass_on_h(r, b, row, j, h, record(r, Y, row * outputs_of(r->data->c) + j, h));
}

/* The whole gradient of a step's h. This leaves 0 for that of the previous one. */
static inline dual take_dh(const rnn_reference *r, int64_t row, int64_t j) {
  const dual dh = dual_plus(r->state[j], read_constant(r, DY, row * outputs_of(r->data->c) + j));
  r->state[j] = constant(0);
  return dual_stored(&r->precision, dh);
}

static inline dual through(const rnn_reference *r, const curve *f, dual y, dual dy) {
  return dual_stored(&r->precision, dual_times(dy, slope_at(f, y)));
}

#endif
