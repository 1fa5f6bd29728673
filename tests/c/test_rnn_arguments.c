/* Bad arguments to the recurrent layers. */
#include "harness/trial.h"
#include "rnn/case.h"

enum { STEPS = 3, BATCH = 2, HIDDEN = 4, INPUTS = 5, ROWS = STEPS * BATCH };
enum { W = WEIGHTS + INPUT_WEIGHT, R = WEIGHTS + RECURRENT_WEIGHT };

static rnn_case current;
static rnn_operation operation;

static void set_index(rnn_tensor tensor, int at, int32_t value) {
  memcpy(&memory.tensors[tensor][at], &value, sizeof value);
}

static void fill_sequences(void) {
  for (int b = 0; b <= BATCH; b++) {
    set_index(LENGTHS, b, STEPS);
    set_index(OFFSETS, b, b * STEPS);
  }
  memset(memory.tensors[RESETS], 0, ROWS);
}

static void begin(int which_pass) {
  operation = rnn_operation_of(&current);
  open_trial(current.is_step ? rnn_pack_and_step : rnn_family.passes[which_pass].invoke,
             &operation);
  for (rnn_tensor tensor = X; tensor < RNN_TENSORS; tensor++) {
    const array like = rnn_case_tensor(&current, tensor, current.steps * BATCH);
    if (!(BIT(tensor) & rnn_case_absent(&current))) {
      reshape(tensor, like.shape);
      retype(BIT(tensor), like.dtype);
    }
  }
  fill_sequences();
  prove_trial_valid();
  fill_sequences();
}

/* Between them, the first three have every tensor. The first two are GRUs. */
enum { PADDED_LAYER, PACKED_SCAN, LSTM_LAYER, RNN_LAYER, SETUPS };

static void choose(int setup) {
  current = rnn_plain_case(setup == LSTM_LAYER  ? PROJECTED_LSTM
                           : setup == RNN_LAYER ? PLAIN_RNN
                                                : RESET_AFTER,
                           TRIMTAB_FLOAT32, STEPS, BATCH, HIDDEN);
  current.inputs = INPUTS;
  current.has_resets = true;
  current.is_layer = setup != PACKED_SCAN;
  current.has_peepholes = setup == LSTM_LAYER;
  current.joins_biases = setup == PACKED_SCAN;
  current.ends = current.is_layer ? BY_LENGTHS : BY_OFFSETS;
}

static void begin_as(int setup, int which_pass) {
  choose(setup);
  begin(which_pass);
}

static void expect_refused_in_each_setup(fault spoil, uint64_t among) {
  for (int setup = 0; setup < SETUPS; setup++) {
    choose(setup);
    expect_each_refused(&rnn_family, begin, spoil, among & ~rnn_case_absent(&current));
  }
}

static void malformed_tensors(void **state) {
  (void)state;
  for (int i = 0; i < COUNT_OF(malformations); i++) {
    expect_refused_in_each_setup(malformations[i],
                                 malformations[i] == misaligned ? ~BIT(RESETS) : UINT64_MAX);
  }
}

static void overlapping_outputs(void **state) {
  (void)state;
  const uint64_t gradients = rnn_family.passes[DOUBLE_BACKWARD].outputs;
  expect_refused_in_each_setup(overlaps_itself, gradients | WITH_C(H_FINAL));
  expect_refused_in_each_setup(overlaps_x, gradients | WITH_C(H_FINAL));
  const struct {
    int which_pass, output, over;
  } pairs[] = {{FORWARD, Y, X},
               {FORWARD, GATES, R},
               {FORWARD, H_FINAL, LENGTHS},
               {BACKWARD, DX, X},
               {BACKWARD, DH0, DH_FINAL},
               {BACKWARD, DWEIGHTS + RECURRENT_WEIGHT, R},
               {DOUBLE_BACKWARD, DX, DDX},
               {DOUBLE_BACKWARD, DDY, DY},
               {DOUBLE_BACKWARD, DDH_FINAL, DDH0}};
  for (int i = 0; i < COUNT_OF(pairs); i++) {
    begin_as(PADDED_LAYER, pairs[i].which_pass);
    trial.tensors[pairs[i].output].data = trial.tensors[pairs[i].over].data;
    expect_invalid(rnn_family.names[pairs[i].output]);
  }
  begin_as(PADDED_LAYER, FORWARD);
  trial.tensors[H_FINAL].data = &memory.tensors[H0][1];
  expect_invalid("h_final");
}

