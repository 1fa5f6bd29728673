/* The norms: checks, then one job for each pass. */
#include "ops/norm/norm.h"

#include "ops/norm/sums.h"
#include "ops/reduction/reduction.h"

#include <string.h>

static bool is_a(const tt_argument *argument, unsigned kind) {
  return (argument->use & kind) == kind;
}

/* Where a norm's parameters and statistics lie along the axes of x. */
typedef struct norm_axes {
  bool is_row_norm;
  int first_parameter, end_of_parameters, first_statistic, end_of_statistics;
  int64_t statistics_shape[TRIMTAB_MAX_RANK];
} norm_axes;

typedef struct norm_call {
  tt_call call;
  tt_request *request;
  const trimtab_norm *norm;
  const trimtab_tensor *x;
  int count; /* of the rows before the sums */
  tt_form form;
  bool is_shared;
  tt_half half;
  norm_axes axes;
  tt_view view[TT_NORM_SLOTS];
} norm_call;

static trimtab_status find_axes(const trimtab_norm *norm, const trimtab_tensor *x,
                                norm_axes *axes) {
  const bool is_row_norm = norm->kind <= TRIMTAB_RMS_NORM;
  if (x->rank < (is_row_norm ? 1 : 2)) {
    return TT_INVALID("x: has rank %d, and this norm needs at least %d", x->rank,
                      is_row_norm ? 1 : 2);
  }
  if (is_row_norm && (norm->axis < -x->rank || norm->axis >= x->rank)) {
    return TT_INVALID("axis: %d is out of range for x of shape %s", norm->axis,
                      tt_show_shape(x->rank, x->shape).text);
  }
  const int axis = (norm->axis + x->rank) % x->rank;
  *axes = is_row_norm ? (norm_axes){true, axis, x->rank, 0, axis, {0}}
                      : (norm_axes){false, 1, 2, norm->kind == TRIMTAB_BATCH_NORM, 2, {0}};
  memcpy(axes->statistics_shape, x->shape, sizeof x->shape);
  if (norm->kind == TRIMTAB_GROUP_NORM) {
    TT_TRY(tt_check_groups(norm, x->shape[1]));
    axes->statistics_shape[1] = norm->groups;
  }
  return TRIMTAB_OK;
}

trimtab_status tt_describe_norm_output(const tt_request *request, int row, trimtab_tensor *output) {
  const trimtab_tensor *x = request->arguments[0].tensor;
  *output = tt_dense_like(x);
  if (is_a(&request->arguments[row], TT_NORM_STATISTIC)) {
    norm_axes axes;
    TT_TRY(find_axes(&request->options.norm, x, &axes));
    output->dtype = tt_compute_dtype(x->dtype);
    output->rank = axes.end_of_statistics - axes.first_statistic;
    memcpy(output->shape, axes.statistics_shape + axes.first_statistic,
           (size_t)output->rank * sizeof(int64_t));
  } else if (!request->options.is_row_major) {
    return TRIMTAB_OK;
  }
  tt_set_strides(output, NULL, 0);
  return TRIMTAB_OK;
}

static trimtab_status find_view(const norm_call *c, const tt_argument *argument, tt_view *view) {
  const trimtab_tensor *x = c->x;
  const norm_axes *axes = &c->axes;
  if (is_a(argument, TT_NORM_RUNNING) && c->norm->kind < TRIMTAB_INSTANCE_NORM) {
    return TT_INVALID("%s: only batch and instance norm have running statistics", argument->name);
  }
  if (is_a(argument, TT_NORM_PARAMETER)) {
    return tt_view_along(argument, x->shape, axes->first_parameter, axes->end_of_parameters, view);
  }
  if (is_a(argument, TT_NORM_SAVED)) {
    TT_TRY(tt_check_dtype(argument, tt_compute_dtype(x->dtype)));
  }
  if (is_a(argument, TT_NORM_STATISTIC)) {
    return tt_view_along(argument, axes->statistics_shape, axes->first_statistic,
                         axes->end_of_statistics, view);
  }
  TT_TRY(tt_check_dtype(argument, x->dtype));
  TT_TRY(is_a(argument, TT_NORM_BROADCAST) ? tt_check_broadcasts(argument, x->rank, x->shape)
                                           : tt_check_shape(argument, x->rank, x->shape));
  *view = tt_view_of(argument->tensor, x->rank);
  return TRIMTAB_OK;
}

