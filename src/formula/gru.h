/* One step of one hidden unit, in each scan of plan/scan.h. Whoever includes this defines what
 * formula/signature.h lists, and lane_tanh.
 *
 * A scan calls gru_start and sends; then for each step, for each round, takes the products, calls
 * gru_step and sends. A backward scan ends with one more round of products, for gru_finish.
 *
 * Below, k is the share of the previous state p in the new one, z is an activation's input, and
 * t_ marks a tangent. */

/* A constant of the kernel, but for `rule`. */
typedef struct gru_form {
  tt_scan_kind kind;
  tt_halves halves;
  trimtab_dtype dtype;
  bool is_fast; /* may be set only if the rule's is */
  const tt_rnn_rule *rule;
} gru_form;

typedef struct gru_element {
  bool is_reset;
  /* By gate. A backward scan has only the first, which is the sum over the round's gates. */
  lane product[TT_GATES];
  lane bias[TT_GATES + 1]; /* see gru_biases */
  lane in[TT_SCAN_INPUTS], out[TT_SCAN_OUTPUTS];
  lane carry[TT_SCAN_CARRIES]; /* from step to step only the first is kept */
  lane send[TT_GATES];         /* to be rounded to the dtype */
} gru_element;

/* The last goes with the product of c, which the reset may scale. */
TT_FORMULA void gru_biases(const lane *input, const lane *recurrent, lane *bias) {
  bias[TT_GATE_R] = input[TT_GATE_R] + recurrent[TT_GATE_R];
  bias[TT_GATE_U] = input[TT_GATE_U] + recurrent[TT_GATE_U];
  bias[TT_GATE_C] = input[TT_GATE_C];
  bias[TT_GATES] = recurrent[TT_GATE_C];
}

TT_FORMULA const tt_rnn_activation *gru_activated(gru_form form, int gate) {
  return gate == TT_GATE_C ? &form.rule->candidate : &form.rule->gate;
}

TT_FORMULA trimtab_activation gru_activation(gru_form form, int gate) {
  return !form.is_fast       ? gru_activated(form, gate)->activation
         : gate == TT_GATE_C ? TRIMTAB_TANH
                             : TRIMTAB_SIGMOID;
}

/* NaN passes through. */
TT_FORMULA lane gru_activate(gru_form form, int gate, lane z) {
  if (!form.is_fast && form.rule->clips) {
    const lane clip = lane_of((real)form.rule->clip);
    z = lane_if_greater(z, clip, clip, lane_if_greater(-clip, z, -clip, z));
  }
  const trimtab_activation activation = gru_activation(form, gate);
  return activation == TRIMTAB_SIGMOID ? lane_reciprocal((real)1 + lane_exp(-z))
         : activation == TRIMTAB_TANH  ? lane_tanh(z)
         : activation == TRIMTAB_RELU  ? lane_if_greater(lane_of(0), z, lane_of(0), z)
                                       : z;
}

typedef struct gru_gate {
  lane value, slope, curvature;
} gru_gate;

/* Each activation's derivatives follow from its value. */
TT_FORMULA gru_gate gru_saved(gru_form form, const gru_element *element, int gate) {
  const lane zero = lane_of(0), one = lane_of(1), value = element->in[TT_SAVED_R + gate];
  const trimtab_activation activation = gru_activation(form, gate);
  lane slope = one, bend = zero;
  if (activation == TRIMTAB_SIGMOID) {
    slope = value * (one - value);
    bend = one - (real)2 * value;
  } else if (activation == TRIMTAB_TANH) {
    slope = (one - value) * (one + value);
    bend = (real)-2 * value;
  } else if (activation == TRIMTAB_RELU) {
    slope = lane_if_greater(value, zero, one, zero);
  }
  if (!form.is_fast && form.rule->clips) {
    const lane low = lane_round(form.dtype, lane_of((real)gru_activated(form, gate)->low));
    const lane high = lane_round(form.dtype, lane_of((real)gru_activated(form, gate)->high));
    slope = lane_if_greater(value, low, lane_if_greater(high, value, slope, zero), zero);
  }
  const gru_gate saved = {value, slope, slope * bend};
  return saved;
}

/* The gradient of a gate's input. What ReLU or the clip masks is selected away, since the gradient
 * that arrived may be infinite. */
TT_FORMULA lane gru_unless_masked(gru_form form, gru_gate gate, lane dz) {
  return form.is_fast ? dz : lane_if_equal(gate.slope, lane_of(0), lane_of(0), dz);
}

