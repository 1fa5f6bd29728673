#include "formula/form.h"
#include "torch/family.h"

enum { X, SECOND }; /* the first two inputs */

static int output_row(const call *c, int output) {
  return c->kernel->family->outputs[output].forward;
}

/* ---- Norms ---- */

/* Rows of the forward pass, and then places among the outputs and the saved tensors. */
enum {
  RESIDUAL = SECOND,
  WEIGHT,
  BIAS,
  GATE,
  INPUT_BIAS,
  SCALE,
  SHIFT,
  SKIP,
  SLOPE,
  RUNNING_MEAN,
  RUNNING_VARIANCE
};
enum { Y, SUM, TWIN_OF_Y };
enum { SAVED_SHIFT = 4, SAVED_SKIP, SAVED_Y = 7, SAVED_BRANCH = 11 };

static bool has_usual_rows(call *c) {
  const trimtab_tensor *x = view_at(c, X);
  trimtab_norm *norm = &c->request.options.norm;
  norm->axis = c->rows && !norm->only_axis ? -c->rows->count : norm->axis;
  const int32_t rank = norm->only_axis ? 1 : -norm->axis;
  if (norm->axis >= 0 || -norm->axis > x->rank) {
    return false;
  }
  const int64_t *row = x->shape + x->rank + norm->axis;
  return (!c->rows ||
          (c->rows->count == rank && !memcmp(c->rows->items, row, (size_t)rank * sizeof *row))) &&
         has_shape(view_at(c, WEIGHT), rank, row) && has_shape(view_at(c, BIAS), rank, row);
}

static bool is_usual_norm(call *c, bool is_operator) {
  const trimtab_norm *norm = &c->request.options.norm;
  const trimtab_tensor *x = view_at(c, X), *residual = view_at(c, RESIDUAL);
  if (residual && residual->rank == 0 && residual->dtype != x->dtype) {
    return false; /* PyTorch would not promote the sum */
  }
  if (norm->kind <= TRIMTAB_RMS_NORM) {
    return has_usual_rows(c);
  }
  handle mean = c->tensors[RUNNING_MEAN], variance = c->tensors[RUNNING_VARIANCE];
  if (mean && variance ? c->host->is_recorded(mean) || c->host->is_recorded(variance) ||
                             (is_operator && !norm->use_running_statistics)
                       : mean || variance || norm->use_running_statistics) {
    return false;
  }
  if (x->rank < 2 || norm->groups <= 0 || !(norm->epsilon > 0)) {
    return false;
  }
  const int64_t sets = norm->kind == TRIMTAB_INSTANCE_NORM ? x->shape[0] * x->shape[1]
                       : norm->kind == TRIMTAB_BATCH_NORM  ? x->shape[1]
                                                           : norm->groups;
  return (tt_count(x) > sets || norm->use_running_statistics) &&
         has_shape(view_at(c, WEIGHT), 1, x->shape + 1) &&
         has_shape(view_at(c, BIAS), 1, x->shape + 1);
}

static void amend_norm(call *c) {
  const bool has_sum = view_at(c, RESIDUAL) || view_at(c, GATE) || view_at(c, INPUT_BIAS);
  c->wanted &= has_sum ? UINT64_MAX : ~bit(output_row(c, SUM));
}

/* The sum is an output even if the caller drops it: second-order gradients then come back through
 * it, as dsum, to both x and the residual. */
static void trim_norm(const call *c, unsigned needed, recording *made) {
  if (made->output[SUM]) {
    made->saved[X] = made->output[SUM];
    made->tape.kept &= ~bit(X);
    const unsigned addends = bit(X) | bit(RESIDUAL) | bit(GATE) | bit(INPUT_BIAS);
    made->output[SUM] = needed & addends ? c->tensors[output_row(c, SUM)] : NULL;
  }
}

static bool shorten_norm(derivation *d) {
  if (have_one_shape(&d->tape->layouts[X], &d->tape->layouts[RESIDUAL])) {
    d->rows[RESIDUAL] = d->rows[X];
  }
  return d->arrived[Y] != NULL;
}

static void take_row(call *c, int row, const call *from, int its_row) {
  c->tensors[row] = from->tensors[its_row];
  c->request.arguments[row].tensor = view_at(from, its_row);
}

static bool record_if_needed(call *c) {
  const unsigned needed = prepare_to_record(c);
  return !needed || record_call(c, needed);
}

