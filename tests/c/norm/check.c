/* Makes a case's data, and checks each pass on it. */
#include "norm/processes.h"

_Static_assert((int)GLOBAL_SUMS < (int)MAX_ARGUMENTS, "a call must hold every tensor");

typedef struct spread {
  double centre, reach;
} spread;

/* No centre is 0, so that a mean that is left out of a formula shows. */
static spread spread_of(const norm_case *c, norm_tensor tensor) {
  static const spread large_means[DTYPES] = {[TRIMTAB_FLOAT32] = {1000, 0.05},
                                             [TRIMTAB_FLOAT64] = {1e9, 0.05},
                                             [TRIMTAB_FLOAT16] = {1000, 4},
                                             [TRIMTAB_BFLOAT16] = {1000, 32}};
  const spread xs[DATA_KINDS] = {[ORDINARY] = {0.5, 2},       [LARGE_MEAN] = large_means[c->dtype],
                                 [CONSTANT] = {1234.567, 0},  [NEAR_8000] = {8000, 500},
                                 [ZERO_WEIGHTS] = {0.5, 2},   [KINKS] = {0.5, 2},
                                 [MASKED_INFINITY] = {0.5, 2}};
  const bool has_far_kinks = c->activation == TRIMTAB_RELU6 || c->activation == TRIMTAB_HARDSWISH;
  switch (tensor) {
  case X:
    return xs[c->data];
  case WEIGHT:
    return (spread){0.5, 1.5};
  case GATE:
    return (spread){0.5, 1.25};
  case SCALE:
    return (spread){0.125, 0.625};
  case BIAS:
  case SHIFT:
  case SKIP:
    return has_far_kinks ? (spread){1, 5} : (spread){0.125, 1};
  case RUNNING_VARIANCE:
    return (spread){1.5, 1};
  default:
    return (spread){0.125, 1};
  }
}

/* The step of a grid that makes sums and products exact in the compute type, or 0. */
static double grid_of(const norm_case *c, norm_tensor tensor) {
  const uint64_t terms =
      BIT(X) | BIT(RESIDUAL) | BIT(DDX) | BIT(DDBRANCH) | BIT(INPUT_BIAS) | BIT(DDINPUT_BIAS);
  const bool is_wide = c->dtype == TRIMTAB_FLOAT64;
  if (c->data == KINKS &&
      BIT(tensor) & (BIT(WEIGHT) | BIT(BIAS) | BIT(SCALE) | BIT(SHIFT) | BIT(SKIP))) {
    return tensor == WEIGHT ? 8 : 1;
  }
  if (!has_branch(c) && !(c->narrow && c->has_residual)) {
    return 0;
  }
  return BIT(tensor) & terms                  ? (is_wide ? 0x1p-30 : 0x1p-10)
         : tensor == GATE || tensor == DDGATE ? (is_wide ? 0x1p-14 : 0x1p-6)
                                              : 0;
}

static void snap(const array *a, double grid) {
  for (int64_t i = grid > 0 ? shape_count(&a->shape) : 0; i > 0; i--) {
    array_set(a, i - 1, rint(array_get(a, i - 1) / grid) * grid);
  }
}

static void make_inputs(norm_problem *p) {
  const norm_case *c = p->test;
  const uint64_t inputs = (norm_passes[FORWARD].inputs | norm_passes[BACKWARD].inputs |
                           norm_passes[DOUBLE_BACKWARD].inputs) &
                          ~(BIT(Y) | BIT(BRANCH));
  for (norm_tensor tensor = X; tensor < NORM_TENSORS; tensor++) {
    if (BIT(tensor) & inputs && (norm_case_has(c, tensor) || BIT(tensor) & STATISTICS)) {
      const spread values = spread_of(c, tensor);
      array *a = &p->inputs[tensor];
      *a = worker_array(p->worker, norm_case_dtype(c, tensor), norm_case_shape(c, tensor));
      array_randomise(a, &p->worker->random, values.centre, values.reach);
      snap(a, grid_of(c, tensor));
      view_constrain(c->views[tensor], a);
    }
  }
  for (norm_tensor tensor = GATE; tensor < BRANCH; tensor++) {
    const shape lined = norm_case_lined_up(c, tensor);
    p->place[block_operand(tensor)] =
        c->block & BIT(tensor) ? broadcast_map(p->worker, &c->shape, &lined) : NULL;
  }
  if (c->block & BIT(Y)) {
    p->inputs[Y] = worker_array(p->worker, norm_case_dtype(c, Y), c->shape);
  }
  for (int64_t cell = 0; c->data == ZERO_WEIGHTS && cell < p->geometry.cells; cell += 2) {
    array_set(&p->inputs[WEIGHT], cell, 0);
  }
}

