/* The cases of a norm with its block. Each design takes one route through the planner. */
#include "norm/case.h"

/* How an operand is broadcast. */
typedef enum extent { NONE, ELEMENT, CHANNEL, SAMPLE, POSITION, SINGLE } extent;

typedef enum family_of_norms { ROWS, CHANNELS, ACROSS } family_of_norms;

enum { ANY_ACTIVATION = -1, STRAIGHT = -2 };

typedef struct design {
  family_of_norms family;
  int activation;
  extent gate, input_bias, scale, shift, residual;
  bool hands_on, single_slope;
  uint64_t others, absent, narrow;
} design;

#define BRANCHES (BIT(X) | BIT(Y) | BIT(DY) | BIT(DDY) | BIT(DBRANCH) | BIT(DDBRANCH))
#define NO_AFFINE PARAMETERS
#define NO_BIAS (BIT(BIAS) | BIT(DBIAS) | BIT(DDBIAS))

static const design designs[] = {
    /* The plain rules, with the activations that other cases lack. */
    {ROWS, .activation = TRIMTAB_GELU},
    {CHANNELS, .activation = TRIMTAB_RELU6},
    {CHANNELS, TRIMTAB_HARDSWISH, .residual = ELEMENT},
    {CHANNELS, TRIMTAB_SILU, .input_bias = SAMPLE, .absent = BIT(DBRANCH)},
    /* With a skip. */
    {CHANNELS, TRIMTAB_RELU, .others = BIT(SKIP)},
    {CHANNELS, STRAIGHT, .others = BIT(SKIP) | BIT(Y) | BIT(EXTRA_DY)},
    {CHANNELS, STRAIGHT, .others = BIT(EXTRA_DY)},
    /* With a branch. */
    {ROWS, .gate = CHANNEL, .input_bias = CHANNEL, .residual = ELEMENT},
    {ROWS, .residual = ELEMENT, .others = BIT(BRANCH), .narrow = BRANCHES},
    {ROWS, .gate = SAMPLE, .scale = SAMPLE, .shift = SAMPLE, .residual = ELEMENT,
     .absent = NO_AFFINE, .hands_on = true},
    {ROWS, .gate = SAMPLE, .scale = SAMPLE, .shift = SAMPLE, .residual = ELEMENT,
     .narrow = BRANCHES | BLOCK_BROADCASTS, .hands_on = true},
    {ROWS, .narrow = BIT(Y) | BIT(DY) | BIT(DDY)},
    /* A scale and a shift as the weight and the bias, or folded into those. */
    {ROWS, .scale = SAMPLE, .shift = SAMPLE, .absent = NO_AFFINE, .hands_on = true},
    {ROWS, ANY_ACTIVATION, .shift = SAMPLE, .absent = NO_BIAS, .hands_on = true},
    {ROWS, ANY_ACTIVATION, .scale = CHANNEL, .shift = CHANNEL, .hands_on = true},
    {CHANNELS, TRIMTAB_SILU, .scale = SAMPLE, .shift = SAMPLE, .hands_on = true},
    {CHANNELS, ANY_ACTIVATION, .scale = SINGLE, .shift = ELEMENT, .absent = NO_AFFINE},
    /* The rule for any operands. */
    {ROWS, ANY_ACTIVATION, .scale = ELEMENT, .shift = ELEMENT, .others = BIT(SKIP) | BIT(EXTRA_DY)},
    {ROWS, ANY_ACTIVATION, .scale = POSITION, .shift = POSITION, .hands_on = true},
    {ROWS, TRIMTAB_PRELU, .single_slope = true},
    {ROWS, STRAIGHT, .shift = SAMPLE, .others = BIT(SKIP) | BIT(Y), .hands_on = true},
    {CHANNELS, .activation = TRIMTAB_PRELU},
    {CHANNELS, ANY_ACTIVATION, .scale = POSITION, .others = BIT(SKIP), .hands_on = true},
    {CHANNELS, ANY_ACTIVATION, .others = BIT(SKIP), .narrow = BIT(X) | BIT(DX) | BIT(DDX)},
    /* With a gradient alone, only the second half of a shared pass has that rule. */
    {CHANNELS, STRAIGHT, .scale = POSITION, .absent = BIT(SCALE) | BIT(DDSCALE), .hands_on = true},
    /* A branch in a job of its own. */
    {ROWS, ANY_ACTIVATION, .gate = ELEMENT, .input_bias = POSITION, .residual = CHANNEL,
     .hands_on = true},
    {CHANNELS, ANY_ACTIVATION, .gate = SAMPLE, .input_bias = CHANNEL, .residual = ELEMENT,
     .others = BIT(SKIP), .hands_on = true},
    /* One axis alone. */
    {ACROSS, ANY_ACTIVATION, .hands_on = true},
    {ACROSS, .residual = ELEMENT, .absent = NO_AFFINE},
    {ACROSS, ANY_ACTIVATION, .gate = CHANNEL, .scale = SAMPLE, .shift = SAMPLE, .hands_on = true},
};

