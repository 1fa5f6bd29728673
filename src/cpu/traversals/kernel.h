/* What the engine, which knows no formula, and a form's kernel, which knows no job, share. */
#ifndef TT_CPU_TRAVERSALS_KERNEL_H
#define TT_CPU_TRAVERSALS_KERNEL_H

#include "cpu/runtime/variant.h"
#include "cpu/simd/lane.h"
#include "plan/cpu/tiling.h"

/* The spare cache line takes whole vectors at any slot, and keeps tables in different sets of L1.
 * Those sets repeat with each page, so room for wide tables does not crowd the usual ones. */
enum {
  TABLE_PITCH = (TT_WIDE_SLOT_BYTES + TT_SLOT_BYTES + TT_CACHE_LINE) / sizeof(real),
  PACK_PITCH = (TT_PACK_BYTES + TT_CACHE_LINE) / sizeof(real)
};

_Static_assert(TT_PACK_BYTES >= TT_WIDE_SLOT_BYTES, "a pack serves as a table");

enum {
  SHIFT_SAMPLES = 8,     /* the fewest elements whose mean is a shift */
  LONG_ROW_SAMPLES = 64, /* and those of a row longer than a piece, lest one outlier drag it off */
  ROW_AHEAD = 8192 /* bytes that a reduction prefetches, shared among the rows that go abreast */
};

/* With narrow vectors the loops are slow enough for hardware to fetch from L3 in time. */
enum { HARDWARE_KEEPS_UP = VECTOR_BYTES < 64 };

enum { RAW_INPUT = TT_MAX_INPUTS - 1 }; /* where a prologue finds input 0 as it was given */

typedef real table[TABLE_PITCH]; /* a value for each slot */
typedef real pack[PACK_PITCH];   /* the same, but in a row norm one for each position */

typedef struct tables {
  _Alignas(TT_CACHE_LINE) pack parameter[TT_MAX_PARAMETERS];
  table coefficient[TT_MAX_COEFFICIENTS];
  table count; /* elements in the run */
  table state[TT_MAX_STATE];
  table sums[TT_MAX_SUMS];
  union { /* no formula has both */
    table result[TT_MAX_RESULTS];
    pack dparam[TT_MAX_DPARAMS];
  };
} tables;

/* Several words for each of a number of slots, in tables or in scratch. */
typedef struct sheet {
  real *values;
  int64_t pitch;
} sheet;

/* Evenly spaced rows of contiguous elements. In an outer reduction each position has a slot, and
 * otherwise each row. */
typedef struct block {
  char *data[TT_OPERANDS]; /* an absent input points at zeros */
  int64_t stride[TT_OPERANDS];
  int64_t ahead[TT_OPERANDS]; /* bytes from an element to one worth prefetching */
  /* A mask for positions: 0 for a splat or an absent input. Walking through a buffer of zeros would
   * cost half as much again as a copy does. */
  int64_t moving[TT_MAX_INPUTS];
  int64_t rows, width;
  /* Columns, except a norm's, may repeat those rows evenly. Each plane has the next slots. */
  int64_t planes, plane_stride[TT_OPERANDS];
  int64_t slot;         /* the first */
  int64_t earlier_rows; /* in an outer reduction, those of this run that these slots have seen */
  int dparam_count;     /* of the first parameter gradients, which include all that are wanted */
  unsigned present;     /* the operands, less any splats */
  bool prepares, streams, fetches_outputs, fetches_columns;
  bool is_splat[TT_MAX_INPUTS], is_narrow[TT_OPERANDS];
  trimtab_dtype narrow_dtype;
  tables *tables;
  const tt_settings *settings;
} block;

/* The inputs and outputs that dense.h has loops for. Beside a parameter, a splat makes an outer
 * product. */
typedef struct dense_set {
  unsigned operands, splats;
} dense_set;

enum {
  FIRST,
  SECOND,
  THIRD,
  BOTH,
  FIRST_AND_THIRD,
  FIRST_SPLAT,
  SECOND_SPLAT,
  THREE_TO_TWO,
  DENSE_SETS
};

static const dense_set DENSE_SET[DENSE_SETS] = {
    [FIRST] = {TT_INPUT(0) | TT_OUTPUT(0), 0},
    [SECOND] = {TT_INPUT(1) | TT_OUTPUT(0), 0},
    [THIRD] = {TT_INPUT(2) | TT_OUTPUT(0), 0},
    [BOTH] = {TT_INPUT(0) | TT_INPUT(1) | TT_OUTPUT(0), 0},
    [FIRST_AND_THIRD] = {TT_INPUT(0) | TT_INPUT(2) | TT_OUTPUT(0), 0},
    [FIRST_SPLAT] = {TT_INPUT(0) | TT_OUTPUT(0), TT_INPUT(0)},
    [SECOND_SPLAT] = {TT_INPUT(1) | TT_OUTPUT(0), TT_INPUT(1)},
    [THREE_TO_TWO] = {TT_INPUT(0) | TT_INPUT(1) | TT_INPUT(2) | TT_OUTPUT(0) | TT_OUTPUT(1), 0}};

typedef void sweep_function(const block *given);
typedef void merge_function(sheet into, const real *other, int64_t count);

typedef struct kernel {
  tt_form form;
  /* By traversal. Reducing adds to `sums` in an outer reduction, and otherwise sets them and the
   * shift. */
  sweep_function *prologue[3], *reduce[3], *apply[3];
  sweep_function *shift_columns, *dense[DENSE_SETS][2];
  void (*open)(tables *t, int64_t count);
  /* Sets `state` from `sums`, or merges them into it. Only those of a row norm come weighed. */
  void (*close)(const tt_settings *settings, tables *t, int64_t count, bool weighs, bool merges);
  merge_function *merge;
  /* Adds to the saved values in `coefficient`. A state with no values is an empty one. */
  void (*finalize)(const tt_settings *settings, sheet state, table *coefficient, table *result,
                   int64_t count);
} kernel;

typedef struct family {
  const kernel *kernels;
  size_t count;
} family;

extern const family VARIANT(binary), VARIANT(extreme), VARIANT(sum);
/* Only for floats. */
extern const family VARIANT(l2), VARIANT(modulation), VARIANT(pointwise), VARIANT(variance);
extern const family VARIANT(norm_forward), VARIANT(norm_backward), VARIANT(norm_double_backward);

INLINE int64_t pair_bytes(tt_form form) { return (int64_t)2 * LANES * tt_dtype_bytes(form.dtype); }

/* Of the rows that may be written past the caches. */
INLINE int64_t stream_alignment(tt_form form) { return tt_min(pair_bytes(form), TT_CACHE_LINE); }

INLINE int lanes_left(int64_t at, int64_t end) { return (int)tt_min(LANES, end - at); }

/* Tables are padded, so these move whole vectors. Lanes past `count` load as 0, since stale bits
 * may be subnormal and slow, and keep their values on a store. */
INLINE lane table_load(const real *from, int count) {
  return lane_splice(lane_load(REAL_DTYPE, from), lane_of(0), count);
}

INLINE void table_store(real *to, lane value, int count) {
  lane_store(REAL_DTYPE, to, lane_splice(value, lane_load(REAL_DTYPE, to), count));
}

#endif
