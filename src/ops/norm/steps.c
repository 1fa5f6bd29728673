/* Plans a norm with its block. The usual blocks are one job, whose rule has just their operands.
 *
 * A scale and a shift for each sample become the weight and the bias, in a small job of their own
 * if the norm has those too. A branch that the rule has no place for is a pointwise block's job. */
#include "ops/block/pointwise.h"
#include "ops/norm/sums.h"
#include "ops/reduction/reduction.h"

enum {
  BRANCH = TT_OF_BRANCH,
  INPUT_BIAS = TT_OF_INPUT_BIAS,
  GATE = TT_OF_GATE,
  RESIDUAL = TT_OF_RESIDUAL,
  SUM = TT_OF_SUM,
  WEIGHT = TT_OF_WEIGHT,
  BIAS = TT_OF_BIAS,
  SCALE = TT_OF_SCALE,
  SHIFT = TT_OF_SHIFT,
  SKIP = TT_OF_SKIP,
  SLOPE = TT_OF_SLOPE,
  Y = TT_OF_Y,
  ARRIVING = TT_OF_ARRIVING
};

enum { FEWEST_SAMPLE_ROWS = 8 }; /* that repay their own parameters */

static const tt_varied ABSENT;

typedef struct planner {
  tt_norm_call *c;
  tt_call *call;
  tt_varied *of;
  tt_shape shape;
  bool is_forward, is_rows, is_across, by_segment;
  tt_frame frame;
  tt_frame arrays;   /* the same, but the rows of one sample are segments */
  unsigned unvaried; /* the axes along which no array varies */
  double weight_offset, scale_offset;
  tt_varied unfolded[SHIFT + 1]; /* the weight, bias, scale and shift that have been folded */
  bool folds;
} planner;

static bool has(const planner *p, int operand) { return tt_is_present(&p->of[operand]); }

static unsigned axes_of(const tt_frame *frame, tt_role role) {
  unsigned axes = 0;
  for (int at = frame->begin[role]; at < frame->begin[role + 1]; at++) {
    axes |= 1U << frame->axis[at];
  }
  return axes;
}

/* Whether it has at most one value for each channel of each sample. */
static bool is_array(const planner *p, int operand) {
  return !has(p, operand) || (p->unvaried & ~tt_axes_shared(p->shape, &p->of[operand])) == 0;
}

static void move(planner *p, int to, int from) {
  p->of[to] = p->of[from];
  p->of[from] = ABSENT;
}

/* ---- Frames ---- */

/* An axis that has others inside it is an outer reduction's segments. Where no rule has parameters
 * by segment, its weight and bias go by element, in the place of a scale and a shift. */
static bool frame_across(planner *p, const tt_view *lead) {
  const tt_shape shape = p->shape;
  const tt_frame memory = tt_frame_memory_order(shape.rank, shape.extents, lead);
  unsigned inside = 0;
  for (int at = memory.begin[TT_ROLES] - 1; at >= 0 && memory.axis[at] != p->c->axis; at--) {
    inside |= 1U << memory.axis[at];
  }
  if (inside == 0 || shape.extents[p->c->axis] == 1 || has(p, SCALE) || has(p, SHIFT) ||
      has(p, SLOPE)) {
    return false;
  }
  p->frame = tt_frame_channels(shape.rank, shape.extents, lead, inside, 1U << p->c->axis);
  p->by_segment = p->call->context->device.type == TRIMTAB_CUDA && !has(p, SKIP) &&
                  (p->is_forward || !p->of[Y].value.data) && !p->of[ARRIVING].gradient.data;
  if (!p->by_segment) {
    p->scale_offset = !p->of[WEIGHT].value.data;
    move(p, SCALE, WEIGHT);
    move(p, SHIFT, BIAS);
  }
  return p->is_across = true;
}

