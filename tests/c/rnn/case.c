/* A case's name, and its tensors' types, shapes and layouts. */
#include "rnn/case.h"

#include <math.h>

uint64_t rnn_case_absent(const rnn_case *c) {
  const uint64_t separate_biases = IN_EACH_SET(INPUT_BIAS) | IN_EACH_SET(RECURRENT_BIAS);
  return c->arrangement.absent | (c->is_layer ? 0 : IN_EACH_SET(INPUT_WEIGHT)) |
         (c->joins_biases ? separate_biases : IN_EACH_SET(BIASES)) |
         (c->ends == BY_LENGTHS ? 0 : BIT(LENGTHS)) | (c->ends >= BY_OFFSETS ? 0 : BIT(OFFSETS)) |
         (c->has_resets ? 0 : BIT(RESETS)) | (c->cell == LSTM ? 0 : BIT(LENGTHS) - BIT(C0)) |
         (c->has_peepholes ? 0 : IN_EACH_SET(PEEPHOLES)) |
         (c->projection ? 0 : IN_EACH_SET(PROJECTION_WEIGHT)) | (c->cell == RNN ? BIT(GATES) : 0);
}

rnn_operation rnn_operation_of(const rnn_case *c) {
  return (rnn_operation){c->options, c->ends == BY_OFFSETS_AND_LONGEST ? c->steps : -1,
                         c->output_activation, c->cell};
}

static shape appended(shape s, int64_t extent) {
  s.extents[s.rank++] = extent;
  return s;
}

static shape shape_of_rows(const rnn_case *c, int64_t rows) {
  return c->is_step || c->ends >= BY_OFFSETS ? SHAPE(rows)
         : c->options.batch_major            ? SHAPE(c->batch, c->steps)
                                             : SHAPE(c->steps, c->batch);
}

static int64_t inputs_of(const rnn_case *c, int parameter) {
  return parameter == INPUT_WEIGHT       ? c->inputs
         : parameter == RECURRENT_WEIGHT ? outputs_of(c)
                                         : c->hidden;
}

static int64_t units_of(const rnn_case *c, int parameter) {
  return parameter == PROJECTION_WEIGHT ? c->projection
                                        : (parameter == PEEPHOLES ? 3 : gates_of(c)) * c->hidden;
}

static bool has_outputs_first(const rnn_case *c) { return c->options.layout < TRIMTAB_GRU_KERAS; }

static shape shape_of_parameter(const rnn_case *c, int parameter) {
  const shape start = {c->directions > 0, {c->directions}};
  const int64_t outputs = units_of(c, parameter), inputs = inputs_of(c, parameter);
  if (parameter == BIASES) {
    return has_outputs_first(c) ? appended(start, 2 * outputs)
                                : appended(appended(start, 2), outputs);
  }
  if (parameter >= INPUT_BIAS && parameter != PROJECTION_WEIGHT) {
    return appended(start, outputs);
  }
  return has_outputs_first(c) ? appended(appended(start, outputs), inputs)
                              : appended(appended(start, inputs), outputs);
}

/* A step computes in the recurrent weight's type. */
static trimtab_dtype dtype_of_parameter(const rnn_case *c, rnn_tensor tensor) {
  const bool mixes = c->mixes_types && !(c->is_step && tensor == WEIGHTS + RECURRENT_WEIGHT);
  return mixes ? (trimtab_dtype)((tensor + c->hidden + c->batch) % DTYPES) : c->dtype;
}

array rnn_case_tensor(const rnn_case *c, rnn_tensor tensor, int64_t rows) {
  if (tensor >= WEIGHTS) {
    return (array){NULL, dtype_of_parameter(c, tensor),
                   shape_of_parameter(c, (int)(tensor - WEIGHTS) % PARAMETERS)};
  }
  if (tensor >= LENGTHS) {
    return (array){NULL, c->has_long_indices ? TRIMTAB_INT64 : TRIMTAB_INT32,
                   SHAPE(c->batch + (tensor == OFFSETS))};
  }
  if (tensor >= H0) {
    return (array){NULL, c->dtype, SHAPE(c->batch, tensor >= C0 ? c->hidden : outputs_of(c))};
  }
  if (tensor == RESETS) {
    return (array){NULL, TRIMTAB_BOOL, shape_of_rows(c, rows)};
  }
  const int64_t width = tensor == GATES ? saved_of(c) * c->hidden
                        : tensor >= Y   ? outputs_of(c)
                        : c->is_layer   ? c->inputs
                                        : gates_of(c) * c->hidden;
  return (array){NULL, c->dtype, appended(shape_of_rows(c, rows), width)};
}

