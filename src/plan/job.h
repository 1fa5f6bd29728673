/* The work that a back end is given, with every question of strides and options already settled.
 *
 * A job's elements are indexed by (outer, cell, segment, position). A cell's segments * length
 * elements share their parameters. A unit is `group` neighbouring cells of one outer index, whose
 * elements share their statistics. A job gathers each unit's sums, solves for its coefficients, and
 * applies a pointwise formula, adding up totals for each cell on the way.
 *
 *                             traversal   outer   cells   group   segments   length
 *   layer, RMS                lines       rows    width   width   1          1
 *   group, channels first     rows        N       C       C / G   1          H * W
 *   batch, channels first     rows        1       C       1       N          H * W
 *   group, channels last      columns     N       C       C / G   H * W      1
 *   batch, channels last      columns     1       C       1       N * H * W  1
 *   [M, N, K] to [N]          rows        1       N       1       M          K
 *   [M, N, K] to [M, K]       columns     M       K       1       N          1
 *
 * Arithmetic is laid out as the reduction to its smaller operand, which is then a parameter.
 *
 * No extent is 0. An output may be the very same memory as an input: an element's inputs are read
 * for the last time before its outputs are written. */
#ifndef TT_PLAN_JOB_H
#define TT_PLAN_JOB_H

#include "formula/signature.h"

typedef enum tt_traversal {
  TT_ROWS,    /* positions are contiguous */
  TT_COLUMNS, /* cells are contiguous, and length is 1 */
  /* Cells are contiguous single elements, and all in one unit. Parameters and totals do not vary
   * with outer, there are at most TT_LINE_TOTALS totals, and `saved` has the compute type. The bits
   * of a unit's outputs must not depend on `outer`. */
  TT_LINES
} tt_traversal;

enum { TT_LINE_TOTALS = 2, TT_SCRATCH_ALIGNMENT = 256, TT_BLOCK_CELLS = 32 };

/* One value for each element, at any alignment. Strides are in elements. */
typedef struct tt_stream {
  void *data;    /* NULL: absent */
  bool is_splat; /* its stride is 0, and not 1, along the traversal's contiguous axis */
  int64_t cell_stride;
  int64_t strides[TRIMTAB_MAX_RANK]; /* along tt_job.extents */
} tt_stream;

/* One value for each cell or unit of each outer index, in a type of its own. */
typedef struct tt_vector {
  void *data; /* NULL: absent */
  trimtab_dtype dtype;
  tt_number absent; /* what an absent vector reads as */
  int64_t outer_stride, stride;
} tt_vector;

/* A vector to write: scale * value, plus keep * its old value unless keep is 0. Integers are
 * written as they are. */
typedef struct tt_sink {
  tt_vector to;
  double scale, keep;
} tt_sink;

typedef struct tt_job {
  tt_form form;
  tt_traversal traversal;
  tt_settings settings;
  bool gathers; /* if not, each unit is solved from an empty state */
  bool prepares;
  bool is_shared; /* it runs in the halves of share.h */
  int64_t outer, cells, group, segments, length;
  int64_t
      block_gap; /* int8 columns: the elements that streams skip after each TT_BLOCK_CELLS cells */
  /* Outer and segment indices are each a row-major index into several axes, where strides kept
   * those from merging: first outer_rank axes, then segment_rank. Both are at least 1. */
  int outer_rank, segment_rank;
  int64_t extents[TRIMTAB_MAX_RANK];
  tt_stream input[TT_MAX_INPUTS], output[TT_MAX_OUTPUTS];
  tt_vector parameter[TT_MAX_PARAMETERS]; /* by cell */
  tt_vector saved[TT_MAX_SAVED];          /* by unit */
  tt_sink result[TT_MAX_RESULTS];         /* by unit */
  tt_sink total[TT_MAX_TOTALS]; /* by cell; summed over outer too where outer_stride is 0 */
} tt_job;

enum { TT_STREAMS = TT_MAX_INPUTS + TT_MAX_OUTPUTS }; /* the inputs, then the outputs */

static inline const tt_stream *tt_stream_at(const tt_job *job, int stream) {
  return stream < TT_MAX_INPUTS ? &job->input[stream] : &job->output[stream - TT_MAX_INPUTS];
}

/* A GPU takes such rows as columns, if in every stream the segments of neighbouring cells adjoin.
 */
TT_CONSTEXPR bool tt_has_short_rows(const tt_job *job) {
  return job->traversal == TT_ROWS && job->group == 1 && job->length <= 256 && job->segments >= 8;
}

/* Copies elements between two strided views that do not overlap. The last axis is the one with the
 * smallest stride in `to`. With no `from`, every element is set to the low bytes of `fill`. If the
 * dtypes differ, one is a float type, and the other is too, or is int8 and counts in `scale`s. */
typedef struct tt_copy {
  void *to;
  const void *from;
  uint64_t fill;
  trimtab_dtype to_dtype, from_dtype;
  double scale;
  int rank; /* at least 1; no extent is 0 */
  int64_t extents[TRIMTAB_MAX_RANK];
  int64_t to_strides[TRIMTAB_MAX_RANK], from_strides[TRIMTAB_MAX_RANK];
} tt_copy;

/* Adds up partial sums, from[outer][part][cell], over their parts. `from` is dense, and has the
 * compute type of `dtype`. */
typedef struct tt_collect {
  const void *from;
  trimtab_dtype dtype;
  int64_t outer, parts, cells;
  tt_sink sink;
} tt_collect;

TT_CONSTEXPR int64_t tt_elements_of(const tt_job *job) {
  return job->outer * job->cells * job->segments * job->length;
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

TT_CONSTEXPR int64_t tt_min(int64_t a, int64_t b) { return a < b ? a : b; }
TT_CONSTEXPR int64_t tt_max(int64_t a, int64_t b) { return a > b ? a : b; }
TT_CONSTEXPR int64_t tt_divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
TT_CONSTEXPR int64_t tt_round_up(int64_t a, int64_t b) { return tt_divide_up(a, b) * b; }

#endif
