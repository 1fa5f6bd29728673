/* The int8 cases. */
#include "int8/case.h"

static int8_case draw(sampler *s, shape plain, int64_t groups) {
  static const double input_scales[] = {0.05, 1, 0x1p-10, 30},
                      output_scales[] = {0.03, 0x1p-5, 0.011, 0.25};
  static const data_kind data[] = {ORDINARY, ORDINARY, ORDINARY, ORDINARY, LARGE_MEAN};
  int8_case c = {.norm = {.kind = TRIMTAB_GROUP_NORM, .shape = plain, .groups = groups}};
  c.norm.dtype = (trimtab_dtype)random_below(&s->random, DTYPES);
  c.norm.activation = norm_activation(random_below(&s->random, ACTIVATIONS));
  c.norm.vector_types = (vector_types)random_below(&s->random, VECTOR_TYPINGS);
  c.norm.data = RANDOM_ITEM(&s->random, data);
  c.norm.channels_last = one_in(s, 2);
  c.norm.unusual_numbers = one_in(s, 3);
  c.norm.in_place = one_in(s, 4);
  c.is_shifted = one_in(s, 6);
  c.input_scale = RANDOM_ITEM(&s->random, input_scales);
  c.output_scale = RANDOM_ITEM(&s->random, output_scales);
  return c;
}

static void add(sampler *s, int8_case c, bool quick) {
  const shape blocked = blocked_shape(&c.norm.shape);
  table_row row = {{""}, shape_count(&blocked), quick, int8_case_check, &c, false};
  text_add(&row.name, "int8 %s scales=%g,%g%s", norm_case_name(&c.norm).characters, c.input_scale,
           c.output_scale, c.is_shifted ? " shifted" : "");
  table_add(s->table, row, sizeof c);
}

static void add_chosen_shapes(sampler *s) {
  const struct {
    shape shape;
    int64_t groups;
  } shapes[] = {/* Whole blocks. */
                {SHAPE(2, 32, 5, 7), 8},
                {SHAPE(2, 64, 3, 4, 5), 1},
                {SHAPE(1, 128, 9, 9), 32},
                {SHAPE(3, 64), 64},
                /* Groups that straddle blocks. */
                {SHAPE(2, 96, 30), 2},
                {SHAPE(1, 320, 8, 8), 32},
                {SHAPE(2, 160, 1, 1), 4},
                /* Padding. */
                {SHAPE(3, 1, 40), 1},
                {SHAPE(2, 3, 17, 17), 3},
                {SHAPE(2, 16, 300), 2},
                {SHAPE(2, 35, 7, 7), 5},
                {SHAPE(1, 48, 130), 16},
                {SHAPE(5, 33), 1},
                {SHAPE(2, 6, 2, 3, 2, 2, 3), 2},
                /* Large odd groups. */
                {SHAPE(2, 333, 11), 1},
                {SHAPE(1, 1030, 9), 2},
                {SHAPE(1, 2050, 5), 2},
                {SHAPE(1, 1287, 70), 1},
                {SHAPE(1, 17001, 2), 1},
                /* Empty. */
                {SHAPE(0, 35, 4), 5},
                {SHAPE(2, 35, 0), 5},
                {SHAPE(2, 0, 4), 1},
                /* Enough to cut up. */
                {SHAPE(1, 32, 2100), 4},
                {SHAPE(1, 128, 96, 96), 32},
                {SHAPE(1, 35, 20, 30, 31), 7},
                {SHAPE(2, 320, 32, 32), 32},
                {SHAPE(300, 40, 16), 4},
                {SHAPE(1, 4, 20000), 1}};
  for (int i = 0; i < COUNT_OF(shapes); i++) {
    const shape blocked = blocked_shape(&shapes[i].shape);
    const bool small = shape_count(&blocked) < 100000;
    for (int turn = 0; turn < (small ? ACTIVATIONS : 1); turn++) {
      int8_case c = draw(s, shapes[i].shape, shapes[i].groups);
      c.norm.activation = norm_activation((i + turn) % ACTIVATIONS);
      add(s, c, small && turn == 0);
    }
  }
}

static void add_random_case(sampler *s, int rank) {
  shape plain = random_shape(&s->random, rank, 200);
  const int64_t groups = 1 + random_below(&s->random, 9);
  plain.extents[1] = groups * (1 + random_below(&s->random, one_in(s, 2) ? 5 : 40));
  int8_case c = draw(s, plain, groups);
  c.norm.absent = (one_in(s, 4) ? BIT(WEIGHT) : 0);
  c.norm.absent |= (one_in(s, 4) ? BIT(BIAS) : 0);
  norm_case_set_views(&c.norm, BIT(X), (view)random_below(&s->random, VIEWS));
  norm_case_set_views(&c.norm, BIT(WEIGHT) | BIT(BIAS), (view)random_below(&s->random, VIEWS));
  if (one_in(s, 12)) {
    c.norm.data = CONSTANT;
    c.norm.activation = TRIMTAB_IDENTITY;
  }
  add(s, c, one_in(s, 10));
}

static void add_further_activations(sampler *s) {
  for (trimtab_activation each = TRIMTAB_GELU; each <= TRIMTAB_HARDSWISH; each++) {
    for (int is_ragged = 0; is_ragged < 2; is_ragged++) {
      int8_case c = draw(s, SHAPE(2, is_ragged ? 35 : 64, 9, 11), is_ragged ? 7 : 8);
      c.norm.activation = each;
      add(s, c, true);
    }
  }
}

void add_int8_cases(table *t) {
  sampler s = {.table = t, .random = 5};
  shape volume = SHAPE(1, BLOCK, 224, 224, 160);
  table_add(t,
            (table_row){{"int8 volume 224x224x160"},
                        shape_count(&volume),
                        false,
                        int8_volume_check,
                        &volume,
                        false},
            sizeof volume);
  add_chosen_shapes(&s);
  for (int i = 0; i < 180; i++) {
    add_random_case(&s, 2 + i % (TRIMTAB_MAX_RANK - 2));
  }
  add_further_activations(&s);
}

static void add_any_case(sampler *s) {
  add_random_case(s, 2 + random_below(&s->random, TRIMTAB_MAX_RANK - 2));
}

const random_cases random_int8_cases = {
    .add = add_any_case,
    .operation_bytes = sizeof(int8_operation),
    .first_bool = offsetof(trimtab_norm, use_running_statistics),
    .last_bool = offsetof(trimtab_norm, biased_running_variance)};
