/* AVX-512 F, BW, DQ and VL. */
#ifndef TT_CPU_SIMD_AVX512_H
#define TT_CPU_SIMD_AVX512_H

#include <immintrin.h>

#define VECTOR_BYTES 64
#include "cpu/simd/types.h"

INLINE __mmask16 first_lanes(int count) { return (__mmask16)((1U << count) - 1); }

INLINE words words_load_some(const void *from, int count) {
  return (words)_mm512_maskz_loadu_epi32(first_lanes(count), from);
}

INLINE void words_store_some(void *to, words value, int count) {
  _mm512_mask_storeu_epi32(to, first_lanes(count), (__m512i)value);
}

INLINE halves halves_load_some(const void *from, int count) {
  return (halves)_mm256_maskz_loadu_epi16(first_lanes(count), from);
}

INLINE void halves_store_some(void *to, halves value, int count) {
  _mm256_mask_storeu_epi16(to, first_lanes(count), (__m256i)value);
}

INLINE void words_stream(void *to, words value) { _mm512_stream_si512(to, (__m512i)value); }
INLINE void halves_stream(void *to, halves value) { _mm256_stream_si256(to, (__m256i)value); }
INLINE void finish_streams(void) { _mm_sfence(); }

INLINE words bytes_load(const void *from, int count, int size) {
  const __m128i bytes = _mm_maskz_loadu_epi8(first_lanes(count), from);
  return (words)(size == 4 ? _mm512_cvtepi8_epi32(bytes) : _mm512_cvtepi8_epi64(bytes));
}

INLINE void bytes_store(void *to, words value, int count, int size) {
  const __m512i wide = (__m512i)value;
  _mm_mask_storeu_epi8(to, first_lanes(count),
                       size == 4 ? _mm512_cvtepi32_epi8(wide) : _mm512_cvtepi64_epi8(wide));
}

INLINE doubles doubles_from_singles(singles a) { return _mm512_cvtps_pd(a); }
INLINE longs longs_from_ints(ints a) { return (longs)_mm512_cvtepi32_epi64((__m256i)a); }
INLINE ints ints_from_longs(longs a) { return (ints)_mm512_cvtepi64_epi32((__m512i)a); }

INLINE words words_from_high(halves a) {
  const words places = (words){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} << 16;
  return (words)_mm512_maskz_permutexvar_epi16(0xaaaaaaaa, (__m512i)places,
                                               _mm512_castsi256_si512((__m256i)a));
}

INLINE halves high_from_words(words a) {
  const halves odd = {1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31};
  return (halves)_mm512_castsi512_si256(
      _mm512_permutexvar_epi16(_mm512_zextsi256_si512((__m256i)odd), (__m512i)a));
}

#define HAS_PAIRING
INLINE words bfloat16_from_pair(floats a, floats b) {
  typedef uint16_t both __attribute__((vector_size(VECTOR_BYTES)));
  const both even = {0,  2,  4,  6,  8,  10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30,
                     32, 34, 36, 38, 40, 42, 44, 46, 48, 50, 52, 54, 56, 58, 60, 62};
  const both low = (both)_mm512_permutex2var_epi16((__m512i)a, (__m512i)even, (__m512i)b);
  const both high = (both)_mm512_permutex2var_epi16((__m512i)a, (__m512i)(even + 1), (__m512i)b);
  const __mmask32 is_finite =
      _mm512_cmplt_epu16_mask((__m512i)(high + high), _mm512_set1_epi16(-0x100));
  const __mmask32 goes_up = _mm512_mask_cmpgt_epu16_mask(is_finite, (__m512i)(low | (high & 1)),
                                                         _mm512_set1_epi16(INT16_MIN));
  return (words)_mm512_mask_add_epi16((__m512i)high, goes_up, (__m512i)high, _mm512_set1_epi16(1));
}

INLINE floats floats_from_float16(halves a) { return _mm512_cvtph_ps((__m256i)a); }

INLINE halves float16_from_floats(floats a) {
  return (halves)_mm512_maskz_cvtps_ph(first_lanes(WORDS), a, _MM_FROUND_TO_NEAREST_INT);
}

INLINE words words_swap(words a, int bytes) {
  const __m512 v = (__m512)a;
  return (words)(bytes == 4    ? _mm512_permute_ps(v, 0xb1)
                 : bytes == 8  ? _mm512_permute_ps(v, 0x4e)
                 : bytes == 16 ? _mm512_shuffle_f32x4(v, v, 0xb1)
                               : _mm512_shuffle_f32x4(v, v, 0x4e));
}

#define HAS_EXCHANGE
INLINE words words_exchanged(words a, words b, int block, bool is_odd) {
  const signed_words own = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const signed_words from = (own & ~block) | (is_odd ? block : 0) | (((own & block) != 0) & WORDS);
  return (words)_mm512_permutex2var_epi32((__m512i)a, (__m512i)from, (__m512i)b);
}

INLINE bool any_sign(words a, int size) {
  return size == 4 ? _mm512_movepi32_mask((__m512i)a) : _mm512_movepi64_mask((__m512i)a);
}

#define HAS_SCALING
INLINE floats floats_scale(floats a, floats z) { return _mm512_scalef_ps(a, z); }
INLINE floats floats_fraction(floats z) {
  return _mm512_reduce_ps(z, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
}

INLINE floats floats_sqrt(floats a) { return _mm512_sqrt_ps(a); }
INLINE floats floats_fma(floats a, floats b, floats c) { return _mm512_fmadd_ps(a, b, c); }
INLINE floats floats_min(floats a, floats b) { return _mm512_min_ps(a, b); }
INLINE floats floats_max(floats a, floats b) { return _mm512_max_ps(a, b); }
INLINE doubles doubles_sqrt(doubles a) { return _mm512_sqrt_pd(a); }
INLINE doubles doubles_fma(doubles a, doubles b, doubles c) { return _mm512_fmadd_pd(a, b, c); }
INLINE doubles doubles_min(doubles a, doubles b) { return _mm512_min_pd(a, b); }
INLINE doubles doubles_max(doubles a, doubles b) { return _mm512_max_pd(a, b); }

#endif
