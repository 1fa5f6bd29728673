/* Tries every way to hold a scan's weights on chip, and takes the one that a model of a step finds
 * fastest. */
#include "plan/gpu/rnn/plan.h"

#include <stdio.h>

/* `sharing` is the number of blocks on a multiprocessor, which has four tensor cores. */
static void count_rounds(const tt_scan *scan, const tt_rnn_plan *plan, int64_t sharing,
                         double rounds, tt_scan_terms *terms) {
  const tt_rnn_choice *choice = &plan->choice;
  const bool is_backward = scan->kind == TT_SCAN_BACKWARD,
             is_double = scan->dtype == TRIMTAB_FLOAT64;
  const double matrices = tt_cell_of(scan->cell).matrices / 3.0; /* the costs are a GRU's */
  const double slabs = rounds * plan->held_slabs * matrices;
  const double turns =
      slabs * (double)tt_divide_up(sharing * choice->unit_tiles * choice->splits, 4);
  if (tt_rnn_uses_tensor_cores(scan->dtype, scan->allow_tf32)) {
    /* With fewer matrices a slab of the messages takes just as long to read. */
    *(is_backward ? &terms->backward_slab : &terms->slab) += slabs / fmin(matrices, 1);
    *(is_double ? &terms->float64_turn : &terms->turn) += turns;
  } else {
    terms->plain_slot += rounds * choice->slots;
    terms->plain_turn += turns * choice->slots;
  }
  *(is_double ? &terms->float64_formula : &terms->formula) += rounds;
  terms->shared_slab +=
      rounds * matrices *
      (double)(sharing * choice->unit_tiles * choice->splits * plan->shared_slabs) *
      (tt_rnn_uses_tensor_cores(scan->dtype, scan->allow_tf32) ? 1 : choice->slots);
  terms->backward_formula += rounds * is_backward;
  terms->inline_operands += rounds * !choice->elements_apart;
  terms->eight_splits += rounds * (choice->splits == 8);
  terms->element_warp += rounds * (double)(sharing * plan->elements) / TT_WARP;
}

static void count_steps(const tt_scan *scan, const tt_rnn_plan *plan, int64_t sharing,
                        int64_t count, tt_scan_terms *terms) {
  const tt_rnn_choice *choice = &plan->choice;
  const double steps = (double)count, rounds = steps * choice->tiles;
  const double received = rounds * (double)(sharing * plan->slabs * TT_SLAB_BYTES * choice->slots *
                                            tt_message_count(tt_round_of(scan, 0)));
  count_rounds(scan, plan, sharing, rounds, terms);
  if (choice->scope == TT_IN_CLUSTER) {
    terms->cluster_byte += received;
  } else if (choice->scope == TT_IN_FLAGGED_GRID) {
    terms->flagged += steps;
    terms->flagged_byte += received;
  } else if (choice->scope == TT_IN_GRID) {
    terms->grid += steps;
    terms->grid_byte += received;
    terms->unstaged_tile += (rounds - steps) * (choice->stages == 1);
  }
}

/* Teams that find no room wait for others to finish their whole scan. */
static tt_scan_terms terms_of(const tt_gpu *gpu, const tt_scan *scan, const tt_rnn_plan *plan) {
  tt_scan_terms terms = {0};
  if (tt_rnn_is_cooperative(plan->choice.scope)) {
    count_steps(scan, plan, 1, tt_divide_up(plan->teams, plan->launch_teams), &terms);
    return terms;
  }
  const int64_t most_sharing =
      tt_min(TT_SCAN_THREADS / plan->threads,
             gpu->shared_bytes / (plan->shared_bytes + TT_BLOCK_RESERVED_BYTES));
  const int64_t side_by_side =
      tt_max(1, gpu->clustered_multiprocessors[plan->team_blocks] / plan->team_blocks);
  const int64_t deep = tt_divide_up(plan->teams, side_by_side), rest = deep % most_sharing;
  count_steps(scan, plan, most_sharing, deep / most_sharing, &terms);
  count_steps(scan, plan, rest, rest > 0, &terms);
  return terms;
}

