/* Runs a pass on DLPack capsules, for the array API. _native.pyi has the signatures. */
#include "common/module.h"
#include "common/options.h"
#include "common/stack.h"
#include "dlpack/capsule.h"
#include "dlpack/pool.h"

static PyObject *raise_failure(trimtab_status status) {
  PyObject *type = status == TRIMTAB_INVALID_ARGUMENT ? PyExc_ValueError
                   : status == TRIMTAB_UNSUPPORTED    ? PyExc_NotImplementedError
                                                      : PyExc_RuntimeError;
  /* What C calls dweights.input_bias is dinput_bias here. */
  PyObject *in_c = PyUnicode_FromString(trimtab_last_error());
  PyObject *message = in_c ? PyObject_CallMethod(in_c, "replace", "ss", "weights.", "") : NULL;
  if (message) {
    PyErr_SetObject(type, message);
  }
  Py_XDECREF(message);
  Py_XDECREF(in_c);
  return NULL;
}

typedef struct array_call {
  tt_allocator allocator;
  PyObject *allocate, *workspaces;
  tt_request request;
  trimtab_tensor views[TT_MAX_ARGUMENTS];
  value numbers[TT_MAX_ARGUMENTS];
} array_call;

static bool read_options(PyObject *given, tt_options *options) {
  PyObject *path, *object;
  for (Py_ssize_t position = 0; PyDict_Next(given, &position, &path, &object);) {
    const char *text = PyUnicode_AsUTF8AndSize(path, NULL);
    const option *field = text ? find_option(text) : NULL;
    value read;
    if (!field || !convert_value(object, field->type, option_name(field), &read)) {
      return false;
    }
    if (!set_option(options, field, &read)) {
      PyErr_Format(PyExc_ValueError, "%s: %R is out of range", option_name(field), object);
      return false;
    }
  }
  return true;
}

/* It passes over those that the pass does not take. */
static bool read_tensors(PyObject *given, array_call *call) {
  PyObject *key, *object;
  for (Py_ssize_t position = 0; PyDict_Next(given, &position, &key, &object);) {
    const char *name = PyUnicode_AsUTF8AndSize(key, NULL);
    const int row = name ? tt_find_row(call->request.pass, name) : -1;
    if (row < 0) {
      continue;
    }
    call->request.arguments[row].tensor = &call->views[row];
    if (PyCapsule_CheckExact(object)) {
      view_capsule(object, name, &call->views[row]);
    } else if (convert_value(object, PyLong_Check(object) ? WHOLE : FRACTION, name,
                             &call->numbers[row])) {
      call->views[row] = view_number(&call->numbers[row]);
    }
    if (PyErr_Occurred()) {
      break;
    }
  }
  return !PyErr_Occurred();
}

static void *allocate_workspace(tt_allocator *self, size_t bytes) {
  const array_call *call = (array_call *)self;
  const PyGILState_STATE lock = PyGILState_Ensure();
  trimtab_tensor view;
  PyObject *capsule = PyObject_CallFunction(call->allocate, "n", (Py_ssize_t)bytes);
  const bool is_held = capsule && !PyList_Append(call->workspaces, capsule) &&
                       view_capsule(capsule, "workspace", &view);
  Py_XDECREF(capsule);
  PyGILState_Release(lock);
  return is_held ? view.data : NULL;
}

static PyObject *run(PyObject *Py_UNUSED(module), PyObject *args) {
  const char *name;
  PyObject *options, *tensors, *stream;
  int device_type, device_index;
  long long most_threads;
  array_call call;
  if (!PyArg_ParseTuple(args, "sO!O!(ii)OLO", &name, &PyDict_Type, &options, &PyDict_Type, &tensors,
                        &device_type, &device_index, &stream, &most_threads, &call.allocate)) {
    return NULL;
  }
  const tt_pass *pass = tt_find_pass(name);
  if (!pass) {
    return PyErr_Format(PyExc_KeyError, "%s: is not a pass", name);
  }
  int64_t threads = most_threads;
  trimtab_context context = TRIMTAB_CONTEXT_INIT;
  context.device = (trimtab_device){(trimtab_device_type)device_type, device_index};
  context.stream = PyLong_AsVoidPtr(stream);
  context.parallel_for = pool_parallel_for;
  context.pool = &threads;
  tt_begin_request(&call.request, pass);
  call.allocator.allocate = allocate_workspace;
  if (PyErr_Occurred() || !read_options(options, &call.request.options) ||
      !read_tensors(tensors, &call) || !(call.workspaces = PyList_New(0))) {
    return NULL;
  }
  PyThreadState *thread = PyEval_SaveThread();
  const trimtab_status status = run_request(&call.request, context, &call.allocator);
  PyEval_RestoreThread(thread);
  /* A kernel may still be running, but the allocator reuses memory in the stream's order. */
  Py_DECREF(call.workspaces);
  return PyErr_Occurred() ? NULL : status ? raise_failure(status) : Py_NewRef(Py_None);
}

bool add_arrays(PyObject *module) {
  static PyMethodDef functions[] = {
      {"describe", describe, METH_VARARGS, NULL},
      {"run", run, METH_VARARGS, NULL},
      {NULL, NULL, 0, NULL},
  };
  if (!pool_prepare()) {
    PyErr_NoMemory();
    return false;
  }
  return !PyModule_AddFunctions(module, functions);
}
