#include "cpu/runtime/threads.h"

#include <sched.h>
#include <stdatomic.h>

#include "cpu/simd/inline.h"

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

typedef struct sharing {
  int64_t count, items;
} sharing;

static sharing shares_of(int64_t items, int64_t elements) {
  const int64_t worth = elements / TT_TASK_ELEMENTS;
  const int64_t even = worth > 1 ? worth & -2 : worth; /* as most counts of threads are */
  return (sharing){tt_min(tt_min(items, even), MOST_SHARES), items};
}

static int64_t first_item(sharing s, int64_t share) {
  return s.items / s.count * share + s.items % s.count * share / s.count;
}

typedef struct shared_task {
  sharing shares;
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
  sharing shares;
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

/* ---- Rounds ----
 *
 * A parallel-for may run its tasks one after another, so a barrier among them could hang. Instead a
 * worker claims each share before it does it, and takes over those that nobody has claimed. It then
 * waits only for shares that another worker is in the middle of. */

enum {
  SHARE_CYCLES = 4096,      /* less is not worth handing to a thread */
  PATIENT_PAUSES = 32,      /* before looking at others' claims, which slows their next ones */
  SPINNING_PAUSES = 512,    /* before offering the core to the worker that is awaited */
  APART = 2 * TT_CACHE_LINE /* cores fetch lines in pairs */
};

typedef struct counter {
  _Alignas(APART) _Atomic int64_t value;
} counter;

typedef struct team {
  int shares;
  int64_t rounds;
  tt_round_task *task;
  void *state;
  counter *claimed; /* by share: in how many rounds */
  counter *done;    /* shares, over all rounds */
} team;

int tt_share_count(double cycles, int64_t most) {
  int count = 1;
  while (count < TT_MOST_SHARES && count <= most / 2 && 2. * count * SHARE_CYCLES <= cycles) {
    count *= 2;
  }
  return count;
}

void tt_run_shares(const trimtab_context *context, int shares, trimtab_task task, void *state) {
  tt_parallel(context, shares, (int64_t)shares * TT_TASK_ELEMENTS, task, state);
}

static bool claim(const team *t, int64_t share, int64_t round) {
  _Atomic int64_t *claimed = &t->claimed[share].value;
  return atomic_load_explicit(claimed, memory_order_relaxed) == round &&
         atomic_compare_exchange_strong_explicit(claimed, &round, round + 1, memory_order_relaxed,
                                                 memory_order_relaxed);
}

static void do_claimed(const team *t, int64_t round, int64_t begin, int64_t end) {
  if (begin < end) {
    t->task(round, begin, end, t->state);
    atomic_fetch_add_explicit(&t->done->value, end - begin, memory_order_release);
  }
}

static bool take_over(const team *t, int64_t round, int64_t first_share) {
  bool took_any = false;
  for (int i = 0; i < t->shares; i++) {
    const int64_t share = (first_share + i) & (t->shares - 1);
    if (claim(t, share, round)) {
      do_claimed(t, round, share, share + 1);
      took_any = true;
    }
  }
  return took_any;
}

/* Returns the first round that is not done, which for a late worker is far ahead. */
static int64_t see_round_out(const team *t, int64_t round, int64_t first_share, bool *took_over) {
  const int64_t patience = *took_over ? 0 : PATIENT_PAUSES;
  *took_over = false;
  for (int64_t pauses = 0;; pauses++) {
    const int64_t done = atomic_load_explicit(&t->done->value, memory_order_acquire);
    if (done >= (round + 1) * t->shares) {
      return done / t->shares;
    }
    if (pauses == patience) {
      *took_over = take_over(t, round, first_share);
    } else if (pauses < SPINNING_PAUSES) {
      pause_briefly();
    } else {
      (void)sched_yield();
    }
  }
}

static void work(int64_t begin, int64_t end, void *state) {
  const team t = *(const team *)state;
  if (end - begin == t.shares || t.rounds == 1) {
    for (int64_t round = 0; round < t.rounds; round++) {
      t.task(round, begin, end, t.state);
    }
    return;
  }
  bool took_over = false;
  for (int64_t round = 0; round < t.rounds;) {
    int64_t first = begin;
    for (int64_t share = begin; share < end; share++) {
      if (!claim(&t, share, round)) {
        do_claimed(&t, round, first, share);
        first = share + 1;
      }
    }
    do_claimed(&t, round, first, end);
    /* The parallel-for itself waits for the last round. */
    round = round + 1 < t.rounds ? see_round_out(&t, round, end, &took_over) : t.rounds;
  }
}

void tt_run_rounds(const trimtab_context *context, int shares, int64_t rounds, tt_round_task *task,
                   void *state) {
  counter claimed[TT_MOST_SHARES], done;
  for (int share = 0; share < shares; share++) {
    atomic_init(&claimed[share].value, 0);
  }
  atomic_init(&done.value, 0);
  team t = {shares, rounds, task, state, claimed, &done};
  tt_run_shares(context, shares, work, &t);
}
