/* What follows from a case's fields: its name and its shapes. */
#include "binary/case.h"

/* In the cases where x lies inside y, y has more axes that are not 1 than x has in all. */
static int inner_operand(const binary_case *c) {
  int spread = 0;
  for (int axis = 0; axis < c->shapes[Y].rank; axis++) {
    spread += c->shapes[Y].extents[axis] != 1;
  }
  return spread > c->shapes[X].rank ? X : Y;
}

shape binary_case_lined_up(const binary_case *c, int operand) {
  const shape *own = &c->shapes[operand];
  if (operand != inner_operand(c) || !c->use_axis) {
    return *own;
  }
  const int rank = c->shapes[!operand].rank;
  shape lined = {.rank = c->axis == -1 ? own->rank : rank - c->axis};
  for (int axis = 0; axis < lined.rank; axis++) {
    lined.extents[axis] = axis < own->rank ? own->extents[axis] : 1;
  }
  return lined;
}

shape binary_case_result(const binary_case *c) {
  const shape x = binary_case_lined_up(c, X), y = binary_case_lined_up(c, Y);
  const shape *shorter = x.rank < y.rank ? &x : &y;
  shape result = x.rank < y.rank ? y : x;
  for (int axis = 0; axis < shorter->rank; axis++) {
    int64_t *extent = &result.extents[result.rank - shorter->rank + axis];
    *extent = *extent == 1 ? shorter->extents[axis] : *extent;
  }
  return result;
}

static text name_of(const binary_case *c) {
  static const char *const kinds[BINARY_KINDS] = {"add",     "sub",     "mul",          "div",
                                                  "maximum", "minimum", "div-truncate", "div-floor",
                                                  "less",    "equal"};
  text name = {""};
  text_add(&name, "binary %s %s", kinds[c->kind], dtype_name(c->dtype));
  for (int operand = X; operand < OPERANDS; operand++) {
    text_add(&name, operand == X ? " " : " by ");
    if (c->number & BIT(operand)) {
      text_add(&name, "%s-number", dtype_name(c->number_dtype));
    } else {
      text_add_shape(&name, &c->shapes[operand]);
    }
  }
  if (c->use_axis) {
    text_add(&name, " axis=%d", c->axis);
  }
  text_add(&name, "%s", flavour_name(c->data));
  text_add_arrangement(&name, &binary_family, &c->arrangement);
  return name;
}

void add_binary_case(table *t, binary_case c, bool quick) {
  const shape result = binary_case_result(&c);
  c.arrangement.absent |= c.number << DX | c.number << DDX;
  table_add(t, (table_row){name_of(&c), shape_count(&result), quick, binary_case_check, &c, false},
            sizeof c);
}
