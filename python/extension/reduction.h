/* What the reductions' passes share with the short route for plain tensors. */
#ifndef TRIMTAB_PYTHON_REDUCTION_H
#define TRIMTAB_PYTHON_REDUCTION_H

#include "call.h"

extern const pass reduction_forward_pass, reduction_backward_pass;

bool read_reduction(PyObject *options, trimtab_reduction *reduction);

#endif
