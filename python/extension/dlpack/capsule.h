/* Reads what `__dlpack__` returns. A capsule is never consumed: it keeps the memory for as long as
 * it lives, and then gives it back. A function that returns false or NULL has set an exception. */
#ifndef TRIMTAB_PYTHON_CAPSULE_H
#define TRIMTAB_PYTHON_CAPSULE_H

#include <Python.h>

#include "trimtab.h"

bool view_capsule(PyObject *capsule, const char *name, trimtab_tensor *view);

/* Its shape, dtype and strides. */
PyObject *form_of(const trimtab_tensor *view);

/* describe(capsule, name), described in _native.pyi. */
PyObject *describe(PyObject *module, PyObject *args);

#endif
