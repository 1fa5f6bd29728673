#ifndef TT_CPU_RUNTIME_THREADS_H
#define TT_CPU_RUNTIME_THREADS_H

#include "plan/cpu/tiling.h"

/* Calls `task` on ranges that cover 0 to `count`, on as many threads as `elements` of work repay.
 */
void tt_parallel(const trimtab_context *context, int64_t count, int64_t elements, trimtab_task task,
                 void *state);

/* How far one thread has come in a job with work stealing. */
typedef struct tt_thief tt_thief;
typedef void tt_stealing_task(tt_thief *thief, void *state);

/* The same, for items that never wait for each other. Each `task` takes ranges until there are
 * none: those of its own range, from the end if `backwards`, and then what its neighbours have
 * left.
 */
void tt_parallel_stealing(const trimtab_context *context, int64_t count, int64_t elements,
                          bool backwards, tt_stealing_task *task, void *state);

/* Empty if nothing is left. */
tt_range tt_next_range(tt_thief *thief);

#endif
