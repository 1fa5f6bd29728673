#include "fuzz/verdict.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_ELEMENTS = 1 << 17, MOST_WORKSPACE_BYTES = 1 << 25, ATTEMPTS = 2 };

static const unsigned char poisons[ATTEMPTS] = {0xff, 0x7b};

/* The memory of the tensors that have one home. */
typedef struct home {
  size_t bytes;
  bool is_written;
  unsigned char *before[ATTEMPTS], *after[ATTEMPTS];
} home;

typedef struct layout {
  bool fits;
  int64_t spans[MAX_ARGUMENTS], origins[MAX_ARGUMENTS]; /* in elements */
  home homes[MAX_ARGUMENTS];
} layout;

static int64_t element_bytes(const trimtab_tensor *t) {
  return (unsigned)t->dtype <= TRIMTAB_INT8 ? dtype_bytes(t->dtype) : 1;
}

/* A malformed tensor gets no memory. Returns false for one that is too large to get it. */
static bool find_span(const trimtab_tensor *t, int64_t *span, int64_t *origin) {
  double count = t->rank >= 0 && t->rank <= TRIMTAB_MAX_RANK, work = 1, below = 0, above = 0;
  for (int axis = 0; axis < t->rank && t->rank <= TRIMTAB_MAX_RANK; axis++) {
    const double extent = fmax((double)t->shape[axis], 0);
    const double reach = (extent - 1) * (double)t->strides[axis];
    count *= extent;
    work *= fmax(extent, 1);
    below += fmax(-reach, 0);
    above += fmax(reach, 0);
  }
  const bool fits = work <= MOST_ELEMENTS && (count == 0 || below + above < MOST_ELEMENTS);
  *span = fits && count > 0 ? (int64_t)(below + above) + 1 : 0;
  *origin = *span > 0 ? (int64_t)below : 0;
  return fits;
}

static layout lay_out(const spoiled_call *s) {
  layout l = {.fits = true};
  for (int i = 0; i < MAX_ARGUMENTS; i++) {
    const spoiled_tensor *t = &s->tensors[i];
    if (t->is_present) {
      l.fits &= find_span(&t->tensor, &l.spans[i], &l.origins[i]);
      home *h = &l.homes[t->home];
      const size_t end = (size_t)(t->shift + l.spans[i] * element_bytes(&t->tensor));
      h->bytes = end > h->bytes ? end : h->bytes;
      h->is_written |= t->is_written;
    }
  }
  return l;
}

static void fill_input(worker *w, const spoiled_tensor *t, int64_t span, unsigned char *memory) {
  const size_t bytes = (size_t)(span * element_bytes(&t->tensor));
  const size_t period =
      t->values.data && t->values.dtype == t->tensor.dtype ? array_bytes(&t->values) : 0;
  unsigned char *aligned = worker_take_zeros(w, 1, bytes);
  for (size_t at = 0; period > 0 && at < bytes; at += period) {
    memcpy(aligned + at, t->values.data, bytes - at < period ? bytes - at : period);
  }
  const array elements = {aligned, t->tensor.dtype, SHAPE(span)};
  if (t->odd_element >= 0 && period > 0 && span > 0 && elements.dtype != TRIMTAB_BOOL) {
    if (dtype_is_float(elements.dtype)) {
      array_set(&elements, t->odd_element % span, (double)t->odd_value);
    } else {
      array_set_whole(&elements, t->odd_element % span, t->odd_value);
    }
  }
  memcpy(memory + t->shift, aligned, bytes);
}

/* With no `memories`, it is for a query. */
static trimtab_status invoke(const spoiled_call *s, const layout *l, char *const *memories,
                             const trimtab_context *context, size_t *workspace_bytes) {
  trimtab_tensor tensors[MAX_ARGUMENTS];
  const trimtab_tensor *present[MAX_ARGUMENTS] = {NULL};
  for (int i = 0; i < MAX_ARGUMENTS; i++) {
    const spoiled_tensor *t = &s->tensors[i];
    tensors[i] = t->tensor;
    present[i] = t->is_present ? &tensors[i] : NULL;
    if (t->is_present && memories && !t->has_no_data) {
      tensors[i].data = memories[t->home] + t->shift + l->origins[i] * element_bytes(&t->tensor);
    }
  }
  return s->invoke(s->operation, context, present, workspace_bytes);
}