/* A sample's rows are those of the last outer axes, along which the block's operands stay put. */
static void find_samples(planner *p) {
  static const int VARYING[] = {INPUT_BIAS, GATE, SCALE, SHIFT};
  int *split = &p->arrays.begin[TT_SEGMENT];
  *split = 0;
  for (size_t i = 0; i < sizeof VARYING / sizeof *VARYING; i++) {
    const unsigned shared = has(p, VARYING[i]) ? tt_axes_shared(p->shape, &p->of[VARYING[i]]) : ~0U;
    int at = p->frame.begin[TT_SEGMENT];
    int64_t rows = 1;
    for (; at > *split && tt_has_axis(shared, p->frame.axis[at - 1]); at--) {
      rows *= p->shape.extents[p->frame.axis[at - 1]];
    }
    *split = rows >= FEWEST_SAMPLE_ROWS ? at : *split;
  }
}

static void find_frames(planner *p) {
  const trimtab_norm *norm = p->c->norm;
  const tt_shape shape = p->shape;
  const tt_view *lead = &p->of[p->is_forward ? BRANCH : SUM].value;
  const unsigned batch = 1, channel = 2, spatial = tt_axes_below(shape.rank) & ~(batch | channel);
  if (norm->kind > TRIMTAB_RMS_NORM) {
    p->frame = tt_frame_channels(shape.rank, shape.extents, lead, channel,
                                 norm->kind == TRIMTAB_BATCH_NORM ? batch | spatial : spatial);
  } else if (!(norm->only_axis && frame_across(p, lead))) {
    const int end = norm->only_axis ? p->c->axis + 1 : shape.rank;
    p->frame = tt_frame_channels(shape.rank, shape.extents, lead,
                                 tt_axes_below(end) & ~tt_axes_below(p->c->axis), 0);
    p->is_rows = true;
  }
  p->arrays = p->frame;
  if (p->is_rows) {
    find_samples(p);
  }
  p->unvaried = axes_of(&p->arrays, TT_SEGMENT) | axes_of(&p->arrays, TT_POSITION);
}

/* ---- The scale and the shift ---- */

/* The frame of a job with an element for each channel of each sample. `extents` is room for its
 * shape. */
static tt_frame frame_of_samples(const planner *p, int64_t *extents) {
  for (int axis = 0; axis < p->shape.rank; axis++) {
    extents[axis] = tt_has_axis(p->unvaried, axis) ? 1 : p->shape.extents[axis];
  }
  tt_frame frame =
      tt_frame_without_repeats(&p->arrays, &ABSENT.value, 1U << TT_SEGMENT | 1U << TT_POSITION);
  frame.begin[TT_SEGMENT] = 0;
  return frame;
}

static void add_modulation(planner *p, tt_formula formula) {
  int64_t extents[TRIMTAB_MAX_RANK];
  const tt_frame frame = frame_of_samples(p, extents);
  const tt_shape shape = {p->shape.rank, extents};
  const tt_varied *given = p->unfolded, *weight = &p->of[WEIGHT], *bias = &p->of[BIAS];
  tt_step *step = tt_call_step(p->call, &frame, (tt_form){formula, 0, weight->value.dtype});
  tt_job *job = &step->job;
  job->reduces = false;
  job->parameter[TT_WEIGHT] = tt_step_read(step, &given[WEIGHT].value, 1);
  job->parameter[TT_BIAS] = tt_step_read(step, &given[BIAS].value, 0);
  if (formula == TT_MODULATION_FORWARD) {
    tt_step_operands(step, (tt_view[]){given[SCALE].value, given[SHIFT].value},
                     (tt_view[]){weight->value, bias->value});
    return;
  }
  job->dparam[TT_DWEIGHT] = tt_step_write(step, &given[WEIGHT].gradient);
  job->dparam[TT_DBIAS] = tt_step_write(step, &given[BIAS].gradient);
  tt_view outputs[2] = {tt_output_for(p->call, step, shape, &given[SCALE].gradient)};
  outputs[1] = tt_output_for(p->call, step, shape, &given[SHIFT].gradient);
  tt_step_operands(step, (tt_view[]){given[SCALE].value, weight->gradient, bias->gradient},
                   outputs);
}

