/* All five norms, to second order. docs/norms.md derives these formulas in the same names:
 * xh is the normalised input, w = weight * dy * act'(t), u = ddx, and E is the mean over a group.
 */

typedef struct formula_constants {
  bool centred, fixed;
  real epsilon;
  trimtab_activation activation;
  real relu_slope, relu_floor, masked_below, unmasked_slope;
  real inverse_count, output_gain;
} formula_constants;

static inline formula_constants formula_constants_of(const tt_settings *settings) {
  const formula_constants constants = {settings->centred,
                                       settings->fixed,
                                       (real)settings->epsilon,
                                       settings->activation,
                                       (real)settings->relu_slope,
                                       (real)settings->relu_floor,
                                       (real)settings->masked_below,
                                       (real)settings->unmasked_slope,
                                       (real)(1 / settings->count),
                                       (real)settings->output_gain};
  return constants;
}

#include "formula/activation.h"
#include "formula/moments.h"

/* Coefficients. Each pass starts with TT_MEAN and TT_RSTD. */
enum { FORWARD_CORRECTION = 2 };
enum { BACKWARD_E_W = 2, BACKWARD_E_WX };
enum { SECOND_E_U = 2, SECOND_E_UX, SECOND_E_WX, SECOND_CONSTANT, SECOND_LINEAR };

/* Sums as they are reduced, with no parameter in them: dt = dy * act'(t), and c = dy * act''(t).
 */
enum {
  SUM_DT = TT_SUM_DT,
  SUM_DTX = TT_SUM_DTX,
  SUM_U,
  SUM_UX,
  SUM_UDT,
  SUM_CU,
  SUM_CUX,
  SUM_C,
  SUM_CX,
  SUM_CXX
};

/* And once weighed. Double backward projects q = ddweight * dt + weight * e, and e depends on E(u)
 * and E(u * xh). It does so linearly, q = q0 - k * (E(u) + xh * E(u * xh)), so one round is enough.
 */
enum { SUM_W, SUM_WX, SUM_UW = SUM_UDT, SUM_Q, SUM_QX, SUM_K, SUM_KX, SUM_KXX };

/* What both gradient passes recompute for an element. */
typedef struct norm_point {
  lane xh, t, slope, dt, c;
} norm_point;

TT_FORMULA norm_point norm_point_at(tt_form form, const formula_constants *k, const lane *input,
                                    const lane *parameter, const lane *coefficient) {
  const lane xh = (input[TT_X] - coefficient[TT_MEAN]) * coefficient[TT_RSTD];
  const lane t = parameter[TT_WEIGHT] * xh + parameter[TT_BIAS];
  const activated at = activate(form.rule, k, t);
  const norm_point point = {xh, t, at.slope,
                            through_activation(form.rule, k, t, at.slope, input[TT_DY]),
                            input[TT_DY] * at.curvature};
  return point;
}

/* What gradients are projected along. With fixed statistics nothing is, even if x is not finite.
 * After a branch in place of the selection, gcc would fuse the product in only some of its loops.
 */
TT_FORMULA lane norm_direction(const formula_constants *k, norm_point p) {
  return lane_if_greater(lane_of(k->fixed), lane_of(0), lane_of(0), p.xh);
}

TT_FORMULA void formula_prepare(tt_form form, lane *input, const lane *parameter) {
  if (form.formula == TT_NORM_FORWARD) {
    input[TT_X] = lane_round(form.dtype, input[TT_X] + (input[TT_RESIDUAL] + parameter[TT_OFFSET]));
  }
}

TT_FORMULA lane formula_start(tt_form form, int word) {
  (void)form, (void)word;
  return lane_of(0);
}

TT_FORMULA void formula_reduce(tt_form form, const formula_constants *k, const lane *input,
                               const lane *parameter, const lane *coefficient, lane *sums) {
  if (form.formula == TT_NORM_FORWARD) {
    moments_reduce(input[TT_X], coefficient[0], sums);
    return;
  }
  const norm_point p = norm_point_at(form, k, input, parameter, coefficient);
  sums[SUM_DT] += p.dt;
  sums[SUM_DTX] += p.dt * p.xh;
  if (form.formula == TT_NORM_BACKWARD) {
    return;
  }
  const lane u = input[TT_DDX], cx = p.c * p.xh;
  sums[SUM_U] += u;
  sums[SUM_UX] += u * p.xh;
  sums[SUM_UDT] += u * p.dt;
  if (tt_is_smooth(form)) {
    sums[SUM_CU] += p.c * u;
    sums[SUM_CUX] += cx * u;
    sums[SUM_C] += p.c;
    sums[SUM_CX] += cx;
    sums[SUM_CXX] += cx * p.xh;
  }
}

