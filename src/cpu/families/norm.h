/* What the norms' passes share. Each has a source of its own, since they are slow to compile. */
#ifndef TT_CPU_FAMILIES_NORM_H
#define TT_CPU_FAMILIES_NORM_H

#include "cpu/simd/exp.h"

#include "formula/norm.h"

#include "cpu/traversals/family.h"

#define TRAVERSALS(X, ...) REDUCES_AND_APPLIES(X, __VA_ARGS__) ROW_NORMS(X, __VA_ARGS__)

#define CLASSES(X, formula, ...)                                                                   \
  X(formula, TT_IDENTITY, __VA_ARGS__)                                                             \
  X(formula, TT_RELU, __VA_ARGS__)                                                                 \
  X(formula, TT_SILU, __VA_ARGS__) X(formula, TT_SMOOTH, __VA_ARGS__)

_Static_assert(TT_NORM_RULES == 8, "each pass lists its rules, but for TT_ACROSS");

#endif
