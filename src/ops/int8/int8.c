/* int8 group norm, and the conversions to and from its blocked layout. */
#include "ops/arguments.h"
#include "ops/norm/norm.h"

#include <math.h>

/* The kernels compute in float32, and divide by a scale. */
static trimtab_status check_scale(const char *name, double scale) {
  return scale > 0 && isnormal((float)scale) && isnormal((float)(1 / scale))
             ? TRIMTAB_OK
             : TT_INVALID("%s: %g is not a positive number in the range of float32", name, scale);
}

/* The row-major blocked tensor that holds one of shape [N, C, ...]. */
static trimtab_status find_blocked(const trimtab_tensor *plain, trimtab_tensor *blocked) {
  if (plain->rank < 2 || plain->rank == TRIMTAB_MAX_RANK) {
    return TT_INVALID("values: has shape %s, and must have 2 to %d axes",
                      tt_show_shape(plain->rank, plain->shape).text, TRIMTAB_MAX_RANK - 1);
  }
  *blocked = *plain;
  blocked->data = NULL, blocked->dtype = TRIMTAB_INT8;
  blocked->shape[1] = tt_divide_up(plain->shape[1], TT_BLOCK_CHANNELS);
  blocked->shape[blocked->rank++] = TT_BLOCK_CHANNELS;
  tt_set_strides(blocked, NULL, 0);
  return TRIMTAB_OK;
}

/* The row-major tensor that a blocked one holds. */
static trimtab_status find_plain(const tt_options *options, const tt_argument *argument,
                                 trimtab_tensor *plain) {
  *plain = *argument->tensor;
  if (plain->rank < 3) {
    return TT_INVALID("%s: has rank %d, and a blocked tensor has at least 3", argument->name,
                      plain->rank);
  }
  plain->shape[plain->rank - 1] = TT_BLOCK_CHANNELS;
  TT_TRY(tt_check_shape(argument, plain->rank, plain->shape));
  const int64_t channels = options->channels;
  if (channels < 0 || channels > plain->shape[1] * TT_BLOCK_CHANNELS ||
      channels <= (plain->shape[1] - 1) * TT_BLOCK_CHANNELS) {
    return TT_INVALID("channels: %lld do not take up the %lld blocks of %s", (long long)channels,
                      (long long)plain->shape[1], argument->name);
  }
  plain->data = NULL, plain->dtype = options->dtype;
  plain->rank--, plain->shape[1] = channels;
  tt_set_strides(plain, NULL, 0);
  return TRIMTAB_OK;
}

static trimtab_status check_blocked(const tt_argument *argument, const trimtab_tensor *plain) {
  const trimtab_tensor *blocked = argument->tensor;
  trimtab_tensor expected;
  TT_TRY(find_blocked(plain, &expected));
  TT_TRY(tt_check_dtype(argument, TRIMTAB_INT8));
  TT_TRY(tt_check_shape(argument, expected.rank, expected.shape));
  for (int axis = 0; axis < blocked->rank && tt_count(blocked) > 0; axis++) {
    if (blocked->shape[axis] > 1 && blocked->strides[axis] != expected.strides[axis]) {
      return TT_INVALID("%s: has strides %s, and a blocked tensor is row-major", argument->name,
                        tt_show_shape(blocked->rank, blocked->strides).text);
    }
  }
  return TRIMTAB_OK;
}

/* The channels `first` to `first + count` of each of the blocks from `block` on, of which there are
 * `blocks`. The tensor has the axes of a blocked one. */
static trimtab_tensor slice_of(trimtab_tensor tensor, int64_t block, int64_t blocks, int64_t first,
                               int64_t count) {
  const int last = tensor.rank - 1;
  tensor.shape[1] = blocks, tensor.shape[last] = count;
  if (tensor.data && tt_count(&tensor) > 0) {
    const int64_t offset = block * tensor.strides[1] + first * tensor.strides[last];
    tensor.data = (char *)tensor.data + offset * tt_dtype_bytes(tensor.dtype);
  }
  return tensor;
}

