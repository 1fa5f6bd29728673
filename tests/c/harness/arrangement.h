/* Which tensors a case has and how they lie in memory, and the calls that follow from that. */
#ifndef TEST_ARRANGEMENT_H
#define TEST_ARRANGEMENT_H

#include "harness/call.h"
#include "harness/table.h"

typedef struct family_pass {
  const char *name;
  invoker invoke;
  uint64_t inputs, outputs;
} family_pass;

/* Sets and arrays of tensors are indexed by the family's own enum. */
typedef struct family {
  int tensors;
  const char *names[MAX_ARGUMENTS];
  family_pass passes[PASSES];
} family;

typedef struct arrangement {
  uint64_t absent;
  view views[MAX_ARGUMENTS];
  int in_place; /* 0, or which of the inputs that fit an output takes the place of */
} arrangement;

void text_add_tensors(text *to, const char *const *names, const char *label, uint64_t tensors);
void text_add_views(text *to, const char *const *names, const view *views, uint64_t tensors);
void text_add_arrangement(text *to, const family *f, const arrangement *a);

/* Gives the view to those of `tensors` that can have it. */
void arrangement_set_views(arrangement *a, const family *f, uint64_t tensors, view v);

/* Leaves out some of the `optional` tensors, and gives some of the others a view. */
arrangement arrangement_draw(sampler *s, const family *f, uint64_t optional);

/* The call of one pass, with room for what its outputs should be. `tensors` has the type and the
 * shape of each, and the data of the inputs. Only those in `full` may share their memory. */
call arranged_call(worker *w, const family *f, int which_pass, const arrangement *a,
                   const array *tensors, uint64_t full);

/* Says what an element of a float output should be, if that output is wanted. */
static inline void expect(const call *c, int tensor, int64_t index, sized value) {
  if (c->arguments[tensor].expected) {
    c->arguments[tensor].expected[index] = value;
  }
}

#endif
