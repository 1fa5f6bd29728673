/* The storage types: the only place where anything but the compute type is seen. */
#pragma once

#include "plan/gpu/plan.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <type_traits>

#define TT_DEVICE __device__ __forceinline__

namespace tt {

using Vector = uint4;

template <trimtab_dtype> struct Storage;

template <class T, class Real = T> struct WideStorage {
  using type = T;
  using real = Real;
  static TT_DEVICE void unpack(Vector vector, real *values) {
    memcpy(values, &vector, sizeof vector);
  }
  static TT_DEVICE Vector pack(const real *values) {
    Vector vector;
    memcpy(&vector, values, sizeof vector);
    return vector;
  }
};

template <> struct Storage<TRIMTAB_FLOAT32> : WideStorage<float> {};
template <> struct Storage<TRIMTAB_FLOAT64> : WideStorage<double> {};
template <> struct Storage<TRIMTAB_INT64> : WideStorage<int64_t, uint64_t> {};

template <> struct Storage<TRIMTAB_INT32> {
  using type = int32_t;
  using real = uint64_t;
  static TT_DEVICE void unpack(Vector vector, real *values) {
    const unsigned words[] = {vector.x, vector.y, vector.z, vector.w};
#pragma unroll
    for (int i = 0; i < 4; i++) {
      values[i] = static_cast<type>(words[i]);
    }
  }
  static TT_DEVICE Vector pack(const real *v) { return make_uint4(v[0], v[1], v[2], v[3]); }
};

template <> struct Storage<TRIMTAB_INT8> {
  using type = int8_t;
  using real = float;
  /* Puts each byte in the lowest bits of 2^23. A conversion would take the exponential's unit. */
  static TT_DEVICE void unpack(Vector vector, real *values) {
    const unsigned words[] = {vector.x, vector.y, vector.z, vector.w};
#pragma unroll
    for (int i = 0; i < 16; i++) {
      const unsigned bits = __byte_perm(words[i / 4] ^ 0x80808080U, 0x4b000000U, 0x7440 + i % 4);
      values[i] = __uint_as_float(bits) - (0x1p23F + 128);
    }
  }
  static TT_DEVICE Vector pack(const real *v) {
    return {pack_word(v), pack_word(v + 4), pack_word(v + 8), pack_word(v + 12)};
  }
  static TT_DEVICE unsigned pack_word(const real *v) {
    unsigned word = 0;
#pragma unroll
    for (int i = 3; i > 0; i -= 2) {
      asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;"
          : "+r"(word)
          : "r"(__float2int_rn(v[i])), "r"(__float2int_rn(v[i - 1])));
    }
    return word;
  }
};

/* Converts two values at a time, as the hardware does. */
template <class T, class Pairs> struct NarrowStorage {
  using type = T;
  using real = float;
  static TT_DEVICE void unpack(Vector vector, real *values) {
    const unsigned words[] = {vector.x, vector.y, vector.z, vector.w};
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const float2 pair = Pairs::widen(words[i]);
      values[2 * i] = pair.x;
      values[2 * i + 1] = pair.y;
    }
  }
  static TT_DEVICE Vector pack(const real *v) {
    return {Pairs::narrow(v[0], v[1]), Pairs::narrow(v[2], v[3]), Pairs::narrow(v[4], v[5]),
            Pairs::narrow(v[6], v[7])};
  }
};

template <class To, class From> TT_DEVICE To bits_as(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void *>(&to), &from, sizeof to);
  return to;
}

struct HalfPairs {
  static TT_DEVICE float2 widen(unsigned word) { return __half22float2(bits_as<__half2>(word)); }
  static TT_DEVICE unsigned narrow(float a, float b) {
    return bits_as<unsigned>(__floats2half2_rn(a, b));
  }
};

struct BfloatPairs {
  static TT_DEVICE float2 widen(unsigned word) {
    return {__uint_as_float(word << 16), __uint_as_float(word & 0xffff0000U)};
  }
  static TT_DEVICE unsigned narrow(float a, float b) {
    return bits_as<unsigned>(__floats2bfloat162_rn(a, b));
  }
};