bool record_sum_apart(const call *fused) {
  const int sum = output_row(fused, SUM);
  call c;
  begin_call(&c, fused->host, find_family("binary_forward")->operator);
  c.request.options.binary.kind = TRIMTAB_ADD;
  take_row(&c, X, fused, X);
  take_row(&c, SECOND, fused, RESIDUAL);
  take_row(&c, output_row(&c, 0), fused, sum);
  if (!record_if_needed(&c)) {
    return false;
  }
  c = *fused;
  take_row(&c, X, fused, sum);
  c.tensors[RESIDUAL] = c.tensors[sum] = NULL;
  c.request.arguments[RESIDUAL].tensor = NULL;
  return record_if_needed(&c);
}

/* ---- Norms with their blocks ---- */

/* Its output then tells where it passes a gradient, and whatever reads that saves it anyway. */
static bool is_told_by_output(trimtab_activation activation, double negative_slope) {
  return tt_norm_rule(activation) == TT_RELU &&
         (activation != TRIMTAB_LEAKY_RELU || negative_slope >= 0);
}

static void trim_block_norm(const call *c, unsigned needed, recording *made) {
  const trimtab_norm *norm = &c->request.options.norm;
  const bool reads_y =
      c->tensors[SKIP] && is_told_by_output(norm->activation, norm->negative_slope);
  trim_norm(c, needed, made);
  if (reads_y || norm->activation == TRIMTAB_IDENTITY) {
    made->saved[SAVED_SHIFT] = made->saved[SAVED_SKIP] = NULL;
  }
  made->saved[SAVED_Y] = reads_y ? made->saved[SAVED_Y] : NULL;
  made->saved[SAVED_BRANCH] = needed & bit(GATE) ? made->saved[SAVED_BRANCH] : NULL;
  made->output[TWIN_OF_Y] = NULL;
}

static bool is_like(const trimtab_tensor *layout, const trimtab_tensor *view) {
  return layout->dtype == view->dtype && have_one_shape(layout, view);
}

/* The gradient of an input that is only added to the result. */
static void pass_through(derivation *d, int input) {
  const trimtab_tensor *dy = view_at(&d->call, d->call.kernel->family->outputs[Y].backward);
  if ((d->wanted & bit(input)) && is_like(&d->tape->layouts[input], dy)) {
    d->gradients[input] = d->call.host->retain(d->arrived[Y]);
    d->wanted &= ~bit(input);
  }
}

static bool shorten_block_norm(derivation *d) {
  const trimtab_tensor *layouts = d->tape->layouts, *sum = view_at(&d->call, X);
  const family *f = d->call.kernel->family;
  const int dx = families[0].inputs[X].backward, dbranch = f->inputs[X].backward;
  if (!d->arrived[Y]) {
    return false;
  }
  d->rows[X] = (d->tape->given & bit(GATE)) || layouts[X].dtype != sum->dtype ? dbranch : dx;
  d->rows[RESIDUAL] = is_like(&layouts[RESIDUAL], sum) ? dx : d->rows[RESIDUAL];
  if (options_of(d->tape)->norm.activation == TRIMTAB_IDENTITY && !d->arrived[TWIN_OF_Y]) {
    pass_through(d, SKIP);
  }
  return true;
}

/* ---- Pointwise blocks ---- */

enum { ITS_BIAS = SECOND, ITS_GATE, ITS_SKIP };

static bool is_usual_block(call *c, bool is_operator) {
  (void)c, (void)is_operator;
  return true;
}

static void trim_pointwise(const call *c, unsigned needed, recording *made) {
  const trimtab_pointwise *block = &c->request.options.pointwise;
  const bool is_alone = !c->tensors[ITS_GATE] && !c->tensors[ITS_SKIP];
  if (block->activation == TRIMTAB_IDENTITY && !(needed & bit(ITS_GATE))) {
    made->saved[X] = made->saved[ITS_BIAS] = NULL;
  } else if (is_alone && is_told_by_output(block->activation, block->negative_slope) &&
             view_at(c, X)->dtype == view_at(c, output_row(c, Y))->dtype) {
    made->saved[X] = made->output[Y];
    made->saved[ITS_BIAS] = NULL;
  }
}

