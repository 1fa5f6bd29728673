/* The cases of broadcast arithmetic. */
#include "binary/case.h"
#include "harness/patterns.h"

enum {
  SLOPED_KINDS = TRIMTAB_MINIMUM + 1, /* whose gradients are not 0 */
  EVERY_TENSOR = BIT(BINARY_TENSORS) - 1,
  OPTIONAL = EVERY_TENSOR & ~(BIT(Z) | BIT(DZ))
};

static void add(sampler *s, binary_case c, int chances) {
  add_binary_case(s->table, c, one_in(s, chances));
}

static shape without_leading_ones(shape s) {
  shape shorter = {0};
  for (int axis = 0; axis < s.rank; axis++) {
    if (shorter.rank > 0 || s.extents[axis] != 1) {
      shorter.extents[shorter.rank++] = s.extents[axis];
    }
  }
  return shorter;
}

/* A case with gradients, in which either operand is broadcast along the pattern's axes. */
static binary_case draw(sampler *s, pattern p) {
  binary_case c = {.shapes = {p.shape, p.shape}, .axis = -1};
  c.kind = (trimtab_binary_kind)random_below(&s->random, SLOPED_KINDS);
  c.dtype = (trimtab_dtype)random_below(&s->random, DTYPES);
  shape *smaller = &c.shapes[one_in(s, 3) ? X : Y];
  *smaller = one_in(s, 2) ? pattern_kept(&p) : without_leading_ones(pattern_kept(&p));
  return c;
}

/* `form` counts through every kind in every dtype. */
enum { FORMS = BINARY_KINDS * ARITHMETIC_DTYPES };

static binary_case draw_in_form(sampler *s, pattern p, int form) {
  binary_case c = draw(s, p);
  c.kind = (trimtab_binary_kind)(form % BINARY_KINDS);
  c.dtype = (trimtab_dtype)(form / BINARY_KINDS);
  return c;
}

static binary_case draw_in_any_form(sampler *s, pattern p) {
  return one_in(s, 2) ? draw(s, p) : draw_in_form(s, p, random_below(&s->random, FORMS));
}

static void add_kernels(sampler *s, int form) {
  for (int i = 0; i < KERNEL_PATTERNS; i++) {
    binary_case c = draw_in_form(s, kernel_pattern(i), form);
    add_binary_case(s->table, c,
                    i < FIRST_DEEP || (has_gradients(&c) && (int)c.kind < SLOPED_KINDS));
    for (c.data = TIES; c.data <= SPECIALS; c.data++) {
      add(s, c, 40);
    }
  }
  binary_case same = draw_in_form(s, (pattern){SHAPE(1001), 0}, form);
  for (same.data = PLAIN; same.data <= SPECIALS; same.data++) {
    add(s, same, 12);
  }
  for (same.data = HUGE_VALUES;
       same.kind == TRIMTAB_DIV && has_gradients(&same) && same.data <= TINY_VALUES; same.data++) {
    add(s, same, 4);
  }
}

static void add_numbers(sampler *s, int form) {
  for (int i = 0; i < OPERANDS * ARITHMETIC_DTYPES; i++) {
    const int operand = i % OPERANDS;
    const shape shapes[] = {SHAPE(77), SHAPE(3, 5, 16), {0}};
    binary_case c = draw_in_form(s, (pattern){{0}, 0}, form);
    c.number = BIT(operand);
    c.number_dtype = (trimtab_dtype)(i / OPERANDS);
    /* Of two operands of rank 0 in the CPU's memory, a comparison takes y as the number. */
    c.shapes[!operand] =
        shapes[random_below(&s->random, operand == X && is_comparison(c.kind) ? 2 : 3)];
    c.data = (flavour)random_below(&s->random, SPECIALS + 1);
    /* Past 2^24 a floored quotient is not exact, and past 2^31 a number is not an int32. */
    c.data = dtype_is_float(c.number_dtype) || c.dtype == TRIMTAB_INT64 || c.dtype == c.number_dtype
                 ? c.data
                 : TIES;
    c.arrangement = one_in(s, 2) ? arrangement_draw(s, &binary_family, OPTIONAL) : c.arrangement;
    if (dtype_is_float(c.dtype) || !dtype_is_float(c.number_dtype)) {
      add(s, c, 30);
    }
  }
}

/* Broadcasts the larger operand too, along some of the axes that the other one has. */
static void broadcast_both(sampler *s, binary_case *c, const pattern *p) {
  const unsigned others = (unsigned)random_bits(&s->random) & ~p->axes;
  c->shapes[X] = without_leading_ones(pattern_kept(&(pattern){p->shape, others}));
  c->shapes[Y] = pattern_kept(p);
}

static void add_absences(sampler *s) {
  enum { SUBSETS = BIT(Z) };
  for (int i = 0; i < SUBSETS * SLOPED_KINDS * 2; i++) {
    const pattern p = draw_small_pattern(s);
    binary_case c = draw(s, p);
    c.kind = (trimtab_binary_kind)(i / SUBSETS % SLOPED_KINDS);
    c.arrangement.absent = (unsigned)i % SUBSETS | (one_in(s, 3) ? BIT(DDZ) : 0);
    if (i >= SUBSETS * SLOPED_KINDS) {
      broadcast_both(s, &c, &p);
    }
    add(s, c, 40);
  }
}

