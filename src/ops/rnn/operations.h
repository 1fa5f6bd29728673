/* What a recurrent call's plan is made of. Each operation takes any sizes, 0 included, and gives
 * back to the arena whatever it needed only for itself. */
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

/* Whether a pass of this kind is a layer's one step, which reads the weights where they lie. */
bool tt_rnn_is_direct(const tt_rnn_call *c, tt_scan_kind kind);

/* In the back end's own order. The first two are for the input weight, and the others for a scan.
 */
size_t tt_rnn_packed_input_bytes(const tt_rnn_call *c);
void tt_rnn_pack_input(tt_rnn_call *c, void *packed);
size_t tt_rnn_packed_bytes(const tt_rnn_call *c);
void tt_rnn_pack_into(tt_rnn_call *c, tt_scan_kind kind, void *packed);

/* The same, in the workspace. */
const void *tt_rnn_pack(tt_rnn_call *c, tt_scan_kind kind);

/* A scan with its parameters, but no operands yet. With no packed weights it is direct. */
void tt_rnn_begin_scan(const tt_rnn_call *c, tt_scan *scan, tt_scan_kind kind, const void *packed);

/* Sets a run of a scan's operands. The last two take theirs in the layout's order. */
void tt_rnn_set_operands(const tt_rnn_call *c, tt_rows *operands, tt_blocks blocks);
void tt_rnn_set_gates(const tt_rnn_call *c, tt_rows *operands, tt_blocks blocks);
void tt_rnn_set_peepholes(const tt_rnn_call *c, tt_rows *operands, tt_blocks blocks);

/* Sets the states that it starts from and leaves. Either list, or any state, may be absent. */
void tt_rnn_set_states(tt_rnn_call *c, tt_scan *scan, const trimtab_tensor *const *initial,
                       const trimtab_tensor *const *final);

void tt_rnn_scan(tt_rnn_call *c, const tt_scan *scan);

/* The forward pass from its x onwards (forward.c), which is from the workspace in a layer. */
void tt_rnn_scan_forward(tt_rnn_call *c, tt_blocks x, const void *packed);

/* ---- Products and sums (products.c) ----
 *
 * An input weight's gates, and the plain ones of a recurrent weight, share their operand of inputs,
 * and have their other operands as the blocks of one. Only a layer's products may use BLAS. */

/* An operand for each of the cell's matrices, in the layout's order. */
typedef struct tt_by_matrix {
  tt_rows of[TT_MATRICES];
} tt_by_matrix;

tt_by_matrix tt_rnn_by_gate(const tt_rnn_call *c, tt_blocks blocks);

static inline tt_by_matrix tt_rnn_for_all(tt_rows rows) {
  return (tt_by_matrix){{rows, rows, rows, rows, rows}};
}

/* to_g = from_g W_g', or adds that. */
void tt_rnn_apply(tt_rnn_call *c, tt_by_matrix to, tt_by_matrix from, tt_rnn_weight weight,
                  bool adds);

/* A scan's x or ddx. A layer projects it, and adds `moved` times the input weight's direction. */
tt_blocks tt_rnn_gate_inputs(tt_rnn_call *c, const trimtab_tensor *x, const trimtab_tensor *moved);

/* to = from b, for a copy of the input weight with all gates side by side, at the pitch of `to`. */
void tt_rnn_multiply(tt_rnn_call *c, tt_rows to, tt_rows from, void *b);

/* to = the sum of from_g W_g, or adds that. */
void tt_rnn_apply_transpose(tt_rnn_call *c, tt_rows to, tt_by_matrix from, tt_rnn_weight weight,
                            bool adds);

/* W_g = the sum of gradients_g' inputs_g over the terms. */
void tt_rnn_weight_gradient(tt_rnn_call *c, tt_rnn_weight weight, int terms,
                            const tt_by_matrix *gradients, const tt_by_matrix *inputs);

/* The order of the sums follows from the sizes alone. */
void tt_rnn_sum_rows(tt_rnn_call *c, tt_array to, tt_blocks from, int64_t rows);

#endif
