#include "cpu/simd/lane.h"

#include "formula/extreme.h"

#include "cpu/traversals/family.h"

#define FORMULAS(X)                                                                                \
  X(EXTREME_FORWARD, 0, NUMBERS, REDUCES) X(EXTREME_GRADIENT, 0, FLOATS, REDUCES_AND_APPLIES)

DEFINE_FAMILY(extreme);
