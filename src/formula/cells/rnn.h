/* The plain RNN. Its one gate is its state, so y is all that it saves. */

TT_FORMULA void rnn_forward(cell_form form, cell_element *element) {
  const lane z = cell_gate_input(element, 0, element->in[0]);
  cell_give_h(form, element, cell_activate(form, TT_OF_CANDIDATE, z));
}

TT_FORMULA void rnn_backward(cell_form form, cell_element *element) {
  const cell_gate h = cell_gate_of(form, TT_OF_CANDIDATE, element->in[0]);
  const lane dh = cell_take_dh(element);
  const lane dz = cell_unless_masked(form, h, dh * h.slope + element->in[TT_BACKWARD_SOURCES]);
  element->out[TT_BACKWARD_DSTATES] = dh;
  element->out[TT_BACKWARD_DX] = dz;
  element->send[0] = cell_unless_reset(element, dz);
}

TT_FORMULA void rnn_tangent(cell_form form, cell_element *element) {
  const cell_gate h = cell_gate_of(form, TT_OF_CANDIDATE, element->in[0]);
  const lane t_z = cell_gate_tangent(element, 0);
  element->out[TT_TANGENT_SOURCES] = element->in[TT_TANGENT_DSTATES] * h.curvature * t_z;
  cell_give_tangent(element, h.slope * t_z);
}
