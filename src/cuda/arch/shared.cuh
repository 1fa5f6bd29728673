/* Shared memory, and barriers within a block. */
#pragma once

#include "cuda/arch/storage.cuh"

/* Older cards never get a plan that has clusters, and their launches never overlap. */
#if __CUDA_ARCH__ >= 900
#define TT_HOPPER_ASM(...) asm volatile(__VA_ARGS__)
#else
#define TT_HOPPER_ASM(...)
#endif

namespace tt {

TT_DEVICE char *shared_memory() {
  extern __shared__ Vector shared_vectors[];
  return reinterpret_cast<char *>(shared_vectors);
}

template <class T> TT_DEVICE T *shared_at(int offset) {
  return reinterpret_cast<T *>(shared_memory() + offset);
}

TT_DEVICE unsigned shared_address(const void *pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

TT_DEVICE void named_barrier(int name, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

} // namespace tt
