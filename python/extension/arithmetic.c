/* The three passes of broadcast arithmetic, and its shapes. _native.pyi has their signatures. */
#include "arithmetic.h"

/* Either operand may be a number on the CPU, so z or dz, which comes next, says where to run. */
#define OPERANDS_FIRST .operands = 2, .leader = 2, .takes_any_dtype = true

static trimtab_status call_forward(const trimtab_context *context, const void *binary,
                                   const trimtab_tensor *const *tensors, size_t *workspace_bytes) {
  const trimtab_binary_forward_args args = {
      .size = sizeof args, .x = tensors[0], .y = tensors[1], .z = tensors[2]};
  return workspace_bytes ? trimtab_binary_forward_workspace(context, binary, &args, workspace_bytes)
                         : trimtab_binary_forward(context, binary, &args);
}

const pass binary_forward_pass = {.name = "trimtab::binary_forward",
                                  .call = call_forward,
                                  .first_written = 2,
                                  .names = {"x", "y", "z"},
                                  OPERANDS_FIRST};

static trimtab_status call_backward(const trimtab_context *context, const void *binary,
                                    const trimtab_tensor *const *tensors, size_t *workspace_bytes) {
  const trimtab_binary_backward_args args = {
      .size = sizeof args,
      .x = tensors[0],
      .y = tensors[1],
      .dz = tensors[2],
      .dx = tensors[3],
      .dy = tensors[4],
  };
  return workspace_bytes
             ? trimtab_binary_backward_workspace(context, binary, &args, workspace_bytes)
             : trimtab_binary_backward(context, binary, &args);
}

const pass binary_backward_pass = {.name = "trimtab::binary_backward",
                                   .call = call_backward,
                                   .first_written = 3,
                                   .names = {"x", "y", "dz", "dx", "dy"},
                                   OPERANDS_FIRST};

static trimtab_status call_double_backward(const trimtab_context *context, const void *binary,
                                           const trimtab_tensor *const *tensors,
                                           size_t *workspace_bytes) {
  const trimtab_binary_double_backward_args args = {
      .size = sizeof args,
      .x = tensors[0],
      .y = tensors[1],
      .dz = tensors[2],
      .ddx = tensors[3],
      .ddy = tensors[4],
      .dx = tensors[5],
      .dy = tensors[6],
      .ddz = tensors[7],
  };
  return workspace_bytes
             ? trimtab_binary_double_backward_workspace(context, binary, &args, workspace_bytes)
             : trimtab_binary_double_backward(context, binary, &args);
}

static const pass double_backward = {
    .name = "trimtab::binary_double_backward",
    .call = call_double_backward,
    .first_written = 5,
    .names = {"x", "y", "dz", "ddx", "ddy", "dx", "dy", "ddz"},
    OPERANDS_FIRST,
};

bool read_binary(PyObject *options, trimtab_binary *binary) {
  int64_t kind;
  if (!read_integer(options, 0, "kind", &kind)) {
    return false;
  }
  *binary = (trimtab_binary)TRIMTAB_BINARY_INIT;
  binary->kind = (trimtab_binary_kind)kind;
  return true;
}

static PyObject *run_binary(const pass *chosen, PyObject *options, PyObject *const *tensors,
                            Py_ssize_t count) {
  trimtab_binary binary;
  return read_binary(options, &binary) ? run_pass(chosen, &binary, tensors, count) : NULL;
}

PASS_FUNCTION(binary_forward, run_binary, binary_forward_pass)
PASS_FUNCTION(binary_backward, run_binary, binary_backward_pass)
PASS_FUNCTION(binary_double_backward, run_binary, double_backward)

static bool read_axis(PyObject *args, Py_ssize_t field, trimtab_binary *binary) {
  binary->use_axis = true;
  return read_integer(args, field, "axis", &binary->axis);
}

static PyObject *binary_shape(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *x_shape, *y_shape, *axis;
  trimtab_binary binary = TRIMTAB_BINARY_INIT;
  trimtab_tensor x = TRIMTAB_TENSOR_INIT, y = x, z = x;
  if (!PyArg_ParseTuple(args, "OOO", &x_shape, &y_shape, &axis) ||
      !read_integers(x_shape, "x", &x.rank, x.shape) ||
      !read_integers(y_shape, "y", &y.rank, y.shape) ||
      (axis != Py_None && !read_axis(args, 2, &binary))) {
    return NULL;
  }
  const trimtab_status status = trimtab_binary_shape(&binary, &x, &y, &z);
  return status ? raise_status(status, "x") : tuple_of_integers(z.rank, z.shape);
}

bool add_arithmetic(PyObject *module) {
  static PyMethodDef functions[] = {
      FAST_FUNCTION(binary_forward),
      FAST_FUNCTION(binary_backward),
      FAST_FUNCTION(binary_double_backward),
      {"binary_shape", binary_shape, METH_VARARGS, NULL},
      {NULL, NULL, 0, NULL},
  };
  return !PyModule_AddFunctions(module, functions) && ADD_CONSTANT(module, ADD) &&
         ADD_CONSTANT(module, SUB) && ADD_CONSTANT(module, MUL) && ADD_CONSTANT(module, DIV) &&
         ADD_CONSTANT(module, MAXIMUM) && ADD_CONSTANT(module, MINIMUM) &&
         ADD_CONSTANT(module, DIV_TRUNCATE) && ADD_CONSTANT(module, DIV_FLOOR) &&
         ADD_CONSTANT(module, LESS) && ADD_CONSTANT(module, EQUAL);
}
