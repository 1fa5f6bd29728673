/* Checks each pass on a case's data. */
#include "rnn/reference.h"

#include <string.h>

static uint64_t kept_for_gradients(const rnn_case *c) {
  return BIT(Y) | (c->cell == RNN ? 0 : BIT(GATES));
}

static uint64_t absent_in(const rnn_case *c, int which_pass) {
  const uint64_t absent = rnn_case_absent(c);
  if (c->is_step) {
    return (absent | kept_for_gradients(c)) &
           ~(BIT(X) | (c->cell == LSTM ? WITH_C(H_FINAL) : BIT(H_FINAL)));
  }
  const bool needs_x = which_pass == FORWARD || !(absent & BIT(DWEIGHTS + INPUT_WEIGHT)) ||
                       (which_pass == DOUBLE_BACKWARD && c->is_layer);
  return absent & ~(kept_for_gradients(c) | (needs_x ? BIT(X) : 0));
}

/* Whatever the reference does not reach must be 0, or in a tensor that had data, what it was. */
static call call_of(worker *w, const rnn_data *d, const rnn_operation *operation, int which_pass) {
  arrangement a = d->c->arrangement;
  a.absent = absent_in(d->c, which_pass);
  call made =
      arranged_call(w, &rnn_family, which_pass, &a, d->tensors, WITH_C(H0) | WITH_C(H_FINAL));
  made.operation = operation;
  made.compute_dtype = dtype_computed_in(d->c->dtype);
  for (const argument *output = made.arguments; output < made.arguments + RNN_TENSORS; output++) {
    for (int64_t i = output->expected ? shape_count(&output->values.shape) : 0; i > 0; i--) {
      output->expected[i - 1] = exactly(array_get_or(&output->values, i - 1, 0));
    }
  }
  return made;
}

static void make_room_for_saved(worker *w, rnn_data *d) {
  d->tensors[Y] = worker_array(w, d->c->dtype, d->tensors[Y].shape);
  d->tensors[GATES] = worker_array(w, d->c->dtype, d->tensors[GATES].shape);
}

/* The reference needs y and the gates. A call without them must then give the same bits. */
static void check_forward(worker *w, rnn_reference *reference) {
  const rnn_data *d = reference->data;
  const call *forward = &reference->calls[FORWARD];
  const outcome first = call_run(w, forward, FIRST_ATTEMPT);
  memcpy(d->tensors[Y].data, first.outputs[Y].data, array_bytes(&d->tensors[Y]));
  if (d->c->cell != RNN) {
    memcpy(d->tensors[GATES].data, first.outputs[GATES].data, array_bytes(&d->tensors[GATES]));
  }
  rnn_expect_forward(reference, FOLLOWING);
  call_judge(w, forward, &first);
  const uint64_t unwanted = d->c->arrangement.absent & kept_for_gradients(d->c);
  if (unwanted) {
    call fewer = *forward;
    fewer.name = "forward, with fewer outputs,";
    for (rnn_tensor tensor = X; tensor < RNN_TENSORS; tensor++) {
      fewer.arguments[tensor].name = BIT(tensor) & unwanted ? NULL : fewer.arguments[tensor].name;
    }
    call_check_same_bits(w, &fewer, &first);
  }
}

/* The way from float64 to 16 bits may lead through float32, and round twice. */
static void check_gradients(worker *w, const call *c) {
  const double extra = dtype_roundoff(TRIMTAB_FLOAT32) / dtype_roundoff(TRIMTAB_FLOAT64);
  for (const argument *a = c->arguments + DWEIGHTS; a < c->arguments + DDWEIGHTS; a++) {
    if (a->expected && c->compute_dtype == TRIMTAB_FLOAT64 && dtype_bytes(a->values.dtype) == 2) {
      for (int64_t i = shape_count(&a->values.shape) - 1; i >= 0; i--) {
        a->expected[i].size += extra * fabs(a->expected[i].value);
      }
    }
  }
  call_check(w, c);
}

void rnn_case_check(worker *w, const void *description) {
  const rnn_case *c = description;
  const rnn_operation operation = rnn_operation_of(c);
  rnn_data d = rnn_draw_data(w, c);
  call calls[PASSES] = {call_of(w, &d, &operation, FORWARD)};
  make_room_for_saved(w, &d);
  rnn_reference reference = rnn_reference_open(w, &d, calls);
  if (c->is_step) {
    calls[FORWARD].name = "step";
    calls[FORWARD].invoke = rnn_pack_and_step;
    rnn_expect_forward(&reference, LEADING);
    call_check(w, &calls[FORWARD]);
    return;
  }
  check_forward(w, &reference);
  if (w->failed) { /* the gradient passes can still be judged */
    rnn_expect_forward(&reference, LEADING);
  }
  rnn_spoil_dead_rows(&d, Y);
  rnn_spoil_dead_rows(&d, GATES);
  calls[BACKWARD] = call_of(w, &d, &operation, BACKWARD);
  calls[DOUBLE_BACKWARD] = call_of(w, &d, &operation, DOUBLE_BACKWARD);
  rnn_expect_gradients(w, &reference);
  check_gradients(w, &calls[BACKWARD]);
  check_gradients(w, &calls[DOUBLE_BACKWARD]);
}
