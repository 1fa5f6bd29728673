/* A thread that runs one case after another, and the memory that it keeps between them. */
#ifndef TEST_WORKER_H
#define TEST_WORKER_H

#include "harness/array.h"
#include "harness/device.h"

struct call;
struct worker;

typedef struct run_options {
  const device *device;
  /* Run the quick cases, and give each buffer of a repeated call an allocation of exactly its size,
   * so that a sanitizer sees reads past its end too. */
  bool quick;
  bool once;    /* make no call again to compare its bits, which a race detector has no use for */
  bool verbose; /* name each case as it starts, which shows a slow one under a sanitizer */
  const char *only, *except; /* what a name must have in it, and must not; or NULL */
  int64_t most_elements;     /* leave out larger cases; 0 for no limit */
  int shard, shards; /* run one in every `shards` cases, so that processes can share the table */
  int workers;       /* 0: one for each core */
  /* CPU: a call first runs on one thread. It is repeated on this many OpenMP threads, or if this is
   * 0, on this parallel-for, or if that is NULL too, on one thread from the last item to the first.
   */
  int repeat_threads;
  trimtab_parallel_for repeat_parallel_for;
  void (*after_judging)(struct worker *w, const struct call *c); /* or NULL */
} run_options;

/* Device memory that only grows. */
typedef struct block {
  char *memory;
  size_t bytes;
} block;

typedef struct worker {
  const run_options *options;
  void *stream;
  block tensors, workspace;
  char *arena;
  size_t arena_used; /* set it back to free what was taken since */
  const char *case_name;
  uint64_t random; /* seeded by the case's name */
  bool failed;
} worker;

worker worker_open(const run_options *options);
void worker_close(worker *w);
void worker_begin_case(worker *w, const char *name);

/* Host memory that lasts until the next case. */
void *worker_take(worker *w, size_t bytes);
void *worker_take_zeros(worker *w, int64_t count, size_t item_bytes);
array worker_array(worker *w, trimtab_dtype dtype, shape s);

char *worker_allocate(const worker *w, size_t bytes);
char *worker_reserve(const worker *w, block *b, size_t bytes);

/* Prints one line, and marks the case as failed. */
void worker_fail(worker *w, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* For a fault after which no other case can run. */
_Noreturn void worker_give_up(const worker *w, const char *doing, const char *reason);

#endif
