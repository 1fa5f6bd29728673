/* The life of a recurrent call: open it, which checks everything, and finish it with a plan.
 *
 * A plan is a function that asks for operations (operations.h) in order. It is called twice:
 * first dry, when nothing runs and the arena only counts, and then for real. So what it asks for
 * must not depend on any address. */
#ifndef TT_OPS_RNN_CALL_H
#define TT_OPS_RNN_CALL_H

#include "blas/blas.h"
#include "ops/arguments.h"
#include "plan/scan.h"

/* What a tensor is, beside how it is used: its last axis, or a state. */
enum {
  TT_LIKE_X = TT_OWN_USE,
  TT_LIKE_Y = TT_OWN_USE << 1,
  TT_LIKE_GATES = TT_OWN_USE << 2,
  TT_LIKE_H = TT_OWN_USE << 3,
  TT_LIKE_C = TT_OWN_USE << 4
};

/* As trimtab_rnn_weights has them. */
typedef struct tt_rnn_weight_tensors {
  const trimtab_tensor *input_weight, *recurrent_weight, *input_bias, *recurrent_bias, *biases,
      *peepholes, *projection_weight;
} tt_rnn_weight_tensors;

/* The tensors of any pass. A row's slot is its place here. */
typedef struct tt_rnn_tensors {
  const trimtab_tensor *x, *y, *gates, *dy, *ddx, *dx, *ddy;
  const trimtab_tensor *initial[TT_STATES], *final[TT_STATES], *dfinal[TT_STATES],
      *ddinitial[TT_STATES], *dinitial[TT_STATES], *ddfinal[TT_STATES];
  const trimtab_tensor *lengths, *offsets, *resets;
  tt_rnn_weight_tensors weights, ddweights, dweights;
} tt_rnn_tensors;

#define TT_SLOT(field) (int)(offsetof(tt_rnn_tensors, field) / sizeof(void *))
enum { TT_RNN_SLOTS = sizeof(tt_rnn_tensors) / sizeof(void *) };

typedef struct tt_rnn_sizes {
  int64_t hidden, inputs; /* a scan has -1 inputs */
  int64_t outputs;        /* the width of h */
} tt_rnn_sizes;

/* A weight, or its gradient, seen in one way whatever its layout: a run of the cell's matrices,
 * each of `units` rows of `depth` values. The gates stay in the layout's order, as they do in x. An
 * odd one is always last, so only a scan has to know that order. */
typedef struct tt_rnn_weight {
  trimtab_dtype dtype;
  int first, count;
  int64_t units, depth;
  bool is_input;
  bool is_split; /* the odd gate does not go on from the others as they do from each other */
  tt_matrix of[TT_MATRICES];
} tt_rnn_weight;

/* The weights that take the previous h or aux. */
enum { TT_RECURRENT, TT_PROJECTION, TT_INNER_WEIGHTS };

