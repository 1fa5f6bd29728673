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
  const spread xs[DATA_KINDS] = {[ORDINARY] = {0.5, 2},
                                 [LARGE_MEAN] = large_means[c->dtype],
                                 [CONSTANT] = {1234.567, 0},
                                 [NEAR_8000] = {8000, 500},
                                 [ZERO_WEIGHTS] = {0.5, 2}};
  switch (tensor) {
  case X:
    return xs[c->data];
  case WEIGHT:
    return (spread){0.5, 1.5};
  case RUNNING_VARIANCE:
    return (spread){1.5, 1};
  default:
    return (spread){0.125, 1};
  }
}

static void make_inputs(norm_problem *p) {
  const norm_case *c = p->test;
  const unsigned inputs = norm_passes[FORWARD].inputs | norm_passes[BACKWARD].inputs |
                          norm_passes[DOUBLE_BACKWARD].inputs;
  for (norm_tensor tensor = X; tensor < NORM_TENSORS; tensor++) {
    if (BIT(tensor) & inputs && (norm_case_has(c, tensor) || BIT(tensor) & STATISTICS)) {
      const spread values = spread_of(c, tensor);
      array *a = &p->inputs[tensor];
      *a = worker_array(p->worker, norm_case_dtype(c, tensor), norm_case_shape(c, tensor));
      array_randomise(a, &p->worker->random, values.centre, values.reach);
      view_constrain(c->views[tensor], a);
    }
  }
  for (int64_t cell = 0; c->data == ZERO_WEIGHTS && cell < p->geometry.cells; cell += 2) {
    array_set(&p->inputs[WEIGHT], cell, 0);
  }
}

static void put_outputs_over_inputs(call *pass, const norm_case *c) {
  static const struct {
    int choice;
    norm_tensor output, input;
  } pairs[] = {{1, Y, X},   {1, SUM, RESIDUAL}, {1, DX, DY},  {1, DDY, DDX},
               {2, SUM, X}, {2, Y, RESIDUAL},   {2, DX, X},   {2, DDY, DY},
               {3, SUM, X}, {3, DX, DSUM},      {3, DX, DDX}, {3, DDY, X}};
  for (int i = 0; i < COUNT_OF(pairs); i++) {
    argument *output = &pass->arguments[pairs[i].output];
    const argument *input = &pass->arguments[pairs[i].input];
    if (pairs[i].choice == c->in_place && output->name && input->name &&
        view_is_writable(input->view) && !(pairs[i].input == RESIDUAL && c->residual_broadcast)) {
      output->in_place = true;
      output->overwrites = (int)pairs[i].input;
    }
  }
}

/* Also makes room in the problem for what the pass's outputs should be. */
static call make_call(norm_problem *p, const norm_pass *pass) {
  const norm_case *c = p->test;
  const unsigned required = pass->required & ~(c->kind == TRIMTAB_RMS_NORM ? BIT(MEAN) : 0);
  const unsigned outputs = pass->outputs & ~(c->running == INFERENCE ? RUNNING : 0);
  call made = {pass->name, pass->invoke, &p->norm, dtype_computed_in(c->dtype), {{0}}};
  for (norm_tensor tensor = X; tensor < NORM_TENSORS; tensor++) {
    const shape s = norm_case_shape(c, tensor);
    const bool unused = !c->has_residual && (tensor == SUM || tensor == DRESIDUAL);
    p->expected[tensor] = BIT(tensor) & outputs && !unused
                              ? worker_take(p->worker, (size_t)shape_count(&s) * sizeof(sized))
                              : NULL;
    if (BIT(tensor) & (pass->inputs | outputs) &&
        (norm_case_has(c, tensor) || BIT(tensor) & required)) {
      void *data = BIT(tensor) & pass->inputs ? p->inputs[tensor].data : NULL;
      const bool like_x = BIT(tensor) & (FULL_INPUTS | FULL_OUTPUTS | RESIDUALS);
      made.arguments[tensor] = (argument){.name = norm_tensor_name(tensor),
                                          .values = {data, norm_case_dtype(c, tensor), s},
                                          .expected = p->expected[tensor],
                                          .view = c->views[tensor],
                                          .channels_last = c->channels_last && like_x};
    }
  }
  if (pass != &norm_passes[FORWARD] && c->has_residual && !view_is_writable(c->views[X])) {
    made.arguments[X].view = TIDY; /* the sum does not repeat as x does */
  }
  put_outputs_over_inputs(&made, c);
  return made;
}

/* Runs the last rows without the others: all but one of a small tensor, one of a large one. */
static void check_fewer_rows(const norm_problem *p, const call *whole, const outcome *original) {
  const norm_case *c = p->test;
  const int64_t rows = c->shape.extents[0], kept = p->geometry.elements < 300000 ? rows - 1 : 1;
  if (rows < 2 || c->axis == 0 || c->axis == -c->shape.rank || c->residual_broadcast ||
      p->geometry.elements == 0) {
    return;
  }
  call part = *whole;
  text name = {""};
  text_add(&name, "%s, on the last %lld rows,", whole->name, (long long)kept);
  part.name = name.characters;
  part.arguments[DWEIGHT].name = part.arguments[DBIAS].name = NULL;
  for (norm_tensor tensor = X; tensor < NORM_TENSORS; tensor++) {
    array *values = &part.arguments[tensor].values;
    if (part.arguments[tensor].name && !(BIT(tensor) & PARAMETERS)) {
      const size_t skipped = array_bytes(values) / (size_t)rows * (size_t)(rows - kept);
      values->data = values->data ? (char *)values->data + skipped : NULL;
      values->shape.extents[0] = values->shape.extents[0] / rows * kept;
    }
  }
  call_check_same_bits(p->worker, &part, original);
}

/* The order of x's axes in memory may decide the order of a sum. A broadcast dresidual is a
 * reduction of dx, and so follows dx's strides. Nothing else about strides may matter. */
static void check_tidy_twin(const norm_problem *p, call untidy, const outcome *original) {
  const norm_case *c = p->test;
  const argument *dx = &untidy.arguments[DX];
  if (c->residual_broadcast && untidy.arguments[dx->in_place ? dx->overwrites : DX].view != TIDY) {
    untidy.arguments[DRESIDUAL].name = NULL;
  }
  if (c->views[X] <= STEPPED) {
    call_check_tidy_twin(p->worker, &untidy, original);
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
  p.inputs[SUM] = c->has_residual ? worker_array(w, c->dtype, c->shape) : p.inputs[X];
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
