/* One step of one hidden unit, in each sweep of plan/scan.h. Whoever includes this defines what
 * formula/signature.h lists, and lane_tanh.
 *
 * A sweep calls gru_start and sends; then for each step, for each round, takes the products, calls
 * gru_step and sends. A backward sweep ends with one more round of products, for gru_finish.
 *
 * Below, k is the share of the previous state p in the new one, z is an activation's input, and
 * t_ marks a tangent. */

/* A constant of the kernel, but for `rule`. */
typedef struct gru_form {
  tt_sweep_kind kind;
  tt_halves halves;
  trimtab_dtype dtype;
  bool is_usual; /* may be set only if the rule's is */
  const tt_gru_rule *rule;
} gru_form;

typedef struct gru_cell {
  bool is_reset;
  /* By gate. A backward sweep has only the first, which is the sum over the round's gates. */
  lane product[TT_GATES];
  lane bias[TT_GATES + 1]; /* see gru_biases */
  lane in[TT_SWEEP_INPUTS], out[TT_SWEEP_OUTPUTS];
  lane carry[TT_SWEEP_CARRIES]; /* from step to step only the first is kept */
  lane send[TT_GATES];          /* to be rounded to the dtype */
} gru_cell;

/* The last goes with the product of c, which the reset may scale. */
TT_FORMULA void gru_biases(const lane *input, const lane *recurrent, lane *bias) {
  bias[TT_GATE_R] = input[TT_GATE_R] + recurrent[TT_GATE_R];
  bias[TT_GATE_U] = input[TT_GATE_U] + recurrent[TT_GATE_U];
  bias[TT_GATE_C] = input[TT_GATE_C];
  bias[TT_GATES] = recurrent[TT_GATE_C];
}

TT_FORMULA const tt_gru_curve *gru_curve(gru_form form, int gate) {
  return gate == TT_GATE_C ? &form.rule->candidate : &form.rule->gate;
}

TT_FORMULA trimtab_activation gru_activation(gru_form form, int gate) {
  return !form.is_usual      ? gru_curve(form, gate)->activation
         : gate == TT_GATE_C ? TRIMTAB_TANH
                             : TRIMTAB_SIGMOID;
}

