/* The reductions: checks, then one job for each pass, or two for some double backwards. */
#include "ops/reduction/reduction.h"

#include "ops/arguments.h"

#include <math.h>

/* What a tensor of a reduction is, beside how it is used. */
enum {
  ELEMENTS = TT_OWN_USE | TT_IN_PLACE,
  REDUCED = TT_OWN_USE << 1,
  VARIANCE = REDUCED | TT_OWN_USE << 2
};

static const struct {
  const char *name;
  tt_formula forward, gradient;
} KINDS[] = {[TRIMTAB_SUM] = {"sum", TT_SUM_FORWARD, TT_SUM_BACKWARD},
             [TRIMTAB_MEAN] = {"mean", TT_SUM_FORWARD, TT_SUM_BACKWARD},
             [TRIMTAB_MIN] = {"min", TT_EXTREME_FORWARD, TT_EXTREME_GRADIENT},
             [TRIMTAB_MAX] = {"max", TT_EXTREME_FORWARD, TT_EXTREME_GRADIENT},
             [TRIMTAB_L1] = {"L1", TT_SUM_FORWARD, TT_L1_GRADIENT},
             [TRIMTAB_L2] = {"L2", TT_L2_FORWARD, TT_L2_GRADIENT},
             [TRIMTAB_MOMENTS] = {"moments", TT_VARIANCE_FORWARD, TT_VARIANCE_GRADIENT},
             [TRIMTAB_MIN_ABS] = {"min of sizes", TT_EXTREME_FORWARD, TT_EXTREME_GRADIENT},
             [TRIMTAB_MAX_ABS] = {"max of sizes", TT_EXTREME_FORWARD, TT_EXTREME_GRADIENT}};

enum { MOST_ROWS = 7 };

static const tt_view ABSENT = {0};

typedef struct reduction_call {
  tt_call call;
  const trimtab_reduction *reduction;
  const trimtab_tensor *full; /* the first tensor that has x's shape */
  unsigned reduced;
  tt_frame frame;
  tt_view view[MOST_ROWS];
} reduction_call;

static bool is_linear(const trimtab_reduction *reduction) {
  return KINDS[reduction->kind].gradient == TT_SUM_BACKWARD;
}

static trimtab_status check_description(const trimtab_reduction *reduction) {
  if ((unsigned)reduction->kind > TRIMTAB_MAX_ABS) {
    return TT_INVALID("kind: %d is not a kind of reduction", (int)reduction->kind);
  }
  if (reduction->axis_count < TRIMTAB_ALL_AXES || reduction->axis_count > TRIMTAB_MAX_RANK) {
    return TT_INVALID("axis_count: %d is neither TRIMTAB_ALL_AXES nor within 0 to %d",
                      reduction->axis_count, TRIMTAB_MAX_RANK);
  }
  if (!isfinite(reduction->alpha)) {
    return TT_INVALID("alpha: %g is not finite", reduction->alpha);
  }
  if (!isfinite(reduction->correction)) {
    return TT_INVALID("correction: %g is not finite", reduction->correction);
  }
  return TRIMTAB_OK;
}

static trimtab_status find_axes(const trimtab_reduction *reduction, const trimtab_tensor *full,
                                unsigned *reduced) {
  const int rank = full->rank, count = reduction->axis_count;
  int64_t axes[TRIMTAB_MAX_RANK];
  for (int i = 0; i < count; i++) {
    axes[i] = reduction->axes[i];
  }
  *reduced = count == TRIMTAB_ALL_AXES ? tt_axes_below(rank) : 0;
  for (int i = 0; i < count; i++) {
    const int64_t axis = axes[i] < 0 ? axes[i] + rank : axes[i];
    const bool is_outside = axis < 0 || axis >= rank;
    if (is_outside || tt_has_axis(*reduced, (int)axis)) {
      return TT_INVALID("axes: in %s, %lld is %s for shape %s", tt_show_shape(count, axes).text,
                        (long long)axes[i], is_outside ? "out of range" : "repeated",
                        tt_show_shape(rank, full->shape).text);
    }
    *reduced |= 1U << axis;
  }
  return TRIMTAB_OK;
}

