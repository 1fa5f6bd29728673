/* What the GRU asks of a kind of device, beyond core/backend.h. Sizes never depend on addresses. */
#ifndef TT_CORE_RNN_BACKEND_H
#define TT_CORE_RNN_BACKEND_H

#include "trimtab.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tt_gate_matrices tt_gate_matrices;
typedef struct tt_scan tt_scan;
typedef struct tt_product tt_product;
typedef struct tt_projection tt_projection;
typedef struct tt_live_copy tt_live_copy;

/* `packed` and `scratch` are aligned to TT_SCRATCH_ALIGNMENT. */
typedef struct tt_gru_backend {
  /* Depends only on dtype, is_projection, units and depth. */
  size_t (*packed_bytes)(const tt_gate_matrices *matrices);
  trimtab_status (*pack)(const trimtab_context *context, const tt_gate_matrices *matrices,
                         void *packed);
  size_t (*scan_bytes)(const trimtab_context *context, const tt_scan *scan);
  trimtab_status (*scan)(const trimtab_context *context, const tt_scan *scan, void *scratch);
  size_t (*product_bytes)(const trimtab_context *context, const tt_product *product);
  trimtab_status (*product)(const trimtab_context *context, const tt_product *product,
                            void *scratch);
  size_t (*project_bytes)(const trimtab_context *context, const tt_projection *projection);
  trimtab_status (*project)(const trimtab_context *context, const tt_projection *projection,
                            void *scratch);
  trimtab_status (*copy_live)(const trimtab_context *context, const tt_live_copy *copy);
} tt_gru_backend;

extern const tt_gru_backend tt_cpu_gru_backend;
extern const tt_gru_backend tt_cuda_gru_backend;

#ifdef __cplusplus
}
#endif

#endif
