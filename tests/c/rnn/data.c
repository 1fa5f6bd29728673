/* A case's sequences and values. */
#include "rnn/case.h"

#include <math.h>

static int64_t clamped(int64_t value, int64_t low, int64_t high) {
  return value < low ? low : value > high ? high : value;
}

/* One sequence has every step, and about one in six has none. */
static void draw_lengths(worker *w, rnn_data *d) {
  const rnn_case *c = d->c;
  const int64_t whole = c->batch ? random_below(&w->random, (int)c->batch) : 0;
  for (int64_t b = 0; b < c->batch; b++) {
    const int64_t drawn =
        random_below(&w->random, 6) ? random_below(&w->random, (int)c->steps + 1) : 0;
    d->spans[b].first = c->options.batch_major ? b * c->steps : b;
    d->spans[b].length = c->ends == ALL_STEPS || b == whole ? c->steps : drawn;
  }
}

/* Cut to 32 bits, the long one would be in range. */
static int64_t far_outside(const rnn_case *c) {
  return c->has_long_indices ? (INT64_C(1) << 40) + 1 : INT32_MAX;
}

static void store_lengths(worker *w, rnn_data *d, const array *lengths) {
  const rnn_case *c = d->c;
  const int64_t outside[] = {-1, c->steps + 1, far_outside(c), 2 - far_outside(c)};
  for (int64_t b = 0; b < c->batch; b++) {
    const bool leaves = c->leaves_range && b % 2 == 0;
    array_set_whole(lengths, b, leaves ? RANDOM_ITEM(&w->random, outside) : d->spans[b].length);
  }
  view_constrain(c->arrangement.views[LENGTHS], lengths);
  for (int64_t b = 0; b < c->batch; b++) {
    d->spans[b].length = clamped(array_get_whole(lengths, b), 0, c->steps);
  }
}

/* There may be rows of no sequence at both ends. No two sequences overlap, even when clamped. */
static void store_offsets(worker *w, rnn_data *d, const array *offsets) {
  const rnn_case *c = d->c;
  int64_t end = random_below(&w->random, 3);
  array_set_whole(offsets, 0, c->leaves_range ? -far_outside(c) : end);
  for (int64_t b = 0; b < c->batch; b++) {
    end += d->spans[b].length + (c->leaves_range && b % 3 == 1 ? 2 : 0);
    array_set_whole(offsets, b + 1, end);
  }
  if (c->leaves_range) {
    array_set_whole(offsets, c->batch, random_below(&w->random, 2) ? far_outside(c) : -1);
  }
  d->rows = end + random_below(&w->random, 3);
  d->time_stride = 1;
  for (int64_t b = 0; b < c->batch; b++) {
    const int64_t first = clamped(array_get_whole(offsets, b), 0, d->rows);
    const int64_t length = clamped(array_get_whole(offsets, b + 1), first, d->rows) - first;
    d->spans[b] = (span){first, clamped(length, 0, c->ends == BY_OFFSETS ? d->rows : c->steps)};
  }
}

static const array *allocate(worker *w, rnn_data *d, rnn_tensor tensor) {
  const array like = rnn_case_tensor(d->c, tensor, d->rows);
  d->tensors[tensor] = worker_array(w, like.dtype, like.shape);
  return &d->tensors[tensor];
}

static void draw_sequences(worker *w, rnn_data *d) {
  const rnn_case *c = d->c;
  d->rows = c->steps * c->batch;
  d->time_stride = c->options.batch_major ? 1 : c->batch;
  d->spans = worker_take_zeros(w, c->batch, sizeof(span));
  draw_lengths(w, d);
  if (c->ends == BY_LENGTHS) {
    store_lengths(w, d, allocate(w, d, LENGTHS));
  } else if (c->ends >= BY_OFFSETS) {
    store_offsets(w, d, allocate(w, d, OFFSETS));
  }
  d->is_live = worker_take_zeros(w, d->rows, sizeof(bool));
  for (const span *s = d->spans; s < d->spans + c->batch; s++) {
    for (int64_t t = 0; t < s->length; t++) {
      d->is_live[s->first + t * d->time_stride] = true;
    }
  }
  if (c->has_resets) {
    const array *resets = allocate(w, d, RESETS);
    for (int64_t row = 0; row < d->rows; row++) {
      array_set_whole(resets, row, random_below(&w->random, 5) == 0);
    }
    view_constrain(c->arrangement.views[RESETS], resets);
  }
}

