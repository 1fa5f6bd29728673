/* The parts of trimtab._native. A function that gives false or NULL has set a Python exception. */
#ifndef TRIMTAB_PYTHON_MODULE_H
#define TRIMTAB_PYTHON_MODULE_H

#include <Python.h>

#include "trimtab.h"

bool add_arrays(PyObject *module);
bool add_stable_host(PyObject *module);
bool add_kernels(PyObject *module);
bool add_tapes(PyObject *module);
bool add_blas(PyObject *module);

/* Raises `message` as PyTorch's users expect that status, and returns NULL. */
PyObject *raise_status(trimtab_status status, const char *message);

#define FAST_FUNCTION(name)                                                                        \
  { #name, (PyCFunction)(void (*)(void))(name), METH_FASTCALL, NULL }

#endif
