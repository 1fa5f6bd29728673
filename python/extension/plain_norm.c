/* The short route of the norms. _native.pyi has the signatures. */
#include "norm.h"
#include "plain_route.h"
#include "plain_tensor.h"

#include <string.h>

static struct {
  PyObject *record;
  PyObject *options_name, *to_save_name, *materialize_name;
} lent;

static PyObject *attach_plain_norm(PyObject *Py_UNUSED(module), PyObject *args) {
  lent.options_name = PyUnicode_InternFromString("options");
  lent.to_save_name = PyUnicode_InternFromString("to_save");
  lent.materialize_name = PyUnicode_InternFromString("materialize_grads");
  if (!lent.options_name || !lent.to_save_name || !lent.materialize_name ||
      !PyArg_ParseTuple(args, "O", &lent.record)) {
    return NULL;
  }
  Py_INCREF(args); /* keeps them all alive */
  Py_RETURN_NONE;
}

/* The tensors of one pass, in that pass's order. */
typedef struct plain_call {
  trimtab_norm norm;
  const trimtab_tensor *views[MAX_TENSORS];
  trimtab_tensor storage[MAX_TENSORS];
} plain_call;

enum { X };

static bool open_call(plain_call *call, PyObject *options, PyObject *const *tensors,
                      const int *places, int count) {
  call->norm = (trimtab_norm)TRIMTAB_NORM_INIT;
  memset(call->views, 0, sizeof call->views);
  for (int i = 0; i < count; i++) {
    if (i == X || tensors[i] != Py_None) {
      call->views[places[i]] = &call->storage[places[i]];
      if (!plain_view(tensors[i], &call->storage[places[i]])) {
        return false;
      }
    }
  }
  const trimtab_tensor *x = &call->storage[X];
  return read_norm(options, &call->norm) && is_dense(x) && plain_device(x->device);
}

/* Allocates one of the pass's outputs, like `like` or else not at all, as an item of `outputs`. */
static bool add_output(plain_call *call, int place, const trimtab_tensor *like, PyObject *outputs,
                       Py_ssize_t item) {
  if (like) {
    call->storage[place] = *like;
    call->views[place] = &call->storage[place];
  }
  PyObject *output = like ? plain_empty(&call->storage[place]) : Py_NewRef(Py_None);
  return output && !PyTuple_SetItem(outputs, item, output);
}

static bool has_shape(const trimtab_tensor *tensor, int32_t rank, const int64_t *shape) {
  return !tensor ||
         (tensor->rank == rank && !memcmp(tensor->shape, shape, (size_t)rank * sizeof *shape));
}

/* Sets the axis, if x is contiguous and ends in the shape `row`, which the parameters have too. */
static bool find_rows(trimtab_norm *norm, const trimtab_tensor *x, PyObject *row,
                      const trimtab_tensor *weight, const trimtab_tensor *bias) {
  trimtab_tensor given;
  PyObject *sizes = PyList_Check(row) ? PyList_AsTuple(row) : Py_NewRef(row);
  const bool is_read = read_integers(sizes, "normalized_shape", &given.rank, given.shape);
  Py_XDECREF(sizes);
  if (!is_read || given.rank == 0 || given.rank > x->rank) {
    return false;
  }
  norm->axis = -given.rank;
  const int64_t *last = x->shape + x->rank - given.rank;
  return has_shape(&given, given.rank, last) && has_shape(weight, given.rank, last) &&
         has_shape(bias, given.rank, last) && is_row_major(x);
}

/* Whether a group, instance or batch norm would surely pass Python's own checks. `others` are the
 * weight, the bias and the two running statistics. */
static bool has_usual_channels(const trimtab_norm *norm, const trimtab_tensor *x,
                               const trimtab_tensor *const *others) {
  int64_t count = norm->kind == TRIMTAB_INSTANCE_NORM ? 1 : x->shape[0];
  for (int32_t axis = 2; axis < x->rank; axis++) {
    count *= x->shape[axis];
  }
  return x->rank >= 2 && count > 1 && norm->groups > 0 && norm->epsilon > 0 &&
         has_shape(others[0], 1, x->shape + 1) && has_shape(others[1], 1, x->shape + 1) &&
         !others[2] == !others[3] && (others[2] || !norm->use_running_statistics);
}

/* The mean and rstd, stacked. */
static trimtab_tensor statistics_of(const trimtab_norm *norm, const trimtab_tensor *x) {
  const int32_t end = norm->kind <= TRIMTAB_RMS_NORM ? x->rank + norm->axis : 2;
  int64_t shape[TRIMTAB_MAX_RANK] = {2};
  int32_t rank = 1;
  for (int32_t axis = norm->kind == TRIMTAB_BATCH_NORM; axis < end; axis++) {
    shape[rank++] = norm->kind == TRIMTAB_GROUP_NORM && axis == 1 ? norm->groups : x->shape[axis];
  }
  const trimtab_dtype dtype = x->dtype == TRIMTAB_FLOAT64 ? TRIMTAB_FLOAT64 : TRIMTAB_FLOAT32;
  trimtab_tensor statistics = trimtab_dense(NULL, dtype, rank, shape);
  statistics.device = x->device;
  return statistics;
}

