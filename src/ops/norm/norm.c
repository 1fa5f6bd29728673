/* The norms: checks, then one job for each pass. */
#include "ops/norm/norm.h"

#include "ops/arguments.h"
#include "ops/norm/sums.h"
#include "ops/passes.h"
#include "ops/reduction/reduction.h"

#include <float.h>
#include <math.h>

/* What a tensor of a norm is, beside how it is used. */
enum {
  ELEMENTS = TT_OWN_USE | TT_IN_PLACE,
  BROADCAST = TT_OWN_USE << 1,
  PARAMETER = TT_OWN_USE << 2,
  STATISTIC = TT_OWN_USE << 3,
  SAVED = TT_OWN_USE << 4 | STATISTIC, /* of the compute type */
  RUNNING = TT_OWN_USE << 5 | PARAMETER
};

static bool is_a(const tt_argument *argument, unsigned kind) {
  return (argument->use & kind) == kind;
}

typedef struct norm_call {
  tt_call call;
  const trimtab_norm *norm;
  const trimtab_tensor *x;
  tt_form form;
  bool is_shared;
  tt_half half;
  bool is_row_norm; /* layer or RMS */
  int axis;         /* where the parameters' axes begin */
  int64_t statistics_shape[TRIMTAB_MAX_RANK];
  tt_view view[TT_MAX_ARGUMENTS];
} norm_call;

trimtab_status tt_check_norm(const trimtab_norm *norm) {
  TT_TRY(tt_check_struct("norm", norm, sizeof *norm));
  if ((unsigned)norm->kind > TRIMTAB_BATCH_NORM) {
    return TT_INVALID("kind: %d is not a kind of norm", (int)norm->kind);
  }
  if (tt_class_of(norm->activation) == TT_ACTIVATION_CLASSES) {
    return TT_INVALID("activation: %d is not one that a norm takes", (int)norm->activation);
  }
  if (!isfinite(norm->epsilon) || norm->epsilon < 0) {
    return TT_INVALID("epsilon: %g is negative or not finite", norm->epsilon);
  }
  if (!isfinite(norm->momentum)) {
    return TT_INVALID("momentum: %g is not finite", norm->momentum);
  }
  if (!isfinite(norm->negative_slope)) {
    return TT_INVALID("negative_slope: %g is not finite", norm->negative_slope);
  }
  if (norm->use_running_statistics && norm->kind < TRIMTAB_INSTANCE_NORM) {
    return TT_INVALID("use_running_statistics: only batch and instance norm have them");
  }
  return TRIMTAB_OK;
}

trimtab_status tt_check_groups(const trimtab_norm *norm, int64_t channels) {
  if (norm->groups < 1 || channels % norm->groups != 0) {
    return TT_INVALID("groups: %lld does not divide %lld channels", (long long)norm->groups,
                      (long long)channels);
  }
  return TRIMTAB_OK;
}

static trimtab_status find_axes(norm_call *c) {
  const trimtab_norm *norm = c->norm;
  const trimtab_tensor *x = c->x;
  c->is_row_norm = norm->kind <= TRIMTAB_RMS_NORM;
  if (x->rank < (c->is_row_norm ? 1 : 2)) {
    return TT_INVALID("x: has rank %d, and this norm needs at least %d", x->rank,
                      c->is_row_norm ? 1 : 2);
  }
  if (c->is_row_norm && (norm->axis < -x->rank || norm->axis >= x->rank)) {
    return TT_INVALID("axis: %d is out of range for x of shape %s", norm->axis,
                      tt_show_shape(x->rank, x->shape).text);
  }
  c->axis = c->is_row_norm ? (norm->axis + x->rank) % x->rank : 1;
  for (int axis = 0; axis < x->rank; axis++) {
    c->statistics_shape[axis] = x->shape[axis];
  }
  if (norm->kind == TRIMTAB_GROUP_NORM) {
    TT_TRY(tt_check_groups(norm, x->shape[1]));
    c->statistics_shape[1] = norm->groups;
  }
  return TRIMTAB_OK;
}

