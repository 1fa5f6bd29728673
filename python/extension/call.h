/* Turns a Python call into a library call. Every operator family goes through here.
 * A function that returns false or NULL has set a Python exception. */
#ifndef TRIMTAB_PYTHON_CALL_H
#define TRIMTAB_PYTHON_CALL_H

#include <Python.h>

#include "trimtab.h"

enum { MAX_TENSORS = 28 };

/* One pass of an operator. */
typedef struct pass {
  const char *name; /* in a profile */
  /* Sizes the workspace if `workspace_bytes` is given, and otherwise runs, without the GIL.
   * An absent tensor is NULL. */
  trimtab_status (*call)(const trimtab_context *context, const void *options,
                         const trimtab_tensor *const *tensors, size_t *workspace_bytes);
  int first_written;              /* the tensors before this one are only read */
  const char *names[MAX_TENSORS]; /* as Python's users know them; the first is the library's x */
  int leader;                     /* the tensor whose device the pass runs on */
  int operands;                   /* the tensors before this one may be Python ints or floats */
  int optional;                   /* so many of the last tensors may be left out */
  bool takes_any_dtype;           /* and not only floats */
  bool rarely_needs_workspace;    /* on a GPU */
} pass;

/* Returns None. Any tensor but the leader may be None. */
PyObject *run_pass(const pass *chosen, const void *options, PyObject *const *tensors,
                   Py_ssize_t count);

/* The same, on tensors that have been described. A workspace is allocated beside `leader`. */
bool run_on_views(const pass *chosen, const void *options, const trimtab_tensor *const *views,
                  PyObject *leader);

/* Raises the library's last error, in which x becomes `x_name`, and returns NULL. */
PyObject *raise_status(trimtab_status status, const char *x_name);

/* A pass's arguments are a tuple of options, and then its tensors. */
bool has_options(Py_ssize_t count);

/* Read one field of a tuple of options. */
bool read_integer(PyObject *options, Py_ssize_t field, const char *name, int64_t *value);
bool read_real(PyObject *options, Py_ssize_t field, const char *name, double *value);

/* Reads a tuple of at most TRIMTAB_MAX_RANK integers: a shape, or axes. */
bool read_integers(PyObject *tuple, const char *name, int32_t *count, int64_t *values);
PyObject *tuple_of_integers(int32_t count, const int64_t *values);

typedef union number {
  double fraction;
  int64_t whole;
} number;

/* Describes a Python int or float as the library's number, with its value in `memory`. */
PyObject *view_number(PyObject *argument, number *memory, trimtab_tensor *view);

/* Each family adds its functions and constants to the module. */
bool add_norms(PyObject *module);
bool add_plain_routes(PyObject *module);
bool add_plain_norms(PyObject *module);
bool add_int8(PyObject *module);
bool add_arithmetic(PyObject *module);
bool add_plain_arithmetic(PyObject *module);
bool add_reductions(PyObject *module);
bool add_plain_reductions(PyObject *module);
bool add_gru(PyObject *module);
bool add_product(PyObject *module);
bool add_arrays(PyObject *module);

/* Defines the Python function `name`, which gives its arguments to the family's `run`. */
#define PASS_FUNCTION(name, run, chosen)                                                           \
  static PyObject *name(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {    \
    return has_options(count) ? run(&(chosen), args[0], args + 1, count - 1) : NULL;               \
  }

#define FAST_FUNCTION(name)                                                                        \
  { #name, (PyCFunction)(void (*)(void))(name), METH_FASTCALL, NULL }
#define ADD_CONSTANT(module, name) (PyModule_AddIntConstant(module, #name, TRIMTAB_##name) == 0)

#endif
