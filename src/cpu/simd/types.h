/* The vectors that an instruction set's header works on, once it has set VECTOR_BYTES. It defines:
 *
 *   words_load_some, words_store_some     the first `count` lanes, touching no other memory;
 *   halves_load_some, halves_store_some   the lanes that are not loaded are 0
 *   words_stream, halves_stream           aligned stores that may go past the caches, and are seen
 *   finish_streams                        by other threads only after this
 *   bytes_load, bytes_store               `count` signed bytes, each to or from a lane of
 *                                         `size` bytes, 4 or 8
 *   longs_from_ints, ints_from_longs      signed; narrowing keeps the low bits, as for bytes
 *   doubles_from_singles                  widens half a vector of floats
 *   words_from_high, high_from_words      to and from the upper 16 bits of each word
 *   floats_from_float16, float16_from_floats
 *   words_swap(a, bytes)                  exchanges neighbouring blocks of that size
 *   any_sign(a, size)                     whether a lane of 4 or 8 bytes has its top bit set
 *   floats_ and doubles_ sqrt, fma
 *   floats_ and doubles_ min, max         they give NaN if their second operand is NaN
 *
 * It may also define these, each with what it stands for:
 *
 *   HAS_SCALING    floats_fraction(z), which is z - floor(z) and 0 for an infinity, and
 *                  floats_scale(a, z), which is a * 2^floor(z)
 *   HAS_EXCHANGE   words_exchanged(a, b, block, is_odd), which takes the even or the odd blocks of
 *                  that many words from a and b in turn
 *   HAS_PAIRING    bfloat16_from_pair, which is halves_from_floats for two vectors with no
 *                  signalling NaN */
#ifndef TT_CPU_SIMD_TYPES_H
#define TT_CPU_SIMD_TYPES_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "cpu/simd/inline.h"

typedef float floats __attribute__((vector_size(VECTOR_BYTES)));
typedef double doubles __attribute__((vector_size(VECTOR_BYTES)));
typedef float singles __attribute__((vector_size(VECTOR_BYTES / 2)));
typedef uint32_t words __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t signed_words __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t halves __attribute__((vector_size(VECTOR_BYTES / 2)));
typedef int64_t longs __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t ints __attribute__((vector_size(VECTOR_BYTES / 2)));

enum { WORDS = VECTOR_BYTES / 4 };

/* `mask` is the result of a comparison, in lanes of any size. */
INLINE words words_select(words mask, words yes, words no) { return no ^ ((yes ^ no) & mask); }

#endif
