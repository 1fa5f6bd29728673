#include "cpu/threads.h"

#include "plan/cpu_tiling.h"

#ifdef _OPENMP
#include <omp.h>
#include <pthread.h>
#include <stdatomic.h>
#endif

/* A task's items in even shares, none too small to be worth a call. */
typedef struct shares {
  int64_t count, items;
  trimtab_task task;
  void *state;
  bool in_helpings, backwards;
} shares;

static int64_t first_item(const shares *s, int64_t share) {
  return s->items / s->count * share + s->items % s->count * share / s->count;
}

static void do_shares(int64_t begin, int64_t end, void *state) {
  const shares *s = state;
  s->task(first_item(s, begin), first_item(s, end), s->state);
}

#ifdef _OPENMP
/* OpenMP's threads do not survive a fork, and libgomp would wait for them for ever. */
static bool is_forked;

static void note_fork(void) { is_forked = true; }

__attribute__((constructor)) static void watch_for_forks(void) {
  if (pthread_atfork(NULL, NULL, note_fork) != 0) {
    is_forked = true;
  }
}

/* Cores differ in speed, by design or by their neighbours. So a thread takes its share in helpings,
 * and then helps the next few threads with theirs. */
enum { MOST_HELPERS = 3, MOST_HELPINGS = 8, LARGEST_HELPING_TEAM = 256 };

typedef struct helpings_taken {
  _Alignas(TT_CACHE_LINE) atomic_int count;
} helpings_taken;

static void do_helpings(shares s, int64_t thread, int64_t threads, helpings_taken *taken) {
  const int64_t helpings = s.count / threads;
  for (int64_t helped = 0; helped < tt_min(threads, 1 + MOST_HELPERS); helped++) {
    const int64_t owner = (thread + helped) % threads;
    for (int64_t next; (next = atomic_fetch_add(&taken[owner].count, 1)) < helpings;) {
      const int64_t share = owner * helpings + (s.backwards ? helpings - 1 - next : next);
      do_shares(share, share + 1, &s);
    }
  }
}

/* The team does not shrink to fit a job: libgomp would end the spare threads and start them again
 * for the next. */
static bool run_on_openmp(int64_t most_threads, shares s) {
  const int64_t usual = is_forked ? 1 : omp_get_max_threads();
  const int64_t team = most_threads > 0 ? tt_min(most_threads, tt_max(usual, s.count)) : usual;
  if (is_forked || team == 1) {
    return false;
  }
  const bool helps = s.in_helpings && team <= LARGEST_HELPING_TEAM;
  const int64_t helpings = helps ? tt_min(s.count / team / 2, MOST_HELPINGS) : 1;
  helpings_taken taken[LARGEST_HELPING_TEAM];
  for (int64_t thread = 0; helpings > 1 && thread < team; thread++) {
    atomic_init(&taken[thread].count, 0);
  }
#pragma omp parallel num_threads((int)team) firstprivate(s)
  {
    const int64_t thread = omp_get_thread_num(), threads = tt_min(s.count, omp_get_num_threads());
    s.count = threads * tt_max(helpings, 1);
    if (helpings > 1) {
      do_helpings(s, thread, threads, taken);
    } else if (thread < threads) {
      do_shares(thread, thread + 1, &s);
    }
  }
  return true;
}
#endif

static void run_in_parallel(const trimtab_context *context, int64_t elements, shares s) {
  enum { MOST_SHARES = 1024 };
  s.count = tt_min(tt_min(s.items, elements / TT_TASK_ELEMENTS), MOST_SHARES);
  if (s.count > 1 && context->parallel_for) {
    context->parallel_for(context->pool, s.count, do_shares, &s);
    return;
  }
#ifdef _OPENMP
  if (s.count > 1 && run_on_openmp(context->threads, s)) {
    return;
  }
#endif
  s.task(0, s.items, s.state);
}

void tt_parallel(const trimtab_context *context, int64_t count, int64_t elements, trimtab_task task,
                 void *state) {
  run_in_parallel(context, elements, (shares){.items = count, .task = task, .state = state});
}

void tt_parallel_in_helpings(const trimtab_context *context, int64_t count, int64_t elements,
                             bool backwards, trimtab_task task, void *state) {
  const shares s = {
      .items = count, .task = task, .state = state, .in_helpings = true, .backwards = backwards};
  run_in_parallel(context, elements, s);
}
