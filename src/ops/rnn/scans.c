/* Packs the weights, and describes scans to the back end. */
#include "ops/rnn/operations.h"

/* Where a layout puts a gate. */
static int place_of(const tt_recurrence *rnn, int gate) {
  static const int LSTM[][TT_GATES] = {[TRIMTAB_RNN_PYTORCH] = {0, 1, 2, 3},
                                       [TRIMTAB_RNN_ONNX] = {0, 2, 3, 1},
                                       [TRIMTAB_RNN_KERAS] = {0, 1, 2, 3},
                                       [TRIMTAB_RNN_PADDLE] = {1, 2, 0, 3}};
  const bool swaps =
      rnn->cell == TT_GRU_CELL && rnn->layout != TRIMTAB_RNN_PYTORCH && gate < TT_GRU_C;
  return rnn->cell == TT_LSTM_CELL ? LSTM[rnn->layout][gate] : swaps ? TT_GRU_U - gate : gate;
}

static int place_of_peephole(const tt_recurrence *rnn, int peephole) {
  const int place = place_of(rnn, peephole < TT_LSTM_G ? peephole : TT_LSTM_O);
  return place - (place > place_of(rnn, TT_LSTM_G));
}

/* A projection is one more product after the formula, but on the way back would come before it. */
bool tt_rnn_is_direct(const tt_rnn_call *c, tt_scan_kind kind) {
  return tt_rnn_is_layer(c) && c->sequences.steps == 1 &&
         c->sequences.rows <= c->backend->most_direct_rows && !tt_rnn_is_ragged(c) &&
         !c->tensors.resets &&
         (c->signature.rounds == 1 || (tt_projects(c->cell) && kind == TT_SCAN_FORWARD));
}

/* ---- Packed weights ---- */

static size_t bytes_for(const tt_rnn_call *c, int count, int64_t depth) {
  return c->sizes.hidden > 0 && depth > 0
             ? c->backend->packed_bytes(c->dtype, count, c->sizes.hidden, depth)
             : 0;
}

size_t tt_rnn_packed_input_bytes(const tt_rnn_call *c) {
  return bytes_for(c, c->signature.gates, c->sizes.inputs);
}

size_t tt_rnn_packed_bytes(const tt_rnn_call *c) {
  return bytes_for(c, c->signature.matrices, c->sizes.hidden);
}

static struct tt_gate_matrix matrix_at(const tt_rnn_weight *weight, int index, bool transposes) {
  return transposes ? (struct tt_gate_matrix){weight->dtype, weight->depth, weight->units,
                                              tt_transposed(weight->of[index])}
                    : (struct tt_gate_matrix){weight->dtype, weight->units, weight->depth,
                                              weight->of[index]};
}

static void pack(tt_rnn_call *c, const tt_gate_matrices *matrices, void *packed) {
  if (matrices->units > 0 && matrices->depth > 0 && tt_rnn_runs(c)) {
    c->status = c->backend->pack(c->call.context, matrices, packed);
  }
}

/* It keeps the layout's order, so that what it gives looks like a scan's x. */
void tt_rnn_pack_input(tt_rnn_call *c, void *packed) {
  tt_gate_matrices matrices = {c->dtype, c->signature.gates, c->sizes.hidden,
                               .depth = c->sizes.inputs};
  for (int gate = 0; gate < matrices.count; gate++) {
    matrices.of[gate] = matrix_at(&c->weights.input, gate, false);
  }
  pack(c, &matrices, packed);
}

void tt_rnn_pack_into(tt_rnn_call *c, tt_scan_kind kind, void *packed) {
  tt_gate_matrices matrices = {c->dtype, c->signature.matrices, c->sizes.hidden,
                               .depth = c->sizes.hidden};
  for (int i = 0; i < matrices.count; i++) {
    const bool is_gate = i < c->signature.gates;
    matrices.of[i] = matrix_at(&c->weights.inner[is_gate ? TT_RECURRENT : TT_PROJECTION],
                               is_gate ? place_of(c->rnn, i) : i, kind == TT_SCAN_BACKWARD);
  }
  pack(c, &matrices, packed);
}

const void *tt_rnn_pack(tt_rnn_call *c, tt_scan_kind kind) {
  void *packed = tt_rnn_take(c, tt_rnn_packed_bytes(c));
  tt_rnn_pack_into(c, kind, packed);
  return packed;
}

/* ---- Scans ---- */

static double activate(trimtab_activation activation, double z) {
  return activation == TRIMTAB_SIGMOID ? 1 / (1 + exp(-z))
         : activation == TRIMTAB_TANH  ? tanh(z)
         : activation == TRIMTAB_RELU  ? fmax(z, 0)
                                       : z;
}

/* The bounds move inward by a kernel's own error, so that its f(clip) counts as clipped. Far below
 * 0, a sigmoid's relative error grows with its input. */
