/* The activations, each with its first two derivatives. What a caller does not use is not computed.
 */

typedef struct activation_constants {
  trimtab_activation activation;
  real relu_slope, relu_floor, masked_below, masked_above, unmasked_slope;
} activation_constants;

static inline activation_constants activation_constants_of(const tt_settings *settings) {
  const activation_constants constants = {
      settings->activation,         (real)settings->relu_slope,   (real)settings->relu_floor,
      (real)settings->masked_below, (real)settings->masked_above, (real)settings->unmasked_slope};
  return constants;
}

typedef struct activated {
  lane value, slope, curvature;
} activated;

/* With the identity, a leaky ReLU and ReLU6. */
TT_FORMULA activated relu(const activation_constants *k, lane t) {
  const lane zero = lane_of(0),
             capped = lane_if_greater(t, lane_of(k->masked_above), lane_of(6), t);
  /* ReLU's floor of 0 keeps -inf from turning into NaN. NaN itself passes through. */
  const activated at = {
      lane_if_greater(zero, t, lane_max(t, lane_of(k->relu_floor)) * k->relu_slope, capped),
      lane_if_greater(t, zero, lane_of(1), lane_of(k->unmasked_slope)), zero};
  return at;
}

TT_FORMULA activated prelu(lane t, lane leak) {
  const lane slope = lane_if_greater(t, lane_of(0), lane_of(1), leak);
  const activated at = {t * slope, slope, lane_of(0)};
  return at;
}

TT_FORMULA activated hardswish(lane t) {
  const lane zero = lane_of(0), one = lane_of(1), three = lane_of(3);
  const lane gate = lane_max(t + three, zero) * (real)(1.0 / 6);
  const activated at = {lane_if_greater(three, t, t * gate, t),
                        lane_if_greater(three, t, t * (real)(1.0 / 3) + (real)0.5, one),
                        lane_if_greater(three, lane_abs(t), lane_of((real)(1.0 / 3)), zero)};
  return at;
}

/* It is found at -|t|, where its distance from 0 has no cancellation. */
TT_FORMULA activated sigmoid(lane t) {
  const lane odds = lane_exp(-lane_abs(t)), high = lane_reciprocal(odds + (real)1);
  const lane low = odds * high, zero = lane_of(0);
  const activated at = {lane_if_greater(t, zero, high, low), high * low,
                        high * low * lane_if_greater(t, zero, low - high, high - low)};
  return at;
}

TT_FORMULA activated hyperbolic_tangent(lane t) {
  const lane value = lane_tanh(t), slope = (real)4 * sigmoid(t + t).slope;
  const activated at = {value, slope, (real)-2 * value * slope};
  return at;
}

