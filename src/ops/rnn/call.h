/* The life of a GRU call: open it, which checks everything, and finish it with a plan.
 *
 * A plan is a function that asks for operations (operations.h) in order. It is called twice:
 * first dry, when nothing runs and the arena only counts, and then for real. So what it asks for
 * must not depend on any address. */
#ifndef TT_OPS_RNN_CALL_H
#define TT_OPS_RNN_CALL_H

#include "ops/arguments.h"
#include "plan/scan.h"

/* What a tensor of a GRU is, beside how it is used: its last axis, or a state. */
enum {
  TT_LIKE_X = TT_OWN_USE,
  TT_LIKE_Y = TT_OWN_USE << 1,
  TT_LIKE_GATES = TT_OWN_USE << 2,
  TT_LIKE_H = TT_OWN_USE << 3
};

/* The tensors of any pass, beside its weights and sequences. A row's slot is its place here. */
typedef struct tt_rnn_tensors {
  const trimtab_tensor *x, *h0, *y, *h_final, *gates, *dy, *dh_final, *ddx, *ddh0, *dx, *dh0, *ddy,
      *ddh_final;
} tt_rnn_tensors;

typedef struct tt_rnn_sizes {
  int64_t hidden, inputs; /* a scan has -1 inputs */
} tt_rnn_sizes;

/* A weight, or its gradient, seen in one way whatever its layout: for each gate, `hidden` rows of
 * `depth` values. The gates stay in the layout's order, as they do in x. The candidate is always
 * last, so only a scan, which tells r from u, has to know that order. */
typedef struct tt_rnn_matrix {
  trimtab_dtype dtype;
  int64_t depth;
  bool is_input;
  bool is_split; /* the last gate does not go on from the others as they do from each other */
  tt_matrix of[TT_GATES];
} tt_rnn_matrix;

/* An absent one has no data. A bias has the values of all three gates. */
typedef struct tt_rnn_parameters {
  tt_rnn_matrix input, recurrent;
  tt_array input_bias, recurrent_bias;
} tt_rnn_parameters;

/* Rows that each hold `count` contiguous blocks, `gap` elements apart. Absent with no data. */
typedef struct tt_blocks {
  void *data;
  int count;
  int64_t pitch, gap;
} tt_blocks;

typedef struct tt_rnn_call {
  tt_call call;
  const tt_rnn_backend *backend;
  const trimtab_gru *gru;
  trimtab_dtype dtype;
  tt_rnn_sizes sizes;
  tt_rnn_tensors tensors;
  tt_rnn_parameters weights, dweights, ddweights;
  tt_sequences sequences; /* a plan starts by setting its resets, with tt_rnn_read_resets */
  const trimtab_tensor *resets;
  bool swaps_axes; /* rows are numbered with the tensors' first axis as the faster one */

  /* The parts of packed weights, for single steps. */
  struct {
    void *seal, *recurrent, *input;
    tt_array biases; /* both, in the compute type and the layout's order; 0 where absent */
  } packed;

  bool is_idle; /* no output is wanted */
  bool is_dry;
  int staged_count; /* outputs that still wait in the workspace */
  struct {
    const trimtab_tensor *tensor;
    tt_blocks blocks;
  } staged[TT_SCAN_OUTPUTS];
  size_t most_used;      /* of the arena */
  trimtab_status status; /* after a failure, operations do nothing */
} tt_rnn_call;

/* A pass's table starts with its required tensor that sets the dtype and the rows. It ends with
 * these, and then the weights, ddweights and dweights, or gaps in their place. */
