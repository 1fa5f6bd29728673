/* Chooses and lays out a register-resident launch over rows. */
#include "plan/gpu/register.h"

enum {
  BLOCK_THREADS = 256,
  MOST_ROUNDS = 512 /* whose parameter gradients are added up one by one, in one register */
};

/* More columns leave fewer threads to merge, but parameter gradients leave no registers for them.
 */
static int columns_of(const tt_job *job) {
  const bool is_wide = job->channels > TT_REGISTER_COLUMNS;
  return TT_REGISTER_COLUMNS * (is_wide && tt_signature_of(job->form).dparams == 0 ? 2 : 1);
}

/* Whole vectors serve many rows better, and the choice must not depend on their number. */
bool tt_gpu_choose_register_rows(const tt_gpu *gpu, const tt_job *job, tt_gpu_choice *choice) {
  const int columns = columns_of(job);
  if (!tt_gpu_is_ragged(job) || job->channels > (int64_t)TT_ROW_THREADS * columns) {
    return false;
  }
  const int64_t lanes = tt_gpu_reducer_threads(tt_divide_up(job->channels, columns));
  const int resident = TT_ROW_THREADS * tt_gpu_register_row_blocks(job->form, columns);
  const int64_t share =
      tt_round_up(tt_divide_up(job->outer, gpu->multiprocessors), tt_divide_up(TT_WARP, lanes));
  const int64_t tile = tt_min(tt_max(BLOCK_THREADS / lanes, 1), share);
  const int64_t tiles = tt_divide_up(job->outer, tile);
  const int64_t wave = gpu->multiprocessors * (resident / (tile * lanes));
  *choice = (tt_gpu_choice){.method = TT_REGISTER,
                            .tile = (int)tile,
                            .lanes = (int)lanes,
                            .items = columns,
                            .parts = 1,
                            .bands = tt_min(tiles, wave * tt_divide_up(tiles, wave * MOST_ROUNDS))};
  return true;
}

static bool has_one_pitch(const tt_job *job) {
  const int64_t pitch = tt_first_operand(job)->strides[0];
  bool all = job->outer_rank == 1 && job->outer <= INT32_MAX / 4 && pitch == (int)pitch;
  for (int i = 0; i < TT_OPERANDS; i++) {
    all &= !tt_operand_at(job, i)->data || tt_operand_at(job, i)->strides[0] == pitch;
  }
  return all;
}

void tt_gpu_lay_out_register_rows(const tt_job *job, tt_gpu_plan *plan) {
  const tt_gpu_choice *choice = &plan->choice;
  const tt_signature signature = tt_signature_of(job->form);
  tt_register_plan *registers = &plan->registers;
  plan->lanes = tt_small_divisor_of(choice->lanes);
  plan->group_blocks = tt_small_divisor_of(1);
  plan->threads = choice->tile * choice->lanes;
  plan->blocks = choice->bands;
  plan->steps = (int)tt_divide_up(job->outer, choice->bands * choice->tile);
  tt_gpu_survey_parameters(job, plan, 1);
  registers->elements = (int)job->channels;
  registers->is_regular = has_one_pitch(job) && plan->has_aligned_parameters;
  registers->pitch = (int)tt_first_operand(job)->strides[0];
  registers->joins_rows = choice->lanes < TT_WARP && registers->pitch == job->channels;

  const int64_t column_bytes = (int64_t)plan->threads * choice->items * (int)sizeof(float);
  plan->states_at = tt_gpu_take_partials(plan, signature.state, 1);
  plan->exchange_at = tt_gpu_take_shared(plan, choice->lanes < TT_WARP ? column_bytes : 0);
  plan->dparams_at =
      tt_gpu_take_shared(plan, tt_has_dparams(job) ? tt_row_dparams(job->form) * column_bytes : 0);
}
