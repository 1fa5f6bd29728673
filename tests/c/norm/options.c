/* The cases that go through every option, at small sizes. */
#include "norm/case.h"

/* One case in `chances` is quick. */
static void add(sampler *s, norm_case c, int chances) {
  add_norm_case(s->table, c, one_in(s, chances));
}

/* A case of the form, with a dtype and an activation drawn at random. Half of the shapes fill whole
 * vectors, and half leave a tail. */
static norm_case draw(sampler *s, int form) {
  norm_case c = {.kind = (trimtab_norm_kind)(form < 2 ? form : 1 + form / 2),
                 .channels_last = form >= 2 && form % 2,
                 .axis = -2};
  c.dtype = (trimtab_dtype)random_below(&s->random, DTYPES);
  c.activation = norm_activation(random_below(&s->random, ACTIVATIONS));
  const bool even = random_below(&s->random, 2);
  c.shape = even ? SHAPE(3, 16, 4, 8) : SHAPE(3, 21, 5, 7);
  c.groups = even ? 4 : 7;
  c.running = may_run_statistics(&c) ? UPDATE : NO_RUNNING;
  return c;
}

static void add_types_and_activations(sampler *s, int form) {
  for (int i = 0; i < DTYPES * ACTIVATIONS; i++) {
    norm_case c = draw(s, form);
    c.dtype = (trimtab_dtype)(i % DTYPES);
    c.activation = norm_activation(i / DTYPES);
    add(s, c, 2);
    c.vector_types = i / DTYPES % 2 ? AS_COMPUTED : ALL_DIFFERENT;
    c.unusual_numbers = c.has_residual = true;
    add(s, c, 8);
  }
}

static void add_ranks(sampler *s, int form) {
  static const int64_t extents[TRIMTAB_MAX_RANK] = {3, 6, 5, 2, 3, 1, 2, 3};
  const bool rows = form < 2;
  for (int rank = rows ? 1 : 2; rank <= (rows ? TRIMTAB_MAX_RANK : 5); rank++) {
    for (int variant = 0; variant < (rows ? rank : VECTOR_FORMS); variant++) {
      norm_case c = draw(s, form);
      c.shape.rank = rank;
      for (int axis = 0; axis < rank; axis++) {
        c.shape.extents[axis] = extents[axis];
      }
      c.groups = 2;
      c.axis = variant - (random_below(&s->random, 2) ? rank : 0);
      c.vector_form = (vector_form)((rank + variant) % VECTOR_FORMS);
      add(s, c, 8);
      norm_case_set_views(&c, EVERY_PLAIN_TENSOR, SLICED);
      add(s, c, 16);
    }
  }
}

/* Each optional tensor alone, then each subset of the gradients that arrive or are wanted. */
static void add_absences(sampler *s, int form) {
  static const norm_tensor trios[][3] = {{DX, DWEIGHT, DBIAS}, {DDX, DDWEIGHT, DDBIAS}};
  unsigned sets[PLAIN_TENSORS + 16] = {BIT(WEIGHT) | BIT(BIAS), PARAMETERS, STATISTICS,
                                       FULL_OUTPUTS, EVERY_PLAIN_TENSOR & ~(BIT(X) | BIT(DY))};
  int count = 5;
  for (norm_tensor tensor = RESIDUAL + 1; tensor < PLAIN_TENSORS; tensor++) {
    if (tensor != DY) {
      sets[count++] = BIT(tensor);
    }
  }
  for (int i = 0; i < COUNT_OF(trios); i++) {
    const unsigned all = BIT(trios[i][0]) | BIT(trios[i][1]) | BIT(trios[i][2]);
    sets[count++] = all;
    for (int kept = 0; kept < 3; kept++) {
      sets[count++] = all & ~BIT(trios[i][kept]);
    }
  }
  for (int i = 0; i < count; i++) {
    norm_case c = draw(s, form);
    c.absent = sets[i];
    c.has_residual = !(sets[i] & BIT(RESIDUAL));
    c.residual_broadcast = random_below(&s->random, 2) ? 0 : BIT(2) | BIT(3);
    add(s, c, 8);
  }
}

static void add_residuals(sampler *s, int form) {
  for (unsigned broadcast = 0; broadcast < BIT(4); broadcast++) {
    norm_case c = draw(s, form);
    c.has_residual = true;
    c.residual_broadcast = broadcast;
    add(s, c, 4);
    c.residual_is_short = true;
    c.absent = BIT(DX) | BIT(SUM);
    add(s, c, 16);
  }
}

static void add_running_statistics(sampler *s, int form) {
  for (int i = 0; i < MODES * ACTIVATIONS; i++) {
    norm_case c = draw(s, form);
    c.running = (running_mode)(i / ACTIVATIONS);
    c.activation = norm_activation(i % ACTIVATIONS);
    c.vector_types = (vector_types)(i % VECTOR_TYPINGS);
    c.has_residual = random_below(&s->random, 2);
    if (may_run_statistics(&c)) {
      add(s, c, 4);
    }
  }
}

