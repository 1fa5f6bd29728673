/* The GRU's forward pass: a layer's projection, and one scan. Single steps do the same on weights
 * that were packed once. */
#include "ops/rnn/operations.h"

#include <string.h>

static void scan_forward(tt_rnn_call *c, tt_blocks x, const void *packed) {
  const tt_rnn_tensors *t = &c->tensors;
  tt_scan scan;
  tt_rnn_read_resets(c);
  tt_rnn_begin_scan(c, &scan, TT_SCAN_FORWARD, packed, &c->weights);
  tt_rnn_set_gates(c, scan.input + TT_FORWARD_X, x);
  tt_rnn_set_operands(c, scan.output + TT_FORWARD_Y, tt_rnn_write_scanned(c, t->y, 1));
  tt_rnn_set_operands(c, scan.output + TT_SAVED_R,
                      tt_rnn_write_scanned(c, t->gates, TT_SAVED_VALUES));
  tt_rnn_scan(c, &scan, t->h0, t->h_final);
}

static void plan_forward(tt_rnn_call *c) {
  const tt_blocks x = tt_rnn_gate_inputs(c, c->tensors.x, NULL);
  scan_forward(c, x, tt_rnn_pack(c, TT_SCAN_FORWARD));
}

static trimtab_status forward(tt_request *request) {
  tt_rnn_call c;
  TT_TRY(tt_rnn_open_pass(&c, request));
  return tt_rnn_finish(&c, plan_forward);
}

/* y and the gates have their rows in the order of x's. It is for the pass to refuse any sequences
 * that do not fit x. */
static trimtab_status describe(const tt_request *request, int row, trimtab_tensor *output) {
  const tt_argument *arguments = request->arguments;
  const trimtab_gru *gru = &request->options.gru;
  tt_rnn_sizes sizes;
  TT_TRY(tt_rnn_find_sizes(gru, &arguments[tt_find_row(request->pass, "input_weight")], &sizes));
  trimtab_tensor rows = *arguments[0].tensor;
  if (arguments[row].use & TT_LIKE_H) {
    const trimtab_tensor *offsets = arguments[tt_find_row(request->pass, "offsets")].tensor;
    const int64_t batch = offsets          ? tt_max(tt_count(offsets) - 1, 0)
                          : rows.rank == 3 ? rows.shape[!gru->batch_major]
                                           : 0;
    *output = trimtab_dense(NULL, rows.dtype, 2, (int64_t[]){batch, sizes.hidden});
    output->device = rows.device;
    return TRIMTAB_OK;
  }
  const int last = (int)tt_max(rows.rank - 1, 0);
  rows.rank = last + 1, rows.strides[last] = 0; /* which leaves that axis the fastest */
  rows.shape[last] = arguments[row].use & TT_LIKE_Y ? sizes.hidden : TT_SAVED_VALUES * sizes.hidden;
  *output = rows, output->data = NULL;
  tt_set_strides(output, &(const trimtab_tensor *){&rows}, 1);
  return TRIMTAB_OK;
}

#define ARGS trimtab_gru_forward_args
static const tt_row ROWS[] = {
    TT_RNN_ROW(x, TT_LIKE_X | TT_REQUIRED),
    TT_RNN_ROW(h0, TT_LIKE_H | TT_IN_PLACE),
    TT_RNN_ROW(y, TT_LIKE_Y | TT_WRITTEN),
    TT_RNN_ROW(h_final, TT_LIKE_H | TT_WRITTEN | TT_IN_PLACE),
    TT_RNN_ROW(gates, TT_LIKE_GATES | TT_WRITTEN),
    TT_SEQUENCE_ROWS,
    TT_WEIGHT_ROWS,
    TT_NO_WEIGHT_ROWS,
    TT_NO_WEIGHT_ROWS,
};
TT_DEFINE_PASS(gru_forward, gru, ROWS, .plan = forward, .describe = describe,
               .scalars = {TT_LONGEST})