static void clear_padding(tt_call *call, const trimtab_tensor *blocked, int64_t channels) {
  const int64_t used = channels % TT_BLOCK_CHANNELS;
  if (used > 0) {
    const trimtab_tensor padding =
        slice_of(*blocked, channels / TT_BLOCK_CHANNELS, 1, used, TT_BLOCK_CHANNELS - used);
    tt_call_fill(call, &padding, 0);
  }
}

static tt_operand operand_of(const tt_job *job, const tt_view *view) {
  return (tt_operand){.data = view->data,
                      .channel_stride = 1,
                      .strides = {view->strides[0], job->segments > 1 ? TT_BLOCK_CHANNELS : 0}};
}

static trimtab_status forward(tt_request *request) {
  enum { X, Y, WEIGHT, BIAS, COUNT };
  const tt_options *options = &request->options;
  const trimtab_norm *norm = &options->norm;
  const tt_argument *arguments = request->arguments;
  const trimtab_tensor *x = arguments[X].tensor;
  TT_TRY(tt_check_norm(norm));
  if (norm->kind != TRIMTAB_GROUP_NORM) {
    return TT_INVALID("kind: only group norm takes int8");
  }
  TT_TRY(check_scale("input_scale", options->input_scale));
  TT_TRY(check_scale("output_scale", options->output_scale));
  tt_call call;
  TT_TRY(tt_call_open(&call, request));
  TT_TRY(tt_check_arguments(&call, arguments, COUNT));
  trimtab_tensor plain;
  TT_TRY(find_plain(options, &arguments[X], &plain));
  TT_TRY(tt_check_groups(norm, options->channels));
  if (norm->activation == TRIMTAB_PRELU) {
    return TT_INVALID("activation: an int8 norm does not take PReLU");
  }
  tt_view view[COUNT];
  for (int i = 0; i < COUNT; i++) {
    if (i < WEIGHT) {
      TT_TRY(check_blocked(&arguments[i], &plain));
      view[i] = tt_view_of(arguments[i].tensor, x->rank);
    } else {
      TT_TRY(tt_view_along(&arguments[i], plain.shape, 1, 2, &view[i]));
    }
  }
  if (tt_count(&plain) == 0) {
    return tt_call_finish(&call);
  }
  clear_padding(&call, arguments[Y].tensor, options->channels);
  /* Channels last, but for the gaps between blocks. */
  const int64_t shape[] = {plain.shape[0], options->channels,
                           tt_count(&plain) / plain.shape[0] / options->channels};
  const tt_frame frame =
      tt_frame_channels(3, shape, &(tt_view){.strides = {3, 1, 2}}, 1U << 1, 1U << 2);
  tt_step *step = tt_call_step(
      &call, &frame, (tt_form){TT_NORM_FORWARD, tt_norm_rule(norm->activation), TRIMTAB_INT8});
  tt_job *job = &step->job;
  job->traversal = TT_OUTER_REDUCTION, job->segments = shape[2],
  job->length = 1; /* also with one channel */
  job->block_gap = job->channels > TT_BLOCK_CHANNELS ? (job->segments - 1) * TT_BLOCK_CHANNELS : 0;
  job->outer_rank = job->segment_rank = 1;
  job->extents[0] = job->outer, job->extents[1] = job->segments;
  job->input[TT_X] = operand_of(job, &view[X]);
  job->output[TT_Y] = operand_of(job, &view[Y]);
  job->parameter[TT_WEIGHT] = tt_step_read(step, &view[WEIGHT], 1);
  job->parameter[TT_BIAS] = tt_step_read(step, &view[BIAS], 0);
  tt_describe_norm(norm, job);
  /* A norm ignores the scale of its input, but for epsilon. */
  job->settings.epsilon /= options->input_scale * options->input_scale;
  job->settings.output_gain = 1 / options->output_scale;
  return tt_call_finish(&call);
}

