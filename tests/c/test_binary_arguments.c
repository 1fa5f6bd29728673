/* Bad arguments to broadcast arithmetic. */
#include "binary/case.h"
#include "harness/trial.h"

enum { EVERY_TENSOR = BIT(BINARY_TENSORS) - 1 };

static trimtab_binary binary;

static void reshape_operand(int operand, shape s) {
  for (int tensor = operand; tensor < Z; tensor += OPERANDS) {
    reshape(tensor, s);
  }
}

static void begin(int which_pass) {
  binary = (trimtab_binary)TRIMTAB_BINARY_INIT;
  binary.kind = TRIMTAB_DIV;
  open_trial(binary_family.passes[which_pass].invoke, &binary);
  for (binary_tensor tensor = X; tensor < BINARY_TENSORS; tensor++) {
    reshape(tensor, SHAPE(2, 3, 4));
  }
  reshape_operand(Y, SHAPE(3, 4));
  prove_trial_valid();
}

static void malformed_and_overlapping_tensors(void **state) {
  (void)state;
  expect_malformed_and_overlapping_refused(&binary_family, begin);
  begin(BACKWARD); /* only a tensor of the full shape may be overwritten */
  trial.present[DY] = trial.present[Y];
  expect_invalid("dy");
}

static void shapes_that_do_not_broadcast(void **state) {
  (void)state;
  for (int which = FORWARD; which < PASSES; which++) {
    begin(which);
    reshape_operand(Y, SHAPE(2, 4));
    expect_invalid_showing("y", "(2, 4)", "(2, 3, 4)");
    begin(which);
    reshape(which == FORWARD ? Z : DZ, SHAPE(1, 2, 3, 4));
    expect_invalid_showing(which == FORWARD ? "z" : "dz", "(1, 2, 3, 4)", "(2, 3, 4)");
  }
  expect_each_refused(&binary_family, begin, wrong_extent, EVERY_TENSOR & ~(BIT(X) | BIT(Y)));
  begin(BACKWARD); /* with no operands to compare it with */
  binary.kind = TRIMTAB_ADD;
  trial.present[X] = trial.present[Y] = trial.present[DX] = NULL;
  reshape(DY, SHAPE(5));
  expect_invalid_showing("dy", "(5)", "(2, 3, 4)");
}

static void axes_that_do_not_line_up(void **state) {
  (void)state;
  const struct {
    int axis;
    const char *blamed;
  } faults[] = {{-2, "axis"}, {2, "axis"}, {INT32_MAX, "axis"}, {INT32_MIN, "axis"}, {0, "y"}};
  for (int i = 0; i < PASSES * COUNT_OF(faults); i++) {
    begin(i % PASSES);
    binary.use_axis = true;
    binary.axis = faults[i / PASSES].axis;
    expect_invalid_showing(faults[i / PASSES].blamed, "(3, 4)", "(2, 3, 4)");
  }
  begin(FORWARD); /* -1 is taken before y loses its trailing axes */
  binary.use_axis = true;
  reshape(Y, SHAPE(3, 4, 1, 1)); /* so x lies inside it from axis 1, and (4) meets (2) */
  expect_invalid_showing("y", "(3, 4, 1, 1)", "(2, 3, 4)");
}

static void wrong_dtypes(void **state) {
  (void)state;
  expect_each_refused(&binary_family, begin, wrong_dtype, EVERY_TENSOR & ~(BIT(X) | BIT(DZ)));
  for (trimtab_dtype dtype = TRIMTAB_INT32; dtype <= TRIMTAB_INT8; dtype++) {
    for (int which = dtype < TRIMTAB_BOOL ? BACKWARD : FORWARD; which < PASSES; which++) {
      begin(which);
      retype(EVERY_TENSOR, dtype);
      expect_invalid("x");
    }
  }
  begin(FORWARD);
  binary.kind = TRIMTAB_LESS;
  expect_invalid_showing("z", "float32", "bool");
}

static void misused_numbers(void **state) {
  (void)state;
  begin(FORWARD);
  reshape(Y, (shape){0});
  retype(BIT(X) | BIT(Z), TRIMTAB_INT32);
  expect_invalid_showing("y", "int32", "float32");
  begin(FORWARD);
  reshape(Y, (shape){0});
  retype(BIT(Y), TRIMTAB_BOOL);
  expect_invalid("y");
  begin(BACKWARD);
  reshape_operand(Y, (shape){0});
  retype(BIT(Y), TRIMTAB_FLOAT64);
  expect_invalid_showing("dy", "number", "gradient");
}

static void missing_tensors(void **state) {
  (void)state;
  for (int i = 0; i < PASSES * 3; i++) {
    const binary_tensor required[] = {X, Y, i / 3 == FORWARD ? Z : DZ};
    begin(i / 3);
    trial.present[required[i % 3]] = NULL;
    expect_invalid(binary_family.names[required[i % 3]]);
  }
  begin(BACKWARD);
  binary.kind = TRIMTAB_MUL;
  trial.present[Y] = NULL;
  expect_invalid_showing("y", "required", "dx");
}

static void bad_descriptions(void **state) {
  (void)state;
  for (int which = FORWARD; which < PASSES; which++) {
    begin(which);
    binary.kind = (trimtab_binary_kind)BINARY_KINDS;
    expect_invalid("kind");
    binary.size = 0;
    expect_invalid("binary");
    trial.operation = NULL;
    expect_invalid("binary");
  }
  for (int which = BACKWARD; which < PASSES; which++) {
    begin(which);
    binary.kind = TRIMTAB_EQUAL;
    expect_invalid("kind");
  }
  begin(FORWARD);
  const trimtab_status invalid = TRIMTAB_INVALID_ARGUMENT;
  assert_refused(trimtab_binary_forward(NULL, &binary, NULL), invalid, "args");
  assert_refused(trimtab_binary_backward(NULL, &binary, NULL), invalid, "args");
  assert_refused(trimtab_binary_double_backward(NULL, &binary, NULL), invalid, "args");
}

static void a_refused_shape_query_leaves_z_alone(void **state) {
  (void)state;
  begin(FORWARD);
  const trimtab_status invalid = TRIMTAB_INVALID_ARGUMENT;
  const trimtab_tensor *x = trial.present[X], *y = trial.present[Y];
  trimtab_tensor z = TRIMTAB_TENSOR_INIT;
  assert_refused(trimtab_binary_shape(NULL, x, y, &z), invalid, "binary");
  assert_refused(trimtab_binary_shape(&binary, NULL, y, &z), invalid, "x");
  assert_refused(trimtab_binary_shape(&binary, x, NULL, &z), invalid, "y");
  assert_refused(trimtab_binary_shape(&binary, x, y, NULL), invalid, "z");
  reshape(Y, SHAPE(2, 4));
  assert_refused(trimtab_binary_shape(&binary, x, y, &z), invalid, "y");
  assert_int_equal(z.rank, 0);
  assert_int_equal(z.shape[2], 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(malformed_and_overlapping_tensors),
                                     cmocka_unit_test(shapes_that_do_not_broadcast),
                                     cmocka_unit_test(axes_that_do_not_line_up),
                                     cmocka_unit_test(wrong_dtypes),
                                     cmocka_unit_test(misused_numbers),
                                     cmocka_unit_test(missing_tensors),
                                     cmocka_unit_test(bad_descriptions),
                                     cmocka_unit_test(a_refused_shape_query_leaves_z_alone)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
