/* AVX2 with FMA and F16C. */
#ifndef TT_CPU_SIMD_AVX2_H
#define TT_CPU_SIMD_AVX2_H

#include <immintrin.h>

#define VECTOR_BYTES 32
#include "cpu/simd/types.h"

INLINE __m256i first_lanes(int count) {
  return (__m256i)((signed_words){0, 1, 2, 3, 4, 5, 6, 7} < count);
}

INLINE words words_load_some(const void *from, int count) {
  return (words)_mm256_maskload_epi32(from, first_lanes(count));
}

INLINE void words_store_some(void *to, words value, int count) {
  _mm256_maskstore_epi32(to, first_lanes(count), (__m256i)value);
}

/* Masks go by 32 bits, so halves move in pairs, and the last one alone. */
INLINE halves halves_load_some(const void *from, int count) {
  const __m128i pairs = _mm_maskload_epi32(from, _mm256_castsi256_si128(first_lanes(count >> 1)));
  const halves is_last = (halves)((halves){1, 2, 3, 4, 5, 6, 7, 8} == (uint16_t)count);
  return (halves)pairs | (is_last & ((const uint16_t *)from)[count - 1]);
}

INLINE void halves_store_some(void *to, halves value, int count) {
  _mm_maskstore_epi32(to, _mm256_castsi256_si128(first_lanes(count >> 1)), (__m128i)value);
  const __m128i last = _mm_cvtsi32_si128(0x0202 * (count - 1) + 0x0100);
  ((uint16_t *)to)[count - 1] = ((halves)_mm_shuffle_epi8((__m128i)value, last))[0];
}

INLINE void words_stream(void *to, words value) { _mm256_stream_si256(to, (__m256i)value); }
INLINE void halves_stream(void *to, halves value) { _mm_stream_si128(to, (__m128i)value); }
INLINE void finish_streams(void) { _mm_sfence(); }

INLINE words bytes_load(const void *from, int count, int size) {
  int64_t packed = 0;
  memcpy(&packed, from, (size_t)count);
  const __m128i bytes = _mm_cvtsi64_si128(packed);
  return (words)(size == 4 ? _mm256_cvtepi8_epi32(bytes) : _mm256_cvtepi8_epi64(bytes));
}

INLINE void bytes_store(void *to, words value, int count, int size) {
  const __m256i bytes =
      _mm256_shuffle_epi8((__m256i)value, _mm256_set1_epi32(size == 4 ? 0x0c080400 : 0x0800));
  const __m128i low = _mm256_castsi256_si128(bytes), high = _mm256_extracti128_si256(bytes, 1);
  const int64_t packed =
      _mm_cvtsi128_si64(size == 4 ? _mm_unpacklo_epi32(low, high) : _mm_unpacklo_epi16(low, high));
  memcpy(to, &packed, (size_t)count);
}

INLINE doubles doubles_from_singles(singles a) { return _mm256_cvtps_pd(a); }
INLINE longs longs_from_ints(ints a) { return (longs)_mm256_cvtepi32_epi64((__m128i)a); }

INLINE ints ints_from_longs(longs a) {
  const words evens = {0, 2, 4, 6, 0, 2, 4, 6};
  return (ints)_mm256_castsi256_si128(_mm256_permutevar8x32_epi32((__m256i)a, (__m256i)evens));
}

INLINE words words_from_high(halves a) { return (words)_mm256_cvtepu16_epi32((__m128i)a) << 16; }

INLINE halves high_from_words(words a) {
  const __m256i packed = _mm256_shuffle_epi8((__m256i)a, _mm256_set1_epi64x(0x0f0e0b0a07060302));
  return (halves)_mm256_castsi256_si128(_mm256_permute4x64_epi64(packed, 0x08));
}

/* Rounds sixteen at once, as their high and low halves. */
#define HAS_PAIRING
INLINE words bfloat16_from_pair(floats a, floats b) {
  typedef uint16_t both __attribute__((vector_size(VECTOR_BYTES)));
  const __m256i order = _mm256_broadcastsi128_si256(
      _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
  const __m256i first = _mm256_shuffle_epi8((__m256i)a, order);
  const __m256i second = _mm256_shuffle_epi8((__m256i)b, order);
  const both low = (both)_mm256_unpacklo_epi64(first, second);
  const both high = (both)_mm256_unpackhi_epi64(first, second);
  /* The average keeps the carry of low + 0x7fff + the odd bit. */
  const both goes_up = (both)_mm256_avg_epu16((__m256i)low, (__m256i)((high & 1) | 0x7ffe)) >> 15;
  const both is_nan = (both)_mm256_cmpgt_epi16((__m256i)(high & 0x7fff), _mm256_set1_epi16(0x7f80));
  return (words)_mm256_permute4x64_epi64((__m256i)(high + (goes_up & ~is_nan)), 0xd8);
}

INLINE floats floats_from_float16(halves a) { return _mm256_cvtph_ps((__m128i)a); }

INLINE halves float16_from_floats(floats a) {
  return (halves)_mm256_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT);
}

INLINE words words_swap(words a, int bytes) {
  const __m256i v = (__m256i)a;
  return (words)(bytes == 4   ? _mm256_shuffle_epi32(v, 0xb1)
                 : bytes == 8 ? _mm256_shuffle_epi32(v, 0x4e)
                              : _mm256_permute2x128_si256(v, v, 1));
}

INLINE bool any_sign(words a, int size) {
  return size == 4 ? _mm256_movemask_ps((__m256)a) : _mm256_movemask_pd((__m256d)a);
}

INLINE floats floats_sqrt(floats a) { return _mm256_sqrt_ps(a); }
INLINE floats floats_fma(floats a, floats b, floats c) { return _mm256_fmadd_ps(a, b, c); }
INLINE floats floats_min(floats a, floats b) { return _mm256_min_ps(a, b); }
INLINE floats floats_max(floats a, floats b) { return _mm256_max_ps(a, b); }
INLINE doubles doubles_sqrt(doubles a) { return _mm256_sqrt_pd(a); }
INLINE doubles doubles_fma(doubles a, doubles b, doubles c) { return _mm256_fmadd_pd(a, b, c); }
INLINE doubles doubles_min(doubles a, doubles b) { return _mm256_min_pd(a, b); }
INLINE doubles doubles_max(doubles a, doubles b) { return _mm256_max_pd(a, b); }

#endif