static trimtab_status describe_y(const tt_request *request, int row, trimtab_tensor *y) {
  trimtab_tensor plain;
  (void)row;
  TT_TRY(find_plain(&request->options, &request->arguments[0], &plain));
  return find_blocked(&plain, y);
}

enum { BLOCKED = TT_REQUIRED | TT_ANY_DTYPE };

#define ARGS trimtab_int8_norm_forward_args
static const tt_row FORWARD[] = {TT_ROW(x, BLOCKED | TT_IN_PLACE),
                                 TT_ROW(y, BLOCKED | TT_IN_PLACE | TT_WRITTEN), TT_ROW(weight, 0),
                                 TT_ROW(bias, 0)};
TT_DEFINE_PASS(int8_norm_forward, norm, FORWARD, .plan = forward, .describe = describe_y,
               .scalars = {TT_SCALAR(channels), TT_SCALAR(input_scale), TT_SCALAR(output_scale)})
#undef ARGS

static trimtab_status convert(tt_request *request) {
  const tt_options *options = &request->options;
  const tt_argument *arguments = request->arguments;
  const bool quantizes = arguments[1].use & TT_WRITTEN;
  TT_TRY(check_scale("scale", options->scale));
  tt_call call;
  TT_TRY(tt_call_open(&call, request));
  TT_TRY(tt_check_arguments(&call, arguments, 2));
  trimtab_tensor values = *arguments[0].tensor;
  TT_TRY(check_blocked(&arguments[1], &values));
  const int64_t channels = values.shape[1], full = channels / TT_BLOCK_CHANNELS;
  values.strides[values.rank++] = channels > 1 ? values.strides[1] : 0;
  values.strides[1] = values.strides[values.rank - 1] * TT_BLOCK_CHANNELS;
  const int64_t slices[][3] = {{0, full, TT_BLOCK_CHANNELS},
                               {full, 1, channels % TT_BLOCK_CHANNELS}};
  for (int i = 0; i < 2; i++) {
    const trimtab_tensor wide = slice_of(values, slices[i][0], slices[i][1], 0, slices[i][2]);
    const trimtab_tensor narrow =
        slice_of(*arguments[1].tensor, slices[i][0], slices[i][1], 0, slices[i][2]);
    tt_call_copy(&call, quantizes ? &narrow : &wide, quantizes ? &wide : &narrow, options->scale);
  }
  if (quantizes) {
    clear_padding(&call, arguments[1].tensor, channels);
  }
  return tt_call_finish(&call);
}

static trimtab_status describe_conversion(const tt_request *request, int row,
                                          trimtab_tensor *output) {
  const tt_argument *arguments = request->arguments;
  return row == 0 ? find_plain(&request->options, &arguments[1], output)
                  : find_blocked(arguments[0].tensor, output);
}

#define ARGS trimtab_quantize_args
#define DEFINE_CONVERSION(NAME, values_use, blocked_use)                                           \
  static const tt_row NAME##_rows[] = {TT_ROW(values, TT_REQUIRED | (values_use)),                 \
                                       TT_ROW(blocked, BLOCKED | (blocked_use))};                  \
  const tt_pass tt_##NAME##_pass = {#NAME,                                                         \
                                    NULL,                                                          \
                                    sizeof(ARGS),                                                  \
                                    convert,                                                       \
                                    describe_conversion,                                           \
                                    TT_TABLE_OF(NAME##_rows),                                      \
                                    .scalars = {TT_SCALAR(scale)}};                                \
  trimtab_status trimtab_##NAME(const trimtab_context *context, const ARGS *args) {                \
    return tt_call_pass(&tt_##NAME##_pass, context, NULL, args, NULL);                             \
  }

DEFINE_CONVERSION(quantize, 0, TT_WRITTEN)
DEFINE_CONVERSION(dequantize, TT_WRITTEN, 0)
