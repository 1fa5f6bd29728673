/* The cases for the recurrent cells' options, at small sizes. */
#include "rnn/case.h"

enum { ACTIVATIONS = 4, LAYOUTS = 4, ENDS = BY_OFFSETS_AND_LONGEST + 1 };

static const trimtab_activation activations[ACTIVATIONS] = {TRIMTAB_SIGMOID, TRIMTAB_TANH,
                                                            TRIMTAB_RELU, TRIMTAB_IDENTITY};

static double draw_clip(sampler *s) {
  static const double clips[] = {0.3, 0.7, 0.7, 1.25};
  return RANDOM_ITEM(&s->random, clips);
}

rnn_case rnn_draw_options(sampler *s, rnn_case c) {
  static const int64_t input_sizes[] = {1, 3, 8, 19, 40, 70};
  c.is_layer = one_in(s, 2);
  c.inputs = c.is_layer ? RANDOM_ITEM(&s->random, input_sizes) : 0;
  c.options.layout = (trimtab_gru_layout)random_below(&s->random, LAYOUTS);
  if (one_in(s, 4)) {
    c.options.gate_activation = RANDOM_ITEM(&s->random, activations);
    c.options.candidate_activation = RANDOM_ITEM(&s->random, activations);
  }
  c.output_activation = one_in(s, 5) ? RANDOM_ITEM(&s->random, activations) : c.output_activation;
  c.has_peepholes = one_in(s, 3);
  c.projection = c.projection ? 1 + random_below(&s->random, (int)c.hidden) : 0;
  c.options.update_selects_candidate = one_in(s, 3);
  c.options.reverse = one_in(s, 3);
  c.options.batch_major = one_in(s, 3);
  c.options.allow_tf32 |= c.dtype != TRIMTAB_FLOAT32 && one_in(s, 2);
  c.options.clip = one_in(s, 6) ? draw_clip(s) : c.options.clip;
  c.directions = one_in(s, 2) ? random_below(&s->random, 3) : 0;
  c.joins_biases = one_in(s, 3);
  c.mixes_types = one_in(s, 4);
  c.ends = one_in(s, 3) ? ALL_STEPS : (rnn_ends)(1 + random_below(&s->random, ENDS) % (ENDS - 1));
  c.has_long_indices = one_in(s, 2);
  c.has_resets = one_in(s, 3);
  return c;
}

static rnn_case draw_in(sampler *s, form f, int precision) {
  static const int64_t hidden_sizes[] = {1, 2, 5, 8, 16, 17, 24, 33},
                       batches[] = {1, 2, 3, 3, 5, 9};
  const int64_t steps = 1 + random_below(&s->random, 7), batch = RANDOM_ITEM(&s->random, batches);
  return rnn_draw_options(
      s, rnn_plain_case(f, precision, steps, batch, RANDOM_ITEM(&s->random, hidden_sizes)));
}

static rnn_case draw(sampler *s) {
  const form f = (form)random_below(&s->random, FORMS);
  return draw_in(s, f, random_below(&s->random, PRECISIONS));
}

static void add(sampler *s, rnn_case c, int chances) {
  add_rnn_case(s->table, c, one_in(s, chances), c.leaves_range ? GPUS_ONLY : EVERY_DEVICE);
}

static void add_rules(sampler *s, cell kind, int precision) {
  for (int i = 0; i < 4 * ACTIVATIONS * (kind == RNN ? 1 : ACTIVATIONS); i++) {
    rnn_case c = draw_in(s, form_of(kind, i % 2), precision);
    c.options.clip = i / 2 % 2 ? draw_clip(s) : INFINITY;
    c.options.gate_activation = activations[i / 4 / ACTIVATIONS];
    c.options.candidate_activation = activations[i / 4 % ACTIVATIONS];
    add(s, c, 20);
  }
}

static void add_layouts(sampler *s, cell kind) {
  for (int i = 0; i < 8 * 3 * LAYOUTS; i++) {
    const form f = form_of(kind, one_in(s, 2));
    rnn_case c = draw_in(s, f, random_below(&s->random, PRECISIONS));
    c.options.reverse = i % 2;
    c.joins_biases = i / 2 % 2;
    c.is_step = i / 4 % 2;
    c.directions = i / 8 % 3;
    c.options.layout = (trimtab_gru_layout)(i / 8 / 3);
    add(s, c, 16);
  }
}

static void add_with_absent(sampler *s, cell kind, uint64_t absent, bool is_layer) {
  const form f = form_of(kind, one_in(s, 2));
  rnn_case c = draw_in(s, f, random_below(&s->random, PRECISIONS));
  c.has_peepholes |= (absent & IN_EACH_SET(PEEPHOLES)) != 0;
  c.is_layer = is_layer;
  c.inputs = is_layer ? 7 : 0;
  c.joins_biases = absent & IN_EACH_SET(BIASES) && one_in(s, 2);
  c.arrangement.absent = absent;
  add(s, c, 50);
}

