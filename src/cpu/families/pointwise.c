#include "cpu/simd/exp.h"

#include "formula/pointwise.h"

#define HAS_DENSE_SETTINGS
INLINE tt_settings dense_settings(unsigned operands, tt_settings settings) {
  settings.gate_is_input = operands & TT_INPUT(TT_PW_GATE);
  return settings;
}

#include "cpu/traversals/family.h"

/* clang-format off */
#define RESULT(X, ...)                                                                             \
  APPLIES(X, __VA_ARGS__) DENSE(X, FIRST, __VA_ARGS__) DENSE(X, BOTH, __VA_ARGS__)                 \
  DENSE(X, FIRST_AND_THIRD, __VA_ARGS__)
#define GRADIENTS(X, ...)                                                                          \
  APPLIES(X, __VA_ARGS__) DENSE_ROWS(X, FIRST_AND_THIRD, __VA_ARGS__)                              \
  DENSE_ROWS(X, THREE_TO_TWO, __VA_ARGS__)
#define PRODUCT_GRADIENTS(X, ...) GRADIENTS(X, __VA_ARGS__) DENSE(X, THIRD, __VA_ARGS__)
#define FIRST_ORDER(X, rule, BACKWARD)                                                             \
  X(POINTWISE_FORWARD, rule, FLOATS, RESULT) X(POINTWISE_BACKWARD, rule, FLOATS, BACKWARD)
#define ALL_ORDERS(X, rule, BACKWARD)                                                              \
  FIRST_ORDER(X, rule, BACKWARD) X(POINTWISE_DOUBLE_BACKWARD, rule, FLOATS, APPLIES)

#define FORMULAS(X)                                                                                \
  ALL_ORDERS(X, TT_IDENTITY, PRODUCT_GRADIENTS) ALL_ORDERS(X, TT_RELU, GRADIENTS)                  \
  ALL_ORDERS(X, TT_ANY, GRADIENTS) FIRST_ORDER(X, TT_SILU, GRADIENTS)                              \
  FIRST_ORDER(X, TT_GELU, GRADIENTS) FIRST_ORDER(X, TT_GELU_TANH, GRADIENTS)
/* clang-format on */

DEFINE_FAMILY(pointwise);
