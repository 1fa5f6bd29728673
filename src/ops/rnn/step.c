/* Weights packed once, and single steps on them. */
#include "ops/rnn/operations.h"

#include <string.h>

/* Heads packed weights on the CPU, where a step can then tell that they are what their struct says,
 * and have not moved. A GPU's memory is out of reach. */
typedef struct seal {
  const void *data, *process;
  int64_t dtype, layout, inputs, hidden;
} seal;

typedef struct contents {
  void *seal, *recurrent, *input;
  tt_array biases; /* both, in the compute type and the layout's order; 0 where absent */
  size_t bytes;
} contents;

static contents contents_at(const tt_gru_call *c, const void *data) {
  const trimtab_dtype dtype = tt_compute_dtype(c->dtype);
  tt_arena arena = tt_arena_over(data, 0);
  contents parts = {.biases = {.dtype = dtype, .stride = 1}};
  parts.seal = tt_arena_take(&arena, sizeof(seal));
  parts.biases.data =
      tt_arena_take(&arena, (size_t)(c->sizes.hidden * 2 * TT_GATES * tt_dtype_bytes(dtype)));
  parts.recurrent = tt_arena_take(&arena, tt_gru_packed_size(c, TT_FOR_FORWARD));
  parts.input = tt_arena_take(&arena, tt_gru_packed_size(c, TT_FOR_PROJECTION));
  parts.bytes = arena.used + TT_SCRATCH_ALIGNMENT - 1;
  return parts;
}

static seal seal_of(const trimtab_gru_packed *packed) {
  return (seal){packed->data,   tt_unplaced,        packed->dtype,
                packed->layout, packed->input_size, packed->hidden_size};
}

/* The memory as a tensor, for the checks on overlap. */
static trimtab_status view_memory(const tt_gru_call *c, const trimtab_gru_packed *packed,
                                  size_t needed, trimtab_tensor *memory) {
  if (packed->bytes < needed) {
    return TT_INVALID("packed: has %zu bytes, and these weights need %zu", packed->bytes, needed);
  }
  *memory = trimtab_dense(packed->data, TRIMTAB_INT8, 1, (int64_t[]){(int64_t)needed});
  memory->device = c->call.context->device;
  return TRIMTAB_OK;
}

static bool is_on_cpu(const tt_gru_call *c) { return c->call.context->device.type == TRIMTAB_CPU; }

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
static trimtab_status measure_weights(tt_gru_call *c, tt_request *request,
                                      const trimtab_context *context, const trimtab_gru *given,
                                      const trimtab_gru_weights *weights, size_t *bytes) {
  const trimtab_gru *gru = &request->options.gru;
  const tt_argument *arguments = request->arguments;
  TT_TRY(tt_read_request(request, &PACK, context, given, &(pack_args){sizeof(pack_args), weights}));
  request->measure = bytes;
  TT_TRY(tt_gru_open(c, request));
  TT_TRY(tt_check_arguments(&c->call, arguments, TT_WEIGHT_ARGUMENTS));
  TT_TRY(tt_gru_find_sizes(gru, arguments, &c->sizes));
  TT_TRY(tt_gru_view_weights(gru, c->sizes, arguments, &c->weights));
  c->dtype = c->weights.recurrent.dtype;
  *bytes = contents_at(c, NULL).bytes;
  return TRIMTAB_OK;
}

trimtab_status trimtab_gru_packed_bytes(const trimtab_context *context, const trimtab_gru *gru,
                                        const trimtab_gru_weights *weights, size_t *bytes) {
  tt_gru_call c;
  tt_request request;
  return bytes ? measure_weights(&c, &request, context, gru, weights, bytes)
               : TT_INVALID("bytes: is NULL");
}

static void plan_pack(tt_gru_call *c, const void *given) {
  const contents *parts = given;
  const int64_t count = TT_GATES * c->sizes.hidden;
  tt_gru_pack_into(c, TT_FOR_FORWARD, parts->recurrent);
  tt_gru_pack_into(c, TT_FOR_PROJECTION, parts->input);
  tt_gru_copy_array(c, count, parts->biases, c->weights.input_bias);
  tt_gru_copy_array(c, count, tt_array_from(parts->biases, count), c->weights.recurrent_bias);
}

trimtab_status trimtab_gru_pack(const trimtab_context *context, const trimtab_gru *gru,
                                const trimtab_gru_weights *weights, trimtab_gru_packed *packed) {
  tt_gru_call c;
  tt_request request;
  tt_argument *arguments = request.arguments;
  size_t needed = 0;
  TT_TRY(measure_weights(&c, &request, context, gru, weights, &needed));
  TT_TRY(tt_check_size("packed", packed, sizeof *packed, sizeof *packed));
  trimtab_tensor memory;
  TT_TRY(view_memory(&c, packed, needed, &memory));
  arguments[TT_WEIGHT_ARGUMENTS] = (tt_argument){"packed", &memory, TT_WRITTEN | TT_ANY_DTYPE};
  c.call.measure = NULL;
  TT_TRY(tt_check_arguments(&c.call, arguments, TT_WEIGHT_ARGUMENTS + 1));
  const contents parts = contents_at(&c, packed->data);
  TT_TRY(tt_gru_finish(&c, plan_pack, &parts));
  packed->device = c.call.context->device;
  packed->dtype = c.dtype;
  packed->layout = c.gru->layout;
  packed->input_size = c.sizes.inputs;
  packed->hidden_size = c.sizes.hidden;
  if (is_on_cpu(&c)) {
    *(seal *)parts.seal = seal_of(packed);
  }
  return TRIMTAB_OK;
}

