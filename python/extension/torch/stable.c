#include "torch/stable.h"

#include "common/dtype.h"
#include "common/module.h"
#include "common/stack.h"

#include <pthread.h>

/* torch_parallel_for, of PyTorch's stable C ABI. It fails only if the task throws. */
typedef int32_t (*torch_parallel_for)(int64_t begin, int64_t end, int64_t grain, trimtab_task task,
                                      void *task_state);

/* `Lent` in trimtab/torch/_host.py describes these. */
/* clang-format off */
#define EACH_LENT(X)                                                                               \
  X(tensor) X(parameter) X(dtypes) X(is_neg) X(storage_offset) X(requires_grad) X(resolve)         \
  X(empty) X(empty_on_cpu) X(empty_on_gpu) X(current_gpu)                                          \
  X(is_grad_enabled) X(is_unwatched) X(is_profiling) X(open_range)
/* clang-format on */
#define DECLARE(name) PyObject *name;

static struct {
  EACH_LENT(DECLARE)
  const DLPackExchangeAPI *exchange;
  torch_parallel_for parallel_for;
  bool is_forked;
} lent;

const host *eager_host = &stable_host;

static void note_fork(void) { lent.is_forked = true; }

static PyObject *attach(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *given, *capsule;
  unsigned long long parallel_for;
  if (!PyArg_ParseTuple(args, "OOK", &given, &capsule, &parallel_for)) {
    return NULL;
  }
#define TAKE(name)                                                                                 \
  if (!(lent.name = PyObject_GetAttrString(given, #name))) {                                       \
    return NULL;                                                                                   \
  }
  EACH_LENT(TAKE)
  const DLPackExchangeAPI *exchange = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
  if (!exchange) {
    return NULL;
  }
  if (exchange->header.version.major != DLPACK_MAJOR_VERSION) {
    return PyErr_Format(PyExc_ImportError, "this PyTorch speaks DLPack %u, and trimtab DLPack %d",
                        exchange->header.version.major, DLPACK_MAJOR_VERSION);
  }
  if (pthread_atfork(NULL, NULL, note_fork) != 0) {
    return PyErr_NoMemory();
  }
  lent.exchange = exchange;
  lent.parallel_for = (torch_parallel_for)parallel_for; // NOLINT(performance-no-int-to-ptr)
  Py_RETURN_NONE;
}

static PyObject *attach_host(PyObject *Py_UNUSED(module), PyObject *capsule) {
  const host *given = PyCapsule_GetPointer(capsule, "host");
  eager_host = given ? given : eager_host;
  return given ? Py_NewRef(Py_None) : NULL;
}

bool add_stable_host(PyObject *module) {
  static PyMethodDef functions[] = {
      {"attach", attach, METH_VARARGS, NULL},
      {"attach_host", attach_host, METH_O, NULL},
      {NULL, NULL, 0, NULL},
  };
  return !PyModule_AddFunctions(module, functions);
}

PyObject *decline(void) {
  if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) {
    return NULL;
  }
  PyErr_Clear();
  Py_RETURN_NONE;
}

/* Takes over the reference. */
static bool is_true(PyObject *answer) {
  Py_XDECREF(answer);
  return answer == Py_True;
}

/* ---- Tensors ---- */

/* False for a lazily negated tensor. False too for a fake, zero or wrapper tensor, which has no
 * memory: its address is then NULL plus the view's offset. */
static bool memory_holds_values(PyObject *tensor, const DLTensor *exported) {
  if (is_true(PyObject_CallFunctionObjArgs(lent.is_neg, tensor, NULL)) || PyErr_Occurred()) {
    return false;
  }
  PyObject *offset = PyObject_CallFunctionObjArgs(lent.storage_offset, tensor, NULL);
  const size_t offset_bytes = offset ? PyLong_AsSize_t(offset) * (exported->dtype.bits / 8) : 0;
  Py_XDECREF(offset);
  return !PyErr_Occurred() && (uintptr_t)exported->data + exported->byte_offset != offset_bytes;
}

static bool describe(const DLTensor *exported, trimtab_tensor *view) {
  const bool is_cuda = exported->device.device_type == kDLCUDA;
  *view = (trimtab_tensor){
      .size = sizeof *view,
      .device = {is_cuda ? TRIMTAB_CUDA : TRIMTAB_CPU, is_cuda ? exported->device.device_id : 0},
      .rank = exported->ndim,
  };
  if (!(is_cuda || exported->device.device_type == kDLCPU) || view->rank > TRIMTAB_MAX_RANK ||
      !translate_dtype(exported->dtype, &view->dtype)) {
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

static bool view(handle tensor, trimtab_tensor *described) {
  DLTensor exported;
  return !PyErr_Occurred() && !lent.exchange->dltensor_from_py_object_no_sync(tensor, &exported) &&
         describe(&exported, described) &&
         (!described->data || memory_holds_values(tensor, &exported));
}

PyObject *resolve_tensor(PyObject *argument, const char *name, bool is_written,
                         bool takes_any_dtype) {
  return PyObject_CallFunction(lent.resolve, "OsOO", argument, name,
                               is_written ? Py_True : Py_False,
                               takes_any_dtype ? Py_True : Py_False);
}

bool is_tensor(PyObject *object) { return PyObject_TypeCheck(object, (PyTypeObject *)lent.tensor); }

PyObject *dtype_in_python(trimtab_dtype dtype) { return PyTuple_GetItem(lent.dtypes, dtype); }

/* One that skips the dispatcher, and so takes half the time; or None. */
static PyObject *direct_allocator(trimtab_device device) {
  if (device.type == TRIMTAB_CPU) {
    return lent.empty_on_cpu;
  }
  PyObject *current = lent.current_gpu == Py_None ? NULL : PyObject_CallNoArgs(lent.current_gpu);
  const bool is_current = current && PyLong_AsLong(current) == device.index;
  Py_XDECREF(current);
  return is_current ? lent.empty_on_gpu : Py_None;
}

/* A workspace is asked for during a launch. */
static handle empty(trimtab_tensor *wanted) {
  const PyGILState_STATE lock = PyGILState_Ensure();
  PyObject *direct = direct_allocator(wanted->device), *dtype = dtype_in_python(wanted->dtype);
  PyObject *shape = PyErr_Occurred() ? NULL : tuple_of_integers(wanted->rank, wanted->shape);
  PyObject *strides = shape ? tuple_of_integers(wanted->rank, wanted->strides) : NULL;
  const int gpu = wanted->device.type == TRIMTAB_CUDA ? wanted->device.index : -1;
  PyObject *tensor = !strides ? NULL
                     : direct == Py_None
                         ? PyObject_CallFunction(lent.empty, "OOOi", shape, strides, dtype, gpu)
                         : PyObject_CallFunctionObjArgs(direct, shape, strides, dtype, NULL);
  Py_XDECREF(shape);
  Py_XDECREF(strides);
  DLTensor exported;
  if (tensor && lent.exchange->dltensor_from_py_object_no_sync(tensor, &exported)) {
    Py_CLEAR(tensor);
  }
  wanted->data = tensor ? exported.data : NULL;
  PyGILState_Release(lock);
  return tensor;
}

static handle retain(handle tensor) { return Py_NewRef(tensor); }
static void release(handle tensor) { Py_DECREF(tensor); }
static PyObject *to_python(handle tensor) { return Py_NewRef(tensor); }

static handle borrow(PyObject *object) {
  const PyObject *type = (PyObject *)Py_TYPE(object);
  return type == lent.tensor || type == lent.parameter ? object : NULL;
}

static handle detach(handle tensor) { return PyObject_CallMethod(tensor, "detach", NULL); }

static handle divide(handle tensor, int64_t divisor) {
  return PyObject_CallMethod(tensor, "div", "L", (long long)divisor);
}

static handle restride(handle tensor, const trimtab_tensor *wanted) {
  return PyObject_CallMethod(tensor, "as_strided", "NN",
                             tuple_of_integers(wanted->rank, wanted->shape),
                             tuple_of_integers(wanted->rank, wanted->strides));
}

static bool increment(handle counter) {
  PyObject *same = PyObject_CallMethod(counter, "add_", "i", 1);
  Py_XDECREF(same);
  return same != NULL;
}

static bool is_recorded(handle tensor) {
  return is_true(PyObject_GetAttr(tensor, lent.requires_grad)) &&
         is_true(PyObject_CallNoArgs(lent.is_grad_enabled));
}

static bool is_watched(void) { return !is_true(PyObject_CallNoArgs(lent.is_unwatched)); }
static void raise_nothing(void) {}

PyObject *tuple_of_tensors(const host *lender, const handle *tensors, int count) {
  PyObject *tuple = PyTuple_New(count);
  for (int i = 0; i < count; i++) {
    PyObject *item = !tuple       ? NULL
                     : tensors[i] ? lender->to_python(tensors[i])
                                  : Py_NewRef(Py_None);
    if (!item || PyTuple_SetItem(tuple, i, item)) {
      Py_CLEAR(tuple);
    }
    if (tensors[i]) {
      lender->release(tensors[i]);
    }
  }
  return tuple;
}

/* ---- Where a call runs ---- */

static void run_on_torch_threads(void *Py_UNUSED(pool), int64_t count, trimtab_task task,
                                 void *task_state) {
  /* A child has none of its parent's threads, and OpenMP would wait for them for ever. */
  if (lent.is_forked) {
    task(0, count, task_state);
  } else {
    (void)lent.parallel_for(0, count, 1, run_with_enough_stack, &(bound_task){task, task_state});
  }
}

bool schedule(trimtab_context *context) {
  if (context->device.type == TRIMTAB_CUDA) {
    return !lent.exchange->current_work_stream(kDLCUDA, context->device.index, &context->stream);
  }
  context->parallel_for = run_on_torch_threads;
  return true;
}

static void launch(const char *name, void (*work)(void *), void *state) {
  PyObject *close_range = is_true(PyObject_CallNoArgs(lent.is_profiling))
                              ? PyObject_CallFunction(lent.open_range, "s", name)
                              : NULL;
  PyThreadState *thread = PyEval_SaveThread();
  work(state);
  PyEval_RestoreThread(thread);
  if (close_range) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    Py_XDECREF(PyObject_CallFunctionObjArgs(close_range, Py_None, Py_None, Py_None, NULL));
    Py_DECREF(close_range);
    PyErr_Restore(type, error, traceback);
  }
}

const host stable_host = {
    view,        empty,     retain,           release,    detach, divide,    restride,     launch,
    is_recorded, increment, record_in_python, is_watched, borrow, to_python, raise_nothing};
