/* What the choice of a direct launch rests on. */
#ifndef TT_PLAN_GPU_REGISTER_H
#define TT_PLAN_GPU_REGISTER_H

#include "plan/gpu/plan.h"

/* What follows from a choice. */
typedef struct tt_direct_launch {
  int crew_cells, crew_threads, steps, threads, cluster;
  int64_t blocks;
} tt_direct_launch;

double tt_gpu_direct_time(const tt_gpu *gpu, const tt_job *job, const tt_gpu_choice *choice,
                          const tt_direct_launch *launch);

/* That of the methods that move chunks, on the same scale. */
double tt_gpu_time_to_beat(const tt_job *job);

/* Whether some of its chunks would be cut short, and others misaligned. */
bool tt_gpu_is_ragged(const tt_job *job);

/* Whether a direct plan of rows or columns would be. */
bool tt_gpu_is_regular(const tt_job *job);

bool tt_gpu_choose_direct_lines(const tt_gpu *gpu, const tt_job *job, tt_gpu_choice *choice);

bool tt_gpu_sums_are_totals(const tt_job *job);

/* Whether the usual totals take a further launch, to add up their parts. */
bool tt_gpu_direct_collects(const tt_job *job, int64_t parts);

/* Team::merge's mailboxes, for all of a block's crews. */
int tt_gpu_take_mailboxes(tt_gpu_plan *plan, int words, int64_t blocks);

#endif
