/* Accesses through which the blocks of a grid hand over data, by way of L2. */
#pragma once

#include "cuda/arch/storage.cuh"

namespace tt {

TT_DEVICE void increment_with_release(void *counter) {
  asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(counter) : "memory");
}

TT_DEVICE unsigned load_with_acquire(const void *counter) {
  unsigned count;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(count) : "l"(counter) : "memory");
  return count;
}

TT_DEVICE void store_relaxed(char *to, unsigned word) {
  asm volatile("st.relaxed.gpu.global.b32 [%0], %1;" ::"l"(to), "r"(word));
}

TT_DEVICE void store_relaxed(char *to, unsigned low, unsigned high) {
  asm volatile("st.relaxed.gpu.global.b64 [%0], %1;" ::"l"(to),
               "l"(bits_as<uint64_t>(uint2{low, high})));
}

/* No more than ATOMIC_BYTES are loaded at once. */
template <int ATOMIC_BYTES>
TT_DEVICE void load_relaxed(Vector &piece, const char *from, int is_wanted) {
#define TT_POLL(load)                                                                              \
  asm volatile("{ .reg .pred wanted; .reg .b64 a, b; setp.ne.s32 wanted, %5, 0;" load "}"          \
               : "+r"(piece.x), "+r"(piece.y), "+r"(piece.z), "+r"(piece.w)                        \
               : "l"(from), "r"(is_wanted))
  if constexpr (ATOMIC_BYTES == 4) {
    TT_POLL("@wanted ld.relaxed.gpu.global.v4.b32 {%0, %1, %2, %3}, [%4];");
  } else {
    TT_POLL("mov.b64 a, {%0, %1}; mov.b64 b, {%2, %3};"
            "@wanted ld.relaxed.gpu.global.v2.b64 {a, b}, [%4];"
            "mov.b64 {%0, %1}, a; mov.b64 {%2, %3}, b;");
  }
#undef TT_POLL
}

} // namespace tt
