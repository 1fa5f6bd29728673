/* What the choice of a register-resident launch rests on. */
#ifndef TT_PLAN_GPU_REGISTER_H
#define TT_PLAN_GPU_REGISTER_H

#include "plan/gpu/plan.h"

/* What follows from a choice. */
typedef struct tt_register_launch {
  int reducer_channels, reducer_threads, steps, threads, cluster;
  int64_t blocks;
} tt_register_launch;

tt_register_terms tt_gpu_register_terms(const tt_gpu *gpu, const tt_job *job,
                                        const tt_gpu_choice *choice,
                                        const tt_register_launch *launch);
tt_vector_terms tt_gpu_vector_terms(const tt_gpu *gpu, const tt_job *job);

/* Whether some of its vectors would be cut short, and others misaligned. */
bool tt_gpu_is_ragged(const tt_job *job);

/* Whether a register-resident plan of an inner or outer reduction would be. */
bool tt_gpu_is_regular(const tt_job *job);

bool tt_gpu_choose_register_rows(const tt_gpu *gpu, const tt_job *job, tt_gpu_choice *choice);

/* The dparams that the job finds among its sums. */
unsigned tt_gpu_summed_dparams(const tt_job *job);

/* Whether the usual parameter gradients take a further launch, to add up their parts. */
bool tt_gpu_register_collects(const tt_job *job, int64_t parts);

/* Reducer::merge's partials buffers, for all of a block's reducers. */
int tt_gpu_take_partials(tt_gpu_plan *plan, int words, int64_t blocks);

#endif