static trimtab_status find_view(const norm_call *c, const tt_argument *argument, tt_view *view) {
  const trimtab_tensor *x = c->x;
  if (is_a(argument, RUNNING) && argument->tensor && c->norm->kind < TRIMTAB_INSTANCE_NORM) {
    return TT_INVALID("%s: only batch and instance norm have running statistics", argument->name);
  }
  if (is_a(argument, PARAMETER)) {
    return tt_view_along(argument, x->shape, c->axis, c->is_row_norm ? x->rank : 2, view);
  }
  if (is_a(argument, SAVED)) {
    TT_TRY(tt_check_dtype(argument, tt_compute_dtype(x->dtype)));
  }
  if (is_a(argument, STATISTIC)) {
    return tt_view_along(argument, c->statistics_shape, c->norm->kind == TRIMTAB_BATCH_NORM ? 1 : 0,
                         c->is_row_norm ? c->axis : 2, view);
  }
  TT_TRY(tt_check_dtype(argument, x->dtype));
  TT_TRY(is_a(argument, BROADCAST) ? tt_check_broadcasts(argument, x->rank, x->shape)
                                   : tt_check_shape(argument, x->rank, x->shape));
  *view = tt_view_of(argument->tensor, x->rank);
  return TRIMTAB_OK;
}

/* The first half writes its sums and nothing else. */
static void hold_outputs_back(norm_call *c, tt_argument *arguments, int count) {
  for (int i = 0; i < count; i++) {
    if (is_a(&arguments[i], TT_WRITTEN)) {
      arguments[i].tensor = NULL;
      c->view[i].data = NULL;
    }
  }
}

/* Checks everything, and fills c->view in the order of `arguments`. They start with x, and end with
 * local_sums and global_sums. */
static trimtab_status open_norm(norm_call *c, const trimtab_context *context,
                                const trimtab_norm *norm, tt_formula formula,
                                tt_argument *arguments, int count, size_t *measure) {
  TT_TRY(tt_call_open(&c->call, context, measure));
  TT_TRY(tt_check_arguments(&c->call, arguments, count));
  c->norm = norm;
  c->x = arguments[0].tensor;
  c->form = (tt_form){formula, tt_class_of(norm->activation), c->x->dtype};
  TT_TRY(find_axes(c));
  const int others = count - 2;
  for (int i = 0; i < others; i++) {
    TT_TRY(find_view(c, &arguments[i], &c->view[i]));
  }
  const tt_argument *local = &arguments[others], *global = local + 1;
  c->is_shared = local->tensor || global->tensor;
  if (local->tensor) {
    hold_outputs_back(c, arguments, others);
  }
  return c->is_shared ? tt_find_half(norm, c->form, c->x->shape[c->axis], local, global, &c->half)
                      : TRIMTAB_OK;
}

/* With no elements, statistics are NaN (all ones, in any float type) and sums are 0. */
static trimtab_status finish_empty(norm_call *c, const tt_argument *arguments, int count) {
  for (const tt_argument *argument = arguments; argument < arguments + count; argument++) {
    if (is_a(argument, TT_WRITTEN) && !is_a(argument, RUNNING)) {
      tt_call_fill(&c->call, argument->tensor, is_a(argument, STATISTIC) ? UINT64_MAX : 0);
    }
  }
  return tt_call_finish(&c->call);
}

/* Below this, ReLU's output is stored as 0, or is subnormal. */
static double least_positive_output(trimtab_dtype dtype) {
  return dtype == TRIMTAB_FLOAT16 ? 0x1.000002p-25 : dtype == TRIMTAB_FLOAT64 ? DBL_MIN : FLT_MIN;
}

void tt_describe_norm(const trimtab_norm *norm, tt_job *job) {
  if (norm->kind <= TRIMTAB_RMS_NORM) {
    job->traversal = TT_ROW_NORM;
    job->group_size = job->channels;
  } else if (norm->kind == TRIMTAB_GROUP_NORM) {
    job->group_size = job->channels / norm->groups;
  }
  /* The identity is a leaky ReLU of slope 1. */
  const bool leaks = norm->activation != TRIMTAB_RELU;
  const double slope = norm->activation == TRIMTAB_LEAKY_RELU ? norm->negative_slope : 1;
  job->reduces = !norm->use_running_statistics;
  job->settings =
      (tt_settings){.centred = norm->kind != TRIMTAB_RMS_NORM,
                    .fixed = norm->use_running_statistics,
                    .epsilon = norm->epsilon,
                    .activation = norm->activation,
                    .relu_slope = leaks ? slope : 0,
                    .relu_floor = leaks ? -INFINITY : 0,
                    .masked_below = leaks ? -INFINITY : least_positive_output(job->form.dtype),
                    .unmasked_slope = slope,
                    .count = (double)(job->group_size * job->segments * job->length)};
}

