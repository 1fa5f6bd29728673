/* A pass is a table of its operands, and a function that plans it. The table drives the reading of
 * the public structs, the checks and their messages, the outputs' shapes, and the bindings. */
#ifndef TT_OPS_PASS_H
#define TT_OPS_PASS_H

#include "core/error.h"
#include "core/tensor.h"
#include "core/workspace.h"

/* How a pass uses a tensor. */
enum {
  TT_REQUIRED = 1,
  TT_WRITTEN = 2,
  TT_IN_PLACE = 4,  /* an output and an input that both have this may be the very same view */
  TT_ANY_DTYPE = 8, /* and not only a float type */
  TT_ON_HOST = 16,  /* whatever the call's device */
  TT_OWN_USE = 32   /* this bit and higher ones are each family's own, and say what shape it has */
};

enum { TT_MAX_ARGUMENTS = 48 };

typedef struct tt_argument {
  const char *name;
  const trimtab_tensor *tensor;
  unsigned use;
} tt_argument;

typedef enum tt_cell_kind { TT_GRU_CELL, TT_LSTM_CELL, TT_RNN_CELL } tt_cell_kind;

/* The description of any recurrent cell, as the three public ones have it. */
typedef struct tt_recurrence {
  size_t size;
  tt_cell_kind cell;
  trimtab_rnn_layout layout;
  trimtab_activation gate_activation, candidate_activation, output_activation;
  bool reset_after, update_selects_candidate, reverse, batch_major, allow_tf32;
  double clip;
} tt_recurrence;

/* All that a call is given beside its tensors. */
typedef struct tt_options {
  union {
    trimtab_norm norm;
    trimtab_binary binary;
    trimtab_pointwise pointwise;
    trimtab_reduction reduction;
    tt_recurrence rnn;
  };
  /* Those that stand among a pass's tensors. */
  int64_t channels, longest;
  double input_scale, output_scale, scale;
  trimtab_rnn_packed *packed; /* which only packing writes */
  trimtab_pass pass;
  /* These serve only to describe outputs. */
  trimtab_dtype dtype; /* of a reduction */
  int32_t y_dtype;   /* of a norm or a pointwise block, or -1 for the one that its operands give */
  bool keeps_axes;   /* whether a reduction keeps those that it reduces */
  bool is_row_major; /* the y of a norm or a pointwise block */
  uint64_t numbers;  /* the rows that hold a number, and no tensor of the caller's */
} tt_options;

typedef struct tt_struct {
  const char *name;
  const void *initial; /* its _INIT value */
} tt_struct;

/* A field of a pass's `args`, or of a struct that those point to. */
typedef struct tt_row {
  const char *name; /* NULL leaves a gap, so that a family's passes can share their indices */
  size_t at;
  unsigned use;
  int slot;                /* where the family's planner puts it */
  size_t like;             /* where the input is whose shape and layout an output takes, or 0 */
  const tt_struct *within; /* that other struct, with `holder` the place of the pointer to it */
  size_t holder;
} tt_row;

/* A field that is copied to the options. */
typedef struct tt_scalar {
  size_t at, to, bytes;
  const tt_struct *within;
  size_t holder;
} tt_scalar;

typedef struct tt_request {
  const struct tt_pass *pass;
  const trimtab_context *context;
  size_t *measure; /* where a workspace query wants its answer; NULL in a real call */
  tt_allocator *allocator;
  const struct tt_blas *blas; /* by device type: a binding's, in place of the build's own */
  tt_options options;
  tt_argument arguments[TT_MAX_ARGUMENTS]; /* by row */
} tt_request;

typedef struct tt_pass {
  const char *name;
  const tt_struct *description;
  size_t args_bytes;
  trimtab_status (*plan)(tt_request *request); /* and measure or run */
  /* For the outputs that are `like` no input. */
  trimtab_status (*describe)(const tt_request *request, int row, trimtab_tensor *output);
  const tt_row *rows;
  int count;
  tt_scalar scalars[3];
} tt_pass;

