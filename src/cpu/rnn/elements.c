#include "cpu/rnn/elements.h"

#include "cpu/simd/exp.h"

#include "formula/gru.h"

static __attribute__((noinline)) lane load_units(trimtab_dtype dtype, const char *from, int count) {
  return load_up_to(dtype, from, count);
}

static __attribute__((noinline)) void store_units(trimtab_dtype dtype, char *to, lane value,
                                                  int count) {
  store_up_to(dtype, to, value, count);
}

/* NULL if the rows are absent. */
INLINE char *row_at(tt_rows rows, int64_t row, int64_t bytes) {
  return rows.data ? (char *)rows.data + row * rows.pitch * bytes : NULL;
}

static void read_bias(const tt_array *bias, tt_range units, grid to) {
  if (bias->data) {
    const view from = view_from((view){bias->dtype, {bias->data, 0, bias->stride}}, 0, units.first);
    VARIANT(read_grid)(&to, &from, 1, units.count, REAL_DTYPE);
    return;
  }
  for (int64_t vector = 0; vector < vectors_in(units.count); vector++) {
    lane_store(REAL_DTYPE, grid_from(to, 0, vector).data, lane_of(0));
  }
}

void VARIANT(prepare_biases)(const band *b, tt_range vectors) {
  enum { AT_ONCE = 8, UNITS = AT_ONCE * LANES, PITCH = TT_GATES * LANES };
  const tt_scan *scan = b->scan;
  const int64_t end = tt_min((vectors.first + vectors.count) * LANES, scan->hidden);
  lane input[AT_ONCE][TT_GATES], recurrent[AT_ONCE][TT_GATES];
  lane *to = (lane *)b->biases + vectors.first * BIASES;
  for (int64_t unit = vectors.first * LANES; unit < end; unit += UNITS) {
    const tt_range units = {unit, tt_min(UNITS, end - unit)};
    for (int gate = 0; gate < TT_GATES; gate++) {
      read_bias(&scan->input_bias[gate], units, (grid){(real *)&input[0][gate], 0, PITCH});
      read_bias(&scan->recurrent_bias[gate], units, (grid){(real *)&recurrent[0][gate], 0, PITCH});
    }
    for (int64_t vector = 0; vector < vectors_in(units.count); vector++, to += BIASES) {
      gru_biases(input[vector], recurrent[vector], to);
    }
  }
}

/* A backward scan starts by sending 0, whose products are not taken. */
void VARIANT(start_band)(const band *b) {
  const tt_scan *scan = b->scan;
  const int64_t bytes = tt_dtype_bytes(scan->dtype);
  for (int i = 0; i < b->count; i++) {
    const char *initial = row_at(scan->initial, b->members[i].sequence, bytes);
    real *slot = b->slots + i * b->slot_pitch;
    for (int64_t unit = 0; unit < scan->hidden; unit += LANES) {
      gru_element element;
      gru_start(
          scan->kind, &element,
          initial ? load_units(scan->dtype, initial + unit * bytes, lanes_left(unit, scan->hidden))
                  : lane_of(0));
      lane_store(REAL_DTYPE, slot + unit, element.carry[0]);
      lane_store(REAL_DTYPE, slot + sent_at(b, 0, 0) + unit, element.send[0]);
    }
  }
}

/* One member's rows in one step. */
typedef struct places {
  const char *in[TT_SCAN_INPUTS];
  char *out[TT_SCAN_OUTPUTS];
  bool is_reset;
} places;

INLINE void find_places(tt_scan_kind kind, tt_halves phase, int64_t bytes, const elements *c,
                        int64_t index, places *at) {
  const tt_scan *scan = c->band->scan;
  const member m = c->band->members[index];
  const int64_t row = row_of(scan, m, c->step);
  EACH(i, TT_SCAN_INPUTS) {
    at->in[i] = tt_operands_read(kind, phase) >> i & 1 ? row_at(scan->input[i], row, bytes) : NULL;
  }
  EACH(i, TT_SCAN_OUTPUTS) {
    at->out[i] =
        tt_operands_written(kind, phase) >> i & 1 ? row_at(scan->output[i], row, bytes) : NULL;
  }
  if (kind == TT_SCAN_BACKWARD && phase & TT_FIRST_HALF) {
    at->in[TT_BACKWARD_Y] =
        c->step + 1 < m.span.length
            ? row_at(scan->input[TT_BACKWARD_Y], row_of(scan, m, c->step + 1), bytes)
            : row_at(scan->h0, m.sequence, bytes);
  }
  const char *reset = row_at(scan->sequences.resets, row, 1);
  at->is_reset = reset && *reset;
}

/* Only the fast path moves its operands inline, which keeps the code small. */
INLINE void load_operands(gru_form form, const places *at, int64_t offset, int count,
                          gru_element *element) {
  EACH(i, TT_SCAN_INPUTS) {
    element->in[i] = !at->in[i]      ? lane_of(0)
                     : !form.is_fast ? load_units(form.dtype, at->in[i] + offset, count)
                                     : load_up_to(form.dtype, at->in[i] + offset, count);
  }
}