/* k and 1 - k, and the derivative of k by u. */
typedef struct gru_shares {
  lane state, candidate;
  real sign;
} gru_shares;

TT_FORMULA gru_shares gru_shares_of(gru_form form, lane u) {
  const bool swaps = form.rule->update_selects_candidate;
  const gru_shares shares = {swaps ? (real)1 - u : u, swaps ? u : (real)1 - u,
                             swaps ? (real)-1 : (real)1};
  return shares;
}

TT_FORMULA lane gru_unless_reset(const gru_element *element, lane value) {
  return element->is_reset ? lane_of(0) : value;
}

/* What was sent took no account of this step's reset. */
TT_FORMULA lane gru_biased_product(const gru_element *element, int gate) {
  return gru_unless_reset(element, element->product[gate]) +
         element->bias[gate == TT_GATE_C ? TT_GATES : gate];
}

TT_FORMULA void gru_forward(gru_form form, gru_element *element) {
  const lane *x = element->in + TT_FORWARD_X;
  lane *p = &element->carry[0], *r = &element->carry[1], *u = &element->carry[2];
  if (form.halves & TT_FIRST_HALF) {
    *p = gru_unless_reset(element, *p);
    *r = gru_activate(form, TT_GATE_R, x[TT_GATE_R] + gru_biased_product(element, TT_GATE_R));
    *u = gru_activate(form, TT_GATE_U, x[TT_GATE_U] + gru_biased_product(element, TT_GATE_U));
    element->out[TT_SAVED_R] = *r;
    element->out[TT_SAVED_U] = *u;
    element->out[TT_SAVED_AUX] = element->send[0] = *r * *p;
  }
  if (form.halves & TT_SECOND_HALF) {
    const lane product = gru_biased_product(element, TT_GATE_C);
    lane z = x[TT_GATE_C] + element->bias[TT_GATE_C];
    if (form.halves == TT_BOTH_HALVES) {
      element->out[TT_SAVED_AUX] = product;
      z = lane_fma(*r, product, z);
    } else {
      z += product;
    }
    const lane c = gru_activate(form, TT_GATE_C, z);
    const gru_shares k = gru_shares_of(form, *u);
    *p = lane_round(form.dtype, lane_fma(k.candidate, c, k.state * *p));
    element->out[TT_SAVED_C] = c;
    element->out[TT_FORWARD_Y] = element->send[0] = *p;
  }
}

TT_FORMULA void gru_backward(gru_form form, gru_element *element) {
  const lane *source = element->in + TT_BACKWARD_SOURCES;
  lane *dz = element->out + TT_BACKWARD_DX;
  lane *dp = &element->carry[0], *dz_u = &element->carry[1], *p = &element->carry[2];
  if (form.halves & TT_FIRST_HALF) {
    const gru_gate u = gru_saved(form, element, TT_GATE_U), c = gru_saved(form, element, TT_GATE_C);
    const gru_shares k = gru_shares_of(form, u.value);
    const lane dh = *dp + element->in[TT_BACKWARD_DY] + element->product[0];
    *p = gru_unless_reset(element, element->in[TT_BACKWARD_Y]);
    *dp = dh * k.state + source[TT_SOURCE_PREVIOUS];
    dz[TT_GATE_U] = *dz_u =
        gru_unless_masked(form, u, dh * (k.sign * (*p - c.value) * u.slope) + source[TT_GATE_U]);
    dz[TT_GATE_C] = element->send[0] =
        gru_unless_masked(form, c, dh * (k.candidate * c.slope) + source[TT_GATE_C]);
    element->out[TT_BACKWARD_PREVIOUS] = *p;
    element->out[TT_BACKWARD_DH] = dh;
  }
  if (form.halves & TT_SECOND_HALF) {
    const gru_gate r = gru_saved(form, element, TT_GATE_R);
    lane daux = source[TT_SOURCE_AUX];
    if (form.halves == TT_BOTH_HALVES) {
      daux += dz[TT_GATE_C] * r.value;
      dz[TT_GATE_R] = dz[TT_GATE_C] * (element->in[TT_SAVED_AUX] * r.slope) + source[TT_GATE_R];
    } else {
      daux += element->product[0];
      dz[TT_GATE_R] = daux * (*p * r.slope) + source[TT_GATE_R];
      *dp += daux * r.value;
    }
    dz[TT_GATE_R] = gru_unless_masked(form, r, dz[TT_GATE_R]);
    element->out[TT_BACKWARD_DAUX] = daux;
    *dp = gru_unless_reset(element, *dp);
    element->send[TT_GATE_R] = gru_unless_reset(element, dz[TT_GATE_R]);
    element->send[TT_GATE_U] = gru_unless_reset(element, *dz_u);
    element->send[TT_GATE_C] = gru_unless_reset(element, daux);
  }
}

