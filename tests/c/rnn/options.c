/* The cases for the GRU's options, at small sizes. */
#include "rnn/case.h"

enum { ACTIVATIONS = 4, LAYOUTS = 4, ENDS = BY_OFFSETS_AND_LONGEST + 1 };

static const trimtab_activation activations[ACTIVATIONS] = {TRIMTAB_SIGMOID, TRIMTAB_TANH,
                                                            TRIMTAB_RELU, TRIMTAB_IDENTITY};

static double draw_clip(sampler *s) {
  static const double clips[] = {0.3, 0.7, 0.7, 1.25};
  return RANDOM_ITEM(&s->random, clips);
}

gru_case gru_draw_options(sampler *s, gru_case c) {
  static const int64_t input_sizes[] = {1, 3, 8, 19, 40, 70};
  c.is_layer = one_in(s, 2);
  c.inputs = c.is_layer ? RANDOM_ITEM(&s->random, input_sizes) : 0;
  c.gru.layout = (trimtab_gru_layout)random_below(&s->random, LAYOUTS);
  if (one_in(s, 4)) {
    c.gru.gate_activation = RANDOM_ITEM(&s->random, activations);
    c.gru.candidate_activation = RANDOM_ITEM(&s->random, activations);
  }
  c.gru.reset_after = one_in(s, 2);
  c.gru.update_selects_candidate = one_in(s, 3);
  c.gru.reverse = one_in(s, 3);
  c.gru.batch_major = one_in(s, 3);
  c.gru.allow_tf32 |= c.dtype != TRIMTAB_FLOAT32 && one_in(s, 2);
  c.gru.clip = one_in(s, 6) ? draw_clip(s) : c.gru.clip;
  c.directions = one_in(s, 2) ? random_below(&s->random, 3) : 0;
  c.joins_biases = one_in(s, 3);
  c.mixes_types = one_in(s, 4);
  c.ends = one_in(s, 3) ? ALL_STEPS : (gru_ends)(1 + random_below(&s->random, ENDS) % (ENDS - 1));
  c.has_long_indices = one_in(s, 2);
  c.has_resets = one_in(s, 3);
  return c;
}

static gru_case draw_in(sampler *s, int precision) {
  static const int64_t hidden_sizes[] = {1, 2, 5, 8, 16, 17, 24, 33},
                       batches[] = {1, 2, 3, 3, 5, 9};
  const int64_t steps = 1 + random_below(&s->random, 7), batch = RANDOM_ITEM(&s->random, batches);
  return gru_draw_options(
      s, gru_plain_case(precision, steps, batch, RANDOM_ITEM(&s->random, hidden_sizes)));
}

static gru_case draw(sampler *s) { return draw_in(s, random_below(&s->random, PRECISIONS)); }

static void add(sampler *s, gru_case c, int chances) {
  add_gru_case(s->table, c, one_in(s, chances), c.leaves_range ? GPUS_ONLY : EVERY_DEVICE);
}

static void add_rules(sampler *s, int precision) {
  for (int i = 0; i < 4 * ACTIVATIONS * ACTIVATIONS; i++) {
    gru_case c = draw_in(s, precision);
    c.gru.reset_after = i % 2;
    c.gru.clip = i / 2 % 2 ? draw_clip(s) : INFINITY;
    c.gru.gate_activation = activations[i / 4 % ACTIVATIONS];
    c.gru.candidate_activation = activations[i / 4 / ACTIVATIONS];
    add(s, c, 12);
  }
}

static void add_layouts(sampler *s) {
  for (int i = 0; i < 8 * 3 * LAYOUTS; i++) {
    gru_case c = draw(s);
    c.gru.reverse = i % 2;
    c.joins_biases = i / 2 % 2;
    c.is_step = i / 4 % 2;
    c.directions = i / 8 % 3;
    c.gru.layout = (trimtab_gru_layout)(i / 8 / 3);
    add(s, c, 8);
  }
}

static void add_with_absent(sampler *s, unsigned absent, bool is_layer) {
  gru_case c = draw(s);
  c.is_layer = is_layer;
  c.inputs = is_layer ? 7 : 0;
  c.joins_biases = absent & IN_EACH_SET(BIASES) && one_in(s, 2);
  c.arrangement.absent = absent;
  add(s, c, 25);
}

