/* The work that a back end is given, with every question of strides and options already settled.
 *
 * A job's elements are indexed by (outer, channel, segment, position). A channel's segments *
 * length elements share their parameters. A group is `group_size` neighbouring channels of one
 * outer index, whose elements share their statistics. A job reduces each group's sums, finalizes
 * them into coefficients, and applies a pointwise formula, adding up parameter gradients for each
 * channel on the way.
 *
 *                             traversal   outer   channels   group_size   segments    length
 *   layer, RMS                row norm    rows    width      width        1           1
 *   group, channels first     inner       N       C          C / G        1           H * W
 *   batch, channels first     inner       1       C          1            N           H * W
 *   group, channels last      outer       N       C          C / G        H * W       1
 *   batch, channels last      outer       1       C          1            N * H * W   1
 *   [M, N, K] to [N]          inner       1       N          1            M           K
 *   [M, N, K] to [M, K]       outer       M       K          1            N           1
 *
 * Arithmetic is laid out as the reduction to its smaller operand, which is then a parameter.
 *
 * No extent is 0. An output may be the very same memory as an input: an element's inputs are read
 * for the last time before its outputs are written. */
#ifndef TT_PLAN_JOB_H
#define TT_PLAN_JOB_H

#include "core/workspace.h"
#include "formula/signature.h"

typedef enum tt_traversal {
  TT_INNER_REDUCTION, /* positions are contiguous */
  TT_OUTER_REDUCTION, /* channels are contiguous, and length is 1 */
  /* Channels are contiguous single elements, and all in one group. The outer index of a parameter
   * or a dparam counts samples, and `saved` has the compute type. The bits of a group's outputs
   * must not depend on `outer`. */
  TT_ROW_NORM
} tt_traversal;

enum { TT_BLOCK_CHANNELS = 32 };

/* One value for each element, at any alignment. Strides are in elements. */
typedef struct tt_operand {
  void *data;     /* NULL: absent */
  bool is_splat;  /* its stride is 0, and not 1, along the traversal's contiguous axis */
  bool is_narrow; /* it has the job's narrow dtype */
  int64_t channel_stride;
  int64_t strides[TRIMTAB_MAX_RANK]; /* along tt_job.extents */
} tt_operand;

/* One value for each channel or group of each outer index, in a type of its own. */
typedef struct tt_array {
  void *data; /* NULL: absent */
  trimtab_dtype dtype;
  tt_number absent; /* what an absent array reads as */
  int64_t outer_stride, stride;
} tt_array;

/* An array to write: scale * value, plus keep * its old value unless keep is 0. Integers are
 * written as they are. */
typedef struct tt_output_array {
  tt_array to;
  double scale, keep;
} tt_output_array;

typedef struct tt_job {
  tt_form form;
  trimtab_dtype narrow_dtype; /* float32 if no operand is narrow */
  tt_traversal traversal;
  tt_settings settings;
  bool reduces;   /* if not, each group is finalized from an empty state */
  bool prepares;  /* it has an input or a parameter for formula_prepare */
  bool is_shared; /* it runs in the halves of share.h */
  int64_t outer, channels, group_size, segments, length;
  int64_t samples;   /* in a row norm, equal shares of the rows that have their own parameters */
  int64_t block_gap; /* int8 columns: the elements that operands skip after each TT_BLOCK_CHANNELS
                        channels */
  /* Outer and segment indices are each a row-major index into several axes, where strides kept
   * those from merging: first outer_rank axes, then segment_rank. Both are at least 1. */
  int outer_rank, segment_rank;
  int64_t extents[TRIMTAB_MAX_RANK];
  tt_operand input[TT_MAX_INPUTS], output[TT_MAX_OUTPUTS];
  tt_array parameter[TT_MAX_PARAMETERS];  /* by channel */
  tt_array saved[TT_MAX_SAVED];           /* by group */
  tt_output_array result[TT_MAX_RESULTS]; /* by group */
  tt_output_array
      dparam[TT_MAX_DPARAMS]; /* by channel; summed over outer too where outer_stride is 0 */
} tt_job;

enum { TT_OPERANDS = TT_MAX_INPUTS + TT_MAX_OUTPUTS }; /* the inputs, then the outputs */

static inline const tt_operand *tt_operand_at(const tt_job *job, int operand) {
  return operand < TT_MAX_INPUTS ? &job->input[operand] : &job->output[operand - TT_MAX_INPUTS];
}

static inline int tt_operand_bytes(const tt_job *job, int operand) {
  return tt_operand_at(job, operand)->is_narrow ? 2
         : operand < TT_MAX_INPUTS              ? tt_dtype_bytes(job->form.dtype)
                                                : tt_dtype_bytes(tt_output_dtype(job->form));
}

/* How many outer indices a parameter or a dparam has. */
TT_CONSTEXPR int64_t tt_array_outers(const tt_job *job, const tt_array *given) {
  return given->outer_stride == 0 ? 1 : job->traversal == TT_ROW_NORM ? job->samples : job->outer;
}

/* A GPU takes such rows as columns, if in every operand the segments of neighbouring channels
 * adjoin.
 */
TT_CONSTEXPR bool tt_has_short_rows(const tt_job *job) {
  return job->traversal == TT_INNER_REDUCTION && job->group_size == 1 && job->length <= 256 &&
         job->segments >= 8;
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

/* Adds up partial sums, from[outer][part][channel], over their parts. `from` is dense, and has the
 * compute type of `dtype`. */
typedef struct tt_collect {
  const void *from;
  trimtab_dtype dtype;
  int64_t outer, parts, channels;
  tt_output_array out;
} tt_collect;

TT_CONSTEXPR int64_t tt_elements_of(const tt_job *job) {
  return job->outer * job->channels * job->segments * job->length;
}

/* As a set. A parameter that reads as a number is absent. */
static inline unsigned tt_present_operands(const tt_job *job) {
  unsigned present = 0;
  for (int i = 0; i < TT_MAX_INPUTS; i++) {
    present |= (job->input[i].data ? TT_INPUT(i) : 0) |
               (i < TT_MAX_OUTPUTS && job->output[i].data ? TT_OUTPUT(i) : 0) |
               (i < TT_MAX_PARAMETERS && job->parameter[i].data ? TT_PARAMETER(i) : 0) |
               (i < TT_MAX_DPARAMS && job->dparam[i].to.data ? TT_DPARAM(i) : 0);
  }
  return present;
}

static inline unsigned tt_prologue_operands(const tt_job *job) {
  return tt_present_operands(job) & tt_signature_of(job->form).prologue;
}

#endif
