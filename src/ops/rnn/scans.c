/* Packs the weights, and describes scans to the back end. */
#include "ops/rnn/operations.h"

/* Where a layout puts a gate. */
static int place_of(const trimtab_gru *gru, int gate) {
  return gru->layout == TRIMTAB_GRU_PYTORCH || gate == TT_GATE_C ? gate : TT_GATE_U - gate;
}

size_t tt_rnn_packed_bytes(const tt_rnn_call *c, int64_t depth) {
  return c->sizes.hidden > 0 && depth > 0
             ? c->backend->packed_bytes(c->dtype, c->sizes.hidden, depth)
             : 0;
}

/* An input weight keeps the layout's order, so that what it gives looks like a scan's x. */
void tt_rnn_pack_into(tt_rnn_call *c, const tt_rnn_matrix *weight, bool transposes, void *packed) {
  if (c->sizes.hidden > 0 && weight->depth > 0 && tt_rnn_runs(c)) {
    tt_gate_matrices matrices = {c->dtype, weight->dtype, c->sizes.hidden, .depth = weight->depth};
    for (int gate = 0; gate < TT_GATES; gate++) {
      const tt_matrix own = weight->of[weight->is_input ? gate : place_of(c->gru, gate)];
      matrices.of[gate] = transposes ? tt_transposed(own) : own;
    }
    c->status = c->backend->pack(c->call.context, &matrices, packed);
  }
}

const void *tt_rnn_pack(tt_rnn_call *c, tt_scan_kind kind) {
  void *packed = tt_rnn_take(c, tt_rnn_packed_bytes(c, c->sizes.hidden));
  tt_rnn_pack_into(c, &c->weights.recurrent, kind == TT_SCAN_BACKWARD, packed);
  return packed;
}

static double activate(trimtab_activation activation, double z) {
  return activation == TRIMTAB_SIGMOID ? 1 / (1 + exp(-z))
         : activation == TRIMTAB_TANH  ? tanh(z)
         : activation == TRIMTAB_RELU  ? fmax(z, 0)
                                       : z;
}

/* The bounds move inward by a kernel's own error, so that its f(clip) counts as clipped. Far below
 * 0, a sigmoid's relative error grows with its input. */
static tt_rnn_activation activated_of(trimtab_activation activation, double clip,
                                      trimtab_dtype dtype) {
  if (isinf(clip)) {
    return (tt_rnn_activation){activation, -INFINITY, INFINITY};
  }
  const double error = dtype == TRIMTAB_FLOAT64 ? 0x1p-50 : 0x1p-21;
  const double low = activate(activation, -clip), high = activate(activation, clip);
  const double low_error = activation == TRIMTAB_SIGMOID ? (2 + clip) * (error / 2) : error;
  return (tt_rnn_activation){activation, low + fabs(low) * low_error, high - high * error};
}

static tt_rnn_rule rule_of(const trimtab_gru *gru, trimtab_dtype dtype) {
  const bool clips = !isinf(gru->clip);
  return (tt_rnn_rule){.reset_after = gru->reset_after,
                       .update_selects_candidate = gru->update_selects_candidate,
                       .clips = clips,
                       .is_fast = !clips && gru->gate_activation == TRIMTAB_SIGMOID &&
                                  gru->candidate_activation == TRIMTAB_TANH,
                       .clip = gru->clip,
                       .gate = activated_of(gru->gate_activation, gru->clip, dtype),
                       .candidate = activated_of(gru->candidate_activation, gru->clip, dtype)};
}

void tt_rnn_begin_scan(const tt_rnn_call *c, tt_scan *scan, tt_scan_kind kind, const void *packed,
                       const tt_rnn_parameters *biases) {
  const trimtab_gru *gru = c->gru;
  *scan = (tt_scan){.kind = kind,
                    .dtype = c->dtype,
                    .allow_tf32 = gru->allow_tf32,
                    .descends = gru->reverse != (kind == TT_SCAN_BACKWARD),
                    .rule = rule_of(gru, c->dtype),
                    .sequences = c->sequences,
                    .hidden = c->sizes.hidden,
                    .packed = packed};
  for (int gate = 0; biases && gate < TT_GATES; gate++) {
    const int64_t first = place_of(gru, gate) * c->sizes.hidden;
    scan->input_bias[gate] = tt_array_from(biases->input_bias, first);
    scan->recurrent_bias[gate] = tt_array_from(biases->recurrent_bias, first);
  }
}

void tt_rnn_set_operands(const tt_rnn_call *c, tt_rows *operands, tt_blocks blocks) {
  for (int i = 0; i < blocks.count; i++) {
    operands[i] = tt_rnn_block(c, blocks, i);
  }
}

void tt_rnn_set_gates(const tt_rnn_call *c, tt_rows *operands, tt_blocks blocks) {
  for (int gate = 0; gate < TT_GATES; gate++) {
    operands[gate] = tt_rnn_block(c, blocks, place_of(c->gru, gate));
  }
}

void tt_rnn_scan(tt_rnn_call *c, tt_scan *scan, const trimtab_tensor *initial,
                 const trimtab_tensor *final) {
  scan->initial = tt_rnn_read_rows(c, initial);
  scan->final = tt_rnn_block(c, tt_rnn_write(c, final, 1), 0);
  if (scan->hidden > 0 && scan->sequences.batch > 0) {
    void *scratch = tt_rnn_borrow(c, c->backend->scan_bytes(scan));
    if (tt_rnn_runs(c)) {
      c->status = c->backend->scan(c->call.context, scan, scratch);
    }
  }
  tt_rnn_flush(c);
}
