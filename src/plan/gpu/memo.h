/* A search takes as long as a launch, and a model makes the same few in every step. */
#ifndef TT_PLAN_GPU_MEMO_H
#define TT_PLAN_GPU_MEMO_H

#include "plan/gpu/plan.h"

/* It may look at a job's form and sizes, and at which operands it has, but not at their strides. */
typedef tt_gpu_choice tt_search(const tt_gpu *gpu, const tt_job *job, int repeat);

/* What `search` gives, or gave this thread for a job like this one. */
tt_gpu_choice tt_gpu_memoised(tt_search *search, const tt_gpu *gpu, const tt_job *job, int repeat);

#endif
