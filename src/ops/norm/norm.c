/* The norms' checks, and what only the forward pass has: empty input and running statistics. */
#include "ops/norm/norm.h"

#include "ops/block/activation.h"
#include "ops/norm/sums.h"

#include <string.h>

static bool is_a(const tt_argument *argument, unsigned kind) {
  return (argument->use & kind) == kind;
}

/* Where a norm's parameters and statistics lie along the axes of x. */
typedef struct norm_axes {
  int first_parameter, end_of_parameters, first_statistic, end_of_statistics;
  int64_t statistics_shape[TRIMTAB_MAX_RANK];
} norm_axes;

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
  *axes = !is_row_norm      ? (norm_axes){1, 2, norm->kind == TRIMTAB_BATCH_NORM, 2, {0}}
          : norm->only_axis ? (norm_axes){axis, axis + 1, 0, x->rank, {0}}
                            : (norm_axes){axis, x->rank, 0, axis, {0}};
  memcpy(axes->statistics_shape, x->shape, sizeof x->shape);
  if (is_row_norm) {
    axes->statistics_shape[axis] = 1;
  } else if (norm->kind == TRIMTAB_GROUP_NORM) {
    TT_TRY(tt_check_groups(norm, x->shape[1]));
    axes->statistics_shape[1] = norm->groups;
  }
  return TRIMTAB_OK;
}

static trimtab_dtype wider_of(const trimtab_tensor *x, const trimtab_tensor *residual) {
  return residual && residual->dtype == TRIMTAB_FLOAT32 ? TRIMTAB_FLOAT32 : x->dtype;
}

trimtab_status tt_describe_norm_output(const tt_request *request, int row, trimtab_tensor *output) {
  const tt_options *options = &request->options;
  const trimtab_tensor *x = request->arguments[0].tensor;
  const bool is_y = request->pass->rows[row].slot == TT_OF_Y * TT_VIEWS_EACH;
  *output = tt_dense_like(x);
  output->dtype = is_y && options->y_dtype >= 0 ? (trimtab_dtype)options->y_dtype
                                                : wider_of(x, request->arguments[1].tensor);
  if (is_a(&request->arguments[row], TT_NORM_STATISTIC)) {
    norm_axes axes;
    TT_TRY(find_axes(&options->norm, x, &axes));
    output->dtype = tt_compute_dtype(x->dtype);
    output->rank = 0;
    for (int axis = axes.first_statistic; axis < axes.end_of_statistics; axis++) {
      output->shape[output->rank] = axes.statistics_shape[axis];
      output->rank += !(options->norm.only_axis && axis == axes.first_parameter);
    }
  } else if (!(is_y && options->is_row_major)) {
    return TRIMTAB_OK;
  }
  tt_set_strides(output, NULL, 0);
  return TRIMTAB_OK;
}

/* It is x's, or else one of the two is float32 and the other has 16 bits. */
static trimtab_status check_element_dtype(const tt_argument *argument, trimtab_dtype of_x) {
  const trimtab_dtype own = argument->tensor->dtype;
  const bool mixes = tt_dtype_bytes(own) + tt_dtype_bytes(of_x) == 6;
  return mixes ? TRIMTAB_OK : tt_check_dtype(argument, of_x);
}