static trimtab_status describe_result(const tt_request *request, int row, trimtab_tensor *y) {
  const trimtab_tensor *x = request->arguments[0].tensor;
  unsigned reduced = 0;
  (void)row;
  TT_TRY(check_description(&request->options.reduction));
  TT_TRY(find_axes(&request->options.reduction, x, &reduced));
  *y = (trimtab_tensor){.size = sizeof *y, .device = x->device, .dtype = request->options.dtype};
  for (int axis = 0; axis < x->rank; axis++) {
    if (!tt_has_axis(reduced, axis) || request->options.keeps_axes) {
      y->shape[y->rank++] = tt_has_axis(reduced, axis) ? 1 : x->shape[axis];
    }
  }
  tt_set_strides(y, NULL, 0);
  return TRIMTAB_OK;
}

static trimtab_status check_dtype(const reduction_call *c, const char *name) {
  const trimtab_reduction_kind kind = c->reduction->kind;
  const trimtab_dtype dtype = c->full->dtype;
  const double alpha = c->reduction->alpha;
  if (!tt_has_dtype(KINDS[kind].forward, dtype) ||
      ((kind == TRIMTAB_MEAN || kind >= TRIMTAB_MIN_ABS) && !tt_is_float(dtype))) {
    return TT_INVALID("%s: is %s, which %s does not take", name, tt_dtype_name(dtype),
                      KINDS[kind].name);
  }
  if (tt_is_whole(dtype) && (fabs(alpha) >= 0x1p63 || alpha != trunc(alpha))) {
    return TT_INVALID("alpha: %g is not a 64-bit integer, and %s is %s", alpha, name,
                      tt_dtype_name(dtype));
  }
  return TRIMTAB_OK;
}

/* The view along x's axes of a tensor that has the reduced ones with size 1, or not at all. */
static trimtab_status find_reduced_view(const reduction_call *c, const tt_argument *argument,
                                        tt_view *view) {
  const trimtab_tensor *full = c->full, *tensor = argument->tensor;
  if ((argument->use & VARIANCE) == VARIANCE && c->reduction->kind != TRIMTAB_MOMENTS) {
    return TT_INVALID("%s: only moments have a variance", argument->name);
  }
  if (tt_is_float(full->dtype) ? !tt_is_float(tensor->dtype) : !tt_is_whole(tensor->dtype)) {
    return TT_INVALID("%s: is %s, and must be %s", argument->name, tt_dtype_name(tensor->dtype),
                      tt_is_float(full->dtype) ? "a float type" : "int32 or int64");
  }
  const tt_view own = tt_view_of(tensor, tensor->rank);
  int64_t shape[TRIMTAB_MAX_RANK];
  int rank = 0;
  *view = own;
  for (int axis = 0; axis < full->rank; axis++) {
    const bool is_reduced = tt_has_axis(c->reduced, axis);
    view->strides[axis] = is_reduced ? 0 : own.strides[rank];
    if (!is_reduced || tensor->rank == full->rank) {
      shape[rank++] = is_reduced ? 1 : full->shape[axis];
    }
  }
  return tt_check_shape(argument, rank, shape);
}

/* Checks everything, and fills c->view in the order of `arguments`. Those of x's shape are first.
 */