/* What plain_norm hands to plain_norm_save, as one tuple. */
enum { MADE_Y, MADE_STATISTICS, MADE_OPTIONS, MADE_ITEMS };

static PyObject *plain_norm(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
  enum { WEIGHT = 2, BIAS, RUNNING_MEAN, RUNNING_VAR, Y, STATISTICS = Y + 2 };
  static const int places[] = {X, WEIGHT, BIAS, RUNNING_MEAN, RUNNING_VAR};
  enum { OPTIONS, ROW, TENSORS, GIVEN = sizeof places / sizeof *places };
  PyObject *const *given = args + TENSORS;
  plain_call call;
  if (count != TENSORS + GIVEN || !open_call(&call, args[OPTIONS], given, places, GIVEN)) {
    return decline();
  }
  const trimtab_tensor *x = call.views[X];
  if (call.norm.kind <= TRIMTAB_RMS_NORM
          ? !find_rows(&call.norm, x, args[ROW], call.views[WEIGHT], call.views[BIAS])
          : !has_usual_channels(&call.norm, x, call.views + WEIGHT) ||
                (call.views[RUNNING_MEAN] && needs_graph(given[3], given[4], Py_None))) {
    return decline();
  }
  const bool is_recorded = needs_graph(given[0], given[1], given[2]);
  const trimtab_tensor statistics = statistics_of(&call.norm, x);
  PyObject *made = PyErr_Occurred() ? NULL : PyTuple_New(MADE_ITEMS), *y = NULL;
  if (made && !PyTuple_SetItem(made, MADE_OPTIONS, Py_NewRef(args[OPTIONS])) &&
      add_output(&call, Y, x, made, MADE_Y) &&
      add_output(&call, STATISTICS, is_recorded ? &statistics : NULL, made, MADE_STATISTICS) &&
      run_on_views(&norm_forward_pass, &call.norm, call.views, given[0])) {
    y = is_recorded
            ? PyObject_CallFunctionObjArgs(lent.record, given[0], given[1], given[2], made, NULL)
            : Py_NewRef(PyTuple_GetItem(made, MADE_Y));
  }
  Py_XDECREF(made);
  return y;
}

static PyObject *plain_norm_save(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *ctx, *x, *weight, *bias, *y, *statistics, *options;
  if (!PyArg_ParseTuple(args, "OOOO(OOO)", &ctx, &x, &weight, &bias, &y, &statistics, &options)) {
    return NULL;
  }
  PyObject *saved = PyTuple_Pack(4, x, weight, bias, statistics);
  const bool is_saved = saved && !PyObject_SetAttr(ctx, lent.to_save_name, saved) &&
                        !PyObject_SetAttr(ctx, lent.options_name, options) &&
                        !PyObject_SetAttr(ctx, lent.materialize_name, Py_False);
  Py_XDECREF(saved);
  return is_saved ? Py_NewRef(y) : NULL;
}

static PyObject *plain_norm_backward(PyObject *Py_UNUSED(module), PyObject *const *args,
                                     Py_ssize_t count) {
  enum { WEIGHT = 1, BIAS, STATISTICS, DY, DX = DY + 2, GRADIENTS = 3 };
  static const int places[] = {X, WEIGHT, BIAS, STATISTICS, DY};
  enum { OPTIONS, WANTED, TENSORS, GIVEN = sizeof places / sizeof *places };
  plain_call call;
  if (count != TENSORS + GIVEN || !open_call(&call, args[OPTIONS], args + TENSORS, places, GIVEN)) {
    return decline();
  }
  if (!call.views[STATISTICS]) {
    return decline();
  }
  call.norm.axis = call.views[STATISTICS]->rank - 1 - call.views[X]->rank;
  for (int i = WEIGHT; i <= BIAS; i++) {
    if (call.views[i] && !is_dense(call.views[i])) {
      return decline();
    }
  }
  PyObject *outputs = PyTuple_New(GRADIENTS + 1);
  bool is_ready = outputs && add_output(&call, 0, NULL, outputs, GRADIENTS);
  for (int i = 0; is_ready && i < GRADIENTS; i++) {
    const PyObject *wanted = PyTuple_GetItem(args[WANTED], i);
    is_ready =
        wanted && add_output(&call, DX + i, wanted == Py_True ? call.views[i] : NULL, outputs, i);
  }
  if (is_ready && run_on_views(&norm_backward_pass, &call.norm, call.views, args[TENSORS])) {
    return outputs;
  }
  Py_XDECREF(outputs);
  return NULL;
}

bool add_plain_norms(PyObject *module) {
  static PyMethodDef functions[] = {
      {"attach_plain_norm", attach_plain_norm, METH_VARARGS, NULL},
      {"plain_norm_save", plain_norm_save, METH_VARARGS, NULL},
      FAST_FUNCTION(plain_norm),
      FAST_FUNCTION(plain_norm_backward),
      {NULL, NULL, 0, NULL},
  };
  return !PyModule_AddFunctions(module, functions);
}
