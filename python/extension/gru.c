/* The GRU's three passes, in one direction. _native.pyi has their signatures. */
#include "call.h"

typedef struct scan {
  trimtab_gru gru;
  int64_t longest;
} scan;

/* Every pass starts with x or y, and then these. */
enum { H0 = 1, WEIGHTS = 2, SEQUENCES = 6, OTHERS = 9 };
#define WEIGHT_NAMES(d) d "weight_ih", d "weight_hh", d "bias_ih", d "bias_hh"
#define SHARED_NAMES "hx", WEIGHT_NAMES(""), "lengths", "offsets", "resets"

static trimtab_gru_weights weights_at(const trimtab_tensor *const *tensors) {
  return (trimtab_gru_weights){
      .size = sizeof(trimtab_gru_weights),
      .input_weight = tensors[0],
      .recurrent_weight = tensors[1],
      .input_bias = tensors[2],
      .recurrent_bias = tensors[3],
  };
}

static trimtab_gru_sequences sequences_at(const trimtab_tensor *const *tensors, int64_t longest) {
  return (trimtab_gru_sequences){
      .size = sizeof(trimtab_gru_sequences),
      .lengths = tensors[0],
      .offsets = tensors[1],
      .resets = tensors[2],
      .longest = longest,
  };
}

static trimtab_status call_forward(const trimtab_context *context, const void *options,
                                   const trimtab_tensor *const *tensors, size_t *workspace_bytes) {
  const scan *described = options;
  const trimtab_gru *gru = &described->gru;
  const trimtab_gru_weights weights = weights_at(tensors + WEIGHTS);
  const trimtab_gru_sequences sequences = sequences_at(tensors + SEQUENCES, described->longest);
  const trimtab_gru_forward_args args = {
      .size = sizeof args,
      .x = tensors[0],
      .h0 = tensors[H0],
      .weights = &weights,
      .sequences = &sequences,
      .y = tensors[OTHERS],
      .h_final = tensors[OTHERS + 1],
      .gates = tensors[OTHERS + 2],
  };
  return workspace_bytes ? trimtab_gru_forward_workspace(context, gru, &args, workspace_bytes)
                         : trimtab_gru_forward(context, gru, &args);
}

static const pass forward = {
    .name = "trimtab::gru_forward",
    .call = call_forward,
    .first_written = OTHERS,
    .names = {"input", SHARED_NAMES, "y", "h_final", "gates"},
    .takes_any_dtype = true,
};

static trimtab_status call_backward(const trimtab_context *context, const void *options,
                                    const trimtab_tensor *const *tensors, size_t *workspace_bytes) {
  const scan *described = options;
  const trimtab_gru *gru = &described->gru;
  const trimtab_gru_weights weights = weights_at(tensors + WEIGHTS);
  const trimtab_gru_weights dweights = weights_at(tensors + OTHERS + 6);
  const trimtab_gru_sequences sequences = sequences_at(tensors + SEQUENCES, described->longest);
  const trimtab_gru_backward_args args = {
      .size = sizeof args,
      .y = tensors[0],
      .h0 = tensors[H0],
      .weights = &weights,
      .sequences = &sequences,
      .gates = tensors[OTHERS],
      .dy = tensors[OTHERS + 1],
      .dh_final = tensors[OTHERS + 2],
      .x = tensors[OTHERS + 3],
      .dx = tensors[OTHERS + 4],
      .dh0 = tensors[OTHERS + 5],
      .dweights = &dweights,
  };
  return workspace_bytes ? trimtab_gru_backward_workspace(context, gru, &args, workspace_bytes)
                         : trimtab_gru_backward(context, gru, &args);
}

static const pass backward = {
    .name = "trimtab::gru_backward",
    .call = call_backward,
    .first_written = OTHERS + 4,
    .names = {"y", SHARED_NAMES, "gates", "dy", "dh_final", "input", "dx", "dh0",
              WEIGHT_NAMES("d")},
    .takes_any_dtype = true,
};

