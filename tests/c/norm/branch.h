/* The reference for what comes before a norm: sum = gate * (x + input_bias) + residual. */
#ifndef TEST_NORM_BRANCH_H
#define TEST_NORM_BRANCH_H

#include "norm/reference.h"

/* Fills inputs[SUM], and makes it the new inputs[X]. */
void reference_sum(norm_problem *p);

/* From expected[DX]. */
void reference_branch_gradients(const norm_problem *p);

/* Gives the sum's direction, rounded as the norm takes it. */
array reference_second_branch(const norm_problem *p);

#endif