static trimtab_status open_reduction(reduction_call *c, tt_request *request) {
  const trimtab_reduction *reduction = &request->options.reduction;
  tt_argument *arguments = request->arguments;
  const int count = request->pass->count;
  TT_TRY(check_description(reduction));
  arguments[0].use |= is_linear(reduction) ? 0 : TT_REQUIRED;
  TT_TRY(tt_call_open(&c->call, request));
  TT_TRY(tt_check_arguments(&c->call, arguments, count));
  const tt_argument *first = arguments[0].tensor ? &arguments[0] : &arguments[1];
  const trimtab_tensor *full = first->tensor;
  c->reduction = reduction;
  c->full = full;
  TT_TRY(find_axes(reduction, full, &c->reduced));
  TT_TRY(check_dtype(c, first->name));
  tt_view shaping[MOST_ROWS] = {tt_view_of(full, full->rank)};
  int shaping_count = 1;
  for (int i = 0; i < count; i++) {
    if (arguments[i].tensor && (arguments[i].use & REDUCED)) {
      TT_TRY(find_reduced_view(c, &arguments[i], &c->view[i]));
      shaping[shaping_count++] = c->view[i];
    } else {
      TT_TRY(tt_check_dtype(&arguments[i], full->dtype));
      TT_TRY(tt_check_shape(&arguments[i], full->rank, full->shape));
      c->view[i] = tt_view_of(arguments[i].tensor, full->rank);
    }
  }
  c->frame = tt_frame_reduction(full->rank, full->shape, shaping, shaping_count, c->reduced);
  return TRIMTAB_OK;
}

static int64_t reduced_count(const tt_frame *frame) {
  return tt_frame_extent(frame, TT_SEGMENT) * tt_frame_extent(frame, TT_POSITION);
}

/* The factor on a result whose every element stands for so many equal ones. */
static tt_number alpha_for(const trimtab_reduction *reduction, trimtab_dtype dtype,
                           int64_t repeats) {
  const trimtab_reduction_kind kind = reduction->kind;
  const int64_t terms = kind == TRIMTAB_SUM || kind == TRIMTAB_L1 ? repeats : 1;
  if (tt_is_whole(dtype)) {
    return (tt_number){.whole = (int64_t)((uint64_t)(int64_t)reduction->alpha * (uint64_t)terms)};
  }
  return (tt_number){reduction->alpha *
                     (kind == TRIMTAB_L2 ? sqrt((double)repeats) : (double)terms)};
}

static tt_step *begin_step(tt_call *call, const tt_frame *whole, const trimtab_reduction *reduction,
                           tt_form form, const tt_view *inputs, const tt_view *output) {
  /* A forward pass reads each value of an expanded input once. */
  const unsigned folded = tt_signature_of(form).outputs ? 0 : 1U << TT_SEGMENT | 1U << TT_POSITION;
  const tt_frame frame = tt_frame_without_repeats(whole, inputs, folded);
  const int64_t count = reduced_count(whole), repeats = count / reduced_count(&frame);
  tt_step *step = tt_call_step(call, &frame, form);
  tt_settings *settings = &step->job.settings;
  settings->alpha = alpha_for(reduction, form.dtype, repeats);
  settings->divisor = reduction->kind == TRIMTAB_MEAN ? settings->count
                      : reduction->kind == TRIMTAB_MOMENTS
                          ? fmax((double)count - reduction->correction, 0) / (double)repeats
                          : 1;
  settings->absolute = reduction->kind == TRIMTAB_L1 || reduction->kind >= TRIMTAB_MIN_ABS;
  settings->lowest = reduction->kind == TRIMTAB_MIN || reduction->kind == TRIMTAB_MIN_ABS;
  settings->ties_get_all = reduction->ties_get_all;
  step->job.reduces = tt_signature_of(form).reduced > 0;
  tt_step_operands(step, inputs, output);
  return step;
}

static tt_step *add_step(reduction_call *c, tt_formula formula, const tt_view *x,
                         const tt_view *ddx, const tt_view *dx) {
  return begin_step(&c->call, &c->frame, c->reduction, (tt_form){formula, 0, c->full->dtype},
                    (tt_view[]){*x, *ddx}, dx);
}

tt_step *tt_sum_in_frame(tt_call *call, const tt_frame *frame, const tt_view *from,
                         const tt_view *to) {
  static const trimtab_reduction sum = TRIMTAB_REDUCTION_INIT;
  tt_step *step =
      begin_step(call, frame, &sum, (tt_form){TT_SUM_FORWARD, 0, from->dtype}, from, NULL);
  step->job.result[0] = tt_step_write(step, to);
  return step;
}

