/* The cases of the pointwise block: each way to broadcast, through every option and size. */
#include "pointwise/case.h"

#include "harness/curves.h"

/* Along which axes of [N, C, ...] an operand varies. */
typedef enum extent { NONE, ELEMENT, CHANNEL, SAMPLE, POSITION, SINGLE, EXTENTS } extent;

typedef struct design {
  extent bias, gate, skip;
} design;

static const design designs[] = {{NONE, NONE, NONE},          {CHANNEL, NONE, NONE},
                                 {NONE, ELEMENT, NONE},       {CHANNEL, ELEMENT, NONE},
                                 {NONE, SAMPLE, ELEMENT},     {CHANNEL, CHANNEL, ELEMENT},
                                 {CHANNEL, SAMPLE, SINGLE},   {POSITION, CHANNEL, SAMPLE},
                                 {ELEMENT, ELEMENT, ELEMENT}, {ELEMENT, POSITION, CHANNEL}};

enum {
  DIRECTIONS = (BIT(OPERANDS) - 1) << DDX,
  GRADIENTS = (BIT(OPERANDS) - 1) << DX | BIT(DDY),
  QUICK_ELEMENTS = 140000
};

static text name_of(const pointwise_case *c) {
  static const char *const data[] = {"", " kinks", " masked-infinity"};
  text name = {""};
  text_add(&name, "fused pointwise %s %s %s", activation_name(c->activation), dtype_name(c->dtype),
           c->channels_last ? "last" : "first");
  arrangement shown = c->arrangement;
  for (int operand = X; operand < OPERANDS; operand++) {
    const shape own = pointwise_shape(c, operand);
    if (operand == X || !(shown.absent & BIT(operand))) {
      text_add(&name, " %s=", pointwise_family.names[operand]);
      text_add_shape(&name, &own);
    } else {
      shown.absent &= ~EVERY_ORDER(BIT(operand));
    }
  }
  text_add(&name, "%s", data[c->data]);
  text_add_tensors(&name, pointwise_family.names, dtype_name(c->other_dtype), c->others);
  text_add_arrangement(&name, &pointwise_family, &shown);
  return name;
}

static void add(sampler *s, pointwise_case c, bool quick) {
  uint64_t *absent = &c.arrangement.absent;
  *absent |= c.activation == TRIMTAB_PRELU ? 0 : BIT(SLOPE);
  *absent |= EVERY_ORDER(*absent & (BIT(OPERANDS) - 1) & ~BIT(X));
  table_add(s->table,
            (table_row){name_of(&c), shape_count(&c.shape), quick, pointwise_case_check, &c, false},
            sizeof c);
}

static unsigned broadcast_of(const shape *x, extent e) {
  const uint64_t axes[EXTENTS] = {[CHANNEL] = ~BIT(1),
                                  [SAMPLE] = ~(BIT(0) | BIT(1)),
                                  [POSITION] = BIT(1),
                                  [SINGLE] = UINT64_MAX};
  return (unsigned)(axes[e] & (BIT(x->rank) - 1));
}

static pointwise_case draw(sampler *s, const design *d, shape x) {
  pointwise_case c = {.shape = x};
  c.activation = (trimtab_activation)random_below(&s->random, TRIMTAB_ACTIVATION_COUNT);
  c.dtype = (trimtab_dtype)random_below(&s->random, DTYPES);
  c.channels_last = one_in(s, 2);
  const extent extents[OPERANDS] = {ELEMENT, d->bias, d->gate, d->skip,
                                    one_in(s, 4) ? SINGLE : CHANNEL};
  for (int operand = BIAS; operand < OPERANDS; operand++) {
    c.broadcast[operand] = broadcast_of(&x, extents[operand]);
    c.arrangement.absent |= extents[operand] == NONE ? BIT(operand) : 0;
  }
  return c;
}

