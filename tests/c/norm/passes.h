/* The three passes behind one signature, with tensors indexed by norm_tensor. */
#ifndef TEST_NORM_PASSES_H
#define TEST_NORM_PASSES_H

#include "harness/call.h"
#include "norm/reference.h"

typedef struct norm_pass {
  const char *name;
  invoker invoke; /* its operation is a trimtab_norm */
  void (*reference)(norm_problem *p);
  uint64_t inputs, outputs, required;
} norm_pass;

extern const norm_pass norm_passes[PASSES];

/* The tensors that a case gives to a pass. */
uint64_t norm_case_arguments(const norm_case *c, int which_pass);

#endif