static trimtab_activation draw_activation(sampler *s, int wanted) {
  static const trimtab_activation all[] = {TRIMTAB_IDENTITY, TRIMTAB_RELU,      TRIMTAB_LEAKY_RELU,
                                           TRIMTAB_RELU6,    TRIMTAB_SILU,      TRIMTAB_GELU_TANH,
                                           TRIMTAB_GELU,     TRIMTAB_HARDSWISH, TRIMTAB_PRELU};
  return wanted >= 0 ? (trimtab_activation)wanted
                     : all[random_below(&s->random, wanted == STRAIGHT ? 4 : COUNT_OF(all))];
}

static unsigned broadcast_of(const norm_case *c, extent e) {
  const uint64_t all = BIT(c->shape.rank) - 1;
  const uint64_t channel = BIT(has_rows(c) && !c->only_axis ? c->shape.rank - 1 : 1);
  const uint64_t axes[] = {
      [CHANNEL] = ~channel, [SAMPLE] = ~(channel | 1), [POSITION] = channel, [SINGLE] = all};
  return (unsigned)(axes[e] & all);
}

/* Rows are [samples, rows, width]. Others have their channels on axis 1. `turn` counts through the
 * kinds, the layouts and the dtypes. */
static norm_case build(sampler *s, const design *d, shape x, int turn) {
  static const trimtab_dtype dtypes[] = {TRIMTAB_FLOAT32, TRIMTAB_BFLOAT16, TRIMTAB_FLOAT16,
                                         TRIMTAB_FLOAT32, TRIMTAB_FLOAT64};
  norm_case c = {.kind = (trimtab_norm_kind)(d->family == CHANNELS ? 2 + turn % 3 : turn % 3 == 2),
                 .dtype = d->narrow ? TRIMTAB_FLOAT32 : dtypes[turn % COUNT_OF(dtypes)],
                 .activation = draw_activation(s, d->activation),
                 .shape = x,
                 .channels_last = d->family != ROWS && turn % 2,
                 .axis = d->family == ROWS ? -1 : 1,
                 .groups = x.extents[1] % 4 == 0   ? 4
                           : x.extents[1] % 7 == 0 ? 7
                                                   : 1,
                 .has_residual = d->residual != NONE,
                 .absent = d->absent,
                 .vector_types = random_below(&s->random, 2) ? AS_X : AS_COMPUTED,
                 .block = d->others,
                 .single_slope = d->single_slope,
                 .only_axis = d->family == ACROSS,
                 .narrow = d->narrow,
                 .narrow_dtype = turn % 4 < 2 ? TRIMTAB_BFLOAT16 : TRIMTAB_FLOAT16,
                 .hands_on = d->hands_on};
  c.running = !may_run_statistics(&c) ? NO_RUNNING : one_in(s, 6) ? INFERENCE : UPDATE;
  c.hands_on |= c.kind == TRIMTAB_BATCH_NORM && d->input_bias == SAMPLE;
  c.residual_broadcast = broadcast_of(&c, d->residual);
  const extent extents[BROADCAST_OPERANDS] = {d->gate, d->input_bias, d->scale, d->shift};
  for (int i = 0; i < BROADCAST_OPERANDS; i++) {
    c.block |= extents[i] == NONE ? 0 : BIT(GATE + i);
    c.broadcast[i] = broadcast_of(&c, extents[i]);
  }
  return c;
}

static shape small_shape(const design *d, bool is_ragged) {
  return d->family == ROWS ? (is_ragged ? SHAPE(3, 9, 35) : SHAPE(3, 16, 64))
                           : (is_ragged ? SHAPE(3, 21, 5, 7) : SHAPE(3, 16, 4, 8));
}

static norm_case draw_small(sampler *s, const design *d) {
  const shape x = small_shape(d, one_in(s, 2));
  return build(s, d, x, random_below(&s->random, 60));
}

static void add_types_and_layouts(sampler *s, const design *d) {
  for (int turn = 0; turn < 10; turn++) {
    norm_case c = build(s, d, small_shape(d, turn % 4 > 1), turn);
    c.vector_types = turn % 5 == 3 || turn == 9 ? ALL_DIFFERENT : c.vector_types;
    add_norm_case(s->table, c, turn < 3 || turn == 9);
  }
}

