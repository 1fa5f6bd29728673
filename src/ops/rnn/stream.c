/* Streaming: weights that are packed once, and single steps on them. */
#include "ops/rnn/operations.h"

#include <string.h>

/* Heads packed weights on the CPU, where a step can then tell that they are what their struct says,
 * and have not moved. A GPU's memory is out of reach. */
typedef struct seal {
  const void *data, *process;
  int64_t dtype, layout, inputs, hidden, projection, cell, has_peepholes;
} seal;

static seal seal_of(const trimtab_rnn_packed *packed) {
  return (seal){packed->data,         tt_unplaced,         packed->dtype,           packed->layout,
                packed->input_size,   packed->hidden_size, packed->projection_size, packed->cell,
                packed->has_peepholes};
}

static int64_t gate_values(const tt_rnn_call *c) { return c->signature.gates * c->sizes.hidden; }

/* A back end that multiplies no packed input weight takes it as a product's b. */
static size_t input_bytes(const tt_rnn_call *c) {
  const int64_t row_bytes = tt_rnn_padded(c, gate_values(c)) * tt_dtype_bytes(c->dtype);
  return c->backend->multiply_packed ? tt_rnn_packed_input_bytes(c)
                                     : (size_t)(tt_max(c->sizes.inputs, 0) * row_bytes);
}

/* Sets c->packed to the parts of that memory, and gives the bytes that they need. */
static size_t find_parts(tt_rnn_call *c, const void *data) {
  const trimtab_dtype dtype = tt_compute_dtype(c->dtype);
  const int64_t peepholes = c->rnn->cell == TT_LSTM_CELL ? TT_PEEPHOLES * c->sizes.hidden : 0;
  const size_t bytes = (size_t)((2 * gate_values(c) + peepholes) * tt_dtype_bytes(dtype));
  tt_arena arena = tt_arena_over(data, 0);
  c->packed.seal = tt_arena_take(&arena, sizeof(seal));
  c->packed.by_unit = (tt_array){tt_arena_take(&arena, bytes), dtype, .stride = 1};
  c->packed.recurrent = tt_arena_take(&arena, tt_rnn_packed_bytes(c));
  c->packed.input = tt_arena_take(&arena, input_bytes(c));
  return arena.used + TT_SCRATCH_ALIGNMENT - 1;
}

static tt_array packed_array(const tt_rnn_call *c, int index) {
  return tt_array_from(c->packed.by_unit, index * gate_values(c));
}

/* Finds the parts, and checks the pass's tensors together with that memory. */
static trimtab_status check_memory(tt_rnn_call *c, tt_request *request,
                                   const trimtab_rnn_packed *packed, int count, unsigned use) {
  const size_t needed = find_parts(c, packed->data);
  if (packed->bytes < needed) {
    return TT_INVALID("packed: has %zu bytes, and these weights need %zu", packed->bytes, needed);
  }
  trimtab_tensor memory =
      trimtab_dense(packed->data, TRIMTAB_INT8, 1, (int64_t[]){(int64_t)needed});
  memory.device = packed->device;
  request->arguments[count] = (tt_argument){"packed", &memory, use | TT_ANY_DTYPE};
  const trimtab_status status = tt_check_arguments(&c->call, request->arguments, count + 1);
  request->arguments[count].tensor = NULL;
  return status;
}

/* Only a GRU can do without the fields that the first release lacked. */
static trimtab_status read_packed(const tt_rnn_call *c, const trimtab_rnn_packed *given,
                                  trimtab_rnn_packed *own) {
  const size_t least =
      c->rnn->cell == TT_GRU_CELL ? offsetof(trimtab_rnn_packed, projection_size) : sizeof *own;
  *own = (trimtab_rnn_packed)TRIMTAB_RNN_PACKED_INIT;
  TT_TRY(tt_check_size("packed", given, least, sizeof *own));
  return tt_read_struct("packed", given, own);
}

/* ---- Packing. Its query gives the bytes of the packed weights. ---- */

static void plan_pack(tt_rnn_call *c) {
  const int64_t count = gate_values(c);
  const tt_rnn_weight *input = &c->weights.input;
  tt_rnn_pack_into(c, TT_SCAN_FORWARD, c->packed.recurrent);
  if (c->backend->multiply_packed) {
    tt_rnn_pack_input(c, c->packed.input);
  } else {
    const tt_matrix from = input->of[0];
    tt_rnn_copy(c, 2, (int64_t[]){count, c->sizes.inputs},
                &(tt_view){c->packed.input, c->dtype, {1, tt_rnn_padded(c, count)}},
                &(tt_view){from.data, input->dtype, {from.row_stride, from.column_stride}});
  }
  tt_rnn_copy_array(c, count, packed_array(c, 0), c->weights.input_bias);
  tt_rnn_copy_array(c, count, packed_array(c, 1), c->weights.recurrent_bias);
  if (c->weights.peepholes.data) {
    tt_rnn_copy_array(c, TT_PEEPHOLES * c->sizes.hidden, packed_array(c, 2), c->weights.peepholes);
  }
}

