/* What formula/signature.h asks of whoever includes a family's header. A lane is one number. */
#pragma once

#include "cuda/arch/storage.cuh"

#define TT_FORMULA static TT_DEVICE

namespace tt {

template <class lane> TT_DEVICE lane lane_if_equal(lane a, lane b, lane yes, lane no) {
  return a == b ? yes : no;
}

template <class lane> TT_DEVICE lane lane_if_greater(lane a, lane b, lane yes, lane no) {
  using Signed = std::conditional_t<std::is_integral_v<lane>, int64_t, lane>;
  return static_cast<Signed>(a) > static_cast<Signed>(b) ? yes : no;
}

template <class lane> TT_DEVICE lane lane_round(trimtab_dtype dtype, lane a) {
  if constexpr (std::is_same_v<lane, float>) {
    return dtype == TRIMTAB_FLOAT16    ? HalfPairs::widen(HalfPairs::narrow(0, a)).y
           : dtype == TRIMTAB_BFLOAT16 ? BfloatPairs::widen(BfloatPairs::narrow(0, a)).y
                                       : a;
  } else {
    return a;
  }
}

/* ---- Floats ---- */

template <class lane> TT_DEVICE lane lowest() { return -INFINITY; }
template <class lane> TT_DEVICE lane lane_max(lane a, lane b) { return fmax(a, b); }
template <class lane> TT_DEVICE lane lane_abs(lane a) { return fabs(a); }
template <class lane> TT_DEVICE lane lane_divide(lane a, lane b) { return a / b; }
template <class lane> TT_DEVICE lane lane_truncate(lane a) { return trunc(a); }
template <class lane> TT_DEVICE lane lane_fma(lane a, lane b, lane c) { return fma(a, b, c); }
/* Left to itself, nvcc contracts a product in some variants of a kernel and not in others. */
template <class lane> TT_DEVICE lane lane_madd(lane a, lane b, lane c) { return fma(a, b, c); }
template <class lane> TT_DEVICE lane lane_sqrt(lane a) { return sqrt(a); }

template <class lane> TT_DEVICE bool lane_surely_between(lane a, lane low, lane high) {
  return a > low && a < high;
}

TT_DEVICE float lane_rsqrt(float a) { return __frsqrt_rn(a); }
TT_DEVICE double lane_rsqrt(double a) { return rsqrt(a); }
TT_DEVICE double lane_reciprocal(double a) { return 1 / a; }
TT_DEVICE double lane_exp(double a) { return exp(a); }
TT_DEVICE double lane_greatest(double a, double b) { return a > b || isnan(a) ? a : b; }

TT_DEVICE float lane_greatest(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

TT_DEVICE float lane_reciprocal(float a) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(a));
  return a;
}

TT_DEVICE float lane_exp(float a) {
  a *= 1.44269504F;
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(a));
  return a;
}

/* Near 0, where the exponential would cancel, it is a minimax fit. */
TT_DEVICE float lane_tanh(float a) {
  const float s = a * a;
  const float series = fmaf(
      fmaf(fmaf(fmaf(0.0156126264F, s, -0.0522118025F), s, 0.133131161F), s, -0.333325982F) * s, a,
      a);
  const float far = fmaf(-2.0F, lane_reciprocal(1 + lane_exp(2 * fabsf(a))), 1);
  return fabsf(a) < 0.6F ? series : copysignf(far, a);
}

TT_DEVICE double lane_tanh(double a) { return tanh(a); }

/* ---- Integers ---- */

template <> TT_DEVICE uint64_t lowest() { return uint64_t{1} << 63; }
TT_DEVICE uint64_t lane_greatest(uint64_t a, uint64_t b) { return lane_if_greater(a, b, a, b); }
TT_DEVICE uint64_t lane_abs(uint64_t a) { return lane_greatest(a, -a); }
TT_DEVICE uint64_t lane_truncate(uint64_t a) { return a; }
TT_DEVICE uint64_t lane_fma(uint64_t a, uint64_t b, uint64_t c) { return a * b + c; }

/* Of the sizes, which also makes the compiler's short path serve negative 32-bit values. */
TT_DEVICE uint64_t lane_divide(uint64_t a, uint64_t b) {
  const uint64_t size = b == 0 ? 0 : lane_abs(a) / lane_abs(b);
  return (a ^ b) >> 63 ? -size : size;
}

} // namespace tt