static bool shorten_pointwise(derivation *d) {
  if (!d->arrived[Y]) {
    return false;
  }
  pass_through(d, ITS_SKIP);
  if (options_of(d->tape)->pointwise.activation == TRIMTAB_IDENTITY &&
      !(d->tape->given & bit(ITS_GATE))) {
    pass_through(d, X);
    pass_through(d, ITS_BIAS);
  }
  if (is_like(&d->tape->layouts[ITS_BIAS], &d->tape->layouts[X])) {
    d->rows[ITS_BIAS] = d->rows[X];
  }
  return true;
}

/* ---- Broadcast arithmetic ---- */

static bool is_usual_binary(call *c, bool is_operator) {
  const trimtab_tensor *x = view_at(c, X), *y = view_at(c, SECOND);
  (void)is_operator;
  if (!y || !c->tensors[X]) { /* of two scalars, a comparison would take y for the number */
    return c->tensors[SECOND] && y && y->rank > 0;
  }
  return !c->tensors[SECOND] || (x->dtype == y->dtype && x->device.type == y->device.type);
}

static void trim_binary(const call *c, unsigned needed, recording *made) {
  const int kind = c->request.options.binary.kind;
  for (int operand = X; operand <= SECOND; operand++) {
    if (!((needed & bit(X)) && tt_gradient_depends(kind, X, operand)) &&
        !((needed & bit(SECOND)) && tt_gradient_depends(kind, SECOND, operand))) {
      made->saved[operand] = NULL;
      made->tape.kept &= ~bit(operand);
    }
  }
  made->output[0] = tt_is_comparison(kind) ? NULL : made->output[0];
}

static bool shorten_binary(derivation *d) {
  const trimtab_binary_kind kind = options_of(d->tape)->binary.kind;
  const trimtab_tensor *dz = view_at(&d->call, d->call.kernel->family->outputs[0].backward);
  for (int operand = X; dz && operand <= SECOND; operand++) {
    if ((kind == TRIMTAB_ADD || (kind == TRIMTAB_SUB && operand == X)) &&
        (d->wanted & bit(operand)) && have_one_shape(dz, &d->tape->layouts[operand])) {
      d->gradients[operand] = d->call.host->retain(d->arrived[0]);
      d->wanted &= ~bit(operand);
    }
  }
  return dz != NULL;
}

/* ---- Reductions ---- */

enum { VARIANCE = 1 };

static bool is_linear(const tt_options *options) {
  return options->reduction.kind == TRIMTAB_SUM || options->reduction.kind == TRIMTAB_MEAN;
}

static bool is_usual_reduction(call *c, bool is_operator) {
  return c->has_dtype ? c->request.options.dtype == view_at(c, X)->dtype : !is_operator;
}

static void amend_reduction(call *c) {
  tt_options *options = &c->request.options;
  options->dtype = c->has_dtype || !view_at(c, X) ? options->dtype : view_at(c, X)->dtype;
  c->wanted &=
      options->reduction.kind == TRIMTAB_MOMENTS ? UINT64_MAX : ~bit(output_row(c, VARIANCE));
}

static void trim_reduction(const call *c, unsigned needed, recording *made) {
  (void)needed;
  if (is_linear(&c->request.options)) {
    made->saved[X] = NULL;
    made->tape.kept = 0;
  }
}

/* The dx of a sum or a mean is an expanded view. */
static handle spread(const host *lender, const tape *recorded, handle dy) {
  const tt_options *options = options_of(recorded);
  trimtab_tensor dx = recorded->layouts[X], own;
  unsigned reduced = options->reduction.axis_count == TRIMTAB_ALL_AXES ? ~0U : 0;
  for (int i = 0; i < options->reduction.axis_count; i++) {
    reduced |= bit((options->reduction.axes[i] + dx.rank) % dx.rank);
  }
  int64_t count = 1;
  for (int axis = 0; axis < dx.rank; axis++) {
    count *= reduced & bit(axis) ? dx.shape[axis] : 1;
  }
  handle share =
      options->reduction.kind == TRIMTAB_MEAN ? lender->divide(dy, count) : lender->retain(dy);
  if (!share) {
    return NULL;
  }
  const bool is_plain = lender->view(share, &own);
  for (int axis = 0, at = 0; is_plain && axis < dx.rank; axis++) {
    dx.strides[axis] = reduced & bit(axis) ? 0 : own.strides[at];
    at += options->keeps_axes || !(reduced & bit(axis));
  }
  handle expanded = is_plain ? lender->restride(share, &dx) : NULL;
  lender->release(share);
  return expanded;
}

