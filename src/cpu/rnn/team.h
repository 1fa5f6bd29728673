/* Threads for the GRU. Work is cut into a power of two of shares, which divides evenly among the
 * usual numbers of threads. */
#ifndef TT_CPU_RNN_TEAM_H
#define TT_CPU_RNN_TEAM_H

#include "trimtab.h"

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
