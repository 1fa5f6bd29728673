/* A tape as Python sees it: the stable host's autograd function, and what the composed and
 * higher-order passes read. _native.pyi has the signatures. */
#include "common/module.h"
#include "torch/family.h"
#include "torch/stable.h"

#include <string.h>

static PyObject *tape_name, *to_save_name, *materialize_name;

static PyObject *or_none(handle tensor) { return tensor ? tensor : Py_None; }

static PyObject *pack(const handle *tensors, int count) {
  PyObject *tuple = PyTuple_New(count);
  for (int i = 0; tuple && i < count; i++) {
    PyTuple_SetItem(tuple, i, Py_NewRef(or_none(tensors[i])));
  }
  return tuple;
}

bool record_in_python(const recording *made) {
  PyObject *arguments = pack(made->input, made->tape.inputs);
  PyObject *tail = Py_BuildValue("((NNy#))", pack(made->output, made->outputs),
                                 pack(made->saved, made->saved_count), &made->tape,
                                 (Py_ssize_t)sizeof made->tape);
  PyObject *all = arguments && tail ? PySequence_Concat(arguments, tail) : NULL;
  PyObject *outputs = all ? PyObject_CallObject(families[made->tape.family].apply, all) : NULL;
  Py_XDECREF(arguments);
  Py_XDECREF(tail);
  Py_XDECREF(all);
  Py_XDECREF(outputs);
  return outputs != NULL;
}

static PyObject *save(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
  PyObject *outputs, *saved, *recorded;
  return count > 1 &&
                 PyArg_UnpackTuple(args[count - 1], "save", 3, 3, &outputs, &saved, &recorded) &&
                 !PyObject_SetAttr(args[0], to_save_name, saved) &&
                 !PyObject_SetAttr(args[0], tape_name, recorded) &&
                 !PyObject_SetAttr(args[0], materialize_name, Py_False)
             ? Py_NewRef(outputs)
             : NULL;
}

static bool read_tape(PyObject *bytes, tape *read) {
  if (PyBytes_Size(bytes) != sizeof *read) {
    PyErr_SetString(PyExc_TypeError, "tape: is not one");
    return false;
  }
  memcpy(read, PyBytes_AsString(bytes), sizeof *read);
  return true;
}

static bool unpack(PyObject *tuple, handle *tensors) {
  bool is_plain = true;
  for (Py_ssize_t i = 0; i < MOST_RECORDED; i++) {
    PyObject *item = i < PyTuple_Size(tuple) ? PyTuple_GetItem(tuple, i) : Py_None;
    tensors[i] = stable_host.borrow(item);
    is_plain &= tensors[i] || item == Py_None;
  }
  return is_plain;
}

static PyObject *backward(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
  enum { TAPE, WANTED, SAVED, ARRIVED, COUNT };
  tape recorded;
  handle saved[MOST_RECORDED], arrived[MOST_RECORDED], gradients[MOST_RECORDED + 1] = {NULL};
  if (count != COUNT || !read_tape(args[TAPE], &recorded) || !unpack(args[SAVED], saved) ||
      !unpack(args[ARRIVED], arrived)) {
    return decline();
  }
  unsigned wanted = 0;
  for (int i = 0; i < recorded.inputs; i++) {
    wanted |= PyTuple_GetItem(args[WANTED], i) == Py_True ? bit(i) : 0;
  }
  return derive(&stable_host, &recorded, wanted, saved, arrived, gradients) == DONE
             ? tuple_of_tensors(&stable_host, gradients, recorded.inputs + 1)
             : decline();
}

static PyObject *recall_input(const tape *recorded, int row) {
  const trimtab_tensor *layout = &recorded->layouts[row];
  const value *number = &recorded->numbers[row];
  if (!(recorded->given & bit(row))) {
    Py_RETURN_NONE;
  }
  const value_type type = recorded->kept & bit(row) ? number->type : ODD;
  return Py_BuildValue("(NN)N", tuple_of_integers(layout->rank, layout->shape),
                       tuple_of_integers(layout->rank, layout->strides),
                       type == WHOLE      ? PyLong_FromLongLong(number->whole)
                       : type == FRACTION ? PyFloat_FromDouble(number->fraction)
                                          : Py_NewRef(Py_None));
}

static PyObject *recall_forms(const tape *recorded) {
  PyObject *forms = PyTuple_New(recorded->inputs);
  for (int i = 0; forms && i < recorded->inputs; i++) {
    const trimtab_tensor *layout = &recorded->layouts[i];
    PyObject *form = Py_BuildValue("Ni", tuple_of_integers(layout->rank, layout->shape),
                                   recorded->given & bit(i) ? (int)layout->dtype : -1);
    if (!form || PyTuple_SetItem(forms, i, form)) {
      Py_CLEAR(forms);
    }
  }
  return forms;
}

static PyObject *recall(PyObject *Py_UNUSED(module), PyObject *bytes) {
  tape recorded;
  PyObject *options = read_tape(bytes, &recorded) ? PyList_New(0) : NULL;
  if (!options) {
    return NULL;
  }
  const family *f = &families[recorded.family];
  for (int i = 0; i < f->operator->count && !PyErr_Occurred(); i++) {
    const parameter *p = &f->operator->parameters[i];
    PyObject *item = p->field ? get_option(options_of(&recorded), p->field) : NULL;
    if (item) {
      PyList_Append(options, item);
      Py_DECREF(item);
    }
  }
  PyObject *tuple = PyErr_Occurred() ? NULL : PyList_AsTuple(options);
  Py_DECREF(options);
  return Py_BuildValue("sNN(NN)", f->name, tuple, recall_forms(&recorded),
                       recall_input(&recorded, 0), recall_input(&recorded, 1));
}

static PyObject *attach_function(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *capsule, *apply;
  const kernel *k = PyArg_ParseTuple(args, "OO", &capsule, &apply)
                        ? PyCapsule_GetPointer(capsule, "kernel")
                        : NULL;
  for (family *f = families; k && f < families + FAMILIES; f++) {
    if (f == k->family) {
      f->operator= k, f->apply = Py_NewRef(apply);
    }
  }
  return k ? PyUnicode_FromString(k->family->name) : NULL;
}

bool add_tapes(PyObject *module) {
  static PyMethodDef functions[] = {
      {"attach_function", attach_function, METH_VARARGS, NULL},
      FAST_FUNCTION(save),
      FAST_FUNCTION(backward),
      {"recall", recall, METH_O, NULL},
      {NULL, NULL, 0, NULL},
  };
  link_families();
  tape_name = PyUnicode_InternFromString("tape");
  to_save_name = PyUnicode_InternFromString("to_save");
  materialize_name = PyUnicode_InternFromString("materialize_grads");
  return tape_name && to_save_name && materialize_name && !PyModule_AddFunctions(module, functions);
}
