/* What follows from a case's fields: its name, and the shape and type of each tensor. */
#include "norm/case.h"

#include "harness/arrangement.h"
#include "harness/curves.h"

static const char *const names[NORM_TENSORS] = {
    "x",           "residual",     "weight",   "bias",    "running_mean", "running_variance",
    "y",           "sum",          "mean",     "rstd",    "variance",     "deviation",
    "dy",          "dsum",         "dx",       "dweight", "dbias",        "dresidual",
    "ddx",         "ddweight",     "ddbias",   "ddy",     "gate",         "input_bias",
    "scale",       "shift",        "skip",     "slope",   "branch",       "dgate",
    "dinput_bias", "dscale",       "dshift",   "dskip",   "dslope",       "dbranch",
    "ddgate",      "ddinput_bias", "ddscale",  "ddshift", "ddskip",       "ddslope",
    "ddbranch",    "extra_dy",     "first_dx", "ddsum"};

const char *norm_tensor_name(norm_tensor tensor) { return names[tensor]; }

static void name_options(text *name, const norm_case *c) {
  static const char *const modes[MODES] = {"", " update", " update-biased", " inference"};
  static const char *const forms[VECTOR_FORMS] = {"", " flat", " unit-axes"};
  static const char *const types[VECTOR_TYPINGS] = {"", " wide-parameters", " mixed-types"};
  static const char *const data[DATA_KINDS] = {
      "", " large-mean", " constant", " near-8000", " zero-weights", " kinks", " masked-infinity"};
  static const char *const in_place[IN_PLACE_CHOICES] = {"", " in-place-1", " in-place-2",
                                                         " in-place-3"};
  text_add(name, "%s%s%s%s%s%s", modes[c->running], forms[c->vector_form], types[c->vector_types],
           data[c->data], in_place[c->in_place], c->unusual_numbers ? " unusual-numbers" : "");
  if (c->processes) {
    text_add(name, " processes=%d", c->processes);
  }
  if (c->has_residual) {
    const shape residual = norm_case_shape(c, RESIDUAL);
    text_add(name, " residual=");
    text_add_shape(name, &residual);
  }
  uint64_t present = 0;
  for (norm_tensor tensor = X; tensor < NORM_TENSORS; tensor++) {
    present |= norm_case_has(c, tensor) ? BIT(tensor) : 0;
  }
  text_add_tensors(name, names, "absent", c->absent);
  text_add_views(name, names, c->views, present);
}

static void name_block(text *name, const norm_case *c) {
  for (norm_tensor tensor = X; tensor < NORM_TENSORS; tensor++) {
    if (c->block & BIT(tensor)) {
      const shape own = norm_case_shape(c, tensor);
      text_add(name, " %s%s", names[tensor], BIT(tensor) & FULL_TENSORS ? "" : "=");
      if (!(BIT(tensor) & FULL_TENSORS)) {
        text_add_shape(name, &own);
      }
    }
  }
  text_add_tensors(name, names, dtype_name(c->narrow_dtype), c->narrow);
}

text norm_case_name(const norm_case *c) {
  static const char *const kinds[KINDS] = {"layer", "rms", "group", "instance", "batch"};
  text name = {""};
  const bool is_block = c->block || c->narrow || c->only_axis || c->activation > TRIMTAB_GELU_TANH;
  text_add(&name, "%s%s ", is_block ? "fused " : "", kinds[c->kind]);
  text_add_shape(&name, &c->shape);
  if (has_rows(c)) {
    text_add(&name, " %saxis=%d", c->only_axis ? "only-" : "", c->axis);
  } else if (c->kind == TRIMTAB_GROUP_NORM) {
    text_add(&name, " groups=%lld", (long long)c->groups);
  }
  text_add(&name, " %s %s %s", c->channels_last ? "last" : "first", dtype_name(c->dtype),
           activation_name(c->activation));
  name_block(&name, c);
  name_options(&name, c);
  return name;
}

