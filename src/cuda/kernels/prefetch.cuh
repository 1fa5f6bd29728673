/* A launch that starts early, under programmatic dependent launch, may not load its operands, since
 * the one before it may still write them. But it may ask L2 for them, where every write lands too.
 */
#pragma once

#include "cuda/arch/pdl.cuh"
#include "cuda/kernels/work.cuh"

namespace tt {

TT_DEVICE void prefetch_operands_to_l2([[maybe_unused]] const Work &work) {
#if __CUDA_ARCH__ >= 900
  const tt_prefetch &prefetch = work.prefetch;
  if (blockIdx.x < prefetch.blocks && threadIdx.x < prefetch.count) {
    const tt_wanted &wanted = prefetch.wanted[threadIdx.x];
    const int bytes = min(wanted.slice, wanted.bytes - static_cast<int>(blockIdx.x) * wanted.slice);
    if (bytes > 0) {
      bulk_prefetch_to_l2(wanted.data + blockIdx.x * wanted.pitch, bytes);
    }
  }
  __syncwarp();
#endif
}

} // namespace tt
