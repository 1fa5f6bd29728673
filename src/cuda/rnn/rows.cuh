/* The small kernels that rearrange memory for the scans. */
#pragma once

#include "cuda/runtime/launch.cuh"
#include "plan/scan.h"

namespace tt {

/* In the order of cuda/rnn/sums.cuh, and padded with zeros. */
size_t packed_weight_bytes(const tt_gate_matrices *matrices);
trimtab_status pack_weights(const trimtab_context *context, const tt_gate_matrices *matrices,
                            void *packed);

trimtab_status copy_live_rows(const trimtab_context *context, const tt_live_copy *copy);

} // namespace tt
