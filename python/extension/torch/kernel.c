/* Binds a pass to the arguments of a Python function, and gives the ways of calling it.
 * trimtab/torch/_kernel.py describes them. */
#include "common/module.h"
#include "torch/family.h"
#include "torch/stable.h"

#include <stdio.h>
#include <string.h>

static bool takes_tensor(role kind) {
  return kind == READ || kind == UPDATED || kind == OPERAND || kind == COUNTER;
}

static void read_argument(const host *lender, const parameter *p, PyObject *object, value *read) {
  if (takes_tensor(p->role) && (read->tensor = lender->borrow(object))) {
    read->type = TENSOR;
    return;
  }
  read_value(object, read);
  for (int dtype = 0; p->role == DTYPE && dtype < TT_DTYPES; dtype++) {
    if (object == dtype_in_python((trimtab_dtype)dtype)) {
      *read = (value){TEXT, .text = tt_dtype_name((trimtab_dtype)dtype)};
    }
  }
  if (read->type == ODD && PyUnicode_CheckExact(object)) {
    read->text = PyUnicode_AsUTF8AndSize(object, NULL);
    read->type = read->text ? TEXT : ODD;
  }
}

static const kernel *read_arguments(PyObject *capsule, const host *lender, PyObject *const *args,
                                    Py_ssize_t count, value *values) {
  const kernel *k = PyCapsule_GetPointer(capsule, "kernel");
  if (count > k->count) {
    PyErr_Format(PyExc_TypeError, "%s does not take %zd arguments", k->label, count);
    return NULL;
  }
  for (Py_ssize_t i = 0; i < count; i++) {
    read_argument(lender, &k->parameters[i], args[i], &values[i]);
  }
  return k;
}

/* ---- On plain tensors ---- */

static PyObject *results_of(call *c, uint64_t asked) {
  handle outputs[MOST_OUTPUTS];
  handle twin = c->wants_twin
                    ? c->host->retain(c->twin ? c->twin : c->tensors[c->kernel->output_rows[0]])
                    : NULL;
  end_call(c, outputs);
  int count = 0;
  for (int i = 0; asked && i < c->kernel->outputs; i++) {
    if (outputs[i] && (asked & bit(c->kernel->output_rows[i]))) {
      outputs[count++] = outputs[i];
    } else if (outputs[i]) {
      c->host->release(outputs[i]);
    }
  }
  if (twin) {
    outputs[count++] = twin;
  }
  if (count != 1) {
    return tuple_of_tensors(c->host, outputs, asked ? count : c->kernel->outputs);
  }
  PyObject *only = c->host->to_python(outputs[0]);
  c->host->release(outputs[0]);
  return only;
}

static PyObject *call_eagerly(PyObject *capsule, PyObject *const *args, Py_ssize_t count,
                              bool gives_all, bool is_operator) {
  value values[MOST_PARAMETERS];
  const kernel *k = read_arguments(capsule, eager_host, args, count, values);
  if (!k) {
    return NULL;
  }
  call c;
  begin_call(&c, eager_host, k);
  const outcome result = offer_call(&c, values, (int)count, is_operator, true);
  if (result == DONE) {
    return results_of(&c, gives_all ? 0 : c.asked);
  }
  end_call(&c, NULL);
  if (result == FAILED) {
    c.host->raise();
  }
  return result == FAILED ? NULL : decline();
}

static PyObject *offer(PyObject *capsule, PyObject *const *args, Py_ssize_t count) {
  return eager_host->is_watched() ? decline() : call_eagerly(capsule, args, count, false, false);
}

static PyObject *try_call(PyObject *capsule, PyObject *const *args, Py_ssize_t count) {
  return call_eagerly(capsule, args, count, true, false);
}

static PyObject *try_operator(PyObject *capsule, PyObject *const *args, Py_ssize_t count) {
  return call_eagerly(capsule, args, count, true, true);
}