static void put_outputs_over_inputs(call *pass, const norm_case *c) {
  static const struct {
    int choice;
    norm_tensor output, input;
  } pairs[] = {{1, Y, X},        {1, SUM, RESIDUAL}, {1, DX, DY},  {1, DDY, DDX}, {2, SUM, X},
               {2, Y, RESIDUAL}, {2, DX, X},         {2, DDY, DY}, {3, SUM, X},   {3, DX, DSUM},
               {3, DX, DDX},     {3, DDY, X},        {3, Y, SKIP}};
  for (int i = 0; i < COUNT_OF(pairs); i++) {
    argument *output = &pass->arguments[pairs[i].output];
    const argument *input = &pass->arguments[pairs[i].input];
    if (pairs[i].choice == c->in_place && output->expected && input->name &&
        output->values.dtype == input->values.dtype && view_is_writable(input->view) &&
        !(pairs[i].input == RESIDUAL && c->residual_broadcast)) {
      output->in_place = true;
      output->overwrites = (int)pairs[i].input;
    }
  }
}

/* Also makes room in the problem for what the pass's outputs should be. */
static call make_call(norm_problem *p, const norm_pass *pass) {
  const norm_case *c = p->test;
  const uint64_t present = norm_case_arguments(c, (int)(pass - norm_passes));
  const uint64_t outputs = pass->outputs & ~(c->running == INFERENCE ? RUNNING : 0);
  call made = {pass->name, pass->invoke, &p->norm, dtype_computed_in(c->dtype), {{0}}};
  for (norm_tensor tensor = X; tensor < NORM_TENSORS; tensor++) {
    const shape s = norm_case_shape(c, tensor);
    const bool unused = tensor == SUM ? !has_sum(c)
                                      : (tensor == DRESIDUAL || tensor >= PLAIN_TENSORS) &&
                                            !(BIT(tensor) & present);
    p->expected[tensor] = BIT(tensor) & outputs && !unused
                              ? worker_take(p->worker, (size_t)shape_count(&s) * sizeof(sized))
                              : NULL;
    if (BIT(tensor) & present) {
      void *data = BIT(tensor) & pass->inputs ? p->inputs[tensor].data : NULL;
      const trimtab_dtype dtype = data ? p->inputs[tensor].dtype : norm_case_dtype(c, tensor);
      made.arguments[tensor] =
          (argument){.name = norm_tensor_name(tensor),
                     .values = {data, dtype, s},
                     .expected = p->expected[tensor],
                     .view = c->views[tensor],
                     .channels_last = c->channels_last && BIT(tensor) & ALONG_X};
    }
  }
  if (pass != &norm_passes[FORWARD] && has_sum(c) && !view_is_writable(c->views[X])) {
    made.arguments[X].view = TIDY; /* the sum does not repeat as x does */
  }
  put_outputs_over_inputs(&made, c);
  return made;
}

static outcome leaving_out(outcome o, uint64_t tensors) {
  for (norm_tensor tensor = X; tensor < NORM_TENSORS; tensor++) {
    o.outputs[tensor].data = BIT(tensor) & tensors ? NULL : o.outputs[tensor].data;
  }
  return o;
}

/* A stride of 0 is a way to broadcast, and so may choose another route. */
static bool block_repeats(const norm_case *c) {
  bool repeats = false;
  for (norm_tensor tensor = GATE; tensor < NORM_TENSORS; tensor++) {
    repeats |= norm_case_has(c, tensor) && !view_is_writable(c->views[tensor]);
  }
  return repeats;
}

