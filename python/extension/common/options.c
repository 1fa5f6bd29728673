#include "common/options.h"

#include <string.h>

static void read_scalar(PyObject *object, value *read) {
  int overflow = 0;
  if (PyLong_CheckExact(object) || PyBool_Check(object)) {
    read->whole = PyLong_AsLongLongAndOverflow(object, &overflow);
    read->type = overflow ? ODD : PyBool_Check(object) ? FLAG : WHOLE;
  } else if (PyFloat_CheckExact(object)) {
    read->fraction = PyFloat_AsDouble(object);
    read->type = FRACTION;
  } else {
    read->type = object == Py_None ? NOTHING : ODD;
  }
}

void read_value(PyObject *object, value *read) {
  read_scalar(object, read);
  if (read->type != ODD) {
    return;
  }
  const bool is_tuple = PyTuple_Check(object);
  const Py_ssize_t count = is_tuple               ? PyTuple_Size(object)
                           : PyList_Check(object) ? PyList_Size(object)
                                                  : -1;
  if (count < 0 || count > TRIMTAB_MAX_RANK) {
    return;
  }
  value item = {.type = WHOLE};
  for (Py_ssize_t i = 0; i < count; i++) {
    const value_type before = item.type;
    read_scalar(is_tuple ? PyTuple_GetItem(object, i) : PyList_GetItem(object, i), &item);
    if ((item.type != WHOLE && item.type != FLAG) || (i > 0 && item.type != before)) {
      return;
    }
    read->items[i] = item.whole;
  }
  read->type = item.type == FLAG ? FLAGS : WHOLES;
  read->count = (int32_t)count;
}

static void convert_items(PyObject *object, const char *name, value *read) {
  const Py_ssize_t count = PySequence_Size(object);
  if (count > TRIMTAB_MAX_RANK) {
    PyErr_Format(PyExc_NotImplementedError, "%s: has rank %zd, above %d", name, count,
                 TRIMTAB_MAX_RANK);
  }
  for (read->count = 0; read->count < count && !PyErr_Occurred(); read->count++) {
    PyObject *item = PySequence_GetItem(object, read->count);
    read->items[read->count] = !item                 ? 0
                               : read->type == FLAGS ? PyObject_IsTrue(item)
                                                     : PyLong_AsLongLong(item);
    Py_XDECREF(item);
  }
}

bool convert_value(PyObject *object, value_type type, const char *name, value *read) {
  read->type = type;
  if (type == FLAG) {
    read->whole = PyObject_IsTrue(object);
  } else if (type == WHOLE) {
    read->whole = PyLong_AsLongLong(object);
  } else if (type == FRACTION) {
    read->fraction = PyFloat_AsDouble(object);
  } else {
    convert_items(object, name, read);
  }
  if (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_TypeError)) {
    PyErr_Clear();
    PyErr_Format(PyExc_TypeError, "%s: expected %s, got %R", name,
                 type == FRACTION ? "a number"
                 : type == WHOLE  ? "an integer"
                                  : "integers",
                 object);
  }
  return !PyErr_Occurred();
}

PyObject *tuple_of_integers(int32_t count, const int64_t *items) {
  PyObject *tuple = PyTuple_New(count);
  for (int32_t i = 0; tuple && i < count; i++) {
    PyObject *item = PyLong_FromLongLong(items[i]);
    if (!item || PyTuple_SetItem(tuple, i, item)) {
      Py_CLEAR(tuple);
    }
  }
  return tuple;
}

trimtab_tensor view_number(value *number) {
  const trimtab_dtype dtype = number->type == FRACTION ? TRIMTAB_FLOAT64 : TRIMTAB_INT64;
  return trimtab_dense(&number->whole, dtype, 0, NULL);
}

