/* One call of the library on PyTorch's tensors: from its arguments to its outputs. */
#ifndef TRIMTAB_PYTHON_CALL_H
#define TRIMTAB_PYTHON_CALL_H

#include "blas/blas.h"
#include "common/options.h"
#include "torch/host.h"

/* What an argument stands for. trimtab/torch/_kernel.py describes them, in this order. */
typedef enum role {
  READ,
  UPDATED,
  OPERAND,
  OPTION,
  DIM,
  DTYPE,
  ROWS,
  ASKS,
  SHAPE,
  STRIDES,
  COUNTER,
  TWIN,
  APART,
  UNSET
} role;

typedef struct parameter {
  role role;
  const char *name; /* as Python's users know it */
  const option *field;
  int count, rows[MOST_OUTPUTS];
} parameter;

/* A pass, with its arguments and outputs in the order of some Python function or operator. */
typedef struct kernel {
  const tt_pass *pass;
  const struct family *family; /* if it is a forward pass that has one */
  char label[48];              /* in a profile */
  int stacked; /* the row whose tensor stacks it and the next, to save an allocation; or -1 */
  bool takes_any_dtype;
  uint64_t usual_outputs; /* those that no argument asks for */
  int count, outputs;
  parameter parameters[MOST_PARAMETERS];
  int output_rows[MOST_OUTPUTS]; /* -1 for one that only Python gives */
} kernel;

/* The masks have a bit for each row. */
typedef struct call {
  const host *host;
  const kernel *kernel;
  tt_request request;
  /* The outputs that the caller asked for, that are to be allocated, whose layouts are given, and
   * that have been allocated. */
  uint64_t asked, wanted, shaped, owned;
  bool has_dtype, is_unset, wants_twin, records_sum_apart;
  const value *rows;
  handle twin; /* y again, with a gradient of its own */
  handle counter, tensors[TT_MAX_ARGUMENTS];
  trimtab_tensor views[TT_MAX_ARGUMENTS];
  value numbers[2];
} call;

static inline uint64_t bit(int row) { return UINT64_C(1) << row; }

static inline const trimtab_tensor *view_at(const call *c, int row) {
  return c->request.arguments[row].tensor;
}

void begin_call(call *c, const host *lender, const kernel *chosen);
bool set_tensor(call *c, int row, handle tensor);
void set_number(call *c, int row, const value *number);

/* Gives the index of the first argument that it cannot take as it is, or -1. */
int set_arguments(call *c, const value *arguments, int count);

/* Allocates the outputs, and plans and runs the pass. */
trimtab_status run_call(call *c);

/* Hands out the kernel's outputs, if there is a place for them, and lets the rest go. */
void end_call(call *c, handle *outputs);

/* All of these, for a call on plain tensors, which is recorded if autograd may need it. */
outcome offer_call(call *c, const value *arguments, int count, bool is_operator, bool may_record);

/* PyTorch's matrix products, by device type. */
extern tt_blas torch_blas[TRIMTAB_CUDA + 1];

/* Sets the current stream of the context's device, or PyTorch's threads. */
bool schedule(trimtab_context *context);

#endif
