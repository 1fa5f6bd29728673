#include "cpu/simd/exp.h"

#include "formula/pointwise.h"

#include "cpu/traversals/family.h"

/* clang-format off */
#define FIRST_ORDER(X, rule)                                                                       \
  X(POINTWISE_FORWARD, rule, FLOATS, APPLIES) X(POINTWISE_BACKWARD, rule, FLOATS, APPLIES)
#define ALL_ORDERS(X, rule) FIRST_ORDER(X, rule) X(POINTWISE_DOUBLE_BACKWARD, rule, FLOATS, APPLIES)

#define FORMULAS(X)                                                                                \
  ALL_ORDERS(X, TT_IDENTITY) ALL_ORDERS(X, TT_RELU) ALL_ORDERS(X, TT_ANY)                          \
  FIRST_ORDER(X, TT_SILU) FIRST_ORDER(X, TT_GELU) FIRST_ORDER(X, TT_GELU_TANH)
/* clang-format on */

DEFINE_FAMILY(pointwise);