TT_FORMULA void formula_weigh(tt_form form, const lane *parameter, const lane *coefficient,
                              lane *sums) {
  if (form.formula == TT_NORM_FORWARD) {
    return;
  }
  const lane weight = parameter[TT_WEIGHT];
  if (form.formula == TT_NORM_DOUBLE_BACKWARD) {
    const lane ddweight = parameter[TT_DDWEIGHT], ddbias = parameter[TT_DDBIAS];
    lane q = ddweight * sums[SUM_DT], qx = ddweight * sums[SUM_DTX];
    if (tt_is_smooth(form)) {
      const lane gain = weight * coefficient[TT_RSTD];
      q += weight * (gain * sums[SUM_CU] + ddweight * sums[SUM_CX] + ddbias * sums[SUM_C]);
      qx += weight * (gain * sums[SUM_CUX] + ddweight * sums[SUM_CXX] + ddbias * sums[SUM_CX]);
      sums[SUM_K] = weight * weight * sums[SUM_C];
      sums[SUM_KX] = weight * weight * sums[SUM_CX];
      sums[SUM_KXX] = weight * weight * sums[SUM_CXX];
    }
    sums[SUM_Q] = q;
    sums[SUM_QX] = qx;
    sums[SUM_UW] = weight * sums[SUM_UDT];
  }
  sums[SUM_W] = weight * sums[SUM_DT];
  sums[SUM_WX] = weight * sums[SUM_DTX];
}

TT_FORMULA void formula_empty(tt_form form, lane *state) {
  for (int i = 0; i < tt_signature_of(form).state; i++) {
    state[i] = lane_of(0);
  }
}

TT_FORMULA void formula_close(tt_form form, lane count, const lane *coefficient, const lane *sums,
                              lane *state) {
  if (form.formula == TT_NORM_FORWARD) {
    moments_close(count, coefficient[0], sums, state);
    return;
  }
  for (int i = 0; i < tt_signature_of(form).state; i++) {
    state[i] = sums[i];
  }
}

TT_FORMULA void formula_merge(tt_form form, lane *state, const lane *other) {
  if (form.formula == TT_NORM_FORWARD) {
    moments_merge(state, other);
    return;
  }
  for (int i = 0; i < tt_signature_of(form).state; i++) {
    state[i] += other[i];
  }
}

/* With fixed statistics, the saved values are the running mean and variance. */
TT_FORMULA void norm_finalize_forward(const formula_constants *k, const lane *state,
                                      lane *coefficient, lane *result) {
  lane mean = state[MOMENTS_HIGH], low = state[MOMENTS_LOW];
  lane variance = state[MOMENTS_SQUARES] * k->inverse_count;
  if (k->fixed) {
    mean = coefficient[0];
    variance = coefficient[1];
  } else {
    if (!k->centred) {
      variance += mean * (mean + (real)2 * low);
      mean = low = lane_of(0);
    }
    /* An overflow becomes NaN. Left as inf it would give an output that is finite and wrong. */
    variance += variance * (real)0;
  }
  const lane rstd = lane_rsqrt(variance + k->epsilon);
  coefficient[TT_MEAN] = result[TT_MEAN] = result[TT_RUNNING_MEAN] = mean;
  coefficient[TT_RSTD] = result[TT_RSTD] = rstd;
  coefficient[FORWARD_CORRECTION] = -low * rstd;
  result[TT_VARIANCE] = result[TT_RUNNING_VARIANCE] = variance;
  result[TT_DEVIATION] = lane_sqrt(variance + k->epsilon);
}

