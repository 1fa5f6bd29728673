/* Single elements, in the registers of a direct launch. */
#pragma once

#include "cuda/storage.cuh"

namespace tt {

template <class T>
using PairsOf = std::conditional_t<std::is_same_v<T, __half>, HalfPairs, BfloatPairs>;

/* An element in a register, as it was stored, so that no load waits for another's conversion. */
template <class T> struct Held {
  std::conditional_t<sizeof(T) == 2, unsigned, float> bits;

  /* As half of a pair, since a lone conversion would take the exponential's unit. */
  static TT_DEVICE Held of(float value) {
    if constexpr (sizeof(T) == 2) {
      return {PairsOf<T>::narrow(value, 0)};
    } else {
      return {value};
    }
  }

  TT_DEVICE float value() const {
    if constexpr (sizeof(T) == 2) {
      return PairsOf<T>::widen(bits).x;
    } else {
      return bits;
    }
  }

  /* Under predicates: after a branch, the compiler moves what was loaded, and so waits for it. */
#define TT_IF_WANTED(access) "{ .reg .pred wanted; setp.ne.s32 wanted, %2, 0; @wanted " access "; }"
  TT_DEVICE void load(const T *from, int is_wanted) {
    if constexpr (sizeof(T) == 2) {
      asm volatile(TT_IF_WANTED("ld.global.u16 %0, [%1]") : "+r"(bits) : "l"(from), "r"(is_wanted));
    } else {
      asm volatile(TT_IF_WANTED("ld.global.f32 %0, [%1]") : "+f"(bits) : "l"(from), "r"(is_wanted));
    }
  }

  TT_DEVICE void store(T *to, int is_wanted) const {
    if constexpr (sizeof(T) == 2) {
      asm volatile(TT_IF_WANTED("st.global.u16 [%0], %1")::"l"(to), "r"(bits), "r"(is_wanted));
    } else {
      asm volatile(TT_IF_WANTED("st.global.f32 [%0], %1")::"l"(to), "f"(bits), "r"(is_wanted));
    }
  }

  /* As a whole word. */
  TT_DEVICE void store_shared(unsigned address, int is_wanted) const {
    asm volatile(TT_IF_WANTED("st.shared.b32 [%0], %1")::"r"(address), "r"(bits_as<unsigned>(bits)),
                 "r"(is_wanted)
                 : "memory");
  }
#undef TT_IF_WANTED
};

} // namespace tt
