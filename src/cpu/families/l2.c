#include "cpu/simd/lane.h"

#include "formula/l2.h"

/* Most rows stay in range, which one test of their plain sum of squares shows. */
#define HASTENS
INLINE void hasten(const lane *input, lane *sums) {
  sums[L2_MIDDLE] = lane_fma(input[TT_X], input[TT_X], sums[L2_MIDDLE]);
}

INLINE bool haste_held(const lane *sums) {
  return lane_surely_between(sums[L2_MIDDLE], lane_of(l2_lowest()), lane_of(l2_highest()));
}

#include "cpu/traversals/family.h"

#define FORMULAS(X) X(L2_FORWARD, 0, FLOATS, REDUCES) X(L2_GRADIENT, 0, FLOATS, REDUCES_AND_APPLIES)

DEFINE_FAMILY(l2);
