/* What a planner knows of a GPU, and of what TRIMTAB_GPU_PLAN asks for. */
#ifndef TT_PLAN_GPU_CARD_H
#define TT_PLAN_GPU_CARD_H

#include "plan/gpu/costs.h"
#include "plan/gpu/kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A plan, as docs/tuning.md spells it. A word counts from 1 in its list, and 0 leaves a knob open.
 */
typedef struct tt_knobs {
  int kernel, without, variant, activation, scope, split, apart, tile, lanes, parts, slots, stages;
} tt_knobs;

typedef struct tt_gpu {
  int multiprocessors;
  int shared_bytes; /* of a multiprocessor */
  int max_cluster;  /* 1 without clusters */
  /* A cluster stays within one group of multiprocessors, so some may be left over. By size: */
  int clustered_multiprocessors[TT_MAX_CLUSTER + 1];
  double bytes_per_microsecond, l2_bytes; /* the first at its peak */
  const tt_costs *costs;
  tt_knobs forced;
  bool logs, logs_candidates;
} tt_gpu;

/* Those of the nearest compute capability that has any. */
const tt_costs *tt_costs_for(int capability);

/* Sets the last three fields from a value of TRIMTAB_GPU_PLAN. */
trimtab_status tt_gpu_read_request(const char *text, tt_gpu *gpu);

/* Ends a line of the log. */
void tt_log_knobs(const tt_knobs *knobs);

typedef struct tt_model {
  const char *name, *term_names;
  const void *costs;
  size_t bytes; /* of those */
} tt_model;

#define TT_TERM_NAME(name) #name " "
#define TT_MODEL(gpu, name, TERMS)                                                                 \
  ((tt_model){#name, TERMS(TT_TERM_NAME), &(gpu)->costs->name, sizeof((gpu)->costs->name)})
#define TT_MODEL_BY_TRAVERSAL(gpu, job, name, TERMS)                                               \
  ((job)->traversal == TT_INNER_REDUCTION ? TT_MODEL(gpu, inner_##name, TERMS)                     \
                                          : TT_MODEL(gpu, outer_##name, TERMS))

/* A candidate's time. One that differs from what is forced loses to any that does not. */
double tt_predict(const tt_gpu *gpu, tt_model model, const void *terms, tt_knobs knobs);

#ifdef __cplusplus
}
#endif

#endif