trimtab_norm norm_case_description(const norm_case *c) {
  trimtab_norm norm = TRIMTAB_NORM_INIT;
  norm.kind = c->kind;
  norm.axis = has_rows(c) ? c->axis : norm.axis;
  norm.groups = c->kind == TRIMTAB_GROUP_NORM ? c->groups : norm.groups;
  norm.activation = c->activation;
  norm.only_axis = c->only_axis;
  norm.use_running_statistics = c->running == INFERENCE;
  norm.biased_running_variance = c->running == UPDATE_BIASED;
  if (c->unusual_numbers) {
    norm.epsilon = 0.25;
    norm.momentum = 0.75;
    norm.negative_slope = -1.5;
  }
  return norm;
}

static int first_cell_axis(const norm_case *c) {
  return !has_rows(c) ? 1 : c->axis < 0 ? c->axis + c->shape.rank : c->axis;
}

static int end_cell_axis(const norm_case *c) {
  return has_rows(c) && !c->only_axis ? c->shape.rank : first_cell_axis(c) + 1;
}

static int64_t groups_of(const norm_case *c) {
  return has_rows(c) ? 1 : c->kind == TRIMTAB_GROUP_NORM ? c->groups : c->shape.extents[1];
}

norm_geometry norm_case_geometry(const norm_case *c) {
  const bool spans_outer = c->kind == TRIMTAB_BATCH_NORM;
  const int64_t groups = groups_of(c);
  norm_geometry g = {.elements = shape_count(&c->shape),
                     .outer = shape_product(&c->shape, 0, first_cell_axis(c)),
                     .cells = shape_product(&c->shape, first_cell_axis(c), end_cell_axis(c)),
                     .inner = shape_product(&c->shape, end_cell_axis(c), c->shape.rank)};
  g.units = spans_outer ? groups : g.outer * groups;
  g.unit_cells = groups ? g.cells / groups : 0;
  g.unit_elements = g.unit_cells * g.inner * (spans_outer ? g.outer : 1);
  if (c->only_axis) {
    g.by_position = true, g.units = g.outer * g.inner, g.unit_elements = g.cells;
  }
  return g;
}

bool norm_case_has(const norm_case *c, norm_tensor tensor) {
  const uint64_t of_branch = EVERY_ORDER(BIT(BRANCH)) | BIT(FIRST_DX) | BIT(DDSUM);
  uint64_t missing = c->absent | (has_branch(c) ? 0 : of_branch);
  missing |= EVERY_ORDER(BLOCK_VALUES & ~BIT(BRANCH) & ~c->block) | (BIT(EXTRA_DY) & ~c->block);
  missing |= (c->has_residual ? 0 : RESIDUALS) | (has_sum(c) ? 0 : BIT(SUM) | BIT(DSUM));
  missing &= ~missing & (BIT(DGATE) | BIT(DDGATE)) ? ~BIT(BRANCH) : EVERY_TENSOR;
  missing &=
      ~missing & (BIT(DGATE) | BIT(DINPUT_BIAS) | BIT(DBRANCH)) ? ~BIT(FIRST_DX) : EVERY_TENSOR;
  missing |= c->running == NO_RUNNING ? RUNNING : 0;
  return !(missing & BIT(tensor));
}

static shape axes_of(const shape *s, int first_axis, int end_axis) {
  shape part = {0};
  for (int axis = first_axis; axis < end_axis; axis++) {
    part.extents[part.rank++] = s->extents[axis];
  }
  return part;
}

static shape broadcast_shape(const norm_case *c, uint64_t axes) {
  return shape_broadcast(&c->shape, axes, c->residual_is_short);
}

