/* What the short routes share. Each takes an operator's usual calls from the checks to the outputs,
 * which in Python take longer than a small kernel does. */
#ifndef TRIMTAB_PYTHON_PLAIN_ROUTE_H
#define TRIMTAB_PYTHON_PLAIN_ROUTE_H

#include <Python.h>

#include <stdbool.h>

/* Whether autograd records a call on these arguments, of which the last ones may be NULL.
 * It may have set an exception, and then gives false. */
bool needs_graph(PyObject *first, PyObject *second, PyObject *third);

/* Returns None, and drops any ordinary exception. The general route deals with what is unusual, and
 * gives the reason for what is wrong. */
PyObject *decline(void);

#endif
