/* Turns a family's formulas into kernels. Include the formulas first, and define FORMULAS(X) as
 * X(formula, rule, dtypes, sweeps) for each of the family's forms, with one of each of the lists
 * below. Then DEFINE_FAMILY(name). The macros only give names to calls with a constant form. */
#ifndef TT_CPU_TRAVERSALS_FAMILY_H
#define TT_CPU_TRAVERSALS_FAMILY_H

#include "cpu/traversals/dense.h"
#include "cpu/traversals/outer.h"
#include "cpu/traversals/prologue.h"
#include "cpu/traversals/short_rows.h"
#include "cpu/traversals/states.h"

/* Lists of dtypes. Each has those that compute in this variant's type. */
#if IS_WHOLE
#define FLOATS(X, ...)
#define NUMBERS(X, ...) X(__VA_ARGS__, INT32) X(__VA_ARGS__, INT64)
#elif TT_REAL_BITS == 64
#define FLOATS(X, ...) X(__VA_ARGS__, FLOAT64)
#define NUMBERS FLOATS
#define WIDE FLOATS
#define SINGLE(X, ...)
#define COMMON(X, ...)
#define QUANTIZED(X, ...)
#else
#define FLOATS(X, ...) X(__VA_ARGS__, FLOAT32) X(__VA_ARGS__, FLOAT16) X(__VA_ARGS__, BFLOAT16)
#define NUMBERS FLOATS
#define WIDE(X, ...) X(__VA_ARGS__, FLOAT32)
#define SINGLE WIDE
#define COMMON FLOATS
#define QUANTIZED(X, ...) X(__VA_ARGS__, INT8)
#endif

/* Lists of sweeps, as X(name, the kernel's field, the call). Each costs much compile time, so a
 * form names only those that its jobs can ask for. */
#define REDUCES(X, ...)                                                                            \
  X(reduce_rows, reduce[TT_INNER_REDUCTION], reduce_any_rows(form, false, fast, given),            \
    __VA_ARGS__)                                                                                   \
  X(reduce_columns, reduce[TT_OUTER_REDUCTION], sweep_columns(form, REDUCE, fast, false, given),   \
    __VA_ARGS__)
#define APPLIES_COLUMNS(X, ...)                                                                    \
  X(apply_columns, apply[TT_OUTER_REDUCTION], apply_columns(form, fast, given), __VA_ARGS__)
#define APPLIES(X, ...)                                                                            \
  X(apply_rows, apply[TT_INNER_REDUCTION], apply_rows(form, false, fast, given), __VA_ARGS__)      \
  APPLIES_COLUMNS(X, __VA_ARGS__)
#define DENSE_ROWS(X, set, ...)                                                                    \
  X(dense_rows_##set, dense[set][TT_INNER_REDUCTION],                                              \
    apply_dense(form, false, DENSE_SET[set], given), __VA_ARGS__)
#define DENSE_COLUMNS(X, set, ...)                                                                 \
  X(dense_columns_##set, dense[set][TT_OUTER_REDUCTION],                                           \
    apply_dense(form, true, DENSE_SET[set], given), __VA_ARGS__)
#define DENSE(X, set, ...) DENSE_ROWS(X, set, __VA_ARGS__) DENSE_COLUMNS(X, set, __VA_ARGS__)
#define SHIFTS(X, ...)                                                                             \
  X(shift, shift_columns, sweep_columns(form, SHIFT, false, false, given), __VA_ARGS__)
#define ROW_NORMS(X, ...)                                                                          \
  X(reduce_rows_of_norm, reduce[TT_ROW_NORM], reduce_any_rows(form, true, fast, given),            \
    __VA_ARGS__)                                                                                   \
  X(apply_rows_of_norm, apply[TT_ROW_NORM], apply_row_norm(form, fast, given), __VA_ARGS__)
#define PREPARES_ROWS(X, ...)                                                                      \
  X(prepare_rows_of_norm, prologue[TT_ROW_NORM], sweep_prologue(form, TT_ROW_NORM, given),         \
    __VA_ARGS__)
