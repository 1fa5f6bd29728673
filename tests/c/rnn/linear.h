/* The reference's matrix products: some of a weight's outputs, forward and backward, row by row. */
#ifndef TEST_RNN_LINEAR_H
#define TEST_RNN_LINEAR_H

#include "rnn/case.h"
#include "rnn/dual.h"

/* Row-major, and exact. With no data it is 0. */
typedef struct matrix {
  double *at;
  int64_t rows, columns;
} matrix;

typedef struct linear {
  const rnn_data *data;
  precision precision;
  int parameter;                  /* one of the matrices */
  int64_t first, outputs, inputs; /* `first` counts through GH */
  matrix weight, transposed;
  matrix direction, direction_transposed;
  dual *bias;
  /* For each row, what it takes and the gradient of what it gives. The caller fills them in. */
  dual *taken, *gradient;
  sized *factors, *sums; /* scratch */
  double *values, *squares;
} linear;

linear linear_open(worker *w, const rnn_data *d, precision p, int parameter, int64_t first,
                   int64_t outputs);

/* Until this is called, products leave out the direction for the weight. */
void linear_load_direction(worker *w, linear *l);

static inline dual *linear_taken(const linear *l, int64_t row) {
  return l->taken + row * l->inputs;
}

static inline dual *linear_gradient(const linear *l, int64_t row) {
  return l->gradient + row * l->outputs;
}

/* The bias is not added. */
void linear_forward(const linear *l, int64_t row, dual *outputs);
void linear_backward(const linear *l, int64_t row, dual *input_gradients);

/* Says what the backward pass's output should be, and the double backward pass's. */
static inline void expect_gradient(const call *calls, int tensor, int64_t index, dual gradient) {
  expect(&calls[BACKWARD], tensor, index, gradient.value);
  expect(&calls[DOUBLE_BACKWARD], tensor, index, gradient.tangent);
}

/* Sums the gradients of the weight and the bias over all the rows. */
void linear_expect_gradients(worker *w, const linear *l, const call *calls);

#endif
