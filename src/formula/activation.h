/* The activations, each with its first two derivatives. What a caller does not use is not computed.
 */

typedef struct activated {
  lane value, slope, curvature;
} activated;

TT_FORMULA activated activate(int curve, const formula_constants *k, lane t) {
  const lane zero = lane_of(0), one = lane_of(1);
  activated at = {t, one, zero};
  if (curve == TT_HINGE) {
    /* ReLU's floor of 0 keeps -inf from turning into NaN. NaN itself passes through. */
    at.value = lane_if_greater(zero, t, lane_max(t, lane_of(k->hinge_floor)) * k->hinge_slope, t);
    at.slope = lane_if_greater(t, zero, one, lane_of(k->hinge_slope));
  } else if (curve == TT_SILU) {
    const lane gate = lane_reciprocal(one + lane_exp(-t));
    at.value = t * gate;
    at.slope = gate + t * (gate - gate * gate);
    at.curvature = gate + at.slope * (one - (real)2 * gate);
  }
  return at;
}
