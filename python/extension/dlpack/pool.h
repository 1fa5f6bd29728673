/* The threads of the array API. They sleep between calls, so they take no core from another pool.
 */
#ifndef TRIMTAB_PYTHON_POOL_H
#define TRIMTAB_PYTHON_POOL_H

#include "trimtab.h"

/* Once, before any call. False if there is no memory. */
bool pool_prepare(void);

/* A trimtab_parallel_for. `threads` points to an int64_t, which counts the calling thread too. */
void pool_parallel_for(void *threads, int64_t count, trimtab_task task, void *task_state);

#endif
