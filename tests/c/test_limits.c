/* The limits of docs/c-api.md and docs/recurrent.md: each message names the argument and the cause.
 * Each family's own tests try the same faults on all of its tensors. */
#include "harness/trial.h"
#include "norm/passes.h"

#include <stdio.h>

static const trimtab_norm layer_norm = TRIMTAB_NORM_INIT;

static void begin(void) {
  open_trial(norm_passes[FORWARD].invoke, &layer_norm);
  reshape(X, SHAPE(2, 4));
  reshape(Y, SHAPE(2, 4));
  prove_trial_valid();
}

static void assert_message_shows(const char *cause) {
  if (!strstr(trimtab_last_error(), cause)) {
    fail_msg("\"%s\" does not show \"%s\"", trimtab_last_error(), cause);
  }
}

static void expect_cause(const char *name, const char *cause) {
  expect_invalid(name);
  assert_message_shows(cause);
}

static void rank(void **state) {
  (void)state;
  begin();
  reshape(X, SHAPE(1, 1, 1, 1, 1, 1, 2, 4));
  reshape(Y, SHAPE(1, 1, 1, 1, 1, 1, 2, 4));
  prove_trial_valid();
  excessive_rank(&trial.tensors[X]);
  expect_cause("x", "rank 9 is outside 0 to 8");
}

static void sizes_and_strides(void **state) {
  (void)state;
  const int64_t limit = INT64_C(1) << 48, wraps_if_squared = INT64_C(1) << 32;
  const shape too_large[] = {SHAPE(limit / 4 + 1, 4), SHAPE(wraps_if_squared, wraps_if_squared)};
  for (int i = 0; i < COUNT_OF(too_large); i++) {
    begin();
    reshape(X, too_large[i]);
    expect_cause("x", "past the limit of 2^48 elements");
  }
  for (int sign = -1; sign <= 1; sign += 2) {
    begin();
    trial.tensors[X].strides[0] = sign * (limit + 1);
    expect_cause("x", "past the limit of 2^48 elements");
  }
  begin();
  reshape(X, SHAPE(limit / 4, 4));
  reshape(Y, SHAPE(limit / 4, 4));
  size_t bytes = 0;
  assert_ok(invoke(&bytes));
}

static void overlap(void **state) {
  (void)state;
  begin();
  overlaps_x(&trial.tensors[Y]);
  expect_cause("y", "overlaps x");
  begin();
  overlaps_itself(&trial.tensors[Y]);
  expect_cause("y", "its strides make its elements overlap");
  begin();
  trial.context.workspace = memory.tensors[X];
  trial.context.workspace_bytes = sizeof memory.tensors[X];
  expect_cause("workspace", "overlaps x");
}

static void mixed_devices(void **state) {
  (void)state;
  begin();
  on_a_gpu(&trial.tensors[Y]);
  expect_cause("y", "is on device cuda:0, and the context on cpu");
}

static void alignment(void **state) {
  (void)state;
  begin();
  misaligned(&trial.tensors[X]);
  expect_cause("x", "not aligned to the size of a float32");
}

static void workspace(void **state) {
  (void)state;
  begin();
  trial.tensors[Y].strides[0] = 8; /* rows that are not contiguous need a workspace */
  trial.tensors[Y].strides[1] = 2;
  size_t needed = 0;
  assert_ok(invoke(&needed));
  trial.context.workspace_bytes = needed - 1;
  expect_status(TRIMTAB_WORKSPACE_TOO_SMALL, "workspace");
  char cause[80];
  snprintf(cause, sizeof cause, "has %zu bytes, and this call needs %zu", needed - 1, needed);
  assert_message_shows(cause);
}

/* Asking for the workspace checks the sizes, and needs no memory behind them. */
static trimtab_status measure_gru(int64_t steps, int64_t batch, int64_t inputs, int64_t hidden) {
  const trimtab_tensor x =
      trimtab_dense(NULL, TRIMTAB_FLOAT32, 3, (int64_t[]){steps, batch, inputs});
  const trimtab_tensor w = trimtab_dense(NULL, TRIMTAB_FLOAT32, 2, (int64_t[]){3 * hidden, inputs});
  const trimtab_tensor r = trimtab_dense(NULL, TRIMTAB_FLOAT32, 2, (int64_t[]){3 * hidden, hidden});
  const trimtab_gru gru = TRIMTAB_GRU_INIT;
  const trimtab_gru_weights weights = {sizeof weights, .input_weight = &w, .recurrent_weight = &r};
  const trimtab_gru_forward_args args = {sizeof args, .x = &x, .weights = &weights};
  size_t bytes = 0;
  return trimtab_gru_forward_workspace(NULL, &gru, &args, &bytes);
}

static void gru_sizes(void **state) {
  (void)state;
  assert_ok(measure_gru(INT32_MAX, 1, 1, 1));
  assert_refused(measure_gru(1 << 16, 1 << 15, 1, 1), TRIMTAB_INVALID_ARGUMENT, "x");
  assert_message_shows("past the limit of 2^31 - 1 rows");
  assert_ok(measure_gru(1, 1, (1 << 27) - 1, 1));
  assert_refused(measure_gru(1, 1, 1 << 27, 1), TRIMTAB_INVALID_ARGUMENT, "input_weight");
  assert_message_shows("I below 2^27");
  assert_ok(measure_gru(1, 1, 1, 1 << 23));
  assert_refused(measure_gru(1, 1, 1, 1 << 24), TRIMTAB_INVALID_ARGUMENT, "recurrent_weight");
  assert_message_shows("past the limit of 2^48 elements");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(rank),      cmocka_unit_test(sizes_and_strides),
      cmocka_unit_test(overlap),   cmocka_unit_test(mixed_devices),
      cmocka_unit_test(alignment), cmocka_unit_test(workspace),
      cmocka_unit_test(gru_sizes)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
