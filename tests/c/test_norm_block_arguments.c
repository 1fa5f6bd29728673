/* Bad arguments among the operands of a norm's block. */
#include "harness/trial.h"
#include "norm/passes.h"

static trimtab_norm norm;

/* Gives the tensors that are present. */
static uint64_t begin_with(int pass, trimtab_norm_kind kind, trimtab_activation activation,
                           uint64_t operands) {
  const norm_case c = {.kind = kind,
                       .activation = activation,
                       .shape = SHAPE(2, 6, 4),
                       .axis = -1,
                       .groups = 3,
                       .block = operands,
                       .broadcast = {0, BIT(1), BIT(1), 0}};
  const uint64_t present = norm_case_arguments(&c, pass);
  norm = norm_case_description(&c);
  open_trial(norm_passes[pass].invoke, &norm);
  for (norm_tensor tensor = X; tensor < NORM_TENSORS; tensor++) {
    reshape(tensor, norm_case_shape(&c, tensor));
    trial.present[tensor] = present & BIT(tensor) ? &trial.tensors[tensor] : NULL;
  }
  prove_trial_valid();
  return present;
}

static uint64_t begin(int pass, trimtab_norm_kind kind) {
  return begin_with(pass, kind, TRIMTAB_PRELU, BLOCK_VALUES | BIT(EXTRA_DY));
}

static void expect_invalid_in_each(fault spoil, uint64_t among) {
  for (int i = 0; i < 2 * PASSES; i++) {
    for (norm_tensor tensor = GATE; tensor < NORM_TENSORS; tensor++) {
      if (begin(i / 2, i % 2 ? TRIMTAB_GROUP_NORM : TRIMTAB_LAYER_NORM) & among & BIT(tensor)) {
        spoil(&trial.tensors[tensor]);
        expect_invalid(norm_tensor_name(tensor));
      }
    }
  }
}

static void malformed_and_mismatched_tensors(void **state) {
  (void)state;
  for (int i = 0; i < COUNT_OF(malformations); i++) {
    expect_invalid_in_each(malformations[i], EVERY_TENSOR);
  }
  expect_invalid_in_each(wrong_extent, EVERY_TENSOR);
  expect_invalid_in_each(not_a_float, EVERY_TENSOR);
  expect_invalid_in_each(too_wide, FULL_TENSORS);
  begin(FORWARD, TRIMTAB_LAYER_NORM); /* the skip is not broadcast */
  reshape(SKIP, SHAPE(2, 1, 4));
  expect_invalid_showing("skip", "(2, 1, 4)", "(2, 6, 4)");
  begin(FORWARD, TRIMTAB_LAYER_NORM);
  retype(BIT(X), TRIMTAB_FLOAT16);
  retype(BIT(SKIP), TRIMTAB_BFLOAT16);
  expect_invalid("skip");
}

static void overlapping_outputs(void **state) {
  (void)state;
  expect_invalid_in_each(overlaps_itself, EVERY_OUTPUT);
  expect_invalid_in_each(overlaps_x, EVERY_OUTPUT);
  const struct {
    int pass;
    norm_tensor output, input;
  } pairs[] = {{FORWARD, SUM, SKIP},
               {FORWARD, Y, GATE},
               {FORWARD, Y, SHIFT},
               {BACKWARD, DX, SKIP},
               {BACKWARD, DX, EXTRA_DY},
               {BACKWARD, DSKIP, DY},
               {BACKWARD, DBRANCH, BRANCH},
               {DOUBLE_BACKWARD, DDSUM, DDX},
               {DOUBLE_BACKWARD, DX, FIRST_DX},
               {DOUBLE_BACKWARD, DDY, DDSKIP}};
  for (int i = 0; i < COUNT_OF(pairs); i++) {
    begin(pairs[i].pass, TRIMTAB_LAYER_NORM);
    trial.present[pairs[i].output] = trial.present[pairs[i].input];
    expect_invalid(norm_tensor_name(pairs[i].output));
  }
}

static void only_prelu_has_a_slope_and_needs_it(void **state) {
  (void)state;
  for (int pass = FORWARD; pass < PASSES; pass++) {
    begin(pass, TRIMTAB_BATCH_NORM);
    trial.present[SLOPE] = NULL;
    expect_invalid("slope");
    for (int order = FORWARD; order <= pass; order++) {
      const norm_tensor tensor = SLOPE + order * BLOCK_OPERANDS;
      begin_with(pass, TRIMTAB_BATCH_NORM, TRIMTAB_LEAKY_RELU, 0);
      trial.present[tensor] = &trial.tensors[tensor];
      expect_invalid(norm_tensor_name(tensor));
    }
  }
}

static void y_must_tell_the_activations_input(void **state) {
  (void)state;
  const trimtab_activation others[] = {TRIMTAB_LEAKY_RELU, TRIMTAB_SILU, TRIMTAB_GELU_TANH,
                                       TRIMTAB_GELU, TRIMTAB_HARDSWISH};
  for (int pass = BACKWARD; pass < PASSES; pass++) {
    for (int i = 0; i < COUNT_OF(others); i++) {
      begin_with(pass, TRIMTAB_BATCH_NORM, TRIMTAB_LEAKY_RELU, BIT(SKIP) | BIT(Y));
      norm.activation = others[i], norm.negative_slope = -0.5;
      expect_invalid("y");
    }
    begin(pass, TRIMTAB_BATCH_NORM);
    trial.present[Y] = &trial.tensors[Y];
    expect_invalid("y");
  }
}

static void gradients_before_the_sum_need_their_factors(void **state) {
  (void)state;
  for (int pass = BACKWARD; pass < PASSES; pass++) {
    begin(pass, TRIMTAB_RMS_NORM);
    trial.present[BRANCH] = NULL;
    expect_invalid("branch");
  }
  const norm_tensor wanted[] = {DGATE, DINPUT_BIAS, DBRANCH};
  for (int i = 0; i < COUNT_OF(wanted); i++) {
    begin(DOUBLE_BACKWARD, TRIMTAB_RMS_NORM);
    trial.present[FIRST_DX] = trial.present[wanted[(i + 1) % 3]] =
        trial.present[wanted[(i + 2) % 3]] = NULL;
    expect_invalid("first_dx");
  }
}

static void only_axis_is_for_rows_and_changes_their_shapes(void **state) {
  (void)state;
  for (int pass = FORWARD; pass < PASSES; pass++) {
    begin(pass, TRIMTAB_GROUP_NORM);
    norm.only_axis = 1;
    expect_invalid("only_axis");
    begin_with(pass, TRIMTAB_LAYER_NORM, TRIMTAB_IDENTITY, 0);
    norm.only_axis = norm.axis = 1;
    expect_invalid_showing("weight", "(4)", "(6)");
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(malformed_and_mismatched_tensors),
      cmocka_unit_test(overlapping_outputs),
      cmocka_unit_test(only_prelu_has_a_slope_and_needs_it),
      cmocka_unit_test(y_must_tell_the_activations_input),
      cmocka_unit_test(gradients_before_the_sum_need_their_factors),
      cmocka_unit_test(only_axis_is_for_rows_and_changes_their_shapes)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
