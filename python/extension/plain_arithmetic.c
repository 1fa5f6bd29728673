/* The short route of broadcast arithmetic. _native.pyi has the signatures. */
#include "arithmetic.h"
#include "plain_route.h"
#include "plain_tensor.h"

static struct { PyObject *describe, *record; } lent;

static PyObject *attach_plain_binary(PyObject *Py_UNUSED(module), PyObject *args) {
  if (!PyArg_ParseTuple(args, "OO", &lent.describe, &lent.record)) {
    return NULL;
  }
  Py_INCREF(args); /* keeps them all alive */
  Py_RETURN_NONE;
}

/* The tensors of both passes, in their order. The backward pass has dz in z's place. */
enum { X, Y, Z, DZ = Z, DX, DY, PLACES, OPERANDS = Z };

/* The fields of Options in trimtab/torch/_arithmetic/options.py, after the kind. */
enum { LAYOUTS = 1, PASSES_ON = LAYOUTS + Z + 1 };

typedef struct plain_call {
  trimtab_binary binary;
  const trimtab_tensor *views[PLACES];
  trimtab_tensor storage[PLACES];
  number numbers[OPERANDS];
} plain_call;

static bool is_number(PyObject *operand) {
  return PyFloat_CheckExact(operand) || PyLong_CheckExact(operand);
}

static bool add_input(plain_call *call, int place, PyObject *input) {
  call->views[place] = &call->storage[place];
  if (place >= OPERANDS || !is_number(input)) {
    return plain_view(input, &call->storage[place]);
  }
  PyObject *owner = view_number(input, &call->numbers[place], &call->storage[place]);
  Py_XDECREF(owner);
  return owner != NULL;
}

/* Returns a new tensor at `place`, laid out as the options say of the tensor `laid_out_as`. */
static PyObject *add_output(plain_call *call, int place, PyObject *options, int laid_out_as,
                            trimtab_dtype dtype, trimtab_device device) {
  trimtab_tensor *view = &call->storage[place];
  *view = (trimtab_tensor){.size = sizeof *view, .dtype = dtype, .device = device};
  call->views[place] = view;
  PyObject *layout = PyTuple_GetItem(options, LAYOUTS + laid_out_as);
  return layout && read_integers(PyTuple_GetItem(layout, 0), "shape", &view->rank, view->shape) &&
                 read_integers(PyTuple_GetItem(layout, 1), "strides", &view->rank, view->strides)
             ? plain_empty(view)
             : NULL;
}

/* ---- Forward ---- */

static PyObject *layout_of(const trimtab_tensor *view) {
  PyObject *shape = tuple_of_integers(view->rank, view->shape);
  PyObject *strides = shape ? tuple_of_integers(view->rank, view->strides) : NULL;
  PyObject *layout = strides ? PyTuple_Pack(2, shape, strides) : NULL;
  Py_XDECREF(shape);
  Py_XDECREF(strides);
  return layout;
}

static PyObject *describe(const plain_call *call, PyObject *kind) {
  PyObject *x = layout_of(call->views[X]), *y = x ? layout_of(call->views[Y]) : NULL;
  PyObject *options = y ? PyObject_CallFunctionObjArgs(lent.describe, kind, x, y, NULL) : NULL;
  Py_XDECREF(x);
  Py_XDECREF(y);
  return options;
}

/* Gives the operand whose dtype and device the operation has, unless one must be converted. */
static const trimtab_tensor *find_leader(const plain_call *call, PyObject *const *operands) {
  const trimtab_tensor *x = call->views[X], *y = call->views[Y];
  if (is_number(operands[X])) {
    /* Of two scalars, a comparison would take y for the number. */
    return is_number(operands[Y]) || y->rank == 0 ? NULL : y;
  }
  const bool are_alike = x->dtype == y->dtype && x->device.type == y->device.type &&
                         x->device.index == y->device.index;
  return are_alike || is_number(operands[Y]) ? x : NULL;
}