enum { X, H, RESETS, H_NEXT, PACKED, COUNT };

typedef struct step_request {
  const tt_argument *arguments;
  contents parts;
} step_request;

static tt_blocks projected_x(tt_gru_call *c, const trimtab_tensor *x, const void *packed) {
  const trimtab_context *context = c->call.context;
  const int64_t rows = c->sequences.rows, hidden = c->sizes.hidden;
  if (c->sizes.inputs <= 0) {
    return tt_gru_read(c, tt_gru_is_layer(c) ? NULL : x, TT_GATES);
  }
  const tt_blocks room = tt_gru_take_blocks(c, rows, 1, TT_GATES * hidden);
  const tt_projection projection = {c->dtype,
                                    c->gru->allow_tf32,
                                    rows,
                                    hidden,
                                    c->sizes.inputs,
                                    packed,
                                    tt_gru_read_rows(c, x),
                                    tt_gru_block(c, room, 0)};
  void *scratch = tt_gru_borrow(c, c->backend->project_bytes(context, &projection));
  if (tt_gru_runs(c)) {
    c->status = c->backend->project(context, &projection, scratch);
  }
  return (tt_blocks){room.data, TT_GATES, room.pitch, hidden};
}

static void plan_step(tt_gru_call *c, const void *given) {
  const step_request *request = given;
  const tt_argument *arguments = request->arguments;
  tt_gru_read_resets(c);
  const tt_blocks x = projected_x(c, arguments[X].tensor, request->parts.input);
  const tt_gru_output h_next = tt_gru_open_output(c, arguments[H_NEXT].tensor, 1);
  tt_scan scan;
  tt_gru_begin_scan(c, &scan, TT_SCAN_FORWARD, request->parts.recurrent, &c->weights);
  scan.initial = tt_gru_read_rows(c, arguments[H].tensor);
  scan.final = tt_gru_block(c, h_next.blocks, 0);
  tt_gru_set_gates(c, scan.input + TT_FORWARD_X, x);
  tt_gru_scan(c, &scan);
  tt_gru_close_output(c, &h_next);
}

static trimtab_status open_packed(tt_gru_call *c, const trimtab_gru_packed *packed, contents *parts,
                                  trimtab_tensor *memory) {
  static const char *const STALE = "packed: is not as trimtab_gru_pack left it";
  TT_TRY(tt_check_size("packed", packed, sizeof *packed, sizeof *packed));
  c->dtype = packed->dtype;
  c->sizes = (tt_gru_sizes){packed->hidden_size, packed->input_size};
  if (!tt_is_float(c->dtype) || !tt_gru_sizes_fit(c->sizes)) {
    return TT_INVALID("%s", STALE);
  }
  *parts = contents_at(c, packed->data);
  TT_TRY(view_memory(c, packed, parts->bytes, memory));
  memory->device = packed->device;
  if (is_on_cpu(c) && packed->device.type == TRIMTAB_CPU && packed->data && !c->call.measure) {
    const seal expected = seal_of(packed);
    if (memcmp(parts->seal, &expected, sizeof expected) != 0) {
      return TT_INVALID("%s", STALE);
    }
  }
  if (packed->layout != c->gru->layout) {
    return TT_INVALID("packed: was made for layout %d, and this call's layout is %d",
                      (int)packed->layout, (int)c->gru->layout);
  }
  c->weights.input_bias = parts->biases;
  c->weights.recurrent_bias = tt_array_from(parts->biases, TT_GATES * c->sizes.hidden);
  return TRIMTAB_OK;
}

static trimtab_status step(tt_request *given) {
  tt_argument *arguments = given->arguments;
  tt_gru_call c;
  TT_TRY(tt_gru_open(&c, given));
  step_request request = {.arguments = arguments};
  trimtab_tensor memory;
  TT_TRY(open_packed(&c, given->options.packed, &request.parts, &memory));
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
  c.resets = arguments[RESETS].tensor;
  TT_TRY(tt_gru_check_shapes(&c, arguments, COUNT, 1, &batch));
  TT_TRY(tt_check_dtype(&arguments[RESETS], TRIMTAB_BOOL));
  TT_TRY(tt_check_shape(&arguments[RESETS], 1, &batch));
  return batch > 0 && c.sizes.hidden > 0 ? tt_gru_finish(&c, plan_step, &request)
                                         : tt_call_demand(&c.call, 0);
}

#define ARGS trimtab_gru_step_args
static const tt_row ROWS[] = {TT_ROW(x, TT_LIKE_X | TT_REQUIRED),
                              TT_ROW(h, TT_LIKE_H | TT_IN_PLACE), TT_ROW(resets, TT_ANY_DTYPE),
                              TT_ROW(h_next, TT_LIKE_H | TT_REQUIRED | TT_WRITTEN | TT_IN_PLACE)};
// NOLINTNEXTLINE(bugprone-sizeof-expression): the field is a pointer
TT_DEFINE_PASS(gru_step, gru, ROWS, .plan = step, .scalars = {TT_SCALAR(packed)})
