/* A bad argument gets a status and a message that starts with its name, and nothing is written. */
#include "harness/trial.h"
#include "norm/passes.h"

#include <math.h>

static trimtab_norm norm;

static void begin(int pass, trimtab_norm_kind kind) {
  norm_case c = {.kind = kind, .shape = SHAPE(2, 6, 4), .axis = -1, .groups = 3};
  c.has_residual = true;
  c.running = may_run_statistics(&c) ? UPDATE : NO_RUNNING;
  norm = norm_case_description(&c);
  open_trial(norm_passes[pass].invoke, &norm);
  for (norm_tensor tensor = X; tensor < PLAIN_TENSORS; tensor++) {
    reshape(tensor, norm_case_shape(&c, tensor));
    trial.present[tensor] =
        norm_case_arguments(&c, pass) & BIT(tensor) ? &trial.tensors[tensor] : NULL;
  }
  prove_trial_valid();
}

/* ---- Tensors ---- */

static void expect_invalid_in_each(fault spoil, uint64_t among, bool outputs_only) {
  for (int i = 0; i < PASSES * KINDS; i++) {
    const norm_pass *pass = &norm_passes[i / KINDS];
    for (norm_tensor tensor = X; tensor < PLAIN_TENSORS; tensor++) {
      begin(i / KINDS, (trimtab_norm_kind)(i % KINDS));
      if (trial.present[tensor] &&
          BIT(tensor) & among & (pass->outputs | (outputs_only ? 0 : pass->inputs))) {
        spoil(&trial.tensors[tensor]);
        expect_invalid(norm_tensor_name(tensor));
      }
    }
  }
}

static void malformed_tensors(void **state) {
  (void)state;
  for (int i = 0; i < COUNT_OF(malformations); i++) {
    expect_invalid_in_each(malformations[i], EVERY_PLAIN_TENSOR, false);
  }
}

static void tensors_that_do_not_match_x(void **state) {
  (void)state;
  const uint64_t saved = BIT(MEAN) | BIT(RSTD),
                 typed = FULL_INPUTS | FULL_OUTPUTS | RESIDUALS | saved;
  expect_invalid_in_each(wrong_extent, EVERY_PLAIN_TENSOR & ~BIT(X), false);
  expect_invalid_in_each(too_wide, typed & ~BIT(X), false);
  expect_invalid_in_each(wrong_dtype, saved, false);
  begin(FORWARD, TRIMTAB_LAYER_NORM); /* 16 bits may stand beside float32 alone */
  retype(BIT(X), TRIMTAB_FLOAT16);
  retype(BIT(Y), TRIMTAB_BFLOAT16);
  expect_invalid("y");
  retype(BIT(X), TRIMTAB_FLOAT64);
  expect_invalid("residual");
  begin(FORWARD, TRIMTAB_LAYER_NORM);
  reshape(Y, SHAPE(12, 4));
  expect_invalid("y");
  begin(FORWARD, TRIMTAB_LAYER_NORM);
  reshape(RESIDUAL, SHAPE(1, 2, 6, 4));
  expect_invalid("residual");
  begin(BACKWARD, TRIMTAB_GROUP_NORM);
  reshape(MEAN, SHAPE(3, 2));
  expect_invalid("mean");
}

static void overlapping_outputs(void **state) {
  (void)state;
  expect_invalid_in_each(overlaps_itself, EVERY_PLAIN_TENSOR, true);
  expect_invalid_in_each(overlaps_x, EVERY_PLAIN_TENSOR, true);
  begin(FORWARD, TRIMTAB_LAYER_NORM);
  trial.present[SUM] = trial.present[Y];
  expect_invalid("sum");
  begin(BACKWARD, TRIMTAB_LAYER_NORM);
  trial.present[DWEIGHT] = trial.present[WEIGHT];
  expect_invalid("dweight");
  begin(FORWARD, TRIMTAB_LAYER_NORM); /* x's memory, and not its view */
  trial.tensors[Y].data = trial.tensors[X].data;
  trial.tensors[Y].strides[1] = 1;
  trial.tensors[Y].strides[2] = 6;
  expect_invalid("y");
}

static void interleaved_outputs_do_not_overlap(void **state) {
  (void)state;
  begin(FORWARD, TRIMTAB_BATCH_NORM);
  trial.tensors[RSTD].data = &memory.tensors[MEAN][1];
  trial.tensors[MEAN].strides[0] = trial.tensors[RSTD].strides[0] = 2;
  assert_ok(invoke(NULL));
}