/* Leaves a scale or a shift only if it must go by element. */
static void fold(planner *p) {
  tt_varied *of = p->of;
  const bool scales = has(p, SCALE), shifts = has(p, SHIFT) && is_array(p, SHIFT);
  if (p->is_across || !is_array(p, SCALE) || !(scales || shifts)) {
    return;
  }
  if (!has(p, BIAS) && !(scales && has(p, WEIGHT))) {
    p->weight_offset = of[SCALE].value.data ? 1 : -0.0;
    scales ? move(p, WEIGHT, SCALE) : (void)0;
    shifts ? move(p, BIAS, SHIFT) : (void)0;
  } else if (p->c->order != TRIMTAB_DOUBLE_BACKWARD) { /* which would need the first gradients */
    int64_t extents[TRIMTAB_MAX_RANK];
    const tt_frame frame = frame_of_samples(p, extents);
    for (int i = WEIGHT; i <= (shifts ? SHIFT : SCALE); i++) {
      p->folds |= of[i].gradient.data != NULL;
      p->unfolded[i] = of[i];
      of[i] = ABSENT;
    }
    for (int i = WEIGHT; i <= BIAS; i++) {
      const trimtab_dtype real = tt_compute_dtype(p->c->sum_dtype);
      of[i].value = tt_dense_view(&p->call->arena, &frame, real);
      of[i].gradient = p->folds ? tt_dense_view(&p->call->arena, &frame, real) : ABSENT.value;
    }
    add_modulation(p, TT_MODULATION_FORWARD);
  }
}

/* Leaves their sum as the skip, or in a gradient pass what tells the activation's input. */
static void join_shift_and_skip(planner *p) {
  tt_varied *skip = &p->of[SKIP], *shift = &p->of[SHIFT], *y = &p->of[Y];
  if (!p->is_forward && p->c->norm->activation == TRIMTAB_IDENTITY) {
    skip->value = y->value = ABSENT.value;
  } else if (!p->is_forward && y->value.data) {
    skip->value = y->value;
  } else {
    skip->value =
        tt_add_views(p->call, &p->frame, p->shape, p->c->sum_dtype, &skip->value, &shift->value);
  }
  skip->direction = tt_add_views(p->call, &p->frame, p->shape, p->c->sum_dtype, &skip->direction,
                                 &shift->direction);
}

/* Without a rule that has them: through no activation they are dy, and through a straight one their
 * second-order gradients are 0. */
static void settle_shift_and_skip(planner *p) {
  const trimtab_activation activation = p->c->norm->activation;
  const bool is_dy = p->c->order == TRIMTAB_BACKWARD && activation == TRIMTAB_IDENTITY &&
                     !p->of[ARRIVING].gradient.data;
  const bool is_zero =
      p->c->order == TRIMTAB_DOUBLE_BACKWARD && tt_norm_rule(activation) <= TT_RELU;
  for (tt_varied *each = &p->of[SHIFT]; each <= &p->of[SKIP] && (is_dy || is_zero); each++) {
    if (each->gradient.data && is_dy) {
      tt_sum_to_shape(p->call, p->shape.rank, p->shape.extents, &p->of[Y].gradient,
                      &each->gradient);
    } else if (each->gradient.data) {
      const tt_frame own = tt_frame_without_repeats(&p->frame, &each->gradient, ~0U);
      p->call->copy[p->call->copies++] = tt_copy_of(&own, &each->gradient, NULL);
    }
    each->gradient = ABSENT.value;
  }
}

/* ---- The rule ---- */

