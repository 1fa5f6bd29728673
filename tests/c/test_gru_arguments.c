/* Bad arguments to the GRU. */
#include "harness/trial.h"
#include "rnn/case.h"

enum { STEPS = 3, BATCH = 2, HIDDEN = 4, INPUTS = 5, ROWS = STEPS * BATCH };
enum { W = WEIGHTS + INPUT_WEIGHT, R = WEIGHTS + RECURRENT_WEIGHT };

static gru_case current;
static gru_operation operation;

static void set_index(gru_tensor tensor, int at, int32_t value) {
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
  operation = (gru_operation){current.gru, -1};
  open_trial(current.is_step ? gru_pack_and_step : gru_family.passes[which_pass].invoke,
             &operation);
  for (gru_tensor tensor = X; tensor < GRU_TENSORS; tensor++) {
    const array like = gru_case_tensor(&current, tensor, current.steps * BATCH);
    if (!(BIT(tensor) & gru_case_absent(&current))) {
      reshape(tensor, like.shape);
      retype(BIT(tensor), like.dtype);
    }
  }
  fill_sequences();
  prove_trial_valid();
  fill_sequences();
}

/* Between them, these two have every tensor. */
enum { PADDED_LAYER, PACKED_SCAN, FORMS };

static void choose(int form) {
  current = gru_plain_case(TRIMTAB_FLOAT32, STEPS, BATCH, HIDDEN);
  current.inputs = INPUTS;
  current.has_resets = true;
  current.is_layer = form == PADDED_LAYER;
  current.joins_biases = form == PACKED_SCAN;
  current.ends = form == PADDED_LAYER ? BY_LENGTHS : BY_OFFSETS;
}

static void begin_as(int form, int which_pass) {
  choose(form);
  begin(which_pass);
}

static void expect_refused_in_each_form(fault spoil, unsigned among) {
  for (int form = 0; form < FORMS; form++) {
    choose(form);
    expect_each_refused(&gru_family, begin, spoil, among & ~gru_case_absent(&current));
  }
}

static void malformed_tensors(void **state) {
  (void)state;
  for (int i = 0; i < COUNT_OF(malformations); i++) {
    expect_refused_in_each_form(malformations[i],
                                malformations[i] == misaligned ? (unsigned)~BIT(RESETS) : ~0U);
  }
}

static void overlapping_outputs(void **state) {
  (void)state;
  const unsigned gradients = gru_family.passes[DOUBLE_BACKWARD].outputs;
  expect_refused_in_each_form(overlaps_itself, gradients | BIT(H_FINAL));
  expect_refused_in_each_form(overlaps_x, gradients | BIT(H_FINAL));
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
    expect_invalid(gru_family.names[pairs[i].output]);
  }
  begin_as(PADDED_LAYER, FORWARD);
  trial.tensors[H_FINAL].data = &memory.tensors[H0][1];
  expect_invalid("h_final");
}

