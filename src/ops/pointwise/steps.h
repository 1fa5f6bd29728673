/* A call of broadcast arithmetic, as its checks hand it to its planner. */
#ifndef TT_OPS_POINTWISE_STEPS_H
#define TT_OPS_POINTWISE_STEPS_H

#include "ops/arguments.h"

/* The arguments of every pass. Those of the operands come in pairs, for x and for y: their values,
 * the ddx and ddy that move them, and their gradients. */
enum { MOVE = 2, GRADIENT = 4, UPSTREAM = 6, RESULT, COUNT };
enum { X, Y, OPERANDS, NEITHER = -1 };

typedef struct binary_call {
  tt_call call;
  const trimtab_binary *binary;
  tt_argument *arguments;
  const tt_argument *full; /* z or dz */
  tt_form form;
  int number; /* the operand that is one */
  tt_view view[COUNT];
  unsigned still[OPERANDS]; /* the planner finds these two */
  int64_t copies[OPERANDS];
} binary_call;

/* For a call that has elements, and an output. */
void tt_add_binary_steps(binary_call *c);

#endif
