/* Dual numbers: a value, and its derivative along the direction (ddx, ddh0, ddweights).
 *
 * On these, the forward pass also gives ddy, and the backward pass the rest of the second order. */
#ifndef TEST_RNN_DUAL_H
#define TEST_RNN_DUAL_H

#include "harness/sized.h"

typedef struct dual {
  sized value, tangent;
} dual;

static inline dual constant(double value) { return (dual){given(value), given(0)}; }

static inline dual dual_plus(dual a, dual b) {
  return (dual){plus(a.value, b.value), plus(a.tangent, b.tangent)};
}

static inline dual dual_minus(dual a, dual b) {
  return (dual){minus(a.value, b.value), minus(a.tangent, b.tangent)};
}

static inline dual dual_times(dual a, dual b) {
  return (dual){times(a.value, b.value),
                plus(times(a.tangent, b.value), times(a.value, b.tangent))};
}

/* Roundings that are coarser than the compute type's, as the size that each adds to a 1. */
typedef struct precision {
  double storing;      /* to x's type, between steps and between kernels */
  double least_normal; /* of that type */
  double multiplying;  /* of both operands, to TF32 */
} precision;

static inline sized stored(const precision *p, sized a) {
  const double magnitude = fabs(a.value) > p->least_normal ? fabs(a.value) : p->least_normal;
  return (sized){a.value, a.size + (a.size > 0 ? p->storing * magnitude : 0)};
}

static inline dual dual_stored(const precision *p, dual a) {
  return (dual){stored(p, a.value), stored(p, a.tangent)};
}

#endif
