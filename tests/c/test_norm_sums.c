/* The edges of a batch norm that processes share. The table of cases has the ordinary ones. */
#include "harness/direct.h"
#include "harness/trial.h"
#include "norm/passes.h"

enum { CHANNELS = 3, MOST_WIDTH = 16 };

static trimtab_norm norm;

static int64_t width_of(int pass) {
  int64_t width = 0;
  assert_ok(trimtab_norm_sums_width(&norm, (trimtab_pass)pass, &width));
  assert_in_range(width, 1, MOST_WIDTH);
  return width;
}

static void begin(int pass, norm_tensor sums) {
  const norm_case c = {
      .kind = TRIMTAB_BATCH_NORM, .shape = SHAPE(2, CHANNELS, 4), .running = UPDATE};
  norm = norm_case_description(&c);
  open_trial(norm_passes[pass].invoke, &norm);
  for (norm_tensor tensor = X; tensor < NORM_TENSORS; tensor++) {
    if (norm_case_arguments(&c, pass) & BIT(tensor)) {
      reshape(tensor, norm_case_shape(&c, tensor));
    }
  }
  reshape(sums, SHAPE(CHANNELS, width_of(pass)));
  prove_trial_valid();
}

static void bad_sums_are_refused(void **state) {
  (void)state;
  for (int i = 0; i < 2 * PASSES; i++) {
    const int pass = i / 2;
    const norm_tensor sums = i % 2 ? GLOBAL_SUMS : LOCAL_SUMS;
    const char *name = i % 2 ? "global_sums" : "local_sums";
    for (int spoil = 0; spoil < COUNT_OF(malformations) + 2; spoil++) {
      begin(pass, sums);
      (spoil > 1 ? malformations[spoil - 2]
       : spoil   ? wrong_extent
                 : wrong_dtype)(&trial.tensors[sums]);
      expect_invalid(name);
    }
    begin(pass, sums);
    reshape(sums, SHAPE(sums == LOCAL_SUMS ? 2 : 0, CHANNELS, width_of(pass)));
    expect_invalid(name);
    begin(pass, sums);
    norm.use_running_statistics = true;
    expect_invalid(name);
    begin(pass, LOCAL_SUMS);
    overlaps_x(&trial.tensors[LOCAL_SUMS]);
    expect_invalid("local_sums");
    begin(pass, LOCAL_SUMS);
    reshape(GLOBAL_SUMS, SHAPE(CHANNELS, width_of(pass)));
    expect_invalid("local_sums");
  }
}

static void the_first_call_writes_only_its_sums(void **state) {
  (void)state;
  for (int pass = FORWARD; pass < PASSES; pass++) {
    begin(pass, LOCAL_SUMS);
    memory_before = memory;
    assert_ok(invoke(NULL));
    assert_memory_equal(memory.tensors, memory_before.tensors, sizeof *memory.tensors * LOCAL_SUMS);
    assert_memory_not_equal(memory.tensors[LOCAL_SUMS], memory_before.tensors[LOCAL_SUMS],
                            sizeof *memory.tensors);
  }
}

static void the_width_is_the_same_for_every_activation(void **state) {
  (void)state;
  for (int pass = FORWARD; pass < PASSES; pass++) {
    begin(pass, LOCAL_SUMS);
    const int64_t plain = width_of(pass);
    for (norm.activation = TRIMTAB_RELU; norm.activation < TRIMTAB_ACTIVATION_COUNT;
         norm.activation++) {
      assert_true(norm.activation == TRIMTAB_SIGMOID || norm.activation == TRIMTAB_TANH ||
                  width_of(pass) == plain);
    }
  }
}

static void bad_merges_are_refused(void **state) {
  (void)state;
  const trimtab_status invalid = TRIMTAB_INVALID_ARGUMENT;
  float parts[2 * CHANNELS * MOST_WIDTH] = {0}, merged[CHANNELS * MOST_WIDTH];
  begin(FORWARD, LOCAL_SUMS);
  int64_t width = width_of(FORWARD);
  const trimtab_norm_merge_args good = {sizeof good, TRIMTAB_FORWARD,
                                        FLOATS(parts, 2, CHANNELS, width),
                                        FLOATS(merged, CHANNELS, width)};
  assert_ok(trimtab_norm_merge(NULL, &norm, &good));
  const struct {
    trimtab_norm_merge_args args;
    const char *name;
  } bad[] = {
      {{0}, "args"},
      {{sizeof good, (trimtab_pass)3, good.parts, good.merged}, "pass"},
      {{sizeof good, TRIMTAB_BACKWARD, good.parts, good.merged}, "parts"},
      {{sizeof good, good.pass, NULL, good.merged}, "parts"},
      {{sizeof good, good.pass, FLOATS(parts, CHANNELS, width), good.merged}, "parts"},
      {{sizeof good, good.pass, TENSOR(parts, TRIMTAB_FLOAT16, 2, CHANNELS, width), good.merged},
       "parts"},
      {{sizeof good, good.pass, good.parts, FLOATS(merged, 2, width)}, "merged"},
      {{sizeof good, good.pass, good.parts, FLOATS(parts, CHANNELS, width)}, "merged"}};
  for (int i = 0; i < COUNT_OF(bad); i++) {
    assert_refused(trimtab_norm_merge(NULL, &norm, &bad[i].args), invalid, bad[i].name);
  }
  assert_refused(trimtab_norm_sums_width(&norm, TRIMTAB_FORWARD, NULL), invalid, "width");
  norm.kind = TRIMTAB_GROUP_NORM;
  assert_refused(trimtab_norm_sums_width(&norm, TRIMTAB_FORWARD, &width), invalid, "norm");
}

static void one_value_leaves_the_running_variance(void **state) {
  (void)state;
  float x = 3, y = 7, mean = 1, variance = 5, sums[MOST_WIDTH];
  begin(FORWARD, LOCAL_SUMS);
  const trimtab_tensor *shared = FLOATS(sums, 1, width_of(FORWARD));
  tensor_set tensors = {[X] = FLOATS(&x, 1, 1),
                        [Y] = FLOATS(&y, 1, 1),
                        [RUNNING_MEAN] = FLOATS(&mean, 1),
                        [RUNNING_VARIANCE] = FLOATS(&variance, 1),
                        [LOCAL_SUMS] = shared};
  run_directly(trial.invoke, &norm, tensors);
  tensors[LOCAL_SUMS] = NULL, tensors[GLOBAL_SUMS] = shared;
  run_directly(trial.invoke, &norm, tensors);
  assert_near(y, 0, 0);
  assert_near(mean, 1.2, 1e-6);
  assert_near(variance, 5, 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(bad_sums_are_refused),
                                     cmocka_unit_test(the_first_call_writes_only_its_sums),
                                     cmocka_unit_test(the_width_is_the_same_for_every_activation),
                                     cmocka_unit_test(bad_merges_are_refused),
                                     cmocka_unit_test(one_value_leaves_the_running_variance)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