#define PREPARES(X, ...)                                                                           \
  X(prepare_rows, prologue[TT_INNER_REDUCTION], sweep_prologue(form, TT_INNER_REDUCTION, given),   \
    __VA_ARGS__)                                                                                   \
  X(prepare_columns, prologue[TT_OUTER_REDUCTION],                                                 \
    sweep_prologue(form, TT_OUTER_REDUCTION, given), __VA_ARGS__)                                  \
  PREPARES_ROWS(X, __VA_ARGS__)
#define REDUCES_AND_APPLIES(X, ...) REDUCES(X, __VA_ARGS__) APPLIES(X, __VA_ARGS__)

#define FORM(formula, rule, dtype) ((tt_form){TT_##formula, rule, dtype})
#define IF_USED static __attribute__((unused))

#define DEFINE_SWEEP(name, field, call, formula, rule, dtype)                                      \
  static void name##_##formula##_##rule##_##dtype(const block *given) {                            \
    const tt_form form = FORM(formula, rule, TRIMTAB_##dtype);                                     \
    if (HAS_FAST_PATH(TT_##formula, rule, TRIMTAB_##dtype) && takes_fast_path(form, given)) {      \
      const bool fast = true;                                                                      \
      (void)fast, call;                                                                            \
    } else {                                                                                       \
      const bool fast = false;                                                                     \
      (void)fast, call;                                                                            \
    }                                                                                              \
  }

#define DEFINE_SWEEPS(SWEEPS, ...) SWEEPS(DEFINE_SWEEP, __VA_ARGS__)

#define DEFINE_KERNELS(formula, rule, DTYPES, SWEEPS)                                              \
  DTYPES(DEFINE_SWEEPS, SWEEPS, formula, rule)                                                     \
  IF_USED void open_##formula##_##rule##_##DTYPES(tables *t, int64_t count) {                      \
    open_runs(FORM(formula, rule, REAL_DTYPE), t, count);                                          \
  }                                                                                                \
  IF_USED void close_##formula##_##rule##_##DTYPES(const tt_settings *settings, tables *t,         \
                                                   int64_t count, bool weighs, bool merges) {      \
    close_runs(FORM(formula, rule, REAL_DTYPE), settings, t, count, weighs, merges);               \
  }                                                                                                \
  IF_USED void merge_##formula##_##rule##_##DTYPES(sheet into, const real *other, int64_t count) { \
    merge_states(FORM(formula, rule, REAL_DTYPE), into, other, count);                             \
  }                                                                                                \
  IF_USED void finalize_##formula##_##rule##_##DTYPES(const tt_settings *settings, sheet state,    \
                                                      table *coefficient, table *result,           \
                                                      int64_t count) {                             \
    finalize_groups(FORM(formula, rule, REAL_DTYPE), settings, state, coefficient, result, count); \
  }

/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define LIST_SWEEP(name, field, call, formula, rule, dtype)                                        \
  .field = name##_##formula##_##rule##_##dtype,

#define LIST_KERNEL(SWEEPS, shared, formula, rule, dtype)                                          \
  {.form = {TT_##formula, rule, TRIMTAB_##dtype},                                                  \
   .open = open_##shared,                                                                          \
   .close = close_##shared,                                                                        \
   .merge = merge_##shared,                                                                        \
   .finalize = finalize_##shared,                                                                  \
   SWEEPS(LIST_SWEEP, formula, rule, dtype)},

#define LIST_KERNELS(formula, rule, DTYPES, SWEEPS)                                                \
  DTYPES(LIST_KERNEL, SWEEPS, formula##_##rule##_##DTYPES, formula, rule)

#define DEFINE_FAMILY(name)                                                                        \
  FORMULAS(DEFINE_KERNELS)                                                                         \
  static const kernel kernels[] = {FORMULAS(LIST_KERNELS)};                                        \
  const family VARIANT(name) = {kernels, sizeof kernels / sizeof *kernels}

#endif
