#define NORM_PASS(form) ((void)(form), TT_NORM_DOUBLE_BACKWARD)
#include "cpu/families/norm.h"

/* clang-format off */
#define FORMULAS(X)                                                                                \
  CLASSES(X, NORM_DOUBLE_BACKWARD, FLOATS, TRAVERSALS)                                             \
  X(NORM_DOUBLE_BACKWARD, TT_WITH_SKIP, COMMON, REDUCES_AND_APPLIES)                               \
  X(NORM_DOUBLE_BACKWARD, TT_WITH_BRANCH, SINGLE, ROW_NORMS)                                       \
  X(NORM_DOUBLE_BACKWARD, TT_ANY, FLOATS, TRAVERSALS)
/* clang-format on */

DEFINE_FAMILY(norm_double_backward);
