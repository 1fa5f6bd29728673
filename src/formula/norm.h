/* All five norms, to second order. docs/norms.md derives these formulas in the same names:
 * xh is the normalised input, w = weight * dy * act'(t), u = ddx, and E is the mean over a group.
 */

#include "formula/activation.h"
#include "formula/moments.h"

/* A source with one pass says which, and so compiles much faster. */
#ifndef NORM_PASS
#define NORM_PASS(form) (form).formula
#endif

typedef struct formula_constants {
  bool centred, fixed, skip_is_y;
  real epsilon, inverse_count, output_gain, weight_offset, scale_offset;
  activation_constants act;
} formula_constants;

static inline formula_constants formula_constants_of(const tt_settings *settings) {
  const formula_constants constants = {settings->centred,
                                       settings->fixed,
                                       settings->skip_is_y,
                                       (real)settings->epsilon,
                                       (real)(1 / settings->count),
                                       (real)settings->output_gain,
                                       (real)settings->weight_offset,
                                       (real)settings->scale_offset,
                                       activation_constants_of(settings)};
  return constants;
}

/* Coefficients. Each pass starts with TT_MEAN and TT_RSTD. */
enum { FORWARD_CORRECTION = 2 };
enum { BACKWARD_E_W = 2, BACKWARD_E_WX };
enum { SECOND_E_U = 2, SECOND_E_UX, SECOND_E_WX, SECOND_CONSTANT, SECOND_LINEAR };

/* Sums as they are reduced, before the weight: of dt = dy * act'(t) and c = dy * act''(t), which a
 * scale multiplies once and twice. */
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

TT_FORMULA bool has_skip(tt_form form) { return form.rule == TT_WITH_SKIP || form.rule == TT_ANY; }

TT_FORMULA lane weight_of(const formula_constants *k, const lane *parameter) {
  return parameter[TT_WEIGHT] + k->weight_offset;
}

/* What both gradient passes recompute for an element. The scale multiplies `affine` by `gain`. */
typedef struct norm_point {
  lane xh, affine, gain, t, slope, dy, dt, c;
} norm_point;

TT_FORMULA norm_point norm_point_at(tt_form form, const formula_constants *k, const lane *input,
                                    const lane *parameter, const lane *coefficient) {
  const bool is_first = NORM_PASS(form) == TT_NORM_BACKWARD;
  norm_point p;
  p.xh = (input[TT_X] - coefficient[TT_MEAN]) * coefficient[TT_RSTD];
  p.t = p.affine = weight_of(k, parameter) * p.xh + parameter[TT_BIAS];
  p.gain = form.rule == TT_ANY ? input[TT_SCALE] + k->scale_offset : lane_of(1);
  p.dy = input[TT_DY];
  if (has_skip(form)) {
    p.t = k->skip_is_y ? input[TT_SKIP] : p.affine * p.gain + input[TT_SKIP];
    p.dy = is_first ? p.dy + input[TT_EXTRA_DY] : p.dy;
  }
  const lane leak = form.rule != TT_ANY ? lane_of(0)
                    : is_first          ? parameter[TT_SLOPE]
                                        : parameter[TT_SECOND_SLOPE];
  const activated at = activate(form.rule, &k->act, p.t, leak);
  p.slope = at.slope;
  p.dt = unless_masked(form.rule, &k->act, p.t, p.dy * at.slope);
  p.c = unless_masked(form.rule, &k->act, p.t, p.dy * at.curvature);
  return p;
}

/* How t moves with the scale and the skip. */
TT_FORMULA lane block_move(tt_form form, norm_point p, const lane *input) {
  return form.rule == TT_ANY         ? p.affine * input[TT_DDSCALE] + input[TT_DDSKIP]
         : form.rule == TT_WITH_SKIP ? input[TT_DDSKIP]
                                     : -lane_of(0);
}

/* The second-order gradient at t, when that moves by td. */
TT_FORMULA lane gradient_at_t(tt_form form, const formula_constants *k, norm_point p, lane td,
                              const lane *parameter) {
  return form.rule == TT_ANY
             ? p.c * td + where_leaking(form.rule, &k->act, p.t, p.dy * parameter[TT_DDSLOPE])
             : p.c * td;
}

/* What gradients are projected along. With fixed statistics nothing is, even if x is not finite.
 * After a branch in place of the selection, gcc would fuse the product in only some of its loops.
 */
TT_FORMULA lane norm_direction(const formula_constants *k, norm_point p) {
  return lane_if_greater(lane_of(k->fixed), lane_of(0), lane_of(0), p.xh);
}