static tt_cell_activation activated_of(trimtab_activation activation, double clip,
                                       trimtab_dtype dtype) {
  if (isinf(clip)) {
    return (tt_cell_activation){activation, -INFINITY, INFINITY};
  }
  const double error = dtype == TRIMTAB_FLOAT64 ? 0x1p-50 : 0x1p-21;
  const double low = activate(activation, -clip), high = activate(activation, clip);
  const double low_error = activation == TRIMTAB_SIGMOID ? (2 + clip) * (error / 2) : error;
  return (tt_cell_activation){activation, low + fabs(low) * low_error, high - high * error};
}

static tt_cell_rule rule_of(const tt_recurrence *rnn, trimtab_dtype dtype, bool has_peepholes) {
  const bool clips = !isinf(rnn->clip);
  return (tt_cell_rule){.update_selects_candidate = rnn->update_selects_candidate,
                        .has_peepholes = has_peepholes,
                        .clips = clips,
                        .is_fast = !clips && !has_peepholes &&
                                   rnn->gate_activation == TRIMTAB_SIGMOID &&
                                   rnn->candidate_activation == TRIMTAB_TANH &&
                                   rnn->output_activation == TRIMTAB_TANH,
                        .clip = rnn->clip,
                        .of = {activated_of(rnn->gate_activation, rnn->clip, dtype),
                               activated_of(rnn->candidate_activation, rnn->clip, dtype),
                               activated_of(rnn->output_activation, INFINITY, dtype)}};
}

static void set_biases(const tt_rnn_call *c, tt_scan *scan, const tt_rnn_parameters *parameters) {
  for (int gate = 0; gate < c->signature.gates; gate++) {
    const int64_t first = place_of(c->rnn, gate) * c->sizes.hidden;
    scan->bias[gate][0] = tt_array_from(parameters->input_bias, first);
    scan->bias[gate < c->signature.plain ? gate : gate + 1][1] =
        tt_array_from(parameters->recurrent_bias, first);
  }
}

void tt_rnn_begin_scan(const tt_rnn_call *c, tt_scan *scan, tt_scan_kind kind, const void *packed) {
  const tt_recurrence *rnn = c->rnn;
  const tt_array own = c->weights.peepholes;
  const tt_array direction = kind == TT_SCAN_TANGENT ? c->ddweights.peepholes : (tt_array){0};
  *scan = (tt_scan){.cell = c->cell,
                    .kind = kind,
                    .dtype = c->dtype,
                    .allow_tf32 = rnn->allow_tf32,
                    .descends = rnn->reverse != (kind == TT_SCAN_BACKWARD),
                    .is_direct = !packed,
                    .rule = rule_of(rnn, c->dtype, own.data || direction.data),
                    .sequences = c->sequences,
                    .hidden = c->sizes.hidden,
                    .outputs = c->sizes.outputs,
                    .packed = packed};
  if (kind != TT_SCAN_BACKWARD) {
    set_biases(c, scan, kind == TT_SCAN_TANGENT ? &c->ddweights : &c->weights);
  }
  for (int i = 0; scan->rule.has_peepholes && i < TT_PEEPHOLES; i++) {
    const int64_t first = place_of_peephole(rnn, i) * c->sizes.hidden;
    scan->peephole[i] = tt_array_from(own, first);
    scan->peephole[TT_PEEPHOLES + i] = tt_array_from(direction, first);
  }
}

void tt_rnn_set_operands(const tt_rnn_call *c, tt_rows *operands, tt_blocks blocks) {
  for (int i = 0; i < blocks.count; i++) {
    operands[i] = tt_rnn_block(c, blocks, i);
  }
}

void tt_rnn_set_gates(const tt_rnn_call *c, tt_rows *operands, tt_blocks blocks) {
  for (int gate = 0; gate < blocks.count; gate++) {
    operands[gate] = tt_rnn_block(c, blocks, place_of(c->rnn, gate));
  }
}

void tt_rnn_set_peepholes(const tt_rnn_call *c, tt_rows *operands, tt_blocks blocks) {
  for (int i = 0; i < blocks.count; i++) {
    operands[i] = tt_rnn_block(c, blocks, place_of_peephole(c->rnn, i));
  }
}

void tt_rnn_set_states(tt_rnn_call *c, tt_scan *scan, const trimtab_tensor *const *initial,
                       const trimtab_tensor *const *final) {
  for (int state = 0; state < c->signature.states; state++) {
    scan->initial[state] = tt_rnn_read_rows(c, initial ? initial[state] : NULL);
    scan->final[state] = tt_rnn_block(c, tt_rnn_write(c, final ? final[state] : NULL, 1), 0);
  }
}

void tt_rnn_scan(tt_rnn_call *c, const tt_scan *scan) {
  if (scan->hidden > 0 && scan->sequences.batch > 0) {
    void *scratch = tt_rnn_borrow(c, c->backend->scan_bytes(scan));
    if (tt_rnn_runs(c)) {
      c->status = c->backend->scan(c->call.context, scan, scratch);
    }
  }
}
