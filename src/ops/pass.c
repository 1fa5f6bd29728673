#include "ops/pass.h"

#include <string.h>

#define DESCRIPTION(name, INITIAL)                                                                 \
  static const trimtab_##name initial_##name = INITIAL;                                            \
  const tt_struct tt_##name##_struct = {#name, &initial_##name}

DESCRIPTION(norm, TRIMTAB_NORM_INIT);
DESCRIPTION(binary, TRIMTAB_BINARY_INIT);
DESCRIPTION(pointwise, TRIMTAB_POINTWISE_INIT);
DESCRIPTION(reduction, TRIMTAB_REDUCTION_INIT);

void tt_begin_request(tt_request *request, const tt_pass *pass) {
  request->pass = pass;
  request->context = NULL;
  request->measure = NULL;
  request->allocator = NULL;
  request->blas = NULL;
  static const tt_options initial_options = {
      .longest = -1, .input_scale = 1, .output_scale = 1, .scale = 1, .y_dtype = -1};
  memcpy(&request->options, &initial_options, sizeof initial_options); /* with its padding */
  if (pass->description) {
    const void *initial = pass->description->initial;
    memcpy(&request->options, initial, *(const size_t *)initial);
  }
  for (int i = 0; i < pass->count; i++) {
    request->arguments[i] = (tt_argument){pass->rows[i].name, NULL, pass->rows[i].use};
  }
}

/* Leaves `to` as it is if the struct is absent, or from a header that lacked the field. */
static void read_field(const char *given, size_t at, void *to, size_t bytes) {
  if (given && at + bytes <= *(const size_t *)given) {
    memcpy(to, given + at, bytes);
  }
}

/* Gives the struct that holds a field: the args, or one that they point to. */
static trimtab_status find_holder(const char *args, const tt_struct *within, size_t holder,
                                  const char **found) {
  *found = within ? NULL : args;
  if (within) {
    read_field(args, holder, (void *)found, sizeof *found);
  }
  return within && *found
             ? tt_check_size(within->name, *found, sizeof(size_t), *(const size_t *)within->initial)
             : TRIMTAB_OK;
}

trimtab_status tt_read_request(tt_request *request, const tt_pass *pass,
                               const trimtab_context *context, const void *description,
                               const void *args) {
  tt_begin_request(request, pass);
  request->context = context;
  if (pass->description) {
    TT_TRY(tt_read_struct(pass->description->name, description, &request->options));
  }
  TT_TRY(tt_check_size("args", args, sizeof(size_t), pass->args_bytes));
  const char *holder = NULL;
  for (int i = 0; i < pass->count; i++) {
    const tt_row *row = &pass->rows[i];
    TT_TRY(find_holder(args, row->within, row->holder, &holder));
    if (!holder && (row->use & TT_REQUIRED)) {
      return TT_INVALID("%s: is required", row->within->name);
    }
    read_field(row->name ? holder : NULL, row->at, (void *)&request->arguments[i].tensor,
               sizeof(void *));
  }
  for (size_t i = 0; i < sizeof pass->scalars / sizeof *pass->scalars; i++) {
    const tt_scalar *scalar = &pass->scalars[i];
    TT_TRY(find_holder(args, scalar->within, scalar->holder, &holder));
    read_field(holder, scalar->at, (char *)&request->options + scalar->to, scalar->bytes);
  }
  return TRIMTAB_OK;
}

trimtab_status tt_call_pass(const tt_pass *pass, const trimtab_context *context,
                            const void *description, const void *args, size_t *measure) {
  tt_request request;
  TT_TRY(tt_read_request(&request, pass, context, description, args));
  request.measure = measure;
  return pass->plan(&request);
}

int tt_like_row(const tt_pass *pass, int row) {
  int like = pass->rows[row].like ? pass->count - 1 : -1;
  while (like >= 0 && (pass->rows[like].at != pass->rows[row].like || pass->rows[like].within)) {
    like--;
  }
  return like;
}

trimtab_status tt_describe_output(const tt_request *request, int row, trimtab_tensor *output) {
  const int like = tt_like_row(request->pass, row);
  if (like < 0) {
    return request->pass->describe(request, row, output);
  }
  *output = tt_dense_like(request->arguments[like].tensor);
  return TRIMTAB_OK;
}

const tt_pass *tt_find_pass(const char *name) {
#define LIST_PASS(name) &tt_##name##_pass,
  static const tt_pass *const PASSES[] = {TT_EACH_PASS(LIST_PASS) NULL};
  const tt_pass *const *pass = PASSES;
  while (*pass && strcmp((*pass)->name, name) != 0) {
    pass++;
  }
  return *pass;
}

/* A binding calls dweights.input_bias dinput_bias. */
static bool is_called(const char *own, const char *name) {
  const char *cut = strstr(own, "weights.");
  const size_t kept = cut ? (size_t)(cut - own) : 0;
  return strncmp(own, name, kept) == 0 &&
         strcmp(cut ? strchr(cut, '.') + 1 : own, name + kept) == 0;
}

int tt_find_row(const tt_pass *pass, const char *name) {
  int row = pass->count - 1;
  while (row >= 0 && !(pass->rows[row].name && is_called(pass->rows[row].name, name))) {
    row--;
  }
  return row;
}
