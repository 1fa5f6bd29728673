/* Sizes add up as squares in a product, since the rounding errors of its terms are independent.
 * Their plain sum would grow by the root of H at each step, and soon allow anything. */
#include "rnn/linear.h"

#include <string.h>

static void add_multiple(double *restrict values, double *restrict squares,
                         const double *restrict row, int64_t count, sized factor) {
  for (int64_t i = 0; i < count; i++) {
    const double size = factor.size * row[i];
    values[i] += factor.value * row[i];
    squares[i] += size * size;
  }
}

/* Sets l->sums to l->factors times `m`. The terms may be added one after another, which makes an
 * error that grows as the root of their number. */
static void multiply(const linear *l, const matrix *m) {
  const double rounding = l->precision.multiplying + sqrt((double)m->rows) / 2;
  memset(l->values, 0, (size_t)m->columns * sizeof(double));
  memset(l->squares, 0, (size_t)m->columns * sizeof(double));
  for (int64_t row = 0; m->at && row < m->rows; row++) {
    const sized f = l->factors[row];
    if (f.size != 0) {
      add_multiple(l->values, l->squares, m->at + row * m->columns, m->columns,
                   (sized){f.value, f.size + rounding * fabs(f.value)});
    }
  }
  for (int64_t i = 0; i < m->columns; i++) {
    l->sums[i] = (sized){l->values[i], sqrt(l->squares[i]) + (1 + rounding) * fabs(l->values[i])};
  }
}

/* The vector's elements are `stride` apart. Either term of the tangent may be stored by itself. */
static void multiply_duals(const linear *l, const dual *vector, int64_t stride, const matrix *m,
                           const matrix *direction, dual *result) {
  for (int64_t i = 0; i < m->rows; i++) {
    l->factors[i] = vector[i * stride].tangent;
  }
  multiply(l, m);
  for (int64_t i = 0; i < m->columns; i++) {
    result[i].tangent = stored(&l->precision, l->sums[i]);
  }
  for (int64_t i = 0; i < m->rows; i++) {
    l->factors[i] = vector[i * stride].value;
  }
  multiply(l, m);
  for (int64_t i = 0; i < m->columns; i++) {
    result[i].value = l->sums[i];
  }
  if (direction && direction->at) {
    multiply(l, direction);
    for (int64_t i = 0; i < m->columns; i++) {
      result[i].tangent = plus(result[i].tangent, stored(&l->precision, l->sums[i]));
    }
  }
}

void linear_forward(const linear *l, int64_t row, dual *outputs) {
  multiply_duals(l, linear_taken(l, row), 1, &l->transposed, &l->direction_transposed, outputs);
}

void linear_backward(const linear *l, int64_t row, dual *input_gradients) {
  multiply_duals(l, linear_gradient(l, row), 1, &l->weight, &l->direction, input_gradients);
}

static matrix take_matrix(worker *w, int64_t rows, int64_t columns) {
  return (matrix){worker_take(w, (size_t)(rows * columns) * sizeof(double)), rows, columns};
}

static void load(worker *w, const linear *l, int set, matrix *m, matrix *transposed) {
  enum { BAND = 16 }; /* outputs at a time, so that either layout is read in whole cache lines */
  const rnn_case *c = l->data->c;
  const array *from = &l->data->tensors[set + l->parameter];
  if (!from->data && l->inputs > 0) {
    return;
  }
  *m = take_matrix(w, l->outputs, l->inputs);
  *transposed = take_matrix(w, l->inputs, l->outputs);
  for (int64_t band = 0; band < l->outputs; band += BAND) {
    for (int64_t k = 0; k < l->inputs; k++) {
      for (int64_t j = band; j < band + BAND && j < l->outputs; j++) {
        const double value = array_get(from, rnn_matrix_index(c, l->parameter, l->first + j, k));
        m->at[j * l->inputs + k] = transposed->at[k * l->outputs + j] =
            from->dtype == c->dtype ? value : dtype_round(c->dtype, value);
      }
    }
  }
}

static int bias_of(const linear *l) {
  return l->parameter == INPUT_WEIGHT ? INPUT_BIAS : RECURRENT_BIAS;
}

