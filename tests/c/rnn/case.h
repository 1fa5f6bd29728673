/* A case of a recurrent cell, run through all three passes or as one streaming step. */
#ifndef TEST_RNN_CASE_H
#define TEST_RNN_CASE_H

#include "harness/arrangement.h"

/* The tensors of a trimtab_rnn_weights, counted from the first of their set. */
enum {
  INPUT_WEIGHT,
  RECURRENT_WEIGHT,
  INPUT_BIAS,
  RECURRENT_BIAS,
  BIASES,
  PEEPHOLES,
  PROJECTION_WEIGHT,
  PARAMETERS
};

typedef enum rnn_tensor {
  /* These have a row for each step of each sequence. */
  X,
  DX,
  DDX,
  Y,
  DY,
  DDY,
  GATES,
  RESETS,
  /* These are states. */
  H0,
  DH0,
  DDH0,
  H_FINAL,
  DH_FINAL,
  DDH_FINAL,
  C0,
  DC0,
  DDC0,
  C_FINAL,
  DC_FINAL,
  DDC_FINAL,
  LENGTHS,
  OFFSETS,
  WEIGHTS,
  DWEIGHTS = WEIGHTS + PARAMETERS,
  DDWEIGHTS = DWEIGHTS + PARAMETERS,
  RNN_TENSORS = DDWEIGHTS + PARAMETERS
} rnn_tensor;

/* A parameter with its gradients, and all the parameters of one set. */
#define IN_EACH_SET(parameter) ((BIT(WEIGHTS) | BIT(DWEIGHTS) | BIT(DDWEIGHTS)) << (parameter))
#define WHOLE_SET(set) ((BIT(PARAMETERS) - 1) << (set))

#define EVERY_TENSOR (BIT(RNN_TENSORS) - 1)
#define ROW_TENSORS (BIT(RESETS) - 1)
#define STATES (BIT(LENGTHS) - BIT(H0))
#define SEQUENCE_TENSORS (BIT(LENGTHS) | BIT(OFFSETS) | BIT(RESETS))
#define MATRICES                                                                                   \
  (IN_EACH_SET(INPUT_WEIGHT) | IN_EACH_SET(RECURRENT_WEIGHT) | IN_EACH_SET(PROJECTION_WEIGHT))

/* A tensor that concerns h, with the one that does the same for c. */
#define WITH_C(tensor) (BIT(tensor) | BIT((tensor) + C0 - H0))

typedef enum cell { GRU, LSTM, RNN, CELLS } cell;

typedef struct rnn_operation {
  trimtab_gru options;
  int64_t longest;
  trimtab_activation output_activation;
  cell cell;
} rnn_operation;

extern const family rnn_family; /* its operation is a rnn_operation */

/* The invoker that packs the weights into the end of the workspace, and takes one step from H0 to
 * H_FINAL. */
trimtab_status rnn_pack_and_step(const void *operation, const trimtab_context *context,
                                 const trimtab_tensor *const *t, size_t *bytes);

typedef enum rnn_ends { ALL_STEPS, BY_LENGTHS, BY_OFFSETS, BY_OFFSETS_AND_LONGEST } rnn_ends;

typedef struct rnn_case {
  trimtab_dtype dtype;
  int64_t steps, batch, hidden, inputs;
  bool is_layer; /* a scan ignores `inputs` */
  bool is_step;
  cell cell;
  trimtab_gru options; /* those that the cell has; an RNN's activation is the candidate's */
  trimtab_activation output_activation;
  int64_t projection; /* P, or 0 */
  bool has_peepholes;
  int directions; /* the extent of the parameters' further first axis, or 0 for none */
  bool joins_biases, mixes_types;
  rnn_ends ends;
  bool has_long_indices, has_resets;
  bool leaves_range; /* with lengths or offsets that a GPU must clamp */
  /* A tensor that is absent is still given to a pass that needs it. */
  arrangement arrangement;
} rnn_case;

static inline int gates_of(const rnn_case *c) {
  return c->cell == GRU ? 3 : c->cell == LSTM ? 4 : 1;
}

static inline int saved_of(const rnn_case *c) {
  return c->cell == GRU ? 4 : c->cell == LSTM ? 5 + (c->projection > 0) : 0;
}

static inline int64_t outputs_of(const rnn_case *c) {
  return c->projection ? c->projection : c->hidden;
}

rnn_operation rnn_operation_of(const rnn_case *c);

typedef struct span {
  int64_t first, length; /* in rows */
} span;

typedef struct rnn_data {
  const rnn_case *c;
  array tensors[RNN_TENSORS];
  int64_t rows, time_stride;
  span *spans; /* of each sequence */
  bool *is_live;
} rnn_data;

/* The tensors that the case does without, whether by its arrangement or by its other options. */
uint64_t rnn_case_absent(const rnn_case *c);

/* A tensor's type and shape, with no data. */
array rnn_case_tensor(const rnn_case *c, rnn_tensor tensor, int64_t rows);

/* Where a parameter's element lies. `output` counts through GH in the layout's order of gates. */
int64_t rnn_matrix_index(const rnn_case *c, int parameter, int64_t output, int64_t input);
int64_t rnn_bias_index(const rnn_case *c, int parameter, int64_t output);

/* Draws every input that no pass gives. */
rnn_data rnn_draw_data(worker *w, const rnn_case *c);

/* Puts NaN in the rows of no sequence. */
void rnn_spoil_dead_rows(const rnn_data *d, rnn_tensor tensor);

void rnn_case_check(worker *w, const void *description);

typedef enum rnn_audience { EVERY_DEVICE, GPUS_ONLY } rnn_audience;

void add_rnn_case(table *t, rnn_case c, bool quick, rnn_audience audience);

/* The dtypes, and then float32 with allow_tf32. */
enum { TF32 = DTYPES, PRECISIONS };

/* What the kernels tell apart. */
typedef enum form { RESET_BEFORE, RESET_AFTER, PLAIN_LSTM, PROJECTED_LSTM, PLAIN_RNN, FORMS } form;

/* A scan with the default options. */
rnn_case rnn_plain_case(form f, int precision, int64_t steps, int64_t batch, int64_t hidden);

/* The form that PyTorch's has by default, or else the cell's other one. */
static inline form form_of(cell kind, bool is_usual) {
  return kind == GRU    ? (is_usual ? RESET_AFTER : RESET_BEFORE)
         : kind == LSTM ? (is_usual ? PLAIN_LSTM : PROJECTED_LSTM)
                        : PLAIN_RNN;
}

/* Draws all but the form, the precision, the sizes and the arrangement. */
rnn_case rnn_draw_options(sampler *s, rnn_case c);

void add_rnn_sizes(sampler *s, cell kind);

#endif
