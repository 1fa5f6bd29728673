/* The pointwise block, y = act(t) * gate + skip with t = x + bias, to second order. */

#include "formula/activation.h"
#include "formula/no_sums.h"

typedef struct formula_constants {
  bool gate_is_input, moves_gate;
  activation_constants act;
} formula_constants;

static inline formula_constants formula_constants_of(const tt_settings *settings) {
  const formula_constants constants = {settings->gate_is_input, settings->moves[0],
                                       activation_constants_of(settings)};
  return constants;
}

TT_FORMULA void pointwise_apply_second(int rule, const formula_constants *k, lane t, lane gate,
                                       activated at, const lane *input, const lane *parameter,
                                       lane *output, lane *dparam) {
  const lane *direction = parameter + TT_PW_DIRECTIONS;
  const lane dy = input[TT_PW_DY], da = dy * gate, ddslope = direction[TT_PW_SLOPES];
  const lane td = input[TT_PW_DDX] + direction[TT_PW_BIASES];
  const lane moved =
      unless_masked(rule, &k->act, t, td * at.slope) + where_leaking(rule, &k->act, t, t * ddslope);
  lane dx = rule == TT_ANY ? da * at.curvature * td : lane_of(0), by_slope = da * td;
  output[TT_PW_DDY] = moved * gate + input[TT_PW_DDSKIP];
  output[TT_PW_DGATE] = dy * moved;
  if (k->moves_gate) { /* or 0 times an infinite operand would be NaN */
    const lane ddgate = input[TT_PW_DDGATE] + direction[TT_PW_GATES];
    output[TT_PW_DDY] += at.value * ddgate;
    dx += dy * ddgate * at.slope;
    by_slope += dy * ddgate * t;
  }
  output[TT_PW_DX] =
      unless_masked(rule, &k->act, t, dx) + where_leaking(rule, &k->act, t, da * ddslope);
  dparam[TT_PW_SLOPES] += where_leaking(rule, &k->act, t, by_slope);
}

TT_FORMULA void formula_apply(tt_form form, const formula_constants *k, const lane *input,
                              const lane *parameter, const lane *coefficient, lane *output,
                              lane *dparam) {
  (void)coefficient;
  const lane t = input[TT_PW_X] + input[TT_PW_BIAS] + parameter[TT_PW_BIASES];
  const lane gate = k->gate_is_input ? input[TT_PW_GATE] : parameter[TT_PW_GATES];
  const bool is_any = form.rule == TT_ANY; /* only this family has the first two */
  const activated at = is_any && k->act.activation == TRIMTAB_SIGMOID ? sigmoid(t)
                       : is_any && k->act.activation == TRIMTAB_TANH
                           ? hyperbolic_tangent(t)
                           : activate(form.rule, &k->act, t, parameter[TT_PW_SLOPES]);
  if (form.formula == TT_POINTWISE_FORWARD) {
    output[TT_PW_Y] = lane_madd(at.value, gate, input[TT_PW_SKIP]);
    return;
  }
  if (form.formula == TT_POINTWISE_BACKWARD) {
    const lane da = input[TT_PW_DY] * gate;
    output[TT_PW_DX] = unless_masked(form.rule, &k->act, t, da * at.slope);
    output[TT_PW_DGATE] = input[TT_PW_DY] * at.value;
    dparam[TT_PW_SLOPES] += where_leaking(form.rule, &k->act, t, da * t);
  } else {
    pointwise_apply_second(form.rule, k, t, gate, at, input, parameter, output, dparam);
  }
  dparam[TT_PW_BIASES] += output[TT_PW_DX];
  dparam[TT_PW_GATES] += output[TT_PW_DGATE];
}
