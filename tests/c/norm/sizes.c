/* The cases that reach each kernel regime by their size. Options rotate from one to the next. */
#include "norm/case.h"

/* Up to this many elements a shape runs in every dtype and is among the quick cases. */
enum { SMALL = 140000 };

typedef struct rotation {
  table *table;
  uint64_t random;
  int turn;
} rotation;

static void add_varied(rotation *r, norm_case c, bool quick) {
  static const uint64_t broadcasts[] = {0, 0, ~BIT(1), ~(BIT(0) | BIT(1))};
  c.activation = norm_activation(random_below(&r->random, ACTIVATIONS));
  c.vector_types = random_below(&r->random, 2) ? AS_X : AS_COMPUTED;
  c.has_residual = random_below(&r->random, 3) == 0;
  if (c.has_residual && !has_rows(&c)) {
    c.residual_broadcast = broadcasts[random_below(&r->random, 4)] & (BIT(c.shape.rank) - 1);
  }
  if (may_run_statistics(&c)) {
    c.running = random_below(&r->random, 5) ? UPDATE : INFERENCE;
  }
  if (random_below(&r->random, 8) == 0) {
    norm_case_set_views(&c, FULL_INPUTS | FULL_OUTPUTS, SHIFTED);
  }
  c.in_place = random_below(&r->random, 6) ? 0 : 1 + random_below(&r->random, 3);
  add_norm_case(r->table, c, quick);
}

/* A large shape takes one 16-bit type and one wider. Past a million elements in a sum, only float64
 * shows a single one that is dropped. It also fills the chip with the fewest elements, which makes
 * it the one for a large shape that must be quick. */
static void add_shape(rotation *r, norm_case c, bool quick_though_large) {
  const bool small = shape_count(&c.shape) <= SMALL;
  const bool needs_float64 = quick_though_large || norm_case_geometry(&c).unit_elements > 1000000;
  const int turn = r->turn++;
  const trimtab_dtype narrow = turn % 2 ? TRIMTAB_FLOAT16 : TRIMTAB_BFLOAT16;
  const trimtab_dtype wide = needs_float64 || turn % 3 == 0 ? TRIMTAB_FLOAT64 : TRIMTAB_FLOAT32;
  for (c.dtype = TRIMTAB_FLOAT32; (int)c.dtype < DTYPES; c.dtype++) {
    if (small) {
      add_varied(r, c, (int)c.dtype == turn % DTYPES);
    } else if (c.dtype == narrow || c.dtype == wide) {
      add_varied(r, c, quick_though_large && c.dtype == wide);
    }
  }
}

static void add_row_shapes(rotation *r) {
  static const struct {
    int64_t width, few, many; /* many: enough rows for a persistent grid to loop */
    bool quick_few, quick_many;
  } shapes[] = {
      {1, 7, 300000, true, false},  {5, 37, 200000, true, false},  {8, 300, 0, true, false},
      {33, 67, 0, true, false},     {64, 19, 40000, true, false},  {100, 11, 25000, true, false},
      {256, 256, 0, true, false},   {512, 9, 1200, true, true},    {768, 5, 4001, true, false},
      {1000, 3, 3000, true, false}, {1024, 9, 0, true, false},     {2048, 5, 1500, true, false},
      {3584, 3, 900, true, false},  {4096, 2, 801, true, false},   {4097, 3, 0, true, false},
      {8192, 3, 420, true, false},  {12288, 2, 0, true, false},    {16384, 3, 280, true, false},
      {16385, 2, 150, true, false}, {32768, 2, 0, true, false},    {40000, 3, 101, true, false},
      {65536, 2, 0, true, false},   {131072, 1, 0, true, false},   {262144, 1, 19, true, false},
      {300001, 2, 11, true, false}, {2500000, 1, 0, false, false}, {13, 70, 150001, true, false},
      {167, 9, 9001, true, false},  {1757, 3, 1201, true, false},  {4095, 2, 301, true, false},
      {8191, 2, 290, true, false},
  };
  for (int i = 0; i < COUNT_OF(shapes); i++) {
    norm_case c = {.shape = SHAPE(shapes[i].few, shapes[i].width), .axis = -1};
    for (c.kind = TRIMTAB_LAYER_NORM; has_rows(&c); c.kind++) {
      add_shape(r, c, shapes[i].quick_few && c.kind == TRIMTAB_LAYER_NORM);
    }
    c.kind = i % 3 == 2 ? TRIMTAB_RMS_NORM : TRIMTAB_LAYER_NORM;
    c.shape.extents[0] = shapes[i].many;
    if (shapes[i].many) {
      add_shape(r, c, shapes[i].quick_many);
    }
  }
}

/* Only float32 with no activation fits a cluster at these widths. */
static void add_long_lines(table *t) {
  const shape shapes[] = {SHAPE(17, 132400), SHAPE(9, 200704), SHAPE(8, 262144)};
  for (int i = 0; i < 2 * COUNT_OF(shapes); i++) {
    norm_case c = {.kind = i % 3 ? TRIMTAB_LAYER_NORM : TRIMTAB_RMS_NORM,
                   .shape = shapes[i / 2],
                   .axis = -1,
                   .has_residual = i == 1};
    if (i % 2) {
      norm_case_set_views(&c, FULL_INPUTS | FULL_OUTPUTS, SHIFTED);
    }
    add_norm_case(t, c, false);
  }
}

