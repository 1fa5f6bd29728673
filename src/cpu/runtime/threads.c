#include "cpu/runtime/threads.h"

#include <stdatomic.h>

#ifdef _OPENMP
#include <omp.h>
#include <pthread.h>

/* OpenMP's threads do not survive a fork, and libgomp would wait for them for ever. */
static bool is_forked;

static void note_fork(void) { is_forked = true; }

__attribute__((constructor)) static void watch_for_forks(void) {
  if (pthread_atfork(NULL, NULL, note_fork) != 0) {
    is_forked = true;
  }
}

/* The team does not shrink to fit a job: libgomp would end the spare threads and start them again
 * for the next. */
static bool run_on_openmp(int64_t most_threads, int64_t count, trimtab_task task, void *state) {
  const int64_t usual = is_forked ? 1 : omp_get_max_threads();
  const int64_t team = most_threads > 0 ? tt_min(most_threads, tt_max(usual, count)) : usual;
  if (is_forked || team == 1) {
    return false;
  }
#pragma omp parallel num_threads((int)team)
  {
    const int64_t thread = omp_get_thread_num(), threads = tt_min(count, omp_get_num_threads());
    if (thread < threads) {
      task(count * thread / threads, count * (thread + 1) / threads, state);
    }
  }
  return true;
}
#endif

/* False, with nothing done, if one thread is all that there is or that is needed. */
static bool run_on_threads(const trimtab_context *context, int64_t count, trimtab_task task,
                           void *state) {
  if (count > 1 && context->parallel_for) {
    context->parallel_for(context->pool, count, task, state);
    return true;
  }
#ifdef _OPENMP
  return count > 1 && run_on_openmp(context->threads, count, task, state);
#else
  return false;
#endif
}

/* ---- Items in even shares, none too small to be worth a call ---- */

enum { MOST_SHARES = 1024 };

typedef struct shares {
  int64_t count, items;
} shares;

static shares shares_of(int64_t items, int64_t elements) {
  return (shares){tt_min(tt_min(items, elements / TT_TASK_ELEMENTS), MOST_SHARES), items};
}

static int64_t first_item(shares s, int64_t share) {
  return s.items / s.count * share + s.items % s.count * share / s.count;
}

typedef struct shared_task {
  shares shares;
  trimtab_task task;
  void *state;
} shared_task;

static void do_shares(int64_t begin, int64_t end, void *state) {
  const shared_task *s = state;
  s->task(first_item(s->shares, begin), first_item(s->shares, end), s->state);
}

void tt_parallel(const trimtab_context *context, int64_t count, int64_t elements, trimtab_task task,
                 void *state) {
  shared_task s = {shares_of(count, elements), task, state};
  if (!run_on_threads(context, s.shares.count, do_shares, &s)) {
    task(0, count, state);
  }
}

/* ---- Work stealing ----
 *
 * Cores differ in speed, by design or by their neighbours. A parallel-for tells a thread only its
 * own range, so each share has a flag. A thread walks up its range and then down from its start,
 * into the far ends of its neighbours', and takes each share whose flag it is the first to set. */

enum { MOST_RANGES = 16, MOST_VICTIMS = 3 };

typedef struct offer {
  shares shares;
  bool backwards; /* the walks then count shares from the last */
  tt_stealing_task *task;
  void *state;
  _Alignas(TT_CACHE_LINE) atomic_bool is_taken[MOST_SHARES];
} offer;

struct tt_thief {
  offer *offer;
  tt_range own;
  int64_t steps, most_steps;
};

static int64_t share_at(const tt_thief *thief, int64_t step) {
  const int64_t count = thief->offer->shares.count;
  const int64_t ahead = step < thief->own.count ? step : thief->own.count - 1 - step;
  const int64_t share = thief->own.first + ahead + (thief->own.first + ahead < 0 ? count : 0);
  return thief->offer->backwards ? count - 1 - share : share;
}

static bool take(atomic_bool *is_taken) {
  return !atomic_load_explicit(is_taken, memory_order_relaxed) &&
         !atomic_exchange_explicit(is_taken, true, memory_order_relaxed);
}

tt_range tt_next_range(tt_thief *thief) {
  offer *o = thief->offer;
  const int64_t most = tt_divide_up(thief->own.count, MOST_RANGES);
  int64_t first = 0, end = 0;
  for (; thief->steps < thief->most_steps && end - first < most; thief->steps++) {
    const int64_t share = share_at(thief, thief->steps);
    const bool is_empty = first == end;
    if (!is_empty && share != end && share != first - 1) {
      break;
    }
    if (take(&o->is_taken[share])) {
      first = is_empty ? share : tt_min(first, share);
      end = is_empty ? share + 1 : tt_max(end, share + 1);
    }
  }
  const int64_t item = first_item(o->shares, first);
  return (tt_range){item, first_item(o->shares, end) - item};
}

static void start_taker(int64_t begin, int64_t end, void *state) {
  offer *o = state;
  tt_thief thief = {.offer = o,
                    .own = {o->backwards ? o->shares.count - end : begin, end - begin},
                    .most_steps = tt_min((1 + MOST_VICTIMS) * (end - begin), o->shares.count)};
  o->task(&thief, o->state);
}

void tt_parallel_stealing(const trimtab_context *context, int64_t count, int64_t elements,
                          bool backwards, tt_stealing_task *task, void *state) {
  offer o;
  o.shares = shares_of(count, tt_max(elements, TT_TASK_ELEMENTS));
  o.backwards = backwards;
  o.task = task;
  o.state = state;
  for (int64_t share = 0; share < o.shares.count; share++) {
    atomic_init(&o.is_taken[share], false);
  }
  if (!run_on_threads(context, o.shares.count, start_taker, &o)) {
    o.shares.count = 1;
    start_taker(0, 1, &o);
  }
}
