/* The arithmetic of the references: a float64 value, and the size of the terms that made it.
 *
 * Rounding moves a result by a small multiple of the unit roundoff times that size, however much
 * the terms cancel. So every element gets a tolerance of its own, and none is tuned by hand. */
#ifndef TEST_SIZED_H
#define TEST_SIZED_H

#include <math.h>
#include <stdint.h>

/* A result may be this many roundings of its compute type, times its size, from the reference. */
enum { ROUNDINGS_ALLOWED = 8 };

/* Passing these structs through memory would double the time that the table takes. */
#define PER_ELEMENT static inline __attribute__((always_inline))

typedef struct sized {
  double value, size;
} sized;

static inline sized given(double value) { return (sized){value, fabs(value)}; }

/* A result that must be the nearest value of its type. */
static inline sized exactly(double value) { return (sized){value, 0}; }

static inline sized plus(sized a, sized b) { return (sized){a.value + b.value, a.size + b.size}; }

static inline sized minus(sized a, sized b) { return (sized){a.value - b.value, a.size + b.size}; }

/* To first order, the relative excesses of the factors' sizes over their values add up. */
static inline sized times(sized a, sized b) {
  const double value = a.value * b.value;
  return (sized){value, fabs(a.value) * b.size + a.size * fabs(b.value) - fabs(value)};
}

static inline sized scaled(sized a, double factor) {
  return (sized){a.value * factor, a.size * fabs(factor)};
}

/* A smooth function of `argument`, given its value and derivative there. */
static inline sized function_of(sized argument, double value, double derivative) {
  return (sized){value, fabs(value) + fabs(derivative) * argument.size};
}

/* A compensated sum, which is exact enough to judge float64 kernels. */
typedef struct accumulator {
  double value, lost, size;
} accumulator;

static inline void accumulate(accumulator *sum, sized term) {
  const double value = sum->value + term.value, added = value - sum->value;
  sum->lost += (sum->value - (value - added)) + (term.value - added);
  sum->value = value;
  sum->size += term.size;
}

/* Allows one more rounding for each level of a pairwise sum of that many terms. */
static inline sized total_of(const accumulator *sum, int64_t terms) {
  const double levels = terms > 1 ? log2((double)terms) : 0;
  return (sized){isfinite(sum->value) ? sum->value + sum->lost : sum->value,
                 sum->size * (1 + levels / ROUNDINGS_ALLOWED)};
}

#endif
