/* The pointwise block as a plain float64 loop. It shares nothing with the library. */
#ifndef TEST_POINTWISE_REFERENCE_H
#define TEST_POINTWISE_REFERENCE_H

#include "pointwise/case.h"

typedef struct pointwise_problem {
  worker *worker;
  const pointwise_case *test;
  trimtab_pointwise block;
  double tolerance; /* for each unit of size */
  array tensors[POINTWISE_TENSORS];
  const int32_t *place[OPERANDS]; /* where each element of x lies in the operand */
} pointwise_problem;

/* The forward pass also makes dy infinite where the case asks for that. */
void pointwise_reference(const pointwise_problem *p, const call *c, int which_pass);

#endif
