/* A launch that starts early may not load its operands, since the one before it may still write
 * them. But it may ask L2 for them, where every write lands too. */
#pragma once

#include "cuda/work.cuh"

namespace tt {

TT_DEVICE void take_head_start([[maybe_unused]] const Work &work) {
#if __CUDA_ARCH__ >= 900
  const tt_head_start &head = work.head_start;
  if (blockIdx.x < head.blocks && threadIdx.x < head.count) {
    const tt_wanted &wanted = head.wanted[threadIdx.x];
    const int bytes = min(wanted.slice, wanted.bytes - static_cast<int>(blockIdx.x) * wanted.slice);
    if (bytes > 0) {
      asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;"
                   :
                   : "l"(wanted.data + blockIdx.x * wanted.pitch), "r"(bytes));
    }
  }
  __syncwarp();
#endif
}

} // namespace tt
