#include "host.h"

#include "dtype.h"
#include "stack.h"

#include <pthread.h>

/* torch_parallel_for, of PyTorch's stable C ABI. It fails only if the task throws. */
typedef int32_t (*torch_parallel_for)(int64_t begin, int64_t end, int64_t grain, trimtab_task task,
                                      void *task_state);

static struct {
  const DLPackExchangeAPI *exchange;
  torch_parallel_for parallel_for;
  PyObject *is_neg, *storage_offset; /* methods of torch.Tensor */
  PyObject *resolve, *allocate;
  PyObject *profiler, *is_profiling_name, *range_type;
  bool is_forked;
} host;

static void note_fork(void) { host.is_forked = true; }

PyObject *host_attach(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *tensor_type, *resolve, *allocate;
  unsigned long long parallel_for;
  if (!PyArg_ParseTuple(args, "OKOO", &tensor_type, &parallel_for, &resolve, &allocate)) {
    return NULL;
  }
  PyObject *capsule = PyObject_GetAttrString(tensor_type, "__dlpack_c_exchange_api__");
  if (!capsule) {
    return NULL;
  }
  const DLPackExchangeAPI *exchange = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
  Py_DECREF(capsule);
  if (!exchange) {
    return NULL;
  }
  if (exchange->header.version.major != DLPACK_MAJOR_VERSION) {
    return PyErr_Format(PyExc_ImportError, "this PyTorch speaks DLPack %u, and trimtab DLPack %d",
                        exchange->header.version.major, DLPACK_MAJOR_VERSION);
  }
  host.is_neg = PyObject_GetAttrString(tensor_type, "is_neg");
  host.storage_offset = host.is_neg ? PyObject_GetAttrString(tensor_type, "storage_offset") : NULL;
  if (!host.storage_offset) {
    return NULL;
  }
  if (pthread_atfork(NULL, NULL, note_fork)) {
    return PyErr_NoMemory();
  }
  // NOLINTNEXTLINE(performance-no-int-to-ptr): ctypes gives the function's address as a number
  host.parallel_for = (torch_parallel_for)(uintptr_t)parallel_for;
  host.resolve = Py_NewRef(resolve);
  host.allocate = Py_NewRef(allocate);
  host.exchange = exchange;
  Py_RETURN_NONE;
}

/* ---- Tensors ---- */

/* DLPack succeeds for a lazily negated tensor, and for a zero, fake or wrapper tensor, which has no
 * memory: its address is then NULL plus the view's offset. */
static bool memory_holds_values(PyObject *tensor, const DLTensor *exported) {
  PyObject *is_neg = PyObject_CallFunctionObjArgs(host.is_neg, tensor, NULL);
  const bool is_plain = is_neg == Py_False;
  Py_XDECREF(is_neg);
  PyObject *offset =
      is_plain ? PyObject_CallFunctionObjArgs(host.storage_offset, tensor, NULL) : NULL;
  if (!offset) {
    return false;
  }
  const size_t offset_bytes = PyLong_AsSize_t(offset) * (exported->dtype.bits / 8);
  Py_DECREF(offset);
  return !PyErr_Occurred() && (uintptr_t)exported->data + exported->byte_offset != offset_bytes;
}

static bool describe(const DLTensor *exported, bool takes_any_dtype, trimtab_tensor *view) {
  const bool is_cuda = exported->device.device_type == kDLCUDA;
  *view = (trimtab_tensor){
      .size = sizeof *view,
      .device = {is_cuda ? TRIMTAB_CUDA : TRIMTAB_CPU, exported->device.device_id},
      .rank = exported->ndim,
  };
  if (!(is_cuda || exported->device.device_type == kDLCPU) || view->rank > TRIMTAB_MAX_RANK ||
      !translate_dtype(exported->dtype, takes_any_dtype, &view->dtype)) {
    return false;
  }
  bool is_empty = false;
  for (int32_t axis = 0; axis < view->rank; axis++) {
    view->shape[axis] = exported->shape[axis];
    view->strides[axis] = exported->strides[axis];
    is_empty |= view->shape[axis] == 0;
  }
  view->data = is_empty || !exported->data ? NULL : (char *)exported->data + exported->byte_offset;
  return is_empty || (view->data && (uintptr_t)view->data % (exported->dtype.bits / 8) == 0);
}

