#include "ops/rnn/call.h"

#include <stdlib.h>

static const tt_recurrence INITIAL = {sizeof INITIAL,
                                      .gate_activation = TRIMTAB_SIGMOID,
                                      .candidate_activation = TRIMTAB_TANH,
                                      .output_activation = TRIMTAB_TANH,
                                      .reset_after = true,
                                      .clip = INFINITY};
static const trimtab_rnn_sequences INITIAL_SEQUENCES = TRIMTAB_RNN_SEQUENCES_INIT;
const tt_struct tt_rnn_struct = {"rnn", &INITIAL},
                tt_sequences_struct = {"sequences", &INITIAL_SEQUENCES};

static trimtab_status check_activation(const tt_recurrence *rnn, const char *name,
                                       trimtab_activation activation) {
  if (activation != TRIMTAB_SIGMOID && activation != TRIMTAB_TANH && activation != TRIMTAB_RELU &&
      activation != TRIMTAB_IDENTITY) {
    return TT_INVALID("%s: %d is not one that %s takes: sigmoid, tanh, ReLU or identity", name,
                      (int)activation, tt_cell_name(rnn->cell));
  }
  return TRIMTAB_OK;
}

static trimtab_status check_description(const tt_recurrence *rnn) {
  if ((unsigned)rnn->layout > TRIMTAB_RNN_PADDLE) {
    return TT_INVALID("layout: %d is not a layout", (int)rnn->layout);
  }
  TT_TRY(check_activation(rnn, "gate_activation", rnn->gate_activation));
  TT_TRY(check_activation(rnn, rnn->cell == TT_RNN_CELL ? "activation" : "candidate_activation",
                          rnn->candidate_activation));
  TT_TRY(check_activation(rnn, "output_activation", rnn->output_activation));
  if (!(rnn->clip >= 0)) {
    return TT_INVALID("clip: is %g, and must be 0 or more; INFINITY clips nothing", rnn->clip);
  }
  return TRIMTAB_OK;
}

trimtab_status tt_rnn_take_request(tt_rnn_call *c, const tt_request *request) {
  static const tt_argument NONE = {.name = ""};
  c->rnn = &request->options.rnn;
  TT_TRY(check_description(c->rnn));
  c->tensors = (tt_rnn_tensors){0};
  for (int slot = 0; slot < TT_RNN_SLOTS; slot++) {
    c->arguments[slot] = &NONE;
  }
  c->swaps_axes = false, c->is_idle = true;
  for (int row = 0; row < request->pass->count; row++) {
    const tt_argument *argument = &request->arguments[row];
    const int slot = request->pass->rows[row].slot;
    c->arguments[slot] = argument;
    *(const trimtab_tensor **)((char *)&c->tensors + slot * sizeof(void *)) = argument->tensor;
    c->is_idle &= !(argument->tensor && argument->use & TT_WRITTEN);
  }
  return TRIMTAB_OK;
}

trimtab_status tt_rnn_open(tt_rnn_call *c, const tt_request *request) {
  TT_TRY(tt_rnn_take_request(c, request));
  TT_TRY(tt_call_open(&c->call, request));
  c->blas = (request->blas ? request->blas : tt_linked_blas) + c->call.context->device.type;
  return TRIMTAB_OK;
}

void tt_rnn_set_cell(tt_rnn_call *c, bool projects) {
  c->cell = c->rnn->cell == TT_RNN_CELL    ? TT_RNN
            : c->rnn->cell == TT_LSTM_CELL ? (projects ? TT_PROJECTED_LSTM : TT_LSTM)
            : c->rnn->reset_after          ? TT_GRU_RESET_AFTER
                                           : TT_GRU_RESET_BEFORE;
  c->signature = tt_cell_of(c->cell);
}

int64_t tt_rnn_width(const tt_rnn_call *c, unsigned use) {
  return use & (TT_LIKE_Y | TT_LIKE_H) ? c->sizes.outputs
         : use & TT_LIKE_C             ? c->sizes.hidden
         : use & TT_LIKE_GATES         ? c->signature.saved * c->sizes.hidden
         : tt_rnn_is_layer(c)          ? c->sizes.inputs
                                       : c->signature.gates * c->sizes.hidden;
}

