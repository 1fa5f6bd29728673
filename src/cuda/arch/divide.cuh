/* The arithmetic of indices: division by a number that the plan knows, and wide products. */
#pragma once

#include "cuda/arch/storage.cuh"

namespace tt {

/* Leaves the quotient in `n`, and returns the remainder. */
TT_DEVICE int64_t divide(int64_t &n, const tt_divisor &divisor) {
  const auto quotient = static_cast<int64_t>(__umul64hi(n, divisor.magic));
  const int64_t rest = n - quotient * divisor.value;
  n = quotient + (rest >= divisor.value);
  return rest >= divisor.value ? rest - divisor.value : rest;
}

/* For `n` below 2^31. */
TT_DEVICE int quotient(int n, const tt_small_divisor &divisor) {
  return static_cast<int>(__umulhi(2 * static_cast<unsigned>(n), divisor.magic) >> divisor.shift);
}

TT_DEVICE int divide(int &n, const tt_small_divisor &divisor) {
  const int whole = n;
  n = quotient(n, divisor);
  return whole - n * divisor.value;
}

/* One instruction, which the compiler does not find once it has hoisted the widening. */
TT_DEVICE int64_t wide_product_plus(int a, int b, int64_t c) {
  asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(c) : "r"(a), "r"(b));
  return c;
}

/* Hide a value's origin, so that the compiler keeps it in a register and derives nothing anew. */
template <class T> TT_DEVICE void make_opaque(T *&pointer) { asm volatile("" : "+l"(pointer)); }
TT_DEVICE void make_opaque(int &value) { asm volatile("" : "+r"(value)); }
TT_DEVICE void make_opaque_to_ptxas(unsigned &value) {
  asm volatile("shfl.sync.idx.b32 %0, %0, %1, 31, -1;" : "+r"(value) : "r"(threadIdx.x));
}

} // namespace tt