static bool block_varies_among_rows(const norm_case *c) {
  const uint64_t rows = BIT((c->axis + c->shape.rank) % c->shape.rank) - 1;
  bool varies = false;
  for (norm_tensor tensor = GATE; tensor < SKIP; tensor++) {
    varies |= c->block & BIT(tensor) && rows & ~c->broadcast[block_operand(tensor)];
  }
  return varies;
}

/* Runs the last rows without the others: all but one of a small tensor, one of a large one. */
static void check_fewer_rows(const norm_problem *p, const call *whole, const outcome *original) {
  const norm_case *c = p->test;
  const int64_t rows = c->shape.extents[0], kept = p->geometry.elements < 300000 ? rows - 1 : 1;
  if (rows < 2 || c->axis == 0 || c->axis == -c->shape.rank || c->residual_broadcast ||
      p->geometry.elements == 0 || c->only_axis || block_varies_among_rows(c)) {
    return;
  }
  call part = *whole;
  text name = {""};
  text_add(&name, "%s, on the last %lld rows,", whole->name, (long long)kept);
  part.name = name.characters;
  const uint64_t shared = PARAMETERS | BLOCK_BROADCASTS | EVERY_ORDER(BIT(SLOPE));
  const outcome of_rows = leaving_out(*original, shared);
  if (!c->block) {
    part.arguments[DWEIGHT].name = part.arguments[DBIAS].name = NULL;
  }
  for (norm_tensor tensor = X; tensor < NORM_TENSORS; tensor++) {
    array *values = &part.arguments[tensor].values;
    if (part.arguments[tensor].name && !(BIT(tensor) & shared)) {
      const size_t skipped = array_bytes(values) / (size_t)rows * (size_t)(rows - kept);
      values->data = values->data ? (char *)values->data + skipped : NULL;
      values->shape.extents[0] = values->shape.extents[0] / rows * kept;
    }
  }
  call_check_same_bits(p->worker, &part, &of_rows);
}

/* The order of x's axes in memory may decide the order of a sum. A broadcast dresidual is a
 * reduction of dx, and so follows dx's strides, as may any sum that a block leaves to a further
 * job. Nothing else about strides may matter. */
static void check_tidy_twin(const norm_problem *p, call untidy, const outcome *original) {
  const norm_case *c = p->test;
  const argument *dx = &untidy.arguments[DX];
  uint64_t loose = (BLOCK_GRADIENTS & ~FULL_TENSORS) |
                   (c->only_axis || c->block & (BIT(SCALE) | BIT(SHIFT)) ? PARAMETERS : 0);
  if (c->residual_broadcast && untidy.arguments[dx->in_place ? dx->overwrites : DX].view != TIDY) {
    loose |= BIT(DRESIDUAL);
  }
  const outcome firm = leaving_out(*original, loose);
  if (c->views[X] <= STEPPED && !block_repeats(c)) {
    call_check_tidy_twin(p->worker, &untidy, &firm);
  }
}

void norm_case_check(worker *w, const void *description) {
  const norm_case *c = description;
  norm_problem p = {.worker = w,
                    .test = c,
                    .norm = norm_case_description(c),
                    .geometry = norm_case_geometry(c),
                    .tolerance = ROUNDINGS_ALLOWED * dtype_roundoff(dtype_computed_in(c->dtype))};
  make_inputs(&p);
  p.inputs[SUM] = has_sum(c) ? worker_array(w, norm_case_sum_dtype(c), c->shape) : p.inputs[X];
  const size_t arena_mark = w->arena_used;
  for (const norm_pass *pass = norm_passes; pass < norm_passes + PASSES; pass++) {
    call made = make_call(&p, pass);
    const shared_pass shared = {p.norm, (trimtab_pass)(pass - norm_passes), c->processes};
    if (c->processes) {
      made.invoke = run_in_processes;
      made.operation = &shared;
    }
    pass->reference(&p);
    const outcome result = call_check(w, &made);
    check_tidy_twin(&p, made, &result);
    if (has_rows(c)) {
      check_fewer_rows(&p, &made, &result);
    }
    w->arena_used = arena_mark;
  }
}
