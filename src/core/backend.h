/* What the API asks of a kind of device. */
#ifndef TT_CORE_BACKEND_H
#define TT_CORE_BACKEND_H

#include "trimtab.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tt_job tt_job;
typedef struct tt_half tt_half;
typedef struct tt_merge tt_merge;
typedef struct tt_copy tt_copy;
typedef struct tt_collect tt_collect;

typedef struct tt_backend {
  /* Starts a call and names its code path, or says why the device cannot be used. The others are
   * called only after it, and on the same thread. */
  trimtab_status (*open)(const trimtab_context *context, const char **name);
  /* Depends on which of the job's operands are present, never on their addresses. */
  size_t (*scratch_bytes)(const trimtab_context *context, const tt_job *job);
  trimtab_status (*run)(const trimtab_context *context, const tt_job *job, void *scratch);
  trimtab_status (*copy)(const trimtab_context *context, const tt_copy *copy);
  trimtab_status (*collect)(const trimtab_context *context, const tt_collect *collect);
  trimtab_status (*run_half)(const trimtab_context *context, const tt_job *job, const tt_half *half,
                             void *scratch);
  trimtab_status (*merge)(const trimtab_context *context, const tt_merge *merge);
} tt_backend;

extern const tt_backend tt_cpu_backend;
extern const tt_backend tt_cuda_backend;

#ifdef __cplusplus
}
#endif

#endif
