/* Moves one vector: from memory into a slot of shared memory, or from registers to memory. */
#pragma once

#include "cuda/arch/storage.cuh"

namespace tt {

TT_DEVICE void cp_async_commit(int is_wanted = 1) {
  asm volatile(
      "{ .reg .pred wanted; setp.ne.s32 wanted, %0, 0; @wanted cp.async.commit_group; }" ::"r"(
          is_wanted)
      : "memory");
}

TT_DEVICE Vector read_slot(unsigned slot) {
  Vector vector;
  asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(vector.x), "=r"(vector.y), "=r"(vector.z), "=r"(vector.w)
               : "r"(slot));
  return vector;
}

/* Waits until at most PENDING of the committed groups are still in flight. */
template <int PENDING> TT_DEVICE void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

/* A predicate, since each branch around a copy costs three more instructions. */
TT_DEVICE void cp_async_vector(unsigned slot, const void *from, int is_wanted = 1) {
  asm volatile("{ .reg .pred wanted; setp.ne.s32 wanted, %2, 0;"
               "@wanted cp.async.cg.shared.global [%0], [%1], 16; }" ::"r"(slot),
               "l"(from), "r"(is_wanted)
               : "memory");
}

/* Through L1, which then serves the other half of the 32 bytes that L2 sends at once. */
TT_DEVICE void fetch_half_sector(unsigned slot, const void *from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"(slot), "l"(from) : "memory");
}

/* Reads as 0 if it is not wanted. */
TT_DEVICE void cp_async_word(unsigned slot, const void *from, bool is_wanted) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(slot), "l"(from),
               "r"(is_wanted ? 4 : 0)
               : "memory");
}

/* For elements too small to be copied asynchronously. */
TT_DEVICE void fetch_halves(unsigned slot, const void *first, int stride, int count) {
  unsigned half[8];
#pragma unroll
  for (int i = 0; i < 8; i++) {
    half[i] = i < count ? static_cast<const unsigned short *>(first)[i * stride] : 0;
  }
  asm volatile("st.shared.v4.u32 [%0], {%1, %2, %3, %4};" ::"r"(slot), "r"(half[0] | half[1] << 16),
               "r"(half[2] | half[3] << 16), "r"(half[4] | half[5] << 16),
               "r"(half[6] | half[7] << 16)
               : "memory");
}

/* Bytes with a gap after the first `before`. This is rare, so it saves registers and not time. */
TT_DEVICE void fetch_bytes(unsigned slot, const int8_t *from, int count, int before, int64_t gap) {
#pragma unroll 1
  for (int i = 0; i < TT_VECTOR_BYTES; i++) {
    const int byte = i < count ? from[i < before ? i : i + gap] : 0;
    asm volatile("st.shared.u8 [%0], %1;" ::"r"(slot + i), "r"(byte) : "memory");
  }
}

template <class T> TT_DEVICE void fetch_splat(unsigned slot, const T *only) {
  if constexpr (sizeof(T) < 4) {
    fetch_halves(slot, only, 0, TT_VECTOR_BYTES);
  } else {
#pragma unroll
    for (int at = 0; at < TT_VECTOR_BYTES; at += 4) {
      cp_async_word(slot + at, reinterpret_cast<const char *>(only) + at % sizeof(T), true);
    }
  }
}

/* For a vector that may be misaligned or cut short. What is missing reads as 0. */
template <class T> TT_DEVICE void fetch_ragged(unsigned slot, const T *first, int count) {
  const char *from = reinterpret_cast<const char *>(first);
  const int bytes = min(count * static_cast<int>(sizeof(T)), TT_VECTOR_BYTES);
  const unsigned misalignment = static_cast<unsigned>(reinterpret_cast<uintptr_t>(from)) | bytes;
  if (misalignment % TT_VECTOR_BYTES == 0) {
    cp_async_vector(slot, from);
  } else if (sizeof(T) >= 4 || misalignment % 4 == 0) {
#pragma unroll
    for (int at = 0; at < TT_VECTOR_BYTES; at += 4) {
      cp_async_word(slot + at, at < bytes ? from + at : from, at < bytes);
    }
  } else {
    fetch_halves(slot, from, 1, count);
  }
}

/* The pieces in which a vector moves when it is not aligned. */
template <class T> using Piece = std::conditional_t<sizeof(T) == 8, uint2, unsigned>;

/* Fetches the pieces that hold the first `bytes` from an address that is aligned to one, and leaves
 * the rest of the slot as it was. A vector of 16-bit elements that starts in the middle of a word
 * spills into a fifth. Under an `if`, nvcc would find the address anew for each piece. */
