/* Lays out a direct launch over rows or columns. */
#include "plan/gpu/register.h"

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

int tt_gpu_take_mailboxes(tt_gpu_plan *plan, int words, int64_t blocks) {
  return tt_gpu_take_shared(plan,
                            2 * blocks * plan->threads / TT_WARP * words * (int)sizeof(float));
}

static int take_transposed(tt_gpu_plan *plan, int64_t words) {
  return tt_gpu_take_shared(
      plan, plan->direct.transposes ? words * TT_SEATS_PITCH * (int)sizeof(float) : 0);
}

bool tt_gpu_sums_are_totals(const tt_job *job) {
  return job->form.formula == TT_NORM_BACKWARD && job->gathers && job->group == 1;
}

bool tt_gpu_direct_collects(const tt_job *job, int64_t parts) {
  return tt_signature_of(job->form).totals > 0 &&
         ((parts > 1 && !tt_gpu_sums_are_totals(job)) ||
          (tt_is_norm(job->form.formula) && job->outer > 1));
}

static bool has_plain_vectors(const tt_job *job) {
  bool all = true;
  for (const tt_vector *each = job->parameter; each < job->parameter + TT_MAX_PARAMETERS; each++) {
    all &= !each->data || each->outer_stride == 0;
  }
  for (const tt_vector *each = job->saved; each < job->saved + TT_MAX_SAVED; each++) {
    all &= job->form.formula == TT_NORM_FORWARD || (each->data && each->dtype == TRIMTAB_FLOAT32);
  }
  return all;
}

static bool is_brief(const tt_job *job, const tt_gpu_plan *plan) {
  const bool has_residual = job->form.formula == TT_NORM_FORWARD
                                ? tt_gpu_has_sum(job)
                                : job->input[TT_DSUM].data || job->total[TT_DRESIDUAL].to.data;
  return tt_is_norm(job->form.formula) && job->traversal == TT_ROWS && plan->direct.is_regular &&
         job->gathers && !plan->choice.split && plan->choice.parts == 1 && !has_residual &&
         plan->has_tidy_parameters && has_plain_vectors(job);
}

void tt_gpu_lay_out_direct(const tt_job *job, tt_gpu_plan *plan) {
  const tt_gpu_choice *choice = &plan->choice;
  const tt_signature signature = tt_signature_of(job->form);
  tt_direct_plan *direct = &plan->direct;
  const bool merges_units = job->gathers && !choice->split;
  const int64_t crew_cells = merges_units ? job->group : 1, crews = choice->tile / crew_cells;
  direct->tile = tt_small_divisor_of(choice->tile);
  direct->width = tt_small_divisor_of(job->cells);
  direct->group = tt_small_divisor_of(job->group);
  direct->crew_cells = tt_small_divisor_of(crew_cells);
  direct->crew_threads = tt_small_divisor_of(tt_gpu_crew_threads(crew_cells * choice->lanes));
  direct->elements = (int)(job->segments * job->length);
  direct->transposes = job->traversal == TT_COLUMNS && choice->lanes > 1 && choice->tile > 1;
  plan->steps = (int)tt_divide_up(direct->elements, choice->parts * choice->lanes);
  direct->part_elements = plan->steps * choice->lanes;
  plan->lanes = tt_small_divisor_of(choice->lanes);
  plan->team = tt_small_divisor_of(choice->parts);
  plan->states = job->group * choice->parts;
  plan->threads = (int)tt_round_up(crews * direct->crew_threads.value, TT_WARP);
  plan->blocks = tt_divide_up(job->outer * job->cells, choice->tile) * choice->parts;
  find_pitch(job, direct);
  tt_gpu_survey_parameters(job, plan, 1);
  direct->is_brief = is_brief(job, plan);
  direct->sums_are_totals = tt_gpu_sums_are_totals(job);

  plan->states_at = tt_gpu_take_mailboxes(plan, signature.state, merges_units ? choice->parts : 1);
  plan->totals_at = tt_gpu_take_mailboxes(plan, signature.totals, 1);
  plan->exchange_at =
      tt_gpu_take_shared(plan, 2 * (int64_t)sizeof(uint64_t) * plan->threads / TT_WARP);
  direct->transposed_at = take_transposed(plan, signature.state);
  direct->transposed_totals_at = take_transposed(plan, signature.totals);
}