static int bias_tensor(const linear *l, int set) {
  return set + (l->data->c->joins_biases ? BIASES : bias_of(l));
}

static int64_t bias_index(const linear *l, int64_t output) {
  return rnn_bias_index(l->data->c, bias_of(l), l->first + output);
}

linear linear_open(worker *w, const rnn_data *d, precision p, int parameter, int64_t first,
                   int64_t outputs) {
  const rnn_case *c = d->c;
  const int64_t inputs = parameter == RECURRENT_WEIGHT    ? outputs_of(c)
                         : parameter == PROJECTION_WEIGHT ? c->hidden
                         : c->is_layer                    ? c->inputs
                                                          : 0;
  const int64_t most = outputs + inputs + d->rows + 1;
  linear l = {d,
              p,
              parameter,
              first,
              outputs,
              inputs,
              .bias = worker_take_zeros(w, outputs, sizeof(dual)),
              .taken = worker_take_zeros(w, d->rows * inputs, sizeof(dual)),
              .gradient = worker_take_zeros(w, d->rows * outputs, sizeof(dual)),
              .factors = worker_take_zeros(w, most, sizeof(sized)),
              .sums = worker_take_zeros(w, most, sizeof(sized)),
              .values = worker_take_zeros(w, most, sizeof(double)),
              .squares = worker_take_zeros(w, most, sizeof(double))};
  load(w, &l, WEIGHTS, &l.weight, &l.transposed);
  for (int64_t j = 0; j < outputs && parameter != PROJECTION_WEIGHT; j++) {
    l.bias[j] =
        (dual){given(array_get_or(&d->tensors[bias_tensor(&l, WEIGHTS)], bias_index(&l, j), 0)),
               given(array_get_or(&d->tensors[bias_tensor(&l, DDWEIGHTS)], bias_index(&l, j), 0))};
  }
  return l;
}

void linear_load_direction(worker *w, linear *l) {
  load(w, l, DDWEIGHTS, &l->direction, &l->direction_transposed);
}

static void expect_weight_gradient(worker *w, const linear *l, const call *calls) {
  const int64_t rows = l->data->rows;
  const matrix values = take_matrix(w, rows, l->inputs), tangents = take_matrix(w, rows, l->inputs),
               sizes = take_matrix(w, rows, l->inputs);
  for (int64_t i = 0; i < rows * l->inputs; i++) {
    values.at[i] = l->taken[i].value.value;
    tangents.at[i] = l->taken[i].tangent.value;
    sizes.at[i] = l->taken[i].tangent.size;
  }
  dual *sums = worker_take_zeros(w, l->inputs, sizeof(dual));
  for (int64_t j = 0; j < l->outputs; j++) {
    multiply_duals(l, l->gradient + j, l->outputs, &values, &tangents, sums);
    /* Unlike a weight's direction, these tangents have errors of their own. */
    for (int64_t row = 0; row < rows; row++) {
      l->factors[row] = (sized){0, fabs(l->factors[row].value)};
    }
    multiply(l, &sizes);
    for (int64_t k = 0; k < l->inputs; k++) {
      sums[k].tangent.size += l->sums[k].size;
      expect_gradient(calls, DWEIGHTS + l->parameter,
                      rnn_matrix_index(l->data->c, l->parameter, l->first + j, k), sums[k]);
    }
  }
}

void linear_expect_gradients(worker *w, const linear *l, const call *calls) {
  if (calls[BACKWARD].arguments[DWEIGHTS + l->parameter].name) {
    expect_weight_gradient(w, l, calls);
  }
  const matrix ones = take_matrix(w, l->data->rows, 1);
  for (int64_t row = 0; row < ones.rows; row++) {
    ones.at[row] = 1;
  }
  for (int64_t j = 0; j < l->outputs && l->parameter != PROJECTION_WEIGHT; j++) {
    dual sum;
    multiply_duals(l, l->gradient + j, l->outputs, &ones, NULL, &sum);
    expect_gradient(calls, bias_tensor(l, DWEIGHTS), bias_index(l, j), sum);
  }
}