template <class T>
TT_DEVICE void fetch_pieces(unsigned slot, unsigned spill, const char *from, int bytes) {
  constexpr int PIECE = sizeof(Piece<T>);
#pragma unroll
  for (int at = 0; at < TT_VECTOR_BYTES + (sizeof(T) == 2); at += PIECE) {
    asm volatile("{ .reg .pred wanted; setp.gt.s32 wanted, %2, %3;"
                 "@wanted cp.async.ca.shared.global [%0], [%1], %4; }" ::"r"(
                     at < TT_VECTOR_BYTES ? slot + at : spill),
                 "l"(from + at), "r"(bytes), "r"(at), "n"(PIECE)
                 : "memory");
  }
}

/* Adds the 16-bit element `at` bytes on, where the rest of its word may not be read. */
TT_DEVICE void fetch_last_half(unsigned slot, unsigned spill, const char *from, int at) {
  asm volatile("st.shared.u16 [%0], %1;" ::"r"(at < TT_VECTOR_BYTES ? slot + at : spill),
               "h"(*reinterpret_cast<const unsigned short *>(from + at))
               : "memory");
}

/* The vector that starts `misalignment` bytes into what fetch_pieces brought. */
TT_DEVICE Vector realign(Vector fetched, unsigned spill, int misalignment) {
  unsigned last;
  asm volatile("ld.shared.u32 %0, [%1];" : "=r"(last) : "r"(spill));
  const auto join = [&](unsigned low, unsigned high) {
    return __funnelshift_r(low, high, 8 * misalignment);
  };
  return {join(fetched.x, fetched.y), join(fetched.y, fetched.z), join(fetched.z, fetched.w),
          join(fetched.w, last)};
}

/* Stores a vector up to `end` bytes past an address that is aligned to a piece. One of halves
 * starts at `misalignment`, and is stored from `begin`. L2 takes as long over a store of 2 bytes as
 * over one of 4, so halves go in pairs wherever they can. */
template <class T>
TT_DEVICE void store_pieces(char *to, Vector vector, int misalignment, int begin, int end) {
  if constexpr (sizeof(T) == 2) {
    const unsigned words[] = {0, vector.x, vector.y, vector.z, vector.w, 0};
    if (begin == 2) {
      reinterpret_cast<unsigned short *>(to)[1] = static_cast<unsigned short>(vector.x);
    }
#pragma unroll
    for (int i = 0; i < 5; i++) {
      const unsigned word = __funnelshift_l(words[i], words[i + 1], 8 * misalignment);
      if (end == 4 * i + 2) {
        reinterpret_cast<unsigned short *>(to)[2 * i] = static_cast<unsigned short>(word);
      }
      if (i < 4 && begin <= 4 * i && 4 * i + 4 <= end) {
        reinterpret_cast<unsigned *>(to)[i] = word;
      }
    }
  } else {
    constexpr int PIECE = sizeof(Piece<T>);
    Piece<T> pieces[TT_VECTOR_BYTES / PIECE];
    memcpy(pieces, &vector, sizeof vector);
#pragma unroll
    for (int i = 0; i < TT_VECTOR_BYTES / PIECE; i++) {
      if (i == 0 || i * PIECE < end) {
        reinterpret_cast<Piece<T> *>(to)[i] = pieces[i];
      }
    }
  }
}

TT_DEVICE void store_whole(void *to, Vector vector, int is_wanted = 1) {
  asm volatile("{ .reg .pred wanted; setp.ne.s32 wanted, %5, 0;"
               "@wanted st.global.v4.u32 [%0], {%1, %2, %3, %4}; }" ::"l"(to),
               "r"(vector.x), "r"(vector.y), "r"(vector.z), "r"(vector.w), "r"(is_wanted));
}

TT_DEVICE void store_bytes(int8_t *to, Vector vector, int count, int before, int64_t gap) {
#pragma unroll 1
  for (int i = 0; i < count; i++) {
    const unsigned word = i < 4 ? vector.x : i < 8 ? vector.y : i < 12 ? vector.z : vector.w;
    to[i < before ? i : i + gap] = static_cast<int8_t>(word >> (i % 4 * 8));
  }
}

/* Straight into registers. It reads as 0 if it is not wanted. */
TT_DEVICE Vector load_whole(const void *from, int is_wanted) {
  Vector vector = {};
  asm volatile("{ .reg .pred wanted; setp.ne.s32 wanted, %5, 0;"
               "@wanted ld.global.v4.u32 {%0, %1, %2, %3}, [%4]; }"
               : "+r"(vector.x), "+r"(vector.y), "+r"(vector.z), "+r"(vector.w)
               : "l"(from), "r"(is_wanted));
  return vector;
}

