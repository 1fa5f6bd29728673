/* The norms as plain float64 loops over their definitions. It shares nothing with the library. */
#ifndef TEST_NORM_REFERENCE_H
#define TEST_NORM_REFERENCE_H

#include "harness/totals.h"
#include "norm/case.h"

typedef struct norm_problem {
  worker *worker;
  const norm_case *test;
  trimtab_norm norm;
  norm_geometry geometry;
  double tolerance; /* for each unit of size */
  array inputs[NORM_TENSORS];
  sized *expected[NORM_TENSORS]; /* room for the pass's outputs; a plain one need not be wanted */
  const int32_t *place[BLOCK_OPERANDS]; /* where each element of x lies in the operand */
} norm_problem;

/* A value or a direction of the block at an element of x. An absent gate is 1. */
PER_ELEMENT sized norm_operand(const norm_problem *p, norm_tensor tensor, int64_t index) {
  const array *a = &p->inputs[tensor];
  return given(a->data ? array_get(a, p->place[block_operand(tensor)][index]) : tensor == GATE);
}

static inline rounding norm_rounding(const norm_problem *p) {
  const norm_case *c = p->test;
  return (rounding){c->hands_on ? BIT(c->narrow ? c->narrow_dtype : c->dtype) : 0, p->tolerance};
}

static inline totals norm_totals(const norm_problem *p, norm_tensor gradient) {
  const norm_case *c = p->test;
  return totals_open(p->worker, norm_case_has(c, gradient) ? p->expected[gradient] : NULL,
                     &c->shape, norm_case_lined_up(c, gradient), norm_rounding(p));
}

/* Also fills inputs[SUM], inputs[MEAN], inputs[RSTD] and any inputs[Y], and makes the sum the new
 * inputs[X]. The gradient passes take those rounded values as exact. */
void reference_forward(norm_problem *p);
void reference_backward(norm_problem *p);
void reference_double_backward(norm_problem *p);

#endif