#undef ARGS

/* ---- Packed weights ---- */

/* Heads packed weights on the CPU, where a step can then tell that they are what their struct says,
 * and have not moved. A GPU's memory is out of reach. */
typedef struct seal {
  const void *data, *process;
  int64_t dtype, layout, inputs, hidden;
} seal;

/* A back end with no projection of its own takes the input weight as a product's b. */
static size_t packed_input_bytes(const tt_rnn_call *c) {
  const int64_t row_bytes = tt_rnn_padded(c, TT_GATES * c->sizes.hidden) * tt_dtype_bytes(c->dtype);
  return c->backend->project ? tt_rnn_packed_bytes(c, c->sizes.inputs)
                             : (size_t)(tt_max(c->sizes.inputs, 0) * row_bytes);
}

/* Sets c->packed to the parts of that memory, and gives the bytes that they need. */
static size_t find_parts(tt_rnn_call *c, const void *data) {
  const trimtab_dtype dtype = tt_compute_dtype(c->dtype);
  const size_t bias_bytes = (size_t)(c->sizes.hidden * 2 * TT_GATES * tt_dtype_bytes(dtype));
  tt_arena arena = tt_arena_over(data, 0);
  c->packed.seal = tt_arena_take(&arena, sizeof(seal));
  c->packed.biases = (tt_array){tt_arena_take(&arena, bias_bytes), dtype, .stride = 1};
  c->packed.recurrent = tt_arena_take(&arena, tt_rnn_packed_bytes(c, c->sizes.hidden));
  c->packed.input = tt_arena_take(&arena, packed_input_bytes(c));
  return arena.used + TT_SCRATCH_ALIGNMENT - 1;
}

static seal seal_of(const trimtab_gru_packed *packed) {
  return (seal){packed->data,   tt_unplaced,        packed->dtype,
                packed->layout, packed->input_size, packed->hidden_size};
}

/* Finds the parts, and gives the memory as a tensor, for the checks on overlap. */
static trimtab_status view_memory(tt_rnn_call *c, const trimtab_gru_packed *packed,
                                  trimtab_tensor *memory) {
  const size_t needed = find_parts(c, packed->data);
  if (packed->bytes < needed) {
    return TT_INVALID("packed: has %zu bytes, and these weights need %zu", packed->bytes, needed);
  }
  *memory = trimtab_dense(packed->data, TRIMTAB_INT8, 1, (int64_t[]){(int64_t)needed});
  memory->device = c->call.context->device;
  return TRIMTAB_OK;
}

static bool is_on_cpu(const tt_rnn_call *c) { return c->call.context->device.type == TRIMTAB_CPU; }

/* Packing has no args of its own in the header. */
typedef struct pack_args {
  size_t size;
  const trimtab_gru_weights *weights;
} pack_args;

#define ARGS pack_args
static const tt_row PACK_ROWS[] = {TT_WEIGHT_ROWS};
static const tt_pass PACK = {"gru_pack", &tt_gru_struct, sizeof(pack_args), TT_TABLE_OF(PACK_ROWS)};
#undef ARGS

/* Checks all but where the weights are, as a workspace query does. */
static trimtab_status measure_weights(tt_rnn_call *c, tt_request *request,
                                      const trimtab_context *context, const trimtab_gru *gru,
                                      const trimtab_gru_weights *weights, size_t *bytes) {
  TT_TRY(tt_read_request(request, &PACK, context, gru, &(pack_args){sizeof(pack_args), weights}));
  request->measure = bytes;
  TT_TRY(tt_rnn_open(c, request));
  TT_TRY(tt_check_arguments(&c->call, request->arguments, TT_WEIGHT_ARGUMENTS));
  TT_TRY(tt_rnn_find_sizes(c->gru, request->arguments, &c->sizes));
  TT_TRY(tt_rnn_view_weights(c, request->arguments, &c->weights));
  tt_rnn_set_dtype(c, c->weights.recurrent.dtype);
  *bytes = find_parts(c, NULL);
  return TRIMTAB_OK;
}

