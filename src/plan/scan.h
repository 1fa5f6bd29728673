/* A GRU's recurrence as a back end is given it, with every question of layout already settled.
 *
 * Each order of derivative is a scan of one shape. At each step, each hidden unit takes one dot
 * product for each gate, applies a formula (formula/gru.h), and sends values to all other units,
 * which are the vectors of the next products. Whatever does not recur is a tt_product outside. */
#ifndef TT_PLAN_SCAN_H
#define TT_PLAN_SCAN_H

#include "plan/product.h"

enum { TT_GATE_R, TT_GATE_U, TT_GATE_C, TT_GATES };

typedef enum tt_scan_kind {
  TT_SCAN_FORWARD,
  TT_SCAN_TANGENT, /* the forward scan's derivative along a direction */
  TT_SCAN_BACKWARD,
  TT_SCAN_KINDS
} tt_scan_kind;

/* The operands. A run of three is in the order of the gates. `aux` is the fourth saved value. */
enum { TT_FORWARD_X };
enum { TT_SAVED_R, TT_SAVED_U, TT_SAVED_C, TT_SAVED_AUX, TT_SAVED_VALUES };
enum { TT_FORWARD_Y = TT_SAVED_VALUES, TT_FORWARD_OUTPUTS };

/* The double backward pass runs a backward scan, a tangent scan, and a backward scan again. The
 * last has no dy. Instead the tangent scan's `sources` are added to its gradients: those of the
 * three activations' inputs, of aux and of the previous state. */
enum { TT_SOURCE_AUX = TT_GATES, TT_SOURCE_PREVIOUS, TT_SOURCES };

/* Inputs start with the saved values. y is read one step back, and at the first step h0 instead. */
enum {
  TT_BACKWARD_Y = TT_SAVED_VALUES,
  TT_BACKWARD_DY,
  TT_BACKWARD_SOURCES,
  TT_BACKWARD_INPUTS = TT_BACKWARD_SOURCES + TT_SOURCES
};
enum {
  TT_BACKWARD_DX,
  TT_BACKWARD_DAUX = TT_BACKWARD_DX + TT_GATES,
  TT_BACKWARD_PREVIOUS, /* the state that each step started from */
  TT_BACKWARD_DH,       /* the whole gradient of the state that it gave */
  TT_BACKWARD_OUTPUTS
};

/* Inputs start with the saved values, and go on with what the first backward scan gave. */
enum {
  TT_TANGENT_PREVIOUS = TT_SAVED_VALUES,
  TT_TANGENT_DH,
  TT_TANGENT_DAUX,
  TT_TANGENT_X,
  TT_TANGENT_PRODUCTS = TT_TANGENT_X + TT_GATES, /* each gate's, with the direction for weights */
  TT_TANGENT_INPUTS = TT_TANGENT_PRODUCTS + TT_GATES
};
enum {
  TT_TANGENT_SOURCES, /* without the terms that have the direction for weights in a product */
  TT_TANGENT_Y = TT_TANGENT_SOURCES + TT_SOURCES,
  TT_TANGENT_OF_PREVIOUS,
  TT_TANGENT_OF_AUX, /* only for reset before */
  TT_TANGENT_OUTPUTS
};

enum {
  TT_SCAN_INPUTS = TT_TANGENT_INPUTS,
  TT_SCAN_OUTPUTS = TT_TANGENT_OUTPUTS,
  TT_SCAN_CARRIES = 3
};

/* A step has two halves. With the reset after the product, one round of products serves both.
 * Otherwise the first follows the products of r and u, and the second the product of c. */
typedef enum tt_halves { TT_FIRST_HALF = 1, TT_SECOND_HALF = 2, TT_BOTH_HALVES = 3 } tt_halves;

/* Sets of gates, operands and so on are bit masks. */
TT_CONSTEXPR unsigned tt_bits(int first, int count) { return ((1U << count) - 1) << first; }

TT_CONSTEXPR unsigned tt_gates_of(tt_halves halves) {
  return (halves & TT_FIRST_HALF ? tt_bits(TT_GATE_R, 2) : 0) |
         (halves & TT_SECOND_HALF ? tt_bits(TT_GATE_C, 1) : 0);
}

TT_CONSTEXPR tt_halves tt_halves_after(tt_halves halves) {
  return halves == TT_BOTH_HALVES ? halves : (tt_halves)(TT_BOTH_HALVES - halves);
}

/* The vectors that a round's products take, which the round before it sent. */
TT_CONSTEXPR int tt_message_count(tt_scan_kind kind, tt_halves halves) {
  return kind != TT_SCAN_BACKWARD || halves == TT_SECOND_HALF ? 1 : halves == TT_FIRST_HALF ? 2 : 3;
}

TT_CONSTEXPR int tt_array_of(tt_scan_kind kind, tt_halves halves, int gate) {
  return tt_message_count(kind, halves) > 1 ? gate : 0;
}

