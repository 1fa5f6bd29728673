/* Bad arguments to int8 group norm and to the conversions. */
#include "harness/trial.h"
#include "int8/case.h"

static int8_operation operation;

static void reshape_blocked(norm_tensor tensor, shape s) {
  reshape(tensor, s);
  retype(BIT(tensor), TRIMTAB_INT8);
}

static void begin(invoker function) {
  operation = (int8_operation){TRIMTAB_NORM_INIT, 6, 0.5, 0.5};
  operation.norm.kind = TRIMTAB_GROUP_NORM;
  operation.norm.groups = 3;
  open_trial(function, &operation);
  reshape_blocked(X, SHAPE(2, 1, 4, BLOCK));
  reshape_blocked(Y, SHAPE(2, 1, 4, BLOCK));
  reshape(WEIGHT, SHAPE(6));
  reshape(BIAS, SHAPE(6));
  if (function != invoke_int8_norm) {
    reshape(function == invoke_quantize ? X : Y, SHAPE(2, 6, 4));
  }
  prove_trial_valid();
}

static const struct {
  invoker function;
  norm_tensor tensor;
  const char *name;
} arguments[] = {{invoke_int8_norm, X, "x"},           {invoke_int8_norm, Y, "y"},
                 {invoke_quantize, Y, "blocked"},      {invoke_dequantize, X, "blocked"},
                 {invoke_int8_norm, WEIGHT, "weight"}, {invoke_int8_norm, BIAS, "bias"},
                 {invoke_quantize, X, "values"},       {invoke_dequantize, Y, "values"}};

enum { BLOCKED_ARGUMENTS = 4 }; /* they come first */

static void spoil_argument(int index, fault spoil) {
  begin(arguments[index].function);
  spoil(&trial.tensors[arguments[index].tensor]);
  expect_invalid(arguments[index].name);
}

static void becomes_int8(trimtab_tensor *t) { t->dtype = TRIMTAB_INT8; }
static void has_gaps(trimtab_tensor *t) { t->strides[0] += BLOCK; }

static void malformed_tensors(void **state) {
  (void)state;
  for (int index = 0; index < COUNT_OF(arguments); index++) {
    const bool is_blocked = index < BLOCKED_ARGUMENTS;
    for (int i = 0; i < COUNT_OF(malformations); i++) {
      if (!is_blocked || malformations[i] != misaligned) {
        spoil_argument(index, malformations[i]);
      }
    }
    spoil_argument(index, is_blocked ? wrong_dtype : becomes_int8);
  }
}

static void tensors_that_are_not_blocked(void **state) {
  (void)state;
  for (int index = 0; index < BLOCKED_ARGUMENTS; index++) {
    spoil_argument(index, has_gaps);
    reshape_blocked(arguments[index].tensor, SHAPE(2, 1, 4, 16));
    expect_invalid_showing(arguments[index].name, "(2, 1, 4, 16)", "(2, 1, 4, 32)");
    trial.present[arguments[index].tensor] = NULL;
    expect_invalid(arguments[index].name);
  }
  begin(invoke_int8_norm);
  reshape_blocked(X, SHAPE(2, BLOCK));
  expect_invalid("x");
}

static void tensors_that_do_not_match(void **state) {
  (void)state;
  begin(invoke_int8_norm);
  reshape(BIAS, SHAPE(BLOCK));
  expect_invalid_showing("bias", "(32)", "(6)");
  overlaps_x(&trial.tensors[Y]);
  expect_invalid("y");
  begin(invoke_quantize);
  reshape(X, SHAPE(6));
  expect_invalid("values");
  reshape(X, SHAPE(2, 6, 1, 1, 1, 1, 1, 4));
  expect_invalid("values");
}

static void bad_descriptions(void **state) {
  (void)state;
  const int64_t channels[] = {-1, 0, BLOCK + 1, INT64_MAX, INT64_MIN};
  for (int i = 0; i < COUNT_OF(channels); i++) {
    begin(invoke_int8_norm);
    operation.channels = channels[i];
    expect_invalid("channels");
  }
  begin(invoke_int8_norm);
  operation.norm.activation = TRIMTAB_PRELU;
  expect_invalid("activation");
  begin(invoke_int8_norm);
  operation.norm.groups = 4;
  expect_invalid("groups");
  operation.norm.kind = TRIMTAB_INSTANCE_NORM;
  expect_invalid("kind");
  assert_refused(trimtab_int8_norm_forward(NULL, &operation.norm, NULL), TRIMTAB_INVALID_ARGUMENT,
                 "args");
  assert_refused(trimtab_quantize(NULL, NULL), TRIMTAB_INVALID_ARGUMENT, "args");
  assert_refused(trimtab_dequantize(NULL, NULL), TRIMTAB_INVALID_ARGUMENT, "args");
}

static void bad_scales(void **state) {
  (void)state;
  const double scales[] = {0, -1, NAN, INFINITY, 1e-300, 1e300};
  for (int i = 0; i < COUNT_OF(scales); i++) {
    begin(invoke_int8_norm);
    operation.output_scale = scales[i];
    expect_invalid("output_scale");
    operation.input_scale = scales[i];
    expect_invalid("input_scale");
    begin(i % 2 ? invoke_quantize : invoke_dequantize);
    operation.input_scale = operation.output_scale = scales[i];
    expect_invalid("scale");
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(malformed_tensors), cmocka_unit_test(tensors_that_are_not_blocked),
      cmocka_unit_test(tensors_that_do_not_match), cmocka_unit_test(bad_descriptions),
      cmocka_unit_test(bad_scales)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
