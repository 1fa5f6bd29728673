/* The life of one API call: open it, plan steps, then measure or run them. Nothing is written
 * before tt_call_finish, so every check that comes earlier leaves the outputs untouched. */
#ifndef TT_OPS_CALL_H
#define TT_OPS_CALL_H

#include "core/backend.h"
#include "ops/pass.h"
#include "plan/step.h"

enum { TT_MAX_STEPS = 16, TT_MAX_COLLECTS = 2, TT_MAX_COPIES = 12 };

typedef struct tt_call {
  const trimtab_context *context;
  trimtab_context own_context;
  const tt_backend *backend;
  size_t *measure; /* where a workspace query wants its answer; NULL in a real call */
  tt_arena arena;
  /* These run in this order. */
  int copies, steps, collects;
  tt_copy copy[TT_MAX_COPIES];
  tt_step step[TT_MAX_STEPS];
  tt_collect collect[TT_MAX_COLLECTS];
} tt_call;

trimtab_status tt_call_open(tt_call *call, const tt_request *request);

tt_step *tt_call_step(tt_call *call, const tt_frame *frame, tt_form form);

/* Sets every element to the low bytes of `bits`. An absent or empty tensor is left out. */
void tt_call_fill(tt_call *call, const trimtab_tensor *tensor, uint64_t bits);

/* Between tensors of one shape, with the conversion that tt_copy describes. */
void tt_call_copy(tt_call *call, const trimtab_tensor *to, const trimtab_tensor *from,
                  double scale);

trimtab_status tt_call_finish(tt_call *call);

/* Its three parts, for a call that runs in several batches. The second answers a workspace query,
 * or else checks that the workspace has room for so much of the arena. */
void tt_call_take_scratch(tt_call *call);
trimtab_status tt_call_demand(const tt_call *call, size_t bytes);
trimtab_status tt_call_run(tt_call *call);

#endif