typedef struct search {
  const tt_gpu *gpu;
  const tt_scan *scan;
  tt_rnn_choice best;
  double cycles;
} search;

static tt_knobs knobs_of(tt_rnn_choice choice) {
  return (tt_knobs){.scope = (int)choice.scope + 1,
                    .apart = choice.elements_apart + 1,
                    .tile = choice.unit_tiles,
                    .parts = choice.splits,
                    .slots = choice.slots,
                    .stages = choice.stages};
}

static void consider(search *s, tt_rnn_choice choice) {
  const tt_rnn_plan plan = tt_rnn_lay_out(s->gpu, s->scan, choice);
  if (tt_rnn_fits(s->gpu, &plan)) {
    const tt_scan_terms terms = terms_of(s->gpu, s->scan, &plan);
    const double cycles =
        tt_predict(s->gpu, TT_MODEL(s->gpu, scan, TT_SCAN_TERMS), &terms, knobs_of(choice));
    if (cycles < s->cycles) {
      s->best = choice;
      s->cycles = cycles;
    }
  }
}

static void consider_block_shape(search *s, int unit_tiles, int splits) {
  const int64_t batch = s->scan->sequences.batch;
  const int64_t team_blocks = tt_divide_up(s->scan->hidden, (int64_t)unit_tiles * TT_UNIT_TILE);
  const bool has_spare_warps = unit_tiles * splits < TT_SCAN_WARPS;
  const int64_t room = tt_min(TT_SLOTS, TT_SCAN_THREADS / (unit_tiles * TT_UNIT_TILE));
  const tt_rnn_choice shape = {.unit_tiles = unit_tiles, .splits = splits, .tiles = 1};
  if (team_blocks <= s->gpu->max_cluster) {
    tt_rnn_choice choice = shape;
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
    tt_rnn_choice choice = shape;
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

tt_rnn_choice tt_rnn_choose_stepwise(const tt_scan *scan) {
  const int64_t most_tiles = tt_rnn_stepwise_tiles(scan->cell, scan->dtype, scan->allow_tf32);
  const int64_t batch = scan->sequences.batch;
  return (tt_rnn_choice){.scope = TT_STEPWISE,
                         .unit_tiles = 1,
                         .splits = TT_SCAN_WARPS,
                         .slots = (int)tt_min(TT_SLOTS, tt_power_of_two_up(batch)),
                         .tiles = (int)tt_min(most_tiles, tt_divide_up(batch, TT_SLOTS)),
                         .stages = 1};
}

tt_rnn_choice tt_rnn_choose(const tt_gpu *gpu, const tt_scan *scan) {
  search s = {gpu, scan, tt_rnn_choose_stepwise(scan), INFINITY};
  const int64_t slabs = tt_rnn_slabs(scan->dtype, scan->hidden);
  for (int splits = 1; splits <= TT_SCAN_WARPS; splits *= 2) {
    for (int unit_tiles = 1; unit_tiles * splits <= TT_SCAN_WARPS; unit_tiles *= 2) {
      if (slabs <= (int64_t)splits * tt_rnn_held_slabs(scan->cell) &&
          gpu->forced.scope != TT_STEPWISE + 1) {
        consider_block_shape(&s, unit_tiles, splits);
      }
    }
  }
  if (gpu->logs) {
    static const char *const KINDS[] = {"FORWARD", "TANGENT", "BACKWARD"};
#define NAME_CELL(name, ...) #name,
    static const char *const CELLS[] = {TT_EACH_CELL(NAME_CELL)};
    const tt_knobs knobs = knobs_of(s.best);
    fprintf(stderr, "trimtab: plan %s_%s %s %lldx%lldx%lld", CELLS[scan->cell], KINDS[scan->kind],
            tt_dtype_name(scan->dtype), (long long)scan->sequences.steps,
            (long long)scan->sequences.batch, (long long)scan->hidden);
    tt_log_knobs(&knobs);
  }
  return s.best;
}
