#ifndef TT_CPU_INLINE_H
#define TT_CPU_INLINE_H

#define INLINE static inline __attribute__((always_inline))

/* A loop whose count is a constant once inlined. Unrolled, its arrays live in registers. */
#ifdef __clang__
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif
/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define EACH(i, count) UNROLLED for (int i = 0, i##_end = (int)(count); i < i##_end; i++)

#endif
