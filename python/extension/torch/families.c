#include "formula/form.h"
#include "torch/family.h"

#include <string.h>

enum { X, SECOND }; /* the first two inputs */

static bool has_shape(const trimtab_tensor *tensor, int32_t rank, const int64_t *shape) {
  return !tensor ||
         (tensor->rank == rank && !memcmp(tensor->shape, shape, (size_t)rank * sizeof *shape));
}

static bool have_one_shape(const trimtab_tensor *a, const trimtab_tensor *b) {
  return has_shape(a, b->rank, b->shape);
}

static int output_row(const call *c, int output) {
  return c->kernel->family->outputs[output].forward;
}

/* ---- Norms ---- */

enum { RESIDUAL = SECOND, WEIGHT, BIAS, RUNNING_MEAN, RUNNING_VARIANCE, SUM = 1 };

static bool has_usual_rows(call *c) {
  const trimtab_tensor *x = view_at(c, X);
  int32_t *axis = &c->request.options.norm.axis;
  *axis = c->rows ? -c->rows->count : *axis;
  const int32_t rank = -*axis;
  if (rank <= 0 || rank > x->rank) {
    return false;
  }
  const int64_t *row = x->shape + x->rank - rank;
  return (!c->rows || !memcmp(c->rows->items, row, (size_t)rank * sizeof *row)) &&
         has_shape(view_at(c, WEIGHT), rank, row) && has_shape(view_at(c, BIAS), rank, row);
}

static bool is_usual_norm(call *c, bool is_operator) {
  const trimtab_norm *norm = &c->request.options.norm;
  const trimtab_tensor *x = view_at(c, X);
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
  c->wanted &= view_at(c, RESIDUAL) ? ~0U : ~bit(output_row(c, SUM));
}

/* The sum is an output even if the caller drops it: second-order gradients then come back through
 * it, as dsum, to both x and the residual. */
static void trim_norm(const call *c, unsigned needed, recording *made) {
  if (made->output[SUM]) {
    made->saved[X] = made->output[SUM];
    made->tape.kept &= ~bit(X);
    made->output[SUM] = needed & (bit(X) | bit(RESIDUAL)) ? c->tensors[output_row(c, SUM)] : NULL;
  }
}

static bool shorten_norm(derivation *d) {
  const remembered *first = d->tape->first;
  if ((d->wanted & bit(RESIDUAL)) && have_one_shape(&first[X].layout, &first[RESIDUAL].layout)) {
    d->twin = RESIDUAL;
  }
  return d->arrived[0] != NULL;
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
        (d->wanted & bit(operand)) && have_one_shape(dz, &d->tape->first[operand].layout)) {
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
  c->wanted &= options->reduction.kind == TRIMTAB_MOMENTS ? ~0U : ~bit(output_row(c, VARIANCE));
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
  trimtab_tensor dx = recorded->first[X].layout, own;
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

#define N(row)                                                                                     \
  { .name = #row }

family families[FAMILIES] = {
    {&tt_norm_forward_pass, &tt_norm_backward_pass,
     .inputs = {N(x), N(residual), N(weight), N(bias)}, .outputs = {N(y), N(sum)},
     .saved = {N(x), N(weight), N(bias), N(mean)}, is_usual_norm, amend_norm, trim_norm,
     shorten_norm},
    {&tt_binary_forward_pass, &tt_binary_backward_pass, .inputs = {N(x), N(y)}, .outputs = {N(z)},
     .saved = {N(x), N(y)}, is_usual_binary, NULL, trim_binary, shorten_binary, true},
    {&tt_reduction_forward_pass, &tt_reduction_backward_pass, .inputs = {N(x)},
     .outputs = {N(y), N(variance)}, .saved = {N(x)}, is_usual_reduction, amend_reduction,
     trim_reduction, shorten_reduction},
};