static tt_step *begin_pass(norm_call *c) {
  const trimtab_norm *norm = c->norm;
  const trimtab_tensor *x = c->x;
  const unsigned batch = 1, channel = 2, spatial = tt_axes_below(x->rank) & ~(batch | channel);
  const tt_frame frame =
      c->is_row_norm
          ? tt_frame_row_norm(x->rank, x->shape, &c->view[0], c->axis)
          : tt_frame_channels(x->rank, x->shape, &c->view[0], channel,
                              norm->kind == TRIMTAB_BATCH_NORM ? batch | spatial : spatial);
  tt_step *step = tt_call_step(&c->call, &frame, c->form);
  tt_describe_norm(norm, &step->job);
  if (c->is_shared) {
    step->job.is_shared = true;
    step->half = c->half;
  }
  return step;
}

/* Whether a view has at most one value for each channel, so that it need not be streamed. */
static bool is_by_channel(const tt_step *step, const tt_view *view) {
  return step->job.traversal != TT_ROW_NORM && !tt_frame_varies(&step->frame, view, TT_SEGMENT) &&
         !tt_frame_varies(&step->frame, view, TT_POSITION);
}

/* Blends a batch's statistic, times `correction`, into a running one. Instance norm has one for
 * each sample, which go to the workspace and are averaged from there. */
static tt_output_array update_running(norm_call *c, tt_step *step, const tt_view *running,
                                      double correction) {
  const tt_job *job = &step->job;
  tt_output_array out = tt_step_write(step, running);
  out.scale = c->norm->momentum * correction / (double)job->outer;
  out.keep = 1 - c->norm->momentum;
  if (!running->data || job->outer == 1) {
    return out;
  }
  const tt_array samples = tt_step_scratch_array(step);
  c->call.collect[c->call.collects++] =
      (tt_collect){samples.data, samples.dtype, 1, job->outer, job->channels, out};
  return (tt_output_array){.to = samples, .scale = 1};
}

/* A process with no elements still needs the others' statistics. Its job has an element for each
 * channel, which it neither reads nor writes. */
static void replace_empty_x(norm_call *c, trimtab_tensor *stand_in, const tt_argument *arguments,
                            int count) {
  const int64_t shape[] = {1, c->x->shape[1]};
  *stand_in = trimtab_dense(NULL, c->x->dtype, 2, shape);
  c->x = stand_in;
  for (int i = 0; i < count; i++) {
    if (is_a(&arguments[i], TT_IN_PLACE)) {
      c->view[i].data = NULL;
    }
  }
}

