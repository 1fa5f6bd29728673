#include "ops/norm/sums.h"

/* That with the most sums. */
static tt_form widest_form(trimtab_pass pass, trimtab_dtype dtype) {
  return (tt_form){TT_NORM_FORWARD + pass, TT_SMOOTH, dtype};
}

int tt_shared_width(trimtab_pass pass) { return tt_sums_width(widest_form(pass, TRIMTAB_FLOAT32)); }

/* [channels, width], or if it `may_have_parts` also [parts, channels, width]. */
static trimtab_status view_sums(const tt_argument *argument, tt_form form, int64_t channels,
                                bool may_have_parts, tt_sums *sums) {
  const trimtab_tensor *tensor = argument->tensor;
  const bool has_parts = may_have_parts && tensor->rank == 3;
  const int64_t shape[] = {has_parts ? tt_max(tensor->shape[0], 1) : 1, channels,
                           tt_sums_width(form)};
  TT_TRY(tt_check_dtype(argument, tt_compute_dtype(form.dtype)));
  TT_TRY(tt_check_shape(argument, 2 + has_parts, &shape[!has_parts]));
  if (shape[0] > INT32_MAX || channels > INT32_MAX) {
    return TT_INVALID("%s: shape %s is past the limit of 2^31 - 1 parts or channels",
                      argument->name, tt_show_shape(tensor->rank, tensor->shape).text);
  }
  const tt_view view = tt_view_of(tensor, 3);
  *sums = (tt_sums){.first_word = {view.data, view.dtype, {0}, view.strides[0], view.strides[1]},
                    .word_stride = view.strides[2],
                    .parts = shape[0]};
  return TRIMTAB_OK;
}

static trimtab_status check_has_sums(const char *name, const trimtab_norm *norm) {
  return norm->kind == TRIMTAB_BATCH_NORM && !norm->use_running_statistics
             ? TRIMTAB_OK
             : TT_INVALID("%s: only a batch norm without use_running_statistics has sums", name);
}

trimtab_status tt_find_half(tt_norm_call *c, trimtab_dtype dtype, const tt_argument *local,
                            const tt_argument *global) {
  const trimtab_norm *norm = c->norm;
  tt_half *half = &c->half;
  if (!local->tensor && !global->tensor) {
    return TRIMTAB_OK;
  }
  if (local->tensor && global->tensor) {
    return TT_INVALID("%s: is for the first of two calls, and %s for the second", local->name,
                      global->name);
  }
  half->is_second = global->tensor != NULL;
  half->unbiased = norm->biased_running_variance ? 0 : 1U << TT_RUNNING_VARIANCE;
  const tt_argument *given = half->is_second ? global : local;
  TT_TRY(check_has_sums(given->name, norm));
  return view_sums(given, widest_form(c->order, dtype), c->shape.extents[c->axis], half->is_second,
                   &half->sums);
}

/* Copies `words` words between the caller's sums and a job's own, from these words on. */
static void copy_words(tt_step *step, const tt_sums *given, int64_t given_word, int64_t own_word,
                       int64_t words) {
  const tt_sums *both[] = {given, &step->half.sums};
  tt_view views[2];
  for (int i = 0; i < 2; i++) {
    const tt_array *first = &both[i]->first_word;
    const int64_t skipped = (i ? own_word : given_word) * both[i]->word_stride;
    views[i] = (tt_view){.data = (char *)first->data + skipped * tt_dtype_bytes(first->dtype),
                         .dtype = first->dtype,
                         .strides = {first->outer_stride, first->stride, both[i]->word_stride}};
  }
  const int64_t shape[] = {given->parts, step->job.channels, words};
  const tt_frame frame = tt_frame_memory_order(3, shape, &views[0]);
  if (step->half.is_second) {
    step->load[step->loads++] = tt_copy_of(&frame, &views[1], &views[0]);
  } else {
    step->store[step->stores++] = tt_copy_of(&frame, &views[0], &views[1]);
  }
}

/* The rule may differ between the halves and among the processes. So a shorter state lies where a
 * longer one starts, and the count always comes last. */
void tt_connect_sums(const tt_norm_call *c, tt_step *step) {
  const tt_sums *given = &c->half.sums;
  const int64_t width = tt_sums_width(step->job.form), channels = step->job.channels;
  step->half = c->half;
  if (width < tt_shared_width(c->order)) {
    const trimtab_dtype dtype = given->first_word.dtype;
    const size_t bytes = (size_t)(given->parts * channels * width * tt_dtype_bytes(dtype));
    step->half.sums = (tt_sums){
        {tt_arena_take(step->arena, bytes), dtype, {0}, channels * width, width}, 1, given->parts};
    copy_words(step, given, 0, 0, width - 1);
    copy_words(step, given, tt_shared_width(c->order) - 1, width - 1, 1);
  }
}

/* All but the dtype. */
static trimtab_status find_form(const trimtab_norm *norm, trimtab_pass pass, tt_form *form) {
  TT_TRY(tt_check_norm(norm));
  TT_TRY(check_has_sums("norm", norm));
  if ((unsigned)pass > TRIMTAB_DOUBLE_BACKWARD) {
    return TT_INVALID("pass: %d is not a pass", (int)pass);
  }
  *form = widest_form(pass, TRIMTAB_FLOAT32);
  return TRIMTAB_OK;
}

trimtab_status trimtab_norm_sums_width(const trimtab_norm *norm, trimtab_pass pass,
                                       int64_t *width) {
  tt_form form = {0};
  trimtab_norm own = TRIMTAB_NORM_INIT;
  TT_TRY(tt_read_struct("norm", norm, &own));
  TT_TRY(find_form(&own, pass, &form));
  if (!width) {
    return TT_INVALID("width: is NULL");
  }
  *width = tt_sums_width(form);
  return TRIMTAB_OK;
}

static trimtab_status merge(tt_request *request) {
  const tt_argument *arguments = request->arguments;
  const trimtab_tensor *parts = arguments[0].tensor;
  tt_merge plan = {0};
  TT_TRY(find_form(&request->options.norm, request->options.pass, &plan.form));
  tt_call call;
  TT_TRY(tt_call_open(&call, request));
  TT_TRY(tt_check_arguments(&call, arguments, 2));
  if (parts->rank != 3) {
    return TT_INVALID("parts: has rank %d, and must have 3", parts->rank);
  }
  plan.form.dtype = parts->dtype;
  plan.groups = parts->shape[1];
  TT_TRY(view_sums(&arguments[0], plan.form, plan.groups, true, &plan.from));
  TT_TRY(view_sums(&arguments[1], plan.form, plan.groups, false, &plan.to));
  TT_TRY(tt_call_demand(&call, 0));
  return call.measure || plan.groups == 0 ? TRIMTAB_OK : call.backend->merge(call.context, &plan);
}

#define ARGS trimtab_norm_merge_args
static const tt_row MERGE[] = {TT_ROW(parts, TT_REQUIRED),
                               TT_ROW(merged, TT_REQUIRED | TT_WRITTEN)};
TT_DEFINE_PASS(norm_merge, norm, MERGE, .plan = merge, .scalars = {TT_SCALAR(pass)})
