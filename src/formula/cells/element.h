/* What the cells' formulas share: one hidden unit in one round, and its activations.
 *
 * z is an activation's input, and t_ marks a tangent. A source is the tangent of one of the
 * backward formula's results, with its incoming gradients fixed. */

/* A constant of the kernel, but for `rule`. */
typedef struct cell_form {
  tt_round round;
  trimtab_dtype dtype;
  bool is_fast; /* may be set only if the rule's is */
  const tt_cell_rule *rule;
} cell_form;

typedef struct cell_element {
  bool is_reset;
  /* By matrix. A backward scan has only the first, which is the sum over the round's matrices. */
  lane product[TT_MATRICES];
  lane bias[TT_GATES];
  lane peephole[2 * TT_PEEPHOLES]; /* of i, f and o, and then their direction */
  lane in[TT_SCAN_INPUTS], out[TT_SCAN_OUTPUTS];
  lane carry[TT_CARRIES]; /* from step to step only the states are kept */
  lane send[TT_GATES];    /* to be rounded to the dtype */
} cell_element;

TT_FORMULA trimtab_activation cell_activation(cell_form form, tt_activation_role role) {
  return !form.is_fast         ? form.rule->of[role].activation
         : role == TT_OF_GATES ? TRIMTAB_SIGMOID
                               : TRIMTAB_TANH;
}

TT_FORMULA bool cell_clips(cell_form form, tt_activation_role role) {
  return !form.is_fast && role != TT_OF_OUTPUT && form.rule->clips;
}

/* NaN passes through. */
TT_FORMULA lane cell_activate(cell_form form, tt_activation_role role, lane z) {
  if (cell_clips(form, role)) {
    const lane clip = lane_of((real)form.rule->clip);
    z = lane_if_greater(z, clip, clip, lane_if_greater(-clip, z, -clip, z));
  }
  const trimtab_activation activation = cell_activation(form, role);
  return activation == TRIMTAB_SIGMOID ? lane_reciprocal((real)1 + lane_exp(-z))
         : activation == TRIMTAB_TANH  ? lane_tanh(z)
         : activation == TRIMTAB_RELU  ? lane_if_greater(lane_of(0), z, lane_of(0), z)
                                       : z;
}

typedef struct cell_gate {
  lane value, slope, curvature;
} cell_gate;

/* Each activation's derivatives follow from its value. */
TT_FORMULA cell_gate cell_gate_of(cell_form form, tt_activation_role role, lane value) {
  const lane zero = lane_of(0), one = lane_of(1);
  const trimtab_activation activation = cell_activation(form, role);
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
  if (cell_clips(form, role)) {
    const lane low = lane_round(form.dtype, lane_of((real)form.rule->of[role].low));
    const lane high = lane_round(form.dtype, lane_of((real)form.rule->of[role].high));
    slope = lane_if_greater(value, low, lane_if_greater(high, value, slope, zero), zero);
  }
  const cell_gate gate = {value, slope, slope * bend};
  return gate;
}

/* The gradient of a gate's input. What ReLU or the clip masks is selected away, since the gradient
 * that arrived may be infinite. */
TT_FORMULA lane cell_unless_masked(cell_form form, cell_gate gate, lane dz) {
  return form.is_fast ? dz : lane_if_equal(gate.slope, lane_of(0), lane_of(0), dz);
}

/* Products need it too, since what was sent took no account of this step's reset. */
TT_FORMULA lane cell_unless_reset(const cell_element *element, lane value) {
  return element->is_reset ? lane_of(0) : value;
}

/* The input of a plain gate, or its tangent, from its own part of x. */
TT_FORMULA lane cell_gate_input(const cell_element *element, int gate, lane x) {
  return x + element->bias[gate] + cell_unless_reset(element, element->product[gate]);
}

TT_FORMULA lane cell_gate_tangent(const cell_element *element, int gate) {
  return cell_gate_input(
      element, gate, element->in[TT_TANGENT_X + gate] + element->in[TT_TANGENT_PRODUCTS + gate]);
}

/* The start of a backward step whose h reaches the next through products alone. Gives dh. */
TT_FORMULA lane cell_take_dh(cell_element *element) {
  const lane dh = element->carry[TT_STATE_H] + element->in[TT_BACKWARD_DY] + element->product[0];
  element->carry[TT_STATE_H] =
      cell_unless_reset(element, element->in[TT_BACKWARD_SOURCES + TT_SOURCE_PREVIOUS]);
  element->out[TT_BACKWARD_PREVIOUS] = cell_unless_reset(element, element->in[TT_BACKWARD_STATES]);
  return dh;
}

/* The end of such a step's tangent. */
TT_FORMULA void cell_give_tangent(cell_element *element, lane t_h) {
  element->out[TT_TANGENT_SOURCES + TT_SOURCE_PREVIOUS] = lane_of(0);
  element->out[TT_TANGENT_OF_PREVIOUS] = cell_unless_reset(element, element->carry[TT_STATE_H]);
  element->out[TT_TANGENT_Y] = element->send[0] = element->carry[TT_STATE_H] = t_h;
}

TT_FORMULA void cell_give_h(cell_form form, cell_element *element, lane h) {
  element->out[TT_FORWARD_Y] = element->send[0] = element->carry[TT_STATE_H] =
      lane_round(form.dtype, h);
}
