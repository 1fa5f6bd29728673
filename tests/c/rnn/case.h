/* A case of the GRU, run through all three passes or as one streaming step. */
#ifndef TEST_RNN_CASE_H
#define TEST_RNN_CASE_H

#include "harness/arrangement.h"

/* The tensors of a trimtab_gru_weights, counted from the first of their set. */
enum { INPUT_WEIGHT, RECURRENT_WEIGHT, INPUT_BIAS, RECURRENT_BIAS, BIASES, PARAMETERS };

typedef enum gru_tensor {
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
  LENGTHS,
  OFFSETS,
  WEIGHTS,
  DWEIGHTS = WEIGHTS + PARAMETERS,
  DDWEIGHTS = DWEIGHTS + PARAMETERS,
  GRU_TENSORS = DDWEIGHTS + PARAMETERS
} gru_tensor;

/* A parameter with its gradients, and all the parameters of one set. */
#define IN_EACH_SET(parameter) ((BIT(WEIGHTS) | BIT(DWEIGHTS) | BIT(DDWEIGHTS)) << (parameter))
#define WHOLE_SET(set) ((BIT(PARAMETERS) - 1) << (set))

enum {
  EVERY_TENSOR = BIT(GRU_TENSORS) - 1,
  ROW_TENSORS = BIT(RESETS) - 1,
  STATES = BIT(LENGTHS) - BIT(H0),
  SEQUENCE_TENSORS = BIT(LENGTHS) | BIT(OFFSETS) | BIT(RESETS),
  MATRICES = IN_EACH_SET(INPUT_WEIGHT) | IN_EACH_SET(RECURRENT_WEIGHT)
};

typedef struct gru_operation {
  trimtab_gru gru;
  int64_t longest;
} gru_operation;

extern const family gru_family; /* its operation is a gru_operation */

/* The invoker that packs the weights into the end of the workspace, and takes one step from H0 to
 * H_FINAL. */
trimtab_status gru_pack_and_step(const void *operation, const trimtab_context *context,
                                 const trimtab_tensor *const *t, size_t *bytes);

typedef enum gru_ends { ALL_STEPS, BY_LENGTHS, BY_OFFSETS, BY_OFFSETS_AND_LONGEST } gru_ends;

typedef struct gru_case {
  trimtab_dtype dtype;
  int64_t steps, batch, hidden, inputs;
  bool is_layer; /* a scan ignores `inputs` */
  bool is_step;
  trimtab_gru gru;
  int directions; /* the extent of the parameters' further first axis, or 0 for none */
  bool joins_biases, mixes_types;
  gru_ends ends;
  bool has_long_indices, has_resets;
  bool leaves_range; /* with lengths or offsets that a GPU must clamp */
  /* A tensor that is absent is still given to a pass that needs it. */
  arrangement arrangement;
} gru_case;

typedef struct span {
  int64_t first, length; /* in rows */
} span;

typedef struct gru_data {
  const gru_case *c;
  array tensors[GRU_TENSORS];
  int64_t rows, time_stride;
  span *spans; /* of each sequence */
  bool *is_live;
} gru_data;

/* The tensors that the case does without, whether by its arrangement or by its other options. */
unsigned gru_case_absent(const gru_case *c);

/* A tensor's type and shape, with no data. */
array gru_case_tensor(const gru_case *c, gru_tensor tensor, int64_t rows);

/* Where a parameter's element lies. `output` counts through 3H in the layout's order of gates. */
int64_t gru_matrix_index(const gru_case *c, int parameter, int64_t output, int64_t input);
int64_t gru_bias_index(const gru_case *c, int parameter, int64_t output);

/* Draws every input that no pass gives. */
gru_data gru_draw_data(worker *w, const gru_case *c);

/* Puts NaN in the rows of no sequence. */
void gru_spoil_dead_rows(const gru_data *d, gru_tensor tensor);

void gru_case_check(worker *w, const void *description);

typedef enum gru_audience { EVERY_DEVICE, GPUS_ONLY } gru_audience;

void add_gru_case(table *t, gru_case c, bool quick, gru_audience audience);

/* The dtypes, and then float32 with allow_tf32. */
enum { TF32 = DTYPES, PRECISIONS };

/* A scan with the default options. */
gru_case gru_plain_case(int precision, int64_t steps, int64_t batch, int64_t hidden);

/* Draws all but the precision, the sizes and the arrangement. */
gru_case gru_draw_options(sampler *s, gru_case c);

void add_gru_sizes(sampler *s);

#endif