TT_FORMULA void formula_prepare(tt_form form, lane *input, const lane *parameter) {
  if (NORM_PASS(form) == TT_NORM_FORWARD && form.rule == TT_WITH_BRANCH) {
    input[TT_X] = lane_round(form.dtype, lane_madd(input[TT_X] + parameter[TT_OFFSET],
                                                   parameter[TT_GATE], input[TT_RESIDUAL]));
  } else if (NORM_PASS(form) == TT_NORM_FORWARD) {
    input[TT_X] = lane_round(form.dtype, input[TT_X] + (input[TT_RESIDUAL] + parameter[TT_OFFSET]));
  }
}

TT_FORMULA lane formula_start(tt_form form, int word) {
  (void)form, (void)word;
  return lane_of(0);
}

TT_FORMULA void formula_reduce(tt_form form, const formula_constants *k, const lane *input,
                               const lane *parameter, const lane *coefficient, lane *sums) {
  if (NORM_PASS(form) == TT_NORM_FORWARD) {
    moments_reduce(input[TT_X], coefficient[0], sums);
    return;
  }
  const norm_point p = norm_point_at(form, k, input, parameter, coefficient);
  const lane dt = p.dt * p.gain;
  sums[SUM_DT] += dt;
  sums[SUM_DTX] += dt * p.xh;
  if (NORM_PASS(form) == TT_NORM_BACKWARD) {
    return;
  }
  const lane u = input[TT_DDX], c = p.c * p.gain * p.gain, cx = c * p.xh;
  sums[SUM_U] += u;
  sums[SUM_UX] += u * p.xh;
  sums[SUM_UDT] += u * dt;
  if (form.rule == TT_ANY) { /* these two then come with their gain, and the block's own terms */
    const lane own = p.gain * gradient_at_t(form, k, p, block_move(form, p, input), parameter);
    const lane cu =
        c * (weight_of(k, parameter) * coefficient[TT_RSTD] * u) + (own + p.dt * input[TT_DDSCALE]);
    sums[SUM_CU] += cu;
    sums[SUM_CUX] += cu * p.xh;
  } else if (tt_is_smooth(form)) {
    sums[SUM_CU] += c * u;
    sums[SUM_CUX] += cx * u;
  }
  if (tt_is_smooth(form)) {
    sums[SUM_C] += c;
    sums[SUM_CX] += cx;
    sums[SUM_CXX] += cx * p.xh;
  }
}

