/* What a GRU's plan is made of. Each operation takes any sizes, 0 included, and gives back to the
 * arena whatever it needed only for itself. */
#ifndef TT_OPS_RNN_OPERATIONS_H
#define TT_OPS_RNN_OPERATIONS_H

#include "ops/rnn/call.h"

/* ---- The workspace, which is a stack (operands.c) ---- */

void *tt_rnn_take(tt_rnn_call *c, size_t bytes);

static inline size_t tt_rnn_mark(const tt_rnn_call *c) { return c->call.arena.used; }
static inline void tt_rnn_release(tt_rnn_call *c, size_t mark) { c->call.arena.used = mark; }

/* Room on top of the stack for the next operation alone. */
void *tt_rnn_borrow(tt_rnn_call *c, size_t bytes);

static inline bool tt_rnn_runs(const tt_rnn_call *c) {
  return !c->is_dry && c->status == TRIMTAB_OK;
}

/* With no `from`, a fill with zeros. */
void tt_rnn_copy(tt_rnn_call *c, int rank, const int64_t *shape, const tt_view *to,
                 const tt_view *from);

/* Copies `count` values, or with no data to copy sets them to 0. */
void tt_rnn_copy_array(tt_rnn_call *c, int64_t count, tt_array to, tt_array from);

static inline tt_rows tt_rnn_block(const tt_rnn_call *c, tt_blocks blocks, int index) {
  return (tt_rows){tt_element_at(blocks.data, c->dtype, index * blocks.gap), blocks.pitch};
}

/* In the workspace every block starts on a multiple of 16 bytes. */
static inline int64_t tt_rnn_padded(const tt_rnn_call *c, int64_t width) {
  return width + (-width & (16 / tt_dtype_bytes(c->dtype) - 1));
}

tt_blocks tt_rnn_take_blocks(tt_rnn_call *c, int64_t rows, int count, int64_t width);

/* These have `hidden` values in a block, for each row of the call, and are absent unless needed. */
tt_blocks tt_rnn_take_operands(tt_rnn_call *c, int count, bool is_needed);
tt_rows tt_rnn_take_operand(tt_rnn_call *c, bool is_needed);

/* Scans leave alone the rows of no sequence. If there may be any, this zeroes all that was taken
 * since the mark. */
void tt_rnn_clear_since(tt_rnn_call *c, size_t mark);

/* ---- The caller's tensors (operands.c) ---- */

/* An operand or a state, or none, with its last axis cut into `count` blocks. One that the back end
 * cannot take as it lies goes through the workspace. */
tt_blocks tt_rnn_read(tt_rnn_call *c, const trimtab_tensor *tensor, int count);
tt_rows tt_rnn_read_rows(tt_rnn_call *c, const trimtab_tensor *tensor);
void tt_rnn_read_resets(tt_rnn_call *c);

/* For something to write all of, or for a scan to write the rows of the sequences. What goes
 * through the workspace reaches the tensor with the next flush. */
tt_blocks tt_rnn_write(tt_rnn_call *c, const trimtab_tensor *tensor, int count);
tt_blocks tt_rnn_write_scanned(tt_rnn_call *c, const trimtab_tensor *tensor, int count);
void tt_rnn_flush(tt_rnn_call *c);

/* The same values, with zeros in the rows of no sequence, for a product that sums over rows. */
tt_rows tt_rnn_live_rows(tt_rnn_call *c, tt_rows rows, int64_t width);

/* ---- Scans (scans.c) ---- */

/* In the back end's own order, for a scan or a projection. */
size_t tt_rnn_packed_bytes(const tt_rnn_call *c, int64_t depth);
void tt_rnn_pack_into(tt_rnn_call *c, const tt_rnn_matrix *weight, bool transposes, void *packed);

/* The recurrent weight, in the workspace. */
const void *tt_rnn_pack(tt_rnn_call *c, tt_scan_kind kind);

/* A scan with no operands yet, but for the biases, if there are any. */
void tt_rnn_begin_scan(const tt_rnn_call *c, tt_scan *scan, tt_scan_kind kind, const void *packed,
                       const tt_rnn_parameters *biases);

/* Sets a run of a scan's operands. The second takes three in the layout's order. */
void tt_rnn_set_operands(const tt_rnn_call *c, tt_rows *operands, tt_blocks blocks);
void tt_rnn_set_gates(const tt_rnn_call *c, tt_rows *operands, tt_blocks blocks);

/* Runs it from one state to another, either of which may be absent, and flushes. */
void tt_rnn_scan(tt_rnn_call *c, tt_scan *scan, const trimtab_tensor *initial,
                 const trimtab_tensor *final);

/* ---- Products and sums (products.c) ----
 *
 * With an input weight, all gates share one operand of inputs, and the gates' operands are from the
 * workspace. Only those products may use BLAS. */

/* An operand for each gate, in the layout's order. */
typedef struct tt_by_gate {
  tt_rows of[TT_GATES];
} tt_by_gate;

tt_by_gate tt_rnn_by_gate(const tt_rnn_call *c, tt_blocks blocks);

static inline tt_by_gate tt_rnn_for_all_gates(tt_rows rows) {
  return (tt_by_gate){{rows, rows, rows}};
}

/* to_g = from_g W_g', or adds that. */
void tt_rnn_apply(tt_rnn_call *c, tt_by_gate to, tt_by_gate from, const tt_rnn_matrix *weight,
                  bool adds);

/* A scan's x or ddx. A layer projects it, and adds `moved` times the input weight's direction. */
tt_blocks tt_rnn_gate_inputs(tt_rnn_call *c, const trimtab_tensor *x, const trimtab_tensor *moved);

/* to = from b, for a copy of the input weight with all gates side by side, at the pitch of `to`. */
void tt_rnn_multiply(tt_rnn_call *c, tt_rows to, tt_rows from, void *b);

/* to = the sum of from_g W_g over `count` gates from `first`, or adds that. */
void tt_rnn_apply_transpose(tt_rnn_call *c, tt_rows to, tt_by_gate from, int first, int count,
                            const tt_rnn_matrix *weight, bool adds);

/* W_g = the sum of gradients_g' inputs_g over the terms. */
void tt_rnn_weight_gradient(tt_rnn_call *c, const tt_rnn_matrix *weight, int terms,
                            const tt_by_gate *gradients, const tt_by_gate *inputs);

/* The order of the sums follows from the sizes alone. */
void tt_rnn_sum_rows(tt_rnn_call *c, tt_array to, tt_blocks from);

#endif
