/* For cmocka tests of bad arguments: a valid call, for a test to spoil. The library must then give
 * a status and a message that starts with the argument's name, and write nothing. */
#ifndef TEST_TRIAL_H
#define TEST_TRIAL_H

#include "harness/arrangement.h"
#include "harness/suite.h"

enum { SLOT_FLOATS = 160, WORKSPACE_BYTES = 1 << 18 };

static struct {
  invoker invoke;
  const void *operation;
  trimtab_context context;
  trimtab_tensor tensors[MAX_ARGUMENTS]; /* x is the first */
  const trimtab_tensor *present[MAX_ARGUMENTS];
} trial;

static struct {
  _Alignas(double) float tensors[MAX_ARGUMENTS][SLOT_FLOATS];
  char workspace[WORKSPACE_BYTES];
} memory, memory_before;

static inline trimtab_status invoke(size_t *workspace_bytes) {
  return trial.invoke(trial.operation, &trial.context, trial.present, workspace_bytes);
}

/* Starts with no tensors. */
static inline void open_trial(invoker function, const void *operation) {
  memset(&trial, 0, sizeof trial);
  trial.invoke = function;
  trial.operation = operation;
  trial.context = (trimtab_context)TRIMTAB_CONTEXT_INIT;
  trial.context.workspace = memory.workspace;
  trial.context.workspace_bytes = WORKSPACE_BYTES;
}

/* Makes the tensor present, as float32. */
static inline void reshape(int tensor, shape s) {
  trial.tensors[tensor] = trimtab_dense(memory.tensors[tensor], TRIMTAB_FLOAT32, s.rank, s.extents);
  trial.present[tensor] = &trial.tensors[tensor];
}

static inline void retype(uint64_t tensors, trimtab_dtype dtype) {
  for (int tensor = 0; tensors >> tensor; tensor++) {
    trial.tensors[tensor].dtype = tensors & BIT(tensor) ? dtype : trial.tensors[tensor].dtype;
  }
}

/* Then scrambles the outputs, so that writing them again would show. */
static inline void prove_trial_valid(void) {
  assert_ok(invoke(NULL));
  uint64_t random = 0;
  const array all = {memory.tensors, TRIMTAB_FLOAT32, SHAPE(MAX_ARGUMENTS, SLOT_FLOATS)};
  array_randomise(&all, &random, 2, 1);
}

static inline void expect_status(trimtab_status expected, const char *name) {
  memory_before = memory;
  assert_refused(invoke(NULL), expected, name);
  assert_memory_equal(&memory, &memory_before, sizeof memory);
}

static inline void expect_invalid(const char *name) {
  expect_status(TRIMTAB_INVALID_ARGUMENT, name);
}

static inline void expect_invalid_showing(const char *name, const char *one, const char *other) {
  expect_invalid(name);
  if (!strstr(trimtab_last_error(), one) || !strstr(trimtab_last_error(), other)) {
    fail_msg("\"%s\" does not show both %s and %s", trimtab_last_error(), one, other);
  }
}

/* ---- Faults that any tensor can have ---- */

typedef void (*fault)(trimtab_tensor *tensor);

static inline void no_size(trimtab_tensor *t) { t->size = 0; }
static inline void short_size(trimtab_tensor *t) { t->size -= sizeof(int64_t); }
static inline void no_data(trimtab_tensor *t) { t->data = NULL; }
static inline void misaligned(trimtab_tensor *t) { t->data = (char *)t->data + 2; }
static inline void on_a_gpu(trimtab_tensor *t) { t->device.type = TRIMTAB_CUDA; }
static inline void unknown_dtype(trimtab_tensor *t) { t->dtype = (trimtab_dtype)99; }
static inline void negative_rank(trimtab_tensor *t) { t->rank = -1; }
static inline void excessive_rank(trimtab_tensor *t) { t->rank = TRIMTAB_MAX_RANK + 1; }
static inline void negative_extent(trimtab_tensor *t) { t->shape[0] = -2; }
static inline void overflowing_extent(trimtab_tensor *t) { t->shape[0] = INT64_MAX; }
static inline void overflowing_stride(trimtab_tensor *t) { t->strides[0] = INT64_MIN; }
static inline void wrong_extent(trimtab_tensor *t) { t->shape[t->rank - 1]--; }
static inline void wrong_dtype(trimtab_tensor *t) { t->dtype = TRIMTAB_BFLOAT16; }
static inline void too_wide(trimtab_tensor *t) { t->dtype = TRIMTAB_FLOAT64; }
static inline void not_a_float(trimtab_tensor *t) { t->dtype = TRIMTAB_INT32; }
static inline void overlaps_itself(trimtab_tensor *t) { t->strides[0] = 0; }
static inline void overlaps_x(trimtab_tensor *t) { t->data = &memory.tensors[0][1]; }

static const fault malformations[] = {
    no_size,         short_size,         no_data,           misaligned,
    on_a_gpu,        unknown_dtype,      negative_rank,     excessive_rank,
    negative_extent, overflowing_extent, overflowing_stride};

/* Spoils each of the tensors `among` in turn, in each pass that has it. */
static inline void expect_each_refused(const family *f, void (*begin)(int which_pass), fault spoil,
                                       uint64_t among) {
  for (int i = 0; i < PASSES * f->tensors; i++) {
    const int which = i / f->tensors, tensor = i % f->tensors;
    if (BIT(tensor) & among & (f->passes[which].inputs | f->passes[which].outputs)) {
      begin(which);
      spoil(&trial.tensors[tensor]);
      expect_invalid(f->names[tensor]);
    }
  }
}

static inline void expect_malformed_and_overlapping_refused(const family *f,
                                                            void (*begin)(int which_pass)) {
  const uint64_t outputs =
      f->passes[FORWARD].outputs | f->passes[BACKWARD].outputs | f->passes[DOUBLE_BACKWARD].outputs;
  for (int i = 0; i < COUNT_OF(malformations); i++) {
    expect_each_refused(f, begin, malformations[i], UINT64_MAX);
  }
  expect_each_refused(f, begin, overlaps_itself, outputs);
  expect_each_refused(f, begin, overlaps_x, outputs);
}

#endif