/* With fixed statistics the state is empty, and every projection vanishes by itself. */
TT_FORMULA void formula_finalize(tt_form form, const formula_constants *k, const lane *state,
                                 lane *coefficient, lane *result) {
  if (form.formula == TT_NORM_FORWARD) {
    norm_finalize_forward(k, state, coefficient, result);
    return;
  }
  const real mean = k->inverse_count, centre = k->centred ? mean : 0;
  const lane e_w = state[SUM_W] * centre, e_wx = state[SUM_WX] * mean;
  if (form.formula == TT_NORM_BACKWARD) {
    coefficient[BACKWARD_E_W] = e_w;
    coefficient[BACKWARD_E_WX] = e_wx;
    return;
  }
  const lane s = coefficient[TT_RSTD];
  const lane e_u = state[SUM_U] * centre, e_ux = state[SUM_UX] * mean;
  lane q = state[SUM_Q], qx = state[SUM_QX];
  if (tt_is_smooth(form)) {
    q -= s * (e_u * state[SUM_K] + e_ux * state[SUM_KX]);
    qx -= s * (e_u * state[SUM_KX] + e_ux * state[SUM_KXX]);
  }
  const lane e_u_pw = state[SUM_UW] * mean - e_u * e_w - e_ux * e_wx;
  coefficient[SECOND_E_U] = e_u;
  coefficient[SECOND_E_UX] = e_ux;
  coefficient[SECOND_E_WX] = e_wx;
  coefficient[SECOND_CONSTANT] = q * centre - s * e_ux * e_w;
  coefficient[SECOND_LINEAR] = qx * mean + s * (e_u_pw - e_ux * e_wx);
}

TT_FORMULA void norm_apply_second(tt_form form, const formula_constants *k, norm_point p, lane u,
                                  const lane *parameter, const lane *coefficient, lane *output,
                                  lane *dparam) {
  const lane s = coefficient[TT_RSTD], weight = parameter[TT_WEIGHT];
  const lane along = norm_direction(k, p);
  const lane xd = s * (u - coefficient[SECOND_E_U] - along * coefficient[SECOND_E_UX]);
  /* How t = weight * xh + bias moves, when xh moves by xd. */
  const lane td = weight * xd + (parameter[TT_DDWEIGHT] * p.xh + parameter[TT_DDBIAS]);
  const lane gain = parameter[TT_DDWEIGHT] - weight * (s * coefficient[SECOND_E_UX]);
  lane q = gain * p.dt - coefficient[SECOND_CONSTANT];
  dparam[TT_DWEIGHT] += p.dt * xd;
  if (tt_is_smooth(form)) {
    const lane e = p.c * td;
    q += weight * e;
    dparam[TT_DWEIGHT] += e * p.xh;
    dparam[TT_DBIAS] += e;
  }
  output[TT_DDY] = through_activation(form.rule, k, p.t, p.slope, td);
  output[TT_DX] = s * (q - along * coefficient[SECOND_LINEAR] - xd * coefficient[SECOND_E_WX]);
}

TT_FORMULA void formula_apply(tt_form form, const formula_constants *k, const lane *input,
                              const lane *parameter, const lane *coefficient, lane *output,
                              lane *dparam) {
  if (form.formula == TT_NORM_FORWARD) {
    const lane xh = (input[TT_X] - coefficient[TT_MEAN]) * coefficient[TT_RSTD] +
                    coefficient[FORWARD_CORRECTION];
    output[TT_Y] = activate(form.rule, k, parameter[TT_WEIGHT] * xh + parameter[TT_BIAS]).value;
    if (form.dtype == TRIMTAB_INT8) {
      output[TT_Y] *= k->output_gain;
    }
    output[TT_SUM] = input[TT_X];
    return;
  }
  const norm_point p = norm_point_at(form, k, input, parameter, coefficient);
  if (form.formula == TT_NORM_DOUBLE_BACKWARD) {
    norm_apply_second(form, k, p, input[TT_DDX], parameter, coefficient, output, dparam);
    return;
  }
  const lane w = parameter[TT_WEIGHT] * p.dt;
  const lane projected =
      w - coefficient[BACKWARD_E_W] - norm_direction(k, p) * coefficient[BACKWARD_E_WX];
  output[TT_DX] = coefficient[TT_RSTD] * projected + input[TT_DSUM];
  dparam[TT_DWEIGHT] += p.dt * p.xh;
  dparam[TT_DBIAS] += p.dt;
  dparam[TT_DRESIDUAL] += output[TT_DX];
}
