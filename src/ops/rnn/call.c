#include "ops/rnn/call.h"

#include <stdlib.h>

static trimtab_status check_activation(const char *name, trimtab_activation activation) {
  if (activation != TRIMTAB_SIGMOID && activation != TRIMTAB_TANH && activation != TRIMTAB_RELU &&
      activation != TRIMTAB_IDENTITY) {
    return TT_INVALID("%s: %d is not one that a GRU takes: sigmoid, tanh, ReLU or identity", name,
                      (int)activation);
  }
  return TRIMTAB_OK;
}

static const trimtab_gru_sequences INITIAL_SEQUENCES = TRIMTAB_GRU_SEQUENCES_INIT;
const tt_struct tt_sequences_struct = {"sequences", &INITIAL_SEQUENCES};

trimtab_status tt_rnn_open(tt_rnn_call *c, const tt_request *request) {
  const trimtab_gru *gru = &request->options.gru;
  if ((unsigned)gru->layout > TRIMTAB_GRU_PADDLE) {
    return TT_INVALID("layout: %d is not a layout", (int)gru->layout);
  }
  TT_TRY(check_activation("gate_activation", gru->gate_activation));
  TT_TRY(check_activation("candidate_activation", gru->candidate_activation));
  if (!(gru->clip >= 0)) {
    return TT_INVALID("clip: is %g, and must be 0 or more; INFINITY clips nothing", gru->clip);
  }
  c->gru = gru;
  c->swaps_axes = c->is_idle = false;
  return tt_call_open(&c->call, request);
}

trimtab_status tt_rnn_check_shapes(const tt_rnn_call *c, const tt_argument *arguments, int count,
                                   int rank, const int64_t *rows) {
  const int64_t hidden = c->sizes.hidden;
  int64_t shape[3] = {rows[0], rows[rank - 1]};
  for (const tt_argument *argument = arguments; argument < arguments + count; argument++) {
    const unsigned use = argument->use;
    if (!(use & (TT_LIKE_X | TT_LIKE_Y | TT_LIKE_GATES | TT_LIKE_H))) {
      continue;
    }
    shape[rank] = use & TT_LIKE_Y       ? hidden
                  : use & TT_LIKE_GATES ? TT_SAVED_VALUES * hidden
                  : tt_rnn_is_layer(c)  ? c->sizes.inputs
                                        : TT_GATES * hidden;
    TT_TRY(tt_check_dtype(argument, c->dtype));
    TT_TRY(use & TT_LIKE_H ? tt_check_shape(argument, 2, (int64_t[]){c->sequences.batch, hidden})
                           : tt_check_shape(argument, rank + 1, shape));
  }
  return TRIMTAB_OK;
}

enum { LENGTHS, OFFSETS, RESETS, SEQUENCE_ARGUMENTS };

static trimtab_status view_indices(const tt_argument *argument, tt_array *array) {
  const trimtab_tensor *tensor = argument->tensor;
  if (tensor && tensor->dtype != TRIMTAB_INT32 && tensor->dtype != TRIMTAB_INT64) {
    return TT_INVALID("%s: is %s, and must be int32 or int64", argument->name,
                      tt_dtype_name(tensor->dtype));
  }
  const tt_view view = tt_view_of(tensor, tensor ? tensor->rank : 0);
  *array = (tt_array){.data = view.data, .dtype = view.dtype, .stride = view.strides[0]};
  return TRIMTAB_OK;
}

static trimtab_status lay_end_to_end(tt_rnn_call *c, const tt_argument *lead,
                                     const trimtab_tensor *offsets, int64_t longest) {
  if (offsets->rank != 1 || offsets->shape[0] < 1 || offsets->shape[0] > INT32_MAX) {
    return TT_INVALID("offsets: has shape %s, and must have (B + 1), with fewer than 2^31 values",
                      tt_show_shape(offsets->rank, offsets->shape).text);
  }
  if (lead->tensor->rank != 2) {
    return TT_INVALID("%s: has shape %s, and with offsets must have (rows, n)", lead->name,
                      tt_show_shape(lead->tensor->rank, lead->tensor->shape).text);
  }
  const int64_t rows = lead->tensor->shape[0];
  c->sequences = (tt_sequences){.rows = rows,
                                .batch = offsets->shape[0] - 1,
                                .steps = longest < 0 ? rows : tt_min(longest, rows),
                                .time_stride = 1};
  return TRIMTAB_OK;
}

/* Rows are numbered in the order of the leading tensor's memory, so that it needs no copy. */
static trimtab_status lay_side_by_side(tt_rnn_call *c, const tt_argument *lead) {
  const trimtab_tensor *tensor = lead->tensor;
  const bool batch_major = c->gru->batch_major;
  if (tensor->rank != 3) {
    return TT_INVALID("%s: has shape %s, and must have %s", lead->name,
                      tt_show_shape(tensor->rank, tensor->shape).text,
                      batch_major ? "(B, T, n)" : "(T, B, n)");
  }
  const tt_view view = tt_view_of(tensor, 3);
  c->swaps_axes = view.strides[0] != 0 && llabs(view.strides[0]) < llabs(view.strides[1]);
  const int64_t steps = tensor->shape[batch_major], batch = tensor->shape[!batch_major];
  const bool time_is_faster = batch_major != c->swaps_axes;
  c->sequences = (tt_sequences){.rows = steps * batch,
                                .batch = batch,
                                .steps = steps,
                                .time_stride = time_is_faster ? 1 : batch,
                                .batch_stride = time_is_faster ? steps : 1};
  return TRIMTAB_OK;
}