TT_FORMULA void formula_weigh(tt_form form, const formula_constants *k, const lane *parameter,
                              const lane *coefficient, lane *sums) {
  if (NORM_PASS(form) == TT_NORM_FORWARD) {
    return;
  }
  const lane weight = weight_of(k, parameter);
  if (NORM_PASS(form) == TT_NORM_DOUBLE_BACKWARD) {
    const lane ddweight = parameter[TT_DDWEIGHT], ddbias = parameter[TT_DDBIAS];
    lane q = ddweight * sums[SUM_DT], qx = ddweight * sums[SUM_DTX];
    if (tt_is_smooth(form)) {
      const lane gain = form.rule == TT_ANY ? lane_of(1) : weight * coefficient[TT_RSTD];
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
  if (NORM_PASS(form) == TT_NORM_FORWARD) {
    moments_close(count, coefficient[0], sums, state);
    return;
  }
  for (int i = 0; i < tt_signature_of(form).state; i++) {
    state[i] = sums[i];
  }
}

TT_FORMULA void formula_merge(tt_form form, lane *state, const lane *other) {
  if (NORM_PASS(form) == TT_NORM_FORWARD) {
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
  if (NORM_PASS(form) == TT_NORM_FORWARD) {
    norm_finalize_forward(k, state, coefficient, result);
    return;
  }
  const real mean = k->inverse_count, centre = k->centred ? mean : 0;
  const lane e_w = state[SUM_W] * centre, e_wx = state[SUM_WX] * mean;
  if (NORM_PASS(form) == TT_NORM_BACKWARD) {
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

TT_FORMULA lane norm_apply_forward(tt_form form, const formula_constants *k, const lane *input,
                                   const lane *parameter, const lane *coefficient) {
  const lane xh =
      (input[TT_X] - coefficient[TT_MEAN]) * coefficient[TT_RSTD] + coefficient[FORWARD_CORRECTION];
  lane t = weight_of(k, parameter) * xh + parameter[TT_BIAS];
  t = form.rule == TT_ANY ? t * (input[TT_FORWARD_SCALE] + k->scale_offset) : t;
  t = has_skip(form) ? t + input[TT_FORWARD_SKIP] : t;
  const lane y =
      activate(form.rule, &k->act, t, form.rule == TT_ANY ? parameter[TT_SLOPE] : t).value;
  return form.dtype == TRIMTAB_INT8 ? y * k->output_gain : y;
}

TT_FORMULA void norm_apply_backward(tt_form form, const formula_constants *k, norm_point p,
                                    const lane *input, const lane *parameter,
                                    const lane *coefficient, lane *output, lane *dparam) {
  const lane dt = p.dt * p.gain;
  const lane centred = lane_madd(weight_of(k, parameter), dt, -coefficient[BACKWARD_E_W]);
  const lane projected = lane_madd(-norm_direction(k, p), coefficient[BACKWARD_E_WX], centred);
  const lane dsum = form.rule == TT_WITH_SKIP ? -lane_of(0)
                    : form.rule == TT_ANY     ? input[TT_LATE_DSUM]
                                              : input[TT_DSUM];
  const lane dx = output[TT_DX] = lane_madd(coefficient[TT_RSTD], projected, dsum);
  dparam[TT_DWEIGHT] += dt * p.xh;
  dparam[TT_DBIAS] += dt;
  if (has_skip(form)) {
    output[TT_DSKIP] = p.dt;
    output[TT_DSCALE] = p.dt * p.affine;
    dparam[TT_DSLOPE] += where_leaking(form.rule, &k->act, p.t, p.dy * p.t);
  } else if (form.rule == TT_WITH_BRANCH) {
    output[TT_DBRANCH] = dx * parameter[TT_GATE];
    dparam[TT_DRESIDUAL] += output[TT_DBRANCH];
    dparam[TT_DGATE] += dx * (input[TT_BRANCH] + parameter[TT_OFFSET]);
  } else {
    dparam[TT_DRESIDUAL] += dx;
  }
}

TT_FORMULA void norm_apply_second(tt_form form, const formula_constants *k, norm_point p,
                                  const lane *input, const lane *parameter, const lane *coefficient,
                                  lane *output, lane *dparam) {
  const lane s = coefficient[TT_RSTD], weight = weight_of(k, parameter);
  const lane along = norm_direction(k, p), dt = p.dt * p.gain;
  const lane xd = s * (input[TT_DDX] - coefficient[SECOND_E_U] - along * coefficient[SECOND_E_UX]);
  /* How weight * xh + bias moves when xh moves by xd, and how t does. */
  const lane moved = weight * xd + (parameter[TT_DDWEIGHT] * p.xh + parameter[TT_DDBIAS]);
  const lane td = moved * p.gain + block_move(form, p, input);
  const lane gain = parameter[TT_DDWEIGHT] - weight * (s * coefficient[SECOND_E_UX]);
  lane q = gain * dt - coefficient[SECOND_CONSTANT];
  dparam[TT_DWEIGHT] += dt * xd;
  output[TT_DDY] = unless_masked(form.rule, &k->act, p.t, td * p.slope);
  if (tt_is_smooth(form)) {
    lane e = gradient_at_t(form, k, p, td, parameter);
    if (form.rule == TT_ANY) {
      output[TT_SECOND_DSKIP] = e;
      output[TT_DSCALE] = e * p.affine + p.dt * moved;
      output[TT_DDY] += where_leaking(form.rule, &k->act, p.t, p.t * parameter[TT_DDSLOPE]);
      dparam[TT_DSLOPE] += where_leaking(form.rule, &k->act, p.t, p.dy * td);
      e = e * p.gain + p.dt * input[TT_DDSCALE];
    }
    q += weight * e;
    dparam[TT_DWEIGHT] += e * p.xh;
    dparam[TT_DBIAS] += e;
  }
  output[TT_DX] = s * (q - along * coefficient[SECOND_LINEAR] - xd * coefficient[SECOND_E_WX]);
}

TT_FORMULA void formula_apply(tt_form form, const formula_constants *k, const lane *input,
                              const lane *parameter, const lane *coefficient, lane *output,
                              lane *dparam) {
  if (NORM_PASS(form) == TT_NORM_FORWARD) {
    output[TT_Y] = norm_apply_forward(form, k, input, parameter, coefficient);
    output[TT_SUM] = input[TT_X];
    return;
  }
  const norm_point p = norm_point_at(form, k, input, parameter, coefficient);
  if (NORM_PASS(form) == TT_NORM_BACKWARD) {
    norm_apply_backward(form, k, p, input, parameter, coefficient, output, dparam);
  } else {
    norm_apply_second(form, k, p, input, parameter, coefficient, output, dparam);
  }
}