/* That of all the views that go by element. Only a narrower gradient is left to a copy. */
static trimtab_dtype find_dtype(const planner *p, bool *mixes) {
  const tt_varied *of = p->of;
  const tt_view *views[] = {&of[SUM].value,      &of[SUM].direction,  &of[BRANCH].value,
                            &of[RESIDUAL].value, &of[SCALE].value,    &of[SCALE].direction,
                            &of[SKIP].value,     &of[SKIP].direction, &of[Y].value,
                            &of[Y].gradient,     &of[ARRIVING].value, &of[ARRIVING].gradient};
  trimtab_dtype dtype = p->c->sum_dtype;
  *mixes = false;
  for (size_t i = 0; i < sizeof views / sizeof views[0]; i++) {
    *mixes |= views[i]->data && views[i]->dtype != p->c->sum_dtype;
    dtype = tt_common_dtype(dtype, views[i]);
  }
  const tt_view *written[] = {&of[SUM].gradient,   &of[RESIDUAL].gradient, &of[BRANCH].gradient,
                              &of[SCALE].gradient, &of[SHIFT].gradient,    &of[SKIP].gradient,
                              &of[Y].direction};
  for (size_t i = 0; i < sizeof written / sizeof written[0]; i++) {
    dtype = tt_dtype_to_write(dtype, p->shape, written[i]);
  }
  *mixes |= tt_dtype_bytes(p->c->sum_dtype) == 2 && dtype != p->c->sum_dtype;
  return tt_compute_dtype(p->c->sum_dtype) == tt_compute_dtype(dtype) ? dtype : TRIMTAB_FLOAT32;
}

static bool is_broadcast(const planner *p, const tt_view *view) {
  return view->data && tt_still_axes(p->shape.rank, p->shape.extents, view) != 0;
}

static tt_form choose_form(const planner *p) {
  const tt_varied *of = p->of;
  bool mixes = false;
  tt_form form = {TT_NORM_FORWARD + p->c->order, tt_norm_rule(p->c->norm->activation),
                  find_dtype(p, &mixes)};
  const tt_form with_skip = {form.formula, TT_WITH_SKIP, form.dtype};
  const tt_form with_branch = {form.formula, TT_WITH_BRANCH, form.dtype};
  const bool scales = has(p, SCALE);
  const bool skips = has(p, SKIP) || of[SHIFT].gradient.data || of[ARRIVING].gradient.data;
  const bool is_usual_skip = form.rule <= TT_RELU && !mixes && !of[ARRIVING].value.data &&
                             !is_broadcast(p, &of[SKIP].value) &&
                             !is_broadcast(p, &of[SKIP].direction);
  const bool branches =
      form.rule == TT_IDENTITY &&
      (mixes || of[GATE].value.data || of[INPUT_BIAS].value.data || of[BRANCH].gradient.data);
  if (p->by_segment) {
    form.rule = TT_ACROSS;
  } else if (!scales && skips && is_usual_skip && tt_norm_has_form(with_skip, p->is_rows)) {
    form.rule = TT_WITH_SKIP;
  } else if (!scales && !skips && branches && tt_norm_has_form(with_branch, p->is_rows)) {
    form.rule = TT_WITH_BRANCH;
  } else if (scales || skips || mixes) {
    form.rule = TT_ANY;
  }
  return form;
}

/* ---- The branch ---- */

/* Whether the norm's own job can take it. */
static bool fuses_branch(const planner *p, tt_form form) {
  const tt_varied *of = p->of;
  if (p->is_forward && !has(p, RESIDUAL) && !has(p, GATE) && !has(p, INPUT_BIAS) && !has(p, SUM) &&
      of[BRANCH].value.dtype == p->c->sum_dtype) { /* a first half rounds it too */
    return true;
  }
  if (!is_array(p, GATE) || !is_array(p, INPUT_BIAS) ||
      (p->is_forward && form.dtype != p->c->sum_dtype)) {
    return false;
  }
  const bool is_plain =
      form.rule <= TT_SMOOTH && !has(p, GATE) && !(p->is_rows && has(p, INPUT_BIAS));
  return form.rule == TT_WITH_BRANCH ||
         (is_plain && (p->is_forward || !(of[BRANCH].gradient.data || of[RESIDUAL].gradient.data)));
}