#define TT_RNN_ROW(field, use) TT_ROW(field, use, .slot = offsetof(tt_rnn_tensors, field))
#define TT_SEQUENCE_ROW(field)                                                                     \
  { .name = #field, offsetof(trimtab_gru_sequences, field), TT_ANY_DTYPE, TT_WITHIN(sequences) }
#define TT_SEQUENCE_ROWS TT_SEQUENCE_ROW(lengths), TT_SEQUENCE_ROW(offsets), TT_SEQUENCE_ROW(resets)
#define TT_LONGEST                                                                                 \
  {                                                                                                \
    offsetof(trimtab_gru_sequences, longest), offsetof(tt_options, longest), sizeof(int64_t),      \
        &tt_sequences_struct, offsetof(ARGS, sequences)                                            \
  }

/* The rows of `which` weights, in the order that tt_rnn_view_weights takes. */
// NOLINTBEGIN(bugprone-macro-parentheses): the prefix joins a string
#define TT_WEIGHT_ROW(which, prefix, field, use)                                                   \
  { prefix #field, offsetof(trimtab_gru_weights, field), use, TT_WITHIN(which) }
// NOLINTEND(bugprone-macro-parentheses)
#define TT_ROWS_OF(which, prefix, use, of_recurrent)                                               \
  TT_WEIGHT_ROW(which, prefix, input_weight, use),                                                 \
      TT_WEIGHT_ROW(which, prefix, recurrent_weight, (use) | (of_recurrent)),                      \
      TT_WEIGHT_ROW(which, prefix, input_bias, use),                                               \
      TT_WEIGHT_ROW(which, prefix, recurrent_bias, use), TT_WEIGHT_ROW(which, prefix, biases, use)
#define TT_WEIGHT_ROWS TT_ROWS_OF(weights, "", 0, TT_REQUIRED)
#define TT_DWEIGHT_ROWS TT_ROWS_OF(dweights, "dweights.", TT_WRITTEN, 0)
#define TT_DDWEIGHT_ROWS TT_ROWS_OF(ddweights, "ddweights.", 0, 0)
#define TT_NO_WEIGHT_ROWS                                                                          \
  {0}, {0}, {0}, {0}, { 0 }

enum { TT_WEIGHT_ARGUMENTS = 5 };

extern const tt_struct tt_sequences_struct, tt_weights_struct, tt_dweights_struct,
    tt_ddweights_struct;

/* Checks the context and the description, which is all that packing and steps share with a pass. */
trimtab_status tt_rnn_open(tt_rnn_call *c, const tt_request *request);

/* That, and all the rest. */
trimtab_status tt_rnn_open_pass(tt_rnn_call *c, const tt_request *request);

trimtab_status tt_rnn_find_sizes(const trimtab_gru *gru, const tt_argument *arguments,
                                 tt_rnn_sizes *sizes);
trimtab_status tt_rnn_view_weights(const tt_rnn_call *c, const tt_argument *arguments,
                                   tt_rnn_parameters *parameters);

/* Checks the dtypes and shapes of those that are like x, y, the gates or h. All but the last start
 * with the `rank` axes of `rows`. */
trimtab_status tt_rnn_check_shapes(const tt_rnn_call *c, const tt_argument *arguments, int count,
                                   int rank, const int64_t *rows);

trimtab_status tt_rnn_finish(tt_rnn_call *c, void (*plan)(tt_rnn_call *c));

static inline void tt_rnn_set_dtype(tt_rnn_call *c, trimtab_dtype dtype) {
  c->dtype = dtype;
  c->backend = c->call.backend->rnn(dtype);
}

/* Whether the rows of a workspace would stay within the limit on a pitch. */
static inline bool tt_rnn_sizes_fit(int64_t hidden, int64_t inputs) {
  return hidden >= 0 && hidden < 1 << 24 && inputs >= -1 && inputs < 1 << 27;
}

static inline bool tt_rnn_is_layer(const tt_rnn_call *c) { return c->sizes.inputs >= 0; }

/* Whether some rows may belong to no sequence. */
static inline bool tt_rnn_is_ragged(const tt_rnn_call *c) {
  return c->sequences.lengths.data || c->sequences.offsets.data;
}

/* Absent data stays absent. */
static inline void *tt_element_at(void *data, trimtab_dtype dtype, int64_t index) {
  const uintptr_t address = (uintptr_t)data + (uintptr_t)(index * tt_dtype_bytes(dtype));
  return data ? (void *)address : NULL; // NOLINT(performance-no-int-to-ptr): it may be unplaced
}

static inline bool tt_rnn_has(const tt_rnn_matrix *matrix) { return matrix->of[0].data != NULL; }

static inline tt_array tt_array_from(tt_array array, int64_t first) {
  array.data = tt_element_at(array.data, array.dtype, first * array.stride);
  return array;
}

#endif
