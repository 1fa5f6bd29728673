/* The passes' tables read the public structs: all of their fields, and those of older headers. */
#include "harness/suite.h"
#include "ops/pass.h"

#include <math.h>
#include <string.h>

/* Each field takes 8 bytes. */
static uint64_t fields_read(const tt_pass *pass) {
  uint64_t read = 1;
  for (const tt_row *row = pass->rows; row < pass->rows + pass->count; row++) {
    read |= row->name ? 1ULL << (row->within ? row->holder : row->at) / 8 : 0;
  }
  for (size_t i = 0; i < sizeof pass->scalars / sizeof *pass->scalars; i++) {
    read |= 1ULL << (pass->scalars[i].within ? pass->scalars[i].holder : pass->scalars[i].at) / 8;
  }
  return read;
}

static void a_table_has_every_field_of_its_arguments(void **state) {
  (void)state;
#define CHECK(name)                                                                                \
  assert_ptr_equal(tt_find_pass(#name), &tt_##name##_pass);                                        \
  assert_int_equal(fields_read(&tt_##name##_pass), (1ULL << tt_##name##_pass.args_bytes / 8) - 1);
  TT_EACH_PASS(CHECK)
}

static void a_binding_finds_a_weight_by_its_short_name(void **state) {
  (void)state;
  const tt_pass *pass = &tt_rnn_double_backward_pass;
  assert_string_equal(pass->rows[tt_find_row(pass, "input_bias")].name, "input_bias");
  assert_string_equal(pass->rows[tt_find_row(pass, "dinput_bias")].name, "dweights.input_bias");
  assert_string_equal(pass->rows[tt_find_row(pass, "ddinput_bias")].name, "ddweights.input_bias");
  assert_int_equal(tt_find_row(pass, "d"), -1);
}

/* What lies past a struct's size is not its own, and here would be refused. */
static void a_smaller_struct_has_the_defaults_for_the_rest(void **state) {
  (void)state;
  float x[] = {0, 0.002F}, y[2];
  const trimtab_tensor in = trimtab_dense(x, TRIMTAB_FLOAT32, 1, (int64_t[]){2}),
                       out = trimtab_dense(y, TRIMTAB_FLOAT32, 1, (int64_t[]){2});
  trimtab_norm norm = TRIMTAB_NORM_INIT;
  norm.size = offsetof(trimtab_norm, epsilon), norm.epsilon = -1;
  trimtab_context context;
  memset(&context, 0xff, sizeof context);
  trimtab_norm_forward_args args;
  memset(&args, 0xff, sizeof args);
  const trimtab_norm_forward_args older = {offsetof(trimtab_norm_forward_args, sum), &in,
                                           .y = &out};
  memcpy(&args, &older, older.size);
  static char workspace[1 << 16];
  context.size = offsetof(trimtab_context, workspace_bytes) + sizeof context.workspace_bytes;
  memcpy(
      &context,
      &(trimtab_context){context.size, .workspace = workspace, .workspace_bytes = sizeof workspace},
      context.size);
  assert_ok(trimtab_norm_forward(&context, &norm, &args));
  assert_true(fabs(y[1] - 0.001 / sqrt(1e-6 + 1e-5)) < 1e-6);

  args.size = offsetof(trimtab_norm_forward_args, x);
  assert_refused(trimtab_norm_forward(&context, &norm, &args), TRIMTAB_INVALID_ARGUMENT, "x");
  args.size = older.size - 1;
  assert_refused(trimtab_norm_forward(&context, &norm, &args), TRIMTAB_INVALID_ARGUMENT, "args");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_table_has_every_field_of_its_arguments),
      cmocka_unit_test(a_binding_finds_a_weight_by_its_short_name),
      cmocka_unit_test(a_smaller_struct_has_the_defaults_for_the_rest)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