static int64_t direction_of(const rnn_case *c) { return c->directions == 2 && c->options.reverse; }

int64_t rnn_matrix_index(const rnn_case *c, int parameter, int64_t output, int64_t input) {
  const int64_t hidden = c->hidden, inputs = inputs_of(c, parameter);
  const int64_t start = direction_of(c) * units_of(c, parameter) * inputs;
  if (has_outputs_first(c)) {
    return start + output * inputs + input;
  }
  if (c->options.layout == TRIMTAB_GRU_KERAS || parameter == INPUT_WEIGHT || c->cell != GRU) {
    return start + input * units_of(c, parameter) + output;
  }
  return start + (output < 2 * hidden ? input * 2 * hidden + output
                                      : 2 * hidden * hidden + input * hidden + output - 2 * hidden);
}

int64_t rnn_bias_index(const rnn_case *c, int parameter, int64_t output) {
  const int64_t before = c->joins_biases && parameter != PEEPHOLES
                             ? 2 * direction_of(c) + (parameter == RECURRENT_BIAS)
                             : direction_of(c);
  return before * units_of(c, parameter) + output;
}

rnn_case rnn_plain_case(form f, int precision, int64_t steps, int64_t batch, int64_t hidden) {
  rnn_case c = {.dtype = precision == TF32 ? TRIMTAB_FLOAT32 : (trimtab_dtype)precision,
                .steps = steps,
                .batch = batch,
                .hidden = hidden,
                .cell = f <= RESET_AFTER ? GRU
                        : f == PLAIN_RNN ? RNN
                                         : LSTM,
                .options = TRIMTAB_GRU_INIT,
                .output_activation = TRIMTAB_TANH,
                .projection = f == PROJECTED_LSTM ? (2 * hidden + 2) / 3 : 0};
  c.options.reset_after = f != RESET_BEFORE;
  c.options.allow_tf32 = precision == TF32;
  return c;
}

/* The least that can hold the weights. It is in the name so that `--only` can pick it. */
static const char *holder_of_weights(const rnn_case *c) {
  const int64_t row_bytes = c->hidden * dtype_bytes(c->dtype);
  return row_bytes <= 512                        ? "block"
         : row_bytes <= 2048 && c->hidden <= 512 ? "cluster"
         : row_bytes <= 4096                     ? "grid"
                                                 : "unheld";
}

static void name_rule(text *name, const rnn_case *c) {
  const trimtab_gru *gru = &c->options;
  static const char *const activations[] = {[TRIMTAB_IDENTITY] = "identity",
                                            [TRIMTAB_RELU] = "relu",
                                            [TRIMTAB_SIGMOID] = "sigmoid",
                                            [TRIMTAB_TANH] = "tanh"};
  if (c->cell == GRU) {
    text_add(name, " reset-%s%s", gru->reset_after ? "after" : "before",
             gru->update_selects_candidate ? " selects-candidate" : "");
  }
  if (c->projection) {
    text_add(name, " P=%lld", (long long)c->projection);
  }
  text_add(name, "%s", c->has_peepholes ? " peepholes" : "");
  if (c->output_activation != TRIMTAB_TANH) {
    text_add(name, " h=%s", activations[c->output_activation]);
  }
  if (gru->gate_activation != TRIMTAB_SIGMOID || gru->candidate_activation != TRIMTAB_TANH) {
    text_add(name, " f=%s g=%s", activations[gru->gate_activation],
             activations[gru->candidate_activation]);
  }
  if (isfinite(gru->clip)) {
    text_add(name, " clip=%g", gru->clip);
  }
  text_add(name, "%s%s", gru->reverse ? " reverse" : "", gru->batch_major ? " batch-major" : "");
}