/* Every subset of each group, with all that is outside the group given. */
static void add_absences(sampler *s) {
  static const unsigned groups[] = {
      BIT(Y) | BIT(H_FINAL) | BIT(GATES) | BIT(H0),
      BIT(X) | BIT(H0) | BIT(DY) | BIT(DH_FINAL) | BIT(DWEIGHTS + INPUT_WEIGHT),
      BIT(WEIGHTS + INPUT_BIAS) | BIT(WEIGHTS + RECURRENT_BIAS) | BIT(WEIGHTS + BIASES),
      BIT(DDX) | BIT(DDH0) | WHOLE_SET(DDWEIGHTS), BIT(DX) | BIT(DH0) | WHOLE_SET(DWEIGHTS)};
  for (int i = 0; i < 2 * COUNT_OF(groups); i++) {
    const unsigned group = groups[i / 2];
    for (unsigned absent = group; absent; absent = (absent - 1) & group) {
      add_with_absent(s, absent, i % 2);
    }
  }
  /* One output alone, and the tangents alone, which is forward-mode differentiation. */
  const unsigned outputs = gru_family.passes[DOUBLE_BACKWARD].outputs;
  for (int i = 0; i < 4 * GRU_TENSORS; i++) {
    if (BIT(i / 4) & outputs) {
      add_with_absent(s, outputs & ~BIT(i / 4), i % 2);
      add_with_absent(s, BIT(DY) | BIT(DH_FINAL) | (outputs & ~(BIT(DDY) | BIT(DDH_FINAL))), i % 2);
    }
  }
}

static void add_views(sampler *s) {
  static const unsigned sets[] = {BIT(X) | BIT(DDX),
                                  BIT(DY) | BIT(DH_FINAL),
                                  BIT(Y) | BIT(GATES),
                                  BIT(DX) | BIT(DDY),
                                  STATES,
                                  SEQUENCE_TENSORS,
                                  WHOLE_SET(WEIGHTS) | WHOLE_SET(DDWEIGHTS),
                                  WHOLE_SET(DWEIGHTS),
                                  EVERY_TENSOR};
  for (view v = TIDY + 1; v < VIEWS; v++) {
    for (int i = 0; i < 5 * COUNT_OF(sets); i++) {
      gru_case c = draw(s);
      arrangement_set_views(&c.arrangement, &gru_family, sets[i / 5], v);
      c.has_resets |= sets[i / 5] == SEQUENCE_TENSORS;
      c.is_step = i % 5 == 0;
      c.arrangement.in_place = one_in(s, 3);
      add(s, c, 15);
    }
  }
}

static void add_empty_cases(sampler *s) {
  for (int i = 0; i < 40 * ENDS; i++) {
    gru_case c = draw(s);
    c.ends = (gru_ends)(i % ENDS);
    const int kind = i / ENDS % 5;
    c.steps = kind == 0 || kind == 1 ? 0 : c.steps;
    c.batch = kind == 1 || kind == 2 ? 0 : c.batch;
    c.inputs = kind == 3 ? 0 : c.inputs;
    c.is_layer |= kind == 3;
    c.hidden = kind == 4 ? 0 : c.hidden;
    c.is_step = kind > 1 && c.ends == ALL_STEPS && one_in(s, 2);
    c.arrangement = one_in(s, 2) ? arrangement_draw(s, &gru_family, EVERY_TENSOR) : c.arrangement;
    add(s, c, 8);
  }
}

static void add_random_case(sampler *s, bool is_step) {
  gru_case c = draw(s);
  c.is_step = is_step;
  c.arrangement = arrangement_draw(s, &gru_family, EVERY_TENSOR);
  add(s, c, 20);
}

void add_gru_cases(table *t) {
  sampler s = {.table = t, .random = 6};
  for (int precision = 0; precision < PRECISIONS; precision++) {
    add_rules(&s, precision);
  }
  add_layouts(&s);
  add_absences(&s);
  add_views(&s);
  add_empty_cases(&s);
  for (int i = 0; i < 60; i++) {
    gru_case c = draw(&s);
    c.ends = (gru_ends)(BY_LENGTHS + i % (ENDS - 1));
    c.leaves_range = true;
    add(&s, c, 3);
  }
  for (int i = 0; i < 600; i++) {
    add_random_case(&s, i % 6 == 0);
  }
  add_gru_sizes(&s);
}

static void add_any_case(sampler *s) { add_random_case(s, one_in(s, 6)); }

const random_cases random_gru_cases = {.add = add_any_case,
                                       .operation_bytes = sizeof(gru_operation),
                                       .first_bool = offsetof(trimtab_gru, reset_after),
                                       .last_bool = offsetof(trimtab_gru, allow_tf32)};
