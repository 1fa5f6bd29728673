/* One call of the library, with what each of its outputs should be. */
#ifndef TEST_CALL_H
#define TEST_CALL_H

#include "harness/sized.h"
#include "harness/view.h"
#include "harness/worker.h"

enum { MAX_ARGUMENTS = 48 };
enum { FORWARD, BACKWARD, DOUBLE_BACKWARD, PASSES };

/* An input has data, an output has expectations, one updated in place has both. */
typedef struct argument {
  const char *name; /* NULL: absent */
  array values;
  sized *expected;
  array exact; /* in place of `expected`, for integers that a double cannot hold */
  view view;
  bool on_host; /* an input that stays in the CPU's memory, whatever the device */
  bool channels_last;
  bool in_place; /* this output is the very same view as the input `overwrites` */
  int overwrites;
} argument;

/* Makes the call, or with `workspace_bytes`, asks for its workspace. `tensors` is indexed as the
 * arguments are, and has NULL for an absent one. */
typedef trimtab_status (*invoker)(const void *operation, const trimtab_context *context,
                                  const trimtab_tensor *const *tensors, size_t *workspace_bytes);

/* What an invoker returns, for the library's `function`. */
#define INVOKE(function, context, operation, args, workspace_bytes)                                \
  ((workspace_bytes) ? function##_workspace(context, operation, args, workspace_bytes)             \
                     : function(context, operation, args))

typedef struct call {
  const char *name;
  invoker invoke;
  const void *operation;
  trimtab_dtype compute_dtype;
  argument arguments[MAX_ARGUMENTS];
} call;

/* A call's outputs, indexed as its arguments are. */
typedef struct outcome {
  bool ran;
  array outputs[MAX_ARGUMENTS];
} outcome;

typedef enum attempt { FIRST_ATTEMPT, REPEAT_ATTEMPT } attempt;

/* Runs the call with poison in its outputs, its workspace and all the gaps between, and checks that
 * it wrote nowhere else. A repeat has another poison, and on the CPU another schedule. */
outcome call_run(worker *w, const call *c, attempt which);

/* Compares every element of a first attempt with what is expected, and checks that a repeat gives
 * the same bits. */
void call_judge(worker *w, const call *c, const outcome *first);

/* Runs the call, and judges it. */
outcome call_check(worker *w, const call *c);

/* Runs `variant`, each of whose outputs must have the bits that end the same one in `original`,
 * if that has it. */
void call_check_same_bits(worker *w, const call *variant, const outcome *original);

/* Checks that the bits stay the same when every argument is TIDY and none is overwritten. */
void call_check_tidy_twin(worker *w, const call *c, const outcome *original);

#endif
