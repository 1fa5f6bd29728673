#include "cpu/families/norm.h"

#define FORWARDS(X, ...) PREPARES(X, __VA_ARGS__) TRAVERSALS(X, __VA_ARGS__) SHIFTS(X, __VA_ARGS__)
#define BLOCKED(X, ...) REDUCES_AND_APPLIES(X, __VA_ARGS__) SHIFTS(X, __VA_ARGS__)
#define FORMULAS(X)                                                                                \
  CLASSES(X, NORM_FORWARD, FLOATS, FORWARDS) CLASSES(X, NORM_FORWARD, QUANTIZED, BLOCKED)

DEFINE_FAMILY(norm_forward);
