/* What a gradient should be that is summed to the shape of a broadcast operand. */
#ifndef TEST_TOTALS_H
#define TEST_TOTALS_H

#include "harness/data.h"
#include "harness/sized.h"

/* The dtype that one job may store a term in, for another to read. float64 allows nothing. */
typedef struct rounding {
  trimtab_dtype dtype;
  double tolerance; /* for each unit of size */
} rounding;

/* A term that may or may not have been rounded. */
PER_ELEMENT sized maybe_rounded(sized term, rounding r) {
  if (dtype_bytes(r.dtype) == 2) {
    const double error = r.tolerance * term.size;
    const double low = dtype_round(r.dtype, term.value - error);
    const double high = dtype_round(r.dtype, term.value + error);
    term.size += fmax(fabs(low - term.value), fabs(high - term.value)) / r.tolerance;
  }
  return term;
}

typedef struct totals {
  sized *expected; /* NULL: the gradient is not wanted */
  const int32_t *place;
  accumulator *sums;
  int64_t count, elements;
  rounding rounding;
} totals;

static inline totals totals_open(worker *w, sized *expected, const shape *whole, shape part,
                                 rounding r) {
  const int64_t count = shape_count(&part);
  return !expected ? (totals){0}
                   : (totals){expected,
                              broadcast_map(w, whole, &part),
                              worker_take_zeros(w, count, sizeof(accumulator)),
                              count,
                              shape_count(whole),
                              r};
}

PER_ELEMENT void totals_add(const totals *t, int64_t index, sized term) {
  if (t->expected) {
    accumulate(&t->sums[t->place[index]],
               t->count < t->elements ? maybe_rounded(term, t->rounding) : term);
  }
}

static inline void totals_close(const totals *t) {
  for (int64_t i = 0; t->expected && i < t->count; i++) {
    t->expected[i] = total_of(&t->sums[i], t->elements / t->count);
  }
}

#endif