TT_CONSTEXPR unsigned tt_operands_read(tt_scan_kind kind, tt_halves halves) {
  if (kind == TT_SCAN_FORWARD) {
    return tt_gates_of(halves);
  }
  if (kind == TT_SCAN_TANGENT) {
    const unsigned gates = tt_gates_of(halves);
    return gates << TT_TANGENT_X | gates << TT_TANGENT_PRODUCTS |
           (halves == TT_FIRST_HALF    ? 1U << TT_SAVED_R | 1U << TT_TANGENT_PREVIOUS
            : halves == TT_SECOND_HALF ? tt_bits(0, TT_TANGENT_X) & ~(1U << TT_SAVED_AUX)
                                       : tt_bits(0, TT_TANGENT_DAUX));
  }
  const unsigned all = tt_bits(0, TT_BACKWARD_INPUTS), aux = 1U << TT_SAVED_AUX;
  const unsigned second = 1U << TT_SAVED_R | (1U << TT_GATE_R | 1U << TT_SOURCE_AUX)
                                                 << TT_BACKWARD_SOURCES;
  return halves == TT_BOTH_HALVES ? all : halves == TT_SECOND_HALF ? second : all & ~second & ~aux;
}

TT_CONSTEXPR unsigned tt_operands_written(tt_scan_kind kind, tt_halves halves) {
  const unsigned all = tt_bits(0, kind == TT_SCAN_FORWARD   ? (int)TT_FORWARD_OUTPUTS
                                  : kind == TT_SCAN_TANGENT ? (int)TT_TANGENT_OUTPUTS
                                                            : (int)TT_BACKWARD_OUTPUTS);
  const unsigned second = kind == TT_SCAN_FORWARD ? 1U << TT_SAVED_C | 1U << TT_FORWARD_Y
                          : kind == TT_SCAN_TANGENT
                              ? all & ~(1U << TT_TANGENT_OF_AUX)
                              : 1U << (TT_BACKWARD_DX + TT_GATE_R) | 1U << TT_BACKWARD_DAUX;
  return halves == TT_BOTH_HALVES ? all : halves == TT_SECOND_HALF ? second : all & ~second;
}

/* An activation. A saved value that is not between `low` and `high` came from a clipped input. */
typedef struct tt_rnn_activation {
  trimtab_activation activation;
  double low, high;
} tt_rnn_activation;

typedef struct tt_rnn_rule {
  bool reset_after, update_selects_candidate;
  bool clips;
  bool is_fast; /* sigmoid and tanh, with no clip */
  double clip;
  tt_rnn_activation gate, candidate;
} tt_rnn_rule;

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

/* One matrix for each gate, `units` by `depth`, of any float type and with any strides. Packing
 * rounds them to `dtype`. For a backward scan they are the recurrent weight's transposes. No size
 * is 0. */
typedef struct tt_gate_matrices {
  trimtab_dtype dtype, from_dtype;
  int64_t units, depth;
  tt_matrix of[TT_GATES];
} tt_gate_matrices;

/* batch and hidden are at least 1; there may be no steps and no rows. Rows of no sequence are
 * neither read nor written. No output shares memory with an input, except `final` with `initial`.
 */
typedef struct tt_scan {
  tt_scan_kind kind;
  trimtab_dtype dtype; /* of every operand and state */
  bool allow_tf32;
  bool descends; /* the scan takes each sequence's rows from the last to the first */
  tt_rnn_rule rule;
  tt_sequences sequences;
  int64_t hidden;
  const void *packed; /* aligned to TT_SCRATCH_ALIGNMENT */
  /* By unit; a backward scan has none. A tangent scan has the direction's. */
  tt_array input_bias[TT_GATES], recurrent_bias[TT_GATES];
  tt_rows initial, final; /* by sequence: what is carried into the scan, and out of it */
  tt_rows h0;             /* by sequence, for TT_BACKWARD_Y */
  tt_rows input[TT_SCAN_INPUTS], output[TT_SCAN_OUTPUTS];
} tt_scan;

/* to = from times the packed matrices' transposes, in the order of the gates. No size is 0. */
typedef struct tt_projection {
  trimtab_dtype dtype;
  int64_t rows, units, depth;
  const void *packed;
  tt_rows from, to; /* `depth` and 3 * `units` wide */
} tt_projection;

/* Copies the rows that belong to a sequence. No size is 0. */
typedef struct tt_live_copy {
  tt_sequences sequences;
  trimtab_dtype dtype;
  int64_t width;
  tt_rows to, from;
} tt_live_copy;

/* Sizes never depend on addresses. `packed` and `scratch` are aligned to TT_SCRATCH_ALIGNMENT. */
typedef struct tt_rnn_backend {
  size_t (*packed_bytes)(trimtab_dtype dtype, int64_t units, int64_t depth);
  trimtab_status (*pack)(const trimtab_context *context, const tt_gate_matrices *matrices,
                         void *packed);
  size_t (*scan_bytes)(const tt_scan *scan);
  trimtab_status (*scan)(const trimtab_context *context, const tt_scan *scan, void *scratch);
  size_t (*product_bytes)(const tt_product *product);
  trimtab_status (*product)(const trimtab_context *context, const tt_product *product,
                            void *scratch);
  trimtab_status (*copy_live)(const trimtab_context *context, const tt_live_copy *copy);
  /* NULL where a plain product does as well. */
  void (*project)(const trimtab_context *context, const tt_projection *projection);
} tt_rnn_backend;

#endif
