/* Judges a call's outputs: against the reference, and bit for bit against another run. */
#include "harness/call.h"

#include <string.h>

/* Where the elements that differ lie tells more about a kernel's fault than their values do. */
typedef struct mismatches {
  int64_t count, first, last;
} mismatches;

static void note_mismatch(mismatches *found, int64_t index) {
  found->first = found->count++ ? found->first : index;
  found->last = index;
}

static void add_coordinates(text *to, const shape *s, int64_t index) {
  text_add(to, "[");
  for (int axis = 0; axis < s->rank; axis++) {
    const int64_t at = index / shape_product(s, axis + 1, s->rank) % s->extents[axis];
    text_add(to, axis ? ",%lld" : "%lld", (long long)at);
  }
  text_add(to, "]");
}

static text describe(const mismatches *found, const array *got) {
  text told = {""};
  text_add(&told, "%lld of %lld differ, from ", (long long)found->count,
           (long long)shape_count(&got->shape));
  add_coordinates(&told, &got->shape, found->first);
  text_add(&told, " to ");
  add_coordinates(&told, &got->shape, found->last);
  text_add(&told, "; the first is %.*g", got->dtype == TRIMTAB_FLOAT64 ? 17 : 9,
           array_get(got, found->first));
  return told;
}

/* Is `got` what some value within the tolerance rounds to? */
static bool is_within(trimtab_dtype dtype, double got, double expected, double tolerance) {
  if (isnan(expected)) {
    return isnan(got);
  }
  if (isinf(expected)) {
    return got == dtype_round(dtype, expected);
  }
  if (fabs(got - expected) <= tolerance || got == dtype_round(dtype, expected)) {
    return true;
  }
  return dtype_round(dtype, expected - tolerance) <= got &&
         got <= dtype_round(dtype, expected + tolerance);
}

static void compare_values(worker *w, const call *c, const argument *a, const array *got) {
  const double allowed = ROUNDINGS_ALLOWED * dtype_roundoff(c->compute_dtype);
  const int64_t count = shape_count(&got->shape);
  mismatches found = {0};
  double worst = 0;
  for (int64_t i = 0; i < count; i++) {
    const double value = array_get(got, i), tolerance = allowed * a->expected[i].size;
    if (!is_within(got->dtype, value, a->expected[i].value, tolerance)) {
      note_mismatch(&found, i);
      worst = fmax(worst, fabs(value - a->expected[i].value) / tolerance);
    }
  }
  if (found.count) {
    const sized first = a->expected[found.first];
    worker_fail(w, "%s %s: %s, not %.17g +- %.2g; the worst is %.3g tolerances off", c->name,
                a->name, describe(&found, got).characters, first.value, allowed * first.size,
                worst);
  }
}

static void compare_bits(worker *w, const call *c, const argument *a, const array *got,
                         const array *original) {
  array tail = *got;
  tail.data = (char *)original->data + array_bytes(original) - array_bytes(got);
  if (memcmp(got->data, tail.data, array_bytes(got)) == 0) {
    return;
  }
  const int64_t count = shape_count(&got->shape), bytes = dtype_bytes(got->dtype);
  mismatches found = {0};
  for (int64_t i = 0; i < count; i++) {
    if (memcmp((char *)got->data + i * bytes, (char *)tail.data + i * bytes, (size_t)bytes) != 0) {
      note_mismatch(&found, i);
    }
  }
  worker_fail(w, "%s %s: the bits of %s, not %.17g", c->name, a->name,
              describe(&found, got).characters, array_get(&tail, found.first));
}

/* After a failure it does nothing: one fault should print one line. */
static void rerun(worker *w, const call *c, attempt which, const outcome *original) {
  if (w->failed || w->options->once) {
    return;
  }
  const size_t arena_mark = w->arena_used;
  const outcome again = call_run(w, c, which);
  for (int i = 0; again.ran && i < MAX_ARGUMENTS; i++) {
    if (again.outputs[i].data && original->outputs[i].data) {
      compare_bits(w, c, &c->arguments[i], &again.outputs[i], &original->outputs[i]);
    }
  }
  w->arena_used = arena_mark;
}

void call_judge(worker *w, const call *c, const outcome *first) {
  for (int i = 0; first->ran && i < MAX_ARGUMENTS; i++) {
    if (first->outputs[i].data && c->arguments[i].exact.data) {
      compare_bits(w, c, &c->arguments[i], &first->outputs[i], &c->arguments[i].exact);
    } else if (first->outputs[i].data) {
      compare_values(w, c, &c->arguments[i], &first->outputs[i]);
    }
  }
  call repeat = *c;
  text name = {""};
  text_add(&name, "%s, repeated,", c->name);
  repeat.name = name.characters;
  rerun(w, &repeat, REPEAT_ATTEMPT, first);
  if (w->options->after_judging) {
    w->options->after_judging(w, c);
  }
}

outcome call_check(worker *w, const call *c) {
  const outcome first = call_run(w, c, FIRST_ATTEMPT);
  call_judge(w, c, &first);
  return first;
}

void call_check_same_bits(worker *w, const call *variant, const outcome *original) {
  rerun(w, variant, FIRST_ATTEMPT, original);
}

void call_check_tidy_twin(worker *w, const call *c, const outcome *original) {
  call twin = *c;
  text name = {""};
  text_add(&name, "%s, tidied,", c->name);
  twin.name = name.characters;
  bool differs = false;
  for (int i = 0; i < MAX_ARGUMENTS; i++) {
    argument *a = &twin.arguments[i];
    differs |= a->name && (a->view != TIDY || a->in_place);
    a->view = TIDY;
    a->in_place = false;
  }
  if (differs) {
    call_check_same_bits(w, &twin, original);
  }
}
