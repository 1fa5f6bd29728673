/* The libFuzzer target. An input is a family, a seed for one of its cases, and a list of faults.
 * The case must give the reference's results, and each of its calls is then made with the faults.
 */
#include "fuzz/verdict.h"
#include "harness/table.h"

#include <stdlib.h>
#include <string.h>

/* A larger case teaches nothing more about the checks of arguments, and takes longer. */
enum { MOST_SPOILED_ELEMENTS = 2000, MOST_FAULTS = 8 };

static struct {
  uint64_t seed;
  uint8_t family;
  fault faults[MOST_FAULTS];
} input;

static int fault_count;

static const random_cases *chosen_family(void) {
  static const random_cases *const families[] = {
      &random_norm_cases, &random_binary_cases,     &random_reduction_cases, &random_int8_cases,
      &random_rnn_cases,  &random_norm_block_cases, &random_pointwise_cases};
  return families[input.family % COUNT_OF(families)];
}

static void call_with_faults(worker *w, const call *c) {
  spoiled_call spoiled;
  spoil_call(&spoiled, c, chosen_family(), input.faults, fault_count);
  judge_spoiled_call(w, &spoiled);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static run_options options = {.device = &cpu_device, .quick = true};
  static worker w;
  if (!w.options) {
    w = worker_open(&options);
  }
  memset(&input, 0, sizeof input);
  memcpy(&input, data, size < sizeof input ? size : sizeof input);
  for (fault_count = 0; fault_count < MOST_FAULTS && input.faults[fault_count].kind;) {
    fault_count++;
  }

  table cases = {0};
  chosen_family()->add(&(sampler){&cases, input.seed});
  for (int i = 0; i < cases.count; i++) {
    const table_row *row = &cases.rows[i];
    /* A second row shares the first among processes, in many calls that expect one another. */
    const bool spoils = fault_count > 0 && i == 0 && row->elements <= MOST_SPOILED_ELEMENTS;
    options.once = spoils;
    options.after_judging = spoils ? call_with_faults : NULL;
    if (spoils || fault_count == 0) {
      worker_begin_case(&w, row->name.characters);
      row->check(&w, row->description);
    }
    if (w.failed) {
      abort();
    }
  }
  table_free(&cases);
  return 0;
}
