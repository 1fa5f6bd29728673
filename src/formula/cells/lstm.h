/* The LSTM. p is the previous c, s the activated new one, and m = o * s. Without a projection, m is
 * h. With one, the narrow round does all that concerns h, and m is aux. */

enum { LSTM_TO_I, LSTM_TO_F, LSTM_TO_O }; /* the peepholes */

/* sum + peephole * value. An absent one is no 0, since the value may be infinite. */
TT_FORMULA lane lstm_peep(cell_form form, const cell_element *element, int peephole, lane value,
                          lane sum) {
  return !form.is_fast && form.rule->has_peepholes
             ? lane_fma(element->peephole[peephole], value, sum)
             : sum;
}

TT_FORMULA void lstm_forward(cell_form form, cell_element *element) {
  if (tt_is_narrow(form.round)) {
    cell_give_h(form, element, element->product[TT_GATES]);
    return;
  }
  const lane *x = element->in, p = cell_unless_reset(element, element->carry[TT_STATE_C]);
  const lane z_i = cell_gate_input(element, TT_LSTM_I, x[TT_LSTM_I]);
  const lane z_f = cell_gate_input(element, TT_LSTM_F, x[TT_LSTM_F]);
  const lane z_g = cell_gate_input(element, TT_LSTM_G, x[TT_LSTM_G]);
  const lane z_o = cell_gate_input(element, TT_LSTM_O, x[TT_LSTM_O]);
  const lane i = cell_activate(form, TT_OF_GATES, lstm_peep(form, element, LSTM_TO_I, p, z_i));
  const lane f = cell_activate(form, TT_OF_GATES, lstm_peep(form, element, LSTM_TO_F, p, z_f));
  const lane g = cell_activate(form, TT_OF_CANDIDATE, z_g);
  const lane c = lane_round(form.dtype, lane_fma(i, g, f * p));
  const lane o = cell_activate(form, TT_OF_GATES, lstm_peep(form, element, LSTM_TO_O, c, z_o));
  const lane m = o * cell_activate(form, TT_OF_OUTPUT, c);
  element->out[TT_LSTM_I] = i, element->out[TT_LSTM_F] = f;
  element->out[TT_LSTM_G] = g, element->out[TT_LSTM_O] = o;
  element->out[TT_LSTM_C] = element->carry[TT_STATE_C] = c;
  if (tt_is_last(form.round)) {
    cell_give_h(form, element, m);
  } else {
    element->out[TT_LSTM_AUX] = element->send[0] = m;
  }
}

typedef struct lstm_gates {
  cell_gate i, f, g, o, s;
} lstm_gates;

TT_FORMULA lstm_gates lstm_saved(cell_form form, const lane *saved) {
  const lstm_gates gates = {
      cell_gate_of(form, TT_OF_GATES, saved[TT_LSTM_I]),
      cell_gate_of(form, TT_OF_GATES, saved[TT_LSTM_F]),
      cell_gate_of(form, TT_OF_CANDIDATE, saved[TT_LSTM_G]),
      cell_gate_of(form, TT_OF_GATES, saved[TT_LSTM_O]),
      cell_gate_of(form, TT_OF_OUTPUT, cell_activate(form, TT_OF_OUTPUT, saved[TT_LSTM_C]))};
  return gates;
}

TT_FORMULA void lstm_backward(cell_form form, cell_element *element) {
  if (tt_is_narrow(form.round)) {
    element->out[TT_BACKWARD_DAUX] = element->send[0] = cell_take_dh(element);
    return;
  }
  const lane *source = element->in + TT_BACKWARD_SOURCES;
  const lstm_gates at = lstm_saved(form, element->in);
  const lane p = cell_unless_reset(element, element->in[TT_BACKWARD_STATES + TT_STATE_C]);
  const lane dm =
      form.round.index == 0 ? cell_take_dh(element) : element->product[0] + source[TT_SOURCE_AUX];
  lane *dz = element->out + TT_BACKWARD_DX, *dpeephole = element->out + TT_BACKWARD_DPEEPHOLES;
  dz[TT_LSTM_O] =
      cell_unless_masked(form, at.o, dm * (at.s.value * at.o.slope) + source[TT_LSTM_O]);
  const lane through_s = cell_unless_masked(form, at.s, dm * (at.o.value * at.s.slope));
  const lane dc =
      lstm_peep(form, element, LSTM_TO_O, dz[TT_LSTM_O], element->carry[TT_STATE_C] + through_s);
  dz[TT_LSTM_I] =
      cell_unless_masked(form, at.i, dc * (at.g.value * at.i.slope) + source[TT_LSTM_I]);
  dz[TT_LSTM_F] = cell_unless_masked(form, at.f, dc * (p * at.f.slope) + source[TT_LSTM_F]);
  dz[TT_LSTM_G] =
      cell_unless_masked(form, at.g, dc * (at.i.value * at.g.slope) + source[TT_LSTM_G]);
  lane dp = dc * at.f.value + source[TT_SOURCE_PREVIOUS + TT_STATE_C];
  dp = lstm_peep(form, element, LSTM_TO_I, dz[TT_LSTM_I], dp);
  dp = lstm_peep(form, element, LSTM_TO_F, dz[TT_LSTM_F], dp);
  element->carry[TT_STATE_C] = cell_unless_reset(element, dp);
  element->out[TT_BACKWARD_PREVIOUS + TT_STATE_C] = p;
  element->out[TT_BACKWARD_DSTATES + TT_STATE_H] = dm;
  element->out[TT_BACKWARD_DSTATES + TT_STATE_C] = dc;
  dpeephole[LSTM_TO_I] = dz[TT_LSTM_I] * p;
  dpeephole[LSTM_TO_F] = dz[TT_LSTM_F] * p;
  dpeephole[LSTM_TO_O] = dz[TT_LSTM_O] * element->in[TT_LSTM_C];
  element->send[TT_LSTM_I] = cell_unless_reset(element, dz[TT_LSTM_I]);
  element->send[TT_LSTM_F] = cell_unless_reset(element, dz[TT_LSTM_F]);
  element->send[TT_LSTM_G] = cell_unless_reset(element, dz[TT_LSTM_G]);
  element->send[TT_LSTM_O] = cell_unless_reset(element, dz[TT_LSTM_O]);
}