/* Drops the tensors that have all of `use`. */
static void leave_out(norm_call *c, unsigned use) {
  for (int i = 0; i < c->count; i++) {
    if (is_a(&c->request->arguments[i], use)) {
      c->request->arguments[i].tensor = NULL;
      c->view[c->request->pass->rows[i].slot].data = NULL;
    }
  }
}

/* Checks everything, and fills c->view. */
static trimtab_status open_norm(norm_call *c, tt_request *request, tt_formula formula) {
  const trimtab_norm *norm = &request->options.norm;
  const tt_row *rows = request->pass->rows;
  tt_argument *arguments = request->arguments;
  c->request = request, c->norm = norm, c->x = arguments[0].tensor;
  c->count = request->pass->count - 2;
  TT_TRY(tt_check_norm(norm));
  for (int i = 0; i < c->count; i++) {
    if (is_a(&arguments[i], TT_NORM_RUNNING)) {
      arguments[i].use |= norm->use_running_statistics ? TT_REQUIRED : TT_WRITTEN;
    } else if (rows[i].slot == TT_AS_SAVED + TT_MEAN && norm->kind == TRIMTAB_RMS_NORM) {
      arguments[i].use &= ~(unsigned)TT_REQUIRED;
    }
  }
  TT_TRY(tt_call_open(&c->call, request));
  TT_TRY(tt_check_arguments(&c->call, arguments, request->pass->count));
  c->form = (tt_form){formula, tt_class_of(norm->activation), c->x->dtype};
  TT_TRY(find_axes(norm, c->x, &c->axes));
  memset(c->view, 0, sizeof c->view);
  for (int i = 0; i < c->count; i++) {
    TT_TRY(arguments[i].tensor ? find_view(c, &arguments[i], &c->view[rows[i].slot]) : TRIMTAB_OK);
  }
  const tt_argument *local = &arguments[c->count], *global = local + 1;
  c->is_shared = local->tensor || global->tensor;
  if (local->tensor) { /* the first half writes its sums and nothing else */
    leave_out(c, TT_WRITTEN);
  }
  const int64_t channels = c->x->shape[c->axes.first_parameter];
  return c->is_shared ? tt_find_half(norm, c->form, channels, local, global, &c->half) : TRIMTAB_OK;
}

/* With no elements, statistics are NaN (all ones, in any float type) and sums are 0. */
static trimtab_status finish_empty(norm_call *c) {
  for (int i = 0; i < c->request->pass->count; i++) {
    const tt_argument *argument = &c->request->arguments[i];
    if (is_a(argument, TT_WRITTEN) && !is_a(argument, TT_NORM_RUNNING)) {
      tt_call_fill(&c->call, argument->tensor, is_a(argument, TT_NORM_STATISTIC) ? UINT64_MAX : 0);
    }
  }
  return tt_call_finish(&c->call);
}

static tt_step *begin_pass(norm_call *c) {
  const trimtab_tensor *x = c->x;
  const tt_view *lead = &c->view[TT_AS_INPUT];
  const unsigned batch = 1, channel = 2, spatial = tt_axes_below(x->rank) & ~(batch | channel);
  const tt_frame frame =
      c->axes.is_row_norm
          ? tt_frame_row_norm(x->rank, x->shape, lead, c->axes.first_parameter)
          : tt_frame_channels(x->rank, x->shape, lead, channel,
                              c->norm->kind == TRIMTAB_BATCH_NORM ? batch | spatial : spatial);
  tt_step *step = tt_call_step(&c->call, &frame, c->form);
  tt_describe_norm(c->norm, &step->job);
  if (c->is_shared) {
    step->job.is_shared = true;
    step->half = c->half;
  }
  return step;
}

/* Gives the job what is in the views, but for its running results. */
static void connect(const norm_call *c, tt_step *step) {
  tt_job *job = &step->job;
  const tt_signature signature = tt_signature_of(job->form);
  const tt_view absent = {0};
  tt_step_operands(step, &c->view[TT_AS_INPUT], &c->view[TT_AS_OUTPUT]);
  for (int i = 0; i < signature.parameters; i++) {
    const tt_view *view =
        signature.unread & TT_PARAMETER(i) ? &absent : &c->view[TT_AS_PARAMETER + i];
    job->parameter[i] = tt_step_read(step, view, signature.ones & TT_PARAMETER(i) ? 1.0F : 0.0F);
  }
  for (int i = job->settings.centred ? 0 : TT_RSTD; i < signature.saved; i++) {
    job->saved[i] = tt_step_read(step, &c->view[TT_AS_SAVED + i], 0);
  }
  for (int i = 0; i < signature.results; i++) {
    job->result[i] =
        tt_step_write(step, signature.running >> i & 1 ? &absent : &c->view[TT_AS_RESULT + i]);
  }
  for (int i = 0; i < signature.dparams; i++) {
    job->dparam[i] = tt_step_write(step, &c->view[TT_AS_DPARAM + i]);
  }
}