static void add_views(sampler *s, const design *d) {
  static const view views[] = {SHIFTED, SLICED, STEPPED};
  for (int i = 0; i < COUNT_OF(views); i++) {
    norm_case c = draw_small(s, d);
    norm_case_set_views(&c, views[i] == STEPPED ? ~BIT(X) : EVERY_TENSOR, views[i]);
    add_norm_case(s->table, c, views[i] == SLICED);
  }
  for (int choice = 1; choice < IN_PLACE_CHOICES; choice++) {
    norm_case c = draw_small(s, d);
    c.in_place = choice;
    add_norm_case(s->table, c, one_in(s, 3));
  }
}

/* Each output alone, with some of the directions. */
static void add_single_outputs(sampler *s, const design *d) {
  const uint64_t directions = BIT(DDX) | BIT(DDWEIGHT) | BIT(DDBIAS) | BLOCK_DIRECTIONS;
  for (norm_tensor tensor = DX; tensor < NORM_TENSORS; tensor++) {
    norm_case c = draw_small(s, d);
    if (BIT(tensor) & EVERY_OUTPUT && norm_case_has(&c, tensor)) {
      const uint64_t kept = BIT(tensor) | BIT(one_in(s, 2) ? Y : SUM);
      c.absent |= (EVERY_OUTPUT | BIT(BRANCH) | BIT(FIRST_DX)) & ~kept;
      c.absent |= directions & random_bits(&s->random);
      add_norm_case(s->table, c, one_in(s, 6));
    }
  }
}

static void add_empty(sampler *s, const design *d) {
  const shape shapes[] = {SHAPE(0, 5, 9), SHAPE(2, 5, 0), SHAPE(2, 0, 9)};
  const shape x = RANDOM_ITEM(&s->random, shapes);
  add_norm_case(s->table, build(s, d, x, random_below(&s->random, 60)), true);
}

static void add_kinks_and_infinities(sampler *s, const design *d) {
  static const trimtab_activation kinked[] = {TRIMTAB_RELU, TRIMTAB_RELU6, TRIMTAB_HARDSWISH,
                                              TRIMTAB_LEAKY_RELU, TRIMTAB_PRELU};
  for (int i = 0; i < COUNT_OF(kinked) + 3; i++) {
    norm_case c = draw_small(s, d);
    c.data = i < COUNT_OF(kinked) ? KINKS : MASKED_INFINITY;
    c.activation = kinked[i % COUNT_OF(kinked)];
    if (!(c.block & BIT(Y) && c.activation >= TRIMTAB_HARDSWISH)) {
      add_norm_case(s->table, c, true);
    }
  }
}

/* The sizes at which a kernel changes its regime. Each design takes one in `period` of them, so
 * that the designs of one rule take them all between them. */
static void add_sizes(sampler *s, const design *d, int index) {
  const shape rows[] = {
      SHAPE(5, 7, 5),     SHAPE(40, 8, 8),     SHAPE(2, 300, 33),  SHAPE(3, 37, 768),
      SHAPE(2, 9, 1152),  SHAPE(2, 9, 1757),   SHAPE(2, 8, 4096),  SHAPE(2, 8, 4098),
      SHAPE(1, 3, 12288), SHAPE(2, 8, 16385),  SHAPE(1, 2, 65536), SHAPE(1, 2, 140001),
      SHAPE(3, 4100, 64), SHAPE(4, 170, 1024), SHAPE(700, 9, 24),  SHAPE(2, 8, 40000)};
  const shape channels[] = {
      SHAPE(33, 64, 1, 1),   SHAPE(9, 2048),        SHAPE(1, 3, 150, 150), SHAPE(2, 35, 57, 57),
      SHAPE(2, 64, 14, 14),  SHAPE(2, 64, 32, 32),  SHAPE(24, 256, 7, 7),  SHAPE(3, 5000, 3),
      SHAPE(300, 6, 2, 2),   SHAPE(1, 6, 300, 300), SHAPE(20000, 3, 2),    SHAPE(32, 16, 32, 32),
      SHAPE(170, 1, 57, 57), SHAPE(2, 96, 3, 8, 8), SHAPE(40, 40, 14, 14), SHAPE(2, 4, 256, 256)};
  enum { QUICK_ELEMENTS = 140000 };
  const int period = d->gate == CHANNEL || d->others == BIT(SKIP) ? 1 : 2;
  for (int i = index % period; i < COUNT_OF(rows); i += period) {
    const shape x = d->family == ROWS ? rows[i] : channels[i];
    norm_case c = build(s, d, x, random_below(&s->random, 60));
    if (one_in(s, 6)) {
      norm_case_set_views(&c, ALONG_X, one_in(s, 2) ? SHIFTED : SPACED);
    }
    c.in_place = one_in(s, 6) ? 1 + random_below(&s->random, IN_PLACE_CHOICES - 1) : 0;
    add_norm_case(s->table, c, one_in(s, 3) && shape_count(&x) <= QUICK_ELEMENTS);
  }
}