bool host_view_as_it_is(PyObject *tensor, bool takes_any_dtype, trimtab_tensor *view) {
  DLTensor exported;
  return host.exchange && !host.exchange->dltensor_from_py_object_no_sync(tensor, &exported) &&
         describe(&exported, takes_any_dtype, view) &&
         (!view->data || memory_holds_values(tensor, &exported));
}

PyObject *host_view(PyObject *tensor, const char *name, bool is_written, bool takes_any_dtype,
                    trimtab_tensor *view) {
  if (!host.exchange) {
    return PyErr_Format(PyExc_RuntimeError, "import trimtab.torch first");
  }
  if (host_view_as_it_is(tensor, takes_any_dtype, view)) {
    return Py_NewRef(tensor);
  }
  if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) {
    return NULL;
  }
  PyErr_Clear(); /* `resolve` gives a better reason, with the argument's name */
  PyObject *copy =
      PyObject_CallFunction(host.resolve, "OsOO", tensor, name, is_written ? Py_True : Py_False,
                            takes_any_dtype ? Py_True : Py_False);
  if (!copy || host_view_as_it_is(copy, takes_any_dtype, view)) {
    return copy;
  }
  Py_DECREF(copy);
  PyErr_Clear();
  return PyErr_Format(PyExc_NotImplementedError, "%s: the tensor has no memory of its own", name);
}

bool host_data(PyObject *tensor, void **data) {
  DLTensor exported;
  if (host.exchange->dltensor_from_py_object_no_sync(tensor, &exported)) {
    return false;
  }
  *data = (char *)exported.data + exported.byte_offset;
  return true;
}

/* ---- Where a call runs ---- */

static void run_on_torch_threads(void *Py_UNUSED(pool), int64_t count, trimtab_task task,
                                 void *task_state) {
  /* A child has none of its parent's threads, and OpenMP would wait for them for ever. */
  if (host.is_forked) {
    task(0, count, task_state);
  } else {
    (void)host.parallel_for(0, count, 1, run_with_enough_stack, &(bound_task){task, task_state});
  }
}

bool host_schedule(trimtab_context *context) {
  if (context->device.type == TRIMTAB_CUDA) {
    return !host.exchange->current_work_stream(kDLCUDA, context->device.index, &context->stream);
  }
  context->parallel_for = run_on_torch_threads;
  return true;
}

PyObject *host_workspace(PyObject *beside, trimtab_context *context) {
  PyObject *buffer =
      PyObject_CallFunction(host.allocate, "On", beside, (Py_ssize_t)context->workspace_bytes);
  if (buffer && !host_data(buffer, &context->workspace)) {
    Py_CLEAR(buffer);
  }
  return buffer;
}

/* ---- The profiler ---- */

PyObject *host_attach_profiler(PyObject *Py_UNUSED(module), PyObject *args) {
  if (!PyArg_ParseTuple(args, "OUO", &host.profiler, &host.is_profiling_name, &host.range_type)) {
    return NULL;
  }
  Py_INCREF(args); /* keeps them all alive */
  Py_RETURN_NONE;
}

PyObject *host_open_range(const char *name) {
  PyObject *is_profiling = PyObject_GetAttr(host.profiler, host.is_profiling_name);
  Py_XDECREF(is_profiling);
  if (is_profiling != Py_True) {
    return is_profiling ? Py_NewRef(Py_None) : NULL;
  }
  PyObject *range = PyObject_CallFunction(host.range_type, "s", name);
  PyObject *entered = range ? PyObject_CallMethod(range, "__enter__", NULL) : NULL;
  if (!entered) {
    Py_CLEAR(range);
  }
  Py_XDECREF(entered);
  return range;
}

void host_close_range(PyObject *range) {
  if (range && range != Py_None) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    Py_XDECREF(PyObject_CallMethod(range, "__exit__", "OOO", Py_None, Py_None, Py_None));
    PyErr_Restore(type, error, traceback);
  }
  Py_XDECREF(range);
}
