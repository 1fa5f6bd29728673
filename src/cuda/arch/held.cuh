/* Single elements, in the registers of a register-resident launch. */
#pragma once

#include "cuda/arch/storage.cuh"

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

#define TT_IF_WANTED(instruction, ...)                                                             \
  asm volatile("{ .reg .pred wanted; setp.ne.u32 wanted, %2, 0; @wanted " instruction              \
               "; }" __VA_ARGS__)

/* Leaves `bits` alone if it is not wanted. Nothing here waits for the value. */
template <int BYTES, class Bits>
TT_DEVICE void load_if(unsigned is_wanted, const char *from, Bits &bits) {
  if constexpr (BYTES == 8) {
    TT_IF_WANTED("ld.global.u64 %0, [%1]", : "+l"(bits) : "l"(from), "r"(is_wanted));
  } else {
    TT_IF_WANTED("ld.global.u%3 %0, [%1]",
                 : "+r"(bits)
                 : "l"(from), "r"(is_wanted), "n"(8 * BYTES));
  }
}

template <class T> TT_DEVICE void store_if(unsigned is_wanted, char *to, T value) {
  if constexpr (sizeof(T) == 8) {
    TT_IF_WANTED("st.global.f64 [%0], %1", ::"l"(to), "d"(value), "r"(is_wanted));
  } else if constexpr (sizeof(T) == 4) {
    TT_IF_WANTED("st.global.f32 [%0], %1", ::"l"(to), "f"(value), "r"(is_wanted));
  } else {
    TT_IF_WANTED("st.global.u16 [%0], %1", ::"l"(to), "h"(bits_as<uint16_t>(value)),
                 "r"(is_wanted));
  }
}

#undef TT_IF_WANTED

} // namespace tt
