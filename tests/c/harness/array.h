/* Row-major arrays on the host, of any type, read and written as doubles or as exact integers. */
#ifndef TEST_ARRAY_H
#define TEST_ARRAY_H

#include <trimtab.h>

#define COUNT_OF(items) ((int)(sizeof(items) / sizeof((items)[0])))

/* Sets of axes and of tensors are bit masks. */
#define BIT(index) (UINT64_C(1) << (index))

typedef struct shape {
  int rank;
  int64_t extents[TRIMTAB_MAX_RANK];
} shape;

#define SHAPE(...) ((shape){COUNT_OF(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})

typedef struct array {
  void *data; /* NULL: absent */
  trimtab_dtype dtype;
  shape shape;
} array;

/* The float types come first, then int32 and int64. */
enum { DTYPES = 4, ARITHMETIC_DTYPES = 6 };

/* Text that grows, and is cut short when full. */
typedef struct text {
  char characters[640];
} text;

void text_add(text *to, const char *format, ...) __attribute__((format(printf, 2, 3)));
void text_add_shape(text *to, const shape *s);

int64_t shape_product(const shape *s, int first_axis, int end_axis);
int64_t shape_count(const shape *s);
bool shape_equal(const shape *a, const shape *b);
/* With size 1 on `axes`. If `is_short`, it lacks the leading ones of those. */
shape shape_broadcast(const shape *whole, uint64_t axes, bool is_short);
/* Where the element at `index` of `whole` lies in `part`, which broadcasts to it. */
int64_t shape_broadcast_index(const shape *whole, const shape *part, int64_t index);

static inline bool dtype_is_float(trimtab_dtype dtype) { return (int)dtype < DTYPES; }

const char *dtype_name(trimtab_dtype dtype);
int64_t dtype_bytes(trimtab_dtype dtype);
trimtab_dtype dtype_computed_in(trimtab_dtype dtype);
/* The greatest relative error of one rounding. */
double dtype_roundoff(trimtab_dtype dtype);
/* For a float type, or for int8, which saturates. */
double dtype_round(trimtab_dtype dtype, double value);
double dtype_widen(trimtab_dtype dtype, uint16_t narrow) __attribute__((const));

size_t array_bytes(const array *a);
void array_set(const array *a, int64_t index, double value);

/* For the types that are not floats. Setting keeps the low bits. */
int64_t array_get_whole(const array *a, int64_t index);
void array_set_whole(const array *a, int64_t index, int64_t value);

static inline double array_get(const array *a, int64_t index) {
  switch (a->dtype) {
  case TRIMTAB_FLOAT32:
    return ((const float *)a->data)[index];
  case TRIMTAB_FLOAT64:
    return ((const double *)a->data)[index];
  case TRIMTAB_FLOAT16:
  case TRIMTAB_BFLOAT16:
    return dtype_widen(a->dtype, ((const uint16_t *)a->data)[index]);
  default:
    return (double)array_get_whole(a, index);
  }
}

static inline double array_get_or(const array *a, int64_t index, double absent) {
  return a->data ? array_get(a, index) : absent;
}

/* SplitMix64, so that a case has the same data on every machine. */
static inline uint64_t random_bits(uint64_t *state) {
  uint64_t bits = *state += 0x9e3779b97f4a7c15U;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
  return bits ^ (bits >> 31);
}

static inline int random_below(uint64_t *state, int end) {
  return (int)(random_bits(state) % (uint64_t)end);
}

#define RANDOM_ITEM(state, items) ((items)[random_below(state, COUNT_OF(items))])

/* A shape of at most `most` elements, with axes of very different sizes. */
shape random_shape(uint64_t *state, int rank, int64_t most);

/* Fills `a` evenly from centre - reach to centre + reach. */
void array_randomise(const array *a, uint64_t *state, double centre, double reach);

#endif
