/*   t = x + bias     y = act(t) * gate + skip
 *
 * Double backward differentiates dy * ddy, where ddy is how y moves along the directions. */
#include "pointwise/reference.h"

#include "harness/curves.h"
#include "harness/totals.h"

PER_ELEMENT sized input(const pointwise_problem *p, int tensor, int64_t index) {
  const array *a = &p->tensors[tensor];
  return given(!a->data ? tensor == GATE
                        : array_get(a, tensor < Y ? p->place[tensor % OPERANDS][index] : index));
}

/* Operands that are broadcast alike, or not at all, have their gradients summed in the one job.
 * Otherwise the terms may be stored as dx is. */
static rounding rounding_of(const pointwise_problem *p) {
  const pointwise_case *c = p->test;
  static const int summed[] = {BIAS, GATE, SLOPE};
  unsigned common = 0;
  bool hands_on = false;
  for (int i = 0; i < COUNT_OF(summed); i++) {
    const unsigned own = c->broadcast[summed[i]];
    const bool repeats = !view_is_writable(c->arrangement.views[summed[i]]);
    const bool counts = p->tensors[summed[i]].data && (own || repeats || summed[i] == SLOPE);
    hands_on |= counts && (repeats || !own || (common && own != common));
    common = counts ? own : common;
  }
  return (rounding){hands_on ? BIT(c->dtype) | (c->others ? BIT(c->other_dtype) : 0) : 0,
                    p->tolerance};
}

/* Gives ddy, and the terms of the operands' gradients. */
PER_ELEMENT sized second_order(const pointwise_problem *p, int64_t i, sized t, curve act,
                               sized *terms) {
  const sized dy = input(p, DY, i), passed = act.is_masked ? given(0) : dy;
  const sized gate = input(p, GATE, i), ddgate = input(p, DDGATE, i);
  const sized td = plus(input(p, DDX, i), input(p, DDBIAS, i));
  const sized leak = times(act.leaks, input(p, DDSLOPE, i));
  const sized moved = plus(times(act.slope, td), times(leak, t));
  terms[X] = terms[BIAS] = times(
      passed, plus(times(gate, plus(times(act.curvature, td), leak)), times(act.slope, ddgate)));
  terms[GATE] = times(dy, moved);
  terms[SLOPE] = times(times(passed, act.leaks), plus(times(gate, td), times(ddgate, t)));
  return plus(plus(times(moved, gate), times(act.value, ddgate)), input(p, DDSKIP, i));
}

void pointwise_reference(const pointwise_problem *p, const call *c, int which_pass) {
  const pointwise_case *test = p->test;
  totals gradients[OPERANDS];
  for (int k = 0; k < OPERANDS; k++) {
    gradients[k] = totals_open(p->worker, c->arguments[DX + k].expected, &test->shape,
                               pointwise_shape(test, k), rounding_of(p));
  }
  const int64_t elements = shape_count(&test->shape);
  for (int64_t i = 0; i < elements; i++) {
    const sized t = plus(input(p, X, i), input(p, BIAS, i)), gate = input(p, GATE, i);
    const double leak = p->tensors[SLOPE].data ? input(p, SLOPE, i).value : p->block.negative_slope;
    const curve act = curve_at(test->activation, t, leak, test->data == KINKS ? 0 : p->tolerance);
    sized terms[OPERANDS] = {{0}};
    if (which_pass == FORWARD) {
      expect(c, Y, i, plus(times(act.value, gate), input(p, SKIP, i)));
      if (test->data == MASKED_INFINITY && act.is_masked) {
        array_set(&p->tensors[DY], i, INFINITY);
      }
    } else if (which_pass == BACKWARD) {
      const sized dy = input(p, DY, i), passed = act.is_masked ? given(0) : times(dy, gate);
      terms[X] = terms[BIAS] = times(passed, act.slope);
      terms[GATE] = times(dy, act.value);
      terms[SKIP] = dy;
      terms[SLOPE] = times(passed, times(act.leaks, t));
    } else {
      expect(c, DDY, i, second_order(p, i, t, act, terms));
    }
    for (int k = 0; k < OPERANDS; k++) {
      totals_add(&gradients[k], i, terms[k]);
    }
  }
  for (int k = 0; k < OPERANDS; k++) {
    totals_close(&gradients[k]);
  }
}
