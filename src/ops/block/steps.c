/* Plans a pointwise block as one job, laid out as the reduction to its broadcast operands. Those
 * are its parameters. Only a gradient that is broadcast in another way takes a further step. */
#include "ops/block/activation.h"
#include "ops/block/pointwise.h"
#include "ops/reduction/reduction.h"

enum {
  X = TT_BLOCK_X,
  BIAS = TT_BLOCK_BIAS,
  GATE = TT_BLOCK_GATE,
  SKIP = TT_BLOCK_SKIP,
  SLOPE = TT_BLOCK_SLOPE,
  Y = TT_BLOCK_Y
};

static int64_t count_along(tt_shape shape, unsigned axes) {
  int64_t count = 1;
  for (int axis = 0; axis < shape.rank; axis++) {
    count *= tt_has_axis(axes, axis) ? shape.extents[axis] : 1;
  }
  return count;
}

/* Gives the axes that the parameters share. The slope is always one. y may lie over
 * another operand that shares none, and only an input allows that. */
static unsigned choose_parameters(const tt_pointwise_block *block, bool *is_parameter) {
  unsigned shared = tt_axes_shared(block->shape, &block->operand[SLOPE]);
  for (int i = GATE; i >= BIAS; i--) {
    const unsigned both = shared & tt_axes_shared(block->shape, &block->operand[i]);
    is_parameter[i] =
        count_along(block->shape, both) > 1 || (both == shared && block->order != TRIMTAB_FORWARD);
    shared = is_parameter[i] ? both : shared;
  }
  return shared;
}

/* Follows the memory order of the first view that is not broadcast. One that is staged anyway has
 * no say in which axes merge. */
static tt_frame frame_of(tt_shape shape, const tt_view *const *all, int count, unsigned reduced) {
  tt_view views[1 + TT_OPERANDS + TT_MAX_PARAMETERS];
  for (int i = count - 1, has_lead = false; i >= 0; i--) {
    if (all[i]->data && (!has_lead || tt_still_axes(shape.rank, shape.extents, all[i]) == 0)) {
      views[0] = *all[i], has_lead = true;
    }
  }
  const tt_frame memory = tt_frame_memory_order(shape.rank, shape.extents, views);
  int kept = 1;
  for (int i = 0; i < count && memory.begin[TT_ROLES] > 0; i++) {
    if (all[i]->data && (uint64_t)all[i]->strides[memory.axis[memory.begin[TT_ROLES] - 1]] <= 1) {
      views[kept++] = *all[i];
    }
  }
  return tt_frame_reduction(shape.rank, shape.extents, views, kept, reduced);
}

static tt_form form_of(const tt_pointwise_block *block, const tt_view *inputs) {
  tt_form form = {TT_POINTWISE_FORWARD + block->order, tt_pointwise_rule(block->activation),
                  tt_common_dtype(TT_NO_DTYPE, &block->operand[Y].value)};
  form.rule = tt_has_rule(form.formula, form.rule) ? form.rule : TT_ANY;
  for (int i = 0; i < TT_MAX_INPUTS; i++) {
    form.dtype = tt_common_dtype(form.dtype, &inputs[i]);
  }
  for (int i = X; i <= GATE; i++) {
    form.dtype = tt_dtype_to_write(form.dtype, block->shape, &block->operand[i].gradient);
  }
  form.dtype = tt_common_dtype(form.dtype, &block->operand[Y].direction);
  return form;
}

static void connect_parameter(tt_call *call, tt_step *step, tt_shape shape, int index,
                              const tt_varied *operand) {
  tt_job *job = &step->job;
  job->parameter[index] = tt_step_read(step, &operand->value, index == TT_PW_GATES ? 1.0F : 0.0F);
  job->parameter[index + TT_PW_DIRECTIONS] = tt_step_read(step, &operand->direction, 0);
  job->dparam[index] = tt_dparam_for(call, step, shape, &operand->gradient);
}

