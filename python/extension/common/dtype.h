/* DLPack's dtypes as the library's. */
#ifndef TRIMTAB_PYTHON_DTYPE_H
#define TRIMTAB_PYTHON_DTYPE_H

#include "trimtab.h"

#include <dlpack.h>

#if DLPACK_MAJOR_VERSION != 1 || DLPACK_MINOR_VERSION < 3
#error "trimtab needs dlpack.h 1.3 or a later 1.x, which PyTorch has from 2.10 on"
#endif

static inline bool translate_dtype(DLDataType from, trimtab_dtype *to) {
  static const struct {
    uint8_t code, bits;
    trimtab_dtype dtype;
  } known[] = {{kDLFloat, 32, TRIMTAB_FLOAT32}, {kDLBfloat, 16, TRIMTAB_BFLOAT16},
               {kDLFloat, 16, TRIMTAB_FLOAT16}, {kDLFloat, 64, TRIMTAB_FLOAT64},
               {kDLInt, 32, TRIMTAB_INT32},     {kDLInt, 64, TRIMTAB_INT64},
               {kDLBool, 8, TRIMTAB_BOOL},      {kDLInt, 8, TRIMTAB_INT8}};
  for (size_t i = 0; i < sizeof known / sizeof *known; i++) {
    if (from.code == known[i].code && from.bits == known[i].bits) {
      *to = known[i].dtype;
      return true;
    }
  }
  return false;
}

#endif
