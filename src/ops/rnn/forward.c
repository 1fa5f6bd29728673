/* The forward pass: a layer's projection of its input, and one scan. */
#include "ops/rnn/operations.h"

/* The plain products go straight into x, so that the scan reads only their sum. */
static void multiply_state(tt_rnn_call *c, tt_scan *scan, tt_blocks x) {
  const tt_rnn_weight *weight = &c->weights.inner[TT_RECURRENT];
  const tt_by_matrix h0 = tt_rnn_for_all(scan->initial[TT_STATE_H]);
  const int plain = c->signature.plain, gates = c->signature.gates;
  scan->odd_product = tt_rnn_take_operand(c, plain < gates);
  tt_rnn_apply(c, tt_rnn_by_gate(c, x), h0, tt_rnn_part(*weight, 0, plain), true);
  tt_rnn_apply(c, tt_rnn_for_all(scan->odd_product), h0, tt_rnn_part(*weight, plain, gates), false);
}

/* A plain LSTM's step gives aux, and one more product h. */
static void scan_and_project(tt_rnn_call *c, tt_scan *scan) {
  const tt_rows wanted[] = {scan->output[TT_FORWARD_Y], scan->final[TT_STATE_H]};
  const tt_rows saved = scan->output[TT_LSTM_AUX],
                aux = saved.data ? saved : tt_rnn_take_operand(c, true);
  scan->cell = TT_LSTM, scan->outputs = scan->hidden;
  scan->initial[TT_STATE_H] = scan->final[TT_STATE_H] = (tt_rows){0};
  scan->output[TT_FORWARD_Y] = aux;
  tt_rnn_scan(c, scan);
  for (int i = 0; i < 2; i++) {
    if (wanted[i].data) {
      tt_rnn_apply(c, tt_rnn_for_all(wanted[i]), tt_rnn_for_all(aux),
                   c->weights.inner[TT_PROJECTION], false);
    }
  }
}

void tt_rnn_scan_forward(tt_rnn_call *c, tt_blocks x, const void *packed) {
  const tt_rnn_tensors *t = &c->tensors;
  tt_scan scan;
  tt_rnn_read_resets(c);
  tt_rnn_begin_scan(c, &scan, TT_SCAN_FORWARD, packed);
  tt_rnn_set_gates(c, scan.input, x);
  tt_rnn_set_operands(c, scan.output + TT_FORWARD_Y, tt_rnn_write_scanned(c, t->y, 1));
  tt_rnn_set_operands(c, scan.output, tt_rnn_write_scanned(c, t->gates, c->signature.saved));
  tt_rnn_set_states(c, &scan, t->initial, t->final);
  if (scan.is_direct && t->initial[TT_STATE_H]) {
    multiply_state(c, &scan, x);
  }
  if (scan.is_direct && tt_projects(c->cell)) {
    scan_and_project(c, &scan);
  } else {
    tt_rnn_scan(c, &scan);
  }
  tt_rnn_flush(c);
}

static void plan_forward(tt_rnn_call *c) {
  const tt_blocks x = tt_rnn_gate_inputs(c, c->tensors.x, NULL);
  tt_rnn_scan_forward(
      c, x, tt_rnn_is_direct(c, TT_SCAN_FORWARD) ? NULL : tt_rnn_pack(c, TT_SCAN_FORWARD));
}

static trimtab_status forward(tt_request *request) {
  tt_rnn_call c;
  TT_TRY(tt_rnn_open_pass(&c, request, request->pass == &tt_cell_forward_pass));
  return tt_rnn_finish(&c, plan_forward);
}

/* y and the gates have their rows in the order of x's. It is for the pass to refuse any sequences
 * that do not fit x. */
static trimtab_status describe(const tt_request *request, int row, trimtab_tensor *output) {
  tt_rnn_call c;
  TT_TRY(tt_rnn_take_request(&c, request));
  TT_TRY(tt_rnn_find_sizes(&c));
  const unsigned use = request->arguments[row].use;
  trimtab_tensor rows = *c.tensors.x;
  if (use & (TT_LIKE_H | TT_LIKE_C)) {
    const int64_t batch = c.tensors.offsets ? tt_max(tt_count(c.tensors.offsets) - 1, 0)
                          : rows.rank > 1   ? rows.shape[rows.rank == 3 && !c.rnn->batch_major]
                                            : 0;
    *output = trimtab_dense(NULL, rows.dtype, 2, (int64_t[]){batch, tt_rnn_width(&c, use)});
    output->device = rows.device;
    return TRIMTAB_OK;
  }
  const int last = (int)tt_max(rows.rank - 1, 0);
  rows.rank = last + 1, rows.strides[last] = 0; /* which leaves that axis the fastest */
  rows.shape[last] = tt_rnn_width(&c, use);
  *output = rows, output->data = NULL;
  tt_set_strides(output, &(const trimtab_tensor *){&rows}, last > 1);
  return TRIMTAB_OK;
}

#define ARGS trimtab_rnn_forward_args
static const tt_row ROWS[] = {
    TT_RNN_ROW(x, TT_LIKE_X | TT_REQUIRED),
    TT_STATE_ROWS(h0, c0, initial, TT_IN_PLACE),
    TT_WEIGHT_ROWS,
    TT_RNN_ROW(y, TT_LIKE_Y | TT_WRITTEN),
    TT_STATE_ROWS(h_final, c_final, final, TT_WRITTEN | TT_IN_PLACE),
    TT_RNN_ROW(gates, TT_LIKE_GATES | TT_WRITTEN),
    TT_SEQUENCE_ROWS,
};
TT_DEFINE_RNN_PASS(rnn_forward, ROWS, .plan = forward, .describe = describe,
                   .scalars = {TT_LONGEST});

/* For a binding: one step, with no axis of time. */
TT_DEFINE_RNN_PASS(cell_forward, ROWS, .plan = forward, .describe = describe,
                   .scalars = {TT_LONGEST});
