/* A variant is the engine and every family, built for one instruction set and one compute type. */
#ifndef TT_CPU_RUNTIME_VARIANT_H
#define TT_CPU_RUNTIME_VARIANT_H

#include "plan/step.h"

/* Converts contiguous elements as `copy` asks, in whole vectors: both buffers need room for that.
 */
typedef void tt_converter(const tt_copy *copy, char *to, const char *from, int64_t count);

typedef struct tt_engine {
  int lanes;
  void (*run)(const trimtab_context *context, tt_step *step);
  void (*run_half)(const trimtab_context *context, tt_step *step);
  void (*merge)(const tt_merge *merge);
  void (*collect)(const trimtab_context *context, const tt_collect *collect);
  tt_converter *convert;
} tt_engine;

/* Keeps apart the names that variants export: VARIANT(engine) may be tt_engine_avx2_float32. */
#define VARIANT(name) TT_JOIN(name, TT_VARIANT)
#define TT_JOIN(name, variant) TT_JOIN_EXPANDED(name, variant)
#define TT_JOIN_EXPANDED(name, variant) tt_##name##_##variant

#endif
