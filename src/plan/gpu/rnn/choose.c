/* Tries every way to hold a scan's weights on chip, and takes the one that a model of a step finds
 * fastest. Its numbers are clock cycles, fitted to the times of all the choices on an H100. */
#include "plan/gpu/rnn/plan.h"

/* `sharing` is the number of blocks on a multiprocessor, which has four tensor cores. */
static int64_t product_cycles(const tt_scan *scan, const tt_gru_plan *plan, int64_t sharing) {
  const tt_gru_choice *choice = &plan->choice;
  const int64_t turns = tt_divide_up(sharing * choice->unit_tiles * choice->splits, 4);
  if (!tt_gru_uses_tensor_cores(scan->dtype, scan->allow_tf32)) {
    return choice->slots * (177 + 36 * turns * plan->held_slabs);
  }
  const int64_t reading = scan->kind == TT_SCAN_BACKWARD ? 80 : 55;
  return plan->held_slabs * (reading + turns * (scan->dtype == TRIMTAB_FLOAT64 ? 168 : 19));
}

static int64_t element_cycles(const tt_scan *scan, const tt_gru_plan *plan, int64_t sharing) {
  const int64_t formula = scan->dtype == TRIMTAB_FLOAT64 ? 1500 : 744;
  const int64_t moving =
      (plan->choice.elements_apart ? 0 : 156) + (scan->kind == TT_SCAN_BACKWARD ? 100 : 0);
  return formula + moving + (plan->choice.splits == 8 ? 56 : 0) +
         30 * sharing * plan->elements / TT_WARP;
}

static int64_t step_cycles(const tt_scan *scan, const tt_gru_plan *plan, int64_t sharing) {
  const tt_gru_choice *choice = &plan->choice;
  const int64_t round = product_cycles(scan, plan, sharing) + element_cycles(scan, plan, sharing);
  const int64_t received = sharing * plan->slabs * TT_SLAB_BYTES * choice->slots *
                           tt_message_count(scan->kind, TT_BOTH_HALVES);
  switch (choice->scope) {
  case TT_IN_BLOCK:
    return round;
  case TT_IN_CLUSTER:
    return round + received / 20;
  case TT_IN_FLAGGED_GRID:
    return 1100 + round + received / 15;
  default:
    return 2374 + choice->tiles * (round + received / 73) +
           (choice->stages == 1 ? 149 * (choice->tiles - 1) : 0);
  }
}

/* Teams that find no room wait for others to finish their whole scan. */
static int64_t all_teams_cycles(const tt_gpu *gpu, const tt_scan *scan, const tt_gru_plan *plan) {
  if (tt_gru_is_cooperative(plan->choice.scope)) {
    return tt_divide_up(plan->teams, plan->launch_teams) * step_cycles(scan, plan, 1);
  }
  const int64_t most_sharing =
      tt_min(TT_SCAN_THREADS / plan->threads,
             gpu->shared_bytes / (plan->shared_bytes + TT_BLOCK_RESERVED_BYTES));
  const int64_t side_by_side =
      tt_max(1, gpu->clustered_multiprocessors[plan->team_blocks] / plan->team_blocks);
  const int64_t deep = tt_divide_up(plan->teams, side_by_side), rest = deep % most_sharing;
  return deep / most_sharing * step_cycles(scan, plan, most_sharing) +
         (rest > 0 ? step_cycles(scan, plan, rest) : 0);
}

typedef struct search {
  const tt_gpu *gpu;
  const tt_scan *scan;
  tt_gru_choice best;
  int64_t cycles;
} search;

static void consider(search *s, tt_gru_choice choice) {
  const tt_gru_plan plan = tt_gru_lay_out(s->gpu, s->scan, choice);
  const int64_t cycles =
      tt_gru_fits(s->gpu, &plan) ? all_teams_cycles(s->gpu, s->scan, &plan) : INT64_MAX;
  if (cycles < s->cycles) {
    s->best = choice;
    s->cycles = cycles;
  }
}

static void consider_block_shape(search *s, int unit_tiles, int splits) {
  const int64_t batch = s->scan->sequences.batch;
  const int64_t team_blocks = tt_divide_up(s->scan->hidden, (int64_t)unit_tiles * TT_UNIT_TILE);
  const bool has_spare_warps = unit_tiles * splits < TT_SCAN_WARPS;
  const int64_t room = tt_min(TT_SLOTS, TT_SCAN_THREADS / (unit_tiles * TT_UNIT_TILE));
  const tt_gru_choice shape = {.unit_tiles = unit_tiles, .splits = splits, .tiles = 1};
  if (team_blocks <= s->gpu->max_cluster) {
    tt_gru_choice choice = shape;
    choice.scope = team_blocks == 1 ? TT_IN_BLOCK : TT_IN_CLUSTER;
    choice.stages = team_blocks == 1 ? 1 : 2;
    for (choice.slots = (int)tt_min(room, tt_power_of_two_up(batch)); choice.slots >= 1;
         choice.slots /= 2) {
      for (int apart = has_spare_warps; apart >= 0; apart--) {
        choice.elements_apart = apart;
        consider(s, choice);
      }
    }
  }
  if (team_blocks > 1 && team_blocks <= s->gpu->multiprocessors) {
    const int64_t share = tt_divide_up(batch, s->gpu->multiprocessors / team_blocks);
    tt_gru_choice choice = shape;
    choice.scope = TT_IN_GRID;
    choice.slots = (int)tt_min(tt_min(TT_SLOTS, (int64_t)splits * TT_WARP / TT_UNIT_TILE),
                               tt_power_of_two_up(share));
    const int64_t tiles = tt_divide_up(share, choice.slots);
    choice.tiles = (int)tt_divide_up(tiles, tt_divide_up(tiles, TT_MAX_TILES));
    for (choice.stages = (int)tt_min(2, choice.tiles); choice.stages >= 1; choice.stages--) {
      consider(s, choice);
    }
    choice.scope = TT_IN_FLAGGED_GRID;
    choice.tiles = choice.stages = 1;
    consider(s, choice);
  }
}

tt_gru_choice tt_gru_choose_stepwise(const tt_scan *scan) {
  const int64_t most_tiles = tt_gru_stepwise_tiles(scan->dtype, scan->allow_tf32);
  const int64_t batch = scan->sequences.batch;
  return (tt_gru_choice){.scope = TT_STEPWISE,
                         .unit_tiles = 1,
                         .splits = TT_SCAN_WARPS,
                         .slots = (int)tt_min(TT_SLOTS, tt_power_of_two_up(batch)),
                         .tiles = (int)tt_min(most_tiles, tt_divide_up(batch, TT_SLOTS)),
                         .stages = 1};
}

tt_gru_choice tt_gru_choose(const tt_gpu *gpu, const tt_scan *scan) {
  search s = {gpu, scan, tt_gru_choose_stepwise(scan), INT64_MAX};
  const int64_t slabs = tt_gru_slabs(scan->dtype, scan->hidden);
  for (int splits = 1; splits <= TT_SCAN_WARPS; splits *= 2) {
    for (int unit_tiles = 1; unit_tiles * splits <= TT_SCAN_WARPS; unit_tiles *= 2) {
      if (slabs <= (int64_t)splits * TT_HELD_SLABS) {
        consider_block_shape(&s, unit_tiles, splits);
      }
    }
  }
  return s.best;
}
