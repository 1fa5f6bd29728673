/* What the passes of broadcast arithmetic share with the short route for plain tensors. */
#ifndef TRIMTAB_PYTHON_ARITHMETIC_H
#define TRIMTAB_PYTHON_ARITHMETIC_H

#include "call.h"

extern const pass binary_forward_pass, binary_backward_pass;

bool read_binary(PyObject *options, trimtab_binary *binary);

#endif
