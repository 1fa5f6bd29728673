/* Small helpers that C and CUDA share. */
#ifndef TT_CORE_INTEGERS_H
#define TT_CORE_INTEGERS_H

#include <stdint.h>

#ifdef __CUDACC__
#define TT_CONSTEXPR static constexpr __host__ __device__
#define TT_TABLE constexpr
#else
#define TT_CONSTEXPR static inline __attribute__((always_inline))
#define TT_TABLE static const
#endif

TT_CONSTEXPR int64_t tt_min(int64_t a, int64_t b) { return a < b ? a : b; }
TT_CONSTEXPR int64_t tt_max(int64_t a, int64_t b) { return a > b ? a : b; }
TT_CONSTEXPR int64_t tt_divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
TT_CONSTEXPR int64_t tt_round_up(int64_t a, int64_t b) { return tt_divide_up(a, b) * b; }

#endif
