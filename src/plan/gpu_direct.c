/* Lays out a direct launch. */
#include "plan/gpu_direct.h"

#include <stdlib.h>

static int64_t segment_stride(const tt_job *job, const tt_stream *stream) {
  return job->segments > 1 ? stream->strides[job->outer_rank] : job->length;
}

bool tt_gpu_is_regular(const tt_job *job) {
  const int64_t stride = segment_stride(job, tt_first_stream(job));
  bool all = job->outer_rank == 1 && job->segment_rank == 1 &&
             llabs(stride) <= INT32_MAX / 2 / job->segments;
  for (int i = 0; i < TT_STREAMS; i++) {
    const tt_stream *stream = tt_stream_at(job, i);
    all &= !stream->data || (!stream->is_splat && segment_stride(job, stream) == stride);
  }
  return all;
}

static void find_pitch(const tt_job *job, tt_direct_plan *direct) {
  const int64_t stride = segment_stride(job, tt_first_stream(job));
  direct->is_regular = tt_gpu_is_regular(job);
  direct->run = tt_small_divisor_of(job->length);
  direct->pitch = job->traversal == TT_ROWS ? 1 : (int)stride;
  direct->jump = job->traversal == TT_ROWS ? (int)(stride - job->length) : 0;
}

/* Team::merge's mailboxes, for all of a block's crews. */
static int take_mailboxes(tt_gpu_plan *plan, int words, int64_t blocks) {
  return tt_gpu_take_shared(plan,
                            2 * blocks * plan->threads / TT_WARP * words * (int)sizeof(float));
}

static int take_transposed(tt_gpu_plan *plan, int64_t words) {
  return tt_gpu_take_shared(
      plan, plan->direct.transposes ? words * TT_SEATS_PITCH * (int)sizeof(float) : 0);
}

void tt_gpu_lay_out_direct(const tt_job *job, tt_gpu_plan *plan) {
  const tt_gpu_choice *choice = &plan->choice;
  const tt_signature signature = tt_signature_of(job->form);
  tt_direct_plan *direct = &plan->direct;
  const bool is_lines = job->traversal == TT_LINES, merges_units = job->gathers && !choice->split;
  const int64_t width = is_lines ? 1 : job->cells, group = is_lines ? 1 : job->group;
  const int64_t crew_cells = merges_units ? group : 1, crews = choice->tile / crew_cells;
  direct->tile = tt_small_divisor_of(choice->tile);
  direct->width = tt_small_divisor_of(width);
  direct->group = tt_small_divisor_of(group);
  direct->crew_cells = tt_small_divisor_of(crew_cells);
  direct->crew_threads = tt_small_divisor_of(tt_gpu_crew_threads(crew_cells * choice->lanes));
  direct->elements = (int)(is_lines ? job->cells : job->segments * job->length);
  direct->transposes = job->traversal == TT_COLUMNS && choice->lanes > 1 && choice->tile > 1;
  plan->steps = (int)tt_divide_up(direct->elements, choice->parts * choice->lanes);
  direct->part_elements = plan->steps * choice->lanes;
  plan->lanes = tt_small_divisor_of(choice->lanes);
  plan->team = tt_small_divisor_of(choice->parts);
  plan->states = group * choice->parts;
  plan->threads = (int)tt_round_up(crews * direct->crew_threads.value, TT_WARP);
  plan->blocks = tt_divide_up(job->outer * width, choice->tile) * choice->parts;
  find_pitch(job, direct);
  plan->has_wide_parameters = tt_gpu_has_parameters_like(job, TRIMTAB_FLOAT32, 1);
  plan->has_tidy_parameters =
      plan->has_wide_parameters || tt_gpu_has_parameters_like(job, job->form.dtype, 1);
  direct->is_regular &= !is_lines || (plan->has_tidy_parameters && !job->parameter[TT_OFFSET].data);

  plan->states_at = take_mailboxes(plan, signature.state, merges_units ? choice->parts : 1);
  plan->totals_at = take_mailboxes(plan, signature.totals, 1);
  plan->exchange_at =
      tt_gpu_take_shared(plan, 2 * (int64_t)sizeof(uint64_t) * plan->threads / TT_WARP);
  direct->transposed_at = take_transposed(plan, signature.state);
  direct->transposed_totals_at = take_transposed(plan, signature.totals);
}