INLINE void store_operands(gru_form form, const places *at, int64_t offset, int count,
                           const gru_element *element) {
  EACH(i, TT_SCAN_OUTPUTS) {
    if (!at->out[i]) {
      continue;
    }
    if (!form.is_fast) {
      store_units(form.dtype, at->out[i] + offset, element->out[i], count);
    } else {
      store_up_to(form.dtype, at->out[i] + offset, element->out[i], count);
    }
  }
}

INLINE void load_products(tt_scan_kind kind, tt_halves phase, const real *from,
                          gru_element *element) {
  const lane *products = (const lane *)from;
  if (kind != TT_SCAN_BACKWARD) {
    EACH(gate, TT_GATES) {
      element->product[gate] = tt_gates_of(phase) >> gate & 1 ? products[gate] : lane_of(0);
    }
    return;
  }
  element->product[0] =
      phase == TT_SECOND_HALF ? products[TT_GATE_C] : products[TT_GATE_R] + products[TT_GATE_U];
  if (phase == TT_BOTH_HALVES) {
    element->product[0] += products[TT_GATE_C];
  }
}

INLINE void step_form(gru_form form, const elements *c) {
  const band *b = c->band;
  const int64_t bytes = tt_dtype_bytes(form.dtype), hidden = b->scan->hidden, width = b->width;
  const int64_t first = c->vectors.first * LANES, end = first + c->vectors.count * LANES;
  const int64_t sent = sent_at(b, c->round + 1, 0),
                sent_pitch = sent_at(b, 0, 1) - sent_at(b, 0, 0);
  const real *biases = b->biases;
  for (int64_t i = 0; i < c->members.count; i++) {
    places at;
    find_places(form.kind, form.halves, bytes, c, c->members.first + i, &at);
    real *slot = b->slots + (c->members.first + i) * b->slot_pitch;
    const real *products = c->products + i * BLOCK_REALS;
    for (int64_t unit = first; unit < end; unit += LANES) {
      const int count = lanes_left(unit, hidden);
      gru_element element = {.is_reset = at.is_reset};
      load_operands(form, &at, unit * bytes, count, &element);
      load_products(form.kind, form.halves, products + (unit - first) * TT_GATES, &element);
      EACH(j, form.kind == TT_SCAN_BACKWARD ? 0 : BIASES) {
        element.bias[j] = ((const lane *)(biases + unit * BIASES))[j];
      }
      EACH(j, form.halves == TT_SECOND_HALF ? TT_SCAN_CARRIES : 1) {
        element.carry[j] = lane_load(REAL_DTYPE, slot + j * width + unit);
      }
      gru_step(form, &element);
      EACH(j, form.halves == TT_FIRST_HALF ? TT_SCAN_CARRIES : 1) {
        lane_store(REAL_DTYPE, slot + j * width + unit, element.carry[j]);
      }
      EACH(j, tt_message_count(form.kind, tt_halves_after(form.halves))) {
        lane_store(REAL_DTYPE, slot + sent + j * sent_pitch + unit,
                   lane_round(form.dtype, element.send[j]));
      }
      store_operands(form, &at, unit * bytes, count, &element);
    }
  }
}

#define HALVES(X, kind) X(kind, FIRST_HALF) X(kind, SECOND_HALF) X(kind, BOTH_HALVES)
#define FORMS(X) HALVES(X, FORWARD) HALVES(X, TANGENT) HALVES(X, BACKWARD)
#define DEFINE_STEPS(kind, halves)                                                                 \
  static void fast_##kind##_##halves(const elements *c) {                                          \
    const tt_rnn_rule rule = c->band->scan->rule;                                                  \
    step_form((gru_form){TT_SCAN_##kind, TT_##halves, REAL_DTYPE, true, &rule}, c);                \
  }                                                                                                \
  static void any_##kind##_##halves(const elements *c) {                                           \
    const tt_scan *scan = c->band->scan;                                                           \
    step_form((gru_form){TT_SCAN_##kind, TT_##halves, scan->dtype, false, &scan->rule}, c);        \
  }
#define LIST_STEPS(kind, halves)                                                                   \
  [TT_SCAN_##kind][TT_##halves - 1] = {any_##kind##_##halves, fast_##kind##_##halves},

FORMS(DEFINE_STEPS)

void VARIANT(step_elements)(const elements *c) {
  static void (*const steps[TT_SCAN_KINDS][TT_BOTH_HALVES][2])(const elements *) = {
      FORMS(LIST_STEPS)};
  const tt_scan *scan = c->band->scan;
  steps[scan->kind][c->halves - 1][scan->rule.is_fast && scan->dtype == REAL_DTYPE](c);
}

void VARIANT(finish_elements)(const elements *c) {
  for (int64_t i = 0; i < c->members.count; i++) {
    real *slot = c->band->slots + (c->members.first + i) * c->band->slot_pitch;
    for (int64_t vector = 0; vector < c->vectors.count; vector++) {
      real *carry = slot + (c->vectors.first + vector) * LANES;
      gru_element element = {.carry = {lane_load(REAL_DTYPE, carry)}};
      load_products(TT_SCAN_BACKWARD, c->halves,
                    c->products + i * BLOCK_REALS + vector * TT_GATES * LANES, &element);
      lane_store(REAL_DTYPE, carry, gru_finish(TT_SCAN_BACKWARD, &element));
    }
  }
}
