#include "cpu/simd/lane.h"

#include "formula/modulation.h"

#include "cpu/traversals/family.h"

#define FORMULAS(X)                                                                                \
  X(MODULATION_FORWARD, 0, WIDE, APPLIES_COLUMNS) X(MODULATION_BACKWARD, 0, WIDE, APPLIES_COLUMNS)

DEFINE_FAMILY(modulation);