static void wrong_shapes(void **state) {
  (void)state;
  /* The sizes come from these. */
  const uint64_t deciding = BIT(W) | BIT(OFFSETS) | BIT(R) | BIT(WEIGHTS + PROJECTION_WEIGHT);
  expect_refused_in_each_setup(wrong_extent, EVERY_TENSOR & ~deciding);
  for (int which = FORWARD; which < PASSES; which++) {
    begin_as(PADDED_LAYER, which);
    reshape(H0, SHAPE(BATCH + 1, HIDDEN));
    expect_invalid_showing("h0", "(3, 4)", "(2, 4)");
    reshape(H0, SHAPE(2, BATCH, HIDDEN));
    expect_invalid_showing("h0", "(2, 2, 4)", "(2, 4)");
    begin(which);
    reshape(W, SHAPE(3 * HIDDEN - 1, INPUTS));
    expect_invalid(rnn_family.names[W]);
    begin(which);
    reshape(R, SHAPE(3, 3 * (int64_t)HIDDEN, 1));
    expect_invalid(rnn_family.names[R]);
    begin(which);
    operation.options.layout = TRIMTAB_GRU_KERAS;
    expect_invalid(rnn_family.names[R]);
  }
  begin_as(PADDED_LAYER, FORWARD);
  reshape(X, SHAPE(ROWS, INPUTS));
  expect_invalid("x");
  begin_as(PACKED_SCAN, FORWARD);
  reshape(OFFSETS, SHAPE(0));
  retype(BIT(OFFSETS), TRIMTAB_INT32);
  expect_invalid("offsets");
}

static void becomes_int8(trimtab_tensor *t) { t->dtype = TRIMTAB_INT8; }

static void wrong_dtypes(void **state) {
  (void)state;
  expect_refused_in_each_setup(becomes_int8, EVERY_TENSOR);
  expect_refused_in_each_setup(wrong_dtype, (BIT(WEIGHTS) - 1) & ~(BIT(X) | BIT(Y)));
  begin_as(PADDED_LAYER, FORWARD);
  retype(BIT(Y), TRIMTAB_FLOAT16);
  expect_invalid_showing("y", "float16", "float32");
}

static void missing_tensors(void **state) {
  (void)state;
  const uint64_t always = BIT(X) | BIT(R), saved = BIT(Y) | BIT(GATES);
  for (int i = 0; i < PASSES * RNN_TENSORS; i++) {
    const int which = i / RNN_TENSORS, tensor = i % RNN_TENSORS;
    if (BIT(tensor) & (which == FORWARD ? always : always | saved)) {
      begin_as(PADDED_LAYER, which);
      trial.present[tensor] = NULL;
      expect_invalid(rnn_family.names[tensor]);
    }
  }
}

static void add_like(rnn_tensor tensor) {
  const array like = rnn_case_tensor(&current, tensor, ROWS);
  reshape(tensor, like.shape);
  retype(BIT(tensor), like.dtype);
}

