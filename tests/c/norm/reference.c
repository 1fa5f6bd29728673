/* E is the mean over a unit, and C is E for a centred norm and 0 for RMS norm.
 *
 *   z = the sum     s = 1 / sqrt(E((z - C(z))^2) + epsilon)     xh = (z - C(z)) * s
 *   a = weight * xh + bias     g = 1 + scale     t = a * g + shift + skip     y = act(t)
 *   P(v) = v - C(v) - xh * E(v * xh) */
#include "norm/reference.h"

#include "harness/curves.h"
#include "norm/branch.h"

typedef struct place {
  int64_t index, position, cell, unit;
} place;

/* Steps through x in row-major order. */
PER_ELEMENT void advance(const norm_geometry *g, place *at) {
  at->index++;
  if (g->by_position) {
    at->cell = at->index / g->inner % g->cells;
    at->unit = at->index / (g->inner * g->cells) * g->inner + at->index % g->inner;
  } else if (++at->position == g->inner) {
    at->position = 0;
    at->cell = at->cell + 1 == g->cells ? 0 : at->cell + 1;
    if (at->cell == 0 || (g->unit_cells < g->cells && at->cell % g->unit_cells == 0)) {
      at->unit = at->unit + 1 == g->units ? 0 : at->unit + 1;
    }
  }
}

#define FOR_EACH_ELEMENT(at, p)                                                                    \
  for (place at = {0}; (at).index < (p)->geometry.elements; advance(&(p)->geometry, &(at)))

static bool is_centred(const norm_problem *p) { return p->norm.kind != TRIMTAB_RMS_NORM; }

PER_ELEMENT sized input(const norm_problem *p, norm_tensor tensor, int64_t index) {
  return given(array_get_or(&p->inputs[tensor], index, tensor == WEIGHT ? 1 : 0));
}

static accumulator *new_sums(const norm_problem *p, int64_t count) {
  return worker_take_zeros(p->worker, count, sizeof(accumulator));
}

/* E for each unit, or 0 where it does not apply. */
static sized *unit_means(const norm_problem *p, const accumulator *sums, bool applies) {
  const norm_geometry *g = &p->geometry;
  sized *means = worker_take_zeros(p->worker, g->units, sizeof(sized));
  for (int64_t unit = 0; applies && unit < g->units; unit++) {
    const sized total = total_of(&sums[unit], g->unit_elements);
    const double count = (double)g->unit_elements;
    means[unit] = (sized){total.value / count, total.size / count};
  }
  return means;
}

static void expect_totals(const norm_problem *p, norm_tensor tensor, const accumulator *sums) {
  const shape s = norm_case_shape(p->test, tensor);
  const int64_t count = shape_count(&s);
  for (int64_t i = 0; i < count; i++) {
    p->expected[tensor][i] = total_of(&sums[i], p->geometry.elements / count);
  }
}

/* ---- The activation and its input ---- */

typedef struct activated {
  sized affine, gain, t;
  curve act;
} activated;

/* `y` is the forward pass's, if that is to tell the activation's input. */
PER_ELEMENT activated activate(const norm_problem *p, sized xh, place at, const array *y) {
  const sized affine = plus(times(input(p, WEIGHT, at.cell), xh), input(p, BIAS, at.cell));
  activated a = {affine, given(1), .t = affine};
  double leak = p->norm.negative_slope;
  if (p->test->block) {
    a.gain = plus(given(1), norm_operand(p, SCALE, at.index));
    a.t = plus(times(affine, a.gain),
               plus(norm_operand(p, SHIFT, at.index), norm_operand(p, SKIP, at.index)));
    leak = p->inputs[SLOPE].data ? norm_operand(p, SLOPE, at.index).value : leak;
  }
  a.t = y ? given(array_get(y, at.index)) : a.t;
  a.act = curve_at(p->norm.activation, a.t, leak, y || p->test->data == KINKS ? 0 : p->tolerance);
  return a;
}

/* ---- Forward ---- */

/* The mean is pivot + shift. Sizes are those of distances from the pivot, so that a large mean
 * earns no larger tolerance. */
typedef struct moments {
  sized *pivot, *shift, *variance;
} moments;

PER_ELEMENT sized centred(const norm_problem *p, const moments *m, place at) {
  const double distance = array_get(&p->inputs[X], at.index) - m->pivot[at.unit].value;
  return minus(given(distance), m->shift[at.unit]);
}

