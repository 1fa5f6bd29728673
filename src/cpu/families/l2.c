#include "cpu/simd/lane.h"

#include "formula/l2.h"

#define HASTENS
#include "cpu/traversals/family.h"

#define FORMULAS(X) X(L2_FORWARD, 0, FLOATS, REDUCES) X(L2_GRADIENT, 0, FLOATS, REDUCES_AND_APPLIES)

DEFINE_FAMILY(l2);
