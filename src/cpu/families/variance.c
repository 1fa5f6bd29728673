#include "cpu/simd/lane.h"

#include "formula/variance.h"

#include "cpu/traversals/family.h"

#define FORWARDS(X, ...) REDUCES(X, __VA_ARGS__) SHIFTS(X, __VA_ARGS__)
#define BACKWARDS(X, ...) FORWARDS(X, __VA_ARGS__) APPLIES(X, __VA_ARGS__)

/* As tt_cpu_compute_dtype has it. */
#if TT_REAL_BITS == 64
#define SUMMED(X, ...) X(__VA_ARGS__, FLOAT64) X(__VA_ARGS__, FLOAT32)
#else
#define SUMMED(X, ...) X(__VA_ARGS__, FLOAT16) X(__VA_ARGS__, BFLOAT16)
#endif

#define FORMULAS(X)                                                                                \
  X(VARIANCE_FORWARD, 0, SUMMED, FORWARDS) X(VARIANCE_GRADIENT, 0, FLOATS, BACKWARDS)

DEFINE_FAMILY(variance);
