/* The CUDA context in which a call runs. Limits, kernels and handles belong to a context: a green
 * one has only some of its device's multiprocessors, and a reset ends the primary one. */
#ifndef TT_CUDA_RUNTIME_CONTEXT_H
#define TT_CUDA_RUNTIME_CONTEXT_H

#include "trimtab.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What is cached for a context is found at its id modulo this, and is tagged with the id. */
enum { TT_CACHED_CONTEXTS = 64 };

/* Of the context that this thread's call chose. No other in the process ever has the same, and it
 * is not 0. */
uint64_t tt_cuda_context_id(void);

/* Makes the chosen context current, and then gives the thread back its own, or none. */
trimtab_status tt_cuda_push_context(void);
void tt_cuda_pop_context(void);

#ifdef __cplusplus
}
#endif

#endif