static moments measure(const norm_problem *p) {
  const int64_t units = p->geometry.units;
  accumulator *values = new_sums(p, units), *distances = new_sums(p, units);
  accumulator *squares = new_sums(p, units);
  moments m;
  FOR_EACH_ELEMENT(at, p) { accumulate(&values[at.unit], input(p, X, at.index)); }
  m.pivot = unit_means(p, values, is_centred(p));
  m.shift = unit_means(p, NULL, false);
  FOR_EACH_ELEMENT(at, p) { accumulate(&distances[at.unit], centred(p, &m, at)); }
  m.shift = unit_means(p, distances, is_centred(p));
  FOR_EACH_ELEMENT(at, p) {
    const sized distance = centred(p, &m, at);
    accumulate(&squares[at.unit], times(distance, distance));
  }
  m.variance = unit_means(p, squares, true);
  return m;
}

static moments recall(const norm_problem *p) {
  const moments m = {unit_means(p, NULL, false), unit_means(p, NULL, false),
                     unit_means(p, NULL, false)};
  for (int64_t unit = 0; unit < p->geometry.units; unit++) {
    m.shift[unit] = input(p, RUNNING_MEAN, unit % p->geometry.cells);
    m.variance[unit] = input(p, RUNNING_VARIANCE, unit % p->geometry.cells);
  }
  return m;
}

static void expect_statistics(const norm_problem *p, const moments *m) {
  const bool empty = p->geometry.elements == 0;
  for (int64_t unit = 0; unit < p->geometry.units; unit++) {
    const sized mean = empty ? given(NAN) : plus(given(m->pivot[unit].value), m->shift[unit]);
    const sized variance = empty ? given(NAN) : m->variance[unit];
    const sized padded = plus(variance, given(p->norm.epsilon));
    const double root = sqrt(padded.value);
    p->expected[MEAN][unit] = mean;
    p->expected[VARIANCE][unit] = variance;
    p->expected[DEVIATION][unit] = function_of(padded, root, 0.5 / root);
    p->expected[RSTD][unit] = function_of(padded, 1 / root, 0.5 / root / padded.value);
    array_set(&p->inputs[MEAN], unit, mean.value);
    array_set(&p->inputs[RSTD], unit, 1 / root);
  }
}

/* Instance norm has a unit for each sample and channel, and averages over the samples. */
static void expect_running(const norm_problem *p, norm_tensor running, norm_tensor statistic,
                           double correction) {
  const norm_geometry *g = &p->geometry;
  for (int64_t cell = 0; cell < g->cells; cell++) {
    const int64_t samples = g->units / g->cells;
    const sized old = input(p, running, cell);
    accumulator sum = {0};
    for (int64_t sample = 0; sample < samples; sample++) {
      accumulate(&sum, p->expected[statistic][sample * g->cells + cell]);
    }
    const sized fresh = scaled(total_of(&sum, samples), correction / (double)samples);
    p->expected[running][cell] =
        g->elements ? plus(scaled(old, 1 - p->norm.momentum), scaled(fresh, p->norm.momentum))
                    : exactly(old.value);
  }
}

void reference_forward(norm_problem *p) {
  const running_mode mode = p->test->running;
  reference_sum(p);
  const moments m = mode == INFERENCE ? recall(p) : measure(p);
  expect_statistics(p, &m);
  if (mode == UPDATE || mode == UPDATE_BIASED) {
    const double count = (double)p->geometry.unit_elements;
    expect_running(p, RUNNING_MEAN, MEAN, 1);
    expect_running(p, RUNNING_VARIANCE, VARIANCE, mode == UPDATE ? count / (count - 1) : 1);
  }
  FOR_EACH_ELEMENT(at, p) {
    const sized xh = times(centred(p, &m, at), p->expected[RSTD][at.unit]);
    const curve act = activate(p, xh, at, NULL).act;
    p->expected[Y][at.index] = act.value;
    if (p->inputs[Y].data) {
      array_set(&p->inputs[Y], at.index, act.value.value);
    }
    if (p->test->data == MASKED_INFINITY && act.is_masked) {
      array_set(&p->inputs[DY], at.index, INFINITY);
    }
    if (p->test->data == CONSTANT) {
      p->expected[Y][at.index] = exactly(input(p, BIAS, at.cell).value);
    }
  }
}

/* ---- Gradients ---- */