static pointwise_case draw_small(sampler *s, const design *d) {
  return draw(s, d, one_in(s, 2) ? SHAPE(3, 16, 4, 8) : SHAPE(3, 21, 5, 7));
}

/* As under autocast: float32 parameters, and perhaps a float32 stream, beside 16 bits. */
static void mix(sampler *s, pointwise_case *c) {
  const unsigned stream = EVERY_ORDER(BIT(SKIP)) | BIT(Y) | BIT(DY) | BIT(DDY);
  c->dtype = one_in(s, 2) ? TRIMTAB_BFLOAT16 : TRIMTAB_FLOAT16;
  c->other_dtype = TRIMTAB_FLOAT32;
  c->others = EVERY_ORDER(BIT(BIAS) | BIT(SLOPE)) | (one_in(s, 3) ? 0 : stream);
}

static void add_activations(sampler *s, const design *d) {
  for (int i = 0; i < 2 * TRIMTAB_ACTIVATION_COUNT; i++) {
    pointwise_case c = draw_small(s, d);
    c.activation = (trimtab_activation)(i / 2);
    if (i % 2 && one_in(s, 2)) {
      mix(s, &c);
    }
    add(s, c, one_in(s, 3));
  }
}

static void add_arrangements(sampler *s, const design *d) {
  for (view v = SHIFTED; v < VIEWS; v++) {
    pointwise_case c = draw_small(s, d);
    const unsigned some = v <= SLICED ? EVERY_TENSOR : (unsigned)random_bits(&s->random);
    arrangement_set_views(&c.arrangement, &pointwise_family, some, v);
    add(s, c, v == SHIFTED || v == SLICED);
  }
  for (int choice = 1; choice <= 3; choice++) {
    pointwise_case c = draw_small(s, d);
    c.arrangement.in_place = choice;
    add(s, c, choice == 1);
  }
  for (int tensor = DX; tensor < POINTWISE_TENSORS; tensor++) {
    pointwise_case c = draw_small(s, d);
    c.activation = tensor == DSLOPE ? TRIMTAB_PRELU
                   : one_in(s, 3)   ? TRIMTAB_IDENTITY
                                    : c.activation;
    if (BIT(tensor) & GRADIENTS & ~(c.arrangement.absent << DX)) {
      c.arrangement.absent |=
          BIT(X) | (GRADIENTS & ~BIT(tensor)) | (DIRECTIONS & random_bits(&s->random));
      add(s, c, one_in(s, 4));
    }
  }
  add(s, draw(s, d, one_in(s, 2) ? SHAPE(0, 5, 9) : SHAPE(2, 5, 0)), true);
}

static void add_kinks_and_infinities(sampler *s, const design *d) {
  static const trimtab_activation kinked[] = {TRIMTAB_RELU, TRIMTAB_RELU6, TRIMTAB_HARDSWISH,
                                              TRIMTAB_LEAKY_RELU, TRIMTAB_PRELU};
  for (int i = 0; i < COUNT_OF(kinked) + 3; i++) {
    pointwise_case c = draw_small(s, d);
    c.data = i < COUNT_OF(kinked) ? KINKS : MASKED_INFINITY;
    c.activation = kinked[i % COUNT_OF(kinked)];
    add(s, c, true);
  }
}

/* Nothing is shared, so the bias and the gate could go by channel, while x is staged in y. */
static void add_outputs_over_unshared_operands(sampler *s) {
  for (int choice = 1; choice <= 3; choice++) {
    pointwise_case c = {TRIMTAB_PRELU, .shape = SHAPE(5, 22), .arrangement.in_place = choice};
    c.arrangement.views[X] = UNIFORM;
    add(s, c, true);
  }
}

/* Two float32 directions, whose sum a float64 block must not round. */
static void add_narrower_directions(sampler *s) {
  pointwise_case c = {TRIMTAB_TANH, TRIMTAB_FLOAT64, TRIMTAB_FLOAT32, DIRECTIONS,
                      .shape = SHAPE(5, 22)};
  add(s, c, true);
}