/* Takes the branch's operands out of the norm's, as a block whose result is the sum. */
static tt_pointwise_block take_branch(planner *p) {
  tt_pointwise_block block = {p->c->order, TRIMTAB_IDENTITY, .shape = p->shape,
                              .operand = {[TT_BLOCK_X] = p->of[BRANCH],
                                          [TT_BLOCK_BIAS] = p->of[INPUT_BIAS],
                                          [TT_BLOCK_GATE] = p->of[GATE]}};
  p->of[BRANCH] = p->of[INPUT_BIAS] = p->of[GATE] = ABSENT;
  return block;
}

static tt_view or_room(planner *p, const tt_view *view, trimtab_dtype dtype) {
  return view->data ? *view : tt_dense_view(&p->call->arena, &p->frame, dtype);
}

static void add_forward_branch(planner *p) {
  tt_pointwise_block block = take_branch(p);
  block.operand[TT_BLOCK_SKIP] = p->of[RESIDUAL];
  p->of[BRANCH].value = block.operand[TT_BLOCK_Y].value =
      or_room(p, &p->of[SUM].value, p->c->sum_dtype);
  p->of[RESIDUAL] = p->of[SUM] = ABSENT;
  tt_add_pointwise_steps(p->call, &block);
}

/* The direction of the sum comes of all those before it. */
static void add_second_branch(planner *p) {
  tt_varied *sum = &p->of[SUM], *arriving = &p->of[ARRIVING];
  const bool moves = p->of[BRANCH].direction.data || p->of[INPUT_BIAS].direction.data ||
                     p->of[GATE].direction.data;
  tt_pointwise_block block = take_branch(p);
  tt_varied *result = &block.operand[TT_BLOCK_Y];
  block.operand[TT_BLOCK_SKIP].direction = sum->direction;
  result->gradient = arriving->value;
  result->direction =
      moves ? or_room(p, &arriving->direction, p->c->direction_dtype) : arriving->direction;
  sum->direction = moves ? result->direction : sum->direction;
  *arriving = ABSENT;
  tt_add_pointwise_steps(p->call, &block);
}

/* ---- The job ---- */

static void connect_parameter(planner *p, tt_step *step, int operand, int index, int direction,
                              int dparam) {
  tt_job *job = &step->job;
  const tt_signature signature = tt_signature_of(job->form);
  const tt_varied *given = &p->of[operand];
  job->parameter[index] =
      tt_step_read(step, signature.unread & TT_PARAMETER(index) ? &ABSENT.value : &given->value,
                   signature.ones & TT_PARAMETER(index) ? 1.0F : 0.0F);
  if (given->direction.data) {
    job->parameter[direction] = tt_step_read(step, &given->direction, 0);
  }
  job->dparam[dparam] = tt_dparam_for(p->call, step, p->shape, &given->gradient);
}

/* The job leaves a sum for each vector of each segment, which a further step adds up. */
static void connect_by_segment(planner *p, tt_job *job, int operand, int index) {
  const tt_varied *given = &p->of[operand];
  const int axis = p->c->axis;
  const tt_view *value = &given->value, *direction = &given->direction;
  job->parameter[index] =
      (tt_array){value->data, value->dtype, {operand == WEIGHT}, 0, value->strides[axis]};
  job->parameter[index + TT_DDWEIGHT] =
      (tt_array){direction->data, direction->dtype, .stride = direction->strides[axis]};
  if (given->gradient.data) {
    const trimtab_dtype real = tt_compute_dtype(job->form.dtype);
    const int64_t shape[] = {job->outer, job->segments,
                             tt_divide_up(job->channels, tt_vector_elements(job->form.dtype))};
    const size_t bytes = (size_t)(shape[0] * shape[1] * shape[2] * tt_dtype_bytes(real));
    const tt_view sums = {
        tt_arena_take(&p->call->arena, bytes), real, {shape[1] * shape[2], shape[2], 1}};
    const tt_view to = {
        given->gradient.data, given->gradient.dtype, {0, given->gradient.strides[axis]}};
    job->dparam[index].to = (tt_array){sums.data, real, {0}, sums.strides[0], sums.strides[1]};
    tt_sum_to_shape(p->call, 3, shape, &sums, &to);
  }
}

