#include "cpu/families/norm.h"

#define FORMULAS(X) CLASSES(X, NORM_DOUBLE_BACKWARD, FLOATS, TRAVERSALS)

DEFINE_FAMILY(norm_double_backward);