/* The tangent of a gate's input, with that of peephole * c. */
TT_FORMULA lane lstm_gate_tangent(cell_form form, const cell_element *element, int gate,
                                  int peephole, lane c, lane t_c) {
  const lane t_z = lstm_peep(form, element, peephole, t_c, cell_gate_tangent(element, gate));
  return lstm_peep(form, element, TT_PEEPHOLES + peephole, c, t_z);
}

TT_FORMULA void lstm_tangent(cell_form form, cell_element *element) {
  if (tt_is_narrow(form.round)) {
    cell_give_tangent(element,
                      element->product[TT_GATES] + element->in[TT_TANGENT_PRODUCTS + TT_GATES]);
    return;
  }
  const lstm_gates at = lstm_saved(form, element->in);
  const lane p = element->in[TT_TANGENT_PREVIOUS], c = element->in[TT_LSTM_C];
  const lane t_p = cell_unless_reset(element, element->carry[TT_STATE_C]);
  const lane t_z_i = lstm_gate_tangent(form, element, TT_LSTM_I, LSTM_TO_I, p, t_p);
  const lane t_z_f = lstm_gate_tangent(form, element, TT_LSTM_F, LSTM_TO_F, p, t_p);
  const lane t_z_g = cell_gate_tangent(element, TT_LSTM_G);
  const lane t_i = at.i.slope * t_z_i, t_f = at.f.slope * t_z_f, t_g = at.g.slope * t_z_g;
  const lane t_c = t_f * p + at.f.value * t_p + t_i * at.g.value + at.i.value * t_g;
  const lane t_z_o = lstm_gate_tangent(form, element, TT_LSTM_O, LSTM_TO_O, c, t_c);
  const lane t_o = at.o.slope * t_z_o, t_s = at.s.slope * t_c;
  const lane t_m = t_o * at.s.value + at.o.value * t_s;
  element->carry[TT_STATE_C] = t_c;
  if (tt_is_last(form.round)) {
    cell_give_tangent(element, t_m);
  } else {
    element->out[TT_TANGENT_OF_AUX] = element->send[0] = t_m;
  }

  const lane dm = element->in[TT_TANGENT_DSTATES + TT_STATE_H];
  const lane dc = element->in[TT_TANGENT_DSTATES + TT_STATE_C];
  const lane dz_i = dc * at.g.value * at.i.slope, dz_f = dc * p * at.f.slope;
  const lane dz_o = dm * at.s.value * at.o.slope;
  /* dc has no source of its own, so its tangent goes into those that follow from it. */
  const lane t_dc = lstm_peep(form, element, TT_PEEPHOLES + LSTM_TO_O, dz_o,
                              dm * (t_o * at.s.slope + at.o.value * at.s.curvature * t_c));
  lane *source = element->out + TT_TANGENT_SOURCES, t_dp = t_dc * at.f.value + dc * t_f;
  source[TT_LSTM_I] =
      (t_dc * at.g.value + dc * t_g) * at.i.slope + dc * at.g.value * at.i.curvature * t_z_i;
  source[TT_LSTM_F] = (t_dc * p + dc * t_p) * at.f.slope + dc * p * at.f.curvature * t_z_f;
  source[TT_LSTM_G] =
      (t_dc * at.i.value + dc * t_i) * at.g.slope + dc * at.i.value * at.g.curvature * t_z_g;
  source[TT_LSTM_O] = dm * (t_s * at.o.slope + at.s.value * at.o.curvature * t_z_o);
  source[TT_SOURCE_AUX] = lane_of(0);
  t_dp = lstm_peep(form, element, TT_PEEPHOLES + LSTM_TO_I, dz_i, t_dp);
  source[TT_SOURCE_PREVIOUS + TT_STATE_C] =
      lstm_peep(form, element, TT_PEEPHOLES + LSTM_TO_F, dz_f, t_dp);
  element->out[TT_TANGENT_DPEEPHOLES + LSTM_TO_I] = dz_i * t_p;
  element->out[TT_TANGENT_DPEEPHOLES + LSTM_TO_F] = dz_f * t_p;
  element->out[TT_TANGENT_DPEEPHOLES + LSTM_TO_O] = dz_o * t_c;
}