static void connect_arrays(planner *p, tt_step *step) {
  tt_job *job = &step->job;
  const int rule = job->form.rule;
  for (int i = 0; i < TT_RUNNING_MEAN; i++) {
    const tt_view *view = &p->of[TT_OF_RESULTS + i].value;
    if (p->is_forward) {
      job->result[i] = tt_step_write(step, view);
    } else if (i == TT_RSTD || (i == TT_MEAN && job->settings.centred)) {
      job->saved[i] = tt_step_read(step, view, 0);
    }
  }
  if (p->by_segment) {
    connect_by_segment(p, job, WEIGHT, TT_WEIGHT);
    connect_by_segment(p, job, BIAS, TT_BIAS);
    return;
  }
  step->frame = p->arrays;
  connect_parameter(p, step, WEIGHT, TT_WEIGHT, TT_DDWEIGHT, TT_DWEIGHT);
  connect_parameter(p, step, BIAS, TT_BIAS, TT_DDBIAS, TT_DBIAS);
  if (rule == TT_ANY) {
    connect_parameter(p, step, SLOPE,
                      p->c->order == TRIMTAB_DOUBLE_BACKWARD ? TT_SECOND_SLOPE : TT_SLOPE,
                      TT_DDSLOPE, TT_DSLOPE);
  } else if (has(p, INPUT_BIAS)) {
    p->of[INPUT_BIAS].value =
        p->is_forward || rule == TT_WITH_BRANCH ? p->of[INPUT_BIAS].value : ABSENT.value;
    connect_parameter(p, step, INPUT_BIAS, TT_OFFSET, 0, TT_DRESIDUAL);
  }
  if (rule == TT_WITH_BRANCH && p->c->order != TRIMTAB_DOUBLE_BACKWARD) {
    connect_parameter(p, step, GATE, TT_GATE, 0, TT_DGATE);
  }
  step->frame = p->frame;
}

static void connect_forward(planner *p, tt_step *step) {
  tt_job *job = &step->job;
  tt_varied *of = p->of;
  job->prepares = has(p, RESIDUAL) || has(p, INPUT_BIAS) || has(p, GATE);
  /* With one element to a channel, an output may lie over the residual. Only an input allows that.
   */
  if (!p->is_rows && !has(p, INPUT_BIAS) && job->segments * job->length > 1 &&
      is_array(p, RESIDUAL)) {
    move(p, INPUT_BIAS, RESIDUAL);
  }
  if (tt_signature_of(job->form).prologue && (job->prepares || has(p, SUM)) &&
      p->call->backend->stores_prologue) {
    of[Y].value = or_room(p, &of[Y].value, job->form.dtype); /* there, or else in the sum */
    of[SUM].value = of[Y].value.dtype == job->form.dtype
                        ? of[SUM].value
                        : or_room(p, &of[SUM].value, job->form.dtype);
  }
  const tt_view inputs[] = {of[BRANCH].value, of[has(p, SKIP) ? SKIP : RESIDUAL].value,
                            of[SCALE].value};
  tt_step_operands(step, inputs, (tt_view[]){of[Y].value, of[SUM].value});
}

