#include "cpu/families/norm.h"

#define FORMULAS(X) CLASSES(X, NORM_BACKWARD, FLOATS, TRAVERSALS)

DEFINE_FAMILY(norm_backward);
