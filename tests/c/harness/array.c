#include "harness/array.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const struct {
  const char *name;
  int bytes, fraction_bits;
  double rebias; /* 16-bit types: 2 to the power of float64's exponent bias less their own */
} formats[] = {
    [TRIMTAB_FLOAT32] = {"f32", 4, 23, 0},        [TRIMTAB_FLOAT64] = {"f64", 8, 52, 0},
    [TRIMTAB_FLOAT16] = {"f16", 2, 10, 0x1p1008}, [TRIMTAB_BFLOAT16] = {"bf16", 2, 7, 0x1p896},
    [TRIMTAB_INT32] = {"i32", 4, 0, 0},           [TRIMTAB_INT64] = {"i64", 8, 0, 0},
    [TRIMTAB_BOOL] = {"bool", 1, 0, 0},           [TRIMTAB_INT8] = {"i8", 1, 0, 0},
};

void text_add(text *to, const char *format, ...) {
  const size_t used = strlen(to->characters);
  va_list values;
  va_start(values, format);
  vsnprintf(to->characters + used, sizeof to->characters - used, format, values);
  va_end(values);
}

void text_add_shape(text *to, const shape *s) {
  text_add(to, "%s", s->rank ? "" : "scalar");
  for (int axis = 0; axis < s->rank; axis++) {
    text_add(to, axis ? "x%lld" : "%lld", (long long)s->extents[axis]);
  }
}

int64_t shape_product(const shape *s, int first_axis, int end_axis) {
  int64_t product = 1;
  for (int axis = first_axis; axis < end_axis; axis++) {
    product *= s->extents[axis];
  }
  return product;
}

int64_t shape_count(const shape *s) { return shape_product(s, 0, s->rank); }

bool shape_equal(const shape *a, const shape *b) {
  return a->rank == b->rank &&
         memcmp(a->extents, b->extents, (size_t)a->rank * sizeof *a->extents) == 0;
}

shape shape_broadcast(const shape *whole, uint64_t axes, bool is_short) {
  shape part = {0};
  for (int axis = 0; axis < whole->rank; axis++) {
    if (!(axes & BIT(axis)) || part.rank > 0 || !is_short) {
      part.extents[part.rank++] = axes & BIT(axis) ? 1 : whole->extents[axis];
    }
  }
  return part;
}

int64_t shape_broadcast_index(const shape *whole, const shape *part, int64_t index) {
  int64_t found = 0, stride = 1;
  for (int back = 1; back <= part->rank; back++) {
    const int64_t extent = whole->extents[whole->rank - back];
    if (part->extents[part->rank - back] != 1) {
      found += index % extent * stride;
      stride *= extent;
    }
    index /= extent;
  }
  return found;
}

const char *dtype_name(trimtab_dtype dtype) { return formats[dtype].name; }

int64_t dtype_bytes(trimtab_dtype dtype) { return formats[dtype].bytes; }

trimtab_dtype dtype_computed_in(trimtab_dtype dtype) {
  return formats[dtype].bytes == 2 ? TRIMTAB_FLOAT32 : dtype;
}

double dtype_roundoff(trimtab_dtype dtype) { return ldexp(0.5, -formats[dtype].fraction_bits); }

static uint64_t infinity_bits(int fraction_bits) {
  return 0x7fffU >> fraction_bits << fraction_bits;
}

/* A 16-bit float is the low end of a double's exponent and the high end of its fraction. */
double dtype_widen(trimtab_dtype dtype, uint16_t narrow) {
  const int fraction_bits = formats[dtype].fraction_bits;
  const uint64_t magnitude = narrow & 0x7fffU, infinity = infinity_bits(fraction_bits);
  if (magnitude >= infinity) {
    return magnitude > infinity ? NAN : narrow >> 15 ? -INFINITY : INFINITY;
  }
  const uint64_t bits = (uint64_t)(narrow >> 15) << 63 | magnitude << (52 - fraction_bits);
  double value;
  memcpy(&value, &bits, sizeof value);
  return value * formats[dtype].rebias;
}

static uint16_t narrow(trimtab_dtype dtype, double value) {
  if (isnan(value)) {
    return 0x7fff;
  }
  const int fraction_bits = formats[dtype].fraction_bits, dropped = 52 - fraction_bits;
  const double scaled = fabs(value) / formats[dtype].rebias;
  const uint64_t infinity = infinity_bits(fraction_bits);
  uint64_t bits;
  memcpy(&bits, &scaled, sizeof bits);
  bits = (bits + (UINT64_C(1) << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
  return (uint16_t)((signbit(value) ? 0x8000U : 0) | (bits < infinity ? bits : infinity));
}

double dtype_round(trimtab_dtype dtype, double value) {
  if (dtype == TRIMTAB_INT8) {
    return isnan(value)       ? 0
           : value < INT8_MIN ? INT8_MIN
           : value > INT8_MAX ? INT8_MAX
                              : rint(value);
  }
  if (formats[dtype].bytes == 2) {
    return dtype_widen(dtype, narrow(dtype, value));
  }
  return dtype == TRIMTAB_FLOAT32 ? (float)value : value;
}

size_t array_bytes(const array *a) {
  return (size_t)(shape_count(&a->shape) * dtype_bytes(a->dtype));
}

void array_set(const array *a, int64_t index, double value) {
  switch (a->dtype) {
  case TRIMTAB_FLOAT32:
    ((float *)a->data)[index] = (float)value;
    break;
  case TRIMTAB_FLOAT64:
    ((double *)a->data)[index] = value;
    break;
  case TRIMTAB_FLOAT16:
  case TRIMTAB_BFLOAT16:
    ((uint16_t *)a->data)[index] = narrow(a->dtype, value);
    break;
  default:
    array_set_whole(a, index, (int64_t)value);
  }
}

int64_t array_get_whole(const array *a, int64_t index) {
  return a->dtype == TRIMTAB_INT64   ? ((const int64_t *)a->data)[index]
         : a->dtype == TRIMTAB_INT32 ? ((const int32_t *)a->data)[index]
                                     : ((const int8_t *)a->data)[index];
}

void array_set_whole(const array *a, int64_t index, int64_t value) {
  if (a->dtype == TRIMTAB_INT64) {
    ((int64_t *)a->data)[index] = value;
  } else if (a->dtype == TRIMTAB_INT32) {
    ((uint32_t *)a->data)[index] = (uint32_t)value;
  } else {
    ((uint8_t *)a->data)[index] = (uint8_t)value;
  }
}

shape random_shape(uint64_t *state, int rank, int64_t most) {
  static const int limits[] = {2, 5, 9, 40, 150, 1500};
  shape s = {.rank = rank};
  do {
    for (int axis = 0; axis < rank; axis++) {
      s.extents[axis] = 1 + random_below(state, limits[random_below(state, rank > 5 ? 3 : 6)]);
    }
  } while (shape_count(&s) > most);
  return s;
}

void array_randomise(const array *a, uint64_t *state, double centre, double reach) {
  const int64_t count = shape_count(&a->shape);
  for (int64_t i = 0; i < count; i++) {
    array_set(a, i, centre + reach * 0x1p-63 * (double)(int64_t)random_bits(state));
  }
}
