#include "call.h"

#include "host.h"
#include "stack.h"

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

/* One call of the library. */
typedef struct attempt {
  const pass *chosen;
  const void *options;
  const trimtab_tensor *const *views;
  trimtab_context context;
  trimtab_status status;
} attempt;

static void run_in_workspace(void *state) {
  attempt *a = state;
  a->status = a->chosen->call(&a->context, a->options, a->views, NULL);
}

static void run_in_small_workspace(void *state) {
  attempt *a = state;
  char small[32 << 10];
  trimtab_context context = a->context;
  context.workspace = small, context.workspace_bytes = sizeof small;
  a->status = a->chosen->call(&context, a->options, a->views, NULL);
}

static void measure_workspace(void *state) {
  attempt *a = state;
  size_t bytes = 0;
  a->status = a->chosen->call(&a->context, a->options, a->views, &bytes);
  a->context.workspace_bytes = bytes;
}

static void run_unlocked(void (*run)(void *), attempt *a) {
  PyThreadState *thread = PyEval_SaveThread();
  with_enough_stack(run, a);
  PyEval_RestoreThread(thread);
}

static bool succeeded(const attempt *a) {
  if (a->status) {
    raise_status(a->status, a->chosen->names[0]);
  }
  return !a->status;
}

static bool run_with_workspace(attempt *a, PyObject *leader) {
  /* A call that this serves is planned once and allocates nothing. Any other is refused. */
  const bool is_cpu = a->context.device.type == TRIMTAB_CPU;
  if (is_cpu || a->chosen->rarely_needs_workspace) {
    run_unlocked(is_cpu ? run_in_small_workspace : run_in_workspace, a);
    if (a->status != TRIMTAB_WORKSPACE_TOO_SMALL) {
      return succeeded(a);
    }
  }
  with_enough_stack(measure_workspace, a);
  if (!succeeded(a)) {
    return false;
  }
  PyObject *workspace = a->context.workspace_bytes ? host_workspace(leader, &a->context) : NULL;
  if (a->context.workspace_bytes && !workspace) {
    return false;
  }
  run_unlocked(run_in_workspace, a);
  /* A kernel may still be running, but the allocator reuses memory in the stream's order. */
  Py_XDECREF(workspace);
  return succeeded(a);
}

bool run_on_views(const pass *chosen, const void *options, const trimtab_tensor *const *views,
                  PyObject *leader) {
  attempt a = {chosen, options, views, TRIMTAB_CONTEXT_INIT, TRIMTAB_OK};
  a.context.device = views[chosen->leader]->device;
  PyObject *range = host_schedule(&a.context) ? host_open_range(chosen->name) : NULL;
  const bool has_run = range && run_with_workspace(&a, leader);
  host_close_range(range);
  return has_run;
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
