/* A caller offers its job's parts to the workers, and itself does those that none has taken. So it
 * never waits for a worker that is asleep, missing or busy with another caller's job. */
#include "dlpack/pool.h"

#include "common/stack.h"

#include <pthread.h>

typedef struct job {
  bound_task task;
  int64_t count, parts, taken, finished;
} job;

typedef struct pool_state {
  pthread_mutex_t lock; /* guards the rest, and every job */
  pthread_cond_t was_offered, was_finished;
  job *offer; /* the newest job, while it has parts to take */
  int64_t workers;
} pool_state;

#define IDLE_POOL                                                                                  \
  { PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER, NULL, 0 }

static pool_state pool = IDLE_POOL;

/* A child has none of its parent's threads, one of which may have held the lock. */
static void forget_workers(void) { pool = (pool_state)IDLE_POOL; }

bool pool_prepare(void) { return pthread_atfork(NULL, NULL, forget_workers) == 0; }

static int64_t first_item(const job *j, int64_t part) {
  return j->count / j->parts * part + j->count % j->parts * part / j->parts;
}

/* Starts and ends with the lock held. */
static void do_next_part(job *j) {
  const int64_t part = j->taken++;
  if (j->taken == j->parts && pool.offer == j) {
    pool.offer = NULL;
  }
  pthread_mutex_unlock(&pool.lock);
  run_with_enough_stack(first_item(j, part), first_item(j, part + 1), &j->task);
  pthread_mutex_lock(&pool.lock);
  if (++j->finished == j->parts) {
    pthread_cond_broadcast(&pool.was_finished);
  }
}

_Noreturn static void *work(void *unused) {
  (void)unused;
  pthread_mutex_lock(&pool.lock);
  for (;;) {
    if (pool.offer) {
      do_next_part(pool.offer);
    } else {
      pthread_cond_wait(&pool.was_offered, &pool.lock);
    }
  }
}

static void start_workers(int64_t wanted) {
  for (pthread_t thread; pool.workers < wanted && pthread_create(&thread, NULL, work, NULL) == 0;
       pool.workers++) {
    pthread_detach(thread);
  }
}

void pool_parallel_for(void *threads, int64_t count, trimtab_task task, void *task_state) {
  const int64_t most = *(const int64_t *)threads;
  job mine = {{task, task_state}, count, .parts = count < most ? count : most};
  if (mine.parts <= 1) {
    task(0, count, task_state);
    return;
  }
  pthread_mutex_lock(&pool.lock);
  start_workers(mine.parts - 1);
  pool.offer = &mine;
  for (int64_t helper = 1; helper < mine.parts; helper++) {
    pthread_cond_signal(&pool.was_offered);
  }
  while (mine.taken < mine.parts) {
    do_next_part(&mine);
  }
  while (mine.finished < mine.parts) {
    pthread_cond_wait(&pool.was_finished, &pool.lock);
  }
  pthread_mutex_unlock(&pool.lock);
}
