/* Moves values between tables and a job's vectors, which have types and strides of their own. */
#ifndef TT_CPU_RUNTIME_ARRAYS_H
#define TT_CPU_RUNTIME_ARRAYS_H

#include "cpu/runtime/tables.h"

/* Cuts the bits of a double, or a vector of them, to 13 significant ones, and sets the last if any
 * were lost. A float holds that exactly, on the same side of each 16-bit tie as the double. */
#define LOST_BITS ((UINT64_C(1) << 40) - 1)
#define ROUNDED_TO_ODD(bits) (((bits) | (((bits)&LOST_BITS) + LOST_BITS)) & ~LOST_BITS)

#if IS_WHOLE
static inline real read_element(trimtab_dtype dtype, const void *from) {
  return lane_splat(dtype, from)[0];
}

static inline void write_element(const tt_output_array *out, void *to, real value) {
  lane_store_some(out->to.dtype, to, lane_of(value), 1);
}
#else
static inline double read_element(trimtab_dtype dtype, const void *from) {
  if (tt_dtype_bytes(dtype) == 2) {
    return floats_from_halves(dtype, (halves){*(const uint16_t *)from})[0];
  }
  return dtype == TRIMTAB_FLOAT64 ? *(const double *)from : *(const float *)from;
}

static inline void write_element(const tt_output_array *out, void *to, real given) {
  const trimtab_dtype dtype = out->to.dtype;
  double value = out->scale * given;
  if (out->keep != 0) {
    value += out->keep * read_element(dtype, to);
  }
  if (tt_dtype_bytes(dtype) == 2) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits = ROUNDED_TO_ODD(bits);
    memcpy(&value, &bits, sizeof value);
    *(uint16_t *)to = halves_from_floats(dtype, (floats){(float)value})[0];
  } else if (dtype == TRIMTAB_FLOAT64) {
    *(double *)to = value;
  } else {
    *(float *)to = (float)value;
  }
}
#endif

/* Some indices of some outer indices, as `count` evenly spaced stretches of `length` elements. */
typedef struct stretches {
  char *data;
  int64_t count, pitch, length, stride; /* pitch and stride are in bytes */
  int64_t in_lanes;                     /* how many of a stretch can move as whole vectors */
} stretches;

static inline stretches stretches_of(const tt_array *array, tt_range outers, tt_range indices) {
  const int64_t bytes = tt_dtype_bytes(array->dtype);
  stretches s = {.count = outers.count,
                 .pitch = array->outer_stride * bytes,
                 .length = indices.count,
                 .stride = array->stride * bytes};
  s.data = (char *)array->data + (outers.first * s.pitch + indices.first * s.stride);
  if (s.length == 1) {
    s.stride = s.pitch;
  }
  if (s.pitch == s.length * s.stride) {
    s.length *= s.count;
    s.count = 1;
  }
  if (s.stride == bytes && fits_lanes(array->dtype)) {
    s.in_lanes = s.length & -(int64_t)LANES;
  }
  return s;
}

static inline void read_array(const tt_array *array, tt_range outers, tt_range indices, real *to) {
  if (!array->data) {
    fill_values(to, IS_WHOLE ? (real)array->absent.whole : (real)array->absent.fraction,
                outers.count * indices.count);
    return;
  }
  const stretches s = stretches_of(array, outers, indices);
  const trimtab_dtype dtype = array->dtype;
  for (int64_t stretch = 0; stretch < s.count; stretch++, to += s.length) {
    const char *from = s.data + stretch * s.pitch;
    for (int64_t at = 0; at < s.in_lanes; at += LANES) {
      lane_store(REAL_DTYPE, to + at, lane_load(dtype, from + at * s.stride));
    }
    for (int64_t at = s.in_lanes; at < s.length; at++) {
      to[at] = (real)read_element(dtype, from + at * s.stride);
    }
  }
}

static inline void write_array(const tt_output_array *given, tt_range outers, tt_range indices,
                               const real *from) {
  const tt_output_array out = *given;
  const stretches s = stretches_of(&out.to, outers, indices);
  const int64_t in_lanes = out.scale == 1 && out.keep == 0 ? s.in_lanes : 0;
  for (int64_t stretch = 0; stretch < s.count; stretch++, from += s.length) {
    char *to = s.data + stretch * s.pitch;
    for (int64_t at = 0; at < in_lanes; at += LANES) {
      lane_store(out.to.dtype, to + at * s.stride, lane_load(REAL_DTYPE, from + at));
    }
    for (int64_t at = in_lanes; at < s.length; at++) {
      write_element(&out, to + at * s.stride, from[at]);
    }
  }
}

#endif
