#include "call.h"

#include "host.h"

#include <string.h>

PyObject *raise_status(trimtab_status status, const char *x_name) {
  /* A message starts with the argument's name, and PyTorch has its own for some. */
  const struct {
    const char *in_c, *in_python;
  } renamed[] = {
      {"x:", x_name},      {"values:", "x"},          {"blocked:", "q"},
      {"epsilon:", "eps"}, {"groups:", "num_groups"}, {"running_variance:", "running_var"}};
  PyObject *type = status == TRIMTAB_UNSUPPORTED ? PyExc_NotImplementedError : PyExc_RuntimeError;
  const char *message = trimtab_last_error();
  for (size_t i = 0; i < sizeof renamed / sizeof *renamed; i++) {
    const size_t length = strlen(renamed[i].in_c);
    if (strncmp(message, renamed[i].in_c, length) == 0) {
      return PyErr_Format(type, "%s:%s", renamed[i].in_python, message + length);
    }
  }
  return PyErr_Format(type, "%s", message);
}

bool has_options(Py_ssize_t count) {
  if (count == 0) {
    PyErr_Format(PyExc_TypeError, "expected options and tensors");
  }
  return count > 0;
}

static bool was_converted(PyObject *item, const char *name, const char *expected) {
  if (!PyErr_Occurred()) {
    return true;
  }
  if (item && PyErr_ExceptionMatches(PyExc_TypeError)) {
    PyErr_Clear();
    PyErr_Format(PyExc_TypeError, "%s: expected %s, got %R", name, expected, item);
  }
  return false;
}

bool read_integer(PyObject *options, Py_ssize_t field, const char *name, int64_t *value) {
  PyObject *item = PyTuple_GetItem(options, field);
  *value = item ? PyLong_AsLongLong(item) : 0;
  return was_converted(item, name, "an integer");
}

bool read_real(PyObject *options, Py_ssize_t field, const char *name, double *value) {
  PyObject *item = PyTuple_GetItem(options, field);
  *value = item ? PyFloat_AsDouble(item) : 0;
  return was_converted(item, name, "a number");
}

bool read_integers(PyObject *tuple, const char *name, int32_t *count, int64_t *values) {
  const Py_ssize_t length = tuple ? PyTuple_Size(tuple) : -1;
  if (length > TRIMTAB_MAX_RANK) {
    PyErr_Format(PyExc_NotImplementedError, "%s: has rank %zd, above %d", name, length,
                 TRIMTAB_MAX_RANK);
    return false;
  }
  *count = (int32_t)length;
  for (Py_ssize_t i = 0; i < length; i++) {
    if (!read_integer(tuple, i, name, &values[i])) {
      return false;
    }
  }
  return length >= 0;
}

PyObject *tuple_of_integers(int32_t count, const int64_t *values) {
  PyObject *tuple = PyTuple_New(count);
  for (int32_t i = 0; tuple && i < count; i++) {
    PyObject *value = PyLong_FromLongLong(values[i]);
    if (!value || PyTuple_SetItem(tuple, i, value)) {
      Py_CLEAR(tuple);
    }
  }
  return tuple;
}

PyObject *view_number(PyObject *argument, number *memory, trimtab_tensor *view) {
  const bool is_whole = PyLong_Check(argument);
  *memory = is_whole ? (number){.whole = PyLong_AsLongLong(argument)}
                     : (number){.fraction = PyFloat_AsDouble(argument)};
  *view = trimtab_dense(memory, is_whole ? TRIMTAB_INT64 : TRIMTAB_FLOAT64, 0, NULL);
  return PyErr_Occurred() ? NULL : Py_NewRef(argument);
}

static trimtab_status run_unlocked(const pass *chosen, const trimtab_context *context,
                                   const void *options, const trimtab_tensor *const *views) {
  PyThreadState *thread = PyEval_SaveThread();
  const trimtab_status status = chosen->call(context, options, views, NULL);
  PyEval_RestoreThread(thread);
  return status;
}

static bool succeeded(const pass *chosen, trimtab_status status) {
  if (status) {
    raise_status(status, chosen->names[0]);
  }
  return !status;
}

bool run_on_views(const pass *chosen, const void *options, const trimtab_tensor *const *views,
                  PyObject *leader) {
  trimtab_context context = TRIMTAB_CONTEXT_INIT;
  context.device = views[chosen->leader]->device;
  if (!host_schedule(&context)) {
    return false;
  }
  /* A call that this serves is planned once and allocates nothing. Any other is refused. */
  const bool is_cpu = context.device.type == TRIMTAB_CPU;
  if (is_cpu || chosen->rarely_needs_workspace) {
    char small[32 << 10];
    trimtab_context first = context;
    first.workspace = is_cpu ? small : NULL;
    first.workspace_bytes = is_cpu ? sizeof small : 0;
    const trimtab_status status = run_unlocked(chosen, &first, options, views);
    if (status != TRIMTAB_WORKSPACE_TOO_SMALL) {
      return succeeded(chosen, status);
    }
  }
  size_t workspace_bytes = 0;
  if (!succeeded(chosen, chosen->call(&context, options, views, &workspace_bytes))) {
    return false;
  }
  context.workspace_bytes = workspace_bytes;
  PyObject *workspace = workspace_bytes ? host_workspace(leader, &context) : NULL;
  if (workspace_bytes && !workspace) {
    return false;
  }
  const trimtab_status status = run_unlocked(chosen, &context, options, views);
  /* A kernel may still be running, but the allocator reuses memory in the stream's order. */
  Py_XDECREF(workspace);
  return succeeded(chosen, status);
}

PyObject *run_pass(const pass *chosen, const void *options, PyObject *const *tensors,
                   Py_ssize_t count) {
  if (count <= chosen->leader || count + chosen->optional >= MAX_TENSORS ||
      !chosen->names[count - 1] || chosen->names[count + chosen->optional]) {
    return PyErr_Format(PyExc_TypeError, "this pass does not take %zd tensors", count);
  }
  trimtab_tensor storage[MAX_TENSORS];
  number numbers[MAX_TENSORS];
  const trimtab_tensor *views[MAX_TENSORS] = {NULL};
  PyObject *owners[MAX_TENSORS] = {NULL};
  bool is_viewed = true;
  for (Py_ssize_t i = 0; i < count && is_viewed; i++) {
    if (i != chosen->leader && tensors[i] == Py_None) {
      continue;
    }
    const bool is_number =
        i < chosen->operands && (PyLong_Check(tensors[i]) || PyFloat_CheckExact(tensors[i]));
    owners[i] = is_number ? view_number(tensors[i], &numbers[i], &storage[i])
                          : host_view(tensors[i], chosen->names[i], i >= chosen->first_written,
                                      chosen->takes_any_dtype, &storage[i]);
    views[i] = &storage[i];
    is_viewed = owners[i] != NULL;
  }
  const bool has_run = is_viewed && run_on_views(chosen, options, views, owners[chosen->leader]);
  for (Py_ssize_t i = 0; i < count; i++) {
    Py_XDECREF(owners[i]);
  }
  return has_run ? Py_NewRef(Py_None) : NULL;
}
