/* Plans broadcast arithmetic as one job. An operand that is broadcast becomes its parameter. Only
 * to sum the gradients of both operands does it take two. */
#include "ops/pointwise/steps.h"

#include "ops/reduction/reduction.h"

#include <math.h>

/* The axes along which nothing of an operand varies, and how many elements that makes alike. */
static void find_still_axes(binary_call *c, int operand) {
  const trimtab_tensor *full = c->full->tensor;
  unsigned axes = tt_axes_below(full->rank);
  bool is_present = false;
  for (int i = operand; i < UPSTREAM; i += OPERANDS) {
    is_present |= c->view[i].data != NULL;
    axes &= c->view[i].data ? tt_still_axes(full->rank, full->shape, &c->view[i]) : axes;
  }
  c->still[operand] = axes, c->copies[operand] = 1;
  for (int axis = 0; is_present && axis < full->rank; axis++) {
    c->copies[operand] *= tt_has_axis(axes, axis) ? full->shape[axis] : 1;
  }
}

/* Follows the memory order of an output, or else of an input, that is not broadcast. */
static tt_frame frame_of(const binary_call *c, int by_channel) {
  static const int PREFERRED[] = {RESULT, GRADIENT + X, GRADIENT + Y, UPSTREAM, X,
                                  Y,      MOVE + X,     MOVE + Y};
  const trimtab_tensor *full = c->full->tensor;
  tt_view views[1 + COUNT] = {c->view[c->full - c->arguments]};
  for (int i = COUNT - 1; i >= 0; i--) {
    const tt_view *view = &c->view[PREFERRED[i]];
    views[0] = view->data && tt_still_axes(full->rank, full->shape, view) == 0 ? *view : views[0];
  }
  const tt_frame memory = tt_frame_memory_order(full->rank, full->shape, views);
  int count = 1;
  for (int i = 0; i < COUNT && memory.begin[TT_ROLES] > 0; i++) {
    /* An operand that is staged anyway has no say in which axes merge. */
    const int64_t fastest = c->view[i].strides[memory.axis[memory.begin[TT_ROLES] - 1]];
    if (c->view[i].data &&
        (fastest == 0 || fastest == 1 || (i < UPSTREAM && i % OPERANDS == by_channel))) {
      views[count++] = c->view[i];
    }
  }
  return tt_frame_reduction(full->rank, full->shape, views, count,
                            by_channel == NEITHER ? tt_axes_below(full->rank)
                                                  : c->still[by_channel]);
}

static double read_narrow(trimtab_dtype dtype, unsigned bits) {
  const int fraction_bits = dtype == TRIMTAB_FLOAT16 ? 10 : 7, top = 0x7fff >> fraction_bits;
  const int exponent = (int)(bits >> fraction_bits) & top;
  const unsigned one = 1U << fraction_bits, fraction = bits & (one - 1);
  const double size = exponent == top ? (fraction == 0 ? INFINITY : NAN)
                                      : ldexp(exponent == 0 ? 2 * fraction : one + fraction,
                                              exponent - top / 2 - fraction_bits);
  return bits >> 15 ? -size : size;
}

static tt_number read_number(const trimtab_tensor *number, trimtab_dtype beside) {
  const void *data = number->data;
  if (!data) { /* the call is only being measured */
    return (tt_number){0};
  }
  if (tt_is_whole(number->dtype)) {
    const int64_t whole =
        number->dtype == TRIMTAB_INT32 ? *(const int32_t *)data : *(const int64_t *)data;
    return tt_is_whole(beside) ? (tt_number){.whole = whole} : (tt_number){(double)whole};
  }
  return (tt_number){number->dtype == TRIMTAB_FLOAT64 ? *(const double *)data
                     : number->dtype == TRIMTAB_FLOAT32
                         ? *(const float *)data
                         : read_narrow(number->dtype, *(const uint16_t *)data)};
}

/* A job that writes the gradient of `by_channel`, if there is one, and with `writes_elements` all
 * else. */
static void add_step(binary_call *c, int by_channel, bool writes_elements) {
  const tt_view *view = c->view;
  const tt_frame frame = frame_of(c, by_channel);
  tt_step *step = tt_call_step(&c->call, &frame, c->form);
  tt_job *job = &step->job;
  tt_view inputs[] = {view[X], view[Y], view[UPSTREAM], view[MOVE + X], view[MOVE + Y]};
  tt_view outputs[TT_MAX_OUTPUTS] = {0};
  for (int operand = X; operand < OPERANDS; operand++) {
    outputs[operand] =
        writes_elements && c->copies[operand] == 1 ? view[GRADIENT + operand] : (tt_view){0};
    job->settings.moves[operand] = view[MOVE + operand].data != NULL;
  }
  if (writes_elements) {
    outputs[view[UPSTREAM].data ? TT_DDZ : 0] = view[RESULT];
  }
  if (by_channel != NEITHER) {
    job->settings.is_parameter[by_channel] = true;
    job->settings.divides_by_number = c->number != NEITHER;
    inputs[by_channel].data = inputs[TT_DD_OPERANDS + by_channel].data = NULL;
    job->parameter[0] =
        by_channel == c->number
            ? (tt_array){.absent = read_number(c->arguments[by_channel].tensor, c->form.dtype)}
            : tt_step_read(step, &view[by_channel], 0);
    job->parameter[1] = tt_step_read(step, &view[MOVE + by_channel], 0);
    job->dparam[0] = tt_step_write(step, &view[GRADIENT + by_channel]);
  }
  job->reduces = false;
  tt_step_operands(step, inputs, outputs);
}

/* The broadcast operands of a sum or a difference get sums of dz, which a reduction does best. */
static bool add_plain_sums(binary_call *c, const bool *is_summed) {
  const trimtab_tensor *full = c->full->tensor;
  const tt_view *gradient = &c->view[GRADIENT];
  if (c->form.formula != TT_BINARY_BACKWARD ||
      (c->form.rule != TRIMTAB_ADD && c->form.rule != TRIMTAB_SUB) ||
      (gradient[X].data && !is_summed[X]) || (gradient[Y].data && !is_summed[Y])) {
    return false;
  }
  for (int operand = X; operand < OPERANDS; operand++) {
    if (is_summed[operand]) {
      tt_step *step = tt_sum_to_shape(&c->call, full->rank, full->shape, &c->view[UPSTREAM],
                                      &gradient[operand]);
      step->job.settings.alpha.fraction *= c->form.rule == TRIMTAB_SUB && operand == Y ? -1 : 1;
    }
  }
  return true;
}

void tt_add_binary_steps(binary_call *c) {
  const int64_t *copies = c->copies;
  bool is_summed[OPERANDS];
  for (int operand = X; operand < OPERANDS; operand++) {
    find_still_axes(c, operand);
    is_summed[operand] = copies[operand] > 1 && c->view[GRADIENT + operand].data;
  }
  if (add_plain_sums(c, is_summed)) {
    return;
  }
  if (is_summed[X] && is_summed[Y]) {
    add_step(c, X, false);
  }
  const int smaller = copies[X] > copies[Y] ? X : copies[Y] > 1 ? Y : NEITHER;
  add_step(c,
           c->number != NEITHER ? c->number
           : is_summed[Y]       ? Y
           : is_summed[X]       ? X
                                : smaller,
           true);
}
