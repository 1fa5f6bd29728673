/* The operators whose first-order backward passes run without Python, and what PyTorch asks of each
 * beyond the library's own rules. Higher orders are in the Python package. */
#ifndef TRIMTAB_PYTHON_FAMILY_H
#define TRIMTAB_PYTHON_FAMILY_H

#include "torch/call.h"

#include <string.h>

/* A row of the forward pass, and that of the backward pass which holds it, or its gradient. */
typedef struct row_link {
  const char *name, *backward_name; /* the second where it does not follow from the first */
  int forward, backward;
} row_link;

/* A backward pass, while it is set up. */
typedef struct derivation {
  call call;
  const tape *tape;
  unsigned wanted; /* inputs whose gradients are still to be found */
  const handle *arrived;
  handle *gradients;
  int rows[MOST_RECORDED]; /* that give each input's gradient; several may share one */
} derivation;

typedef struct family {
  const char *name; /* by which Python binds it */
  const tt_pass *forward_pass, *backward_pass;
  /* Each ends at a link with no name. The inputs are the forward pass's first rows. */
  row_link inputs[MOST_RECORDED + 1], outputs[MOST_RECORDED + 1], saved[MOST_RECORDED + 1];
  /* Whether PyTorch's namesake would surely take the call, and convert nothing. */
  bool (*is_usual)(call *c, bool is_operator);
  void (*amend)(call *c);
  /* Drops from `made` what the gradients of the `needed` inputs do not need. */
  void (*trim)(const call *c, unsigned needed, recording *made);
  /* Finds the gradients that take no kernel. False leaves the whole pass to Python. */
  bool (*shorten)(derivation *d);
  /* Gradients that the table does not describe have their input's layout, the first input's if they
   * have its shape, or else a row-major one. */
  bool gradients_keep_layouts;

  kernel backward;
  /* Python attaches these. */
  const kernel *operator;
  PyObject *apply;
} family;

enum { FAMILIES = 6 };
extern family families[FAMILIES];

void link_families(void);
const family *find_family(const char *name);

/* These take a call of a family's forward pass. */
bool is_usual(call *c, bool is_operator);
void amend(call *c);
unsigned prepare_to_record(call *c); /* gives the inputs that need gradients */
bool record_call(call *c, unsigned needed);

/* Records a norm with a residual as PyTorch would: an addition, and then a norm of the sum. */
bool record_sum_apart(const call *fused);

outcome derive(const host *lender, const tape *recorded, unsigned wanted, const handle *saved,
               const handle *arrived, handle *gradients);

static inline const tt_options *options_of(const tape *recorded) {
  _Static_assert(sizeof recorded->options >= sizeof(tt_options), "a tape holds the options");
  return (const void *)recorded->options;
}

static inline bool has_shape(const trimtab_tensor *tensor, int32_t rank, const int64_t *shape) {
  return !tensor ||
         (tensor->rank == rank && !memcmp(tensor->shape, shape, (size_t)rank * sizeof *shape));
}

static inline bool have_one_shape(const trimtab_tensor *a, const trimtab_tensor *b) {
  return has_shape(a, b->rank, b->shape);
}

/* Sets all that a kernel has from its pass alone. */
void begin_kernel(kernel *k, const tt_pass *pass);

#endif