typedef struct range {
  double centre, reach;
} range;

/* Only a sigmoid keeps a gate from 0 to 1. Under the others the state would explode, unless the
 * data keep most gates there. */
static range range_of(const rnn_case *c, rnn_tensor tensor) {
  const bool is_free = c->options.gate_activation == TRIMTAB_SIGMOID;
  const double inputs = fmax(1, (double)c->inputs), hidden = fmax(1, (double)c->hidden);
  const double outputs = fmax(1, (double)outputs_of(c));
  if (tensor == X) {
    return is_free ? (range){0, 1.5} : (range){0.4, 0.55};
  }
  if (BIT(tensor) & IN_EACH_SET(INPUT_WEIGHT)) {
    return is_free ? (range){0, 1.5 / sqrt(inputs)} : (range){1 / inputs, 0.4 / sqrt(inputs)};
  }
  if (BIT(tensor) & MATRICES) {
    const double depth = BIT(tensor) & IN_EACH_SET(RECURRENT_WEIGHT) ? outputs : hidden;
    return (range){0, (is_free ? 1.2 : 0.5) / sqrt(depth)};
  }
  if (tensor >= WEIGHTS) {
    return (range){0, is_free ? 0.5 : 0.1};
  }
  return (range){0, BIT(tensor) & WITH_C(H0) && !is_free ? 0.5 : 1};
}

static void draw_values(worker *w, rnn_data *d, rnn_tensor tensor) {
  const rnn_case *c = d->c;
  const array *a = allocate(w, d, tensor);
  const range r = range_of(c, tensor);
  const view v = c->arrangement.views[tensor];
  const int64_t count = shape_count(&a->shape);
  array_randomise(a, &w->random, r.centre, r.reach);
  /* The way from float64 to 16 bits may lead through float32, and round twice. */
  for (int64_t i = 0; a->dtype == TRIMTAB_FLOAT64 && dtype_bytes(c->dtype) == 2 && i < count; i++) {
    array_set(a, i, (float)array_get(a, i));
  }
  view_constrain(v, a);
  if (BIT(tensor) & ROW_TENSORS) {
    rnn_spoil_dead_rows(d, tensor);
  }
}

void rnn_spoil_dead_rows(const rnn_data *d, rnn_tensor tensor) {
  const array *a = &d->tensors[tensor];
  const int64_t width = a->shape.extents[a->shape.rank - 1];
  for (int64_t row = 0; row < d->rows && view_is_writable(d->c->arrangement.views[tensor]); row++) {
    for (int64_t i = 0; !d->is_live[row] && i < width; i++) {
      array_set(a, row * width + i, NAN);
    }
  }
}

rnn_data rnn_draw_data(worker *w, const rnn_case *c) {
  rnn_data d = {.c = c};
  draw_sequences(w, &d);
  const uint64_t inputs = rnn_family.passes[c->is_step ? FORWARD : DOUBLE_BACKWARD].inputs;
  /* The other direction's half of a gradient must keep what it held. */
  const uint64_t updated = c->directions == 2 && !c->is_step ? WHOLE_SET(DWEIGHTS) : 0;
  const uint64_t drawn =
      ((inputs | updated) & ~(BIT(Y) | BIT(GATES) | rnn_case_absent(c))) | BIT(X);
  for (rnn_tensor tensor = X; tensor < RNN_TENSORS; tensor++) {
    if (d.tensors[tensor].data) {
      continue;
    }
    if (BIT(tensor) & drawn) {
      draw_values(w, &d, tensor);
    } else {
      d.tensors[tensor] = rnn_case_tensor(c, tensor, d.rows);
    }
  }
  return d;
}
