#include "plan/gpu/rnn/plan.h"

enum { MOST_STEPWISE_TEAMS = 4096, SCOUT_LEAD = 2 };

static int bits_of(int64_t power_of_two) { return __builtin_ctzll((uint64_t)power_of_two); }

static int take(int *used, int64_t bytes) {
  const int at = *used;
  *used += (int)tt_round_up(bytes, TT_VECTOR_BYTES);
  return at;
}

static void lay_out_memory(tt_rnn_plan *plan, const tt_scan *scan) {
  const tt_rnn_choice *choice = &plan->choice;
  const tt_cell_signature cell = tt_cell_of(scan->cell);
  const bool is_stepwise = choice->scope == TT_STEPWISE;
  const int64_t units = INT64_C(1) << plan->unit_bits;
  const int64_t real_bytes = tt_dtype_bytes(tt_compute_dtype(scan->dtype));
  const int64_t slab_pitch = tt_rnn_slab_pitch(scan->cell, scan->kind);
  const int64_t carry_bytes = plan->elements * real_bytes * cell.carries * choice->tiles;
  plan->partials_at = plan->stage_bytes = plan->message_slabs * (int)slab_pitch;
  take(&plan->stage_bytes, (int64_t)choice->unit_tiles * choice->splits * TT_SLOTS *
                               tt_rnn_slot_pitch(scan->cell, scan->kind, scan->dtype));

  int used = choice->stages * plan->stage_bytes;
  plan->outbox_at = take(
      &used, choice->scope == TT_IN_CLUSTER
                 ? tt_rnn_slabs(scan->dtype, tt_divide_up(plan->elements, TT_SLOTS)) * slab_pitch
                 : 0);
  plan->weights_at = take(&used, (int64_t)choice->unit_tiles * choice->splits * plan->shared_slabs *
                                     cell.matrices * TT_WEIGHT_SLAB_BYTES);
  plan->carries_at = take(&used, is_stepwise ? 0 : carry_bytes);
  plan->parameters_at = take(&used, units * tt_rnn_parameter_words(scan->cell) * real_bytes);
  plan->spans_at = take(&used, (int64_t)sizeof(tt_span) * choice->tiles * TT_TILE_SPANS);
  plan->mbarriers_at = take(&used, 2 * sizeof(uint64_t));
  plan->shared_bytes = used;

  if (choice->scope > TT_IN_CLUSTER) {
    const size_t teams = (size_t)plan->launch_teams;
    plan->tile_bytes =
        (size_t)(plan->sent_slabs * slab_pitch * (choice->scope == TT_IN_FLAGGED_GRID ? 2 : 1));
    plan->half_bytes = plan->tile_bytes * (size_t)choice->tiles * teams;
    plan->scratch_carries = 2 * plan->half_bytes;
    plan->scratch_counters = plan->scratch_carries +
                             (is_stepwise ? teams * (size_t)(plan->team_blocks * carry_bytes) : 0);
    plan->scratch_bytes =
        plan->scratch_counters + (choice->scope == TT_IN_GRID ? teams * TT_SCRATCH_ALIGNMENT : 0);
  }
}

tt_rnn_plan tt_rnn_lay_out(const tt_gpu *gpu, const tt_scan *scan, tt_rnn_choice choice) {
  tt_rnn_plan plan = {.choice = choice};
  const int64_t units = (int64_t)choice.unit_tiles * TT_UNIT_TILE;
  plan.unit_bits = bits_of(units);
  plan.slot_bits = bits_of(choice.slots);
  plan.elements = (int)tt_max(TT_WARP, units * choice.slots);
  plan.threads =
      choice.unit_tiles * choice.splits * TT_WARP + choice.elements_apart * plan.elements;
  plan.slabs = (int)tt_rnn_slabs(scan->dtype, scan->hidden);
  /* Scratch starts out undefined, so a team that meets there sends whole slabs. */
  const int64_t covered = choice.scope > TT_IN_CLUSTER
                              ? (int64_t)plan.slabs * TT_SLAB_BYTES / tt_dtype_bytes(scan->dtype)
                              : scan->hidden;
  plan.team_blocks = (int)tt_divide_up(covered, units);
  plan.sent_slabs = (int)tt_rnn_slabs(scan->dtype, plan.team_blocks * units);
  if (choice.scope != TT_STEPWISE) {
    plan.held_slabs = (int)tt_round_up(tt_divide_up(plan.slabs, choice.splits), 2);
    plan.shared_slabs = (int)tt_max(plan.held_slabs - tt_rnn_register_slabs(scan->cell), 0);
    plan.message_slabs = (int)tt_max((int64_t)plan.held_slabs * choice.splits, plan.sent_slabs);
  }
  plan.teams = tt_divide_up(scan->sequences.batch, (int64_t)choice.slots * choice.tiles);
  const int64_t most_blocks =
      tt_rnn_is_cooperative(choice.scope) ? gpu->multiprocessors : INT32_MAX;
  plan.launch_teams = tt_min(plan.teams, most_blocks / plan.team_blocks);
  if (choice.scope == TT_STEPWISE) {
    plan.launch_teams = tt_min(plan.launch_teams, MOST_STEPWISE_TEAMS);
  }
  plan.scout_lead = choice.scope == TT_STEPWISE ? 0 : SCOUT_LEAD;
  lay_out_memory(&plan, scan);
  return plan;
}

bool tt_rnn_fits(const tt_gpu *gpu, const tt_rnn_plan *plan) {
  const tt_rnn_scope scope = plan->choice.scope;
  return plan->launch_teams > 0 && plan->elements <= plan->threads &&
         plan->threads <= TT_SCAN_THREADS &&
         plan->shared_bytes + TT_BLOCK_RESERVED_BYTES <= gpu->shared_bytes &&
         (scope == TT_STEPWISE || (scope == TT_IN_BLOCK) == (plan->team_blocks == 1)) &&
         (scope != TT_IN_CLUSTER || plan->team_blocks <= gpu->max_cluster);
}
