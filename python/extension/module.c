/* trimtab._native: the C library, for the Python package's own use. */
#include "call.h"
#include "host.h"

static PyObject *code_path(PyObject *Py_UNUSED(module), PyObject *args) {
  int type, index;
  if (!PyArg_ParseTuple(args, "ii", &type, &index)) {
    return NULL;
  }
  const char *name = NULL;
  const trimtab_status status =
      trimtab_code_path((trimtab_device){(trimtab_device_type)type, index}, &name);
  return status ? raise_status(status, "x") : PyUnicode_FromString(name);
}

static PyMethodDef functions[] = {
    {"attach", host_attach, METH_VARARGS, NULL},
    {"attach_profiler", host_attach_profiler, METH_VARARGS, NULL},
    {"code_path", code_path, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "trimtab._native",
    .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__native(void) {
  PyObject *module = PyModule_Create(&definition);
  if (module && !PyModule_AddStringConstant(module, "VERSION", trimtab_version()) &&
      ADD_CONSTANT(module, MAX_RANK) && ADD_CONSTANT(module, CPU) && ADD_CONSTANT(module, CUDA) &&
      add_norms(module) && add_plain_routes(module) && add_plain_norms(module) &&
      add_int8(module) && add_arithmetic(module) && add_plain_arithmetic(module) &&
      add_reductions(module) && add_plain_reductions(module) && add_gru(module) &&
      add_product(module) && add_arrays(module)) {
    return module;
  }
  Py_XDECREF(module);
  return NULL;
}