static void add_views(sampler *s, int form) {
  static const unsigned sets[] = {BIT(X),
                                  BIT(DY),
                                  BIT(DSUM) | BIT(DDX),
                                  FULL_OUTPUTS,
                                  RESIDUALS,
                                  PARAMETERS | STATISTICS | RUNNING,
                                  EVERY_PLAIN_TENSOR};
  for (view v = TIDY + 1; v < VIEWS; v++) {
    for (int i = 0; i < COUNT_OF(sets); i++) {
      norm_case c = draw(s, form);
      c.has_residual = sets[i] & (RESIDUALS | BIT(DSUM));
      norm_case_set_views(&c, sets[i], v);
      add(s, c, 12);
    }
  }
  for (int i = 0; i < 3 * (IN_PLACE_CHOICES - 1); i++) {
    norm_case c = draw(s, form);
    c.in_place = 1 + i / 3;
    c.has_residual = true;
    norm_case_set_views(&c, FULL_INPUTS, (view[]){TIDY, SLICED, TRANSPOSED}[i % 3]);
    add(s, c, 4);
  }
}

/* A residual with one value for each channel, and yet of x's shape, so that it can be overwritten
 * while x is being staged. */
static void add_outputs_over_single_elements(table *t) {
  for (int i = 0; i < 2 * (IN_PLACE_CHOICES - 1); i++) {
    norm_case c = {.kind = TRIMTAB_GROUP_NORM, .shape = SHAPE(5, 6), .groups = 2};
    c.has_residual = true;
    c.in_place = 1 + i / 2;
    c.absent = i % 2 ? BIT(SUM) : 0;
    norm_case_set_views(&c, BIT(X), UNIFORM);
    add_norm_case(t, c, true);
  }
}

/* Enough samples that the sum over them is cut into parts, which the slicing must not move. */
static void add_sliced_residual_gradient(table *t) {
  norm_case c = {.kind = TRIMTAB_INSTANCE_NORM, .shape = SHAPE(108, 5, 7, 9)};
  c.has_residual = true;
  c.residual_broadcast = BIT(0);
  c.views[DRESIDUAL] = SLICED;
  add_norm_case(t, c, true);
}

/* Equal terms all round the same way, so a long chain of additions drifts. Each cell has its own
 * term. */
static void add_repeated_gradients(table *t) {
  const trimtab_norm_kind kinds[] = {TRIMTAB_LAYER_NORM, TRIMTAB_LAYER_NORM, TRIMTAB_RMS_NORM,
                                     TRIMTAB_BATCH_NORM};
  const shape shapes[] = {SHAPE(300, 6), SHAPE(5000, 20), SHAPE(2000, 70), SHAPE(64, 300)};
  for (int i = 0; i < COUNT_OF(kinds); i++) {
    norm_case c = {.kind = kinds[i], .shape = shapes[i], .axis = -1};
    norm_case_set_views(&c, BIT(DY) | (c.kind == TRIMTAB_RMS_NORM ? BIT(X) : 0), REPEATED);
    add_norm_case(t, c, true);
  }
}

/* The same along a row, where a chain is longest in the narrowest vectors. */
static void add_uniform_gradients(table *t) {
  for (int i = 0; i < 2 * 8; i++) {
    norm_case c = {.kind = i % 2 ? TRIMTAB_LAYER_NORM : TRIMTAB_INSTANCE_NORM, .axis = -1};
    c.dtype = TRIMTAB_FLOAT64;
    c.shape = SHAPE(2, 1, (i % 2 ? 496 : 2048) + i);
    c.absent = BIT(WEIGHT);
    norm_case_set_views(&c, BIT(DY) | BIT(DDX), UNIFORM);
    add_norm_case(t, c, true);
  }
}

/* And where instance norm averages its samples' statistics. */
static void add_repeated_samples(table *t) {
  norm_case c = {.kind = TRIMTAB_INSTANCE_NORM, .dtype = TRIMTAB_FLOAT64, .running = UPDATE};
  c.shape = SHAPE(1128, 9, 2);
  norm_case_set_views(&c, BIT(X), REPEATED);
  add_norm_case(t, c, true);
}

/* The squares of 16-bit values share their low bits, and so drift too. The seed is the name. */
static void add_drifting_squares(table *t) {
  norm_case c = {.kind = TRIMTAB_RMS_NORM, .dtype = TRIMTAB_BFLOAT16, .shape = SHAPE(4, 5, 21, 9)};
  c.axis = -3;
  c.vector_form = FLAT;
  c.has_residual = true;
  c.residual_broadcast = BIT(2) | BIT(3);
  c.absent = BIT(Y) | BIT(DX);
  norm_case_set_views(&c, BIT(DBIAS), OTHER_LAYOUT);
  add_norm_case(t, c, true);
}