static trimtab_status call_double_backward(const trimtab_context *context, const void *options,
                                           const trimtab_tensor *const *tensors,
                                           size_t *workspace_bytes) {
  const scan *described = options;
  const trimtab_gru *gru = &described->gru;
  const trimtab_gru_weights weights = weights_at(tensors + WEIGHTS);
  const trimtab_gru_weights ddweights = weights_at(tensors + OTHERS + 6);
  const trimtab_gru_weights dweights = weights_at(tensors + OTHERS + 12);
  const trimtab_gru_sequences sequences = sequences_at(tensors + SEQUENCES, described->longest);
  const trimtab_gru_double_backward_args args = {
      .size = sizeof args,
      .y = tensors[0],
      .h0 = tensors[H0],
      .weights = &weights,
      .sequences = &sequences,
      .gates = tensors[OTHERS],
      .dy = tensors[OTHERS + 1],
      .dh_final = tensors[OTHERS + 2],
      .x = tensors[OTHERS + 3],
      .ddx = tensors[OTHERS + 4],
      .ddh0 = tensors[OTHERS + 5],
      .ddweights = &ddweights,
      .dx = tensors[OTHERS + 10],
      .dh0 = tensors[OTHERS + 11],
      .dweights = &dweights,
      .ddy = tensors[OTHERS + 16],
      .ddh_final = tensors[OTHERS + 17],
  };
  return workspace_bytes
             ? trimtab_gru_double_backward_workspace(context, gru, &args, workspace_bytes)
             : trimtab_gru_double_backward(context, gru, &args);
}

static const pass double_backward = {
    .name = "trimtab::gru_double_backward",
    .call = call_double_backward,
    .first_written = OTHERS + 10,
    .names = {"y", SHARED_NAMES, "gates", "dy", "dh_final", "input", "ddx", "ddh0",
              WEIGHT_NAMES("dd"), "dx", "dh0", WEIGHT_NAMES("d"), "ddy", "ddh_final"},
    .takes_any_dtype = true,
};

/* The fields are those of Options in trimtab/torch/_gru/options.py, and then `reverse`. */
static bool read_scan(PyObject *options, scan *described) {
  trimtab_gru *gru = &described->gru;
  int64_t gate, candidate, reset_after, selects_candidate, batch_major, allow_tf32, reverse;
  if (!read_integer(options, 0, "gate_activation", &gate) ||
      !read_integer(options, 1, "candidate_activation", &candidate) ||
      !read_integer(options, 2, "reset_after", &reset_after) ||
      !read_integer(options, 3, "update_selects", &selects_candidate) ||
      !read_real(options, 4, "clip", &gru->clip) ||
      !read_integer(options, 5, "batch_first", &batch_major) ||
      !read_integer(options, 6, "allow_tf32", &allow_tf32) ||
      !read_integer(options, 7, "longest", &described->longest) ||
      !read_integer(options, 8, "reverse", &reverse)) {
    return false;
  }
  gru->gate_activation = (trimtab_activation)gate;
  gru->candidate_activation = (trimtab_activation)candidate;
  gru->reset_after = reset_after;
  gru->update_selects_candidate = selects_candidate;
  gru->batch_major = batch_major;
  gru->allow_tf32 = allow_tf32;
  gru->reverse = reverse;
  return true;
}

static PyObject *run_scan(const pass *chosen, PyObject *options, PyObject *const *tensors,
                          Py_ssize_t count) {
  scan described = {.gru = TRIMTAB_GRU_INIT};
  return read_scan(options, &described) ? run_pass(chosen, &described, tensors, count) : NULL;
}

PASS_FUNCTION(gru_forward, run_scan, forward)
PASS_FUNCTION(gru_backward, run_scan, backward)
PASS_FUNCTION(gru_double_backward, run_scan, double_backward)

bool add_gru(PyObject *module) {
  static PyMethodDef functions[] = {
      FAST_FUNCTION(gru_forward),
      FAST_FUNCTION(gru_backward),
      FAST_FUNCTION(gru_double_backward),
      {NULL, NULL, 0, NULL},
  };
  return !PyModule_AddFunctions(module, functions) && ADD_CONSTANT(module, SIGMOID) &&
         ADD_CONSTANT(module, TANH);
}