/* The curvature is small where the gate nears 1, so it needs 1 - gate with no cancellation. */
TT_FORMULA activated silu(lane t) {
  const lane one = lane_of(1), odds = lane_exp(-t), gate = lane_reciprocal(one + odds);
  const lane rest = lane_if_greater(t, lane_of(0), odds * gate, one - gate);
  const activated at = {t * gate, gate + t * (gate - gate * gate),
                        gate * rest * (t * (rest - gate) + (real)2)};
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

/* The normal distribution's tail past x, over exp(-x^2 / 2), in r = 1 / (1 + x / 4). In float32 a
 * minimax fit leaves the tail within 2e-8, and within 2e-5 of itself. In float64 a Chebyshev fit
 * about r = 1 / 2 is within 3e-17. */
TT_FORMULA lane scaled_tail(lane r) {
  const double few[] = {-0.089743122, 0.333688571, -0.253282809, 0.268904627,
                        0.0307227892, 0.110758454, 0.0989515059};
  const double many[] = {
      -0.0011521926588516777, 0.003087661159319877,  -0.0009536561958983414, -0.00494692518758364,
      0.004702232270523042,   0.004348902024750654,  -0.008281420940963517,  -0.002571232191159359,
      0.012112650405959201,   0.0007338142534807293, -0.01799307711607577,   -0.000488554912131091,
      0.02958009900761498,    0.008534039262542729,  -0.052186188978941526,  -0.05567507799056408,
      0.06032151170484696,    0.2415862995655013,    0.3730437159195472,     0.3871374007422045,
      0.3039483209859455,     0.18882128260393788};
  const bool is_wide = sizeof(real) == sizeof(double);
  const int count = is_wide ? sizeof many / sizeof *many : sizeof few / sizeof *few;
  const double *terms = is_wide ? many : few;
  const lane at = is_wide ? r - (real)0.5 : r;
  lane sum = lane_of((real)terms[0]);
  TT_UNROLLED
  for (int i = 1; i < count; i++) {
    sum = sum * at + (real)terms[i];
  }
  return sum * r;
}

/* t * Phi(t). From 39 on the tail is 0 in any type, and t^2 could overflow. */
TT_FORMULA activated gelu(lane t) {
  const lane zero = lane_of(0), most = lane_of(39);
  const lane size = lane_if_greater(lane_abs(t), most, most, lane_abs(t)), square = size * size;
  const lane bell = lane_exp(square * (real)-0.5), density = bell * (real)0.39894228040143267794;
  /* r = 1 - r * t / 4, which near 0 leaves out the rounding of 1 + t / 4. */
  const lane quarter = size * (real)0.25, r = lane_reciprocal(quarter + (real)1);
  const lane tail = bell * scaled_tail((real)1 - r * quarter);
  const lane low_slope = tail - size * density;
  const activated at = {t * lane_if_greater(t, zero, (real)1 - tail, tail),
                        lane_if_greater(t, zero, (real)1 - low_slope, low_slope),
                        density * ((real)2 - square)};
  return at;
}

/* `leak` is PReLU's slope. Each activation stands here once, since all of this is inlined before
 * the rule is known. */
TT_FORMULA activated activate(int rule, const activation_constants *k, lane t, lane leak) {
  const bool is_any = rule == TT_ANY || rule == TT_ACROSS, is_open = is_any || rule == TT_SMOOTH;
  const activated identity = {t, lane_of(1), lane_of(0)};
  if (rule == TT_IDENTITY || rule == TT_WITH_BRANCH) {
    return identity;
  }
  return rule == TT_SILU || (is_open && k->activation == TRIMTAB_SILU)             ? silu(t)
         : rule == TT_GELU || (is_open && k->activation == TRIMTAB_GELU)           ? gelu(t)
         : rule == TT_GELU_TANH || (is_open && k->activation == TRIMTAB_GELU_TANH) ? gelu_tanh(t)
         : rule == TT_SMOOTH || (is_any && k->activation == TRIMTAB_HARDSWISH)     ? hardswish(t)
         : rule == TT_ANY && k->activation == TRIMTAB_PRELU                        ? prelu(t, leak)
                                                                                   : relu(k, t);
}

/* A term of a gradient at t. What an activation masks is selected away, since it may be infinite.
 */
TT_FORMULA lane unless_masked(int rule, const activation_constants *k, lane t, lane term) {
  const bool has_ceiling =
      rule == TT_RELU || rule == TT_WITH_SKIP || rule == TT_ACROSS || rule == TT_ANY;
  const lane zero = lane_of(0);
  term = has_ceiling ? lane_if_greater(t, lane_of(k->masked_above), zero, term) : term;
  return has_ceiling || rule == TT_SMOOTH ? lane_if_greater(lane_of(k->masked_below), t, zero, term)
                                          : term;
}

/* A term that comes of PReLU's slope, which acts where t is not positive. */
TT_FORMULA lane where_leaking(int rule, const activation_constants *k, lane t, lane term) {
  return rule == TT_ANY && k->activation == TRIMTAB_PRELU
             ? lane_if_greater(t, lane_of(0), lane_of(0), term)
             : -lane_of(0);
}