static void tensors_that_exclude_each_other(void **state) {
  (void)state;
  const struct {
    int setup, first_pass, tensor;
  } extras[] = {{PADDED_LAYER, FORWARD, WEIGHTS + BIASES},
                {PADDED_LAYER, BACKWARD, DWEIGHTS + BIASES},
                {PADDED_LAYER, DOUBLE_BACKWARD, DDWEIGHTS + BIASES},
                {PACKED_SCAN, FORWARD, LENGTHS},
                {PADDED_LAYER, FORWARD, C0},
                {RNN_LAYER, BACKWARD, DC0},
                {RNN_LAYER, FORWARD, GATES},
                {PADDED_LAYER, FORWARD, WEIGHTS + PEEPHOLES},
                {RNN_LAYER, FORWARD, WEIGHTS + PROJECTION_WEIGHT},
                {PACKED_SCAN, BACKWARD, DWEIGHTS + INPUT_WEIGHT},
                {PACKED_SCAN, DOUBLE_BACKWARD, DDWEIGHTS + INPUT_WEIGHT}};
  for (int i = 0; i < COUNT_OF(extras); i++) {
    for (int which = extras[i].first_pass; which < PASSES; which++) {
      begin_as(extras[i].setup, which);
      add_like(extras[i].tensor);
      expect_invalid(rnn_family.names[extras[i].tensor]);
    }
  }
}

static void lengths_and_offsets_out_of_range(void **state) {
  (void)state;
  const struct {
    int setup, tensor, at, value;
    const char *shown;
  } faults[] = {{PADDED_LAYER, LENGTHS, 0, -1, "-1"},
                {PADDED_LAYER, LENGTHS, 1, STEPS + 1, "4"},
                {PACKED_SCAN, OFFSETS, 0, -1, "-1"},
                {PACKED_SCAN, OFFSETS, 2, 2, "2"},
                {PACKED_SCAN, OFFSETS, 2, ROWS + 1, "7"}};
  for (int i = 0; i < PASSES * COUNT_OF(faults); i++) {
    const int f = i / PASSES;
    begin_as(faults[f].setup, i % PASSES);
    set_index(faults[f].tensor, faults[f].at, faults[f].value);
    expect_invalid_showing(rnn_family.names[faults[f].tensor], faults[f].shown, "");
  }
  for (int which = FORWARD; which < PASSES; which++) {
    begin_as(PACKED_SCAN, which);
    operation.longest = -2;
    expect_invalid("longest");
    operation.longest = STEPS - 1;
    expect_invalid_showing("longest", "is 2", "length of 3");
  }
}

static void a_recurrent_weight_of_the_wrong_width(void **state) {
  (void)state;
  for (int setup = 0; setup < SETUPS; setup++) {
    begin_as(setup, FORWARD);
    trial.tensors[R].shape[1] = HIDDEN + 1;
    trial.tensors[R].strides[0] = HIDDEN + 1;
    expect_invalid(rnn_family.names[R]);
  }
}

static void bad_activations_of_the_other_cells(void **state) {
  (void)state;
  begin_as(LSTM_LAYER, FORWARD);
  operation.output_activation = TRIMTAB_SILU;
  expect_invalid("output_activation");
  begin_as(RNN_LAYER, FORWARD);
  operation.options.candidate_activation = TRIMTAB_GELU;
  expect_invalid("activation");
}

static void a_paddle_weight_with_gaps(void **state) {
  (void)state;
  choose(PACKED_SCAN);
  current.options.layout = TRIMTAB_GRU_PADDLE;
  begin(FORWARD);
  trial.tensors[R].strides[0]++;
  expect_invalid(rnn_family.names[R]);
}