/* dt = dy * act'(t), da = dt * g and w = weight * da. */
typedef struct point {
  sized s, xh, dy, dt, da, w;
  activated a;
} point;

PER_ELEMENT point point_at(const norm_problem *p, place at) {
  const sized s = input(p, RSTD, at.unit);
  const sized xh = times(given(input(p, X, at.index).value - input(p, MEAN, at.unit).value), s);
  const activated a = activate(p, xh, at, p->inputs[Y].data ? &p->inputs[Y] : NULL);
  const sized dy =
      a.act.is_masked ? given(0) : plus(input(p, DY, at.index), input(p, EXTRA_DY, at.index));
  const sized dt = times(dy, a.act.slope), da = times(dt, a.gain);
  return (point){s, xh, dy, dt, da, times(input(p, WEIGHT, at.cell), da), a};
}

/* The gradients of the operands between the norm and y. */
typedef struct after_norm {
  totals dscale, dshift, dskip, dslope;
} after_norm;

static after_norm open_after_norm(const norm_problem *p) {
  return (after_norm){norm_totals(p, DSCALE), norm_totals(p, DSHIFT), norm_totals(p, DSKIP),
                      norm_totals(p, DSLOPE)};
}

PER_ELEMENT void add_after_norm(const after_norm *to, place at, sized dscale, sized dt,
                                sized dslope) {
  totals_add(&to->dscale, at.index, dscale);
  totals_add(&to->dshift, at.index, dt);
  totals_add(&to->dskip, at.index, dt);
  totals_add(&to->dslope, at.index, dslope);
}

/* With only_axis, the weight and the bias take the place of a scale and a shift. */
PER_ELEMENT sized parameter_term(const norm_problem *p, sized term) {
  return p->geometry.by_position ? maybe_rounded(term, norm_rounding(p)) : term;
}

static void close_after_norm(const after_norm *all) {
  totals_close(&all->dscale);
  totals_close(&all->dshift);
  totals_close(&all->dskip);
  totals_close(&all->dslope);
}

/* What P(v) needs for each unit: C(v) and E(v * xh). With running statistics both are 0. */
typedef struct projection {
  accumulator *sums, *products;
  sized *centre, *along;
} projection;

static projection new_projection(const norm_problem *p) {
  return (projection){.sums = new_sums(p, p->geometry.units),
                      .products = new_sums(p, p->geometry.units)};
}

PER_ELEMENT void gather(const projection *of, int64_t unit, sized v, sized xh) {
  accumulate(&of->sums[unit], v);
  accumulate(&of->products[unit], times(v, xh));
}

static void settle(const norm_problem *p, projection *of) {
  of->centre = unit_means(p, of->sums, is_centred(p) && !p->norm.use_running_statistics);
  of->along = unit_means(p, of->products, !p->norm.use_running_statistics);
}

PER_ELEMENT sized project(const projection *of, int64_t unit, sized v, sized xh) {
  return minus(minus(v, of->centre[unit]), times(xh, of->along[unit]));
}

/*   dx = s * P(w) + dsum     dweight = S(da * xh)     dbias = S(da)
 *   dscale = S(dt * a)     dshift = dskip = S(dt)     dslope = S(dy * t) where t leaks */
void reference_backward(norm_problem *p) {
  projection of_w = new_projection(p);
  const after_norm after = open_after_norm(p);
  accumulator *dweight = new_sums(p, p->geometry.cells), *dbias = new_sums(p, p->geometry.cells);
  FOR_EACH_ELEMENT(at, p) {
    const point e = point_at(p, at);
    gather(&of_w, at.unit, e.w, e.xh);
    accumulate(&dweight[at.cell], parameter_term(p, times(e.da, e.xh)));
    accumulate(&dbias[at.cell], parameter_term(p, e.da));
    if (p->test->block) {
      add_after_norm(&after, at, times(e.dt, e.a.affine), e.dt,
                     times(e.a.act.leaks, times(e.dy, e.a.t)));
    }
  }
  close_after_norm(&after);
  settle(p, &of_w);
  FOR_EACH_ELEMENT(at, p) {
    const point e = point_at(p, at);
    p->expected[DX][at.index] =
        plus(times(e.s, project(&of_w, at.unit, e.w, e.xh)), input(p, DSUM, at.index));
  }
  expect_totals(p, DWEIGHT, dweight);
  expect_totals(p, DBIAS, dbias);
  reference_branch_gradients(p);
}