static trimtab_status attempt_call(worker *w, const spoiled_call *s, layout *l, int which,
                                   trimtab_context context) {
  char *memories[MAX_ARGUMENTS];
  for (home *h = l->homes; h < l->homes + MAX_ARGUMENTS; h++) {
    h->before[which] = memset(worker_take(w, h->bytes), poisons[which], h->bytes);
  }
  for (int i = 0; i < MAX_ARGUMENTS; i++) {
    const spoiled_tensor *t = &s->tensors[i];
    if (t->is_present && t->is_read) {
      fill_input(w, t, l->spans[i], l->homes[t->home].before[which]);
    }
  }
  for (int i = 0; i < MAX_ARGUMENTS; i++) {
    const home *h = &l->homes[i];
    memories[i] = memcpy(worker_allocate(w, h->bytes), h->before[which], h->bytes);
  }
  context.workspace =
      memset(worker_allocate(w, context.workspace_bytes), poisons[which], context.workspace_bytes);
  const trimtab_status status = invoke(s, l, memories, &context, NULL);
  free(context.workspace);
  for (int i = 0; i < MAX_ARGUMENTS; i++) {
    home *h = &l->homes[i];
    h->after[which] = memcpy(worker_take(w, h->bytes), memories[i], h->bytes);
    free(memories[i]);
  }
  return status;
}

static bool is_untouched(const home *h, size_t at, size_t bytes) {
  return memcmp(h->before[0] + at, h->after[0] + at, bytes) == 0 &&
         memcmp(h->before[1] + at, h->after[1] + at, bytes) == 0;
}

static bool repeats(const home *h) {
  for (size_t at = 0; at < h->bytes; at++) {
    if (h->after[0][at] != h->after[1][at] && !is_untouched(h, at, 1)) {
      return false;
    }
  }
  return true;
}

static bool starts_with_a_name(const char *message) {
  const size_t length = strspn(message, "abcdefghijklmnopqrstuvwxyz0123456789_.");
  return length > 0 && message[length] == ':';
}

void judge_spoiled_call(worker *w, const spoiled_call *s) {
  const size_t arena_mark = w->arena_used;
  layout l = lay_out(s);
  trimtab_context context = TRIMTAB_CONTEXT_INIT;
  context.threads = 1;
  size_t needed = 0;
  const bool is_valid = invoke(s, &l, NULL, &context, &needed) == TRIMTAB_OK;
  if (is_valid && (!l.fits || needed > MOST_WORKSPACE_BYTES)) {
    return;
  }
  /* A streaming step packs first, which with room would read valid weights that were given no
   * memory. */
  needed = l.fits ? needed : 0;
  context.workspace_bytes = needed > s->workspace_shortage ? needed - s->workspace_shortage : 0;
  const bool ran = attempt_call(w, s, &l, 0, context) == TRIMTAB_OK;
  if (ran != (attempt_call(w, s, &l, 1, context) == TRIMTAB_OK) || (ran && !is_valid)) {
    worker_fail(w, "%s, spoiled: both ran and gave \"%s\"", s->name, trimtab_last_error());
  } else if (!ran && !starts_with_a_name(trimtab_last_error())) {
    worker_fail(w, "%s, spoiled: \"%s\" names no argument", s->name, trimtab_last_error());
  }
  for (int i = 0; i < MAX_ARGUMENTS; i++) {
    const home *h = &l.homes[i];
    if (ran && h->is_written ? !repeats(h) : !is_untouched(h, 0, h->bytes)) {
      worker_fail(w, "%s, spoiled: %s, and argument %d %s", s->name, ran ? "ran" : "was refused", i,
                  ran && h->is_written ? "did not repeat" : "changed");
    }
  }
  w->arena_used = arena_mark;
}
