/* The CPU back end: picks an instruction set once, and hands each job to that one's engine. */
#include "core/backend.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/error.h"
#include "cpu/runtime/copy.h"
#include "cpu/runtime/variant.h"
#include "plan/cpu/tiling.h"

/* Its PATHS(X) lists the instruction sets that are built, best first. */
#include "paths.h"

#define has_portable() true
#define has_neon() true

#ifdef __x86_64__
#include <cpuid.h>

__attribute__((unused)) static bool has_avx2(void) {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __builtin_cpu_init();
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
         __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}

__attribute__((unused)) static bool has_avx512(void) {
  return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}
#endif

#define DECLARE_PATH(name)                                                                         \
  extern const tt_engine tt_engine_##name##_float32, tt_engine_##name##_float64,                   \
      tt_engine_##name##_int64;                                                                    \
  extern const tt_rnn_backend tt_rnn_##name##_float32, tt_rnn_##name##_float64;
#define LIST_PATH(name)                                                                            \
  {#name,                                                                                          \
   &tt_engine_##name##_float32,                                                                    \
   &tt_engine_##name##_float64,                                                                    \
   &tt_engine_##name##_int64,                                                                      \
   &tt_rnn_##name##_float32,                                                                       \
   &tt_rnn_##name##_float64},
#define TEST_PATH(name) has_##name(),
#define NAME_PATH(name) " " #name

PATHS(DECLARE_PATH)

static const struct path {
  const char *name;
  const tt_engine *float32, *float64, *int64;
  const tt_rnn_backend *rnn_float32, *rnn_float64;
} paths[] = {PATHS(LIST_PATH)};

static const struct path *chosen;
static char refusal[192]; /* why none was chosen */

static void choose_path(void) {
  const char *forced = getenv("TRIMTAB_CPU_PATH"); /* NOLINT(concurrency-mt-unsafe) */
  const bool is_forced = forced && *forced;
  const bool is_available[] = {PATHS(TEST_PATH)};
  bool is_built = false;
  for (size_t i = 0; i < sizeof paths / sizeof *paths && !chosen; i++) {
    if (!is_forced || strcmp(forced, paths[i].name) == 0) {
      is_built = true;
      chosen = is_available[i] ? &paths[i] : NULL;
    }
  }
  if (is_forced && !chosen) {
    (void)snprintf(refusal, sizeof refusal, "TRIMTAB_CPU_PATH: \"%.64s\" %s", forced,
                   is_built ? "needs instructions that this CPU lacks"
                            : "is not one of this build's paths:" PATHS(NAME_PATH));
  } else if (!chosen) {
    (void)snprintf(refusal, sizeof refusal,
                   "device: this CPU has none of this build's paths:" PATHS(NAME_PATH));
  }
}

static trimtab_status open_call(const trimtab_context *context, const char **name) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  (void)context;
  (void)pthread_once(&once, choose_path);
  if (!chosen) {
    return TT_FAIL(TRIMTAB_UNSUPPORTED, "%s", refusal);
  }
  *name = chosen->name;
  return TRIMTAB_OK;
}

static const tt_engine *engine_of(trimtab_dtype dtype) {
  return tt_is_whole(dtype)         ? chosen->int64
         : dtype == TRIMTAB_FLOAT64 ? chosen->float64
                                    : chosen->float32;
}

static const tt_engine *engine_for(tt_form form) { return engine_of(tt_cpu_compute_dtype(form)); }

static const tt_rnn_backend *rnn(trimtab_dtype dtype) {
  return dtype == TRIMTAB_FLOAT64 ? chosen->rnn_float64 : chosen->rnn_float32;
}

static size_t plan(tt_step *step) {
  step->plan.cpu = tt_tiling_of(&step->job, engine_for(step->job.form)->lanes);
  return step->plan.cpu.scratch_bytes;
}

static trimtab_status run(const trimtab_context *context, tt_step *step) {
  const tt_engine *engine = engine_for(step->job.form);
  (step->job.is_shared ? engine->run_half : engine->run)(context, step);
  return TRIMTAB_OK;
}

static trimtab_status collect(const trimtab_context *context, const tt_collect *partials) {
  engine_of(partials->dtype)->collect(context, partials);
  return TRIMTAB_OK;
}

static trimtab_status copy(const trimtab_context *context, const tt_copy *given) {
  const trimtab_dtype to = given->to_dtype, from = given->from_dtype;
  /* Of two float types, one always fits in a float32. */
  const trimtab_dtype between = to == TRIMTAB_INT8     ? from
                                : from == TRIMTAB_INT8 ? to
                                                       : TRIMTAB_FLOAT32;
  tt_cpu_copy(context, given, to == from ? NULL : engine_of(between)->convert);
  return TRIMTAB_OK;
}

static trimtab_status merge(const trimtab_context *context, const tt_merge *given) {
  (void)context;
  engine_for(given->form)->merge(given);
  return TRIMTAB_OK;
}

const tt_backend tt_cpu_backend = {open_call, plan,  run, copy,
                                   collect,   merge, rnn, .stores_prologue = true};