/* With no activation, a block may be a copy or a product, which have paths of their own. */
static void add_copies_and_products(sampler *s) {
  static const design plain[] = {
      {NONE, NONE, NONE}, {NONE, SAMPLE, NONE}, {CHANNEL, SAMPLE, NONE}, {POSITION, SAMPLE, NONE}};
  for (int i = 0; i < COUNT_OF(plain) * VIEWS * 2; i++) {
    pointwise_case c = draw_small(s, &plain[i / 2 / VIEWS]);
    c.activation = TRIMTAB_IDENTITY;
    c.arrangement.absent |= i % 2 ? BIT(X) | BIT(DBIAS) | BIT(DGATE) : 0;
    arrangement_set_views(&c.arrangement, &pointwise_family, one_in(s, 2) ? BIT(X) : BIT(Y),
                          (view)(i / 2 % VIEWS));
    add(s, c, one_in(s, 4));
  }
}

static void add_sizes(sampler *s, const design *d) {
  const shape shapes[] = {
      SHAPE(300, 768),      SHAPE(37, 1757),      SHAPE(40000, 8),       SHAPE(3, 70001),
      SHAPE(2, 35, 57, 57), SHAPE(24, 256, 7, 7), SHAPE(1, 4, 300, 300), SHAPE(8, 32, 32, 32),
      SHAPE(9000, 3, 2),    SHAPE(5, 1)};
  for (int i = 0; i < COUNT_OF(shapes); i++) {
    pointwise_case c = draw(s, d, shapes[i]);
    if (one_in(s, 4)) {
      mix(s, &c);
    }
    if (one_in(s, 4)) { /* as the two halves of one projection are */
      arrangement_set_views(&c.arrangement, &pointwise_family, EVERY_ORDER(BIT(X) | BIT(GATE)),
                            SPACED);
    }
    add(s, c, one_in(s, 2) && shape_count(&c.shape) <= QUICK_ELEMENTS);
  }
}

static void add_any_case(sampler *s) {
  const int rank = random_below(&s->random, TRIMTAB_MAX_RANK + 1);
  pointwise_case c = draw(s, designs, random_shape(&s->random, rank, 40000));
  for (int operand = BIAS; operand < OPERANDS; operand++) {
    c.broadcast[operand] = one_in(s, 4) ? 0 : (unsigned)random_below(&s->random, (int)BIT(rank));
  }
  c.is_short = one_in(s, 2);
  c.arrangement =
      arrangement_draw(s, &pointwise_family, EVERY_TENSOR & ~(BIT(SLOPE) | BIT(Y) | BIT(DY)));
  if (one_in(s, 3)) { /* a float64 case keeps the tensors that make it one */
    c.other_dtype = (trimtab_dtype)random_below(&s->random, DTYPES);
    c.others = (unsigned)random_bits(&s->random) & EVERY_TENSOR;
    c.others &= c.dtype == TRIMTAB_FLOAT64 ? ~(BIT(Y) | BIT(DY)) : EVERY_TENSOR;
  }
  add(s, c, one_in(s, 8));
}

void add_pointwise_cases(table *t) {
  sampler s = {.table = t, .random = 8};
  for (int i = 0; i < COUNT_OF(designs); i++) {
    add_activations(&s, &designs[i]);
    add_arrangements(&s, &designs[i]);
    add_sizes(&s, &designs[i]);
    if (i % 5 == 0) {
      add_kinks_and_infinities(&s, &designs[i]);
    }
  }
  for (int i = 0; i < 200; i++) {
    add_any_case(&s);
  }
  add_outputs_over_unshared_operands(&s);
  add_narrower_directions(&s);
  add_copies_and_products(&s);
}

/* It has no bool. */
const random_cases random_pointwise_cases = {
    .add = add_any_case, .operation_bytes = sizeof(trimtab_pointwise), .first_bool = 1};