tt_step *tt_sum_to_shape(tt_call *call, int rank, const int64_t *shape, const tt_view *from,
                         const tt_view *to) {
  /* `to` has no say, so that its strides change no bit. */
  const tt_frame frame = tt_frame_reduction(rank, shape, from, 1, tt_still_axes(rank, shape, to));
  return tt_sum_in_frame(call, &frame, from, to);
}

/* The bits of a result over no elements, in a tensor of `dtype`. All ones is a NaN. */
static uint64_t empty_result(const reduction_call *c, trimtab_dtype dtype) {
  static const uint64_t INFINITE[] = {[TRIMTAB_FLOAT32] = 0x7f800000,
                                      [TRIMTAB_FLOAT64] = 0x7ff0000000000000,
                                      [TRIMTAB_FLOAT16] = 0x7c00,
                                      [TRIMTAB_BFLOAT16] = 0x7f80};
  const trimtab_reduction_kind kind = c->reduction->kind;
  const double alpha = c->reduction->alpha;
  if (KINDS[kind].forward != TT_EXTREME_FORWARD || kind == TRIMTAB_MAX_ABS) {
    return kind == TRIMTAB_MEAN || kind == TRIMTAB_MOMENTS ? UINT64_MAX : 0;
  }
  if (tt_is_whole(dtype)) {
    const uint64_t highest = c->full->dtype == TRIMTAB_INT32 ? INT32_MAX : INT64_MAX;
    return (uint64_t)(int64_t)alpha * (kind == TRIMTAB_MIN ? highest : ~highest);
  }
  const uint64_t is_negative = (kind == TRIMTAB_MAX) == (alpha > 0);
  return alpha == 0 ? UINT64_MAX : INFINITE[dtype] | is_negative << (8 * tt_dtype_bytes(dtype) - 1);
}

static trimtab_status forward(tt_request *request) {
  enum { X, Y, COUNT = Y + 2 };
  const trimtab_tensor *y = request->arguments[Y].tensor,
                       *variance = request->arguments[Y + 1].tensor;
  reduction_call c;
  TT_TRY(open_reduction(&c, request));
  if (tt_count(c.full) == 0) {
    tt_call_fill(&c.call, y, y ? empty_result(&c, y->dtype) : 0);
    tt_call_fill(&c.call, variance, UINT64_MAX);
  } else if (y || variance) {
    tt_step *step = add_step(&c, KINDS[c.reduction->kind].forward, &c.view[X], &ABSENT, NULL);
    for (int i = 0; Y + i < COUNT; i++) {
      step->job.result[i] = tt_step_write(step, &c.view[Y + i]);
    }
  }
  return tt_call_finish(&c.call);
}

#define ARGS trimtab_reduction_forward_args
static const tt_row FORWARD[] = {TT_ROW(x, ELEMENTS | TT_REQUIRED | TT_ANY_DTYPE),
                                 TT_ROW(y, REDUCED | TT_WRITTEN | TT_ANY_DTYPE),
                                 TT_ROW(variance, VARIANCE | TT_WRITTEN)};
TT_DEFINE_PASS(reduction_forward, reduction, FORWARD, .plan = forward, .describe = describe_result)
#undef ARGS

/* A step that applies dy and dvariance, and so writes dx. An absent gradient takes x out of the
 * formula with it, since 0 times the slope at a NaN would be NaN. */
static tt_step *add_dx_step(reduction_call *c, const tt_view *x, const tt_view *ddx,
                            const tt_view *dy, const tt_view *dvariance, const tt_view *dx) {
  const trimtab_reduction_kind kind = c->reduction->kind;
  const bool reads_x = (kind == TRIMTAB_MOMENTS ? dvariance : dy)->data != NULL;
  tt_step *step = add_step(c, reads_x ? KINDS[kind].gradient : TT_SUM_BACKWARD, x, ddx, dx);
  step->job.parameter[0] = tt_step_read(step, dy, 0);
  step->job.parameter[1] = tt_step_read(step, dvariance, 0);
  if (!reads_x) {
    step->job.settings.divisor = step->job.settings.count; /* as for the mean */
  }
  return step;
}