shape norm_case_shape(const norm_case *c, norm_tensor tensor) {
  if (BIT(tensor) & FULL_TENSORS) {
    return c->shape;
  }
  if (BIT(tensor) & RESIDUALS) {
    return broadcast_shape(c, c->residual_broadcast);
  }
  if (BIT(tensor) & BLOCK_BROADCASTS) {
    return broadcast_shape(c, c->broadcast[block_operand(tensor)]);
  }
  if (BIT(tensor) & EVERY_ORDER(BIT(SLOPE)) && c->single_slope) {
    return SHAPE(1);
  }
  shape vector = axes_of(&c->shape, first_cell_axis(c), end_cell_axis(c));
  if (BIT(tensor) & STATISTICS && c->kind != TRIMTAB_BATCH_NORM) {
    vector = has_rows(c) ? axes_of(&c->shape, 0, first_cell_axis(c))
                         : SHAPE(c->shape.extents[0], groups_of(c));
    for (int axis = end_cell_axis(c); c->only_axis && axis < c->shape.rank; axis++) {
      vector.extents[vector.rank++] = c->shape.extents[axis];
    }
  }
  if (c->vector_form == FLAT) {
    return SHAPE(shape_count(&vector));
  }
  while (c->vector_form == WITH_UNIT_AXES && vector.rank < c->shape.rank) {
    vector.extents[vector.rank++] = 1;
  }
  return vector;
}

shape norm_case_lined_up(const norm_case *c, norm_tensor tensor) {
  const uint64_t cells = c->single_slope ? 0 : BIT(end_cell_axis(c)) - BIT(first_cell_axis(c));
  return BIT(tensor) & ALONG_X ? norm_case_shape(c, tensor) : broadcast_shape(c, ~cells);
}

trimtab_dtype norm_case_sum_dtype(const norm_case *c) {
  const bool widens = c->has_residual && !(c->narrow & BIT(RESIDUAL));
  return norm_case_dtype(c, norm_case_has(c, SUM) ? SUM : widens ? RESIDUAL : X);
}

trimtab_dtype norm_case_dtype(const norm_case *c, norm_tensor tensor) {
  if (c->narrow & BIT(tensor == BRANCH ? X : tensor)) {
    return c->narrow_dtype;
  }
  if (tensor == MEAN || tensor == RSTD) {
    return dtype_computed_in(c->dtype);
  }
  if (BIT(tensor) & (FULL_TENSORS | RESIDUALS)) {
    return c->dtype;
  }
  if (c->vector_types == ALL_DIFFERENT) {
    return (trimtab_dtype)((c->dtype + tensor) % DTYPES);
  }
  const bool wide = c->vector_types == AS_COMPUTED || BIT(tensor) & STATISTICS;
  return wide ? dtype_computed_in(c->dtype) : c->dtype;
}

void norm_case_set_views(norm_case *c, uint64_t tensors, view v) {
  const uint64_t written = EVERY_OUTPUT | RUNNING | BIT(BRANCH); /* whose data is not its own */
  for (norm_tensor tensor = X; tensor < NORM_TENSORS; tensor++) {
    if (BIT(tensor) & tensors && (view_is_writable(v) || !(BIT(tensor) & written))) {
      c->views[tensor] = v;
    }
  }
}

static void add_row(table *t, norm_case c, bool quick) {
  const table_row row = {
      norm_case_name(&c), shape_count(&c.shape), quick, norm_case_check, &c, false};
  table_add(t, row, sizeof c);
}

void add_norm_case(table *t, norm_case c, bool quick) {
  c.block |= c.activation == TRIMTAB_PRELU ? BIT(SLOPE) : 0;
  if (c.running == UPDATE && norm_case_geometry(&c).unit_elements == 1) {
    c.running = UPDATE_BIASED; /* one value has no unbiased variance */
  }
  add_row(t, c, quick);
  if (c.kind == TRIMTAB_BATCH_NORM && c.running != INFERENCE) {
    static const int processes[] = {1, 2, 3, 4, 2, 3, 5, 2, 3, 6, 139};
    uint64_t random = (uint64_t)t->count;
    c.processes = RANDOM_ITEM(&random, processes);
    c.absent |= c.residual_broadcast & BIT(0) ? BIT(DRESIDUAL) : 0; /* each would have its own */
    add_row(t, c, quick);
  }
}