enum { MEMORY = sizeof(tt_rnn_weight_tensors) / sizeof(void *) }; /* the row after the weights */

/* Checks all but where the weights are. */
static trimtab_status measure_weights(tt_rnn_call *c, const tt_request *request, size_t *bytes) {
  TT_TRY(tt_rnn_open(c, request));
  c->call.measure = bytes;
  TT_TRY(tt_check_arguments(&c->call, request->arguments, MEMORY));
  TT_TRY(tt_rnn_find_sizes(c));
  TT_TRY(tt_rnn_view_weights(c, TT_SLOT(weights), &c->weights));
  tt_rnn_set_dtype(c, c->weights.inner[TT_RECURRENT].dtype);
  *bytes = find_parts(c, NULL);
  c->call.measure = NULL;
  return TRIMTAB_OK;
}

static trimtab_status pack(tt_request *request) {
  tt_rnn_call c;
  size_t needed = 0;
  TT_TRY(measure_weights(&c, request, request->measure ? request->measure : &needed));
  if (request->measure) {
    return TRIMTAB_OK;
  }
  trimtab_rnn_packed own, *given = request->options.packed;
  const trimtab_tensor *memory = request->arguments[MEMORY].tensor;
  TT_TRY(read_packed(&c, given, &own));
  own = (trimtab_rnn_packed){given->size,
                             memory ? memory->data : own.data,
                             memory ? (size_t)tt_count(memory) : own.bytes,
                             .device = c.call.context->device,
                             .dtype = c.dtype,
                             .layout = c.rnn->layout,
                             .input_size = c.sizes.inputs,
                             .hidden_size = c.sizes.hidden,
                             .projection_size = tt_projects(c.cell) ? c.sizes.outputs : 0,
                             .cell = c.rnn->cell,
                             .has_peepholes = c.weights.peepholes.data != NULL};
  TT_TRY(check_memory(&c, request, &own, MEMORY, TT_WRITTEN));
  c.is_idle = false;
  TT_TRY(tt_rnn_finish(&c, plan_pack));
  memcpy(given, &own, given->size < sizeof own ? given->size : sizeof own);
  if (tt_rnn_is_on_cpu(&c)) {
    *(seal *)c.packed.seal = seal_of(&own);
  }
  return TRIMTAB_OK;
}

static trimtab_status describe_memory(const tt_request *request, int row, trimtab_tensor *output) {
  (void)row;
  tt_rnn_call c;
  size_t bytes = 0;
  TT_TRY(tt_rnn_take_request(&c, request));
  tt_request query = *request;
  const trimtab_context context = {sizeof context,
                                   .device = c.tensors.weights.recurrent_weight->device};
  query.context = &context;
  TT_TRY(measure_weights(&c, &query, &bytes));
  *output = trimtab_dense(NULL, TRIMTAB_INT8, 1, (int64_t[]){(int64_t)bytes});
  output->device = context.device;
  return TRIMTAB_OK;
}

#define ARGS tt_pack_args
static const tt_row PACK[] = {TT_WEIGHT_ROWS,
                              TT_ROW(memory, TT_WRITTEN | TT_ANY_DTYPE, .slot = TT_SLOT(y))};
// NOLINTNEXTLINE(bugprone-sizeof-expression): the field is a pointer
TT_DEFINE_RNN_PASS(rnn_pack, PACK, .plan = pack, .describe = describe_memory,
                   .scalars = {TT_SCALAR(packed)});
#undef ARGS

/* ---- Steps ---- */

static void plan_step(tt_rnn_call *c) {
  const int gates = c->signature.gates;
  if (c->sizes.inputs <= 0) {
    const trimtab_tensor *x = tt_rnn_is_layer(c) ? NULL : c->tensors.x;
    tt_rnn_scan_forward(c, tt_rnn_read(c, x, gates), c->packed.recurrent);
    return;
  }
  const int64_t rows = c->sequences.rows;
  const tt_rows to = tt_rnn_block(c, tt_rnn_take_blocks(c, rows, 1, gate_values(c)), 0);
  const tt_rows from = tt_rnn_read_rows(c, c->tensors.x);
  if (!c->backend->multiply_packed) {
    tt_rnn_multiply(c, to, from, c->packed.input);
  } else if (tt_rnn_runs(c)) {
    c->backend->multiply_packed(c->call.context,
                                &(tt_packed_product){c->dtype, gates, rows, c->sizes.hidden,
                                                     c->sizes.inputs, c->packed.input, from, to});
  }
  tt_rnn_scan_forward(c, (tt_blocks){to.data, gates, to.pitch, c->sizes.hidden},
                      c->packed.recurrent);
}