static trimtab_status forward(const trimtab_context *context, const trimtab_norm *norm,
                              const trimtab_norm_forward_args *args, size_t *measure) {
  TT_TRY(tt_check_norm(norm));
  TT_TRY(tt_check_struct("args", args, sizeof *args));
  const unsigned running = RUNNING | (norm->use_running_statistics ? TT_REQUIRED : TT_WRITTEN);
  enum {
    X,
    RESIDUAL,
    WEIGHT,
    BIAS,
    RUNNING_MEAN,
    RUNNING_VARIANCE,
    Y,
    SUM,
    MEAN,
    LOCAL_SUMS = MEAN + 4,
    GLOBAL_SUMS,
    COUNT
  };
  tt_argument arguments[COUNT] = {{"x", args->x, ELEMENTS | TT_REQUIRED},
                                  {"residual", args->residual, BROADCAST | TT_IN_PLACE},
                                  {"weight", args->weight, PARAMETER},
                                  {"bias", args->bias, PARAMETER},
                                  {"running_mean", args->running_mean, running},
                                  {"running_variance", args->running_variance, running},
                                  {"y", args->y, ELEMENTS | TT_WRITTEN},
                                  {"sum", args->sum, ELEMENTS | TT_WRITTEN},
                                  {"mean", args->mean, SAVED | TT_WRITTEN},
                                  {"rstd", args->rstd, SAVED | TT_WRITTEN},
                                  {"variance", args->variance, STATISTIC | TT_WRITTEN},
                                  {"deviation", args->deviation, STATISTIC | TT_WRITTEN},
                                  {"local_sums", args->local_sums, TT_WRITTEN},
                                  {"global_sums", args->global_sums, 0}};
  norm_call c;
  trimtab_tensor stand_in;
  TT_TRY(open_norm(&c, context, norm, TT_NORM_FORWARD, arguments, COUNT, measure));
  if (args->global_sums && tt_count(c.x) == 0) {
    replace_empty_x(&c, &stand_in, arguments, COUNT);
  }
  if (tt_count(c.x) == 0) {
    return finish_empty(&c, arguments, COUNT);
  }
  tt_step *step = begin_pass(&c);
  tt_job *job = &step->job;
  job->prepares = c.view[RESIDUAL].data != NULL;
  /* With one element to a channel, an output may lie over the residual. Only an input allows that.
   */
  if (job->prepares && job->segments * job->length > 1 && is_by_channel(step, &c.view[RESIDUAL])) {
    job->parameter[TT_OFFSET] = tt_step_read(step, &c.view[RESIDUAL], 0);
    c.view[RESIDUAL].data = NULL;
  }
  if ((job->prepares || c.view[SUM].data) && c.call.backend->stores_prologue && !c.view[Y].data) {
    c.view[Y] = tt_dense_view(&c.call.arena, &step->frame, c.x->dtype);
  }
  tt_step_operands(step, &c.view[X], &c.view[Y]);
  job->parameter[TT_WEIGHT] = tt_step_read(step, &c.view[WEIGHT], 1);
  job->parameter[TT_BIAS] = tt_step_read(step, &c.view[BIAS], 0);
  for (int i = TT_MEAN; i <= TT_DEVIATION; i++) {
    job->result[i] = tt_step_write(step, &c.view[MEAN + i]);
  }
  if (norm->use_running_statistics) {
    job->saved[0] = tt_step_read(step, &c.view[RUNNING_MEAN], 0);
    job->saved[1] = tt_step_read(step, &c.view[RUNNING_VARIANCE], 0);
    return tt_call_finish(&c.call);
  }
  const double count = job->settings.count;
  /* Only the device knows a shared batch's count. */
  const bool corrects = args->running_variance && !norm->biased_running_variance && !c.is_shared;
  if (corrects && count == 1) {
    return TT_INVALID("running_variance: x of shape %s has one value for each statistic, which has "
                      "no unbiased variance",
                      tt_show_shape(c.x->rank, c.x->shape).text);
  }
  job->result[TT_RUNNING_MEAN] = update_running(&c, step, &c.view[RUNNING_MEAN], 1);
  job->result[TT_RUNNING_VARIANCE] =
      update_running(&c, step, &c.view[RUNNING_VARIANCE], corrects ? count / (count - 1) : 1);
  return tt_call_finish(&c.call);
}

/* The arguments that both gradient passes have, in the order that both list them. */
enum { X, DY, THIRD_INPUT, WEIGHT, BIAS, MEAN, RSTD, DWEIGHT, DBIAS, DX };

static unsigned use_of_mean(const trimtab_norm *norm) {
  return norm->kind == TRIMTAB_RMS_NORM ? SAVED : SAVED | TT_REQUIRED;
}

static tt_step *begin_gradient_pass(norm_call *c) {
  tt_step *step = begin_pass(c);
  tt_job *job = &step->job;
  job->parameter[TT_WEIGHT] = tt_step_read(step, &c->view[WEIGHT], 1);
  if (job->form.rule != TT_IDENTITY) {
    job->parameter[TT_BIAS] = tt_step_read(step, &c->view[BIAS], 0);
  }
  if (job->settings.centred) {
    job->saved[TT_MEAN] = tt_step_read(step, &c->view[MEAN], 0);
  }
  job->saved[TT_RSTD] = tt_step_read(step, &c->view[RSTD], 0);
  job->dparam[TT_DWEIGHT] = tt_step_write(step, &c->view[DWEIGHT]);
  job->dparam[TT_DBIAS] = tt_step_write(step, &c->view[DBIAS]);
  return step;
}

