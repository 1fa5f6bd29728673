/* The library wants more stack than a Python thread, or one of PyTorch's, may have. */
#ifndef TRIMTAB_PYTHON_STACK_H
#define TRIMTAB_PYTHON_STACK_H

#include "trimtab.h"

/* Calls `work(state)` on this thread, on a borrowed stack if its own has too little left. */
void with_enough_stack(void (*work)(void *), void *state);

/* A task, with its state, that `run_with_enough_stack` takes as its own state. */
typedef struct bound_task {
  trimtab_task task;
  void *state;
} bound_task;

void run_with_enough_stack(int64_t begin, int64_t end, void *bound);

#endif