/* Gives z a place in autograd's graph, with the operands that `Binary.save` would keep. */
static PyObject *record(trimtab_binary_kind kind, PyObject *const *operands, PyObject *z,
                        PyObject *options) {
  const bool selects = kind == TRIMTAB_MAXIMUM || kind == TRIMTAB_MINIMUM;
  const bool is_mul = kind == TRIMTAB_MUL, is_div = kind == TRIMTAB_DIV;
  const bool is_needed[OPERANDS] = {
      [X] = selects || ((is_mul || is_div) && needs_graph(operands[Y], NULL, NULL)),
      [Y] = selects || is_div || (is_mul && needs_graph(operands[X], NULL, NULL)),
  };
  PyObject *tensors[OPERANDS], *numbers[OPERANDS];
  for (int i = X; i < OPERANDS; i++) {
    tensors[i] = is_needed[i] && !is_number(operands[i]) ? operands[i] : Py_None;
    numbers[i] = is_needed[i] && is_number(operands[i]) ? operands[i] : Py_None;
  }
  return PyErr_Occurred()
             ? NULL
             : PyObject_CallFunction(lent.record, "OO(OO(OO)(OO))", operands[X], operands[Y], z,
                                     options, tensors[X], tensors[Y], numbers[X], numbers[Y]);
}

static PyObject *plain_binary(PyObject *Py_UNUSED(module), PyObject *const *args,
                              Py_ssize_t count) {
  enum { KIND, GIVEN };
  PyObject *const *operands = args + GIVEN;
  plain_call call;
  if (count != GIVEN + OPERANDS || !add_input(&call, X, operands[X]) ||
      !add_input(&call, Y, operands[Y])) {
    return decline();
  }
  const trimtab_tensor *leader = find_leader(&call, operands);
  PyObject *options = leader && plain_device(leader->device) ? describe(&call, args[KIND]) : NULL;
  if (!options || !read_binary(options, &call.binary)) {
    Py_XDECREF(options);
    return decline();
  }
  const bool compares = call.binary.kind == TRIMTAB_LESS || call.binary.kind == TRIMTAB_EQUAL;
  const bool is_recorded = !compares && needs_graph(operands[X], operands[Y], NULL);
  const trimtab_dtype dtype = compares ? TRIMTAB_BOOL : leader->dtype;
  PyObject *z = PyErr_Occurred() ? NULL : add_output(&call, Z, options, Z, dtype, leader->device);
  PyObject *result = NULL;
  if (z && run_on_views(&binary_forward_pass, &call.binary, call.views, z)) {
    result = is_recorded ? record(call.binary.kind, operands, z, options) : Py_NewRef(z);
  }
  Py_XDECREF(z);
  Py_DECREF(options);
  return result;
}

/* ---- Backward ---- */

static bool is_set(PyObject *flags, int operand) {
  return flags && PyTuple_GetItem(flags, operand) == Py_True;
}

static PyObject *gradient_for(plain_call *call, int operand, PyObject *options, PyObject *wanted,
                              PyObject *dz) {
  call->views[DX + operand] = NULL;
  if (!is_set(wanted, operand)) {
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
  }
  if (is_set(PyTuple_GetItem(options, PASSES_ON), operand)) {
    return Py_NewRef(dz);
  }
  const trimtab_tensor *like = call->views[DZ];
  return add_output(call, DX + operand, options, operand, like->dtype, like->device);
}

static PyObject *plain_binary_backward(PyObject *Py_UNUSED(module), PyObject *const *args,
                                       Py_ssize_t count) {
  enum { OPTIONS, WANTED, GIVEN };
  PyObject *const *given = args + GIVEN;
  plain_call call;
  if (count != GIVEN + DZ + 1 || !add_input(&call, DZ, given[DZ]) ||
      !plain_device(call.views[DZ]->device) || !read_binary(args[OPTIONS], &call.binary)) {
    return decline();
  }
  for (int i = X; i < OPERANDS; i++) {
    call.views[i] = NULL;
    if (given[i] != Py_None && !add_input(&call, i, given[i])) {
      return decline();
    }
  }
  PyObject *dx = gradient_for(&call, X, args[OPTIONS], args[WANTED], given[DZ]);
  PyObject *dy = dx ? gradient_for(&call, Y, args[OPTIONS], args[WANTED], given[DZ]) : NULL;
  PyObject *gradients =
      dy && run_on_views(&binary_backward_pass, &call.binary, call.views, given[DZ])
          ? PyTuple_Pack(3, dx, dy, Py_None)
          : NULL;
  Py_XDECREF(dx);
  Py_XDECREF(dy);
  return gradients;
}

bool add_plain_arithmetic(PyObject *module) {
  static PyMethodDef functions[] = {
      {"attach_plain_binary", attach_plain_binary, METH_VARARGS, NULL},
      FAST_FUNCTION(plain_binary),
      FAST_FUNCTION(plain_binary_backward),
      {NULL, NULL, 0, NULL},
  };
  return !PyModule_AddFunctions(module, functions);
}