/* With the default options, and no tensors. */
void tt_begin_request(tt_request *request, const tt_pass *pass);

/* Begins one from the public structs. */
trimtab_status tt_read_request(tt_request *request, const tt_pass *pass,
                               const trimtab_context *context, const void *description,
                               const void *args);

/* The row of the input that an output is like, or -1. */
int tt_like_row(const tt_pass *pass, int row);

/* Sets all but the memory of an output that suits the inputs. Those must have a sound geometry, and
 * the one that it is like must be present. */
trimtab_status tt_describe_output(const tt_request *request, int row, trimtab_tensor *output);

/* These serve bindings. Each gives NULL, or -1, for a name that it does not know. */
const tt_pass *tt_find_pass(const char *name);
int tt_find_row(const tt_pass *pass, const char *name);

#define TT_ALL_ORDERS(X, family)                                                                   \
  X(family##_forward) X(family##_backward) X(family##_double_backward)
#define TT_EACH_PASS(X)                                                                            \
  TT_ALL_ORDERS(X, norm)                                                                           \
  TT_ALL_ORDERS(X, binary)                                                                         \
  TT_ALL_ORDERS(X, pointwise)                                                                      \
  TT_ALL_ORDERS(X, reduction)                                                                      \
  TT_ALL_ORDERS(X, rnn)                                                                            \
  X(rnn_pack)                                                                                      \
  X(rnn_step)                                                                                      \
  X(cell_forward) X(cell_backward) X(norm_merge) X(int8_norm_forward) X(quantize) X(dequantize)
#define TT_DECLARE_PASS(name) extern const tt_pass tt_##name##_pass;
TT_EACH_PASS(TT_DECLARE_PASS)

extern const tt_struct tt_norm_struct, tt_binary_struct, tt_pointwise_struct, tt_reduction_struct,
    tt_rnn_struct;

/* For a table, where ARGS is the type of the pass's `args`. */
#define TT_ROW(field, ...)                                                                         \
  { #field, offsetof(ARGS, field), .use = __VA_ARGS__ }
#define TT_LIKE(field) .like = offsetof(ARGS, field)
#define TT_WITHIN(field) .within = &tt_##field##_struct, .holder = offsetof(ARGS, field)
#define TT_SCALAR(field)                                                                           \
  { offsetof(ARGS, field), offsetof(tt_options, field), sizeof(((tt_options *)0)->field), NULL, 0 }
#define TT_TABLE_OF(table) .rows = (table), .count = sizeof(table) / sizeof *(table)

/* Defines tt_NAME_pass, with further fields as given, trimtab_NAME and trimtab_NAME_workspace. */
#define TT_DEFINE_PASS(NAME, family, table, ...)                                                   \
  const tt_pass tt_##NAME##_pass = {#NAME, &tt_##family##_struct, sizeof(trimtab_##NAME##_args),   \
                                    TT_TABLE_OF(table), __VA_ARGS__};                              \
  trimtab_status trimtab_##NAME(const trimtab_context *context, const trimtab_##family *family,    \
                                const trimtab_##NAME##_args *args) {                               \
    return tt_call_pass(&tt_##NAME##_pass, context, family, args, NULL);                           \
  }                                                                                                \
  trimtab_status trimtab_##NAME##_workspace(const trimtab_context *context,                        \
                                            const trimtab_##family *family,                        \
                                            const trimtab_##NAME##_args *args, size_t *bytes) {    \
    return bytes ? tt_call_pass(&tt_##NAME##_pass, context, family, args, bytes)                   \
                 : TT_INVALID("bytes: is NULL");                                                   \
  }

trimtab_status tt_call_pass(const tt_pass *pass, const trimtab_context *context,
                            const void *description, const void *args, size_t *measure);

#endif