/* An enum is read as the int32_t of its size. */
#define FIELD(path) (((tt_options *)NULL)->path)
#define OPTION(path)                                                                               \
  {                                                                                                \
#path, offsetof(tt_options, path), sizeof FIELD(path),                                         \
        _Generic(FIELD(path), bool: FLAG, double: FRACTION, int32_t *: WHOLES, default: WHOLE)   \
  }

static const option OPTIONS[] = {
    OPTION(norm.kind),
    OPTION(norm.axis),
    OPTION(norm.groups),
    OPTION(norm.activation),
    OPTION(norm.use_running_statistics),
    OPTION(norm.biased_running_variance),
    OPTION(norm.epsilon),
    OPTION(norm.momentum),
    OPTION(norm.negative_slope),
    OPTION(norm.only_axis),
    OPTION(pointwise.activation),
    OPTION(pointwise.negative_slope),
    OPTION(binary.kind),
    OPTION(binary.use_axis),
    OPTION(binary.axis),
    OPTION(reduction.kind),
    OPTION(reduction.axes),
    OPTION(reduction.ties_get_all),
    OPTION(reduction.alpha),
    OPTION(reduction.correction),
    OPTION(rnn.cell),
    OPTION(rnn.layout),
    OPTION(rnn.gate_activation),
    OPTION(rnn.candidate_activation),
    OPTION(rnn.output_activation),
    OPTION(rnn.reset_after),
    OPTION(rnn.update_selects_candidate),
    OPTION(rnn.reverse),
    OPTION(rnn.batch_major),
    OPTION(rnn.allow_tf32),
    OPTION(rnn.clip),
    OPTION(channels),
    OPTION(longest),
    OPTION(input_scale),
    OPTION(output_scale),
    OPTION(scale),
    OPTION(y_dtype),
    OPTION(keeps_axes),
    OPTION(is_row_major),
};

const option *find_option(const char *path) {
  for (const option *each = OPTIONS; each < OPTIONS + sizeof OPTIONS / sizeof *OPTIONS; each++) {
    if (strcmp(path, each->path) == 0) {
      return each;
    }
  }
  PyErr_Format(PyExc_KeyError, "%s: is not an option", path);
  return NULL;
}

const char *option_name(const option *field) {
  const char *dot = strchr(field->path, '.');
  return dot ? dot + 1 : field->path;
}

static bool narrow(int64_t wide, int32_t *to) {
  *to = (int32_t)wide;
  return *to == wide;
}

bool set_option(tt_options *options, const option *field, const value *given) {
  void *to = (char *)options + field->offset;
  if (given->type != field->type && !(given->type == WHOLE && field->type == FRACTION)) {
    return false;
  }
  bool fits = true;
  if (field->type == FLAG) {
    *(bool *)to = given->whole;
  } else if (field->type == FRACTION) {
    *(double *)to = given->type == WHOLE ? (double)given->whole : given->fraction;
  } else if (field->type == WHOLES) {
    options->reduction.axis_count = given->count;
    for (int32_t i = 0; i < given->count; i++) {
      fits &= narrow(given->items[i], (int32_t *)to + i);
    }
  } else if (field->bytes == sizeof(int32_t)) {
    fits = narrow(given->whole, to);
  } else {
    *(int64_t *)to = given->whole;
  }
  return fits;
}

PyObject *get_option(const tt_options *options, const option *field) {
  const void *from = (const char *)options + field->offset;
  if (field->type == WHOLES) {
    int64_t items[TRIMTAB_MAX_RANK];
    const int32_t count = (int32_t)tt_max(options->reduction.axis_count, 0);
    for (int32_t i = 0; i < count; i++) {
      items[i] = ((const int32_t *)from)[i];
    }
    return tuple_of_integers(count, items);
  }
  return field->type == FLAG               ? PyBool_FromLong(*(const bool *)from)
         : field->type == FRACTION         ? PyFloat_FromDouble(*(const double *)from)
         : field->bytes == sizeof(int32_t) ? PyLong_FromLong(*(const int32_t *)from)
                                           : PyLong_FromLongLong(*(const int64_t *)from);
}
