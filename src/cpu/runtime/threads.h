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

/* ---- For recurrent layers. Work is cut into a power of two of shares, which divides evenly among
 * the usual numbers of threads. ---- */

enum { TT_MOST_SHARES = 64 };

/* As many as work of about that many cycles repays, from 1 up to `most`. */
int tt_share_count(double cycles, int64_t most);

/* Calls `task` on ranges of shares. */
void tt_run_shares(const trimtab_context *context, int shares, trimtab_task task, void *state);

typedef void tt_round_task(int64_t round, int64_t begin, int64_t end, void *state);

/* The same for each round in turn, within one parallel call. Every share of a round ends before any
 * of the next begins, and a share stays on one thread for as long as that thread keeps up. */
void tt_run_rounds(const trimtab_context *context, int shares, int64_t rounds, tt_round_task *task,
                   void *state);

#endif
