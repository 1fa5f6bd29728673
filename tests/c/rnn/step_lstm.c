#include "rnn/step.h"

#include <string.h>

enum { SAVED_I, SAVED_F, SAVED_G, SAVED_O, SAVED_C, SAVED_M };

static int64_t place_in(const rnn_reference *r, const char *const *orders, char gate, int64_t j) {
  const char *order = orders[r->data->c->options.layout];
  return (strchr(order, gate) - order) * r->data->c->hidden + j;
}

/* In the layout's 4H, and in its 3H of peepholes. */
static int64_t gate_at(const rnn_reference *r, char gate, int64_t j) {
  return place_in(r, (const char *[]){"ifgo", "iofg", "ifgo", "gifo"}, gate, j);
}

static int64_t peephole_at(const rnn_reference *r, char gate, int64_t j) {
  return place_in(r, (const char *[]){"ifo", "iof", "ifo", "ifo"}, gate, j);
}

static dual plus_peephole(const rnn_reference *r, dual sum, char gate, int64_t j, dual factor) {
  const int64_t index = rnn_bias_index(r->data->c, PEEPHOLES, peephole_at(r, gate, j));
  return dual_plus(
      sum, dual_times(read_dual(r, WEIGHTS + PEEPHOLES, DDWEIGHTS + PEEPHOLES, index), factor));
}

static dual peeping_gate(const rnn_reference *r, int64_t index, char gate, int64_t j, dual c) {
  return activate(r, &r->f, index,
                  plus_peephole(r, gate_input(r, gate_at(r, gate, j)), gate, j, c));
}

static dual output_of(const rnn_reference *r, dual c) {
  const dual s = {activated(&r->s, c.value), given(0)};
  return (dual){s.value, times(slope_at(&r->s, s).value, c.tangent)};
}

/* For what the library goes on from only once it is rounded. */
static dual save_rounded(const rnn_reference *r, int64_t index, dual computed) {
  save(r, index, computed);
  return r->stage == LEADING ? dual_stored(&r->precision, computed) : r->saved[index];
}

static void step_forward(const rnn_reference *r, int64_t b, int64_t row) {
  const rnn_case *c = r->data->c;
  for (int64_t j = 0; j < c->hidden; j++) {
    const dual p = r->previous_c[row * c->hidden + j] =
        is_reset(r, row) ? constant(0) : r->c_state[j];
    const dual i = peeping_gate(r, saved_at(r, row, SAVED_I, j), 'i', j, p);
    const dual f = peeping_gate(r, saved_at(r, row, SAVED_F, j), 'f', j, p);
    const dual g =
        activate(r, &r->g, saved_at(r, row, SAVED_G, j), gate_input(r, gate_at(r, 'g', j)));
    const dual exact = dual_plus(dual_times(f, p), dual_times(i, g));
    const dual next = r->c_state[j] = save_rounded(r, saved_at(r, row, SAVED_C, j), exact);
    expect_final(r, C_FINAL, b * c->hidden + j, exact, next);
    const dual m =
        dual_times(peeping_gate(r, saved_at(r, row, SAVED_O, j), 'o', j, next), output_of(r, next));
    if (c->projection) {
      linear_taken(&r->odd, row)[j] = save_rounded(r, saved_at(r, row, SAVED_M, j), m);
    } else {
      give_h(r, b, row, j, m);
    }
  }
  linear_forward(&r->odd, row, r->product);
  for (int64_t j = 0; j < c->projection; j++) {
    give_h(r, b, row, j, r->product[j]);
  }
}

/* Gives the gradient of a gate's input, and adds its peephole's share to that of c. */
static dual back_through_gate(const rnn_reference *r, char gate, int64_t j, dual value, dual dvalue,
                              dual c, dual *dc) {
  const dual dz = through(r, &r->f, value, dvalue), term = dual_times(dz, c);
  const dual of_c = {given(0), times(dz.value, c.tangent)}; /* it is stored apart */
  dual *sum = &r->dpeepholes[peephole_at(r, gate, j)];
  *sum = dual_plus(*sum, dual_stored(&r->precision, term));
  sum->tangent.size += dual_stored(&r->precision, of_c).tangent.size;
  *dc = plus_peephole(r, *dc, gate, j, dz);
  return dz;
}

static void step_backward(const rnn_reference *r, int64_t row) {
  const rnn_case *c = r->data->c;
  for (int64_t j = 0; j < c->projection; j++) {
    linear_gradient(&r->odd, row)[j] = take_dh(r, row, j);
  }
  linear_backward(&r->odd, row, r->product);
  dual *dx = linear_gradient(&r->input, row);
  for (int64_t j = 0; j < c->hidden; j++) {
    const dual *saved = &r->saved[saved_at(r, row, 0, j)], p = r->previous_c[row * c->hidden + j];
    const dual i = saved[SAVED_I * c->hidden], f = saved[SAVED_F * c->hidden],
               g = saved[SAVED_G * c->hidden], o = saved[SAVED_O * c->hidden],
               next = saved[SAVED_C * c->hidden], s = output_of(r, next);
    const dual dm = c->projection ? dual_stored(&r->precision, r->product[j]) : take_dh(r, row, j);
    dual dc = dual_plus(r->c_state[j], through(r, &r->s, s, dual_times(dm, o)));
    dx[gate_at(r, 'o', j)] = back_through_gate(r, 'o', j, o, dual_times(dm, s), next, &dc);
    dc = dual_stored(&r->precision, dc);
    dual dp = dual_times(dc, f);
    dx[gate_at(r, 'i', j)] = back_through_gate(r, 'i', j, i, dual_times(dc, g), p, &dp);
    dx[gate_at(r, 'f', j)] = back_through_gate(r, 'f', j, f, dual_times(dc, p), p, &dp);
    dx[gate_at(r, 'g', j)] = through(r, &r->g, g, dual_times(dc, i));
    dp.tangent = stored(&r->precision, dp.tangent); /* its source is */
    r->c_state[j] = is_reset(r, row) ? constant(0) : dp;
  }
}

const cell_formula lstm_formula = {step_forward, step_backward};