static trimtab_status check_shape(const tt_rnn_call *c, const tt_argument *argument,
                                  const trimtab_tensor *lead) {
  const unsigned use = argument->use;
  if ((use & TT_LIKE_C && c->signature.states <= TT_STATE_C) ||
      (use & TT_LIKE_GATES && c->signature.saved == 0)) {
    return TT_INVALID("%s: is given, and %s has none", argument->name, tt_cell_name(c->rnn->cell));
  }
  const bool is_state = use & (TT_LIKE_H | TT_LIKE_C);
  const int rank = is_state ? 2 : lead->rank;
  int64_t shape[3] = {is_state ? c->sequences.batch : lead->shape[0], lead->shape[1]};
  shape[rank - 1] = tt_rnn_width(c, use);
  TT_TRY(tt_check_dtype(argument, c->dtype));
  return tt_check_shape(argument, rank, shape);
}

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
  const bool batch_major = c->rnn->batch_major;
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

static trimtab_status lay_one_step(tt_rnn_call *c, const tt_argument *lead) {
  const trimtab_tensor *tensor = lead->tensor;
  if (tensor->rank != 2) {
    return TT_INVALID("%s: has shape %s, and must have (B, n)", lead->name,
                      tt_show_shape(tensor->rank, tensor->shape).text);
  }
  const int64_t batch = tensor->shape[0];
  c->sequences = (tt_sequences){
      .rows = batch, .batch = batch, .steps = 1, .time_stride = batch, .batch_stride = 1};
  return TRIMTAB_OK;
}

static trimtab_status find_sequences(tt_rnn_call *c, const tt_argument *lead, int64_t longest,
                                     bool is_one_step) {
  const trimtab_tensor *tensor = lead->tensor, *offsets = c->tensors.offsets;
  const tt_argument *lengths = c->arguments[TT_SLOT(lengths)],
                    *resets = c->arguments[TT_SLOT(resets)];
  tt_sequences *sequences = &c->sequences;
  if (longest < -1) {
    return TT_INVALID("longest: %lld is below -1", (long long)longest);
  }
  if (offsets && lengths->tensor) {
    return TT_INVALID("lengths: cannot be given together with offsets");
  }
  TT_TRY(is_one_step ? lay_one_step(c, lead)
         : offsets   ? lay_end_to_end(c, lead, offsets, longest)
                     : lay_side_by_side(c, lead));
  if (tt_max(sequences->rows, tt_max(sequences->batch, sequences->steps)) > INT32_MAX) {
    return TT_INVALID("%s: shape %s is past the limit of 2^31 - 1 rows", lead->name,
                      tt_show_shape(tensor->rank, tensor->shape).text);
  }
  TT_TRY(view_indices(lengths, &sequences->lengths));
  TT_TRY(view_indices(c->arguments[TT_SLOT(offsets)], &sequences->offsets));
  TT_TRY(tt_check_shape(lengths, 1, &sequences->batch));
  TT_TRY(tt_check_dtype(resets, TRIMTAB_BOOL));
  return tt_check_shape(resets, tensor->rank - 1, tensor->shape);
}

trimtab_status tt_rnn_check_rows(tt_rnn_call *c, const tt_request *request, bool is_one_step) {
  const tt_argument *lead = request->arguments;
  TT_TRY(find_sequences(c, lead, request->options.longest, is_one_step));
  for (const tt_argument *each = lead; each < lead + request->pass->count; each++) {
    TT_TRY(each->tensor && each->use >= TT_OWN_USE ? check_shape(c, each, lead->tensor)
                                                   : TRIMTAB_OK);
  }
  return TRIMTAB_OK;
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

trimtab_status tt_rnn_open_pass(tt_rnn_call *c, const tt_request *request, bool is_one_step) {
  TT_TRY(tt_rnn_open(c, request));
  TT_TRY(tt_check_arguments(&c->call, request->arguments, request->pass->count));
  TT_TRY(tt_rnn_find_sizes(c));
  TT_TRY(tt_rnn_view_weights(c, TT_SLOT(weights), &c->weights));
  TT_TRY(tt_rnn_view_weights(c, TT_SLOT(ddweights), &c->ddweights));
  TT_TRY(tt_rnn_view_weights(c, TT_SLOT(dweights), &c->dweights));
  tt_rnn_set_dtype(c, request->arguments[0].tensor->dtype);
  TT_TRY(tt_rnn_check_rows(c, request, is_one_step));
  const bool can_read = tt_rnn_is_on_cpu(c) && !c->call.measure;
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