static void add_views(sampler *s) {
  static const unsigned sets[] = {
      BIT(X),      BIT(Y), BIT(DZ), BIT(DDX) | BIT(DDY), BIT(DX) | BIT(DY), BIT(Z) | BIT(DDZ),
      EVERY_TENSOR};
  for (view v = TIDY; v < VIEWS; v++) {
    for (int i = 0; i < 6 * COUNT_OF(sets); i++) {
      const pattern p = i % 6 < KERNEL_PATTERNS ? kernel_pattern(i % 6) : draw_small_pattern(s);
      binary_case c = draw_in_any_form(s, p);
      arrangement_set_views(&c.arrangement, &binary_family, sets[i / 6], v);
      c.arrangement.in_place = v == TIDY || one_in(s, 4) ? 1 + i % 5 : 0;
      add(s, c, 25);
    }
  }
}

static void add_chosen_shapes(sampler *s) {
  const struct {
    shape x, y;
    bool use_axis;
    int axis;
  } pairs[] = {{SHAPE(3, 1, 2), SHAPE(3, 4, 2), false, -1},
               {SHAPE(1), SHAPE(17, 1), false, -1},
               {SHAPE(37, 1), SHAPE(41), false, -1},
               {SHAPE(300), SHAPE(200, 1), false, -1},
               {SHAPE(4, 1, 33, 1), SHAPE(5, 1, 16), false, -1},
               {SHAPE(2, 1, 2, 1, 2, 1, 2, 1), SHAPE(3, 1, 3, 1, 3, 1, 3), false, -1},
               {SHAPE(0, 1), SHAPE(1, 5), false, -1},
               {SHAPE(2, 3, 4, 5), SHAPE(3, 4), true, 1},
               {SHAPE(2, 3, 4, 5), SHAPE(5, 1), true, 3},
               {SHAPE(2, 3, 4, 5), SHAPE(4, 1), true, -1},
               {SHAPE(2, 3, 4, 5), SHAPE(1), true, -1},
               {SHAPE(2, 3, 4, 5), SHAPE(2), true, 0},
               {SHAPE(2, 3, 4, 5), SHAPE(4, 5, 1, 1, 1), true, 2},
               {SHAPE(2, 1, 4, 5), SHAPE(3, 1, 5), true, 1},
               {SHAPE(5), SHAPE(2, 3, 4, 5), true, -1},
               {SHAPE(3, 4), SHAPE(2, 3, 4, 5), true, 1},
               {SHAPE(3, 4), SHAPE(2, 3, 4, 1), true, 1},
               {SHAPE(2, 1), SHAPE(2, 3, 4, 5), true, 0},
               {SHAPE(2, 3), {0}, true, -1}};
  for (int i = 0; i < 6 * COUNT_OF(pairs); i++) {
    binary_case c = draw_in_any_form(s, (pattern){{0}, 0});
    c.shapes[X] = pairs[i / 6].x;
    c.shapes[Y] = pairs[i / 6].y;
    c.use_axis = pairs[i / 6].use_axis;
    c.axis = pairs[i / 6].axis;
    c.arrangement = i % 2 ? arrangement_draw(s, &binary_family, OPTIONAL) : c.arrangement;
    add_binary_case(s->table, c, i % 6 == 0);
  }
  for (int i = 0; i < 6 * EMPTY_PATTERNS; i++) {
    add(s, draw_in_any_form(s, empty_pattern(i / 6)), 6);
  }
}

/* y becomes a run of the axes that it would have had. */
static void use_axis(sampler *s, binary_case *c, const pattern *p) {
  const shape kept = pattern_kept(p);
  c->use_axis = true;
  c->axis = random_below(&s->random, kept.rank);
  c->shapes[X] = p->shape;
  c->shapes[Y].rank = 1 + random_below(&s->random, kept.rank - c->axis);
  for (int axis = 0; axis < c->shapes[Y].rank; axis++) {
    c->shapes[Y].extents[axis] = kept.extents[c->axis + axis];
  }
}

static void add_random_case(sampler *s, int rank) {
  const pattern p = draw_random_pattern(s, rank);
  binary_case c = draw_in_any_form(s, p);
  if (one_in(s, 3)) {
    broadcast_both(s, &c, &p);
  } else if (rank > 0 && one_in(s, 4)) {
    use_axis(s, &c, &p);
  }
  c.data = one_in(s, 4) ? TIES : PLAIN;
  c.arrangement = arrangement_draw(s, &binary_family, OPTIONAL);
  add(s, c, 30);
}

static void add_sized_case(sampler *s, const pattern *p, bool quick) {
  binary_case c =
      one_in(s, 3) && shape_count(&p->shape) < 500000 ? draw_in_any_form(s, *p) : draw(s, *p);
  if (one_in(s, 6)) {
    arrangement_set_views(&c.arrangement, &binary_family, EVERY_TENSOR, SHIFTED);
  } else if (one_in(s, 5)) {
    c.arrangement.views[DZ] = UNIFORM; /* the gradient of a sum or a mean */
  }
  c.arrangement.in_place = one_in(s, 6);
  add_binary_case(s->table, c, quick && one_in(s, 2));
}

void add_binary_cases(table *t) {
  sampler s = {.table = t, .random = 3};
  for (int form = 0; form < FORMS; form++) {
    add_kernels(&s, form);
    add_numbers(&s, form);
  }
  add_absences(&s);
  add_views(&s);
  add_chosen_shapes(&s);
  for (int i = 0; i < 900; i++) {
    add_random_case(&s, i % (TRIMTAB_MAX_RANK + 1));
  }
  add_size_patterns(&s, add_sized_case);
}

static void add_any_case(sampler *s) {
  add_random_case(s, random_below(&s->random, TRIMTAB_MAX_RANK + 1));
}

const random_cases random_binary_cases = {.add = add_any_case,
                                          .operation_bytes = sizeof(trimtab_binary),
                                          .first_bool = offsetof(trimtab_binary, use_axis),
                                          .last_bool = offsetof(trimtab_binary, use_axis)};
