/* `lane` and its operations, as formula/signature.h asks for them, for the instruction set and the
 * compute type that this variant is built with. */
#ifndef TT_CPU_SIMD_LANE_H
#define TT_CPU_SIMD_LANE_H

#include <math.h>

#include TT_SIMD_HEADER
#include "plan/job.h"

#define TT_FORMULA INLINE

#if IS_WHOLE
typedef uint64_t real;
typedef int64_t signed_real;
typedef uint64_t real_bits;
#define REAL_DTYPE TRIMTAB_INT64
#elif TT_REAL_BITS == 64
typedef double real, signed_real;
typedef uint64_t real_bits;
#define REAL_DTYPE TRIMTAB_FLOAT64
#define NATIVE(operation) doubles_##operation
#else
typedef float real, signed_real;
typedef uint32_t real_bits;
#define REAL_DTYPE TRIMTAB_FLOAT32
#define NATIVE(operation) floats_##operation
#endif

typedef real lane __attribute__((vector_size(VECTOR_BYTES)));
typedef signed_real signed_lane __attribute__((vector_size(VECTOR_BYTES)));
typedef real_bits lane_bits __attribute__((vector_size(VECTOR_BYTES)));

enum { LANES = VECTOR_BYTES / sizeof(real), REAL_WORDS = sizeof(real) / 4 };

/* Subtracting 0 changes no value, not even -0, so only the broadcast is left. */
INLINE lane lane_of(real value) { return value - (lane){0}; }

INLINE lane lane_madd(lane a, lane b, lane c) { return a * b + c; }

INLINE lane lane_select(lane_bits mask, lane yes, lane no) {
  return (lane)((lane_bits)no ^ (((lane_bits)yes ^ (lane_bits)no) & mask));
}

INLINE lane lane_if_greater(lane a, lane b, lane yes, lane no) {
  return lane_select((lane_bits)((signed_lane)a > (signed_lane)b), yes, no);
}

INLINE lane lane_if_equal(lane a, lane b, lane yes, lane no) {
  return lane_select((lane_bits)(a == b), yes, no);
}

/* The first `count` lanes of `first`, and the others of `rest`. */
INLINE lane lane_splice(lane first, lane rest, int count) {
  if (__builtin_constant_p(count) && count == LANES) { /* gcc would not see through the rest */
    return first;
  }
  static const int32_t counting[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  signed_words index;
  memcpy(&index, counting, sizeof index);
  return (lane)words_select((words)(index < count * REAL_WORDS), (words)first, (words)rest);
}

#if IS_WHOLE
INLINE lane lane_min(lane a, lane b) { return lane_if_greater(a, b, b, a); }
INLINE lane lane_max(lane a, lane b) { return lane_if_greater(a, b, a, b); }
INLINE lane lane_greatest(lane a, lane b) { return lane_max(a, b); }
INLINE lane lane_lowest(void) { return lane_of((real)INT64_MIN); }
INLINE lane lane_abs(lane a) { return lane_max(a, -a); }
INLINE lane lane_truncate(lane a) { return a; }
INLINE lane lane_fma(lane a, lane b, lane c) { return a * b + c; }

/* No instruction set divides vectors of integers, so the compiler takes this lane by lane. */
INLINE lane lane_divide(lane a, lane b) {
  const lane one = lane_of(1);
  const lane_bits traps = (lane_bits)(b == 0) | (lane_bits)(b == -one);
  return lane_select(traps, a * b,
                     (lane)((signed_lane)a / (signed_lane)lane_select(traps, one, b)));
}
#else
INLINE lane lane_min(lane a, lane b) { return NATIVE(min)(a, b); }
INLINE lane lane_max(lane a, lane b) { return NATIVE(max)(a, b); }
INLINE lane lane_sqrt(lane a) { return NATIVE(sqrt)(a); }
INLINE lane lane_reciprocal(lane a) { return (real)1 / a; }
INLINE lane lane_rsqrt(lane a) { return (real)1 / lane_sqrt(a); }
INLINE lane lane_lowest(void) { return lane_of(-INFINITY); }
INLINE lane lane_abs(lane a) { return (lane)((lane_bits)a & ~(lane_bits)-lane_of(0)); }
INLINE lane lane_divide(lane a, lane b) { return a / b; }
INLINE lane lane_fma(lane a, lane b, lane c) { return NATIVE(fma)(a, b, c); }

/* A comparison's all-ones is a NaN. */
INLINE lane lane_greatest(lane a, lane b) {
  return (lane)((lane_bits)lane_max(b, a) |
                (lane_bits)(b != b)); /* NOLINT(misc-redundant-expression) */
}

/* For positive bounds, whose bits are in the order of their values. */
INLINE bool lane_surely_between(lane a, lane low, lane high) {
  const lane_bits inside = (lane_bits)a - (lane_bits)low, room = (lane_bits)high - (lane_bits)a;
  return __builtin_expect(!any_sign((words)(inside | room), sizeof(real)), 1);
}

INLINE lane with_sign_of(lane a, lane size) {
  return (lane)((lane_bits)size | ((lane_bits)a ^ (lane_bits)lane_abs(a)));
}

/* Halves go to the even integer. From `whole` on there are no fractions, so adding it rounds. */
INLINE lane lane_nearest(lane a) {
  const lane whole = lane_of((real)(REAL_WORDS == 1 ? 0x1p23 : 0x1p52)), size = lane_abs(a);
  return lane_if_greater(whole, size, with_sign_of(a, size + whole - whole), a);
}

INLINE lane lane_truncate(lane a) {
  const lane size = lane_abs(a), nearest = lane_nearest(size);
  return with_sign_of(a, lane_if_greater(nearest, size, nearest - (real)1, nearest));
}
#endif

/* Combining each lane with its partner, for each of LANE_LEVELS, reduces a vector as a tree. */
enum { LANE_LEVELS = (LANES > 1) + (LANES > 2) + (LANES > 4) + (LANES > 8) };

INLINE lane lane_partner(lane a, int level) {
  return (lane)words_swap((words)a, (int)sizeof(real) << level);
}

INLINE lane lane_sum(lane a) {
  EACH(level, LANE_LEVELS) { a += lane_partner(a, level); }
  return a;
}

#include "cpu/simd/storage.h"

#endif
