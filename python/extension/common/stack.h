/* The library wants more stack than a Python thread, or one of PyTorch's, may have. */
#ifndef TRIMTAB_PYTHON_STACK_H
#define TRIMTAB_PYTHON_STACK_H

#include "ops/pass.h"

/* Plans and runs it on this thread, on a borrowed stack if its own has too little left. On the CPU,
 * a small workspace is on the stack too. */
trimtab_status run_request(tt_request *request, trimtab_context context, tt_allocator *allocator);

/* A task, with its state, that `run_with_enough_stack` takes as its own state. */
typedef struct bound_task {
  trimtab_task task;
  void *state;
} bound_task;

void run_with_enough_stack(int64_t begin, int64_t end, void *bound);

#endif
