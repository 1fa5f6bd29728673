/* The GRU. k is the share of the previous state p in the new one. With the reset before the
 * product, the first round has the products of r and u, and the second that of c. */

/* k and 1 - k, and the derivative of k by u. */
typedef struct gru_shares {
  lane state, candidate;
  real sign;
} gru_shares;

TT_FORMULA gru_shares gru_shares_of(cell_form form, lane u) {
  const bool swaps = form.rule->update_selects_candidate;
  const gru_shares shares = {swaps ? (real)1 - u : u, swaps ? u : (real)1 - u,
                             swaps ? (real)-1 : (real)1};
  return shares;
}

/* The candidate's product has a bias of its own, since the reset may scale it. */
TT_FORMULA lane gru_biased_product(const cell_element *element, int gate) {
  return cell_unless_reset(element, element->product[gate]) +
         element->bias[gate == TT_GRU_C ? TT_GRU_AUX : gate];
}

TT_FORMULA cell_gate gru_saved(cell_form form, const cell_element *element, int gate) {
  return cell_gate_of(form, gate == TT_GRU_C ? TT_OF_CANDIDATE : TT_OF_GATES, element->in[gate]);
}

TT_FORMULA void gru_forward(cell_form form, cell_element *element) {
  const lane *x = element->in;
  lane *p = &element->carry[0], *r = &element->carry[1], *u = &element->carry[2];
  if (form.round.index == 0) {
    *p = cell_unless_reset(element, *p);
    *r = cell_activate(form, TT_OF_GATES, x[TT_GRU_R] + gru_biased_product(element, TT_GRU_R));
    *u = cell_activate(form, TT_OF_GATES, x[TT_GRU_U] + gru_biased_product(element, TT_GRU_U));
    element->out[TT_GRU_R] = *r;
    element->out[TT_GRU_U] = *u;
    element->out[TT_GRU_AUX] = element->send[0] = *r * *p;
  }
  if (tt_is_last(form.round)) {
    const lane product = gru_biased_product(element, TT_GRU_C);
    lane z = x[TT_GRU_C] + element->bias[TT_GRU_C];
    if (form.round.cell == TT_GRU_RESET_AFTER) {
      element->out[TT_GRU_AUX] = product;
      z = lane_fma(*r, product, z);
    } else {
      z += product;
    }
    const lane c = cell_activate(form, TT_OF_CANDIDATE, z);
    const gru_shares k = gru_shares_of(form, *u);
    *p = lane_round(form.dtype, lane_fma(k.candidate, c, k.state * *p));
    element->out[TT_GRU_C] = c;
    element->out[TT_FORWARD_Y] = element->send[0] = *p;
  }
}

TT_FORMULA void gru_backward(cell_form form, cell_element *element) {
  const lane *source = element->in + TT_BACKWARD_SOURCES;
  lane *dz = element->out + TT_BACKWARD_DX;
  lane *dp = &element->carry[0], *dz_u = &element->carry[1], *p = &element->carry[2];
  if (form.round.index == 0) {
    const cell_gate u = gru_saved(form, element, TT_GRU_U), c = gru_saved(form, element, TT_GRU_C);
    const gru_shares k = gru_shares_of(form, u.value);
    const lane dh = *dp + element->in[TT_BACKWARD_DY] + element->product[0];
    *p = cell_unless_reset(element, element->in[TT_BACKWARD_STATES]);
    *dp = dh * k.state + source[TT_SOURCE_PREVIOUS];
    dz[TT_GRU_U] = *dz_u =
        cell_unless_masked(form, u, dh * (k.sign * (*p - c.value) * u.slope) + source[TT_GRU_U]);
    dz[TT_GRU_C] = element->send[0] =
        cell_unless_masked(form, c, dh * (k.candidate * c.slope) + source[TT_GRU_C]);
    element->out[TT_BACKWARD_PREVIOUS] = *p;
    element->out[TT_BACKWARD_DSTATES] = dh;
  }
  if (tt_is_last(form.round)) {
    const cell_gate r = gru_saved(form, element, TT_GRU_R);
    lane daux = source[TT_SOURCE_AUX];
    if (form.round.cell == TT_GRU_RESET_AFTER) {
      daux += dz[TT_GRU_C] * r.value;
      dz[TT_GRU_R] = dz[TT_GRU_C] * (element->in[TT_GRU_AUX] * r.slope) + source[TT_GRU_R];
    } else {
      daux += element->product[0];
      dz[TT_GRU_R] = daux * (*p * r.slope) + source[TT_GRU_R];
      *dp += daux * r.value;
    }
    dz[TT_GRU_R] = cell_unless_masked(form, r, dz[TT_GRU_R]);
    element->out[TT_BACKWARD_DAUX] = daux;
    *dp = cell_unless_reset(element, *dp);
    element->send[TT_GRU_R] = cell_unless_reset(element, dz[TT_GRU_R]);
    element->send[TT_GRU_U] = cell_unless_reset(element, *dz_u);
    element->send[TT_GRU_C] = cell_unless_reset(element, daux);
  }
}

