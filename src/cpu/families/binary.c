#include "cpu/simd/lane.h"

#include "formula/binary.h"

#include "cpu/traversals/family.h"

/* clang-format off */
#define WITH_GRADIENTS(X, kind)                                                                    \
  X(BINARY_FORWARD, kind, NUMBERS, APPLIES)                                                                 \
  X(BINARY_BACKWARD, kind, FLOATS, APPLIES)                                                                 \
  X(BINARY_DOUBLE_BACKWARD, kind, FLOATS, APPLIES)

#define FORMULAS(X)                                                                                \
  WITH_GRADIENTS(X, TRIMTAB_ADD)                                                                   \
  WITH_GRADIENTS(X, TRIMTAB_SUB)                                                                   \
  WITH_GRADIENTS(X, TRIMTAB_MUL)                                                                   \
  WITH_GRADIENTS(X, TRIMTAB_DIV)                                                                   \
  WITH_GRADIENTS(X, TRIMTAB_MAXIMUM)                                                               \
  WITH_GRADIENTS(X, TRIMTAB_MINIMUM)                                                               \
  X(BINARY_FORWARD, TRIMTAB_DIV_TRUNCATE, NUMBERS, APPLIES)                                                 \
  X(BINARY_FORWARD, TRIMTAB_DIV_FLOOR, NUMBERS, APPLIES)                                                    \
  X(BINARY_COMPARE, TRIMTAB_LESS, NUMBERS, APPLIES)                                                         \
  X(BINARY_COMPARE, TRIMTAB_EQUAL, NUMBERS, APPLIES)
/* clang-format on */

_Static_assert(TT_BINARY_KINDS == 10, "FORMULAS lists every trimtab_binary_kind");

DEFINE_FAMILY(binary);