static bool shorten_reduction(derivation *d) {
  if (!is_linear(options_of(d->tape))) {
    return d->arrived[0] || d->arrived[VARIANCE];
  }
  d->wanted = 0;
  d->gradients[X] = d->arrived[0] ? spread(d->call.host, d->tape, d->arrived[0]) : NULL;
  return d->gradients[X] != NULL;
}

/* ---- One step of a recurrent cell ---- */

enum { INPUT_WEIGHT = 3, RECURRENT_WEIGHT, RECURRENT_BIAS = 6 };
enum { C_FINAL = 1 };
enum { SAVED_H = 7, SAVED_GATES };

/* The library would also take weights with an axis of directions. */
static bool is_usual_step(call *c, bool is_operator) {
  (void)is_operator;
  bool fits = view_at(c, INPUT_WEIGHT) != NULL;
  for (int row = INPUT_WEIGHT; row <= RECURRENT_BIAS; row++) {
    fits &= !view_at(c, row) || view_at(c, row)->rank == (row <= RECURRENT_WEIGHT ? 2 : 1);
  }
  return fits;
}

static void amend_step(call *c) {
  const tt_cell_kind cell = c->request.options.rnn.cell;
  c->wanted &= cell == TT_LSTM_CELL ? UINT64_MAX : ~bit(output_row(c, C_FINAL));
  c->wanted &=
      cell != TT_RNN_CELL ? UINT64_MAX : ~bit(c->kernel->family->saved[SAVED_GATES].forward);
}

static void trim_step(const call *c, unsigned needed, recording *made) {
  (void)c, (void)needed;
  made->saved[SAVED_H] = made->saved[SAVED_GATES] ? NULL : made->saved[SAVED_H];
}

static bool shorten_step(derivation *d) { return d->arrived[Y] || d->arrived[C_FINAL]; }

#define STEP_INPUTS                                                                                \
  N(x), N(h0), N(c0), N(input_weight), N(recurrent_weight), N(input_bias), N(recurrent_bias)

#define N(row)                                                                                     \
  { .name = #row }

#define AS(row, backward_row)                                                                      \
  { #row, #backward_row, 0, 0 }

family families[FAMILIES] = {
    {"norm_forward", &tt_norm_forward_pass, &tt_norm_backward_pass,
     .inputs = {N(x), N(residual), N(weight), N(bias)}, .outputs = {N(y), N(sum)},
     .saved = {N(x), N(weight), N(bias), N(mean)}, is_usual_norm, amend_norm, trim_norm,
     shorten_norm},
    {"block_norm_forward", &tt_norm_forward_pass, &tt_norm_backward_pass,
     .inputs = {AS(x, dbranch), N(residual), N(weight), N(bias), N(gate), N(input_bias), N(scale),
                N(shift), N(skip), N(slope)},
     .outputs = {N(y), N(sum), AS(y, extra_dy)},
     .saved = {N(x), N(weight), N(bias), N(scale), N(shift), N(skip), N(slope), N(y), N(mean),
               N(gate), N(input_bias), AS(x, branch)},
     is_usual_norm, amend_norm, trim_block_norm, shorten_block_norm},
    {"pointwise_forward", &tt_pointwise_forward_pass, &tt_pointwise_backward_pass,
     .inputs = {N(x), N(bias), N(gate), N(skip), N(slope)}, .outputs = {N(y)},
     .saved = {N(x), N(bias), N(gate), N(slope)}, is_usual_block, NULL, trim_pointwise,
     shorten_pointwise},
    {"binary_forward", &tt_binary_forward_pass, &tt_binary_backward_pass, .inputs = {N(x), N(y)},
     .outputs = {N(z)}, .saved = {N(x), N(y)}, is_usual_binary, NULL, trim_binary, shorten_binary,
     true},
    {"reduction_forward", &tt_reduction_forward_pass, &tt_reduction_backward_pass, .inputs = {N(x)},
     .outputs = {N(y), N(variance)}, .saved = {N(x)}, is_usual_reduction, amend_reduction,
     trim_reduction, shorten_reduction},
    {"cell_forward", &tt_cell_forward_pass, &tt_cell_backward_pass, .inputs = {STEP_INPUTS},
     .outputs = {N(y), N(c_final)}, .saved = {STEP_INPUTS, N(y), N(gates)}, is_usual_step,
     amend_step, trim_step, shorten_step, true},
};
