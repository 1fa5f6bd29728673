/* What both bindings read from Python: values, and the options that they set. */
#ifndef TRIMTAB_PYTHON_OPTIONS_H
#define TRIMTAB_PYTHON_OPTIONS_H

#include <Python.h>

#include "common/value.h"
#include "ops/pass.h"

/* Takes Python's own types, and no subclass of a scalar. It sets no exception. */
void read_value(PyObject *object, value *read);

/* Takes whatever can stand for that type, or raises an error with the name and gives false. */
bool convert_value(PyObject *object, value_type type, const char *name, value *read);

PyObject *tuple_of_integers(int32_t count, const int64_t *items);

/* Describes a whole or a fraction as the library's number, which must stay where it is. */
trimtab_tensor view_number(value *number);

/* A field of tt_options. */
typedef struct option {
  const char *path; /* such as "norm.epsilon" */
  size_t offset, bytes;
  value_type type;
} option;

/* Raises KeyError and gives NULL if there is none. */
const option *find_option(const char *path);

/* The library's word for it in a message. */
const char *option_name(const option *field);

/* False for a value of another type, or out of range. */
bool set_option(tt_options *options, const option *field, const value *given);
PyObject *get_option(const tt_options *options, const option *field);

#endif