static trimtab_status backward(const trimtab_context *context, const trimtab_norm *norm,
                               const trimtab_norm_backward_args *args, size_t *measure) {
  TT_TRY(tt_check_norm(norm));
  TT_TRY(tt_check_struct("args", args, sizeof *args));
  enum { DRESIDUAL = DX + 1, LOCAL_SUMS, GLOBAL_SUMS, COUNT };
  tt_argument arguments[COUNT] = {{"x", args->x, ELEMENTS | TT_REQUIRED},
                                  {"dy", args->dy, ELEMENTS | TT_REQUIRED},
                                  {"dsum", args->dsum, ELEMENTS},
                                  {"weight", args->weight, PARAMETER},
                                  {"bias", args->bias, PARAMETER},
                                  {"mean", args->mean, use_of_mean(norm)},
                                  {"rstd", args->rstd, SAVED | TT_REQUIRED},
                                  {"dweight", args->dweight, PARAMETER | TT_WRITTEN},
                                  {"dbias", args->dbias, PARAMETER | TT_WRITTEN},
                                  {"dx", args->dx, ELEMENTS | TT_WRITTEN},
                                  {"dresidual", args->dresidual, BROADCAST | TT_WRITTEN},
                                  {"local_sums", args->local_sums, TT_WRITTEN},
                                  {"global_sums", args->global_sums, 0}};
  norm_call c;
  TT_TRY(open_norm(&c, context, norm, TT_NORM_BACKWARD, arguments, COUNT, measure));
  if (tt_count(c.x) == 0) {
    return finish_empty(&c, arguments, COUNT);
  }
  tt_step *step = begin_gradient_pass(&c);
  const tt_view *dresidual = &c.view[DRESIDUAL];
  if (dresidual->data && is_by_channel(step, dresidual) &&
      (step->job.channels == 1 || tt_frame_varies(&step->frame, dresidual, TT_CHANNEL))) {
    step->job.dparam[TT_DRESIDUAL] = tt_step_write(step, dresidual);
  } else if (dresidual->data) {
    if (!args->dx) {
      c.view[DX] = tt_dense_view(&c.call.arena, &step->frame, c.x->dtype);
    }
    tt_sum_to_shape(&c.call, c.x->rank, c.x->shape, &c.view[DX], dresidual);
  }
  tt_step_operands(step, &c.view[X], &c.view[DX]);
  return tt_call_finish(&c.call);
}

static trimtab_status double_backward(const trimtab_context *context, const trimtab_norm *norm,
                                      const trimtab_norm_double_backward_args *args,
                                      size_t *measure) {
  TT_TRY(tt_check_norm(norm));
  TT_TRY(tt_check_struct("args", args, sizeof *args));
  enum { DDY = DX + 1, DDWEIGHT, DDBIAS, LOCAL_SUMS, GLOBAL_SUMS, COUNT };
  tt_argument arguments[COUNT] = {{"x", args->x, ELEMENTS | TT_REQUIRED},
                                  {"dy", args->dy, ELEMENTS | TT_REQUIRED},
                                  {"ddx", args->ddx, ELEMENTS},
                                  {"weight", args->weight, PARAMETER},
                                  {"bias", args->bias, PARAMETER},
                                  {"mean", args->mean, use_of_mean(norm)},
                                  {"rstd", args->rstd, SAVED | TT_REQUIRED},
                                  {"dweight", args->dweight, PARAMETER | TT_WRITTEN},
                                  {"dbias", args->dbias, PARAMETER | TT_WRITTEN},
                                  {"dx", args->dx, ELEMENTS | TT_WRITTEN},
                                  {"ddy", args->ddy, ELEMENTS | TT_WRITTEN},
                                  {"ddweight", args->ddweight, PARAMETER},
                                  {"ddbias", args->ddbias, PARAMETER},
                                  {"local_sums", args->local_sums, TT_WRITTEN},
                                  {"global_sums", args->global_sums, 0}};
  norm_call c;
  TT_TRY(open_norm(&c, context, norm, TT_NORM_DOUBLE_BACKWARD, arguments, COUNT, measure));
  if (tt_count(c.x) == 0) {
    return finish_empty(&c, arguments, COUNT);
  }
  tt_step *step = begin_gradient_pass(&c);
  step->job.parameter[TT_DDWEIGHT] = tt_step_read(step, &c.view[DDWEIGHT], 0);
  step->job.parameter[TT_DDBIAS] = tt_step_read(step, &c.view[DDBIAS], 0);
  tt_step_operands(step, &c.view[X], &c.view[DX]);
  return tt_call_finish(&c.call);
}

TT_EXPORT_PASSES(norm)
