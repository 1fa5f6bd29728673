/* exp(x) = 2^n * exp(r), with n the integer nearest x / ln 2, so that |r| <= ln 2 / 2. */
#ifndef TT_CPU_SIMD_EXP_H
#define TT_CPU_SIMD_EXP_H

#include "cpu/simd/lane.h"

/* LN2_HIGH is short, so that n times it is exact. The terms are those of exp(r), highest first. */
#if TT_REAL_BITS == 64
enum { FRACTION_BITS = 52, EXPONENT_BIAS = 1023 };
static const real LN2_HIGH = 0x1.62e42ffp-1, LN2_LOW = -0x1.718432a1b0e26p-35;
static const real EXP_TERMS[] = {/* Taylor's: relative error 6e-18 */
                                 1. / 6227020800, 1. / 479001600, 1. / 39916800, 1. / 3628800,
                                 1. / 362880,     1. / 40320,     1. / 5040,     1. / 720,
                                 1. / 120,        1. / 24,        1. / 6,        1. / 2,
                                 1. / 1,          1. / 1};
#else
enum { FRACTION_BITS = 23, EXPONENT_BIAS = 127 };
static const real LN2_HIGH = 0x1.62ep-1F, LN2_LOW = 0x1.0bfbe8p-15F;
static const real EXP_TERMS[] = {/* a minimax fit: relative error 3e-9 */
                                 0.00138144661F, 0.00836878084F, 0.0416683927F, 0.166665196F,
                                 0.49999994F,    1.0F,           1.0F};
#endif

#if TT_REAL_BITS == 32 && defined(HAS_SCALING)
/* Half the instructions, as 2^z: within 2 ulp, beside what rounding z costs, which is |x| ulp. */
INLINE lane lane_exp(lane x) {
  /* Of 2^r from 0 to 1, a minimax fit: relative error 8e-8. */
  static const real terms[] = {0.00186713017F, 0.00901702978F, 0.0557999127F,
                               0.240164444F,   0.693151295F,   1.0F};
  const lane z = x * (real)(1 / 0x1.62e42fefa39efp-1), r = floats_fraction(z);
  lane power = lane_of(terms[0]);
  EACH(i, (int)(sizeof terms / sizeof(real)) - 1) { power = power * r + terms[i + 1]; }
  return floats_scale(power, z);
}
#else
/* Within 1.5 ulp. Results below 1.5 times the smallest normal number may be 0. */
INLINE lane lane_exp(lane x) {
  /* 2^n is taken as 2 * 2^(n - 1), whose exponent field then runs from that of 0 to that of inf. */
  const real ln2 = LN2_HIGH + LN2_LOW;
  x = lane_min(lane_of((EXPONENT_BIAS + 2) * ln2), lane_max(lane_of((1 - EXPONENT_BIAS) * ln2), x));
  /* Adding this rounds to an integer, and leaves that field in the lowest bits. */
  const real shifter = (real)(3LL << (FRACTION_BITS - 1)) + (EXPONENT_BIAS - 1);
  const lane shifted = x * (1 / ln2) + shifter, n = shifted - shifter;
  const lane r = x - n * LN2_HIGH - n * LN2_LOW;
  lane twice = lane_of(2 * EXP_TERMS[0]);
  EACH(i, (int)(sizeof EXP_TERMS / sizeof(real)) - 1) { twice = twice * r + 2 * EXP_TERMS[i + 1]; }
  return twice * (lane)((lane_bits)shifted << FRACTION_BITS);
}
#endif

/* tanh(x) = e / (e + 2), with e = exp(2x) - 1 taken so that nothing cancels near 0. Within 3 ulp,
 * and never outside -1 to 1. */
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