template <> struct Storage<TRIMTAB_FLOAT16> : NarrowStorage<__half, HalfPairs> {};
template <> struct Storage<TRIMTAB_BFLOAT16> : NarrowStorage<__nv_bfloat16, BfloatPairs> {};

/* Calls `use` with `data` as a pointer to its run-time type, which is of the same sort as `real`.
 */
template <class real, class Use>
TT_DEVICE void with_type(trimtab_dtype dtype, void *data, Use use) {
  if constexpr (std::is_integral_v<real>) {
    dtype == TRIMTAB_INT32 ? use(static_cast<int32_t *>(data)) : use(static_cast<int64_t *>(data));
  } else if (dtype == TRIMTAB_FLOAT32) {
    use(static_cast<float *>(data));
  } else if (dtype == TRIMTAB_BFLOAT16) {
    use(static_cast<__nv_bfloat16 *>(data));
  } else if (dtype == TRIMTAB_FLOAT16) {
    use(static_cast<__half *>(data));
  } else {
    use(static_cast<double *>(data));
  }
}

template <class real> TT_DEVICE real number_as(tt_number number) {
  return std::is_integral_v<real> ? static_cast<real>(number.whole)
                                  : static_cast<real>(number.fraction);
}

TT_DEVICE void prefetch_near(const void *address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

/* Of a float type, with no branch. */
TT_DEVICE int float_bytes(trimtab_dtype dtype) {
  static_assert(TRIMTAB_FLOAT32 == 0 && TRIMTAB_FLOAT64 == 1);
  return dtype > TRIMTAB_FLOAT64 ? 2 : 4 << dtype;
}

/* An element of an array of floats, not yet converted, so that several can be in flight at once.
 * Each load has a register of its own: even one that is skipped waits for the last to write it. */
struct Bits {
  unsigned half, low, high;
};

TT_DEVICE Bits load_bits(const tt_array &array, int64_t outer, int64_t index) {
  const int64_t at = outer * array.outer_stride + index * array.stride;
  const int bytes = array.data ? float_bytes(array.dtype) : 0;
  Bits bits = {};
  asm volatile("{ .reg .pred two, four, eight; setp.eq.s32 two, %4, 2; setp.ge.s32 four, %4, 4; "
               "setp.eq.s32 eight, %4, 8;"
               "@two ld.global.u16 %0, [%3]; @four ld.global.u32 %1, [%3];"
               "@eight ld.global.u32 %2, [%3 + 4]; }"
               : "+r"(bits.half), "+r"(bits.low), "+r"(bits.high)
               : "l"(static_cast<const char *>(array.data) + at * bytes), "r"(bytes)
               : "memory");
  return bits;
}

template <class real> TT_DEVICE real value_of(const tt_array &array, Bits bits) {
  const float narrow = array.dtype == TRIMTAB_FLOAT16 ? HalfPairs::widen(bits.half).x
                                                      : __uint_as_float(bits.half << 16 | bits.low);
  const double wide = array.data ? __hiloint2double(bits.high, bits.low) : array.absent.fraction;
  return array.data && array.dtype != TRIMTAB_FLOAT64 ? narrow : static_cast<real>(wide);
}

template <class real>
__device__ __noinline__ void blend(void *data, trimtab_dtype dtype, int64_t at, real value,
                                   real keep) {
  with_type<real>(dtype, data, [&](auto *typed) {
    typed[at] = keep != 0 ? value + keep * static_cast<real>(typed[at]) : value;
  });
}

template <class real>
TT_DEVICE void store(const tt_output_array &out, int64_t outer, int64_t index, real value) {
  if (!out.to.data) {
    return;
  }
  const int64_t at = outer * out.to.outer_stride + index * out.to.stride;
  if constexpr (std::is_integral_v<real>) {
    with_type<real>(out.to.dtype, out.to.data, [&](auto *data) { data[at] = value; });
  } else {
    const real scaled = value * static_cast<real>(out.scale), keep = static_cast<real>(out.keep);
    if (out.to.dtype == (sizeof(real) == 4 ? TRIMTAB_FLOAT32 : TRIMTAB_FLOAT64) && keep == 0) {
      static_cast<real *>(out.to.data)[at] = scaled;
    } else {
      blend(out.to.data, out.to.dtype, at, scaled, keep);
    }
  }
}

} // namespace tt
