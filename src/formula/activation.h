/* The norms' activations, each with its first two derivatives. What a caller does not use is not
 * computed. */

typedef struct activated {
  lane value, slope, curvature;
} activated;

TT_FORMULA activated relu(const formula_constants *k, lane t) {
  const lane zero = lane_of(0);
  /* ReLU's floor of 0 keeps -inf from turning into NaN. NaN itself passes through. */
  const activated at = {
      lane_if_greater(zero, t, lane_max(t, lane_of(k->relu_floor)) * k->relu_slope, t),
      lane_if_greater(t, zero, lane_of(1), lane_of(k->unmasked_slope)), zero};
  return at;
}

TT_FORMULA activated silu(lane t) {
  const lane one = lane_of(1), gate = lane_reciprocal(one + lane_exp(-t));
  const lane slope = gate + t * (gate - gate * gate);
  const activated at = {t * gate, slope, gate + slope * (one - (real)2 * gate)};
  return at;
}

/* t * sigmoid(a * t + b * t^3), which is the tanh form. The gate is found at |t|, where its
 * distance from 1 has no cancellation. From 30 on that is 0 in any type, and t^3 could overflow. */
TT_FORMULA activated gelu_tanh(lane t) {
  const real a = (real)1.5957691216057307118, b = (real)(1.5957691216057307118 * 0.044715);
  const lane zero = lane_of(0), one = lane_of(1), most = lane_of(30);
  const lane size = lane_if_greater(lane_abs(t), most, most, lane_abs(t)), square = size * size;
  const lane odds = lane_exp(size * (-b * square - a));
  const lane high = lane_reciprocal(one + odds), low = odds * high, spread = high * low;
  const lane pace = (real)3 * b * square + a, lever = size * pace;
  const lane gate = lane_if_greater(t, zero, high, low);
  const activated at = {t * gate, gate + spread * lane_if_greater(t, zero, lever, -lever),
                        spread * ((real)12 * b * square + 2 * a - lever * pace * (high - low))};
  return at;
}

TT_FORMULA activated smooth(trimtab_activation activation, lane t) {
  switch (activation) {
  case TRIMTAB_SILU:
    return silu(t);
  case TRIMTAB_GELU_TANH:
    return gelu_tanh(t);
  default:
    __builtin_unreachable();
  }
}

TT_FORMULA activated activate(int rule, const formula_constants *k, lane t) {
  const activated identity = {t, lane_of(1), lane_of(0)};
  return rule == TT_IDENTITY ? identity
         : rule == TT_RELU   ? relu(k, t)
         : rule == TT_SILU   ? silu(t)
                             : smooth(k->activation, t);
}

/* `gradient` times the slope at t. What ReLU masks is selected away, since it may be infinite. */
TT_FORMULA lane through_activation(int rule, const formula_constants *k, lane t, lane slope,
                                   lane gradient) {
  return rule == TT_RELU
             ? lane_if_greater(lane_of(k->masked_below), t, lane_of(0), gradient * slope)
             : gradient * slope;
}
