#ifndef TT_CPU_THREADS_H
#define TT_CPU_THREADS_H

#include "trimtab.h"

/* Calls `task` on ranges that cover 0 to `count`, on as many threads as `elements` of work repay.
 */
void tt_parallel(const trimtab_context *context, int64_t count, int64_t elements, trimtab_task task,
                 void *state);

/* The same, for tasks that never wait for each other. A thread's range comes in several calls, from
 * its end if `backwards`, and threads that finish early take some of them over. */
void tt_parallel_in_helpings(const trimtab_context *context, int64_t count, int64_t elements,
                             bool backwards, trimtab_task task, void *state);

#endif
