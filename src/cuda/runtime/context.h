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

/* Chooses the context for this thread's call: the stream's, else the current one if it is on the
 * device, else the device's primary one. It touches no other device. */
trimtab_status tt_cuda_choose_context(const trimtab_context *context);

/* Of the chosen context. No other in the process ever has the same, and it is not 0. */
uint64_t tt_cuda_context_id(void);

/* The chosen context's share of the device, or 0 where the driver cannot tell. */
int tt_cuda_context_multiprocessors(void);

/* Makes the chosen context current, and then gives the thread back its own, or none. */
trimtab_status tt_cuda_push_context(void);
void tt_cuda_pop_context(void);

#ifdef __cplusplus
}
#endif

#endif
