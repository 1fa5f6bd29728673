#ifndef TT_CPU_SIMD_INLINE_H
#define TT_CPU_SIMD_INLINE_H

/* Kernels get their speed from being inlined and unrolled for each form. A sanitizer finds the same
 * faults in the one general copy, which it compiles tens of times faster. */
#if defined(TT_GENERAL_KERNELS)
#define INLINE static inline
#define UNROLLED
#elif defined(__clang__)
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 20")
#endif

/* A loop whose count is a constant once inlined. Unrolled, its arrays live in registers. */
/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define EACH(i, count) UNROLLED for (int i = 0, i##_end = (int)(count); i < i##_end; i++)

/* Idles for some tens of cycles, in a loop that waits for another core. */
static inline void pause_briefly(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
}

#endif
