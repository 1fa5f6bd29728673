/* The data lie on a grid on which the sum and its direction are exact until they are stored. */
#include "norm/branch.h"

PER_ELEMENT sized biased(const norm_problem *p, norm_tensor branch, norm_tensor bias, int64_t i) {
  return plus(given(array_get_or(&p->inputs[branch], i, 0)), norm_operand(p, bias, i));
}

void reference_sum(norm_problem *p) {
  const norm_case *c = p->test;
  const array *residual = &p->inputs[RESIDUAL], z = p->inputs[SUM];
  for (int64_t i = 0; has_sum(c) && i < p->geometry.elements; i++) {
    const int64_t from =
        c->residual_broadcast ? shape_broadcast_index(&c->shape, &residual->shape, i) : i;
    array_set(&z, i,
              norm_operand(p, GATE, i).value * biased(p, X, INPUT_BIAS, i).value +
                  array_get_or(residual, from, 0));
    p->expected[SUM][i] = exactly(array_get(&z, i));
  }
  p->inputs[BRANCH] = p->inputs[X];
  p->inputs[X] = z;
}

/* It is the sum of dx, whose terms may or may not have been rounded to their dtype. */
static void expect_dresidual(const norm_problem *p) {
  const norm_case *c = p->test;
  totals dresidual = norm_totals(p, DRESIDUAL);
  const trimtab_dtype stored = c->narrow && c->hands_on ? c->narrow_dtype : c->dtype;
  dresidual.rounding.dtypes = 0;
  for (int64_t i = 0; dresidual.expected && i < p->geometry.elements; i++) {
    sized dx = p->expected[DX][i];
    dx.size += fabs(dtype_round(stored, dx.value) - dx.value) / p->tolerance;
    totals_add(&dresidual, i, dx);
  }
  totals_close(&dresidual);
}

/* Both orders are a gradient at the sum, times one factor for the branch and one for the gate. */
static void expect_products(const norm_problem *p, bool is_second) {
  const totals dbranch = norm_totals(p, DBRANCH), dbias = norm_totals(p, DINPUT_BIAS);
  const totals dgate = norm_totals(p, DGATE);
  for (int64_t i = 0; i < p->geometry.elements; i++) {
    const sized dx = is_second ? given(array_get_or(&p->inputs[FIRST_DX], i, 0))
                               : maybe_rounded(p->expected[DX][i], norm_rounding(p));
    const sized gated = times(dx, norm_operand(p, is_second ? DDGATE : GATE, i));
    totals_add(&dbranch, i, gated);
    totals_add(&dbias, i, gated);
    totals_add(&dgate, i,
               times(dx, is_second ? biased(p, DDBRANCH, DDINPUT_BIAS, i)
                                   : biased(p, BRANCH, INPUT_BIAS, i)));
  }
  totals_close(&dbranch);
  totals_close(&dbias);
  totals_close(&dgate);
}

void reference_branch_gradients(const norm_problem *p) {
  expect_dresidual(p);
  if (has_branch(p->test)) {
    expect_products(p, false);
  }
}

array reference_second_branch(const norm_problem *p) {
  const norm_case *c = p->test;
  if (!has_branch(c)) {
    return p->inputs[DDX];
  }
  expect_products(p, true);
  const bool is_wanted = norm_case_has(c, DDSUM);
  const array u =
      worker_array(p->worker, is_wanted ? norm_case_dtype(c, DDSUM) : p->inputs[X].dtype, c->shape);
  for (int64_t i = 0; i < p->geometry.elements; i++) {
    array_set(&u, i,
              array_get_or(&p->inputs[DDX], i, 0) +
                  norm_operand(p, GATE, i).value * biased(p, DDBRANCH, DDINPUT_BIAS, i).value +
                  norm_operand(p, DDGATE, i).value * biased(p, BRANCH, INPUT_BIAS, i).value);
    if (is_wanted) {
      p->expected[DDSUM][i] = exactly(array_get(&u, i));
    }
  }
  const bool moves =
      p->inputs[DDBRANCH].data || p->inputs[DDINPUT_BIAS].data || p->inputs[DDGATE].data;
  return moves ? u : p->inputs[DDX];
}