void tt_add_pointwise_steps(tt_call *call, const tt_pointwise_block *block) {
  static const tt_varied absent;
  const tt_shape shape = block->shape;
  const tt_varied *given = block->operand, *x = &given[X], *y = &given[Y];
  const bool is_forward = block->order == TRIMTAB_FORWARD;
  if (given[SKIP].gradient.data) { /* first, since dx may lie over dy */
    tt_sum_to_shape(call, shape.rank, shape.extents, &y->gradient, &given[SKIP].gradient);
  }
  if (!(y->value.data || y->direction.data || x->gradient.data || given[BIAS].gradient.data ||
        given[GATE].gradient.data || given[SLOPE].gradient.data)) {
    return;
  }
  bool is_parameter[TT_BLOCK_OPERANDS];
  const unsigned shared = choose_parameters(block, is_parameter);
  const tt_varied *bias = is_parameter[BIAS] ? &absent : &given[BIAS];
  const tt_varied *gate = is_parameter[GATE] ? &absent : &given[GATE];
  tt_view inputs[TT_MAX_INPUTS] = {[TT_PW_X] = x->value,
                                   [TT_PW_GATE] = gate->value,
                                   [TT_PW_SKIP] = is_forward ? given[SKIP].value : y->gradient,
                                   [TT_PW_BIAS] = bias->value,
                                   [TT_PW_DDX] = x->direction,
                                   [TT_PW_DDGATE] = gate->direction,
                                   [TT_PW_DDSKIP] = given[SKIP].direction};
  tt_view outputs[TT_MAX_OUTPUTS] = {is_forward ? y->value : x->gradient, [TT_PW_DDY] =
                                                                              y->direction};
  const tt_view *views[] = {&x->value,
                            &outputs[0],
                            &inputs[TT_PW_SKIP],
                            &y->direction,
                            &x->direction,
                            &given[GATE].value,
                            &given[GATE].direction,
                            &given[BIAS].value,
                            &given[SKIP].direction,
                            &given[SLOPE].value};
  const tt_frame frame = frame_of(shape, views, sizeof views / sizeof views[0], shared);
  inputs[TT_PW_DDX] = tt_add_views(call, &frame, shape, form_of(block, inputs).dtype, &x->direction,
                                   &bias->direction);

  tt_step *step = tt_call_step(call, &frame, form_of(block, inputs));
  tt_job *job = &step->job;
  job->reduces = false;
  tt_describe_activation(block->activation, block->negative_slope, job);
  job->settings.gate_is_input = gate->value.data != NULL;
  job->settings.moves[0] = given[GATE].direction.data != NULL;
  connect_parameter(call, step, shape, TT_PW_BIASES, is_parameter[BIAS] ? &given[BIAS] : &absent);
  connect_parameter(call, step, shape, TT_PW_GATES, is_parameter[GATE] ? &given[GATE] : &absent);
  connect_parameter(call, step, shape, TT_PW_SLOPES, &given[SLOPE]);
  tt_sum_output(call, step, shape, &outputs[TT_PW_DX], &bias->gradient);
  outputs[TT_PW_DGATE] = tt_output_for(call, step, shape, &gate->gradient);
  tt_step_operands(step, inputs, outputs);
}

tt_view tt_add_views(tt_call *call, const tt_frame *frame, tt_shape shape, trimtab_dtype dtype,
                     const tt_view *a, const tt_view *b) {
  if (!a->data || !b->data) {
    return a->data ? *a : *b;
  }
  const tt_view sum = tt_dense_view(
      &call->arena, frame, tt_compute_dtype(tt_common_dtype(tt_common_dtype(dtype, a), b)));
  tt_add_pointwise_steps(
      call, &(tt_pointwise_block){.shape = shape,
                                  .operand = {[X].value = *a, [SKIP].value = *b, [Y].value = sum}});
  return sum;
}
