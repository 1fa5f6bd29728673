/* int8 group norm, and the conversions for its layout. _native.pyi has their signatures. */
#include "call.h"

typedef struct int8_norm {
  trimtab_norm norm;
  trimtab_int8_norm_forward_args args; /* all but the tensors */
} int8_norm;

static trimtab_status call_norm(const trimtab_context *context, const void *options,
                                const trimtab_tensor *const *tensors, size_t *workspace_bytes) {
  const int8_norm *given = options;
  trimtab_int8_norm_forward_args args = given->args;
  args.x = tensors[0], args.weight = tensors[1], args.bias = tensors[2], args.y = tensors[3];
  return workspace_bytes
             ? trimtab_int8_norm_forward_workspace(context, &given->norm, &args, workspace_bytes)
             : trimtab_int8_norm_forward(context, &given->norm, &args);
}

static const pass forward = {
    .name = "trimtab::group_norm_int8",
    .call = call_norm,
    .first_written = 3,
    .names = {"q", "weight", "bias", "y"},
    .takes_any_dtype = true,
};

static PyObject *run_norm(const pass *chosen, PyObject *options, PyObject *const *tensors,
                          Py_ssize_t count) {
  int8_norm given = {TRIMTAB_NORM_INIT, TRIMTAB_INT8_NORM_FORWARD_ARGS_INIT};
  int64_t activation;
  if (!read_integer(options, 0, "num_groups", &given.norm.groups) ||
      !read_integer(options, 1, "activation", &activation) ||
      !read_real(options, 2, "negative_slope", &given.norm.negative_slope) ||
      !read_real(options, 3, "eps", &given.norm.epsilon) ||
      !read_integer(options, 4, "channels", &given.args.channels) ||
      !read_real(options, 5, "input_scale", &given.args.input_scale) ||
      !read_real(options, 6, "output_scale", &given.args.output_scale)) {
    return NULL;
  }
  given.norm.kind = TRIMTAB_GROUP_NORM;
  given.norm.activation = (trimtab_activation)activation;
  return run_pass(chosen, &given, tensors, count);
}

PASS_FUNCTION(int8_norm_forward, run_norm, forward)

static trimtab_status convert(const trimtab_context *context, const double *scale,
                              const trimtab_tensor *values, const trimtab_tensor *blocked,
                              bool quantizes) {
  const trimtab_quantize_args args = {sizeof args, values, blocked, *scale};
  return quantizes ? trimtab_quantize(context, &args) : trimtab_dequantize(context, &args);
}

static trimtab_status call_quantize(const trimtab_context *context, const void *scale,
                                    const trimtab_tensor *const *tensors, size_t *workspace_bytes) {
  return workspace_bytes ? TRIMTAB_OK : convert(context, scale, tensors[0], tensors[1], true);
}

static trimtab_status call_dequantize(const trimtab_context *context, const void *scale,
                                      const trimtab_tensor *const *tensors,
                                      size_t *workspace_bytes) {
  return workspace_bytes ? TRIMTAB_OK : convert(context, scale, tensors[1], tensors[0], false);
}

static const pass to_blocked = {.name = "trimtab::quantize_blocked",
                                .call = call_quantize,
                                .first_written = 1,
                                .names = {"x", "q"},
                                .takes_any_dtype = true};
static const pass from_blocked = {.name = "trimtab::dequantize_blocked",
                                  .call = call_dequantize,
                                  .first_written = 1,
                                  .names = {"q", "x"},
                                  .takes_any_dtype = true};

static PyObject *run_conversion(const pass *chosen, PyObject *options, PyObject *const *tensors,
                                Py_ssize_t count) {
  double scale;
  return read_real(options, 0, "scale", &scale) ? run_pass(chosen, &scale, tensors, count) : NULL;
}

PASS_FUNCTION(quantize, run_conversion, to_blocked)
PASS_FUNCTION(dequantize, run_conversion, from_blocked)

bool add_int8(PyObject *module) {
  static PyMethodDef functions[] = {
      FAST_FUNCTION(int8_norm_forward),
      FAST_FUNCTION(quantize),
      FAST_FUNCTION(dequantize),
      {NULL, NULL, 0, NULL},
  };
  return !PyModule_AddFunctions(module, functions);
}
