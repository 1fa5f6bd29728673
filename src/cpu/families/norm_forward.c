#define NORM_PASS(form) ((void)(form), TT_NORM_FORWARD)
#include "cpu/families/norm.h"

#define ANY(X, ...) TRAVERSALS(X, __VA_ARGS__) SHIFTS(X, __VA_ARGS__)
#define PLAIN(X, ...) PREPARES(X, __VA_ARGS__) ANY(X, __VA_ARGS__)
#define CHANNELS(X, ...) REDUCES_AND_APPLIES(X, __VA_ARGS__) SHIFTS(X, __VA_ARGS__)
#define BRANCHES(X, ...) PREPARES_ROWS(X, __VA_ARGS__) ROW_NORMS(X, __VA_ARGS__)
/* clang-format off */
#define FORMULAS(X)                                                                                \
  CLASSES(X, NORM_FORWARD, FLOATS, PLAIN)                                                          \
  CLASSES(X, NORM_FORWARD, QUANTIZED, CHANNELS)                                                    \
  X(NORM_FORWARD, TT_WITH_SKIP, COMMON, CHANNELS)                                                  \
  X(NORM_FORWARD, TT_WITH_BRANCH, COMMON, BRANCHES)                                                \
  X(NORM_FORWARD, TT_ANY, FLOATS, ANY)
/* clang-format on */

DEFINE_FAMILY(norm_forward);