/* NaN passes through. */
TT_FORMULA lane gru_activate(gru_form form, int gate, lane z) {
  if (!form.is_usual && form.rule->clips) {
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
TT_FORMULA gru_gate gru_saved(gru_form form, const gru_cell *cell, int gate) {
  const lane zero = lane_of(0), one = lane_of(1), value = cell->in[TT_SAVED_R + gate];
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
  if (!form.is_usual && form.rule->clips) {
    const lane low = lane_round(form.dtype, lane_of((real)gru_curve(form, gate)->low));
    const lane high = lane_round(form.dtype, lane_of((real)gru_curve(form, gate)->high));
    slope = lane_if_greater(value, low, lane_if_greater(high, value, slope, zero), zero);
  }
  const gru_gate saved = {value, slope, slope * bend};
  return saved;
}

/* The gradient of a gate's input. What ReLU or the clip masks is selected away, since the gradient
 * that arrived may be infinite. */
TT_FORMULA lane gru_unless_masked(gru_form form, gru_gate gate, lane dz) {
  return form.is_usual ? dz : lane_if_equal(gate.slope, lane_of(0), lane_of(0), dz);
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

TT_FORMULA lane gru_unless_reset(const gru_cell *cell, lane value) {
  return cell->is_reset ? lane_of(0) : value;
}

/* What was sent took no account of this step's reset. */
TT_FORMULA lane gru_biased_product(const gru_cell *cell, int gate) {
  return gru_unless_reset(cell, cell->product[gate]) +
         cell->bias[gate == TT_GATE_C ? TT_GATES : gate];
}

TT_FORMULA void gru_forward(gru_form form, gru_cell *cell) {
  const lane *x = cell->in + TT_FORWARD_X;
  lane *p = &cell->carry[0], *r = &cell->carry[1], *u = &cell->carry[2];
  if (form.halves & TT_FIRST_HALF) {
    *p = gru_unless_reset(cell, *p);
    *r = gru_activate(form, TT_GATE_R, x[TT_GATE_R] + gru_biased_product(cell, TT_GATE_R));
    *u = gru_activate(form, TT_GATE_U, x[TT_GATE_U] + gru_biased_product(cell, TT_GATE_U));
    cell->out[TT_SAVED_R] = *r;
    cell->out[TT_SAVED_U] = *u;
    cell->out[TT_SAVED_AUX] = cell->send[0] = *r * *p;
  }
  if (form.halves & TT_SECOND_HALF) {
    const lane product = gru_biased_product(cell, TT_GATE_C);
    lane z = x[TT_GATE_C] + cell->bias[TT_GATE_C];
    if (form.halves == TT_BOTH_HALVES) {
      cell->out[TT_SAVED_AUX] = product;
      z = lane_fma(*r, product, z);
    } else {
      z += product;
    }
    const lane c = gru_activate(form, TT_GATE_C, z);
    const gru_shares k = gru_shares_of(form, *u);
    *p = lane_round(form.dtype, lane_fma(k.candidate, c, k.state * *p));
    cell->out[TT_SAVED_C] = c;
    cell->out[TT_FORWARD_Y] = cell->send[0] = *p;
  }
}

TT_FORMULA void gru_backward(gru_form form, gru_cell *cell) {
  const lane *source = cell->in + TT_BACKWARD_SOURCES;
  lane *dz = cell->out + TT_BACKWARD_DX;
  lane *dp = &cell->carry[0], *dz_u = &cell->carry[1], *p = &cell->carry[2];
  if (form.halves & TT_FIRST_HALF) {
    const gru_gate u = gru_saved(form, cell, TT_GATE_U), c = gru_saved(form, cell, TT_GATE_C);
    const gru_shares k = gru_shares_of(form, u.value);
    const lane dh = *dp + cell->in[TT_BACKWARD_DY] + cell->product[0];
    *p = gru_unless_reset(cell, cell->in[TT_BACKWARD_Y]);
    *dp = dh * k.state + source[TT_SOURCE_PREVIOUS];
    dz[TT_GATE_U] = *dz_u =
        gru_unless_masked(form, u, dh * (k.sign * (*p - c.value) * u.slope) + source[TT_GATE_U]);
    dz[TT_GATE_C] = cell->send[0] =
        gru_unless_masked(form, c, dh * (k.candidate * c.slope) + source[TT_GATE_C]);
    cell->out[TT_BACKWARD_PREVIOUS] = *p;
    cell->out[TT_BACKWARD_DH] = dh;
  }
  if (form.halves & TT_SECOND_HALF) {
    const gru_gate r = gru_saved(form, cell, TT_GATE_R);
    lane daux = source[TT_SOURCE_AUX];
    if (form.halves == TT_BOTH_HALVES) {
      daux += dz[TT_GATE_C] * r.value;
      dz[TT_GATE_R] = dz[TT_GATE_C] * (cell->in[TT_SAVED_AUX] * r.slope) + source[TT_GATE_R];
    } else {
      daux += cell->product[0];
      dz[TT_GATE_R] = daux * (*p * r.slope) + source[TT_GATE_R];
      *dp += daux * r.value;
    }
    dz[TT_GATE_R] = gru_unless_masked(form, r, dz[TT_GATE_R]);
    cell->out[TT_BACKWARD_DAUX] = daux;
    *dp = gru_unless_reset(cell, *dp);
    cell->send[TT_GATE_R] = gru_unless_reset(cell, dz[TT_GATE_R]);
    cell->send[TT_GATE_U] = gru_unless_reset(cell, *dz_u);
    cell->send[TT_GATE_C] = gru_unless_reset(cell, daux);
  }
}

/* A source is the tangent of one of gru_backward's results, with its incoming gradients fixed. */
TT_FORMULA void gru_tangent(gru_form form, gru_cell *cell) {
  const lane *t_x = cell->in + TT_TANGENT_X, *t_weighted = cell->in + TT_TANGENT_PRODUCTS;
  const lane p = cell->in[TT_TANGENT_PREVIOUS];
  const gru_gate r = gru_saved(form, cell, TT_GATE_R);
  lane *t_p = &cell->carry[0], *t_z_r = &cell->carry[1], *t_z_u = &cell->carry[2];
  if (form.halves & TT_FIRST_HALF) {
    *t_p = gru_unless_reset(cell, *t_p);
    *t_z_r = t_x[TT_GATE_R] + t_weighted[TT_GATE_R] + gru_biased_product(cell, TT_GATE_R);
    *t_z_u = t_x[TT_GATE_U] + t_weighted[TT_GATE_U] + gru_biased_product(cell, TT_GATE_U);
    cell->out[TT_TANGENT_OF_AUX] = cell->send[0] = r.slope * *t_z_r * p + r.value * *t_p;
  }
  if (form.halves & TT_SECOND_HALF) {
    const gru_gate u = gru_saved(form, cell, TT_GATE_U), c = gru_saved(form, cell, TT_GATE_C);
    const gru_shares k = gru_shares_of(form, u.value);
    const lane dh = cell->in[TT_TANGENT_DH];
    const lane t_r = r.slope * *t_z_r, t_k = k.sign * u.slope * *t_z_u;
    const lane t_product = t_weighted[TT_GATE_C] + gru_biased_product(cell, TT_GATE_C);
    lane *source = cell->out + TT_TANGENT_SOURCES;
    lane t_z_c = t_x[TT_GATE_C] + cell->bias[TT_GATE_C];
    source[TT_SOURCE_PREVIOUS] = dh * t_k;
    if (form.halves == TT_BOTH_HALVES) {
      const lane aux = cell->in[TT_SAVED_AUX], dz_c = dh * k.candidate * c.slope;
      t_z_c += t_r * aux + r.value * t_product;
      source[TT_GATE_R] = dz_c * (t_product * r.slope + aux * r.curvature * *t_z_r);
      source[TT_SOURCE_AUX] = dz_c * t_r;
    } else {
      const lane daux = cell->in[TT_TANGENT_DAUX];
      t_z_c += t_product;
      source[TT_GATE_R] = daux * (*t_p * r.slope + p * r.curvature * *t_z_r);
      source[TT_SOURCE_AUX] = lane_of(0);
      source[TT_SOURCE_PREVIOUS] += daux * t_r;
    }
    const lane t_c = c.slope * t_z_c, gap = p - c.value;
    source[TT_GATE_U] = k.sign * dh * ((*t_p - t_c) * u.slope + gap * u.curvature * *t_z_u);
    source[TT_GATE_C] = dh * (k.candidate * c.curvature * t_z_c - t_k * c.slope);
    cell->out[TT_TANGENT_OF_PREVIOUS] = *t_p;
    *t_p = k.state * *t_p + k.candidate * t_c + t_k * gap;
    cell->out[TT_TANGENT_Y] = cell->send[0] = *t_p;
  }
}

TT_FORMULA void gru_start(tt_sweep_kind kind, gru_cell *cell, lane initial) {
  cell->carry[0] = initial;
  cell->send[0] = kind == TT_SWEEP_BACKWARD ? lane_of(0) : initial;
  cell->send[1] = cell->send[2] = lane_of(0);
}

TT_FORMULA void gru_step(gru_form form, gru_cell *cell) {
  if (form.kind == TT_SWEEP_FORWARD) {
    gru_forward(form, cell);
  } else if (form.kind == TT_SWEEP_TANGENT) {
    gru_tangent(form, cell);
  } else {
    gru_backward(form, cell);
  }
}

TT_FORMULA lane gru_finish(tt_sweep_kind kind, const gru_cell *cell) {
  return kind == TT_SWEEP_BACKWARD ? cell->carry[0] + cell->product[0] : cell->carry[0];
}