static outcome operate(const host *lender, const void *chosen, const value *arguments, int count,
                       bool may_record, handle *outputs) {
  call c;
  begin_call(&c, lender, chosen);
  const outcome result = offer_call(&c, arguments, count, true, may_record);
  end_call(&c, result == DONE ? outputs : NULL);
  return result;
}

/* ---- On any tensors ---- */

/* Converts an argument that could not be taken as it was, or raises why it cannot be. */
static bool mend(const kernel *k, const parameter *p, PyObject *object, value *read,
                 PyObject **held) {
  if (p->role == OPERAND && (PyLong_Check(object) || PyFloat_Check(object))) {
    return convert_value(object, PyLong_Check(object) ? WHOLE : FRACTION, p->name, read);
  }
  if (!takes_tensor(p->role)) {
    const value_type type = p->field          ? p->field->type
                            : p->role != ASKS ? WHOLES
                            : p->count > 1    ? FLAGS
                                              : FLAG;
    return convert_value(object, type, p->name, read);
  }
  const bool is_written = p->role == UPDATED || (k->pass->rows[p->rows[0]].use & TT_WRITTEN);
  *held = resolve_tensor(object, p->name, is_written, k->takes_any_dtype);
  *read = (value){TENSOR, .tensor = *held};
  return *held != NULL;
}

/* A message starts with the argument's name, and PyTorch has its own for some. */
static PyObject *raise_failure(const kernel *k, trimtab_status status) {
  const char *message = trimtab_last_error(), *rest = strchr(message, ':');
  for (const parameter *p = k->parameters; rest && p < k->parameters + k->count; p++) {
    const char *in_c = p->field                            ? option_name(p->field)
                       : takes_tensor(p->role) && p->count ? k->pass->rows[p->rows[0]].name
                                                           : "";
    if (strlen(in_c) == (size_t)(rest - message) && !strncmp(in_c, message, strlen(in_c))) {
      char renamed[1024];
      snprintf(renamed, sizeof renamed, "%s%s", p->name, rest);
      return raise_status(status, renamed);
    }
  }
  return raise_status(status, message);
}

static bool set_any_arguments(call *c, const kernel *k, PyObject *const *args, value *values,
                              int count, PyObject **held) {
  for (int mended = -1;;) {
    begin_call(c, &stable_host, k);
    const int odd = set_arguments(c, values, count);
    PyObject *cleared = odd < 0 ? NULL : decline(); /* `mend` gives a better reason */
    if (!cleared) {
      return odd < 0;
    }
    Py_DECREF(cleared);
    const parameter *p = &k->parameters[odd];
    if (odd == mended) {
      PyErr_Format(PyExc_RuntimeError, "%s: is out of range, or has no memory of its own", p->name);
      return false;
    }
    if (!mend(k, p, args[odd], &values[odd], &held[odd])) {
      return false;
    }
    mended = odd;
  }
}

static PyObject *run(PyObject *capsule, PyObject *const *args, Py_ssize_t count) {
  value values[MOST_PARAMETERS];
  PyObject *held[MOST_PARAMETERS] = {NULL}, *results = NULL;
  const kernel *k = read_arguments(capsule, &stable_host, args, count, values);
  for (Py_ssize_t i = 0; k && i < count; i++) { /* a subclass may have memory too */
    if (values[i].type == ODD && takes_tensor(k->parameters[i].role) && is_tensor(args[i])) {
      values[i] = (value){TENSOR, .tensor = args[i]};
    }
  }
  call c;
  if (k && set_any_arguments(&c, k, args, values, (int)count, held)) {
    if (k->family) {
      amend(&c);
    }
    const trimtab_status status = run_call(&c);
    if (status || PyErr_Occurred()) {
      end_call(&c, NULL);
      results = PyErr_Occurred() ? NULL : raise_failure(k, status);
    } else {
      results = results_of(&c, 0);
    }
  }
  for (Py_ssize_t i = 0; k && i < count; i++) {
    Py_XDECREF(held[i]);
  }
  return results;
}