static void missing_tensors(void **state) {
  (void)state;
  for (int i = 0; i < PASSES * PLAIN_TENSORS; i++) {
    const norm_tensor tensor = (norm_tensor)(i % PLAIN_TENSORS);
    begin(i / PLAIN_TENSORS, TRIMTAB_GROUP_NORM);
    trial.present[tensor] = NULL;
    if (BIT(tensor) & norm_passes[i / PLAIN_TENSORS].required) {
      expect_invalid(norm_tensor_name(tensor));
    }
  }
}

/* ---- The description and the context ---- */

#define EXPECT_INVALID_FIELD(pass, norm_kind, field, value)                                        \
  (begin(pass, norm_kind), norm.field = (value), expect_invalid(#field))

static void bad_descriptions(void **state) {
  (void)state;
  for (int pass = FORWARD; pass < PASSES; pass++) {
    EXPECT_INVALID_FIELD(pass, TRIMTAB_LAYER_NORM, kind, (trimtab_norm_kind)KINDS);
    EXPECT_INVALID_FIELD(pass, TRIMTAB_LAYER_NORM, activation, TRIMTAB_ACTIVATION_COUNT);
    EXPECT_INVALID_FIELD(pass, TRIMTAB_LAYER_NORM, activation, TRIMTAB_TANH);
    EXPECT_INVALID_FIELD(pass, TRIMTAB_LAYER_NORM, axis, 3);
    EXPECT_INVALID_FIELD(pass, TRIMTAB_RMS_NORM, axis, -4);
    EXPECT_INVALID_FIELD(pass, TRIMTAB_GROUP_NORM, groups, 4);
    EXPECT_INVALID_FIELD(pass, TRIMTAB_GROUP_NORM, groups, 0);
    EXPECT_INVALID_FIELD(pass, TRIMTAB_GROUP_NORM, groups, -3);
    EXPECT_INVALID_FIELD(pass, TRIMTAB_GROUP_NORM, use_running_statistics, true);
    EXPECT_INVALID_FIELD(pass, TRIMTAB_BATCH_NORM, epsilon, -1e-5);
    EXPECT_INVALID_FIELD(pass, TRIMTAB_BATCH_NORM, epsilon, NAN);
    EXPECT_INVALID_FIELD(pass, TRIMTAB_BATCH_NORM, epsilon, INFINITY);
    EXPECT_INVALID_FIELD(pass, TRIMTAB_BATCH_NORM, momentum, NAN);
    EXPECT_INVALID_FIELD(pass, TRIMTAB_BATCH_NORM, negative_slope, INFINITY);
  }
}

static void ranks_too_low_for_the_kind(void **state) {
  (void)state;
  for (trimtab_norm_kind kind = TRIMTAB_LAYER_NORM; (int)kind < KINDS; kind++) {
    begin(FORWARD, kind);
    trial.tensors[X].rank = kind <= TRIMTAB_RMS_NORM ? 0 : 1;
    expect_invalid("x");
  }
}

static void misplaced_running_statistics(void **state) {
  (void)state;
  for (norm_tensor tensor = RUNNING_MEAN; tensor <= RUNNING_VARIANCE; tensor++) {
    begin(FORWARD, TRIMTAB_GROUP_NORM);
    trial.present[tensor] = &trial.tensors[tensor];
    expect_invalid(norm_tensor_name(tensor));
    begin(FORWARD, TRIMTAB_BATCH_NORM);
    norm.use_running_statistics = true;
    trial.present[tensor] = NULL;
    expect_invalid(norm_tensor_name(tensor));
  }
  begin(FORWARD, TRIMTAB_BATCH_NORM); /* one value has no unbiased variance */
  reshape(X, SHAPE(1, 6));
  reshape(Y, SHAPE(1, 6));
  trial.present[RESIDUAL] = trial.present[SUM] = NULL;
  expect_invalid("running_variance");
}

static void bad_contexts(void **state) {
  (void)state;
  for (int pass = FORWARD; pass < PASSES; pass++) {
    begin(pass, TRIMTAB_LAYER_NORM);
    trial.context.threads = -1;
    expect_invalid("threads");
    begin(pass, TRIMTAB_LAYER_NORM);
    trial.context.device.type = (trimtab_device_type)99;
    expect_invalid("device");
    begin(pass, TRIMTAB_LAYER_NORM);
    trial.context.workspace = memory.tensors[X];
    trial.context.workspace_bytes = sizeof memory.tensors[X];
    expect_invalid("workspace");
  }
}

static void too_little_workspace(void **state) {
  (void)state;
  for (int pass = FORWARD; pass < PASSES; pass++) {
    begin(pass, TRIMTAB_LAYER_NORM);
    for (int axis = 0; axis < 3; axis++) { /* rows that are not contiguous need a workspace */
      trial.tensors[pass == FORWARD ? Y : DX].strides[axis] *= 2;
    }
    size_t needed = 0;
    assert_ok(invoke(&needed));
    assert_in_range(needed, 1, WORKSPACE_BYTES);
    trial.context.workspace_bytes = needed - 1;
    expect_status(TRIMTAB_WORKSPACE_TOO_SMALL, "workspace");
    trial.context.workspace_bytes = needed;
    trial.context.workspace = NULL;
    expect_status(TRIMTAB_WORKSPACE_TOO_SMALL, "workspace");
  }
}

/* ---- The structs themselves ---- */

static void wrong_struct_sizes(void **state) {
  (void)state;
  for (int pass = FORWARD; pass < PASSES; pass++) {
    begin(pass, TRIMTAB_LAYER_NORM);
    norm.size = 0;
    expect_invalid("norm");
    begin(pass, TRIMTAB_LAYER_NORM);
    trial.context.size--;
    expect_invalid("context");
  }
  norm = (trimtab_norm)TRIMTAB_NORM_INIT;
  const trimtab_status invalid = TRIMTAB_INVALID_ARGUMENT;
  assert_refused(trimtab_norm_forward(NULL, &norm, &(trimtab_norm_forward_args){0}), invalid,
                 "args");
  assert_refused(trimtab_norm_backward(NULL, &norm, &(trimtab_norm_backward_args){0}), invalid,
                 "args");
  assert_refused(trimtab_norm_double_backward(NULL, &norm, &(trimtab_norm_double_backward_args){0}),
                 invalid, "args");
}

static void a_newer_struct_serves_until_it_sets_a_new_field(void **state) {
  (void)state;
  struct {
    trimtab_norm known;
    int64_t added;
  } newer = {TRIMTAB_NORM_INIT, 0};
  newer.known.size = sizeof newer;
  begin(FORWARD, TRIMTAB_LAYER_NORM);
  assert_ok(trial.invoke(&newer, &trial.context, trial.present, NULL));
  newer.added = 1;
  assert_refused(trial.invoke(&newer, &trial.context, trial.present, NULL), TRIMTAB_UNSUPPORTED,
                 "norm");
}

static void null_pointers(void **state) {
  (void)state;
  const trimtab_status invalid = TRIMTAB_INVALID_ARGUMENT;
  for (int pass = FORWARD; pass < PASSES; pass++) {
    begin(pass, TRIMTAB_LAYER_NORM);
    assert_refused(trial.invoke(NULL, NULL, trial.present, NULL), invalid, "norm");
  }
  assert_refused(trimtab_norm_forward(NULL, &norm, NULL), invalid, "args");
  assert_refused(trimtab_norm_backward(NULL, &norm, NULL), invalid, "args");
  assert_refused(trimtab_norm_double_backward(NULL, &norm, NULL), invalid, "args");
  trimtab_norm_forward_args args = TRIMTAB_NORM_FORWARD_ARGS_INIT;
  args.x = trial.present[X];
  assert_refused(trimtab_norm_forward_workspace(NULL, &norm, &args, NULL), invalid, "bytes");
  assert_refused(trimtab_code_path(trial.context.device, NULL), invalid, "name");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(malformed_tensors),
      cmocka_unit_test(tensors_that_do_not_match_x),
      cmocka_unit_test(overlapping_outputs),
      cmocka_unit_test(interleaved_outputs_do_not_overlap),
      cmocka_unit_test(missing_tensors),
      cmocka_unit_test(bad_descriptions),
      cmocka_unit_test(ranks_too_low_for_the_kind),
      cmocka_unit_test(misplaced_running_statistics),
      cmocka_unit_test(bad_contexts),
      cmocka_unit_test(too_little_workspace),
      cmocka_unit_test(wrong_struct_sizes),
      cmocka_unit_test(a_newer_struct_serves_until_it_sets_a_new_field),
      cmocka_unit_test(null_pointers)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
