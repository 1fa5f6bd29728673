/* The launches between the halves of a norm that several processes share. */
#pragma once

#include "cuda/kernels/work.cuh"
#include "plan/share.h"

namespace tt {

trimtab_status launch_merge(const trimtab_context *context, const tt_merge *merge);

/* Stands in for a split job's finalize launch. After the reduce launch it turns the partial states
 * into the half's sums, and before the apply launch it turns those into coefficients. */
trimtab_status launch_handover(const trimtab_context *context, const Work &work,
                               const tt_half &half);

} // namespace tt