/* ---- Binding ---- */

static bool find_rows(const tt_pass *pass, PyObject *names, int *count, int *rows) {
  *count = (int)tt_min(PyTuple_Size(names), MOST_OUTPUTS);
  for (int i = 0; i < *count; i++) {
    const char *name = PyUnicode_AsUTF8AndSize(PyTuple_GetItem(names, i), NULL);
    rows[i] = name ? tt_find_row(pass, name) : -1;
    if (!name || (rows[i] < 0 && strcmp(name, "_") != 0)) {
      PyErr_Format(PyExc_KeyError, "%s: has no %s", pass->name, name ? name : "such row");
      return false;
    }
  }
  return true;
}

static bool read_parameter(kernel *k, PyObject *given, parameter *p) {
  int kind;
  const char *path;
  PyObject *rows;
  if (!PyArg_ParseTuple(given, "iszO!", &kind, &p->name, &path, &PyTuple_Type, &rows) ||
      !find_rows(k->pass, rows, &p->count, p->rows) || (path && !(p->field = find_option(path)))) {
    return false;
  }
  p->role = (role)kind;
  for (int i = 0; i < p->count; i++) {
    k->usual_outputs &= ~bit(p->rows[i]);
  }
  return true;
}

static PyObject *bind(PyObject *Py_UNUSED(module), PyObject *args) {
  static PyMethodDef ways[] = {FAST_FUNCTION(offer), FAST_FUNCTION(try_call),
                               FAST_FUNCTION(try_operator), FAST_FUNCTION(run)};
  const char *name, *label;
  PyObject *parameters, *outputs;
  if (!PyArg_ParseTuple(args, "szO!O!", &name, &label, &PyTuple_Type, &parameters, &PyTuple_Type,
                        &outputs)) {
    return NULL;
  }
  const family *rules = find_family(name);
  const tt_pass *pass = rules ? rules->forward_pass : tt_find_pass(name);
  if (!pass || PyTuple_Size(parameters) > MOST_PARAMETERS) {
    return PyErr_Format(PyExc_KeyError, "%s: is not a pass with so many arguments", name);
  }
  kernel read = {.family = rules, .count = (int)PyTuple_Size(parameters)};
  begin_kernel(&read, pass);
  if (label) {
    snprintf(read.label, sizeof read.label, "trimtab::%s", label);
  }
  bool is_read = find_rows(pass, outputs, &read.outputs, read.output_rows);
  for (int i = 0; is_read && i < read.outputs; i++) {
    read.usual_outputs |= read.output_rows[i] < 0 ? 0 : bit(read.output_rows[i]);
  }
  for (int i = 0; is_read && i < read.count; i++) {
    is_read = read_parameter(&read, PyTuple_GetItem(parameters, i), &read.parameters[i]);
  }
  kernel *k = is_read ? PyMem_Malloc(sizeof *k) : NULL;
  if (!k) {
    return is_read ? PyErr_NoMemory() : NULL;
  }
  *k = read;
  Py_INCREF(args); /* A kernel, with its names, lasts as long as the process. */
  PyObject *capsule = PyCapsule_New(k, "kernel", NULL);
  return capsule
             ? Py_BuildValue("NNNNN", PyCFunction_New(&ways[0], capsule),
                             PyCFunction_New(&ways[1], capsule), PyCFunction_New(&ways[2], capsule),
                             PyCFunction_New(&ways[3], capsule), capsule)
             : NULL;
}

bool add_kernels(PyObject *module) {
  static PyMethodDef functions[] = {{"bind", bind, METH_VARARGS, NULL}, {NULL, NULL, 0, NULL}};
  static call_path path = {operate, derive};
  PyObject *capsule = PyCapsule_New(&path, "call_path", NULL);
  const bool is_added = capsule && !PyModule_AddObjectRef(module, "CALL_PATH", capsule);
  Py_XDECREF(capsule);
  return is_added && !PyModule_AddFunctions(module, functions);
}
