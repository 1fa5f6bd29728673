/* What the API asks of a kind of device. */
#ifndef TT_CORE_BACKEND_H
#define TT_CORE_BACKEND_H

#include "trimtab.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tt_step tt_step;
typedef struct tt_merge tt_merge;
typedef struct tt_copy tt_copy;
typedef struct tt_collect tt_collect;
typedef struct tt_rnn_backend tt_rnn_backend;

typedef struct tt_backend {
  /* Starts a call and names its code path, or says why the device cannot be used. The others are
   * called only after it, and on the same thread. */
  trimtab_status (*open)(const trimtab_context *context, const char **name);
  /* Sets the step's plan, and gives the bytes of its scratch. Those depend on which of the job's
   * operands are present, never on their addresses. Both this and `run` may rewrite the job. */
  size_t (*plan)(tt_step *step);
  trimtab_status (*run)(const trimtab_context *context, tt_step *step);
  trimtab_status (*copy)(const trimtab_context *context, const tt_copy *copy);
  trimtab_status (*collect)(const trimtab_context *context, const tt_collect *collect);
  trimtab_status (*merge)(const trimtab_context *context, const tt_merge *merge);
  const tt_rnn_backend *(*rnn)(trimtab_dtype dtype);
  bool stores_prologue; /* so a job with a prologue must have its first output */
} tt_backend;

extern const tt_backend tt_cpu_backend;
extern const tt_backend tt_cuda_backend;

#ifdef __cplusplus
}
#endif

#endif