trimtab_status trimtab_gru_packed_bytes(const trimtab_context *context, const trimtab_gru *gru,
                                        const trimtab_gru_weights *weights, size_t *bytes) {
  tt_rnn_call c;
  tt_request request;
  return bytes ? measure_weights(&c, &request, context, gru, weights, bytes)
               : TT_INVALID("bytes: is NULL");
}

static void plan_pack(tt_rnn_call *c) {
  const int64_t count = TT_GATES * c->sizes.hidden;
  const tt_rnn_matrix *input = &c->weights.input;
  tt_rnn_pack_into(c, &c->weights.recurrent, false, c->packed.recurrent);
  if (c->backend->project) {
    tt_rnn_pack_into(c, input, false, c->packed.input);
  } else {
    const tt_matrix from = input->of[0];
    tt_rnn_copy(c, 2, (int64_t[]){count, c->sizes.inputs},
                &(tt_view){c->packed.input, c->dtype, {1, tt_rnn_padded(c, count)}},
                &(tt_view){from.data, input->dtype, {from.row_stride, from.column_stride}});
  }
  tt_rnn_copy_array(c, count, c->packed.biases, c->weights.input_bias);
  tt_rnn_copy_array(c, count, tt_array_from(c->packed.biases, count), c->weights.recurrent_bias);
}

trimtab_status trimtab_gru_pack(const trimtab_context *context, const trimtab_gru *gru,
                                const trimtab_gru_weights *weights, trimtab_gru_packed *packed) {
  tt_rnn_call c;
  tt_request request;
  tt_argument *arguments = request.arguments;
  size_t needed = 0;
  TT_TRY(measure_weights(&c, &request, context, gru, weights, &needed));
  TT_TRY(tt_check_size("packed", packed, sizeof *packed, sizeof *packed));
  trimtab_tensor memory;
  TT_TRY(view_memory(&c, packed, &memory));
  arguments[TT_WEIGHT_ARGUMENTS] = (tt_argument){"packed", &memory, TT_WRITTEN | TT_ANY_DTYPE};
  c.call.measure = NULL;
  TT_TRY(tt_check_arguments(&c.call, arguments, TT_WEIGHT_ARGUMENTS + 1));
  TT_TRY(tt_rnn_finish(&c, plan_pack));
  packed->device = c.call.context->device;
  packed->dtype = c.dtype;
  packed->layout = c.gru->layout;
  packed->input_size = c.sizes.inputs;
  packed->hidden_size = c.sizes.hidden;
  if (is_on_cpu(&c)) {
    *(seal *)c.packed.seal = seal_of(packed);
  }
  return TRIMTAB_OK;
}

/* ---- Single steps ---- */

static void plan_step(tt_rnn_call *c) {
  if (c->sizes.inputs <= 0) {
    const trimtab_tensor *x = tt_rnn_is_layer(c) ? NULL : c->tensors.x;
    scan_forward(c, tt_rnn_read(c, x, TT_GATES), c->packed.recurrent);
    return;
  }
  const int64_t rows = c->sequences.rows;
  const tt_rows to = tt_rnn_block(c, tt_rnn_take_blocks(c, rows, 1, TT_GATES * c->sizes.hidden), 0);
  const tt_rows from = tt_rnn_read_rows(c, c->tensors.x);
  if (!c->backend->project) {
    tt_rnn_multiply(c, to, from, c->packed.input);
  } else if (tt_rnn_runs(c)) {
    c->backend->project(c->call.context,
                        &(tt_projection){c->dtype, rows, c->sizes.hidden, c->sizes.inputs,
                                         c->packed.input, from, to});
  }
  scan_forward(c, (tt_blocks){to.data, TT_GATES, to.pitch, c->sizes.hidden}, c->packed.recurrent);
}

