/* A parallel-for may run its tasks one after another, so a barrier among them could hang. Instead a
 * worker claims each share before it does it, and takes over those that nobody has claimed. It then
 * waits only for shares that another worker is in the middle of. */
#include "cpu/rnn/team.h"

#include <sched.h>
#include <stdatomic.h>

#include "cpu/runtime/threads.h"
#include "cpu/simd/pause.h"
#include "plan/cpu/tiling.h"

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
