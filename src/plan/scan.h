/* A recurrence as a back end is given it, with every question of layout already settled.
 *
 * Each order of derivative is a scan of one shape. In each round, each hidden unit takes one dot
 * product for each matrix, applies a formula (formula/cells/), and sends values to all other units,
 * which are the vectors of the next products. Whatever does not recur is a tt_product outside. */
#ifndef TT_PLAN_SCAN_H
#define TT_PLAN_SCAN_H

#include "formula/cells/signature.h"
#include "plan/product.h"

/* Contiguous values for each row, or each sequence, at any alignment. */
typedef struct tt_rows {
  void *data;    /* NULL: an input reads as 0, and an output is not written */
  int64_t pitch; /* in elements; may be 0 or negative, and is below 2^31 in size when in bytes */
} tt_rows;

/* Step t of sequence b is row first + t * time_stride of every operand, where `first` is
 * offsets[b], or b * batch_stride. */
typedef struct tt_sequences {
  int64_t rows, batch, steps; /* each below 2^31 */
  int64_t time_stride, batch_stride;
  tt_array lengths, offsets; /* int32 or int64, and not yet clamped */
  tt_rows resets;            /* one byte for each row */
} tt_sequences;

typedef struct tt_span {
  int32_t first, length;
} tt_span;

TT_CONSTEXPR int64_t tt_index_at(const tt_array *indices, int64_t at, int64_t low, int64_t high) {
  const int64_t index = indices->dtype == TRIMTAB_INT32
                            ? ((const int32_t *)indices->data)[at * indices->stride]
                            : ((const int64_t *)indices->data)[at * indices->stride];
  return tt_max(low, tt_min(index, high));
}

TT_CONSTEXPR tt_span tt_span_of(const tt_sequences *sequences, int64_t b) {
  int64_t first = b * sequences->batch_stride, length = sequences->steps;
  if (sequences->offsets.data) {
    first = tt_index_at(&sequences->offsets, b, 0, sequences->rows);
    length =
        tt_min(length, tt_index_at(&sequences->offsets, b + 1, first, sequences->rows) - first);
  } else if (sequences->lengths.data) {
    length = tt_index_at(&sequences->lengths, b, 0, length);
  }
  const tt_span span = {(int32_t)first, (int32_t)length};
  return span;
}

/* Matrices of any float type and with any strides. Packing rounds them to `dtype`, and gives each
 * room for `units` by `depth`. For a backward scan they are the weights' transposes. No size is 0.
 */
typedef struct tt_gate_matrices {
  trimtab_dtype dtype;
  int count;
  int64_t units, depth;
  struct tt_gate_matrix {
    trimtab_dtype dtype;
    int64_t units, depth;
    tt_matrix matrix;
  } of[TT_MATRICES];
} tt_gate_matrices;

/* batch and hidden are at least 1; there may be no steps and no rows. Rows of no sequence are
 * neither read nor written. No output shares memory with an input, except `final` with `initial`.
 *
 * A *direct* scan has no packed weights. It is one forward or backward step of a cell with one
 * round, with no lengths, offsets or resets, and its caller takes the products. Forward, the plain
 * ones are already in x, and any other is `odd_product`. Backward, they are left out of `final`. */
typedef struct tt_scan {
  tt_cell cell;
  tt_scan_kind kind;
  trimtab_dtype dtype; /* of every operand and state */
  bool allow_tf32;
  bool descends; /* the scan takes each sequence's rows from the last to the first */
  bool is_direct;
  tt_cell_rule rule;
  tt_sequences sequences;
  int64_t hidden, outputs; /* the width of h is the second */
  const void *packed;      /* aligned to TT_SCRATCH_ALIGNMENT */
  /* By unit. Each bias is the sum of two. A backward scan has none, and a tangent scan has the
   * direction's. */
  tt_array bias[TT_GATES][2], peephole[2 * TT_PEEPHOLES];
  /* By sequence: what is carried into the scan, and out of it, and for TT_BACKWARD_STATES. */
  tt_rows initial[TT_STATES], final[TT_STATES], start[TT_STATES];
  tt_rows input[TT_SCAN_INPUTS], output[TT_SCAN_OUTPUTS];
  tt_rows odd_product;
} tt_scan;

TT_CONSTEXPR tt_round tt_round_of(const tt_scan *scan, int index) {
  const tt_round round = {scan->cell, scan->kind, index};
  return round;
}

TT_CONSTEXPR int64_t tt_units_of(const tt_scan *scan, tt_round round) {
  return tt_is_narrow(round) ? scan->outputs : scan->hidden;
}

TT_CONSTEXPR int64_t tt_depth_of(const tt_scan *scan, tt_round round) {
  return tt_is_narrow(round) ? scan->hidden : scan->outputs;
}

TT_CONSTEXPR int64_t tt_state_width(const tt_scan *scan, int state) {
  return state == TT_STATE_H ? scan->outputs : scan->hidden;
}

/* Whether it ends with a round of products alone. */
TT_CONSTEXPR bool tt_has_last_products(const tt_scan *scan) {
  return scan->kind == TT_SCAN_BACKWARD && scan->final[TT_STATE_H].data && !scan->is_direct;
}

/* to = from times the packed matrices' transposes, side by side. No size is 0. */
typedef struct tt_packed_product {
  trimtab_dtype dtype;
  int count;
  int64_t rows, units, depth;
  const void *packed;
  tt_rows from, to; /* `depth` and `count` * `units` wide */
} tt_packed_product;

/* Copies the rows that belong to a sequence. No size is 0. */
typedef struct tt_live_copy {
  tt_sequences sequences;
  trimtab_dtype dtype;
  int64_t width;
  tt_rows to, from;
} tt_live_copy;

/* Sizes never depend on addresses. `packed` and `scratch` are aligned to TT_SCRATCH_ALIGNMENT. */
typedef struct tt_rnn_backend {
  size_t (*packed_bytes)(trimtab_dtype dtype, int count, int64_t units, int64_t depth);
  trimtab_status (*pack)(const trimtab_context *context, const tt_gate_matrices *matrices,
                         void *packed);
  size_t (*scan_bytes)(const tt_scan *scan);
  trimtab_status (*scan)(const trimtab_context *context, const tt_scan *scan, void *scratch);
  size_t (*product_bytes)(const tt_product *product);
  trimtab_status (*product)(const trimtab_context *context, const tt_product *product,
                            void *scratch);
  trimtab_status (*copy_live)(const trimtab_context *context, const tt_live_copy *copy);
  /* NULL where a plain product does as well. */
  void (*multiply_packed)(const trimtab_context *context, const tt_packed_product *product);
  int64_t most_direct_rows; /* one step of more repays the packing of its weights */
} tt_rnn_backend;

#endif
