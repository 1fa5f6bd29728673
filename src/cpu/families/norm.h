/* What the norms' passes share. Each has a source of its own, since they are slow to compile. */
#ifndef TT_CPU_FAMILIES_NORM_H
#define TT_CPU_FAMILIES_NORM_H

#include "cpu/simd/exp.h"

#include "formula/norm.h"

#include "cpu/traversals/family.h"

#define TRAVERSALS(X, ...) GATHERS_AND_APPLIES(X, __VA_ARGS__) LINES(X, __VA_ARGS__)

#define CURVES(X, formula, ...)                                                                    \
  X(formula, TT_STRAIGHT, __VA_ARGS__)                                                             \
  X(formula, TT_HINGE, __VA_ARGS__)                                                                \
  X(formula, TT_SILU, __VA_ARGS__) X(formula, TT_ANY_BEND, __VA_ARGS__)

_Static_assert(TT_CURVES == 4, "CURVES lists every tt_curve");

#endif
