#include "cpu/simd/lane.h"

#include "formula/binary.h"

/* An operand that is no input is the parameter. */
#define HAS_DENSE_SETTINGS
INLINE tt_settings dense_settings(unsigned operands, tt_settings settings) {
  EACH(i, 2) { settings.is_parameter[i] = !(operands & TT_INPUT(i)); }
  return settings;
}

#include "cpu/traversals/family.h"

/* clang-format off */
#define USUAL(X, ...)                                                                              \
  APPLIES(X, __VA_ARGS__) DENSE(X, FIRST, __VA_ARGS__) DENSE(X, BOTH, __VA_ARGS__)
#define RESULT(X, ...)                                                                             \
  USUAL(X, __VA_ARGS__) DENSE(X, SECOND, __VA_ARGS__)                                              \
  DENSE_COLUMNS(X, FIRST_SPLAT, __VA_ARGS__) DENSE_COLUMNS(X, SECOND_SPLAT, __VA_ARGS__)
#define GRADIENTS(X, ...) APPLIES(X, __VA_ARGS__) DENSE_ROWS(X, THREE_TO_TWO, __VA_ARGS__)

#define WITH_GRADIENTS(X, kind, BACKWARD)                                                          \
  X(BINARY_FORWARD, kind, NUMBERS, RESULT)                                                         \
  X(BINARY_BACKWARD, kind, FLOATS, BACKWARD)                                                       \
  X(BINARY_DOUBLE_BACKWARD, kind, FLOATS, APPLIES)

#define FORMULAS(X)                                                                                \
  WITH_GRADIENTS(X, TRIMTAB_ADD, APPLIES)                                                          \
  WITH_GRADIENTS(X, TRIMTAB_SUB, APPLIES)                                                          \
  WITH_GRADIENTS(X, TRIMTAB_MUL, GRADIENTS)                                                        \
  WITH_GRADIENTS(X, TRIMTAB_DIV, GRADIENTS)                                                        \
  WITH_GRADIENTS(X, TRIMTAB_MAXIMUM, APPLIES)                                                      \
  WITH_GRADIENTS(X, TRIMTAB_MINIMUM, APPLIES)                                                      \
  X(BINARY_FORWARD, TRIMTAB_DIV_TRUNCATE, NUMBERS, APPLIES)                                        \
  X(BINARY_FORWARD, TRIMTAB_DIV_FLOOR, NUMBERS, APPLIES)                                           \
  X(BINARY_COMPARE, TRIMTAB_LESS, NUMBERS, USUAL)                                                  \
  X(BINARY_COMPARE, TRIMTAB_EQUAL, NUMBERS, USUAL)
/* clang-format on */

_Static_assert(TT_BINARY_KINDS == 10, "FORMULAS lists every trimtab_binary_kind");

DEFINE_FAMILY(binary);