/*   xd = s * P(u)     ad = weight * xd + ddweight * xh + ddbias     u = the sum's direction
 *   td = ad * g + a * ddscale + ddshift + ddskip     et = dy * (act''(t) * td + leaks * ddslope)
 *   e = et * g + dt * ddscale     q = ddweight * da + weight * e
 *   dx = s * P(q) - s^2 * (xh * E(u * P(w)) + E(u * xh) * P(w) + E(w * xh) * P(u))
 *   ddy = act'(t) * td + leaks * t * ddslope     dweight = S(da * xd + e * xh)     dbias = S(e)
 *   dscale = S(et * a + dt * ad)     dshift = dskip = S(et)     dslope = S(leaks * dy * td) */
void reference_double_backward(norm_problem *p) {
  p->inputs[EXTRA_DY].data = NULL;
  p->inputs[DDX] = reference_second_branch(p);
  const after_norm after = open_after_norm(p);
  projection of_w = new_projection(p), of_u = new_projection(p), of_q = new_projection(p);
  FOR_EACH_ELEMENT(at, p) {
    const point here = point_at(p, at);
    gather(&of_w, at.unit, here.w, here.xh);
    gather(&of_u, at.unit, input(p, DDX, at.index), here.xh);
  }
  settle(p, &of_w);
  settle(p, &of_u);

  accumulator *dweight = new_sums(p, p->geometry.cells), *dbias = new_sums(p, p->geometry.cells);
  accumulator *u_pw = new_sums(p, p->geometry.units);
  sized *q = p->expected[DX]; /* each q is last read just before its dx is written */
  FOR_EACH_ELEMENT(at, p) {
    const point here = point_at(p, at);
    const sized u = input(p, DDX, at.index), weight = input(p, WEIGHT, at.cell);
    const sized ddweight = input(p, DDWEIGHT, at.cell);
    const sized xd = times(here.s, project(&of_u, at.unit, u, here.xh));
    const sized ad =
        plus(plus(times(weight, xd), times(ddweight, here.xh)), input(p, DDBIAS, at.cell));
    const curve act = here.a.act;
    sized e = times(times(here.dy, act.curvature), ad), ddy = times(act.slope, ad);
    if (p->test->block) {
      const sized ddscale = norm_operand(p, DDSCALE, at.index);
      const sized leak = times(act.leaks, norm_operand(p, DDSLOPE, at.index));
      const sized td =
          plus(plus(times(ad, here.a.gain), times(here.a.affine, ddscale)),
               plus(norm_operand(p, DDSHIFT, at.index), norm_operand(p, DDSKIP, at.index)));
      const sized et = times(here.dy, plus(times(act.curvature, td), leak));
      e = plus(times(et, here.a.gain), times(here.dt, ddscale));
      ddy = plus(times(act.slope, td), times(leak, here.a.t));
      add_after_norm(&after, at, plus(times(et, here.a.affine), times(here.dt, ad)), et,
                     times(act.leaks, times(here.dy, td)));
    }
    q[at.index] = plus(times(ddweight, here.da), times(weight, e));
    p->expected[DDY][at.index] = ddy;
    gather(&of_q, at.unit, q[at.index], here.xh);
    accumulate(&u_pw[at.unit], times(u, project(&of_w, at.unit, here.w, here.xh)));
    accumulate(&dweight[at.cell], parameter_term(p, plus(times(here.da, xd), times(e, here.xh))));
    accumulate(&dbias[at.cell], parameter_term(p, e));
  }
  settle(p, &of_q);
  close_after_norm(&after);
  expect_totals(p, DWEIGHT, dweight);
  expect_totals(p, DBIAS, dbias);

  const sized *mean_u_pw = unit_means(p, u_pw, !p->norm.use_running_statistics);
  FOR_EACH_ELEMENT(at, p) {
    const point here = point_at(p, at);
    const sized pw = project(&of_w, at.unit, here.w, here.xh);
    const sized pu = project(&of_u, at.unit, input(p, DDX, at.index), here.xh);
    const sized bracket =
        plus(times(here.xh, mean_u_pw[at.unit]),
             plus(times(of_u.along[at.unit], pw), times(of_w.along[at.unit], pu)));
    const sized pq = project(&of_q, at.unit, q[at.index], here.xh);
    p->expected[DX][at.index] = times(here.s, minus(pq, times(here.s, bracket)));
  }
}