static trimtab_status backward(tt_request *request) {
  enum { X, DX, DY, DVARIANCE };
  reduction_call c;
  TT_TRY(open_reduction(&c, request));
  if (tt_count(c.full) > 0) {
    add_dx_step(&c, &c.view[X], &ABSENT, &c.view[DY], &c.view[DVARIANCE], &c.view[DX]);
  }
  return tt_call_finish(&c.call);
}

#define ARGS trimtab_reduction_backward_args
static const tt_row BACKWARD[] = {TT_ROW(x, ELEMENTS),
                                  TT_ROW(dx, ELEMENTS | TT_REQUIRED | TT_WRITTEN, TT_LIKE(x)),
                                  TT_ROW(dy, REDUCED), TT_ROW(dvariance, VARIANCE)};
TT_DEFINE_PASS(reduction_backward, reduction, BACKWARD, .plan = backward)
#undef ARGS

enum { X, DDX, DX, DY, DVARIANCE, DDY, DDVARIANCE };

/* dx comes last, since it may be an input's memory. */
static void add_second_order_steps(reduction_call *c) {
  const trimtab_reduction_kind kind = c->reduction->kind;
  const tt_view *view = c->view;
  const bool needs_along = kind == TRIMTAB_L2 && view[DX].data && view[DY].data;
  tt_array along = {0};
  if (is_linear(c->reduction) && view[DDY].data) {
    tt_step *step = add_step(c, TT_SUM_FORWARD, &view[DDX], &ABSENT, NULL);
    step->job.result[0] = tt_step_write(step, &view[DDY]);
  } else if (view[DDY].data || view[DDVARIANCE].data || needs_along) {
    tt_step *step = add_step(c, KINDS[kind].gradient, &view[X], &view[DDX], &ABSENT);
    tt_job *job = &step->job;
    job->dparam[0] = tt_step_write(step, &view[DDY]);
    job->dparam[1] = tt_step_write(step, &view[DDVARIANCE]);
    if (needs_along) {
      along = tt_step_scratch_array(step);
      job->dparam[1].to = along;
    }
  }
  if (needs_along) {
    tt_job *job = &add_dx_step(c, &view[X], &view[DDX], &view[DY], &ABSENT, &view[DX])->job;
    job->parameter[1] = along;
    job->settings.second_order = true;
  } else if (view[DX].data) {
    /* The variance's gradient is linear in x, and the others do not depend on it. */
    add_dx_step(c, &view[DDX], &ABSENT, &ABSENT, &view[DVARIANCE], &view[DX]);
  }
}

static trimtab_status double_backward(tt_request *request) {
  reduction_call c;
  TT_TRY(open_reduction(&c, request));
  if (tt_count(c.full) == 0) {
    tt_call_fill(&c.call, request->arguments[DDY].tensor, 0);
    tt_call_fill(&c.call, request->arguments[DDVARIANCE].tensor, 0);
  } else {
    add_second_order_steps(&c);
  }
  return tt_call_finish(&c.call);
}

#define ARGS trimtab_reduction_double_backward_args
static const tt_row DOUBLE_BACKWARD[MOST_ROWS] = {
    TT_ROW(x, ELEMENTS),
    TT_ROW(ddx, ELEMENTS | TT_REQUIRED),
    TT_ROW(dx, ELEMENTS | TT_WRITTEN, TT_LIKE(x)),
    TT_ROW(dy, REDUCED),
    TT_ROW(dvariance, VARIANCE),
    TT_ROW(ddy, REDUCED | TT_WRITTEN, TT_LIKE(dy)),
    TT_ROW(ddvariance, VARIANCE | TT_WRITTEN, TT_LIKE(dvariance)),
};
TT_DEFINE_PASS(reduction_double_backward, reduction, DOUBLE_BACKWARD, .plan = double_backward)
