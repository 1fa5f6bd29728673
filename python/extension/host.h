/* What PyTorch lends to a call: its tensors, its stream or threads, its allocator and its
 * profiler.
 * A function that returns false or NULL has set a Python exception. */
#ifndef TRIMTAB_PYTHON_HOST_H
#define TRIMTAB_PYTHON_HOST_H

#include <Python.h>

#include "trimtab.h"

/* attach(tensor_type, parallel_for, resolve, allocate), described in _native.pyi. */
PyObject *host_attach(PyObject *module, PyObject *args);

/* Describes `tensor` in `view`. Returns a new reference, to hold for as long as `view` is used. */
PyObject *host_view(PyObject *tensor, const char *name, bool is_written, bool takes_any_dtype,
                    trimtab_tensor *view);

/* The same where that needs no copy. On failure, an exception may or may not be set. */
bool host_view_as_it_is(PyObject *tensor, bool takes_any_dtype, trimtab_tensor *view);

/* Gives the memory of a tensor that has just been allocated. */
bool host_data(PyObject *tensor, void **data);

/* Sets the current stream of the context's device, or the thread pool. */
bool host_schedule(trimtab_context *context);

/* Sets the context's workspace, of its workspace_bytes, on the device of the tensor `beside`.
 * Returns a new reference, to hold until the call has been made. */
PyObject *host_workspace(PyObject *beside, trimtab_context *context);

/* attach_profiler(profiler, flag, range_type), described in _native.pyi. */
PyObject *host_attach_profiler(PyObject *module, PyObject *args);

/* Starts a range in PyTorch's profile, if one is being taken. The second function takes over the
 * reference that the first returns, or NULL, and keeps any exception. */
PyObject *host_open_range(const char *name);
void host_close_range(PyObject *range);

#endif
