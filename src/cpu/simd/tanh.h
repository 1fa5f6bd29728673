/* tanh(x) = e / (e + 2), with e = exp(2x) - 1 taken so that nothing cancels near 0. */
#ifndef TT_CPU_SIMD_TANH_H
#define TT_CPU_SIMD_TANH_H

#include "cpu/simd/exp.h"

/* Within 3 ulp, and never outside -1 to 1. */
INLINE lane lane_tanh(lane x) {
  const lane saturated = lane_of(20), twice = (real)2 * lane_min(saturated, lane_abs(x));
  /* As in lane_exp, e + 1 = 2^n * exp(r). */
  const real shifter = (real)(3LL << (FRACTION_BITS - 1)) + EXPONENT_BIAS;
  const lane shifted = twice * (1 / (LN2_HIGH + LN2_LOW)) + shifter, n = shifted - shifter;
  const lane r = twice - n * LN2_HIGH - n * LN2_LOW;
  const lane power = (lane)((lane_bits)shifted << FRACTION_BITS);
  lane tail = lane_of(EXP_TERMS[0]);
  EACH(i, (int)(sizeof EXP_TERMS / sizeof(real)) - 3) { tail = tail * r + EXP_TERMS[i + 1]; }
  const lane e = power * (r * r * tail + r) + (power - (real)1);
  /* Rounding e + 2 would cost an ulp near 1. The remainder of the division wins it back. */
  const lane inverse = (real)1 / (e + (real)2), rough = e * inverse;
  return with_sign_of(x, rough + inverse * (((real)1 - rough) * e - (real)2 * rough));
}

#endif