static trimtab_status find_view(const trimtab_norm *norm, const trimtab_tensor *x,
                                const norm_axes *axes, const tt_argument *argument, tt_view *view) {
  if (is_a(argument, TT_NORM_RUNNING) && norm->kind < TRIMTAB_INSTANCE_NORM) {
    return TT_INVALID("%s: only batch and instance norm have running statistics", argument->name);
  }
  if (is_a(argument, TT_NORM_SLOPE)) {
    TT_TRY(tt_check_slope(norm->activation, argument));
    const int end =
        tt_count(argument->tensor) == 1 ? axes->first_parameter : axes->end_of_parameters;
    return tt_view_along(argument, x->shape, axes->first_parameter, end, view);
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
  TT_TRY(is_a(argument, TT_NORM_ANY_FLOAT) ? TRIMTAB_OK : check_element_dtype(argument, x->dtype));
  TT_TRY(is_a(argument, TT_NORM_BROADCAST) ? tt_check_broadcasts(argument, x->rank, x->shape)
                                           : tt_check_shape(argument, x->rank, x->shape));
  *view = tt_view_of(argument->tensor, x->rank);
  return TRIMTAB_OK;
}

/* What one operand of the block demands of another. */
static trimtab_status check_block(const tt_norm_call *c) {
  const tt_varied *of = c->operand, *gate = &of[TT_OF_GATE];
  const trimtab_activation activation = c->norm->activation;
  const bool is_second = c->order == TRIMTAB_DOUBLE_BACKWARD;
  const void *skip = of[TT_OF_SKIP].value.data;
  if (activation == TRIMTAB_PRELU && !of[TT_OF_SLOPE].value.data) {
    return TT_INVALID("slope: is required for PReLU");
  }
  if (c->order == TRIMTAB_FORWARD) {
    return skip && skip != tt_unplaced && skip == of[TT_OF_SUM].value.data && !c->call.measure
               ? TT_INVALID("sum: is an output, and overlaps skip")
               : TRIMTAB_OK;
  }
  if (of[TT_OF_Y].value.data &&
      (tt_norm_rule(activation) > TT_RELU ||
       (activation == TRIMTAB_LEAKY_RELU && c->norm->negative_slope < 0))) {
    return TT_INVALID("y: does not tell this activation's input. Give shift and skip");
  }
  if ((is_second ? gate->direction : gate->gradient).data && !of[TT_OF_BRANCH].value.data) {
    return TT_INVALID("branch: is required for %s", is_second ? "ddgate" : "dgate");
  }
  if (is_second && !of[TT_OF_ARRIVING].value.data &&
      (gate->gradient.data || of[TT_OF_INPUT_BIAS].gradient.data ||
       of[TT_OF_BRANCH].gradient.data)) {
    return TT_INVALID("first_dx: is required for dgate, dinput_bias and dbranch");
  }
  return TRIMTAB_OK;
}

/* Drops the tensors that have any of `uses`. */
static void leave_out(tt_norm_call *c, tt_request *request, unsigned uses) {
  for (int i = 0; i < request->pass->count - 2; i++) {
    if (request->arguments[i].use & uses) {
      request->arguments[i].tensor = NULL;
      tt_view_at(c->operand, request->pass->rows[i].slot)->data = NULL;
    }
  }
}

/* Checks everything, and fills in the call. */
static trimtab_status open_norm(tt_norm_call *c, tt_request *request, trimtab_pass order) {
  const trimtab_norm *norm = &request->options.norm;
  const tt_row *rows = request->pass->rows;
  const int count = request->pass->count - 2; /* the rows before the sums */
  tt_argument *arguments = request->arguments;
  const trimtab_tensor *x = arguments[0].tensor;
  TT_TRY(tt_check_norm(norm));
  for (int i = 0; i < count; i++) {
    if (is_a(&arguments[i], TT_NORM_RUNNING)) {
      arguments[i].use |= norm->use_running_statistics ? TT_REQUIRED : TT_WRITTEN;
    } else if (rows[i].slot == (TT_OF_RESULTS + TT_MEAN) * TT_VIEWS_EACH &&
               norm->kind == TRIMTAB_RMS_NORM) {
      arguments[i].use &= ~(unsigned)TT_REQUIRED;
    }
  }
  TT_TRY(tt_call_open(&c->call, request));
  TT_TRY(tt_check_arguments(&c->call, arguments, request->pass->count));
  norm_axes axes;
  TT_TRY(find_axes(norm, x, &axes));
  c->norm = norm, c->order = order, c->shape = (tt_shape){x->rank, x->shape},
  c->axis = axes.first_parameter;
  memset(c->operand, 0, sizeof c->operand);
  for (int i = 0; i < count; i++) {
    TT_TRY(arguments[i].tensor
               ? find_view(norm, x, &axes, &arguments[i], tt_view_at(c->operand, rows[i].slot))
               : TRIMTAB_OK);
  }
  TT_TRY(check_block(c));
  const tt_view *sum = &c->operand[TT_OF_SUM].value;
  c->sum_dtype = sum->data ? sum->dtype : wider_of(x, arguments[1].tensor);
  const tt_view *ddsum = &c->operand[TT_OF_ARRIVING].direction;
  c->direction_dtype = ddsum->data ? ddsum->dtype : c->sum_dtype;
  const tt_argument *local = &arguments[count], *global = local + 1;
  c->is_shared = local->tensor || global->tensor;
  if (local->tensor) { /* the first half writes its sums and nothing else */
    leave_out(c, request, TT_WRITTEN);
  }
  return tt_find_half(c, x->dtype, local, global);
}

/* With no elements, statistics are NaN (all ones, in any float type) and sums are 0. */
static trimtab_status finish_empty(tt_norm_call *c, const tt_request *request) {
  for (int i = 0; i < request->pass->count; i++) {
    const tt_argument *argument = &request->arguments[i];
    if (is_a(argument, TT_WRITTEN) && !is_a(argument, TT_NORM_RUNNING)) {
      tt_call_fill(&c->call, argument->tensor, is_a(argument, TT_NORM_STATISTIC) ? UINT64_MAX : 0);
    }
  }
  return tt_call_finish(&c->call);
}

/* Blends a batch's statistic, times `correction`, into a running one. Instance norm has one for
 * each sample, which go to the workspace and are averaged from there. */
static tt_output_array update_running(tt_norm_call *c, tt_step *step, const tt_view *running,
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
  tt_norm_call c;
  TT_TRY(open_norm(&c, request, TRIMTAB_FORWARD));
  const trimtab_tensor *x = request->arguments[0].tensor;
  const int64_t stand_in[] = {1, x->shape[c.axis]};
  if (c.is_shared && c.half.is_second && tt_count(x) == 0 && stand_in[1] > 0) {
    /* This process still needs the others' statistics. Its job has an element for each channel,
     * which it neither reads nor writes. */
    c.shape = (tt_shape){2, stand_in};
    leave_out(&c, request, TT_NORM_FULL | TT_NORM_BROADCAST);
  } else if (tt_count(x) == 0) {
    return finish_empty(&c, request);
  }
  tt_step *step = tt_add_norm_steps(&c);
  tt_job *job = &step->job;
  const tt_view *mean = &c.operand[TT_OF_RESULTS + TT_RUNNING_MEAN].value;
  const tt_view *variance = &c.operand[TT_OF_RESULTS + TT_RUNNING_VARIANCE].value;
  if (c.norm->use_running_statistics) {
    job->saved[0] = tt_step_read(step, mean, 0);
    job->saved[1] = tt_step_read(step, variance, 0);
    return tt_call_finish(&c.call);
  }
  const double count = job->settings.count;
  /* Only the device knows a shared batch's count. */
  const bool corrects = variance->data && !c.norm->biased_running_variance && !c.is_shared;
  if (corrects && count == 1) {
    return TT_INVALID("running_variance: x of shape %s has one value for each statistic, which has "
                      "no unbiased variance",
                      tt_show_shape(x->rank, x->shape).text);
  }
  job->result[TT_RUNNING_MEAN] = update_running(&c, step, mean, 1);
  job->result[TT_RUNNING_VARIANCE] =
      update_running(&c, step, variance, corrects ? count / (count - 1) : 1);
  return tt_call_finish(&c.call);
}

static trimtab_status plan_gradients(tt_request *request, trimtab_pass order) {
  tt_norm_call c;
  TT_TRY(open_norm(&c, request, order));
  if (tt_count(request->arguments[0].tensor) == 0) {
    return finish_empty(&c, request);
  }
  const tt_step *step = tt_add_norm_steps(&c);
  if (c.is_shared && !c.half.is_second && tt_sums_width(step->job.form) < tt_shared_width(order)) {
    tt_call_fill(&c.call, request->arguments[request->pass->count - 2].tensor, 0);
  }
  return tt_call_finish(&c.call);
}

trimtab_status tt_plan_norm_backward(tt_request *request) {
  return plan_gradients(request, TRIMTAB_BACKWARD);
}

trimtab_status tt_plan_norm_double_backward(tt_request *request) {
  return plan_gradients(request, TRIMTAB_DOUBLE_BACKWARD);
}
