#include "cpu/simd/lane.h"

#include "formula/sum.h"

#include "cpu/traversals/family.h"

#define FORMULAS(X)                                                                                \
  X(SUM_FORWARD, 0, NUMBERS, REDUCES)                                                              \
  X(SUM_BACKWARD, 0, FLOATS, APPLIES) X(L1_GRADIENT, 0, FLOATS, APPLIES)

DEFINE_FAMILY(sum);