/* So many float16 running variances that some lie within a float32 rounding of a tie. */
static void add_narrow_running_statistics(table *t) {
  for (trimtab_norm_kind kind = TRIMTAB_INSTANCE_NORM; (int)kind < KINDS; kind++) {
    norm_case c = {.kind = kind, .dtype = TRIMTAB_FLOAT64, .shape = SHAPE(1, 70000, 2)};
    c.running = UPDATE;
    c.vector_types = ALL_DIFFERENT;
    add_norm_case(t, c, false);
  }
}

static void add_empty_tensors(sampler *s, int form) {
  const shape shapes[] = {SHAPE(0, 5, 9), SHAPE(2, 5, 0), SHAPE(2, 0, 9), SHAPE(0, 5)};
  for (int i = 0; i < 2 * COUNT_OF(shapes); i++) {
    norm_case c = draw(s, form);
    c.shape = shapes[i / 2];
    c.axis = 1;
    c.groups = 1;
    c.has_residual = i % 2;
    c.residual_broadcast = c.has_residual ? BIT(0) | BIT(2) : 0;
    add(s, c, 4);
  }
}

static void add_hard_data(sampler *s, int form) {
  const shape shapes[] = {SHAPE(3, 6, 16, 16), SHAPE(2, 3, 57, 57), SHAPE(1, 2, 128, 256)};
  for (data_kind data = LARGE_MEAN; data <= ZERO_WEIGHTS; data++) {
    for (int i = 0; i < DTYPES * COUNT_OF(shapes); i++) {
      norm_case c = draw(s, form);
      c.data = data;
      c.dtype = (trimtab_dtype)(i % DTYPES);
      c.shape = shapes[i / DTYPES];
      c.groups = c.shape.extents[1] % 2 ? 1 : 2;
      c.activation = data == CONSTANT ? TRIMTAB_IDENTITY : c.activation;
      c.absent = data == ZERO_WEIGHTS && i % 2 ? BIT(BIAS) : 0; /* t is then exactly on the kink */
      const bool matters =
          data == CONSTANT ? c.kind != TRIMTAB_RMS_NORM : data == LARGE_MEAN || i < DTYPES;
      if (matters) {
        add(s, c, 16);
      }
    }
  }
}

norm_case draw_any_norm_case(sampler *s, int form) {
  uint64_t *random = &s->random;
  norm_case c = draw(s, form);
  const int rank = has_rows(&c) ? 1 + random_below(random, 8) : 2 + random_below(random, 4);
  c.shape = random_shape(random, rank, 40000);
  c.axis = random_below(random, 2 * rank) - rank;
  while (!has_rows(&c) && c.shape.extents[1] % c.groups) {
    c.groups = 1 + random_below(random, (int)c.shape.extents[1]);
  }
  c.running = may_run_statistics(&c) ? (running_mode)random_below(random, MODES) : NO_RUNNING;
  c.has_residual = random_below(random, 2);
  if (c.has_residual && random_below(random, 2)) {
    c.residual_broadcast = (unsigned)random_below(random, (int)BIT(rank));
    c.residual_is_short = random_below(random, 2);
  }
  for (norm_tensor tensor = X; tensor < PLAIN_TENSORS; tensor++) {
    const bool optional = !(BIT(tensor) & (BIT(X) | BIT(DY) | BIT(RESIDUAL) | RUNNING));
    if (optional && random_below(random, 8) == 0) {
      c.absent |= BIT(tensor);
    } else if (random_below(random, 6) == 0) {
      norm_case_set_views(&c, BIT(tensor), (view)random_below(random, VIEWS));
    }
  }
  c.in_place = random_below(random, 2) ? 0 : random_below(random, IN_PLACE_CHOICES);
  c.vector_form = (vector_form)random_below(random, VECTOR_FORMS);
  c.vector_types = (vector_types)random_below(random, VECTOR_TYPINGS);
  c.unusual_numbers = random_below(random, 2);
  return c;
}

static void add_random_case(sampler *s, int form) { add(s, draw_any_norm_case(s, form), 20); }

void add_norm_cases(table *t) {
  sampler s = {.table = t, .random = 2};
  for (int form = 0; form < FORMS; form++) {
    add_types_and_activations(&s, form);
    add_ranks(&s, form);
    add_absences(&s, form);
    add_residuals(&s, form);
    add_running_statistics(&s, form);
    add_views(&s, form);
    add_empty_tensors(&s, form);
    add_hard_data(&s, form);
    for (int i = 0; i < 80; i++) {
      add_random_case(&s, form);
    }
  }
  add_outputs_over_single_elements(t);
  add_sliced_residual_gradient(t);
  add_norm_size_cases(t);
  add_repeated_gradients(t);
  add_uniform_gradients(t);
  add_repeated_samples(t);
  add_drifting_squares(t);
  add_narrow_running_statistics(t);
  add_norm_block_cases(t);
}

static void add_any_case(sampler *s) { add_random_case(s, random_below(&s->random, FORMS)); }

const random_cases random_norm_cases = {
    .add = add_any_case,
    .operation_bytes = sizeof(trimtab_norm),
    .first_bool = offsetof(trimtab_norm, use_running_statistics),
    .last_bool = offsetof(trimtab_norm, biased_running_variance),
    .updated = RUNNING};
