/* Runs a pass on DLPack capsules, for the array API. _native.pyi has the signatures. */
#include "../stack.h"
#include "capsule.h"
#include "pool.h"
#include "request.h"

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
  array_pass *chosen;
  const trimtab_context *context;
  const request *r;
  size_t *workspace_bytes;
  trimtab_status status;
} array_call;

static void make_call(void *state) {
  array_call *call = state;
  call->status = call->chosen(call->context, call->r, call->workspace_bytes);
}

static trimtab_status status_of(array_call call) {
  with_enough_stack(make_call, &call);
  return call.status;
}

static PyObject *run_request(array_pass *chosen, const request *r, trimtab_context *context,
                             PyObject *allocate) {
  size_t bytes = 0;
  trimtab_status status = status_of((array_call){chosen, context, r, &bytes, TRIMTAB_OK});
  if (status) {
    return raise_failure(status);
  }
  PyObject *workspace = NULL;
  if (bytes) {
    trimtab_tensor view;
    workspace = PyObject_CallFunction(allocate, "n", (Py_ssize_t)bytes);
    if (!workspace || !view_capsule(workspace, "workspace", &view)) {
      Py_XDECREF(workspace);
      return NULL;
    }
    context->workspace = view.data;
    context->workspace_bytes = bytes;
  }
  PyThreadState *thread = PyEval_SaveThread();
  status = status_of((array_call){chosen, context, r, NULL, TRIMTAB_OK});
  PyEval_RestoreThread(thread);
  /* A kernel may still be running, but the allocator reuses memory in the stream's order. */
  Py_XDECREF(workspace);
  return status ? raise_failure(status) : Py_NewRef(Py_None);
}

static PyObject *run(PyObject *Py_UNUSED(module), PyObject *args) {
  const char *name;
  PyObject *options, *tensors, *stream, *allocate;
  int device_type, device_index;
  long long most_threads;
  if (!PyArg_ParseTuple(args, "sO!O!(ii)OLO", &name, &PyTuple_Type, &options, &PyDict_Type,
                        &tensors, &device_type, &device_index, &stream, &most_threads, &allocate)) {
    return NULL;
  }
  array_pass *chosen = find_pass(name);
  if (!chosen) {
    return PyErr_Format(PyExc_KeyError, "%s: is not a pass", name);
  }
  int64_t threads = most_threads;
  trimtab_context context = TRIMTAB_CONTEXT_INIT;
  context.device = (trimtab_device){(trimtab_device_type)device_type, device_index};
  context.stream = PyLong_AsVoidPtr(stream);
  context.parallel_for = pool_parallel_for;
  context.pool = &threads;
  request r;
  if (PyErr_Occurred() || !read_request(options, tensors, &r)) {
    return NULL;
  }
  return run_request(chosen, &r, &context, allocate);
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
  return !PyModule_AddFunctions(module, functions) && ADD_CONSTANT(module, GRU_PYTORCH) &&
         ADD_CONSTANT(module, GRU_ONNX) && ADD_CONSTANT(module, GRU_KERAS) &&
         ADD_CONSTANT(module, GRU_PADDLE);
}