/* Subsets of each group, and for a GRU all of them, with all that is outside the group given. */
static void add_absences(sampler *s, cell kind) {
  static const uint64_t groups[] = {
      BIT(Y) | WITH_C(H_FINAL) | BIT(GATES) | WITH_C(H0),
      BIT(X) | BIT(H0) | BIT(DY) | WITH_C(DH_FINAL) | BIT(DWEIGHTS + INPUT_WEIGHT),
      BIT(WEIGHTS + INPUT_BIAS) | BIT(WEIGHTS + RECURRENT_BIAS) | BIT(WEIGHTS + BIASES) |
          BIT(WEIGHTS + PEEPHOLES),
      BIT(DDX) | WITH_C(DDH0) | WHOLE_SET(DDWEIGHTS), BIT(DX) | WITH_C(DH0) | WHOLE_SET(DWEIGHTS)};
  const uint64_t of_lstm =
      (BIT(LENGTHS) - BIT(C0)) | IN_EACH_SET(PEEPHOLES) | IN_EACH_SET(PROJECTION_WEIGHT);
  for (int i = 0; i < 2 * COUNT_OF(groups); i++) {
    const uint64_t group = groups[i / 2] & (kind == LSTM ? EVERY_TENSOR : ~of_lstm);
    for (uint64_t absent = group; absent; absent = (absent - 1) & group) {
      if (kind == GRU || one_in(s, __builtin_popcountll(group) > 7 ? 4 : 2)) {
        add_with_absent(s, kind, absent, i % 2);
      }
    }
  }
  /* One output alone, and the tangents alone, which is forward-mode differentiation. */
  const uint64_t outputs = rnn_family.passes[DOUBLE_BACKWARD].outputs;
  for (int i = 0; i < 4 * RNN_TENSORS; i++) {
    if (BIT(i / 4) & outputs) {
      add_with_absent(s, kind, outputs & ~BIT(i / 4), i % 2);
      add_with_absent(
          s, kind, BIT(DY) | WITH_C(DH_FINAL) | (outputs & ~(BIT(DDY) | WITH_C(DDH_FINAL))), i % 2);
    }
  }
}

static void add_views(sampler *s) {
  static const uint64_t sets[] = {BIT(X) | BIT(DDX),
                                  BIT(DY) | WITH_C(DH_FINAL),
                                  BIT(Y) | BIT(GATES),
                                  BIT(DX) | BIT(DDY),
                                  STATES,
                                  SEQUENCE_TENSORS,
                                  WHOLE_SET(WEIGHTS) | WHOLE_SET(DDWEIGHTS),
                                  WHOLE_SET(DWEIGHTS),
                                  EVERY_TENSOR};
  for (view v = TIDY + 1; v < VIEWS; v++) {
    for (int i = 0; i < 10 * COUNT_OF(sets); i++) {
      rnn_case c = draw(s);
      arrangement_set_views(&c.arrangement, &rnn_family, sets[i / 10], v);
      c.has_resets |= sets[i / 10] == SEQUENCE_TENSORS;
      c.is_step = i % 5 == 0;
      c.arrangement.in_place = one_in(s, 3);
      add(s, c, 25);
    }
  }
}

static void add_empty_cases(sampler *s) {
  for (int i = 0; i < 80 * ENDS; i++) {
    rnn_case c = draw(s);
    c.ends = (rnn_ends)(i % ENDS);
    const int kind = i / ENDS % 5;
    c.steps = kind == 0 || kind == 1 ? 0 : c.steps;
    c.batch = kind == 1 || kind == 2 ? 0 : c.batch;
    c.inputs = kind == 3 ? 0 : c.inputs;
    c.is_layer |= kind == 3;
    c.hidden = kind == 4 ? 0 : c.hidden;
    c.is_step = kind > 1 && c.ends == ALL_STEPS && one_in(s, 2);
    c.arrangement = one_in(s, 2) ? arrangement_draw(s, &rnn_family, EVERY_TENSOR) : c.arrangement;
    add(s, c, 8);
  }
}

static void add_random_case(sampler *s, bool is_step) {
  rnn_case c = draw(s);
  c.is_step = is_step;
  c.arrangement = arrangement_draw(s, &rnn_family, EVERY_TENSOR);
  add(s, c, 30);
}

void add_rnn_cases(table *t) {
  sampler s = {.table = t, .random = 6};
  for (cell kind = GRU; kind < CELLS; kind++) {
    for (int precision = 0; precision < PRECISIONS; precision++) {
      add_rules(&s, kind, precision);
    }
    add_layouts(&s, kind);
    add_absences(&s, kind);
    add_rnn_sizes(&s, kind);
  }
  add_views(&s);
  add_empty_cases(&s);
  for (int i = 0; i < 60; i++) {
    rnn_case c = draw(&s);
    c.ends = (rnn_ends)(BY_LENGTHS + i % (ENDS - 1));
    c.leaves_range = true;
    add(&s, c, 3);
  }
  for (int i = 0; i < 1500; i++) {
    add_random_case(&s, i % 6 == 0);
  }
}

static void add_any_case(sampler *s) { add_random_case(s, one_in(s, 6)); }

const random_cases random_rnn_cases = {.add = add_any_case,
                                       .operation_bytes = sizeof(rnn_operation),
                                       .first_bool = offsetof(trimtab_gru, reset_after),
                                       .last_bool = offsetof(trimtab_gru, allow_tf32)};
