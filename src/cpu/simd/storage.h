/* Loads and stores of a `lane`, the only place where the storage type shows. Part of lane.h. */
#ifndef TT_CPU_SIMD_STORAGE_H
#define TT_CPU_SIMD_STORAGE_H

/* Adding this to a small float rounds it, half to even, and leaves that integer in the low bits. */
INLINE lane rounder(void) {
  return lane_of((real)(IS_WHOLE ? 0 : REAL_WORDS == 1 ? 0x1.8p23 : 0x1.8p52));
}

INLINE lane lane_load_bytes(const void *from, int count) {
  const words whole = bytes_load(from, count, sizeof(real));
  return REAL_WORDS == 1 ? (lane) __builtin_convertvector((signed_words)whole, floats)
                         : (lane)((lane_bits)whole + (lane_bits)rounder()) - rounder();
}

INLINE void lane_store_bytes(trimtab_dtype dtype, void *to, lane a, int count) {
  if (!IS_WHOLE && dtype == TRIMTAB_INT8) {
    a = lane_if_equal(a, a, a, lane_of(0));
    a = lane_min(lane_of(INT8_MAX), lane_max(-lane_of(-INT8_MIN), a));
  }
  bytes_store(to, (words)(a + rounder()), count, sizeof(real));
}

INLINE floats floats_from_halves(trimtab_dtype dtype, halves a) {
  return dtype == TRIMTAB_FLOAT16 ? floats_from_float16(a) : (floats)words_from_high(a);
}

/* Rounds to nearest even. A NaN is cut off and made quiet: its carry could make it a number. */
INLINE halves halves_from_floats(trimtab_dtype dtype, floats a) {
  if (dtype == TRIMTAB_FLOAT16) {
    return float16_from_floats(a);
  }
  const words rounded = (words)a + 0x7fff + (((words)a >> 16) & 1);
  const words is_nan = (words)(a != a); /* NOLINT(misc-redundant-expression) */
  return high_from_words(words_select(is_nan, (words)a | 0x400000, rounded));
}

INLINE bool is_16_bit(trimtab_dtype dtype) { return REAL_WORDS == 1 && tt_dtype_bytes(dtype) == 2; }

INLINE lane lane_round(trimtab_dtype dtype, lane a) {
  return is_16_bit(dtype) ? (lane)floats_from_halves(dtype, halves_from_floats(dtype, (floats)a))
                          : a;
}

INLINE bool is_int32(trimtab_dtype dtype) { return IS_WHOLE && dtype == TRIMTAB_INT32; }

INLINE bool is_widened_float32(trimtab_dtype dtype) {
  return !IS_WHOLE && REAL_WORDS == 2 && dtype == TRIMTAB_FLOAT32;
}

INLINE bool fits_lanes(trimtab_dtype dtype) {
  return tt_compute_dtype(dtype) == REAL_DTYPE || is_widened_float32(dtype);
}

/* `dtype` fits lanes, or has one byte. */
INLINE lane lane_load(trimtab_dtype dtype, const void *from) {
  if (is_16_bit(dtype)) {
    halves stored;
    memcpy(&stored, from, sizeof stored);
    return (lane)floats_from_halves(dtype, stored);
  }
  if (is_int32(dtype)) {
    ints stored;
    memcpy(&stored, from, sizeof stored);
    return (lane)longs_from_ints(stored);
  }
  if (is_widened_float32(dtype)) {
    singles stored;
    memcpy(&stored, from, sizeof stored);
    return (lane)doubles_from_singles(stored);
  }
  if (tt_dtype_bytes(dtype) == 1) {
    return lane_load_bytes(from, LANES);
  }
  lane value;
  memcpy(&value, from, sizeof value);
  return value;
}

INLINE void lane_store(trimtab_dtype dtype, void *to, lane value) {
  if (is_16_bit(dtype)) {
    const halves stored = halves_from_floats(dtype, (floats)value);
    memcpy(to, &stored, sizeof stored);
  } else if (is_int32(dtype)) {
    const ints stored = ints_from_longs((longs)value);
    memcpy(to, &stored, sizeof stored);
  } else if (is_widened_float32(dtype)) {
    const singles stored = __builtin_convertvector((doubles)value, singles);
    memcpy(to, &stored, sizeof stored);
  } else if (tt_dtype_bytes(dtype) == 1) {
    lane_store_bytes(dtype, to, value, LANES);
  } else {
    memcpy(to, &value, sizeof value);
  }
}

INLINE bool can_stream(trimtab_dtype dtype) { return is_16_bit(dtype) || dtype == REAL_DTYPE; }

INLINE void halves_put(void *to, halves value, bool streams) {
  streams ? halves_stream(to, value) : (void)memcpy(to, &value, sizeof value);
}

/* A store that, if it `streams`, is aligned and may go past the caches. */
INLINE void lane_put(trimtab_dtype dtype, void *to, lane value, bool streams) {
  if (is_16_bit(dtype)) {
    halves_put(to, halves_from_floats(dtype, (floats)value), streams);
  } else {
    streams ? words_stream(to, (words)value) : lane_store(dtype, to, value);
  }
}

/* For the results of arithmetic, side by side. */
INLINE void lane_put_pair(trimtab_dtype dtype, char *to, lane a, lane b, bool streams) {
#ifdef HAS_PAIRING
  if (is_16_bit(dtype) && dtype == TRIMTAB_BFLOAT16) {
    lane_put(REAL_DTYPE, to, (lane)bfloat16_from_pair((floats)a, (floats)b), streams);
    return;
  }
#endif
  lane_put(dtype, to, a, streams);
  lane_put(dtype, to + (int64_t)LANES * tt_dtype_bytes(dtype), b, streams);
}

/* One element, in every lane. */
INLINE lane lane_splat(trimtab_dtype dtype, const void *from) {
  if (is_16_bit(dtype)) {
    return (lane)floats_from_halves(dtype, (halves){0} + *(const uint16_t *)from);
  }
  return lane_of(is_int32(dtype) ? (real) * (const int32_t *)from : *(const real *)from);
}

/* These touch only the first `count` elements, from 1 to LANES. The other lanes load as 0. */
INLINE lane lane_load_some(trimtab_dtype dtype, const void *from, int count) {
  if (is_16_bit(dtype)) {
    return (lane)floats_from_halves(dtype, halves_load_some(from, count));
  }
  if (tt_dtype_bytes(dtype) == 1) {
    return lane_load_bytes(from, count);
  }
  const words stored = words_load_some(from, count * tt_dtype_bytes(dtype) / 4);
  return lane_load(dtype, &stored);
}

INLINE void lane_store_some(trimtab_dtype dtype, void *to, lane value, int count) {
  if (is_16_bit(dtype)) {
    halves_store_some(to, halves_from_floats(dtype, (floats)value), count);
  } else if (tt_dtype_bytes(dtype) == 1) {
    lane_store_bytes(dtype, to, value, count);
  } else {
    words stored = {0};
    lane_store(dtype, &stored, value);
    words_store_some(to, stored, count * tt_dtype_bytes(dtype) / 4);
  }
}

#endif
