/* The three passes of the reductions. _native.pyi has their signatures. */
#include "reduction.h"

static trimtab_status call_forward(const trimtab_context *context, const void *reduction,
                                   const trimtab_tensor *const *tensors, size_t *workspace_bytes) {
  const trimtab_reduction_forward_args args = {
      .size = sizeof args, .x = tensors[0], .y = tensors[1], .variance = tensors[2]};
  return workspace_bytes
             ? trimtab_reduction_forward_workspace(context, reduction, &args, workspace_bytes)
             : trimtab_reduction_forward(context, reduction, &args);
}

const pass reduction_forward_pass = {
    .name = "trimtab::reduction_forward",
    .call = call_forward,
    .first_written = 1,
    .names = {"input", "y", "variance"},
    .takes_any_dtype = true,
};

static trimtab_status call_backward(const trimtab_context *context, const void *reduction,
                                    const trimtab_tensor *const *tensors, size_t *workspace_bytes) {
  const trimtab_reduction_backward_args args = {
      .size = sizeof args,
      .x = tensors[0],
      .dy = tensors[1],
      .dvariance = tensors[2],
      .dx = tensors[3],
  };
  return workspace_bytes
             ? trimtab_reduction_backward_workspace(context, reduction, &args, workspace_bytes)
             : trimtab_reduction_backward(context, reduction, &args);
}

const pass reduction_backward_pass = {.name = "trimtab::reduction_backward",
                                      .call = call_backward,
                                      .first_written = 3,
                                      .names = {"input", "dy", "dvariance", "dx"}};

static trimtab_status call_double_backward(const trimtab_context *context, const void *reduction,
                                           const trimtab_tensor *const *tensors,
                                           size_t *workspace_bytes) {
  const trimtab_reduction_double_backward_args args = {
      .size = sizeof args,
      .x = tensors[0],
      .dy = tensors[1],
      .dvariance = tensors[2],
      .ddx = tensors[3],
      .dx = tensors[4],
      .ddy = tensors[5],
      .ddvariance = tensors[6],
  };
  return workspace_bytes ? trimtab_reduction_double_backward_workspace(context, reduction, &args,
                                                                       workspace_bytes)
                         : trimtab_reduction_double_backward(context, reduction, &args);
}

static const pass double_backward = {
    .name = "trimtab::reduction_double_backward",
    .call = call_double_backward,
    .first_written = 4,
    .names = {"input", "dy", "dvariance", "ddx", "dx", "ddy", "ddvariance"},
};

/* The fields are the first of Options in trimtab/torch/_reduction/options.py. */
bool read_reduction(PyObject *options, trimtab_reduction *reduction) {
  *reduction = (trimtab_reduction)TRIMTAB_REDUCTION_INIT;
  int64_t kind, axes[TRIMTAB_MAX_RANK];
  if (!read_integer(options, 0, "kind", &kind) ||
      !read_integers(PyTuple_GetItem(options, 1), "dim", &reduction->axis_count, axes) ||
      !read_real(options, 2, "correction", &reduction->correction)) {
    return false;
  }
  reduction->kind = (trimtab_reduction_kind)kind;
  for (int32_t i = 0; i < reduction->axis_count; i++) {
    reduction->axes[i] = (int32_t)axes[i];
  }
  return true;
}

static PyObject *run_reduction(const pass *chosen, PyObject *options, PyObject *const *tensors,
                               Py_ssize_t count) {
  trimtab_reduction reduction;
  return read_reduction(options, &reduction) ? run_pass(chosen, &reduction, tensors, count) : NULL;
}

PASS_FUNCTION(reduction_forward, run_reduction, reduction_forward_pass)
PASS_FUNCTION(reduction_backward, run_reduction, reduction_backward_pass)
PASS_FUNCTION(reduction_double_backward, run_reduction, double_backward)

bool add_reductions(PyObject *module) {
  static PyMethodDef functions[] = {
      FAST_FUNCTION(reduction_forward),
      FAST_FUNCTION(reduction_backward),
      FAST_FUNCTION(reduction_double_backward),
      {NULL, NULL, 0, NULL},
  };
  return !PyModule_AddFunctions(module, functions) && ADD_CONSTANT(module, SUM) &&
         ADD_CONSTANT(module, MEAN) && ADD_CONSTANT(module, MIN) && ADD_CONSTANT(module, MAX) &&
         ADD_CONSTANT(module, L1) && ADD_CONSTANT(module, L2) && ADD_CONSTANT(module, MOMENTS) &&
         ADD_CONSTANT(module, MIN_ABS) && ADD_CONSTANT(module, MAX_ABS);
}
