#include "cpu/rnn/elements.h"

#include "cpu/simd/exp.h"

#include "formula/cells/step.h"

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

static void add_bias(const tt_array *bias, tt_range units, grid to) {
  enum { AT_ONCE = 16 };
  lane values[AT_ONCE];
  for (int64_t done = 0; bias->data && done < units.count; done += (int64_t)AT_ONCE * LANES) {
    const tt_range some = {units.first + done,
                           tt_min((int64_t)AT_ONCE * LANES, units.count - done)};
    read_bias(bias, some, (grid){(real *)values, 0, LANES});
    for (int64_t i = 0; i < vectors_in(some.count); i++) {
      *(lane *)grid_from(to, 0, done / LANES + i).data += values[i];
    }
  }
}

void VARIANT(prepare_parameters)(const band *b, tt_range vectors) {
  const tt_scan *scan = b->scan;
  const int biases = tt_cell_of(scan->cell).biases,
            count = parameter_count(scan->cell, scan->rule.has_peepholes);
  const tt_range units = units_of(vectors, scan->hidden);
  for (int i = scan->kind == TT_SCAN_BACKWARD ? biases : 0; i < count; i++) {
    const grid to = {b->parameters + (vectors.first * count + i) * LANES, 0,
                     (int64_t)count * LANES};
    read_bias(i < biases ? &scan->bias[i][0] : &scan->peephole[i - biases], units, to);
    if (i < biases) {
      add_bias(&scan->bias[i][1], units, to);
    }
  }
}

/* A backward scan starts by sending 0, whose products are not taken. */
void VARIANT(start_band)(const band *b) {
  const tt_scan *scan = b->scan;
  const int64_t bytes = tt_dtype_bytes(scan->dtype);
  for (int i = 0; i < b->count; i++) {
    real *slot = b->slots + i * b->slot_pitch;
    for (int state = 0; state < tt_cell_of(scan->cell).states; state++) {
      const char *initial = row_at(scan->initial[state], b->members[i].sequence, bytes);
      const int64_t width = tt_state_width(scan, state);
      for (int64_t unit = 0; unit < width; unit += LANES) {
        const lane value =
            initial ? load_units(scan->dtype, initial + unit * bytes, lanes_left(unit, width))
                    : lane_of(0);
        lane_store(REAL_DTYPE, slot + state * b->width + unit, value);
        if (state == TT_STATE_H) {
          lane_store(REAL_DTYPE, slot + sent_at(b, 0, 0) + unit,
                     cell_first_message(scan->kind, value));
        }
      }
    }
  }
}

/* One member's rows in one step. */
typedef struct places {
  const char *in[TT_SCAN_INPUTS];
  char *out[TT_SCAN_OUTPUTS];
  bool is_reset;
} places;

INLINE void find_places(tt_round round, int64_t bytes, const elements *c, int64_t index,
                        places *at) {
  const tt_scan *scan = c->band->scan;
  const tt_operand_sets operands = tt_operands_of_round(round);
  const member m = c->band->members[index];
  const int64_t row = row_of(scan, m, c->step);
  EACH(i, TT_SCAN_INPUTS) {
    at->in[i] = operands.read & tt_bit(i) ? row_at(scan->input[i], row, bytes) : NULL;
  }
  EACH(i, TT_SCAN_OUTPUTS) {
    at->out[i] = operands.written & tt_bit(i) ? row_at(scan->output[i], row, bytes) : NULL;
  }
  EACH(state, round.kind == TT_SCAN_BACKWARD ? TT_STATES : 0) {
    const int i = TT_BACKWARD_STATES + state;
    if (operands.read & tt_bit(i)) {
      at->in[i] = c->step + 1 < m.span.length
                      ? row_at(scan->input[i], row_of(scan, m, c->step + 1), bytes)
                      : row_at(scan->start[state], m.sequence, bytes);
    }
  }
  const char *reset = row_at(scan->sequences.resets, row, 1);
  at->is_reset = reset && *reset;
}

/* Only the fast path moves its operands inline, which keeps the code small. */
INLINE void load_operands(cell_form form, const places *at, int64_t offset, int count,
                          cell_element *element) {
  EACH(i, TT_SCAN_INPUTS) {
    element->in[i] = !at->in[i]      ? lane_of(0)
                     : !form.is_fast ? load_units(form.dtype, at->in[i] + offset, count)
                                     : load_up_to(form.dtype, at->in[i] + offset, count);
  }
}

