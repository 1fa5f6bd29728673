#include "plain_route.h"

#include "call.h"
#include "plain_tensor.h"

static struct { PyObject *is_grad_enabled, *any_requires_grad; } lent;

static PyObject *attach_autograd(PyObject *Py_UNUSED(module), PyObject *args) {
  if (!PyArg_ParseTuple(args, "OO", &lent.is_grad_enabled, &lent.any_requires_grad)) {
    return NULL;
  }
  Py_INCREF(args); /* keeps them all alive */
  Py_RETURN_NONE;
}

/* Takes over the reference. */
static bool is_true(PyObject *answer) {
  Py_XDECREF(answer);
  return answer == Py_True;
}

bool needs_graph(PyObject *first, PyObject *second, PyObject *third) {
  return is_true(PyObject_CallNoArgs(lent.is_grad_enabled)) &&
         is_true(PyObject_CallFunctionObjArgs(lent.any_requires_grad, first, second, third, NULL));
}

PyObject *decline(void) {
  if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) {
    return NULL;
  }
  PyErr_Clear();
  Py_RETURN_NONE;
}

bool add_plain_routes(PyObject *module) {
  static PyMethodDef functions[] = {
      {"attach_plain", attach_plain, METH_VARARGS, NULL},
      {"attach_autograd", attach_autograd, METH_VARARGS, NULL},
      {NULL, NULL, 0, NULL},
  };
  return !PyModule_AddFunctions(module, functions);
}
