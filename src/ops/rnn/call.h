/* The life of a GRU call: open it, which checks everything, and finish it with a plan.
 *
 * A plan is a function that asks for operations (operations.h) in order. It is called twice:
 * first dry, when nothing runs and the arena only counts, and then for real. So what it asks for
 * must not depend on any address. */
#ifndef TT_OPS_RNN_CALL_H
#define TT_OPS_RNN_CALL_H

#include "core/rnn_backend.h"
#include "ops/rnn/weights.h"

/* What a tensor of a GRU is, beside how it is used: its last axis, or a state. */
enum {
  TT_LIKE_X = TT_OWN_USE,
  TT_LIKE_Y = TT_OWN_USE << 1,
  TT_LIKE_GATES = TT_OWN_USE << 2,
  TT_LIKE_H = TT_OWN_USE << 3
};

typedef struct tt_gru_call {
  tt_call call;
  const tt_gru_backend *backend;
  const trimtab_gru *gru;
  trimtab_dtype dtype;
  tt_gru_sizes sizes;
  tt_gru_parameters weights, dweights, ddweights;
  tt_sequences sequences; /* a plan starts by setting its resets, with tt_gru_read_resets */
  const trimtab_tensor *resets;
  bool swaps_axes; /* rows are numbered with the tensors' first axis as the faster one */

  bool is_dry;
  size_t most_used;      /* of the arena */
  trimtab_status status; /* after a failure, operations do nothing */
} tt_gru_call;

/* The tensors of any pass, beside its weights and sequences. A row's slot is its place here. */
typedef struct tt_gru_tensors {
  const trimtab_tensor *x, *h0, *y, *h_final, *gates, *dy, *dh_final, *ddx, *ddh0, *dx, *dh0, *ddy,
      *ddh_final;
} tt_gru_tensors;

/* A pass's table starts with its required tensor that sets the dtype and the rows. It ends with
 * these, and then the weights, ddweights and dweights, or gaps in their place. */
#define TT_GRU_ROW(field, use) TT_ROW(field, use, .slot = offsetof(tt_gru_tensors, field))
#define TT_SEQUENCE_ROW(field)                                                                     \
  { .name = #field, offsetof(trimtab_gru_sequences, field), TT_ANY_DTYPE, TT_WITHIN(sequences) }
#define TT_SEQUENCE_ROWS TT_SEQUENCE_ROW(lengths), TT_SEQUENCE_ROW(offsets), TT_SEQUENCE_ROW(resets)
#define TT_LONGEST                                                                                 \
  {                                                                                                \
    offsetof(trimtab_gru_sequences, longest), offsetof(tt_options, longest), sizeof(int64_t),      \
        &tt_sequences_struct, offsetof(ARGS, sequences)                                            \
  }

extern const tt_struct tt_sequences_struct;

/* Checks the context and the description, which is all that packing and stepping share with a pass.
 */
trimtab_status tt_gru_open(tt_gru_call *c, const tt_request *request);

/* That, and all the rest. */
trimtab_status tt_gru_open_pass(tt_gru_call *c, const tt_request *request, tt_gru_tensors *tensors);

/* Checks the dtypes and shapes of those that are like x, y, the gates or h. All but the last start
 * with the `rank` axes of `rows`. */
trimtab_status tt_gru_check_shapes(const tt_gru_call *c, const tt_argument *arguments, int count,
                                   int rank, const int64_t *rows);

typedef void tt_gru_plan(tt_gru_call *c, const void *args);

trimtab_status tt_gru_finish(tt_gru_call *c, tt_gru_plan *plan, const void *args);

static inline bool tt_gru_is_layer(const tt_gru_call *c) { return c->sizes.inputs >= 0; }

/* Whether some rows may belong to no sequence. */
static inline bool tt_gru_is_ragged(const tt_gru_call *c) {
  return c->sequences.lengths.data || c->sequences.offsets.data;
}

#endif