/* A source is the tangent of one of gru_backward's results, with its incoming gradients fixed. */
TT_FORMULA void gru_tangent(gru_form form, gru_element *element) {
  const lane *t_x = element->in + TT_TANGENT_X, *t_weighted = element->in + TT_TANGENT_PRODUCTS;
  const lane p = element->in[TT_TANGENT_PREVIOUS];
  const gru_gate r = gru_saved(form, element, TT_GATE_R);
  lane *t_p = &element->carry[0], *t_z_r = &element->carry[1], *t_z_u = &element->carry[2];
  if (form.halves & TT_FIRST_HALF) {
    *t_p = gru_unless_reset(element, *t_p);
    *t_z_r = t_x[TT_GATE_R] + t_weighted[TT_GATE_R] + gru_biased_product(element, TT_GATE_R);
    *t_z_u = t_x[TT_GATE_U] + t_weighted[TT_GATE_U] + gru_biased_product(element, TT_GATE_U);
    element->out[TT_TANGENT_OF_AUX] = element->send[0] = r.slope * *t_z_r * p + r.value * *t_p;
  }
  if (form.halves & TT_SECOND_HALF) {
    const gru_gate u = gru_saved(form, element, TT_GATE_U), c = gru_saved(form, element, TT_GATE_C);
    const gru_shares k = gru_shares_of(form, u.value);
    const lane dh = element->in[TT_TANGENT_DH];
    const lane t_r = r.slope * *t_z_r, t_k = k.sign * u.slope * *t_z_u;
    const lane t_product = t_weighted[TT_GATE_C] + gru_biased_product(element, TT_GATE_C);
    lane *source = element->out + TT_TANGENT_SOURCES;
    lane t_z_c = t_x[TT_GATE_C] + element->bias[TT_GATE_C];
    source[TT_SOURCE_PREVIOUS] = dh * t_k;
    if (form.halves == TT_BOTH_HALVES) {
      const lane aux = element->in[TT_SAVED_AUX], dz_c = dh * k.candidate * c.slope;
      t_z_c += t_r * aux + r.value * t_product;
      source[TT_GATE_R] = dz_c * (t_product * r.slope + aux * r.curvature * *t_z_r);
      source[TT_SOURCE_AUX] = dz_c * t_r;
    } else {
      const lane daux = element->in[TT_TANGENT_DAUX];
      t_z_c += t_product;
      source[TT_GATE_R] = daux * (*t_p * r.slope + p * r.curvature * *t_z_r);
      source[TT_SOURCE_AUX] = lane_of(0);
      source[TT_SOURCE_PREVIOUS] += daux * t_r;
    }
    const lane t_c = c.slope * t_z_c, gap = p - c.value;
    source[TT_GATE_U] = k.sign * dh * ((*t_p - t_c) * u.slope + gap * u.curvature * *t_z_u);
    source[TT_GATE_C] = dh * (k.candidate * c.curvature * t_z_c - t_k * c.slope);
    element->out[TT_TANGENT_OF_PREVIOUS] = *t_p;
    *t_p = k.state * *t_p + k.candidate * t_c + t_k * gap;
    element->out[TT_TANGENT_Y] = element->send[0] = *t_p;
  }
}

TT_FORMULA void gru_start(tt_scan_kind kind, gru_element *element, lane initial) {
  element->carry[0] = initial;
  element->send[0] = kind == TT_SCAN_BACKWARD ? lane_of(0) : initial;
  element->send[1] = element->send[2] = lane_of(0);
}

TT_FORMULA void gru_step(gru_form form, gru_element *element) {
  if (form.kind == TT_SCAN_FORWARD) {
    gru_forward(form, element);
  } else if (form.kind == TT_SCAN_TANGENT) {
    gru_tangent(form, element);
  } else {
    gru_backward(form, element);
  }
}

TT_FORMULA lane gru_finish(tt_scan_kind kind, const gru_element *element) {
  return kind == TT_SCAN_BACKWARD ? element->carry[0] + element->product[0] : element->carry[0];
}