static trimtab_status open_packed(tt_rnn_call *c, const trimtab_gru_packed *packed,
                                  trimtab_tensor *memory) {
  static const char *const STALE = "packed: is not as trimtab_gru_pack left it";
  TT_TRY(tt_check_size("packed", packed, sizeof *packed, sizeof *packed));
  c->sizes.hidden = packed->hidden_size, c->sizes.inputs = packed->input_size;
  if (!tt_is_float(packed->dtype) || !tt_rnn_sizes_fit(c->sizes.hidden, c->sizes.inputs)) {
    return TT_INVALID("%s", STALE);
  }
  tt_rnn_set_dtype(c, packed->dtype);
  TT_TRY(view_memory(c, packed, memory));
  memory->device = packed->device;
  if (is_on_cpu(c) && packed->device.type == TRIMTAB_CPU && packed->data && !c->call.measure) {
    const seal expected = seal_of(packed);
    if (memcmp(c->packed.seal, &expected, sizeof expected) != 0) {
      return TT_INVALID("%s", STALE);
    }
  }
  if (packed->layout != c->gru->layout) {
    return TT_INVALID("packed: was made for layout %d, and this call's layout is %d",
                      (int)packed->layout, (int)c->gru->layout);
  }
  c->weights.input_bias = c->packed.biases;
  c->weights.recurrent_bias = tt_array_from(c->packed.biases, TT_GATES * c->sizes.hidden);
  return TRIMTAB_OK;
}

static trimtab_status step(tt_request *given) {
  enum { X, H, RESETS, H_NEXT, PACKED, COUNT };
  tt_argument *arguments = given->arguments;
  tt_rnn_call c;
  TT_TRY(tt_rnn_open(&c, given));
  trimtab_tensor memory;
  TT_TRY(open_packed(&c, given->options.packed, &memory));
  arguments[PACKED] = (tt_argument){"packed", &memory, TT_ANY_DTYPE};
  TT_TRY(tt_check_arguments(&c.call, arguments, COUNT));
  const trimtab_tensor *x = arguments[X].tensor;
  if (x->rank != 2 || x->shape[0] > INT32_MAX) {
    return TT_INVALID("x: has shape %s, and must have (B, n), with B below 2^31",
                      tt_show_shape(x->rank, x->shape).text);
  }
  const int64_t batch = x->shape[0];
  c.sequences = (tt_sequences){
      .rows = batch, .batch = batch, .steps = 1, .time_stride = batch, .batch_stride = 1};
  c.tensors =
      (tt_rnn_tensors){.x = x, .h0 = arguments[H].tensor, .h_final = arguments[H_NEXT].tensor};
  c.is_idle = batch == 0 || c.sizes.hidden == 0;
  c.resets = arguments[RESETS].tensor;
  TT_TRY(tt_rnn_check_shapes(&c, arguments, COUNT, 1, &batch));
  TT_TRY(tt_check_dtype(&arguments[RESETS], TRIMTAB_BOOL));
  TT_TRY(tt_check_shape(&arguments[RESETS], 1, &batch));
  return tt_rnn_finish(&c, plan_step);
}

#define ARGS trimtab_gru_step_args
static const tt_row STEP[] = {TT_ROW(x, TT_LIKE_X | TT_REQUIRED),
                              TT_ROW(h, TT_LIKE_H | TT_IN_PLACE), TT_ROW(resets, TT_ANY_DTYPE),
                              TT_ROW(h_next, TT_LIKE_H | TT_REQUIRED | TT_WRITTEN | TT_IN_PLACE)};
// NOLINTNEXTLINE(bugprone-sizeof-expression): the field is a pointer
TT_DEFINE_PASS(gru_step, gru, STEP, .plan = step, .scalars = {TT_SCALAR(packed)})
