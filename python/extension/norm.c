/* The three passes of the norms. _native.pyi has their signatures. */
#include "norm.h"

/* Mean and rstd come stacked in one tensor, because each allocation costs a microsecond. */
enum { MEAN, RSTD };

static const trimtab_tensor *unstack(const trimtab_tensor *statistics, int64_t row,
                                     trimtab_tensor *view) {
  if (!statistics || statistics->rank == 0 || row >= statistics->shape[0]) {
    return NULL;
  }
  *view = *statistics;
  view->rank--;
  for (int32_t axis = 0; axis < view->rank; axis++) {
    view->shape[axis] = statistics->shape[axis + 1];
    view->strides[axis] = statistics->strides[axis + 1];
  }
  const int64_t element_bytes = view->dtype == TRIMTAB_FLOAT64 ? 8 : 4;
  if (view->data) {
    view->data = (char *)view->data + row * statistics->strides[0] * element_bytes;
  }
  return view;
}

static trimtab_status call_forward(const trimtab_context *context, const void *norm,
                                   const trimtab_tensor *const *tensors, size_t *workspace_bytes) {
  trimtab_tensor mean, rstd;
  const trimtab_norm_forward_args args = {
      .size = sizeof args,
      .x = tensors[0],
      .residual = tensors[1],
      .weight = tensors[2],
      .bias = tensors[3],
      .running_mean = tensors[4],
      .running_variance = tensors[5],
      .y = tensors[6],
      .sum = tensors[7],
      .mean = unstack(tensors[8], MEAN, &mean),
      .rstd = unstack(tensors[8], RSTD, &rstd),
      .local_sums = tensors[9],
      .global_sums = tensors[10],
  };
  return workspace_bytes ? trimtab_norm_forward_workspace(context, norm, &args, workspace_bytes)
                         : trimtab_norm_forward(context, norm, &args);
}

const pass norm_forward_pass = {
    .name = "trimtab::norm_forward",
    .call = call_forward,
    .first_written = 4,
    .rarely_needs_workspace = true,
    .names = {"input", "residual", "weight", "bias", "running_mean", "running_var", "y", "sum",
              "statistics", "local_sums", "global_sums"},
    .optional = 2,
};

static trimtab_status call_backward(const trimtab_context *context, const void *norm,
                                    const trimtab_tensor *const *tensors, size_t *workspace_bytes) {
  trimtab_tensor mean, rstd;
  const trimtab_norm_backward_args args = {
      .size = sizeof args,
      .x = tensors[0],
      .weight = tensors[1],
      .bias = tensors[2],
      .mean = unstack(tensors[3], MEAN, &mean),
      .rstd = unstack(tensors[3], RSTD, &rstd),
      .dy = tensors[4],
      .dsum = tensors[5],
      .dx = tensors[6],
      .dweight = tensors[7],
      .dbias = tensors[8],
      .dresidual = tensors[9],
      .local_sums = tensors[10],
      .global_sums = tensors[11],
  };
  return workspace_bytes ? trimtab_norm_backward_workspace(context, norm, &args, workspace_bytes)
                         : trimtab_norm_backward(context, norm, &args);
}

const pass norm_backward_pass = {
    .name = "trimtab::norm_backward",
    .call = call_backward,
    .first_written = 6,
    .names = {"input", "weight", "bias", "statistics", "dy", "dsum", "dx", "dweight", "dbias",
              "dresidual", "local_sums", "global_sums"},
    .optional = 2,
};

static trimtab_status call_double_backward(const trimtab_context *context, const void *norm,
                                           const trimtab_tensor *const *tensors,
                                           size_t *workspace_bytes) {
  trimtab_tensor mean, rstd;
  const trimtab_norm_double_backward_args args = {
      .size = sizeof args,
      .x = tensors[0],
      .weight = tensors[1],
      .bias = tensors[2],
      .mean = unstack(tensors[3], MEAN, &mean),
      .rstd = unstack(tensors[3], RSTD, &rstd),
      .dy = tensors[4],
      .ddx = tensors[5],
      .ddweight = tensors[6],
      .ddbias = tensors[7],
      .dx = tensors[8],
      .dweight = tensors[9],
      .dbias = tensors[10],
      .ddy = tensors[11],
      .local_sums = tensors[12],
      .global_sums = tensors[13],
  };
  return workspace_bytes
             ? trimtab_norm_double_backward_workspace(context, norm, &args, workspace_bytes)
             : trimtab_norm_double_backward(context, norm, &args);
}

