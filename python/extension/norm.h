/* What the norms' passes share with the short route for plain tensors. */
#ifndef TRIMTAB_PYTHON_NORM_H
#define TRIMTAB_PYTHON_NORM_H

#include "call.h"

extern const pass norm_forward_pass, norm_backward_pass;

bool read_norm(PyObject *options, trimtab_norm *norm);

#endif