static void draw_operands(sampler *s, norm_case *c) {
  for (norm_tensor tensor = GATE; tensor < SKIP; tensor++) {
    const extent e = c->shape.rank > 1 ? (extent)random_below(&s->random, SINGLE + 1) : NONE;
    c->block |= one_in(s, 3) ? BIT(tensor) : 0;
    c->broadcast[block_operand(tensor)] =
        e == NONE ? (unsigned)random_below(&s->random, (int)BIT(c->shape.rank))
                  : broadcast_of(c, e);
  }
  c->block |= one_in(s, 3) ? BIT(SKIP) : 0;
  c->block |= one_in(s, 4) ? BIT(EXTRA_DY) : 0;
  c->block |= one_in(s, 8) ? BIT(BRANCH) : 0;
  const bool gives_y = one_in(s, 5) && !c->unusual_numbers;
  c->block |= gives_y ? BIT(Y) : 0;
  c->activation = draw_activation(s, gives_y ? STRAIGHT : one_in(s, 3) ? 0 : ANY_ACTIVATION);
}

static void add_any_case(sampler *s) {
  norm_case c = draw_any_norm_case(s, random_below(&s->random, FORMS + 4) % FORMS);
  c.hands_on = true;
  c.only_axis = has_rows(&c) && one_in(s, 3);
  c.channels_last |= c.only_axis && one_in(s, 2);
  c.single_slope = one_in(s, 3);
  draw_operands(s, &c);
  if (c.dtype == TRIMTAB_FLOAT32 && one_in(s, 2)) {
    c.narrow_dtype = one_in(s, 2) ? TRIMTAB_BFLOAT16 : TRIMTAB_FLOAT16;
    c.narrow = random_bits(&s->random) & ALONG_X;
  }
  for (norm_tensor tensor = GATE; tensor < NORM_TENSORS; tensor++) {
    if (tensor >= BRANCH && tensor != EXTRA_DY && one_in(s, 5)) {
      c.absent |= BIT(tensor);
    } else if (one_in(s, 8)) {
      norm_case_set_views(&c, BIT(tensor), (view)random_below(&s->random, VIEWS));
    }
  }
  add_norm_case(s->table, c, one_in(s, 8));
}

/* The first half writes neither the sum nor its direction, and must still round both. */
static void add_shared_narrow_sums(table *t) {
  norm_case c = {TRIMTAB_BATCH_NORM, .shape = SHAPE(5, 6, 7), .block = BIT(BRANCH),
                 .narrow_dtype = TRIMTAB_BFLOAT16, .hands_on = true};
  for (int i = 0; i < 2; i++) {
    c.narrow = BIT(i ? SUM : DDSUM);
    add_norm_case(t, c, true);
  }
}

/* Rows too long for a cluster, also where each sample has its own parameters. */
static void add_split_rows(sampler *s) {
  const design layer_scale = {ROWS, .gate = CHANNEL, .input_bias = CHANNEL, .residual = ELEMENT};
  const design gated = {ROWS, .gate = SAMPLE, .residual = ELEMENT, .narrow = BRANCHES,
                        .absent = BLOCK_DIRECTIONS};
  const design with_skip = {ROWS, TRIMTAB_SILU, .scale = SAMPLE, .others = BIT(SKIP),
                            .hands_on = true};
  add_norm_case(s->table, build(s, &layer_scale, SHAPE(1, 2, 400001), 0), false);
  add_norm_case(s->table, build(s, &gated, SHAPE(2, 8, 400008), 0), false);
  add_norm_case(s->table, build(s, &with_skip, SHAPE(2, 8, 70001), 1), false);
}

void add_norm_block_cases(table *t) {
  sampler s = {.table = t, .random = 7};
  for (int i = 0; i < COUNT_OF(designs); i++) {
    const design *d = &designs[i];
    add_types_and_layouts(&s, d);
    add_views(&s, d);
    add_single_outputs(&s, d);
    add_empty(&s, d);
    add_sizes(&s, d, i);
    const bool is_one_of_each_rule = d->activation == TRIMTAB_RELU6 || d->others & BIT(SKIP);
    if (is_one_of_each_rule && !d->gate) {
      add_kinks_and_infinities(&s, d);
    }
  }
  for (int i = 0; i < 400; i++) {
    add_any_case(&s);
  }
  add_shared_narrow_sums(t);
  add_split_rows(&s);
}

const random_cases random_norm_block_cases = {
    .add = add_any_case,
    .operation_bytes = sizeof(trimtab_norm),
    .first_bool = offsetof(trimtab_norm, use_running_statistics),
    .last_bool = offsetof(trimtab_norm, biased_running_variance),
    .updated = RUNNING};