static text name_of(const rnn_case *c) {
  static const char *const layouts[] = {"", " onnx", " keras", " paddle"};
  static const char *const directions[] = {"", " one-direction", " two-directions"};
  static const char *const ends[] = {"", " lengths", " offsets", " offsets-and-longest"};
  static const char *const cells[] = {"gru", "lstm", "rnn"};
  text name = {""};
  text_add(&name, "recurrent %s %s%s %s T=%lld B=%lld H=%lld", cells[c->cell],
           c->is_step ? "step " : "", holder_of_weights(c),
           c->options.allow_tf32 && c->dtype == TRIMTAB_FLOAT32 ? "tf32" : dtype_name(c->dtype),
           (long long)c->steps, (long long)c->batch, (long long)c->hidden);
  text_add(&name, c->is_layer ? " I=%lld" : " scan", (long long)c->inputs);
  name_rule(&name, c);
  text_add(&name, "%s%s%s%s", layouts[c->options.layout], directions[c->directions],
           c->joins_biases ? " joined-biases" : "", c->mixes_types ? " mixed-types" : "");
  text_add(&name, "%s%s%s%s", ends[c->ends], c->ends && c->has_long_indices ? "-i64" : "",
           c->leaves_range ? " out-of-range" : "", c->has_resets ? " resets" : "");
  text_add_arrangement(&name, &rnn_family, &c->arrangement);
  return name;
}

/* The bounds take rounding errors to be independent. They are not when all weights are equal, or
 * when sequences agree in both x and the gradients that arrive. */
static bool may_have_view(const rnn_case *c, rnn_tensor tensor) {
  const view v = c->arrangement.views[tensor];
  if (c->cell == GRU && c->options.layout == TRIMTAB_GRU_PADDLE &&
      BIT(tensor) & IN_EACH_SET(RECURRENT_WEIGHT)) {
    return v == SHIFTED;
  }
  if (BIT(tensor) & (BIT(DY) | WITH_C(DH_FINAL))) {
    return view_is_writable(v) || view_is_writable(c->arrangement.views[X]);
  }
  return BIT(tensor) & MATRICES ? v != UNIFORM : tensor != OFFSETS || view_is_writable(v);
}

/* Drops whatever the case's other options rule out, so that its name tells only what is so. */
static rnn_case settled(rnn_case c) {
  if (c.is_step) {
    c.steps = 1;
    c.ends = ALL_STEPS;
  }
  c.projection = c.projection < c.hidden ? c.projection : c.hidden;
  c.has_peepholes &= c.cell == LSTM;
  c.output_activation = c.cell == LSTM ? c.output_activation : TRIMTAB_TANH;
  c.options.gate_activation = c.cell == RNN ? TRIMTAB_SIGMOID : c.options.gate_activation;
  c.options.batch_major &= c.ends < BY_OFFSETS;
  c.directions -= c.directions == 2 && c.options.layout != TRIMTAB_GRU_ONNX;
  const uint64_t required = MATRICES & WHOLE_SET(WEIGHTS);
  const uint64_t chosen = c.arrangement.absent & ~required & ~SEQUENCE_TENSORS;
  c.arrangement.absent = 0;
  const uint64_t implied = rnn_case_absent(&c);
  c.arrangement.absent = chosen & ~implied;
  for (rnn_tensor tensor = X; tensor < RNN_TENSORS; tensor++) {
    if (BIT(tensor) & (implied | chosen) || !may_have_view(&c, tensor)) {
      c.arrangement.views[tensor] = TIDY;
    }
  }
  return c;
}

void add_rnn_case(table *t, rnn_case c, bool quick, rnn_audience audience) {
  c = settled(c);
  const int64_t elements =
      c.hidden * (4 * c.steps * c.batch + gates_of(&c) * (c.hidden + c.inputs));
  table_add(t, (table_row){name_of(&c), elements, quick, rnn_case_check, &c, audience == GPUS_ONLY},
            sizeof c);
}
