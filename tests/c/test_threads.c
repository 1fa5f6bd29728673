/* Each case runs on one thread and then on several, and must give the same bits. */
#include "harness/suite.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

enum { POOL_THREADS = 3, POOL_RANGES = 11, SECONDS_UNTIL_HUNG = 120 };

typedef struct scramble {
  int64_t count;
  trimtab_task task;
  void *task_state;
  atomic_int taken;
} scramble;

static atomic_int scrambles;

/* Ranges of growing length, taken out of order. */
static void *take_ranges(void *shared) {
  scramble *s = shared;
  for (int64_t turn = s->taken++; turn < POOL_RANGES; turn = s->taken++) {
    const int64_t range = (turn * 7 + 4) % POOL_RANGES, whole = (int64_t)POOL_RANGES * POOL_RANGES;
    const int64_t begin = s->count * range * range / whole;
    const int64_t end = s->count * (range + 1) * (range + 1) / whole;
    if (begin < end) {
      s->task(begin, end, s->task_state);
    }
  }
  return NULL;
}

static void scrambled_for(void *pool, int64_t count, trimtab_task task, void *task_state) {
  (void)pool;
  scramble s = {count, task, task_state, 0};
  pthread_t threads[POOL_THREADS];
  scrambles++;
  for (int i = 0; i < POOL_THREADS; i++) {
    assert_int_equal(pthread_create(&threads[i], NULL, take_ranges, &s), 0);
  }
  for (int i = 0; i < POOL_THREADS; i++) {
    pthread_join(threads[i], NULL);
  }
}

static const run_options one_at_a_time = {.device = &cpu_device, .quick = true, .workers = 1};

static void openmp_threads_give_the_same_bits(void **state) {
  (void)state;
  run_options options = one_at_a_time;
  for (options.repeat_threads = 2; options.repeat_threads <= 7; options.repeat_threads += 5) {
    assert_table_passes(&options);
  }
}

static void many_callers_with_scrambling_parallel_fors_get_the_same_bits(void **state) {
  (void)state;
  run_options options = one_at_a_time;
  options.workers = 3;
  options.repeat_parallel_for = scrambled_for;
  assert_table_passes(&options);
  assert_true(scrambles > 0);
}

/* The child has none of its parent's OpenMP threads, and must not wait for them. */
static void a_child_forked_after_a_threaded_call_finishes(void **state) {
  (void)state;
  run_options options = one_at_a_time;
  options.only = "layer 1200x512";
  options.repeat_threads = 2;
  assert_table_passes(&options);
  const pid_t child = fork();
  if (child == 0) {
    alarm(SECONDS_UNTIL_HUNG);
    _exit(table_run(&options).failed);
  }
  int status = -1;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
}

/* An argument picks tests by name, with wildcards. */
int main(int argc, char **argv) {
  cmocka_set_test_filter(argc > 1 ? argv[1] : NULL);
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(openmp_threads_give_the_same_bits),
      cmocka_unit_test(many_callers_with_scrambling_parallel_fors_get_the_same_bits),
      cmocka_unit_test(a_child_forked_after_a_threaded_call_finishes)};
  return RUN_ON_CPU_PATH(tests);
}
