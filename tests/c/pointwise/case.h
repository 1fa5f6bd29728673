/* A case of the pointwise block, run through all three passes. */
#ifndef TEST_POINTWISE_CASE_H
#define TEST_POINTWISE_CASE_H

#include "harness/arrangement.h"
#include "harness/data.h"

/* The operands, then their gradients and their directions in the same order. */
typedef enum pointwise_tensor {
  X,
  BIAS,
  GATE,
  SKIP,
  SLOPE,
  DX,
  DBIAS,
  DGATE,
  DSKIP,
  DSLOPE,
  DDX,
  DDBIAS,
  DDGATE,
  DDSKIP,
  DDSLOPE,
  Y,
  DY,
  DDY,
  POINTWISE_TENSORS
} pointwise_tensor;

enum { OPERANDS = DX, EVERY_TENSOR = BIT(POINTWISE_TENSORS) - 1 };

#define EVERY_ORDER(operands) ((operands) * (BIT(X) | BIT(DX) | BIT(DDX)))

extern const family pointwise_family; /* its operation is a trimtab_pointwise */

typedef enum pointwise_data {
  ORDINARY,
  KINKS,          /* x and the bias are whole numbers */
  MASKED_INFINITY /* dy is infinite wherever the activation masks it */
} pointwise_data;

typedef struct pointwise_case {
  trimtab_activation activation;
  trimtab_dtype dtype, other_dtype;
  unsigned others; /* the tensors that have other_dtype */
  shape shape;
  unsigned broadcast[OPERANDS]; /* a bit for each axis on which the operand has size 1 */
  bool is_short;                /* operands lack their leading axes of size 1 */
  bool channels_last;
  pointwise_data data;
  arrangement arrangement; /* an absent x is still given to a pass that needs it */
} pointwise_case;

static inline shape pointwise_shape(const pointwise_case *c, int tensor) {
  return shape_broadcast(&c->shape, tensor < Y ? c->broadcast[tensor % OPERANDS] : 0, c->is_short);
}

void pointwise_case_check(worker *w, const void *description);

#endif