TT_FORMULA void gru_tangent(cell_form form, cell_element *element) {
  const lane *t_x = element->in + TT_TANGENT_X, *t_weighted = element->in + TT_TANGENT_PRODUCTS;
  const lane p = element->in[TT_TANGENT_PREVIOUS];
  const cell_gate r = gru_saved(form, element, TT_GRU_R);
  lane *t_p = &element->carry[0], *t_z_r = &element->carry[1], *t_z_u = &element->carry[2];
  if (form.round.index == 0) {
    *t_p = cell_unless_reset(element, *t_p);
    *t_z_r = t_x[TT_GRU_R] + t_weighted[TT_GRU_R] + gru_biased_product(element, TT_GRU_R);
    *t_z_u = t_x[TT_GRU_U] + t_weighted[TT_GRU_U] + gru_biased_product(element, TT_GRU_U);
    element->out[TT_TANGENT_OF_AUX] = element->send[0] = r.slope * *t_z_r * p + r.value * *t_p;
  }
  if (tt_is_last(form.round)) {
    const cell_gate u = gru_saved(form, element, TT_GRU_U), c = gru_saved(form, element, TT_GRU_C);
    const gru_shares k = gru_shares_of(form, u.value);
    const lane dh = element->in[TT_TANGENT_DSTATES];
    const lane t_r = r.slope * *t_z_r, t_k = k.sign * u.slope * *t_z_u;
    const lane t_product = t_weighted[TT_GRU_C] + gru_biased_product(element, TT_GRU_C);
    lane *source = element->out + TT_TANGENT_SOURCES;
    lane t_z_c = t_x[TT_GRU_C] + element->bias[TT_GRU_C];
    source[TT_SOURCE_PREVIOUS] = dh * t_k;
    if (form.round.cell == TT_GRU_RESET_AFTER) {
      const lane aux = element->in[TT_GRU_AUX], dz_c = dh * k.candidate * c.slope;
      t_z_c += t_r * aux + r.value * t_product;
      source[TT_GRU_R] = dz_c * (t_product * r.slope + aux * r.curvature * *t_z_r);
      source[TT_SOURCE_AUX] = dz_c * t_r;
    } else {
      const lane daux = element->in[TT_TANGENT_DAUX];
      t_z_c += t_product;
      source[TT_GRU_R] = daux * (*t_p * r.slope + p * r.curvature * *t_z_r);
      source[TT_SOURCE_AUX] = lane_of(0);
      source[TT_SOURCE_PREVIOUS] += daux * t_r;
    }
    const lane t_c = c.slope * t_z_c, gap = p - c.value;
    source[TT_GRU_U] = k.sign * dh * ((*t_p - t_c) * u.slope + gap * u.curvature * *t_z_u);
    source[TT_GRU_C] = dh * (k.candidate * c.curvature * t_z_c - t_k * c.slope);
    element->out[TT_TANGENT_OF_PREVIOUS] = *t_p;
    *t_p = k.state * *t_p + k.candidate * t_c + t_k * gap;
    element->out[TT_TANGENT_Y] = element->send[0] = *t_p;
  }
}