/* So does what is missing here. */
template <class T> TT_DEVICE Vector load_ragged(const T *from, int count, bool is_splat) {
  T elements[TT_VECTOR_BYTES / sizeof(T)];
  if (is_splat) {
#pragma unroll
    for (T &each : elements) {
      each = *from;
    }
  } else {
#pragma unroll
    for (int i = 0; i < TT_VECTOR_BYTES / static_cast<int>(sizeof(T)); i++) {
      elements[i] = i < count ? from[i] : T{};
    }
  }
  Vector vector;
  memcpy(&vector, elements, sizeof vector);
  return vector;
}

/* Stores whether each value is other than 0; all at once if they are whole and aligned. */
template <class real, int V>
TT_DEVICE void store_flags(bool *to, const real (&values)[V], int count, bool is_whole) {
  struct alignas(V) Flags {
    bool flag[V];
  } flags;
#pragma unroll
  for (int e = 0; e < V; e++) {
    flags.flag[e] = values[e] != 0;
  }
  if (is_whole) {
    *reinterpret_cast<Flags *>(to) = flags;
    return;
  }
#pragma unroll
  for (int e = 0; e < V; e++) {
    if (e < count) {
      to[e] = flags.flag[e];
    }
  }
}

template <class T> TT_DEVICE void store_ragged(T *to, Vector vector, int count) {
  const int bytes = min(count * static_cast<int>(sizeof(T)), TT_VECTOR_BYTES);
  const auto address = static_cast<unsigned>(reinterpret_cast<uintptr_t>(to));
  const int misalignment = sizeof(T) == 2 ? static_cast<int>(address & 2) : 0;
  if ((address | bytes) % TT_VECTOR_BYTES == 0) {
    store_whole(to, vector);
  } else {
    store_pieces<T>(reinterpret_cast<char *>(to) - misalignment, vector, misalignment, misalignment,
                    misalignment + bytes);
  }
}

/* A narrow operand of a float32 job has the four elements of a vector in the first half of one. */
TT_DEVICE void cp_async_narrow(unsigned slot, const void *from, int is_wanted) {
  asm volatile("{ .reg .pred wanted; setp.ne.s32 wanted, %2, 0;"
               "@wanted cp.async.ca.shared.global [%0], [%1], 8; }" ::"r"(slot),
               "l"(from), "r"(is_wanted)
               : "memory");
}

TT_DEVICE void load_narrow(Vector &vector, const void *from, int is_wanted) {
  asm volatile("{ .reg .pred wanted; setp.ne.s32 wanted, %3, 0;"
               "@wanted ld.global.v2.u32 {%0, %1}, [%2]; }"
               : "+r"(vector.x), "+r"(vector.y)
               : "l"(from), "r"(is_wanted));
}

TT_DEVICE void store_narrow(void *to, Vector vector, int is_wanted) {
  asm volatile("{ .reg .pred wanted; setp.ne.s32 wanted, %3, 0;"
               "@wanted st.global.v2.u32 [%0], {%1, %2}; }" ::"l"(to),
               "r"(vector.x), "r"(vector.y), "r"(is_wanted));
}

template <class Pairs> TT_DEVICE Vector widened(Vector narrow) {
  const float2 low = Pairs::widen(narrow.x), high = Pairs::widen(narrow.y);
  return bits_as<Vector>(make_float4(low.x, low.y, high.x, high.y));
}

TT_DEVICE Vector widened(trimtab_dtype dtype, Vector narrow) {
  return dtype == TRIMTAB_BFLOAT16 ? widened<BfloatPairs>(narrow) : widened<HalfPairs>(narrow);
}

template <class Pairs> TT_DEVICE Vector narrowed(float4 wide) {
  return {Pairs::narrow(wide.x, wide.y), Pairs::narrow(wide.z, wide.w), 0, 0};
}

TT_DEVICE Vector narrowed(trimtab_dtype dtype, Vector wide) {
  return dtype == TRIMTAB_BFLOAT16 ? narrowed<BfloatPairs>(bits_as<float4>(wide))
                                   : narrowed<HalfPairs>(bits_as<float4>(wide));
}

/* With nothing wanted it reads no memory, and fills the slot with zeros. */
TT_DEVICE void cp_async_or_clear(unsigned slot, const void *from, bool is_wanted) {
  asm volatile("{ .reg .pred clear; setp.eq.s32 clear, %2, 0;"
               "cp.async.cg.shared.global [%0], [%1], 16, clear; }" ::"r"(slot),
               "l"(from), "r"(int{is_wanted})
               : "memory");
}

} // namespace tt