/* An absent one has no data. A bias has the values of all gates. */
typedef struct tt_rnn_parameters {
  tt_rnn_weight input, inner[TT_INNER_WEIGHTS];
  tt_array input_bias, recurrent_bias, peepholes;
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
  const tt_blas *blas;
  const tt_recurrence *rnn;
  tt_cell cell;
  tt_cell_signature signature;
  trimtab_dtype dtype;
  tt_rnn_sizes sizes;
  tt_rnn_tensors tensors;
  const tt_argument *arguments[TT_RNN_SLOTS]; /* the same, with their names */
  tt_rnn_parameters weights, dweights, ddweights;
  tt_sequences sequences; /* a plan starts by setting its resets, with tt_rnn_read_resets */
  bool swaps_axes;        /* rows are numbered with the tensors' first axis as the faster one */

  /* The parts of packed weights, for streaming steps. */
  struct {
    void *seal, *recurrent, *input;
    tt_array by_unit; /* both biases and then any peepholes, in the compute type; 0 where absent */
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

/* A pass's table starts with its required tensor that sets the dtype and the rows. */
#define TT_RNN_ROW(field, use) TT_ROW(field, use, .slot = TT_SLOT(field))
#define TT_STATE_ROWS(h, c, states, use)                                                           \
  TT_ROW(h, TT_LIKE_H | (use), .slot = TT_SLOT(states) + TT_STATE_H),                              \
      TT_ROW(c, TT_LIKE_C | (use), .slot = TT_SLOT(states) + TT_STATE_C)
#define TT_SEQUENCE_ROW(field)                                                                     \
  {                                                                                                \
    .name = #field, offsetof(trimtab_rnn_sequences, field), TT_ANY_DTYPE, TT_SLOT(field),          \
    TT_WITHIN(sequences)                                                                           \
  }
#define TT_SEQUENCE_ROWS TT_SEQUENCE_ROW(lengths), TT_SEQUENCE_ROW(offsets), TT_SEQUENCE_ROW(resets)
#define TT_LONGEST                                                                                 \
  {                                                                                                \
    offsetof(trimtab_rnn_sequences, longest), offsetof(tt_options, longest), sizeof(int64_t),      \
        &tt_sequences_struct, offsetof(ARGS, sequences)                                            \
  }

// NOLINTBEGIN(bugprone-macro-parentheses): the prefix joins a string
#define TT_WEIGHT_ROW(which, prefix, field, use)                                                   \
  {                                                                                                \
    prefix #field, offsetof(trimtab_rnn_weights, field), use, TT_SLOT(which.field),                \
        TT_WITHIN(which)                                                                           \
  }
// NOLINTEND(bugprone-macro-parentheses)
#define TT_ROWS_OF(which, prefix, use, of_recurrent)                                               \
  TT_WEIGHT_ROW(which, prefix, input_weight, use),                                                 \
      TT_WEIGHT_ROW(which, prefix, recurrent_weight, (use) | (of_recurrent)),                      \
      TT_WEIGHT_ROW(which, prefix, input_bias, use),                                               \
      TT_WEIGHT_ROW(which, prefix, recurrent_bias, use),                                           \
      TT_WEIGHT_ROW(which, prefix, biases, use), TT_WEIGHT_ROW(which, prefix, peepholes, use),     \
      TT_WEIGHT_ROW(which, prefix, projection_weight, use)
#define TT_WEIGHT_ROWS TT_ROWS_OF(weights, "", 0, TT_REQUIRED)
#define TT_DWEIGHT_ROWS TT_ROWS_OF(dweights, "dweights.", TT_WRITTEN, 0)
#define TT_DDWEIGHT_ROWS TT_ROWS_OF(ddweights, "ddweights.", 0, 0)

/* Defines tt_NAME_pass, whose `args` are of the type ARGS. public.c has each cell's calls. */
#define TT_DEFINE_RNN_PASS(NAME, table, ...)                                                       \
  const tt_pass tt_##NAME##_pass = {#NAME, &tt_rnn_struct, sizeof(ARGS), TT_TABLE_OF(table),       \
                                    __VA_ARGS__}

/* Packing has no args of its own in the header. A binding gives the memory as a tensor. */
typedef struct tt_pack_args {
  size_t size;
  const trimtab_rnn_weights *weights;
  const trimtab_tensor *memory;
  trimtab_rnn_packed *packed;
} tt_pack_args;

extern const tt_struct tt_sequences_struct, tt_weights_struct, tt_dweights_struct,
    tt_ddweights_struct;

/* Checks the description and sorts the arguments, which needs no context. */
trimtab_status tt_rnn_take_request(tt_rnn_call *c, const tt_request *request);

/* That, and the context, which is all that packing and streaming steps share with a pass. */
trimtab_status tt_rnn_open(tt_rnn_call *c, const tt_request *request);

/* That, and all the rest. The rows of `one_step` are [B, n]. */
trimtab_status tt_rnn_open_pass(tt_rnn_call *c, const tt_request *request, bool is_one_step);

/* Sets the cell and the sizes, from the weights or else as given. */
trimtab_status tt_rnn_find_sizes(tt_rnn_call *c);
void tt_rnn_set_cell(tt_rnn_call *c, bool projects);

/* `slot` is that of the first of a set of weights. */
trimtab_status tt_rnn_view_weights(const tt_rnn_call *c, int slot, tt_rnn_parameters *parameters);

/* Sets the sequences from the first argument, and checks the dtypes and shapes of all that are like
 * x, y, the gates or a state. */
trimtab_status tt_rnn_check_rows(tt_rnn_call *c, const tt_request *request, bool is_one_step);

/* The last axis of such a tensor. */
int64_t tt_rnn_width(const tt_rnn_call *c, unsigned use);

trimtab_status tt_rnn_finish(tt_rnn_call *c, void (*plan)(tt_rnn_call *c));

static inline void tt_rnn_set_dtype(tt_rnn_call *c, trimtab_dtype dtype) {
  c->dtype = dtype;
  c->backend = c->call.backend->rnn(dtype);
}

/* For messages. */
static inline const char *tt_cell_name(tt_cell_kind cell) {
  return cell == TT_GRU_CELL ? "a GRU" : cell == TT_LSTM_CELL ? "an LSTM" : "an RNN";
}

/* Whether the rows of a workspace would stay within the limit on a pitch. */
static inline bool tt_rnn_sizes_fit(int64_t hidden, int64_t inputs) {
  return hidden >= 0 && hidden < 1 << 24 && inputs >= -1 && inputs < 1 << 27;
}

static inline bool tt_rnn_is_on_cpu(const tt_rnn_call *c) {
  return c->call.context->device.type == TRIMTAB_CPU;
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

static inline bool tt_rnn_has(const tt_rnn_weight *weight) {
  return weight->of[weight->first].data != NULL;
}

static inline bool tt_rnn_has_inner(const tt_rnn_parameters *parameters) {
  return tt_rnn_has(&parameters->inner[TT_RECURRENT]) ||
         tt_rnn_has(&parameters->inner[TT_PROJECTION]);
}

/* Those of its matrices from `first` up to `end`, which may be none. */
static inline tt_rnn_weight tt_rnn_part(tt_rnn_weight weight, int first, int end) {
  const int own_end = weight.first + weight.count;
  weight.first = (int)tt_max(first, weight.first);
  weight.count = (int)tt_max(tt_min(end, own_end) - weight.first, 0);
  return weight;
}

static inline tt_array tt_array_from(tt_array array, int64_t first) {
  array.data = tt_element_at(array.data, array.dtype, first * array.stride);
  return array;
}

#endif