static void move_view(norm_call *c, int to, int from) {
  c->view[to] = c->view[from];
  c->view[from].data = NULL;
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

trimtab_status tt_plan_norm_forward(tt_request *request) {
  norm_call c;
  trimtab_tensor stand_in;
  TT_TRY(open_norm(&c, request, TT_NORM_FORWARD));
  const trimtab_norm *norm = c.norm;
  if (c.is_shared && c.half.is_second && tt_count(c.x) == 0) {
    /* This process still needs the others' statistics. Its job has an element for each channel,
     * which it neither reads nor writes. */
    stand_in = trimtab_dense(NULL, c.x->dtype, 2, (int64_t[]){1, c.x->shape[1]});
    c.x = &stand_in;
    leave_out(&c, TT_IN_PLACE);
  }
  if (tt_count(c.x) == 0) {
    return finish_empty(&c);
  }
  tt_step *step = begin_pass(&c);
  tt_job *job = &step->job;
  const tt_view *residual = &c.view[TT_AS_INPUT + TT_RESIDUAL], *running = &c.view[TT_AS_RESULT];
  tt_view *outputs = &c.view[TT_AS_OUTPUT];
  job->prepares = residual->data != NULL;
  /* With one element to a channel, an output may lie over the residual. Only an input allows that.
   */
  if (job->prepares && job->segments * job->length > 1 && is_by_channel(step, residual)) {
    move_view(&c, TT_AS_PARAMETER + TT_OFFSET, TT_AS_INPUT + TT_RESIDUAL);
  }
  if ((job->prepares || outputs[TT_SUM].data) && c.call.backend->stores_prologue &&
      !outputs[TT_Y].data) {
    outputs[TT_Y] = tt_dense_view(&c.call.arena, &step->frame, c.x->dtype);
  }
  if (norm->use_running_statistics) {
    move_view(&c, TT_AS_SAVED, TT_AS_RESULT + TT_RUNNING_MEAN);
    move_view(&c, TT_AS_SAVED + 1, TT_AS_RESULT + TT_RUNNING_VARIANCE);
  }
  connect(&c, step);
  const double count = job->settings.count;
  /* Only the device knows a shared batch's count. */
  const bool corrects =
      running[TT_RUNNING_VARIANCE].data && !norm->biased_running_variance && !c.is_shared;
  if (corrects && count == 1) {
    return TT_INVALID("running_variance: x of shape %s has one value for each statistic, which has "
                      "no unbiased variance",
                      tt_show_shape(c.x->rank, c.x->shape).text);
  }
  job->result[TT_RUNNING_MEAN] = update_running(&c, step, &running[TT_RUNNING_MEAN], 1);
  job->result[TT_RUNNING_VARIANCE] =
      update_running(&c, step, &running[TT_RUNNING_VARIANCE], corrects ? count / (count - 1) : 1);
  return tt_call_finish(&c.call);
}

trimtab_status tt_plan_norm_backward(tt_request *request) {
  norm_call c;
  TT_TRY(open_norm(&c, request, TT_NORM_BACKWARD));
  if (tt_count(c.x) == 0) {
    return finish_empty(&c);
  }
  tt_step *step = begin_pass(&c);
  tt_view *dresidual = &c.view[TT_AS_DPARAM + TT_DRESIDUAL], *dx = &c.view[TT_AS_OUTPUT + TT_DX];
  if (dresidual->data &&
      !(is_by_channel(step, dresidual) &&
        (step->job.channels == 1 || tt_frame_varies(&step->frame, dresidual, TT_CHANNEL)))) {
    if (!dx->data) {
      *dx = tt_dense_view(&c.call.arena, &step->frame, c.x->dtype);
    }
    tt_sum_to_shape(&c.call, c.x->rank, c.x->shape, dx, dresidual);
    dresidual->data = NULL;
  }
  connect(&c, step);
  return tt_call_finish(&c.call);
}

trimtab_status tt_plan_norm_double_backward(tt_request *request) {
  norm_call c;
  TT_TRY(open_norm(&c, request, TT_NORM_DOUBLE_BACKWARD));
  if (tt_count(c.x) == 0) {
    return finish_empty(&c);
  }
  connect(&c, begin_pass(&c));
  return tt_call_finish(&c.call);
}