INLINE void store_operands(cell_form form, const places *at, int64_t offset, int count,
                           const cell_element *element) {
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

INLINE lane sum_of(const lane *products, int count) {
  lane sum = products[0];
  for (int i = 1; i < count; i++) {
    sum += products[i];
  }
  return sum;
}

INLINE void load_products(tt_round round, const lane *products, cell_element *element) {
  if (round.kind == TT_SCAN_BACKWARD) {
    element->product[0] = sum_of(products, tt_matrix_count(round));
    return;
  }
  EACH(i, tt_matrix_count(round)) { element->product[tt_first_matrix(round) + i] = products[i]; }
}

INLINE void load_parameters(cell_form form, const real *all, int64_t unit, cell_element *element) {
  const tt_cell_signature cell = tt_cell_of(form.round.cell);
  const bool peeps = !form.is_fast && cell.states > TT_STATE_C && form.rule->has_peepholes;
  const lane *own = (const lane *)(all + unit * parameter_count(form.round.cell, peeps));
  EACH(i, form.round.kind == TT_SCAN_BACKWARD ? 0 : cell.biases) { element->bias[i] = own[i]; }
  EACH(i, 2 * TT_PEEPHOLES) { element->peephole[i] = peeps ? own[cell.biases + i] : lane_of(0); }
}

INLINE void step_form(cell_form form, const elements *c) {
  const band *b = c->band;
  const tt_round round = form.round;
  const int64_t bytes = tt_dtype_bytes(form.dtype), units = tt_units_of(b->scan, round),
                width = b->width;
  const int64_t first = c->vectors.first * LANES, end = first + c->vectors.count * LANES;
  const int64_t sent = sent_at(b, c->round + 1, 0),
                sent_pitch = sent_at(b, 0, 1) - sent_at(b, 0, 0);
  const real *parameters = b->parameters;
  for (int64_t i = 0; i < c->members.count; i++) {
    places at;
    find_places(round, bytes, c, c->members.first + i, &at);
    real *slot = b->slots + (c->members.first + i) * b->slot_pitch;
    const real *products = c->products + i * BLOCK_REALS;
    for (int64_t unit = first; unit < end; unit += LANES) {
      const int count = lanes_left(unit, units);
      cell_element element;
      element.is_reset = at.is_reset;
      load_operands(form, &at, unit * bytes, count, &element);
      load_products(round, (const lane *)(products + (unit - first) * tt_matrix_count(round)),
                    &element);
      load_parameters(form, parameters, unit, &element);
      EACH(j, tt_carries_read(round)) {
        element.carry[j] = lane_load(REAL_DTYPE, slot + j * width + unit);
      }
      cell_step(form, &element);
      EACH(j, tt_carries_written(round)) {
        lane_store(REAL_DTYPE, slot + j * width + unit, element.carry[j]);
      }
      EACH(j, tt_message_count(tt_round_after(round))) {
        lane_store(REAL_DTYPE, slot + sent + j * sent_pitch + unit,
                   lane_round(form.dtype, element.send[j]));
      }
      store_operands(form, &at, unit * bytes, count, &element);
    }
  }
}

#define ROUNDS(X, cell, kind) X(cell, kind, 0) X(cell, kind, 1)
#define FORMS(X, cell) ROUNDS(X, cell, FORWARD) ROUNDS(X, cell, TANGENT) ROUNDS(X, cell, BACKWARD)
#define DEFINE_STEPS(cell, kind, index)                                                            \
  static void fast_##cell##_##kind##_##index(const elements *c) {                                  \
    const tt_cell_rule rule = c->band->scan->rule;                                                 \
    if ((index) < tt_cell_of(TT_##cell).rounds) {                                                  \
      step_form((cell_form){{TT_##cell, TT_SCAN_##kind, index}, REAL_DTYPE, true, &rule}, c);      \
    }                                                                                              \
  }                                                                                                \
  static void any_##cell##_##kind##_##index(const elements *c) {                                   \
    const tt_scan *scan = c->band->scan;                                                           \
    if ((index) < tt_cell_of(TT_##cell).rounds) {                                                  \
      step_form((cell_form){{TT_##cell, TT_SCAN_##kind, index}, scan->dtype, false, &scan->rule},  \
                c);                                                                                \
    }                                                                                              \
  }
#define LIST_STEPS(cell, kind, index)                                                              \
  [TT_##cell][TT_SCAN_##kind][index] = {any_##cell##_##kind##_##index,                             \
                                        fast_##cell##_##kind##_##index},
#define DEFINE_CELL(cell, ...) FORMS(DEFINE_STEPS, cell)
#define LIST_CELL(cell, ...) FORMS(LIST_STEPS, cell)

TT_EACH_CELL(DEFINE_CELL)

void VARIANT(step_elements)(const elements *c) {
  static void (*const steps[TT_CELLS][TT_SCAN_KINDS][TT_ROUNDS][2])(const elements *) = {
      TT_EACH_CELL(LIST_CELL)};
  const tt_scan *scan = c->band->scan;
  steps[scan->cell][scan->kind][c->of_step.index][scan->rule.is_fast && scan->dtype == REAL_DTYPE](
      c);
}

void VARIANT(finish_elements)(const elements *c) {
  const int count = tt_matrix_count(c->of_step);
  for (int64_t i = 0; i < c->members.count; i++) {
    lane *carries =
        (lane *)(c->band->slots + (c->members.first + i) * c->band->slot_pitch) + c->vectors.first;
    const lane *products = (const lane *)(c->products + i * BLOCK_REALS);
    for (int64_t vector = 0; vector < c->vectors.count; vector++) {
      carries[vector] += sum_of(products + vector * count, count);
    }
  }
}
