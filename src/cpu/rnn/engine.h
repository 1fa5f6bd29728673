/* The GRU's kernels, built for one instruction set and one compute type. */
#ifndef TT_CPU_RNN_ENGINE_H
#define TT_CPU_RNN_ENGINE_H

#include "plan/scan.h"

/* As in tt_gru_backend. Nothing here can fail. */
typedef struct tt_gru_engine {
  size_t (*packed_bytes)(const tt_gate_matrices *matrices);
  void (*pack)(const trimtab_context *context, const tt_gate_matrices *matrices, void *packed);
  size_t (*scan_bytes)(const tt_scan *scan);
  void (*scan)(const trimtab_context *context, const tt_scan *scan, void *scratch);
  size_t (*product_bytes)(const tt_product *product);
  void (*product)(const trimtab_context *context, const tt_product *product, void *scratch);
  void (*project)(const trimtab_context *context, const tt_projection *projection);
} tt_gru_engine;

/* That of the code path which cpu/runtime/backend.c chose. */
const tt_gru_engine *tt_gru_engine_of(trimtab_dtype dtype);

#endif
