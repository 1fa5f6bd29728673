/* Makes a case's data, and checks each pass on it. */
#include "pointwise/reference.h"

static void make_input(const pointwise_problem *p, int tensor, array *a) {
  const pointwise_case *c = p->test;
  const bool has_far_kinks = c->activation == TRIMTAB_RELU6 || c->activation == TRIMTAB_HARDSWISH;
  *a = worker_array(p->worker, a->dtype, a->shape);
  array_randomise(a, &p->worker->random, tensor == X ? 0.5 : 0.125,
                  tensor != X     ? 1.5
                  : has_far_kinks ? 7
                                  : 5);
  for (int64_t i = c->data == KINKS && tensor <= BIAS ? shape_count(&a->shape) : 0; i > 0; i--) {
    array_set(a, i - 1, rint(array_get(a, i - 1)));
  }
  view_constrain(c->arrangement.views[tensor], a);
}

static void make_tensors(pointwise_problem *p) {
  const pointwise_case *c = p->test;
  const unsigned inputs =
      pointwise_family.passes[FORWARD].inputs | pointwise_family.passes[DOUBLE_BACKWARD].inputs;
  for (int tensor = X; tensor < POINTWISE_TENSORS; tensor++) {
    array *a = &p->tensors[tensor];
    *a = (array){NULL, c->others & BIT(tensor) ? c->other_dtype : c->dtype,
                 pointwise_shape(c, tensor)};
    if (tensor == X || BIT(tensor) & inputs & ~c->arrangement.absent) {
      make_input(p, tensor, a);
    }
    if (tensor < OPERANDS) {
      p->place[tensor] = broadcast_map(p->worker, &c->shape, &a->shape);
    }
  }
}

void pointwise_case_check(worker *w, const void *description) {
  const pointwise_case *c = description;
  const trimtab_dtype compute = dtype_computed_in(c->dtype);
  pointwise_problem p = {w,
                         c,
                         {sizeof p.block, c->activation, -0.375},
                         .tolerance = ROUNDINGS_ALLOWED * dtype_roundoff(compute)};
  make_tensors(&p);
  const size_t arena_mark = w->arena_used;
  for (int which = FORWARD; which < PASSES; which++) {
    arrangement a = c->arrangement;
    if (which == FORWARD || c->activation != TRIMTAB_IDENTITY ||
        !(a.absent & BIT(which == BACKWARD ? DGATE : DDGATE))) {
      a.absent &= ~BIT(X);
    }
    unsigned may_share = BIT(X) | BIT(DX) | BIT(DDX) | BIT(Y) | BIT(DY) | BIT(DDY);
    may_share |= which == FORWARD ? BIT(BIAS) | BIT(GATE) | BIT(SKIP) : 0;
    call made = arranged_call(w, &pointwise_family, which, &a, p.tensors, may_share);
    made.operation = &p.block;
    made.compute_dtype = compute;
    for (int tensor = X; tensor < POINTWISE_TENSORS; tensor++) {
      made.arguments[tensor].channels_last = c->channels_last;
    }
    pointwise_reference(&p, &made, which);
    call_check(w, &made);
    w->arena_used = arena_mark;
  }
}
