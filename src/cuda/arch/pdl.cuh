/* Programmatic dependent launch (PDL), from compute capability 9.0 on. */
#pragma once

#include "cuda/arch/shared.cuh"

namespace tt {

/* Under PDL a launch may start while the one before it in the stream still runs. Every kernel calls
 * this before it touches memory that an earlier one might use, and lets the next one start. */
TT_DEVICE void pdl_wait_and_release() {
  TT_HOPPER_ASM("griddepcontrol.wait;" ::: "memory");
  TT_HOPPER_ASM("griddepcontrol.launch_dependents;");
}

TT_DEVICE void pdl_release() { TT_HOPPER_ASM("griddepcontrol.launch_dependents;"); }

TT_DEVICE void bulk_prefetch_to_l2([[maybe_unused]] const void *from, [[maybe_unused]] int bytes) {
  TT_HOPPER_ASM("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}

} // namespace tt
