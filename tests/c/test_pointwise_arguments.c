/* Bad arguments to the pointwise block. */
#include "harness/trial.h"
#include "pointwise/case.h"

static trimtab_pointwise pointwise;

static void begin(int which_pass) {
  const pointwise_case c = {.shape = SHAPE(2, 3, 4),
                            .broadcast = {[BIAS] = BIT(1), [SLOPE] = BIT(1)}};
  pointwise = (trimtab_pointwise)TRIMTAB_POINTWISE_INIT;
  pointwise.activation = TRIMTAB_PRELU;
  open_trial(pointwise_family.passes[which_pass].invoke, &pointwise);
  for (int tensor = X; tensor < POINTWISE_TENSORS; tensor++) {
    reshape(tensor, pointwise_shape(&c, tensor));
  }
  prove_trial_valid();
}

static void begin_without_slopes(int which_pass, trimtab_activation activation) {
  begin(which_pass);
  pointwise.activation = activation;
  trial.present[SLOPE] = trial.present[DSLOPE] = trial.present[DDSLOPE] = NULL;
}

static void malformed_and_overlapping_tensors(void **state) {
  (void)state;
  expect_malformed_and_overlapping_refused(&pointwise_family, begin);
  begin(BACKWARD); /* only dx and ddy may lie over an input */
  trial.present[DGATE] = trial.present[GATE];
  expect_invalid("dgate");
}

static void tensors_that_do_not_match(void **state) {
  (void)state;
  expect_each_refused(&pointwise_family, begin, wrong_extent, EVERY_TENSOR & ~(BIT(X) | BIT(DY)));
  expect_each_refused(&pointwise_family, begin, not_a_float, EVERY_TENSOR);
  begin(BACKWARD); /* x is not broadcast */
  reshape(X, SHAPE(2, 1, 4));
  expect_invalid_showing("x", "(2, 1, 4)", "(2, 3, 4)");
}

static void missing_tensors(void **state) {
  (void)state;
  for (int which = FORWARD; which < PASSES; which++) {
    const int required[] = {X, SLOPE, which == FORWARD ? Y : DY};
    for (int i = 0; i < COUNT_OF(required); i++) {
      begin(which);
      trial.present[required[i]] = NULL;
      expect_invalid(pointwise_family.names[required[i]]);
    }
  }
  for (int which = BACKWARD; which < PASSES; which++) {
    begin_without_slopes(which, TRIMTAB_IDENTITY);
    trial.present[X] = NULL;
    expect_invalid("x");
    trial.present[which == BACKWARD ? DGATE : DDGATE] = NULL;
    assert_ok(invoke(NULL));
  }
}

static void only_prelu_has_a_slope(void **state) {
  (void)state;
  for (int which = FORWARD; which < PASSES; which++) {
    for (int tensor = SLOPE; tensor <= SLOPE + which * OPERANDS; tensor += OPERANDS) {
      begin_without_slopes(which, TRIMTAB_LEAKY_RELU);
      trial.present[tensor] = &trial.tensors[tensor];
      expect_invalid(pointwise_family.names[tensor]);
    }
  }
}

static void bad_descriptions(void **state) {
  (void)state;
  for (int which = FORWARD; which < PASSES; which++) {
    begin_without_slopes(which, TRIMTAB_ACTIVATION_COUNT);
    expect_invalid("activation");
    begin(which);
    pointwise.negative_slope = NAN;
    expect_invalid("negative_slope");
    pointwise.size = 0;
    expect_invalid("pointwise");
    trial.operation = NULL;
    expect_invalid("pointwise");
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(malformed_and_overlapping_tensors),
      cmocka_unit_test(tensors_that_do_not_match), cmocka_unit_test(missing_tensors),
      cmocka_unit_test(only_prelu_has_a_slope), cmocka_unit_test(bad_descriptions)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