#define STALE "packed: is not as packing left it"

/* Sets the cell, the sizes and the dtype. */
static trimtab_status open_packed(tt_rnn_call *c, const trimtab_rnn_packed *packed) {
  const int64_t projection = packed->projection_size, hidden = packed->hidden_size;
  const bool is_plain = projection == 0 && !packed->has_peepholes;
  if ((unsigned)packed->dtype > TRIMTAB_BFLOAT16 || (unsigned)packed->cell > TT_RNN_CELL ||
      !tt_rnn_sizes_fit(hidden, packed->input_size) || projection < 0 || projection > hidden ||
      (packed->cell != TT_LSTM_CELL && !is_plain)) {
    return TT_INVALID(STALE);
  }
  if (packed->cell != (int32_t)c->rnn->cell) {
    return TT_INVALID("packed: was made for %s, and this call is for %s",
                      tt_cell_name((tt_cell_kind)packed->cell), tt_cell_name(c->rnn->cell));
  }
  c->sizes = (tt_rnn_sizes){hidden, packed->input_size, projection > 0 ? projection : hidden};
  tt_rnn_set_cell(c, projection > 0);
  tt_rnn_set_dtype(c, packed->dtype);
  return TRIMTAB_OK;
}

static trimtab_status step(tt_request *request) {
  tt_rnn_call c;
  trimtab_rnn_packed packed;
  TT_TRY(tt_rnn_open(&c, request));
  TT_TRY(read_packed(&c, request->options.packed, &packed));
  TT_TRY(open_packed(&c, &packed));
  TT_TRY(check_memory(&c, request, &packed, request->pass->count, 0));
  const seal expected = seal_of(&packed);
  if (tt_rnn_is_on_cpu(&c) && !c.call.measure &&
      memcmp(c.packed.seal, &expected, sizeof expected) != 0) {
    return TT_INVALID(STALE);
  }
  if (packed.layout != c.rnn->layout) {
    return TT_INVALID("packed: was made for layout %d, and this call's layout is %d",
                      (int)packed.layout, (int)c.rnn->layout);
  }
  if (c.signature.states > TT_STATE_C && !c.tensors.final[TT_STATE_C]) {
    return TT_INVALID("c_next: is required");
  }
  TT_TRY(tt_rnn_check_rows(&c, request, true));
  c.weights.input_bias = packed_array(&c, 0);
  c.weights.recurrent_bias = packed_array(&c, 1);
  c.weights.peepholes = packed.has_peepholes ? packed_array(&c, 2) : (tt_array){0};
  c.is_idle = c.sequences.batch == 0 || c.sizes.hidden == 0;
  return tt_rnn_finish(&c, plan_step);
}

#define ARGS trimtab_rnn_step_args
static const tt_row STEP[] = {
    TT_RNN_ROW(x, TT_LIKE_X | TT_REQUIRED),
    TT_STATE_ROWS(h, c, initial, TT_IN_PLACE),
    TT_RNN_ROW(resets, TT_ANY_DTYPE),
    TT_ROW(h_next, TT_LIKE_H | TT_REQUIRED | TT_WRITTEN | TT_IN_PLACE, .slot = TT_SLOT(final)),
    TT_ROW(c_next, TT_LIKE_C | TT_WRITTEN | TT_IN_PLACE, .slot = TT_SLOT(final) + TT_STATE_C),
};

static trimtab_status describe_state(const tt_request *request, int row, trimtab_tensor *output) {
  const trimtab_rnn_packed *packed = request->options.packed;
  const trimtab_tensor *x = request->arguments[0].tensor;
  const bool is_projected = request->arguments[row].use & TT_LIKE_H && packed->projection_size > 0;
  const int64_t shape[] = {x->rank > 0 ? x->shape[0] : 0,
                           is_projected ? packed->projection_size : packed->hidden_size};
  *output = trimtab_dense(NULL, packed->dtype, 2, shape);
  output->device = x->device;
  return TRIMTAB_OK;
}

// NOLINTNEXTLINE(bugprone-sizeof-expression): the field is a pointer
TT_DEFINE_RNN_PASS(rnn_step, STEP, .plan = step, .describe = describe_state,
                   .scalars = {TT_SCALAR(packed)});
