/* Runs a pass on DLPack capsules, for the array API. _native.pyi has the signatures. */
#include "common/module.h"
#include "common/options.h"
#include "common/stack.h"
#include "dlpack/capsule.h"
#include "dlpack/pool.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

/* An option is a field of the pass's description, or else one of tt_options itself. */
static const option *option_of(const tt_pass *pass, const char *name) {
  char path[64];
  snprintf(path, sizeof path, "%s.%s", pass->description ? pass->description->name : "", name);
  const option *field = find_option(path);
  PyErr_Clear();
  return field ? field : find_option(name);
}

/* A bytearray holds the struct. It starts out empty. */
static bool read_packed(PyObject *holder, tt_request *request) {
  const trimtab_rnn_packed initial = TRIMTAB_RNN_PACKED_INIT;
  if (PyByteArray_Size(holder) == 0) {
    if (PyByteArray_Resize(holder, sizeof initial)) {
      return false;
    }
    memcpy(PyByteArray_AsString(holder), &initial, sizeof initial);
  }
  request->options.packed = (void *)PyByteArray_AsString(holder);
  return true;
}

static bool read_options(PyObject *given, tt_request *request) {
  PyObject *key, *object;
  for (Py_ssize_t position = 0; PyDict_Next(given, &position, &key, &object);) {
    const char *name = PyUnicode_AsUTF8AndSize(key, NULL);
    if (name && strcmp(name, "packed") == 0) {
      if (!read_packed(object, request)) {
        return false;
      }
      continue;
    }
    const option *field = name ? option_of(request->pass, name) : NULL;
    value read;
    if (!field || !convert_value(object, field->type, name, &read)) {
      return false;
    }
    if (!set_option(&request->options, field, &read)) {
      PyErr_Format(PyExc_ValueError, "%s: %R is out of range", name, object);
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
      call->request.options.numbers |= UINT64_C(1) << row;
    }
    if (PyErr_Occurred()) {
      break;
    }
  }
  return !PyErr_Occurred();
}

static int read_pass(PyObject *name, void *found) {
  const char *text = PyUnicode_AsUTF8AndSize(name, NULL);
  const tt_pass *pass = *(const tt_pass **)found = text ? tt_find_pass(text) : NULL;
  if (!pass) {
    PyErr_Format(PyExc_KeyError, "%R: is not a pass", name);
  }
  return pass != NULL;
}

static bool read_call(const tt_pass *pass, PyObject *options, PyObject *tensors, array_call *call) {
  tt_begin_request(&call->request, pass);
  return read_options(options, &call->request) && read_tensors(tensors, call);
}

static PyObject *operands(PyObject *Py_UNUSED(module), PyObject *name) {
  const tt_pass *pass;
  PyObject *found = read_pass(name, (void *)&pass) ? PyDict_New() : NULL;
  for (int i = 0; found && i < pass->count; i++) {
    PyObject *is_required = pass->rows[i].use & TT_REQUIRED ? Py_True : Py_False;
    if (pass->rows[i].name && PyDict_SetItemString(found, pass->rows[i].name, is_required)) {
      Py_CLEAR(found);
    }
  }
  return found;
}

/* An axis that runs backwards keeps its place in the order of an output's memory. */
static trimtab_status straighten_inputs(array_call *call) {
  for (int row = 0; row < call->request.pass->count; row++) {
    const tt_argument *input = &call->request.arguments[row];
    TT_TRY(input->tensor ? tt_check_geometry(input->name, input->tensor) : TRIMTAB_OK);
    for (int axis = 0; input->tensor && axis < input->tensor->rank; axis++) {
      call->views[row].strides[axis] = llabs(input->tensor->strides[axis]);
    }
  }
  return TRIMTAB_OK;
}

static PyObject *outline(PyObject *Py_UNUSED(module), PyObject *args) {
  const tt_pass *pass;
  PyObject *options, *tensors;
  const char *name;
  array_call call;
  if (!PyArg_ParseTuple(args, "O&O!O!s", read_pass, &pass, &PyDict_Type, &options, &PyDict_Type,
                        &tensors, &name) ||
      !read_call(pass, options, tensors, &call)) {
    return NULL;
  }
  trimtab_tensor output;
  trimtab_status status = straighten_inputs(&call);
  status = status ? status : tt_describe_output(&call.request, tt_find_row(pass, name), &output);
  return status ? raise_failure(status) : form_of(&output);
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
  const tt_pass *pass;
  PyObject *options, *tensors, *stream;
  int device_type, device_index;
  long long most_threads;
  array_call call;
  if (!PyArg_ParseTuple(args, "O&O!O!(ii)OLO", read_pass, &pass, &PyDict_Type, &options,
                        &PyDict_Type, &tensors, &device_type, &device_index, &stream, &most_threads,
                        &call.allocate)) {
    return NULL;
  }
  int64_t threads = most_threads;
  trimtab_context context = TRIMTAB_CONTEXT_INIT;
  context.device = (trimtab_device){(trimtab_device_type)device_type, device_index};
  context.stream = PyLong_AsVoidPtr(stream);
  context.parallel_for = pool_parallel_for;
  context.pool = &threads;
  call.allocator.allocate = allocate_workspace;
  if (PyErr_Occurred() || !read_call(pass, options, tensors, &call) ||
      !(call.workspaces = PyList_New(0))) {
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
      {"operands", operands, METH_O, NULL},
      {"outline", outline, METH_VARARGS, NULL},
      {"run", run, METH_VARARGS, NULL},
      {NULL, NULL, 0, NULL},
  };
  if (!pool_prepare()) {
    PyErr_NoMemory();
    return false;
  }
  return !PyModule_AddFunctions(module, functions);
}