static void wrong_shapes(void **state) {
  (void)state;
  /* The sizes come from these. */
  const unsigned deciding = BIT(W) | BIT(OFFSETS);
  expect_refused_in_each_form(wrong_extent, EVERY_TENSOR & ~deciding);
  for (int which = FORWARD; which < PASSES; which++) {
    begin_as(PADDED_LAYER, which);
    reshape(H0, SHAPE(BATCH + 1, HIDDEN));
    expect_invalid_showing("h0", "(3, 4)", "(2, 4)");
    reshape(H0, SHAPE(2, BATCH, HIDDEN));
    expect_invalid_showing("h0", "(2, 2, 4)", "(2, 4)");
    begin(which);
    reshape(W, SHAPE(3 * HIDDEN - 1, INPUTS));
    expect_invalid(gru_family.names[W]);
    begin(which);
    reshape(R, SHAPE(3, 3 * (int64_t)HIDDEN, 1));
    expect_invalid(gru_family.names[R]);
    begin(which);
    operation.gru.layout = TRIMTAB_GRU_KERAS;
    expect_invalid(gru_family.names[R]);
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
  expect_refused_in_each_form(becomes_int8, EVERY_TENSOR);
  expect_refused_in_each_form(wrong_dtype, (BIT(WEIGHTS) - 1) & ~(BIT(X) | BIT(Y)));
  begin_as(PADDED_LAYER, FORWARD);
  retype(BIT(Y), TRIMTAB_FLOAT16);
  expect_invalid_showing("y", "float16", "float32");
}

static void missing_tensors(void **state) {
  (void)state;
  const unsigned always = BIT(X) | BIT(R), saved = BIT(Y) | BIT(GATES);
  for (int i = 0; i < PASSES * GRU_TENSORS; i++) {
    const int which = i / GRU_TENSORS, tensor = i % GRU_TENSORS;
    if (BIT(tensor) & (which == FORWARD ? always : always | saved)) {
      begin_as(PADDED_LAYER, which);
      trial.present[tensor] = NULL;
      expect_invalid(gru_family.names[tensor]);
    }
  }
}

static void add_like(gru_tensor tensor) {
  const array like = gru_case_tensor(&current, tensor, ROWS);
  reshape(tensor, like.shape);
  retype(BIT(tensor), like.dtype);
}

static void tensors_that_exclude_each_other(void **state) {
  (void)state;
  const struct {
    int form, first_pass, tensor;
  } extras[] = {{PADDED_LAYER, FORWARD, WEIGHTS + BIASES},
                {PADDED_LAYER, BACKWARD, DWEIGHTS + BIASES},
                {PADDED_LAYER, DOUBLE_BACKWARD, DDWEIGHTS + BIASES},
                {PACKED_SCAN, FORWARD, LENGTHS},
                {PACKED_SCAN, BACKWARD, DWEIGHTS + INPUT_WEIGHT},
                {PACKED_SCAN, DOUBLE_BACKWARD, DDWEIGHTS + INPUT_WEIGHT}};
  for (int i = 0; i < COUNT_OF(extras); i++) {
    for (int which = extras[i].first_pass; which < PASSES; which++) {
      begin_as(extras[i].form, which);
      add_like(extras[i].tensor);
      expect_invalid(gru_family.names[extras[i].tensor]);
    }
  }
}

static void lengths_and_offsets_out_of_range(void **state) {
  (void)state;
  const struct {
    int form, tensor, at, value;
    const char *shown;
  } faults[] = {{PADDED_LAYER, LENGTHS, 0, -1, "-1"},
                {PADDED_LAYER, LENGTHS, 1, STEPS + 1, "4"},
                {PACKED_SCAN, OFFSETS, 0, -1, "-1"},
                {PACKED_SCAN, OFFSETS, 2, 2, "2"},
                {PACKED_SCAN, OFFSETS, 2, ROWS + 1, "7"}};
  for (int i = 0; i < PASSES * COUNT_OF(faults); i++) {
    const int f = i / PASSES;
    begin_as(faults[f].form, i % PASSES);
    set_index(faults[f].tensor, faults[f].at, faults[f].value);
    expect_invalid_showing(gru_family.names[faults[f].tensor], faults[f].shown, "");
  }
  for (int which = FORWARD; which < PASSES; which++) {
    begin_as(PACKED_SCAN, which);
    operation.longest = -2;
    expect_invalid("longest");
    operation.longest = STEPS - 1;
    expect_invalid_showing("longest", "is 2", "length of 3");
  }
}

static void a_paddle_weight_with_gaps(void **state) {
  (void)state;
  choose(PACKED_SCAN);
  current.gru.layout = TRIMTAB_GRU_PADDLE;
  begin(FORWARD);
  trial.tensors[R].strides[0]++;
  expect_invalid(gru_family.names[R]);
}

#define EXPECT_INVALID_FIELD(field, value)                                                         \
  (operation.gru = current.gru, operation.gru.field = (value), expect_invalid(#field))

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
    operation.gru.size = 0;
    expect_invalid("gru");
  }
}

static void bad_structs(void **state) {
  (void)state;
  const trimtab_status invalid = TRIMTAB_INVALID_ARGUMENT;
  begin_as(PADDED_LAYER, FORWARD);
  const trimtab_context *context = &trial.context;
  const trimtab_gru *gru = &operation.gru;
  assert_refused(trimtab_gru_forward(context, gru, NULL), invalid, "args");
  assert_refused(trimtab_gru_backward(context, gru, NULL), invalid, "args");
  assert_refused(trimtab_gru_double_backward(context, gru, NULL), invalid, "args");
  assert_refused(trimtab_gru_step(context, gru, NULL), invalid, "args");
  trimtab_gru_weights weights = {0, trial.present[W], trial.present[R], NULL, NULL, NULL};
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
  for (int i = 0; i < PASSES * FORMS; i++) {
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
  const trimtab_gru_weights weights = {sizeof weights, t[W], t[R], NULL, NULL, NULL};
  return trimtab_gru_pack(context, gru, &weights, &packed);
}

static trimtab_status step(const void *gru, const trimtab_context *context,
                           const trimtab_tensor *const *t, size_t *bytes) {
  const trimtab_gru_step_args args = {sizeof args, &packed, t[X], t[H0], t[RESETS], t[H_FINAL]};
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
  assert_ok(pack(&operation.gru, &trial.context, trial.present, NULL));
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
  expect_invalid(gru_family.names[R]);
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
  operation.gru.layout = TRIMTAB_GRU_ONNX;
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
                                     cmocka_unit_test(bad_steps)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
