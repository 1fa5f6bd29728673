/* Lays out a register-resident launch over an inner or outer reduction. */
#include "plan/gpu/register.h"

#include <stdlib.h>

static int64_t segment_stride(const tt_job *job, const tt_operand *operand) {
  return job->segments > 1 ? operand->strides[job->outer_rank] : job->length;
}

bool tt_gpu_is_regular(const tt_job *job) {
  const int64_t stride = segment_stride(job, tt_first_operand(job));
  bool all = job->outer_rank == 1 && job->segment_rank == 1 &&
             llabs(stride) <= INT32_MAX / 2 / job->segments;
  for (int i = 0; i < TT_OPERANDS; i++) {
    const tt_operand *operand = tt_operand_at(job, i);
    all &= !operand->data || (!operand->is_splat && segment_stride(job, operand) == stride);
  }
  return all;
}

static void find_pitch(const tt_job *job, tt_register_plan *registers) {
  const int64_t stride = segment_stride(job, tt_first_operand(job));
  registers->is_regular = tt_gpu_is_regular(job);
  registers->run = tt_small_divisor_of(job->length);
  registers->pitch = job->traversal == TT_INNER_REDUCTION ? 1 : (int)stride;
  registers->jump = job->traversal == TT_INNER_REDUCTION ? (int)(stride - job->length) : 0;
}

int tt_gpu_take_partials(tt_gpu_plan *plan, int words, int64_t blocks) {
  return tt_gpu_take_shared(plan,
                            2 * blocks * plan->threads / TT_WARP * words * (int)sizeof(float));
}

static int take_transposed(tt_gpu_plan *plan, int64_t words) {
  return tt_gpu_take_shared(
      plan, plan->registers.transposes ? words * TT_TRANSPOSE_PITCH * (int)sizeof(float) : 0);
}

unsigned tt_gpu_summed_dparams(const tt_job *job) {
  return job->reduces && job->group_size == 1 ? tt_signature_of(job->form).summed : 0;
}

bool tt_gpu_register_collects(const tt_job *job, int64_t parts) {
  return tt_signature_of(job->form).dparams > 0 &&
         ((parts > 1 && !tt_gpu_summed_dparams(job)) ||
          (tt_is_norm(job->form.formula) && job->outer > 1));
}

void tt_gpu_lay_out_register(const tt_job *job, tt_gpu_plan *plan) {
  const tt_gpu_choice *choice = &plan->choice;
  const tt_signature signature = tt_signature_of(job->form);
  tt_register_plan *registers = &plan->registers;
  const bool merges_groups = job->reduces && !choice->split;
  const int64_t reducer_channels = merges_groups ? job->group_size : 1,
                reducers = choice->tile / reducer_channels;
  registers->tile = tt_small_divisor_of(choice->tile);
  registers->width = tt_small_divisor_of(job->channels);
  registers->group_size = tt_small_divisor_of(job->group_size);
  registers->reducer_channels = tt_small_divisor_of(reducer_channels);
  registers->reducer_threads =
      tt_small_divisor_of(tt_gpu_reducer_threads(reducer_channels * choice->lanes));
  registers->elements = (int)(job->segments * job->length);
  registers->transposes =
      job->traversal == TT_OUTER_REDUCTION && choice->lanes > 1 && choice->tile > 1;
  plan->steps = (int)tt_divide_up(registers->elements, choice->parts * choice->lanes);
  registers->part_elements = plan->steps * choice->lanes;
  plan->lanes = tt_small_divisor_of(choice->lanes);
  plan->group_blocks = tt_small_divisor_of(choice->parts);
  plan->states = job->group_size * choice->parts;
  plan->threads = (int)tt_round_up(reducers * registers->reducer_threads.value, TT_WARP);
  plan->blocks = tt_divide_up(job->outer * job->channels, choice->tile) * choice->parts;
  find_pitch(job, registers);
  tt_gpu_survey_parameters(job, plan, 1);
  plan->sums_are_dparams = tt_gpu_summed_dparams(job) != 0;

  plan->states_at = tt_gpu_take_partials(plan, signature.state, merges_groups ? choice->parts : 1);
  plan->dparams_at = tt_gpu_take_partials(plan, signature.dparams, 1);
  plan->exchange_at =
      tt_gpu_take_shared(plan, 2 * (int64_t)sizeof(uint64_t) * plan->threads / TT_WARP);
  registers->transposed_at = take_transposed(plan, signature.state);
  registers->transposed_dparams_at = take_transposed(plan, signature.dparams);
}
