/* Threads that come one after another show who takes what, with no race in it. */
#include "harness/suite.h"

#include "cpu/runtime/threads.h"

enum { MOST_ITEMS = 3000 };

typedef struct ledger {
  int64_t threads, thread; /* the one whose turn it is */
  int64_t first_turn;
  int64_t first_item; /* of the first range of all */
  int takings[MOST_ITEMS];
  int64_t thief[MOST_ITEMS];
} ledger;

static void in_turns(void *pool, int64_t count, trimtab_task task, void *task_state) {
  ledger *l = pool;
  for (int64_t turn = 0; turn < l->threads; turn++) {
    l->thread = (l->first_turn + turn) % l->threads;
    task(count * l->thread / l->threads, count * (l->thread + 1) / l->threads, task_state);
  }
}

static void note_ranges(tt_thief *thief, void *state) {
  ledger *l = state;
  for (tt_range items; (items = tt_next_range(thief)).count > 0;) {
    l->first_item = l->first_item < 0 ? items.first : l->first_item;
    for (int64_t item = items.first; item < items.first + items.count; item++) {
      l->takings[item]++;
      l->thief[item] = l->thread;
    }
  }
}

static const ledger *take(int64_t items, int64_t threads, int64_t first_turn, bool backwards) {
  static ledger l;
  l = (ledger){.threads = threads, .first_turn = first_turn, .first_item = -1};
  trimtab_context context = TRIMTAB_CONTEXT_INIT;
  context.parallel_for = in_turns;
  context.pool = &l;
  tt_parallel_stealing(&context, items, items * TT_TASK_ELEMENTS, backwards, note_ranges, &l);
  return &l;
}

static void every_item_is_taken_once(void **state) {
  (void)state;
  const int64_t counts[] = {1, 2, 7, 128, 1025, MOST_ITEMS};
  for (int i = 0; i < 2 * COUNT_OF(counts); i++) {
    for (int64_t threads = 1; threads <= 40; threads += 3) {
      const ledger *l = take(counts[i / 2], threads, threads / 3, i % 2);
      for (int64_t item = 0; item < MOST_ITEMS; item++) {
        assert_int_equal(l->takings[item], item < counts[i / 2]);
      }
    }
  }
}

static void an_early_thread_starts_on_its_own_range_and_then_helps_three_neighbours(void **state) {
  (void)state;
  enum { THREADS = 8, OWN = 16, EARLY = 1 };
  const bool takes[2][THREADS] = {{1, 1, 0, 0, 0, 0, 1, 1}, {0, 1, 1, 1, 1, 0, 0, 0}};
  for (int backwards = 0; backwards < 2; backwards++) {
    const ledger *l = take((int64_t)THREADS * OWN, THREADS, EARLY, backwards);
    assert_int_equal(l->first_item, EARLY * OWN + backwards * (OWN - 1));
    for (int item = 0; item < THREADS * OWN; item++) {
      assert_int_equal(l->thief[item] == EARLY, takes[backwards][item / OWN]);
    }
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_item_is_taken_once),
      cmocka_unit_test(an_early_thread_starts_on_its_own_range_and_then_helps_three_neighbours)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
