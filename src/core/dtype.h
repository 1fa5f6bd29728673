/* Small helpers for sizes and dtypes, which C and CUDA share. */
#ifndef TT_CORE_DTYPE_H
#define TT_CORE_DTYPE_H

#include "trimtab.h"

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

enum { TT_DTYPES = TRIMTAB_INT8 + 1 };

TT_CONSTEXPR bool tt_is_float(trimtab_dtype dtype) { return dtype <= TRIMTAB_BFLOAT16; }

TT_CONSTEXPR bool tt_is_whole(trimtab_dtype dtype) {
  return dtype == TRIMTAB_INT32 || dtype == TRIMTAB_INT64;
}

TT_CONSTEXPR int tt_dtype_bytes(trimtab_dtype dtype) {
  return dtype == TRIMTAB_FLOAT64 || dtype == TRIMTAB_INT64   ? 8
         : dtype == TRIMTAB_FLOAT32 || dtype == TRIMTAB_INT32 ? 4
         : tt_is_float(dtype)                                 ? 2
                                                              : 1;
}

TT_CONSTEXPR trimtab_dtype tt_compute_dtype(trimtab_dtype dtype) {
  return tt_is_whole(dtype) ? TRIMTAB_INT64 : dtype == TRIMTAB_FLOAT64 ? dtype : TRIMTAB_FLOAT32;
}

static inline const char *tt_dtype_name(trimtab_dtype dtype) {
  static const char *const NAMES[TT_DTYPES] = {"float32", "float64", "float16", "bfloat16",
                                               "int32",   "int64",   "bool",    "int8"};
  return NAMES[dtype];
}

#endif