static void connect_gradients(planner *p, tt_step *step) {
  tt_varied *of = p->of;
  const int rule = step->job.form.rule;
  tt_view inputs[TT_MAX_INPUTS] = {[TT_X] = of[SUM].value,
                                   [TT_DY] = of[Y].gradient,
                                   [TT_DDX] = of[SUM].direction,
                                   [TT_SKIP] = of[SKIP].value,
                                   [TT_DDSKIP] = of[SKIP].direction,
                                   [TT_SCALE] = of[SCALE].value,
                                   [TT_DDSCALE] = of[SCALE].direction};
  tt_view outputs[TT_MAX_OUTPUTS] = {[TT_DDY] = of[Y].direction};
  const int dskip = p->c->order == TRIMTAB_BACKWARD ? TT_DSKIP : TT_SECOND_DSKIP;
  if (p->c->order == TRIMTAB_BACKWARD) {
    inputs[TT_EXTRA_DY] = of[ARRIVING].gradient;
    inputs[rule == TT_ANY || rule == TT_WITH_SKIP ? TT_LATE_DSUM : TT_DSUM] = of[ARRIVING].value;
  }
  if (rule == TT_WITH_BRANCH && p->c->order == TRIMTAB_BACKWARD) {
    inputs[TT_BRANCH] = of[GATE].gradient.data ? of[BRANCH].value : ABSENT.value;
    outputs[TT_DBRANCH] = of[BRANCH].gradient;
  }
  if (rule <= TT_SMOOTH && !p->is_rows && !has(p, INPUT_BIAS) && is_array(p, RESIDUAL)) {
    move(p, INPUT_BIAS, RESIDUAL);
  }
  tt_sum_output(p->call, step, p->shape, &of[SUM].gradient, &of[RESIDUAL].gradient);
  outputs[TT_DX] = of[SUM].gradient;
  tt_sum_output(p->call, step, p->shape, &outputs[dskip], &of[SKIP].gradient);
  tt_sum_output(p->call, step, p->shape, &outputs[dskip], &of[SHIFT].gradient);
  tt_sum_output(p->call, step, p->shape, &outputs[TT_DSCALE], &of[SCALE].gradient);
  tt_step_operands(step, inputs, outputs);
}

static tt_step *add_norm(planner *p, tt_form form) {
  const tt_norm_call *c = p->c;
  tt_step *step = tt_call_step(p->call, &p->frame, form);
  tt_job *job = &step->job;
  if (p->is_rows) {
    job->traversal = TT_ROW_NORM, job->group_size = job->channels;
    job->samples = tt_frame_extent(&p->arrays, TT_OUTER);
  }
  tt_describe_norm(c->norm, job);
  job->settings.weight_offset = p->weight_offset, job->settings.scale_offset = p->scale_offset;
  job->settings.skip_is_y = !p->is_forward && p->of[Y].value.data;
  job->is_shared = c->is_shared;
  if (c->is_shared) {
    tt_connect_sums(c, step);
  }
  (p->is_forward ? connect_forward : connect_gradients)(p, step);
  connect_arrays(p, step);
  return step;
}

tt_step *tt_add_norm_steps(tt_norm_call *c) {
  planner p = {c,
               &c->call,
               c->operand,
               c->shape,
               c->order == TRIMTAB_FORWARD,
               .weight_offset = -0.0,
               .scale_offset = 1};
  find_frames(&p);
  fold(&p);
  settle_shift_and_skip(&p);
  join_shift_and_skip(&p);
  if (c->order == TRIMTAB_DOUBLE_BACKWARD) {
    add_second_branch(&p);
  }
  tt_form form = choose_form(&p);
  tt_pointwise_block after = {.order = TRIMTAB_FORWARD};
  if (p.is_forward && !fuses_branch(&p, form)) {
    add_forward_branch(&p);
    form = choose_form(&p);
  } else if (c->order == TRIMTAB_BACKWARD && !fuses_branch(&p, form) &&
             (p.of[BRANCH].gradient.data || p.of[GATE].gradient.data ||
              p.of[INPUT_BIAS].gradient.data)) {
    after = take_branch(&p);
    after.operand[TT_BLOCK_Y].gradient = p.of[SUM].gradient =
        or_room(&p, &p.of[SUM].gradient, c->sum_dtype);
  } else if (c->order == TRIMTAB_BACKWARD && !fuses_branch(&p, form)) {
    take_branch(&p);
  }
  tt_step *step = add_norm(&p, form);
  if (after.order == TRIMTAB_BACKWARD) {
    tt_add_pointwise_steps(p.call, &after);
  }
  if (p.folds) {
    add_modulation(&p, TT_MODULATION_BACKWARD);
  }
  return step;
}
