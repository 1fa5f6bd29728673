/* The activations of the norms and the pointwise block, for their references. */
#ifndef TEST_CURVES_H
#define TEST_CURVES_H

#include "harness/sized.h"

#include <trimtab.h>

/* In float32, a factor whose size is below this has all its error from underflow. */
#define UNDERFLOW_SIZE 0x1p-105

typedef struct curve {
  sized value, slope, curvature;
  sized leaks;    /* 1 where PReLU's slope acts, and otherwise 0 */
  bool is_masked; /* no gradient passes, not even an infinite one */
} curve;

static inline const char *activation_name(trimtab_activation activation) {
  static const char *const names[TRIMTAB_ACTIVATION_COUNT] = {
      "identity", "relu",       "leaky", "silu",      "sigmoid", "tanh",
      "gelu",     "exact-gelu", "relu6", "hardswish", "prelu"};
  return names[activation];
}

PER_ELEMENT curve logistic(sized t) {
  const double up = 1 / (1 + exp(-t.value)), down = 1 / (1 + exp(t.value));
  const sized gate = function_of(t, up, up * down), rest = function_of(t, down, up * down);
  return (curve){gate, times(gate, rest), .curvature = times(times(gate, rest), minus(rest, gate))};
}

PER_ELEMENT curve hyperbolic(sized t) {
  const sized slope = scaled(logistic(scaled(t, 2)).slope, 4);
  const sized value = function_of(t, tanh(t.value), slope.value);
  return (curve){value, slope, .curvature = scaled(times(value, slope), -2)};
}

PER_ELEMENT curve silu(sized t) {
  const double g = 1 / (1 + exp(-t.value));
  const sized gate = function_of(t, g, g * (1 - g)), rest = minus(given(1), gate);
  const sized gate_slope = times(gate, rest);
  return (curve){times(t, gate), plus(gate, times(t, gate_slope)),
                 .curvature = times(gate_slope, plus(given(2), times(t, minus(rest, gate))))};
}

/* t * (1 + tanh(u)) / 2, with u = sqrt(2 / pi) * (t + 0.044715 * t^3). */
PER_ELEMENT curve gelu_tanh(sized t) {
  const double root = sqrt(2 / M_PI), cubic = 0.044715 * root;
  const sized square = times(t, t), u = times(t, plus(given(root), scaled(square, cubic)));
  const sized u1 = plus(given(root), scaled(square, 3 * cubic)), u2 = scaled(t, 6 * cubic);
  const double up = 1 / (1 + exp(-2 * u.value)), down = 1 / (1 + exp(2 * u.value));
  sized gate = function_of(u, up, 2 * up * down), rest = function_of(u, down, 2 * up * down);
  gate.size += UNDERFLOW_SIZE, rest.size += UNDERFLOW_SIZE;
  const sized by_u = scaled(times(gate, rest), 2), gate1 = times(by_u, u1);
  const sized gate2 = times(by_u, plus(u2, scaled(times(times(u1, u1), minus(rest, gate)), 2)));
  return (curve){times(t, gate), plus(gate, times(t, gate1)),
                 .curvature = plus(scaled(gate1, 2), times(t, gate2))};
}

/* t * Phi(t). Phi's tail is also allowed the error that docs/numerics.md gives for its fit, and the
 * density may underflow. */
PER_ELEMENT curve gelu(sized t) {
  const double bell = exp(-t.value * t.value / 2) / sqrt(2 * M_PI);
  sized density = function_of(t, bell, t.value * bell);
  sized gate = function_of(t, erfc(-t.value / M_SQRT2) / 2, bell);
  gate.size += fmin(1.0 / 24, 42 * gate.value) + UNDERFLOW_SIZE;
  density.size += UNDERFLOW_SIZE;
  return (curve){times(t, gate), plus(gate, times(t, density)),
                 .curvature = times(density, minus(given(2), times(t, t)))};
}

/* One of two pieces that meet at a kink. Where t is within rounding of that, either is right. The
 * sizes are then made large enough for the tolerance to span the jumps, here and in whatever is
 * computed from this element. */
PER_ELEMENT curve join(sized t, double kink, bool is_above, curve below, curve above,
                       double tolerance) {
  curve at = is_above ? above : below;
  if (fabs(t.value - kink) < tolerance * t.size) {
    at.value.size = fmax(below.value.size, above.value.size);
    at.slope.size += fabs(above.slope.value - below.slope.value) / tolerance;
    at.curvature.size += fabs(above.curvature.value - below.curvature.value) / tolerance;
    at.leaks.size += fabs(above.leaks.value - below.leaks.value) / tolerance;
    at.is_masked = false;
  }
  return at;
}

/* Each kink belongs to the piece that PyTorch gives it to. With no tolerance, t is exact. */
PER_ELEMENT curve curve_at(trimtab_activation activation, sized t, double leak, double tolerance) {
  const curve straight = {t, .slope = given(1)}, flat = {.is_masked = true};
  const double v = t.value;
  switch (activation) {
  case TRIMTAB_RELU:
    return join(t, 0, v > 0, flat, straight, tolerance);
  case TRIMTAB_LEAKY_RELU:
  case TRIMTAB_PRELU: {
    const curve low = {scaled(t, leak), given(leak), .leaks = given(activation == TRIMTAB_PRELU)};
    return join(t, 0, v > 0, low, straight, tolerance);
  }
  case TRIMTAB_RELU6:
    return v < 3 ? join(t, 0, v > 0, flat, straight, tolerance)
                 : join(t, 6, v >= 6, straight, (curve){given(6), .is_masked = true}, tolerance);
  case TRIMTAB_HARDSWISH: {
    const curve bent = {scaled(times(t, plus(t, given(3))), 1.0 / 6),
                        plus(scaled(t, 1.0 / 3), given(0.5)), .curvature = given(1.0 / 3)};
    return v < 0 ? join(t, -3, v > -3, flat, bent, tolerance)
                 : join(t, 3, v >= 3, bent, straight, tolerance);
  }
  case TRIMTAB_SILU:
    return silu(t);
  case TRIMTAB_SIGMOID:
    return logistic(t);
  case TRIMTAB_TANH:
    return hyperbolic(t);
  case TRIMTAB_GELU_TANH:
    return gelu_tanh(t);
  case TRIMTAB_GELU:
    return gelu(t);
  default:
    return straight;
  }
}

#endif