static trimtab_status find_sequences(tt_rnn_call *c, const tt_argument *lead,
                                     const tt_argument *arguments, int64_t longest) {
  const trimtab_tensor *tensor = lead->tensor, *offsets = arguments[OFFSETS].tensor;
  tt_sequences *sequences = &c->sequences;
  if (longest < -1) {
    return TT_INVALID("longest: %lld is below -1", (long long)longest);
  }
  if (offsets && arguments[LENGTHS].tensor) {
    return TT_INVALID("lengths: cannot be given together with offsets");
  }
  TT_TRY(offsets ? lay_end_to_end(c, lead, offsets, longest) : lay_side_by_side(c, lead));
  if (tt_max(sequences->rows, tt_max(sequences->batch, sequences->steps)) > INT32_MAX) {
    return TT_INVALID("%s: shape %s is past the limit of 2^31 - 1 rows", lead->name,
                      tt_show_shape(tensor->rank, tensor->shape).text);
  }
  TT_TRY(view_indices(&arguments[LENGTHS], &sequences->lengths));
  TT_TRY(view_indices(&arguments[OFFSETS], &sequences->offsets));
  TT_TRY(tt_check_shape(&arguments[LENGTHS], 1, &sequences->batch));
  TT_TRY(tt_check_dtype(&arguments[RESETS], TRIMTAB_BOOL));
  c->resets = arguments[RESETS].tensor;
  return tt_check_shape(&arguments[RESETS], tensor->rank - 1, tensor->shape);
}

static long long index_at(const tt_array *indices, int64_t at) {
  return tt_index_at(indices, at, INT64_MIN, INT64_MAX);
}

static trimtab_status check_indices(const tt_sequences *sequences) {
  const long long steps = sequences->steps, rows = sequences->rows;
  for (long long b = 0; sequences->lengths.data && b < sequences->batch; b++) {
    const long long length = index_at(&sequences->lengths, b);
    if (length < 0 || length > steps) {
      return TT_INVALID("lengths: %lld, at index %lld, is outside 0 to %lld", length, b, steps);
    }
  }
  for (long long b = 0, start = 0; sequences->offsets.data && b <= sequences->batch; b++) {
    const long long end = index_at(&sequences->offsets, b);
    if (end < start || end > rows) {
      return TT_INVALID("offsets: %lld, at index %lld, is outside %lld to %lld", end, b, start,
                        rows);
    }
    if (b > 0 && end - start > steps) {
      return TT_INVALID("longest: is %lld, and offsets give sequence %lld a length of %lld", steps,
                        b - 1, end - start);
    }
    start = end;
  }
  return TRIMTAB_OK;
}

trimtab_status tt_rnn_open_pass(tt_rnn_call *c, const tt_request *request) {
  const int count = request->pass->count;
  const tt_argument *arguments = request->arguments,
                    *dweights = arguments + count - TT_WEIGHT_ARGUMENTS;
  const tt_argument *ddweights = dweights - TT_WEIGHT_ARGUMENTS,
                    *weights = ddweights - TT_WEIGHT_ARGUMENTS;
  const tt_argument *sequences = weights - SEQUENCE_ARGUMENTS;
  TT_TRY(tt_rnn_open(c, request));
  TT_TRY(tt_check_arguments(&c->call, arguments, count));
  TT_TRY(tt_rnn_find_sizes(c->gru, weights, &c->sizes));
  TT_TRY(tt_rnn_view_weights(c, weights, &c->weights));
  TT_TRY(tt_rnn_view_weights(c, ddweights, &c->ddweights));
  TT_TRY(tt_rnn_view_weights(c, dweights, &c->dweights));
  const trimtab_tensor *lead = arguments[0].tensor;
  tt_rnn_set_dtype(c, lead->dtype);
  TT_TRY(find_sequences(c, &arguments[0], sequences, request->options.longest));
  TT_TRY(tt_rnn_check_shapes(c, arguments, count, lead->rank - 1, lead->shape));
  c->tensors = (tt_rnn_tensors){0};
  for (int i = 0; arguments + i < sequences; i++) {
    *(const trimtab_tensor **)((char *)&c->tensors + request->pass->rows[i].slot) =
        arguments[i].tensor;
  }
  c->is_idle = true;
  for (int i = 0; i < count; i++) {
    c->is_idle &= !(arguments[i].tensor && arguments[i].use & TT_WRITTEN);
  }
  const bool can_read = c->call.context->device.type == TRIMTAB_CPU && !c->call.measure;
  return can_read ? check_indices(&c->sequences) : TRIMTAB_OK;
}

trimtab_status tt_rnn_finish(tt_rnn_call *c, void (*plan)(tt_rnn_call *c)) {
  if (c->is_idle) {
    return tt_call_demand(&c->call, 0);
  }
  tt_arena *arena = &c->call.arena;
  tt_allocator *allocator = arena->allocator;
  arena->allocator = NULL; /* the stack must be in one piece */
  c->is_dry = true;
  c->most_used = c->staged_count = 0;
  c->status = TRIMTAB_OK;
  plan(c);
  arena->allocator = allocator;
  arena->used = 0;
  void *stack = tt_arena_take(arena, c->most_used);
  TT_TRY(tt_call_demand(&c->call, arena->used));
  if (!c->call.measure) {
    c->is_dry = false;
    *arena = (tt_arena){.base = (uintptr_t)stack};
    plan(c);
  }
  return c->status;
}
