/* A GRU's weights, or their gradients, seen in one way whatever their layout.
 *
 * The three gates stay in the layout's order, as they do in x. The candidate is always last, so
 * only a scan, which tells r from u, has to know that order. */
#ifndef TT_OPS_RNN_WEIGHTS_H
#define TT_OPS_RNN_WEIGHTS_H

#include "ops/arguments.h"
#include "plan/scan.h"

typedef struct tt_gru_sizes {
  int64_t hidden, inputs; /* a scan has -1 inputs */
} tt_gru_sizes;

/* For each gate, `hidden` rows of `depth` values. */
typedef struct tt_gru_matrix {
  trimtab_dtype dtype;
  int64_t depth;
  bool is_input;
  bool is_split; /* the last gate does not go on from the others as they do from each other */
  tt_matrix of[TT_GATES];
} tt_gru_matrix;

/* An absent one has no data. A bias has the values of all three gates. */
typedef struct tt_gru_parameters {
  tt_gru_matrix input, recurrent;
  tt_array input_bias, recurrent_bias;
} tt_gru_parameters;

enum { TT_WEIGHT_ARGUMENTS = 5 };

extern const tt_struct tt_weights_struct, tt_dweights_struct, tt_ddweights_struct;

/* The rows of `which` weights, in the order that the next two functions take. */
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

trimtab_status tt_gru_find_sizes(const trimtab_gru *gru, const tt_argument *arguments,
                                 tt_gru_sizes *sizes);

trimtab_status tt_gru_view_weights(const trimtab_gru *gru, tt_gru_sizes sizes,
                                   const tt_argument *arguments, tt_gru_parameters *parameters);

/* Whether the rows of a workspace would stay within the limit on a pitch. */
static inline bool tt_gru_sizes_fit(tt_gru_sizes sizes) {
  return sizes.hidden >= 0 && sizes.hidden < 1 << 24 && sizes.inputs >= -1 &&
         sizes.inputs < 1 << 27;
}

/* Where a layout puts a gate. */
static inline int tt_gru_place_of(const trimtab_gru *gru, int gate) {
  return gru->layout == TRIMTAB_GRU_PYTORCH || gate == TT_GATE_C ? gate : TT_GATE_U - gate;
}

/* Absent data stays absent. */
static inline void *tt_element_at(void *data, trimtab_dtype dtype, int64_t index) {
  const uintptr_t address = (uintptr_t)data + (uintptr_t)(index * tt_dtype_bytes(dtype));
  return data ? (void *)address : NULL; // NOLINT(performance-no-int-to-ptr): it may be unplaced
}

static inline bool tt_gru_has(const tt_gru_matrix *matrix) { return matrix->of[0].data != NULL; }

static inline tt_matrix tt_transposed(tt_matrix matrix) {
  return (tt_matrix){matrix.data, matrix.column_stride, matrix.row_stride};
}

static inline tt_array tt_array_from(tt_array array, int64_t first) {
  array.data = tt_element_at(array.data, array.dtype, first * array.stride);
  return array;
}

#endif
