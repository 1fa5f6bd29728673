#include "harness/table.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A worker holds up to a gigabyte. */
enum { MAX_WORKERS = 16, ROWS_AT_ONCE = 1024 };

typedef struct progress {
  const run_options *options;
  table table;
  atomic_int next, passed, failed;
} progress;

static void *or_abort(void *allocated) {
  if (!allocated) {
    abort();
  }
  return allocated;
}

void table_add(table *t, table_row row, size_t description_bytes) {
  if (t->count % ROWS_AT_ONCE == 0) {
    t->rows = or_abort(realloc(t->rows, ((size_t)t->count + ROWS_AT_ONCE) * sizeof row));
  }
  row.description = memcpy(or_abort(malloc(description_bytes)), row.description, description_bytes);
  t->rows[t->count++] = row;
}

void table_free(table *t) {
  for (int i = 0; i < t->count; i++) {
    free(t->rows[i].description);
  }
  free(t->rows);
}

static bool is_chosen(const run_options *options, const table_row *row, int index) {
  return (row->quick || !options->quick) &&
         (!row->is_for_gpus || options->device->type == TRIMTAB_CUDA) &&
         (options->most_elements == 0 || row->elements <= options->most_elements) &&
         (options->shards == 0 || index % options->shards == options->shard) &&
         (!options->only || strstr(row->name.characters, options->only)) &&
         (!options->except || !strstr(row->name.characters, options->except));
}

static void *work(void *shared) {
  progress *p = shared;
  worker w = worker_open(p->options);
  for (int i = p->next++; i < p->table.count; i = p->next++) {
    const table_row *row = &p->table.rows[i];
    if (is_chosen(p->options, row, i)) {
      if (p->options->verbose) {
        fprintf(stderr, "%s\n", row->name.characters);
      }
      worker_begin_case(&w, row->name.characters);
      row->check(&w, row->description);
      atomic_fetch_add(w.failed ? &p->failed : &p->passed, 1);
    }
  }
  worker_close(&w);
  return NULL;
}

/* The workers then finish together, and their memory seldom has to grow. */
static int largest_first(const void *a, const void *b) {
  const int64_t gap = ((const table_row *)b)->elements - ((const table_row *)a)->elements;
  return (gap > 0) - (gap < 0);
}

static int count_workers(const run_options *options) {
  cpu_set_t cores;
  int count = options->workers;
  if (count < 1) {
    count = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
  }
  return count < MAX_WORKERS ? count : MAX_WORKERS;
}

tally table_run(const run_options *options) {
  progress p = {.options = options};
  add_norm_cases(&p.table);
  add_binary_cases(&p.table);
  add_reduction_cases(&p.table);
  add_int8_cases(&p.table);
  add_rnn_cases(&p.table);
  add_pointwise_cases(&p.table);
  qsort(p.table.rows, (size_t)p.table.count, sizeof(table_row), largest_first);

  pthread_t threads[MAX_WORKERS];
  const int others = count_workers(options) - 1;
  int started = 0;
  while (started < others && pthread_create(&threads[started], NULL, work, &p) == 0) {
    started++;
  }
  work(&p);
  while (started > 0) {
    pthread_join(threads[--started], NULL);
  }

  table_free(&p.table);
  return (tally){p.passed, p.failed};
}

bool quick_by_environment(void) { return getenv("TRIMTAB_TEST_QUICK") != NULL; }

trimtab_status announce_code_path(trimtab_device_type type) {
  const char *path = NULL;
  const trimtab_status status = trimtab_code_path((trimtab_device){type, 0}, &path);
  printf("code path: %s\n", status == TRIMTAB_OK ? path : trimtab_last_error());
  fflush(stdout);
  return status;
}