static const pass double_backward = {
    .name = "trimtab::norm_double_backward",
    .call = call_double_backward,
    .first_written = 8,
    .names = {"input", "weight", "bias", "statistics", "dy", "ddx", "ddweight", "ddbias", "dx",
              "dweight", "dbias", "ddy", "local_sums", "global_sums"},
    .optional = 2,
};

/* The fields are those of Options in trimtab/torch/_norm/options.py. */
bool read_norm(PyObject *options, trimtab_norm *norm) {
  int64_t kind, activation, axis, use_running_statistics;
  if (!read_integer(options, 0, "kind", &kind) ||
      !read_integer(options, 1, "activation", &activation) ||
      !read_real(options, 2, "negative_slope", &norm->negative_slope) ||
      !read_real(options, 3, "eps", &norm->epsilon) || !read_integer(options, 4, "axis", &axis) ||
      !read_integer(options, 5, "num_groups", &norm->groups) ||
      !read_integer(options, 6, "use_running_statistics", &use_running_statistics) ||
      !read_real(options, 7, "momentum", &norm->momentum)) {
    return false;
  }
  norm->kind = (trimtab_norm_kind)kind;
  norm->activation = (trimtab_activation)activation;
  norm->axis = (int32_t)axis;
  norm->use_running_statistics = use_running_statistics;
  return true;
}

static PyObject *run_norm(const pass *chosen, PyObject *options, PyObject *const *tensors,
                          Py_ssize_t count) {
  trimtab_norm norm = TRIMTAB_NORM_INIT;
  return read_norm(options, &norm) ? run_pass(chosen, &norm, tensors, count) : NULL;
}

PASS_FUNCTION(norm_forward, run_norm, norm_forward_pass)
PASS_FUNCTION(norm_backward, run_norm, norm_backward_pass)
PASS_FUNCTION(norm_double_backward, run_norm, double_backward)

static PyObject *norm_sums_width(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *options;
  int which;
  int64_t width;
  trimtab_norm norm = TRIMTAB_NORM_INIT;
  if (!PyArg_ParseTuple(args, "Oi", &options, &which) || !read_norm(options, &norm)) {
    return NULL;
  }
  const trimtab_status status = trimtab_norm_sums_width(&norm, (trimtab_pass)which, &width);
  return status ? raise_status(status, "input") : PyLong_FromLongLong(width);
}

bool add_norms(PyObject *module) {
  static PyMethodDef functions[] = {
      FAST_FUNCTION(norm_forward),
      FAST_FUNCTION(norm_backward),
      FAST_FUNCTION(norm_double_backward),
      {"norm_sums_width", norm_sums_width, METH_VARARGS, NULL},
      {NULL, NULL, 0, NULL},
  };
  return !PyModule_AddFunctions(module, functions) && ADD_CONSTANT(module, LAYER_NORM) &&
         ADD_CONSTANT(module, RMS_NORM) && ADD_CONSTANT(module, GROUP_NORM) &&
         ADD_CONSTANT(module, INSTANCE_NORM) && ADD_CONSTANT(module, BATCH_NORM) &&
         ADD_CONSTANT(module, IDENTITY) && ADD_CONSTANT(module, RELU) &&
         ADD_CONSTANT(module, LEAKY_RELU) && ADD_CONSTANT(module, SILU) &&
         ADD_CONSTANT(module, GELU_TANH) && ADD_CONSTANT(module, FORWARD) &&
         ADD_CONSTANT(module, BACKWARD) && ADD_CONSTANT(module, DOUBLE_BACKWARD);
}
