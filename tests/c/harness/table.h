/* The one table of cases, which every operator adds to and every back end runs. */
#ifndef TEST_TABLE_H
#define TEST_TABLE_H

#include "harness/worker.h"

typedef struct table_row {
  text name;
  int64_t elements;
  bool quick;
  void (*check)(worker *w, const void *description);
  void *description;
  bool is_for_gpus; /* only a GPU has a path that needs it */
} table_row;

typedef struct table {
  table_row *rows;
  int count;
} table;

/* Keeps a copy of the row's description. */
void table_add(table *t, table_row row, size_t description_bytes);
void table_free(table *t);

/* Adds cases whose options are drawn from a seed. */
typedef struct sampler {
  table *table;
  uint64_t random;
} sampler;

static inline bool one_in(sampler *s, int chances) {
  return random_below(&s->random, chances) == 0;
}

/* One for each family of operators. */
void add_norm_cases(table *t);
void add_pointwise_cases(table *t);
void add_binary_cases(table *t);
void add_reduction_cases(table *t);
void add_int8_cases(table *t);
void add_rnn_cases(table *t);

/* For the fuzzer: how to add one case of a family, and the layout of its calls' operation. */
typedef struct random_cases {
  void (*add)(sampler *s);
  size_t operation_bytes, first_bool, last_bool;
  unsigned updated; /* a bit for each input that another option would update */
} random_cases;

extern const random_cases random_norm_cases, random_norm_block_cases, random_pointwise_cases,
    random_binary_cases, random_reduction_cases, random_int8_cases, random_rnn_cases;

typedef struct tally {
  int passed, failed;
} tally;

/* Runs the cases that the options choose, and prints a line for each fault. */
tally table_run(const run_options *options);

/* Whether TRIMTAB_TEST_QUICK is set, as it is for a sanitizer or an emulator. */
bool quick_by_environment(void);

/* The exit status of a test whose device or code path this machine lacks. */
enum { EXIT_SKIPPED = 77 };

/* Prints the code path that calls will take, or why there is none. */
trimtab_status announce_code_path(trimtab_device_type type);

#endif
