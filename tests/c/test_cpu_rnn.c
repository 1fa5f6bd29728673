/* What the CPU's recurrent layers rest on: rounds that are right under any schedule, and its own
 * tanh. */
#include "harness/suite.h"

#include <float.h>
#include <pthread.h>
#include <stdatomic.h>

#include "cpu/runtime/threads.h"

enum { SHARES = 8, ROUNDS = 2000 };

typedef struct queue {
  int64_t count;
  trimtab_task task;
  void *task_state;
  atomic_int taken;
} queue;

static void *take_items(void *shared) {
  queue *q = shared;
  for (int64_t item = q->taken++; item < q->count; item = q->taken++) {
    q->task(item, item + 1, q->task_state);
  }
  return NULL;
}

/* `pool` is a number of threads. Where those are fewer than the items, some items start late. */
static void queued_for(void *pool, int64_t count, trimtab_task task, void *task_state) {
  queue q = {count, task, task_state, 0};
  pthread_t threads[SHARES];
  for (int i = 0; i < *(int *)pool; i++) {
    assert_int_equal(pthread_create(&threads[i], NULL, take_items, &q), 0);
  }
  for (int i = 0; i < *(int *)pool; i++) {
    pthread_join(threads[i], NULL);
  }
}

/* Like a sweep, each share reads what all of them wrote in the round before. */
static void count_after_all(int64_t round, int64_t begin, int64_t end, void *state) {
  int(*counts)[SHARES] = state;
  for (int64_t share = begin; share < end; share++) {
    int least = counts[round][0];
    for (int other = 1; other < SHARES; other++) {
      least = counts[round][other] < least ? counts[round][other] : least;
    }
    counts[round + 1][share] += least + 1;
  }
}

static void each_share_of_a_round_runs_once_and_after_the_last_round(void **state) {
  (void)state;
  static int counts[ROUNDS + 1][SHARES];
  for (int threads = 1; threads <= SHARES; threads++) {
    trimtab_context context = TRIMTAB_CONTEXT_INIT;
    context.parallel_for = queued_for;
    context.pool = &threads;
    memset(counts, 0, sizeof counts);
    tt_run_rounds(&context, SHARES, ROUNDS, count_after_all, counts);
    for (int round = 0; round <= ROUNDS; round++) {
      for (int share = 0; share < SHARES; share++) {
        assert_int_equal(counts[round][share], round);
      }
    }
  }
}

enum { SAMPLES = 4096 };

/* With no weight and u shut, one unit's next state is tanh(x_c). */
static void take_tanh(trimtab_dtype dtype, void *x, void *y) {
  double zeros[3] = {0};
  const trimtab_tensor xs = trimtab_dense(x, dtype, 3, (int64_t[]){1, SAMPLES, 3});
  const trimtab_tensor ys = trimtab_dense(y, dtype, 3, (int64_t[]){1, SAMPLES, 1});
  const trimtab_tensor weight = trimtab_dense(zeros, dtype, 2, (int64_t[]){3, 1});
  const trimtab_gru gru = TRIMTAB_GRU_INIT;
  trimtab_gru_weights weights = TRIMTAB_GRU_WEIGHTS_INIT;
  weights.recurrent_weight = &weight;
  const trimtab_gru_forward_args args = {sizeof args, .x = &xs, .weights = &weights, .y = &ys};
  trimtab_context context = TRIMTAB_CONTEXT_INIT;
  assert_ok(trimtab_gru_forward_workspace(&context, &gru, &args, &context.workspace_bytes));
  context.workspace = test_malloc(context.workspace_bytes);
  assert_ok(trimtab_gru_forward(&context, &gru, &args));
  test_free(context.workspace);
}

static void tanh_keeps_its_relative_accuracy_near_0(void **state) {
  (void)state;
  static float narrow_x[SAMPLES][3], narrow_y[SAMPLES];
  static double wide_x[SAMPLES][3], wide_y[SAMPLES];
  for (int i = 0; i < SAMPLES; i++) {
    wide_x[i][1] = narrow_x[i][1] = -1000;
    wide_x[i][2] = narrow_x[i][2] = exp2f(6 - (float)i / 64) * (i % 2 ? -1.0F : 1.0F);
  }
  take_tanh(TRIMTAB_FLOAT32, narrow_x, narrow_y);
  take_tanh(TRIMTAB_FLOAT64, wide_x, wide_y);
  for (int i = 0; i < SAMPLES; i++) {
    const long double exact = tanhl(wide_x[i][2]);
    assert_true(fabsl(narrow_y[i] / exact - 1) <= 3 * FLT_EPSILON);
    assert_true(fabsl(wide_y[i] / exact - 1) <= 3 * DBL_EPSILON);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_share_of_a_round_runs_once_and_after_the_last_round),
      cmocka_unit_test(tanh_keeps_its_relative_accuracy_near_0)};
  return RUN_ON_CPU_PATH(tests);
}
