/* A job whose groups go on in other processes. It runs in two halves, with their sums in between.
 */
#ifndef TT_PLAN_SHARE_H
#define TT_PLAN_SHARE_H

#include "plan/job.h"

/* Each group's state and then its count of elements, from one or more processes. The count travels
 * with the state so that the host never has to ask a device for it. All zeros are no elements. */
typedef struct tt_sums {
  tt_array first_word; /* of the compute type; the outer index counts the parts */
  int64_t word_stride, parts;
} tt_sums;

TT_CONSTEXPR int tt_sums_width(tt_form form) { return tt_signature_of(form).state + 1; }

/* Merges the parts of `from`, in an order that their number fixes. */
typedef struct tt_merge {
  tt_form form;
  int64_t groups;
  tt_sums from, to;
} tt_merge;

/* The first half reduces, and writes `sums`. The second merges those, finalizes and applies. The
 * job has one outer index, and a group for each channel. */
typedef struct tt_half {
  bool is_second;
  unsigned unbiased; /* results, by index, that are variances over count - 1 */
  tt_sums sums;
} tt_half;

/* A result, for a group that turns out to have `count` elements. With too few, statistics are NaN
 * and running ones stay. */
TT_CONSTEXPR tt_output_array tt_result_for_count(tt_output_array out, bool is_running,
                                                 bool is_unbiased, double count) {
  const double lost = is_unbiased;
  if (count > lost) {
    out.scale *= count / (count - lost);
  } else if (is_running) {
    out.to.data = NULL;
  } else {
    out.scale = NAN;
  }
  return out;
}

#endif
