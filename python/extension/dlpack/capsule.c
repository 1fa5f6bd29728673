#include "dlpack/capsule.h"

#include "common/dtype.h"
#include "common/options.h"

/* NULL for a capsule from before DLPack 1. */
static const DLManagedTensorVersioned *versioned_in(PyObject *capsule) {
  const char *const label = "dltensor_versioned";
  return PyCapsule_IsValid(capsule, label) ? PyCapsule_GetPointer(capsule, label) : NULL;
}

static const DLTensor *tensor_in(PyObject *capsule, const char *name) {
  const DLManagedTensorVersioned *versioned = versioned_in(capsule);
  if (versioned && versioned->version.major == DLPACK_MAJOR_VERSION) {
    return &versioned->dl_tensor;
  }
  if (PyCapsule_IsValid(capsule, "dltensor")) {
    return &((const DLManagedTensor *)PyCapsule_GetPointer(capsule, "dltensor"))->dl_tensor;
  }
  PyErr_Format(PyExc_BufferError, "%s: __dlpack__ gave %R, not a capsule of DLPack %d or earlier",
               name, capsule, DLPACK_MAJOR_VERSION);
  return NULL;
}

bool view_capsule(PyObject *capsule, const char *name, trimtab_tensor *view) {
  const DLTensor *tensor = tensor_in(capsule, name);
  if (!tensor) {
    return false;
  }
  trimtab_dtype dtype;
  if (tensor->dtype.lanes != 1 || !translate_dtype(tensor->dtype, &dtype)) {
    PyErr_Format(PyExc_NotImplementedError,
                 "%s: its dtype is not float64, float32, float16, bfloat16, int64, int32, int8 or "
                 "bool",
                 name);
    return false;
  }
  if (tensor->ndim > TRIMTAB_MAX_RANK) {
    PyErr_Format(PyExc_NotImplementedError, "%s: has rank %d, above %d", name, tensor->ndim,
                 TRIMTAB_MAX_RANK);
    return false;
  }
  char *data = tensor->data ? (char *)tensor->data + tensor->byte_offset : NULL;
  *view = trimtab_dense(data, dtype, tensor->ndim, tensor->shape);
  for (int32_t axis = 0; tensor->strides && axis < view->rank; axis++) {
    view->strides[axis] = tensor->strides[axis];
  }
  const DLDeviceType place = tensor->device.device_type;
  if (place == kDLCUDA || place == kDLCUDAManaged) {
    view->device = (trimtab_device){TRIMTAB_CUDA, tensor->device.device_id};
  }
  return true;
}

PyObject *form_of(const trimtab_tensor *view) {
  PyObject *shape = tuple_of_integers(view->rank, view->shape);
  PyObject *strides = shape ? tuple_of_integers(view->rank, view->strides) : NULL;
  return Py_BuildValue("NsN", shape, tt_dtype_name(view->dtype), strides);
}

PyObject *describe(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *capsule;
  const char *name;
  trimtab_tensor view;
  if (!PyArg_ParseTuple(args, "Os", &capsule, &name) || !view_capsule(capsule, name, &view)) {
    return NULL;
  }
  const DLManagedTensorVersioned *versioned = versioned_in(capsule);
  /* What is written to a copy would never reach the array. */
  const uint64_t barriers = DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED;
  PyObject *is_writable = !versioned ? Py_None : versioned->flags & barriers ? Py_False : Py_True;
  return Py_BuildValue("NKO", form_of(&view), (unsigned long long)(uintptr_t)view.data,
                       is_writable);
}
