/* trimtab._native: the C library, for the Python package's own use. */
#include "common/module.h"

#include "common/options.h"

#include <string.h>

PyObject *raise_status(trimtab_status status, const char *message) {
  PyErr_SetString(status == TRIMTAB_UNSUPPORTED ? PyExc_NotImplementedError : PyExc_RuntimeError,
                  message);
  return NULL;
}

static PyObject *code_path(PyObject *Py_UNUSED(module), PyObject *args) {
  int type, index;
  if (!PyArg_ParseTuple(args, "ii", &type, &index)) {
    return NULL;
  }
  const char *name = NULL;
  const trimtab_status status =
      trimtab_code_path((trimtab_device){(trimtab_device_type)type, index}, &name);
  return status ? raise_status(status, trimtab_last_error()) : PyUnicode_FromString(name);
}

static PyObject *norm_sums_width(PyObject *Py_UNUSED(module), PyObject *args) {
  int activation, pass;
  if (!PyArg_ParseTuple(args, "ii", &activation, &pass)) {
    return NULL;
  }
  trimtab_norm norm = TRIMTAB_NORM_INIT;
  norm.kind = TRIMTAB_BATCH_NORM, norm.activation = (trimtab_activation)activation;
  int64_t width;
  const trimtab_status status = trimtab_norm_sums_width(&norm, (trimtab_pass)pass, &width);
  return status ? raise_status(status, trimtab_last_error()) : PyLong_FromLongLong(width);
}

static bool read_shape(PyObject *object, const char *name, trimtab_tensor *tensor) {
  value shape;
  if (!convert_value(object, WHOLES, name, &shape)) {
    return false;
  }
  tensor->rank = shape.count;
  memcpy(tensor->shape, shape.items, (size_t)shape.count * sizeof *shape.items);
  return true;
}

static PyObject *binary_shape(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *x_shape, *y_shape, *axis;
  trimtab_binary binary = TRIMTAB_BINARY_INIT;
  trimtab_tensor x = TRIMTAB_TENSOR_INIT, y = x, z = x;
  value first = {.whole = binary.axis};
  if (!PyArg_ParseTuple(args, "OOO", &x_shape, &y_shape, &axis) || !read_shape(x_shape, "x", &x) ||
      !read_shape(y_shape, "y", &y) ||
      (axis != Py_None && !convert_value(axis, WHOLE, "axis", &first))) {
    return NULL;
  }
  binary.use_axis = axis != Py_None, binary.axis = first.whole;
  const trimtab_status status = trimtab_binary_shape(&binary, &x, &y, &z);
  return status ? raise_status(status, trimtab_last_error()) : tuple_of_integers(z.rank, z.shape);
}

#define C(name)                                                                                    \
  { #name, TRIMTAB_##name }

static bool add_constants(PyObject *module) {
  // clang-format off
  static const struct { const char *name; long number; } constants[] = {
      C(MAX_RANK), C(CPU), C(CUDA), C(FORWARD), C(BACKWARD), C(DOUBLE_BACKWARD),
      C(IDENTITY), C(RELU), C(LEAKY_RELU), C(SILU), C(GELU_TANH), C(SIGMOID), C(TANH),
      C(GELU), C(RELU6), C(HARDSWISH), C(PRELU),
      C(LAYER_NORM), C(RMS_NORM), C(GROUP_NORM), C(INSTANCE_NORM), C(BATCH_NORM),
      C(ADD), C(SUB), C(MUL), C(DIV), C(MAXIMUM), C(MINIMUM), C(DIV_TRUNCATE), C(DIV_FLOOR),
      C(LESS), C(EQUAL),
      C(SUM), C(MEAN), C(MIN), C(MAX), C(L1), C(L2), C(MOMENTS), C(MIN_ABS), C(MAX_ABS),
      C(RNN_PYTORCH), C(RNN_ONNX), C(RNN_KERAS), C(RNN_PADDLE),
      {"GRU_CELL", TT_GRU_CELL}, {"LSTM_CELL", TT_LSTM_CELL}, {"RNN_CELL", TT_RNN_CELL}};
  // clang-format on
  for (size_t i = 0; i < sizeof constants / sizeof *constants; i++) {
    if (PyModule_AddIntConstant(module, constants[i].name, constants[i].number)) {
      return false;
    }
  }
  PyObject *dtypes = PyTuple_New(TT_DTYPES);
  for (int i = 0; dtypes && i < TT_DTYPES; i++) {
    PyTuple_SetItem(dtypes, i, PyUnicode_FromString(tt_dtype_name((trimtab_dtype)i)));
  }
  const bool is_added = !PyModule_AddObjectRef(module, "DTYPES", dtypes);
  Py_XDECREF(dtypes);
  return is_added && !PyModule_AddStringConstant(module, "VERSION", trimtab_version());
}

static PyMethodDef functions[] = {
    {"code_path", code_path, METH_VARARGS, NULL},
    {"norm_sums_width", norm_sums_width, METH_VARARGS, NULL},
    {"binary_shape", binary_shape, METH_VARARGS, NULL},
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
  if (module && add_constants(module) && add_arrays(module) && add_stable_host(module) &&
      add_kernels(module) && add_tapes(module) && add_blas(module)) {
    return module;
  }
  Py_XDECREF(module);
  return NULL;
}
