#include "plan/gpu/memo.h"

#include <string.h>

enum { KEY_WORDS = 16, ENTRY_BITS = 8 };

static _Thread_local struct {
  tt_gpu gpu;
  int64_t epoch; /* counts the changes of that */
  struct entry {
    int64_t key[KEY_WORDS];
    tt_gpu_choice choice;
  } entries[1 << ENTRY_BITS];
} memo;

static int64_t dparams_by_outer(const tt_job *job) {
  int64_t set = 0;
  for (int i = 0; i < TT_MAX_DPARAMS; i++) {
    set = 2 * set + (job->dparam[i].to.outer_stride != 0);
  }
  return set;
}

tt_gpu_choice tt_gpu_memoised(tt_search *search, const tt_gpu *gpu, const tt_job *job, int repeat) {
  if (gpu->logs) {
    return search(gpu, job, repeat);
  }
  /* NOLINTNEXTLINE(*-memory-comparison,cert-*): padding that differs costs only a search */
  if (memcmp(&memo.gpu, gpu, sizeof *gpu) != 0) {
    memcpy(&memo.gpu, gpu, sizeof *gpu);
    memo.epoch++;
  }
  const int64_t key[KEY_WORDS] = {memo.epoch,
                                  (intptr_t)search,
                                  repeat,
                                  job->form.formula,
                                  job->form.rule,
                                  job->form.dtype,
                                  job->traversal,
                                  2 * job->reduces + job->is_shared,
                                  job->outer,
                                  job->channels,
                                  job->group_size,
                                  job->segments,
                                  job->length,
                                  job->block_gap,
                                  tt_present_operands(job),
                                  dparams_by_outer(job)};
  uint64_t hash = 0;
  for (int i = 0; i < KEY_WORDS; i++) {
    hash = (hash + (uint64_t)key[i]) * UINT64_C(0x9e3779b97f4a7c15); /* Fibonacci hashing */
  }
  struct entry *entry = &memo.entries[hash >> (64 - ENTRY_BITS)];
  if (memcmp(entry->key, key, sizeof key) != 0) {
    entry->choice = search(gpu, job, repeat);
    memcpy(entry->key, key, sizeof key);
  }
  return entry->choice;
}
