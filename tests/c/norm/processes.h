/* Runs a batch norm's pass as several processes would, each on its share of the samples. */
#ifndef TEST_NORM_PROCESSES_H
#define TEST_NORM_PROCESSES_H

#include "norm/passes.h"

typedef struct shared_pass {
  trimtab_norm norm;
  trimtab_pass pass;
  int processes;
} shared_pass;

/* An invoker, whose operation is a shared_pass. It adds up the processes' gradients of what they
 * share. */
trimtab_status run_in_processes(const void *operation, const trimtab_context *context,
                                const trimtab_tensor *const *tensors, size_t *workspace_bytes);

#endif
