/* What a gradient should be that is summed to the shape of a broadcast operand. */
#ifndef TEST_TOTALS_H
#define TEST_TOTALS_H

#include "harness/data.h"
#include "harness/sized.h"

/* How one job may store a term, for another to read. */
typedef struct rounding {
  unsigned dtypes;  /* a bit for each; none if a single job does it all */
  double tolerance; /* for each unit of size */
} rounding;

/* A term that may have been stored in a narrower dtype, and is then summed in float32. */
PER_ELEMENT sized maybe_rounded(sized term, rounding r) {
  const double error = r.tolerance * term.size;
  double worst = 0;
  for (trimtab_dtype dtype = TRIMTAB_FLOAT32; r.dtypes >> dtype; dtype++) {
    if (r.dtypes & BIT(dtype) && dtype_roundoff(dtype) > r.tolerance) {
      const double summing = ROUNDINGS_ALLOWED * 0x1p-24 - r.tolerance; /* 0 unless in float64 */
      const double low = dtype_round(dtype, term.value - error),
                   high = dtype_round(dtype, term.value + error);
      worst = fmax(worst, fmax(fabs(low - term.value), fabs(high - term.value)) +
                              summing * fabs(term.value));
    }
  }
  return (sized){term.value, term.size + worst / r.tolerance};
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