/* The CPU stacks these segments, in one part and in several. Views space them unevenly. */
static void add_stacks(table *t) {
  const shape shapes[] = {SHAPE(5, 2, 3, 340), SHAPE(23, 2, 3, 331)};
  for (int i = 0; i < COUNT_OF(shapes); i++) {
    for (view v = TIDY; v <= FLIPPED; v++) {
      norm_case c = {.kind = TRIMTAB_BATCH_NORM, .shape = shapes[i]};
      norm_case_set_views(&c, FULL_INPUTS | FULL_OUTPUTS, v);
      add_norm_case(t, c, v == SLICED);
    }
  }
}

/* The CPU would lay these ragged rows side by side, if it did not share out their columns. */
static void add_narrowed_tiles(table *t) {
  for (trimtab_norm_kind kind = TRIMTAB_GROUP_NORM; (int)kind < KINDS; kind++) {
    const norm_case c = {
        .kind = kind, .shape = SHAPE(1, 204, 14, 14), .groups = 6, .channels_last = true};
    add_norm_case(t, c, true);
  }
}

typedef struct channel_shape {
  shape shape;
  int64_t groups;
  bool quick;
} channel_shape;

static void add_layouts(rotation *r, trimtab_norm_kind kind, const channel_shape *s) {
  for (int last = 0; last <= (s->shape.rank > 2); last++) {
    const norm_case c = {
        .kind = kind, .shape = s->shape, .groups = s->groups, .channels_last = last};
    add_shape(r, c, s->quick);
  }
}

static void add_channel_shapes(rotation *r) {
  const channel_shape every_kind[] = {
      {SHAPE(1, 1, 7, 7), 1, false},     {SHAPE(5, 1, 57, 57), 1, false},
      {SHAPE(4, 3, 32, 32), 1, false},   {SHAPE(1, 3, 150, 150), 3, false},
      {SHAPE(3, 35, 7, 7), 5, false},    {SHAPE(1, 35, 57, 57), 7, false},
      {SHAPE(2, 64, 14, 14), 32, false}, {SHAPE(2, 64, 32, 32), 8, false},
      {SHAPE(33, 64, 1, 1), 4, false},   {SHAPE(2, 320, 14, 14), 32, false},
      {SHAPE(1, 2048, 7, 7), 32, false}, {SHAPE(9, 2048), 1, false},
      {SHAPE(3, 5000, 3), 2, false},     {SHAPE(2, 5000, 2, 2), 1000, false},
      {SHAPE(300, 6, 2, 2), 2, false},   {SHAPE(2, 96, 3, 8, 8), 32, false},
      {SHAPE(140000, 1), 1, false},      {SHAPE(65536, 1, 1, 1), 1, false},
      {SHAPE(2, 3, 300, 300), 1, false}, {SHAPE(66000, 3, 2), 3, false},
      {SHAPE(4, 2048, 7, 7), 2, false},  {SHAPE(3, 35, 57, 57), 1, false},
  };
  for (int i = 0; i < COUNT_OF(every_kind); i++) {
    for (trimtab_norm_kind kind = TRIMTAB_GROUP_NORM; (int)kind < KINDS; kind++) {
      add_layouts(r, kind, &every_kind[i]);
    }
  }
  const struct {
    trimtab_norm_kind kind;
    channel_shape shape;
  } large[] = {
      {TRIMTAB_GROUP_NORM, {SHAPE(2, 320, 64, 64), 32, false}},
      {TRIMTAB_GROUP_NORM, {SHAPE(1, 32, 300, 300), 8, false}},
      {TRIMTAB_GROUP_NORM, {SHAPE(1, 35, 300, 300), 1, false}},
      {TRIMTAB_GROUP_NORM, {SHAPE(1, 6, 300, 300), 1, true}},
      {TRIMTAB_GROUP_NORM, {SHAPE(160, 64, 14, 14), 32, false}},
      {TRIMTAB_GROUP_NORM, {SHAPE(1, 5000, 14, 14), 1, false}},
      {TRIMTAB_INSTANCE_NORM, {SHAPE(24, 64, 32, 32), 0, false}},
      {TRIMTAB_INSTANCE_NORM, {SHAPE(1, 2, 1100, 1100), 0, false}},
      {TRIMTAB_BATCH_NORM, {SHAPE(32, 64, 32, 32), 0, false}},
      {TRIMTAB_BATCH_NORM, {SHAPE(24, 2048, 7, 7), 0, false}},
      {TRIMTAB_BATCH_NORM, {SHAPE(40, 320, 14, 14), 0, false}},
      {TRIMTAB_BATCH_NORM, {SHAPE(170, 1, 57, 57), 0, true}},
      {TRIMTAB_BATCH_NORM, {SHAPE(21, 2, 300, 300), 0, false}},
      {TRIMTAB_BATCH_NORM, {SHAPE(140000, 16), 0, false}},
      {TRIMTAB_BATCH_NORM, {SHAPE(400, 5000), 0, false}},
  };
  for (int i = 0; i < COUNT_OF(large); i++) {
    add_layouts(r, large[i].kind, &large[i].shape);
  }
}

void add_norm_size_cases(table *t) {
  rotation r = {.table = t, .random = 1};
  add_row_shapes(&r);
  add_channel_shapes(&r);
  add_long_lines(t);
  add_stacks(t);
  add_narrowed_tiles(t);
}