#define EXPECT_INVALID_FIELD(field, value)                                                         \
  (operation.options = current.options, operation.options.field = (value), expect_invalid(#field))

static void bad_descriptions(void **state) {
  (void)state;
  for (int which = FORWARD; which <= PASSES; which++) {
    choose(PADDED_LAYER);
    if (which == PASSES) {
      current.is_step = true;
      current.steps = 1;
    }
    begin(which % PASSES);
    EXPECT_INVALID_FIELD(layout, (trimtab_gru_layout)(TRIMTAB_GRU_PADDLE + 1));
    EXPECT_INVALID_FIELD(gate_activation, TRIMTAB_SILU);
    EXPECT_INVALID_FIELD(candidate_activation, TRIMTAB_LEAKY_RELU);
    EXPECT_INVALID_FIELD(candidate_activation, (trimtab_activation)99);
    EXPECT_INVALID_FIELD(clip, -1);
    EXPECT_INVALID_FIELD(clip, NAN);
    operation.options.size = 0;
    expect_invalid("gru");
  }
}

static void bad_structs(void **state) {
  (void)state;
  const trimtab_status invalid = TRIMTAB_INVALID_ARGUMENT;
  begin_as(PADDED_LAYER, FORWARD);
  const trimtab_context *context = &trial.context;
  const trimtab_gru *gru = &operation.options;
  assert_refused(trimtab_gru_forward(context, gru, NULL), invalid, "args");
  assert_refused(trimtab_gru_backward(context, gru, NULL), invalid, "args");
  assert_refused(trimtab_gru_double_backward(context, gru, NULL), invalid, "args");
  assert_refused(trimtab_gru_step(context, gru, NULL), invalid, "args");
  trimtab_gru_weights weights = {0, trial.present[W], .recurrent_weight = trial.present[R]};
  trimtab_gru_forward_args args = {sizeof args, .x = trial.present[X]};
  assert_refused(trimtab_gru_forward(context, gru, &args), invalid, "weights");
  args.weights = &weights;
  assert_refused(trimtab_gru_forward(context, gru, &args), invalid, "weights");
  weights.size = sizeof weights;
  assert_refused(trimtab_gru_forward(context, NULL, &args), invalid, "gru");
  assert_refused(trimtab_gru_forward_workspace(context, gru, &args, NULL), invalid, "bytes");
  assert_refused(trimtab_gru_packed_bytes(context, gru, &weights, NULL), invalid, "bytes");
  assert_refused(trimtab_gru_pack(context, gru, &weights, NULL), invalid, "packed");
  args.sequences = &(trimtab_gru_sequences){0};
  assert_refused(trimtab_gru_forward(context, gru, &args), invalid, "sequences");
  args.size = 0;
  assert_refused(trimtab_gru_forward(context, gru, &args), invalid, "args");
}

static void too_little_workspace(void **state) {
  (void)state;
  for (int i = 0; i < PASSES * SETUPS; i++) {
    begin_as(i / PASSES, i % PASSES);
    assert_ok(invoke(&trial.context.workspace_bytes));
    assert_in_range(trial.context.workspace_bytes, 1, WORKSPACE_BYTES);
    trial.context.workspace_bytes--;
    expect_status(TRIMTAB_WORKSPACE_TOO_SMALL, "workspace");
  }
}

/* ---- Streaming ---- */

static trimtab_gru_packed packed;

static trimtab_status pack(const void *gru, const trimtab_context *context,
                           const trimtab_tensor *const *t, size_t *bytes) {
  (void)bytes;
  const trimtab_gru_weights weights = {sizeof weights, t[W], .recurrent_weight = t[R]};
  return trimtab_gru_pack(context, gru, &weights, &packed);
}

static trimtab_status step(const void *gru, const trimtab_context *context,
                           const trimtab_tensor *const *t, size_t *bytes) {
  const trimtab_gru_step_args args = {sizeof args, &packed,   t[X],
                                      t[H0],       t[RESETS], .h_next = t[H_FINAL]};
  return INVOKE(trimtab_gru_step, context, gru, &args, bytes);
}

/* The packed weights take the second half of the trial's workspace. */
static void begin_streaming(invoker function) {
  choose(PADDED_LAYER);
  current.is_step = true;
  current.steps = 1;
  begin(FORWARD);
  trial.context.workspace_bytes = WORKSPACE_BYTES / 2;
  packed = (trimtab_gru_packed){sizeof packed, memory.workspace + WORKSPACE_BYTES / 2,
                                .bytes = WORKSPACE_BYTES / 2};
  assert_ok(pack(&operation.options, &trial.context, trial.present, NULL));
  trial.invoke = function;
}

static void bad_room_for_packed_weights(void **state) {
  (void)state;
  begin_streaming(pack);
  packed.bytes = 8;
  expect_invalid("packed");
  begin_streaming(pack);
  packed.data = NULL;
  expect_invalid("packed");
  packed.data = trial.tensors[R].data;
  expect_invalid("packed");
  begin_streaming(pack);
  trial.present[R] = NULL;
  expect_invalid(rnn_family.names[R]);
}

static void bad_steps(void **state) {
  (void)state;
  const struct {
    int tensor;
    const char *name;
  } tensors[] = {{X, "x"}, {H0, "h"}, {RESETS, "resets"}, {H_FINAL, "h_next"}};
  const fault faults[] = {no_size, no_data, on_a_gpu, wrong_extent, wrong_dtype};
  for (int i = 0; i < COUNT_OF(tensors) * COUNT_OF(faults); i++) {
    begin_streaming(step);
    faults[i / COUNT_OF(tensors)](&trial.tensors[tensors[i % COUNT_OF(tensors)].tensor]);
    expect_invalid(tensors[i % COUNT_OF(tensors)].name);
  }
  begin_streaming(step);
  overlaps_x(&trial.tensors[H_FINAL]);
  expect_invalid("h_next");
  trial.present[H_FINAL] = NULL;
  expect_invalid("h_next");
  begin_streaming(step);
  operation.options.layout = TRIMTAB_GRU_ONNX;
  expect_invalid("packed");
  begin_streaming(step);
  packed.hidden_size--;
  expect_invalid("packed");
  begin_streaming(step);
  packed.device.type = TRIMTAB_CUDA;
  expect_invalid("packed");
  packed = (trimtab_gru_packed)TRIMTAB_GRU_PACKED_INIT;
  expect_invalid("packed");
}

static trimtab_status step_as_rnn(const void *gru, const trimtab_context *context,
                                  const trimtab_tensor *const *t, size_t *bytes) {
  (void)gru;
  const trimtab_rnn_step_args args = {sizeof args, &packed, t[X], .h_next = t[H_FINAL]};
  return INVOKE(trimtab_rnn_step, context, &(trimtab_rnn)TRIMTAB_RNN_INIT, &args, bytes);
}

static void packed_weights_serve_only_their_own_cell(void **state) {
  (void)state;
  begin_streaming(step_as_rnn);
  expect_invalid_showing("packed", "a GRU", "an RNN");
}

/* What follows the released struct belongs to the caller. */
static void a_packed_struct_of_the_first_release(void **state) {
  (void)state;
  begin_streaming(pack);
  packed.size = offsetof(trimtab_gru_packed, projection_size);
  packed.projection_size = -7;
  assert_ok(invoke(NULL));
  trial.invoke = step;
  assert_ok(invoke(NULL));
  assert_int_equal(packed.projection_size, -7);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(malformed_tensors),
                                     cmocka_unit_test(overlapping_outputs),
                                     cmocka_unit_test(wrong_shapes),
                                     cmocka_unit_test(wrong_dtypes),
                                     cmocka_unit_test(missing_tensors),
                                     cmocka_unit_test(tensors_that_exclude_each_other),
                                     cmocka_unit_test(lengths_and_offsets_out_of_range),
                                     cmocka_unit_test(a_paddle_weight_with_gaps),
                                     cmocka_unit_test(bad_descriptions),
                                     cmocka_unit_test(bad_structs),
                                     cmocka_unit_test(too_little_workspace),
                                     cmocka_unit_test(bad_room_for_packed_weights),
                                     cmocka_unit_test(bad_steps),
                                     cmocka_unit_test(a_recurrent_weight_of_the_wrong_width),
                                     cmocka_unit_test(bad_activations_of_the_other_cells),
                                     cmocka_unit_test(packed_weights_serve_only_their_own_cell),
                                     cmocka_unit_test(a_packed_struct_of_the_first_release)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
