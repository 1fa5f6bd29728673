/* Plain tensors: of PyTorch's own classes, of a float type, not empty, and on the CPU or the
 * current GPU. Outputs beside them can be allocated without the dispatcher, in half the time. */
#ifndef TRIMTAB_PYTHON_PLAIN_TENSOR_H
#define TRIMTAB_PYTHON_PLAIN_TENSOR_H

#include <Python.h>

#include "trimtab.h"

/* attach_plain(classes, dtypes, empty_on_cpu, empty_on_gpu, current_gpu): see _native.pyi. */
PyObject *attach_plain(PyObject *module, PyObject *args);

/* Describes a plain tensor. For any other it gives false, and may have set an exception. */
bool plain_view(PyObject *tensor, trimtab_tensor *view);
bool plain_device(trimtab_device device);

/* Whether the elements fill their memory: in any order of axes, or in row-major order. */
bool is_dense(const trimtab_tensor *view);
bool is_row_major(const trimtab_tensor *view);

/* Borrows PyTorch's name for a float type, or for bool. */
PyObject *plain_dtype(trimtab_dtype dtype);

/* Returns a new tensor as `view` describes it, and sets that view's data. */
PyObject *plain_empty(trimtab_tensor *view);

#endif
