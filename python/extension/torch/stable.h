/* The host that serves every version of PyTorch. Its handles are Python objects, and a function of
 * its that fails may have set a Python exception. */
#ifndef TRIMTAB_PYTHON_STABLE_H
#define TRIMTAB_PYTHON_STABLE_H

#include "torch/call.h"

extern const host stable_host;

/* The fastest that has been attached. */
extern const host *eager_host;

/* A copy that the library can read in place of `argument`. Otherwise it raises the reason. */
PyObject *resolve_tensor(PyObject *argument, const char *name, bool is_written,
                         bool takes_any_dtype);

bool is_tensor(PyObject *object);

/* PyTorch's object, borrowed. */
PyObject *dtype_in_python(trimtab_dtype dtype);

/* Returns None, and drops any ordinary exception. */
PyObject *decline(void);

/* Takes over the handles. An absent one becomes None. */
PyObject *tuple_of_tensors(const host *lender, const handle *tensors, int count);

bool record_in_python(const recording *made);

#endif
