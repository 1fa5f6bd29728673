/* Every plan for a recurrent scan can be launched, and covers it. None of this needs a GPU. */
#include "harness/planning.h"
#include "plan/gpu/rnn/plan.h"

enum { SCANS = 20000 };

static tt_scan random_scan(uint64_t *random) {
  tt_scan scan = {.kind = random_below(random, TT_SCAN_KINDS)};
  scan.dtype = random_below(random, TRIMTAB_BFLOAT16 + 1);
  scan.allow_tf32 = random_below(random, 2);
  scan.cell = random_below(random, TT_CELLS);
  scan.outputs = scan.hidden = random_size(random, 14);
  scan.sequences.batch = random_size(random, random_below(random, 4) ? 10 : 30);
  return scan;
}

static void check_plan(const tt_gpu *gpu, const tt_scan *scan, tt_rnn_choice choice) {
  const tt_rnn_plan plan = tt_rnn_lay_out(gpu, scan, choice);
  const int64_t units = (int64_t)choice.unit_tiles * TT_UNIT_TILE;
  const int64_t blocks = plan.launch_teams * plan.team_blocks;
  assert_in_range(plan.threads, units * choice.slots, TT_SCAN_THREADS);
  assert_in_range(plan.shared_bytes, 1, gpu->shared_bytes - TT_BLOCK_RESERVED_BYTES);
  assert_in_range(blocks, 1,
                  tt_rnn_is_cooperative(choice.scope) ? gpu->multiprocessors : INT32_MAX);
  assert_true(plan.team_blocks * units >= scan->hidden);
  assert_true(plan.teams * choice.tiles * choice.slots >= scan->sequences.batch);
  if (choice.scope <= TT_IN_CLUSTER) {
    assert_in_range(plan.team_blocks, 1, choice.scope == TT_IN_BLOCK ? 1 : gpu->max_cluster);
  }
  assert_true(choice.tiles == 1 || choice.scope > TT_IN_FLAGGED_GRID);
  if (choice.scope == TT_IN_FLAGGED_GRID) { /* every polled word is sent, by a whole team */
    assert_int_equal(plan.team_blocks * units * tt_dtype_bytes(scan->dtype),
                     plan.sent_slabs * TT_SLAB_BYTES);
    assert_true(plan.threads >= choice.slots * TT_SLAB_BYTES / (TT_VECTOR_BYTES / 2));
  }
  if (choice.scope != TT_STEPWISE) {
    assert_in_range(plan.held_slabs, 2, tt_rnn_held_slabs(scan->cell));
    assert_true((int64_t)plan.held_slabs * choice.splits * TT_SLAB_BYTES >=
                scan->hidden * tt_dtype_bytes(scan->dtype));
  }
}

/* The stepwise plan must always work, since it stands in where a grid is refused. */
static void every_plan_fits_its_card_and_covers_its_scan(void **state) {
  (void)state;
  uint64_t random = 1;
  for (int i = 0; i < SCANS; i++) {
    const tt_scan scan = random_scan(&random);
    for (const tt_gpu *gpu = gpus(); gpu < gpus() + GPU_COUNT; gpu++) {
      check_plan(gpu, &scan, tt_rnn_choose(gpu, &scan));
      check_plan(gpu, &scan, tt_rnn_choose_stepwise(&scan));
    }
  }
}

static void an_h100_holds_rows_of_weights_up_to_4096_bytes(void **state) {
  (void)state;
  uint64_t random = 2;
  for (int i = 0; i < SCANS; i++) {
    const tt_scan scan = random_scan(&random);
    const int64_t bytes = scan.hidden * tt_dtype_bytes(scan.dtype);
    const bool is_held = tt_rnn_choose(gpus(), &scan).scope != TT_STEPWISE;
    if (bytes <= (scan.cell == TT_PROJECTED_LSTM ? 2048 : 4096)) {
      assert_true(is_held);
    } else if (bytes > (scan.cell == TT_RNN ? 8192 : 4096)) {
      assert_false(is_held);
    }
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_plan_fits_its_card_and_covers_its_scan),
      cmocka_unit_test(an_h100_holds_rows_of_weights_up_to_4096_bytes)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
