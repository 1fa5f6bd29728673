/* Predicts the time of a register-resident launch. The constants are microseconds, fitted so that
 * the least prediction is the least measured time: over 1000 jobs on an H200 it is within 4% on
 * average. */
#include "plan/gpu/register.h"

typedef struct constants {
  double launch, megabyte, narrow; /* the last for each megabyte in runs of one sector */
  /* For a multiprocessor full of threads: to begin and end, more for a norm that cannot be brief,
   * for each access, for each round of a merge within warps, to merge across them, and for each run
   * loaded and sector stored. */
  double thread, general, access, round, across, run, sector;
  double trip, cluster, large_cluster, partial; /* what each wave waits for */
  double split, collect, state; /* further launches, and 1024 states for each group */
} constants;

static const constants CONSTANTS[] = {
    [TT_INNER_REDUCTION] = {0.68, 0.074, 0.24, 0.4, 1.69, 0, 0.078, 0.79, 0.0048, 0.021, 0.77, 0.6,
                            0.91, 0.063, 1.72, 1.45, 0.06},
    [TT_OUTER_REDUCTION] = {0.68, 0.06, 0.097, 0.81, 2.06, 0.016, 0.04, 0.26, 0.0092, 0.01, 0.67,
                            0.5, 0.57, 0.28, 1.89, 1.6, 1.13}};

/* What vectors take. Halves are 16-bit elements. */
typedef struct rival {
  double least, least_norm, ragged_halves;
  double whole[2], ragged[2], smooth; /* for each megabyte, of float32 and of halves */
} rival;

static const rival RIVALS[] = {
    [TT_INNER_REDUCTION] = {3.97, 6.79, 0.61, {0.24, 0.17}, {0.51, 0.6}, 0.25},
    [TT_OUTER_REDUCTION] = {4.29, 9.45, 3.31, {0.33, 0.12}, {0.54, 0.7}, 0}};

bool tt_gpu_is_ragged(const tt_job *job) {
  const int64_t run = job->traversal != TT_INNER_REDUCTION ? job->channels
                      : tt_has_short_rows(job)             ? job->channels * job->length
                                                           : job->length;
  return run % tt_vector_elements(job->form.dtype) != 0;
}

/* The usual ones, whichever are present. */
static int reads_of(tt_form form) { return tt_signature_of(form).dparams > 0 ? 2 : 1; }
static int writes_of(tt_form form) { return tt_signature_of(form).outputs > 0; }

static double megabytes_of(const tt_job *job) {
  return 1e-6 * tt_dtype_bytes(job->form.dtype) * (reads_of(job->form) + writes_of(job->form)) *
         (double)tt_elements_of(job);
}

double tt_gpu_time_to_beat(const tt_job *job) {
  const rival *k = &RIVALS[job->traversal];
  const bool is_ragged = tt_gpu_is_ragged(job), halves = job->form.dtype != TRIMTAB_FLOAT32;
  const double megabyte =
      (is_ragged ? k->ragged : k->whole)[halves] + tt_is_smooth(job->form) * k->smooth;
  return (tt_is_norm(job->form.formula) ? k->least_norm : k->least) +
         (is_ragged && halves) * k->ragged_halves + megabytes_of(job) * megabyte;
}

static double memory_time(const tt_job *job, const tt_gpu_choice *choice) {
  const constants *k = &CONSTANTS[job->traversal];
  const bool is_strided =
      choice->tile < job->channels && (job->traversal == TT_OUTER_REDUCTION || job->segments > 1);
  const double run_bytes = (double)(choice->tile * job->length * tt_dtype_bytes(job->form.dtype));
  return megabytes_of(job) * (k->megabyte + (is_strided ? k->narrow * 32 / run_bytes : 0));
}

/* The elements of a warp's access that adjoin. */
static int run_of(const tt_job *job, const tt_gpu_choice *choice) {
  const int64_t run = job->traversal == TT_OUTER_REDUCTION
                          ? (choice->tile == job->channels ? TT_WARP : choice->tile)
                      : job->segments > 1 ? tt_min(choice->lanes, job->length)
                                          : choice->lanes;
  return (int)tt_min(run, TT_WARP);
}

static double issue_time(const tt_job *job, const tt_gpu_choice *choice,
                         const tt_register_launch *launch, double reread) {
  const constants *k = &CONSTANTS[job->traversal];
  const tt_signature signature = tt_signature_of(job->form);
  const int writes = writes_of(job->form), run = run_of(job, choice);
  const double accesses = reads_of(job->form) * (1 + reread) + writes, runs = (double)TT_WARP / run;
  const double sectors =
      runs * (double)tt_max((int64_t)run * tt_dtype_bytes(job->form.dtype), 32) / 32;
  const double merges = job->reduces + (signature.dparams > 0 && !tt_gpu_sums_are_dparams(job)) +
                        0.5 * signature.shifted;
  const bool crosses = launch->reducer_threads > TT_WARP || launch->cluster > 1;
  const bool is_general = tt_is_norm(job->form.formula) && (job->traversal == TT_OUTER_REDUCTION ||
                                                            choice->split || choice->parts > 1);
  return (k->thread + k->general * is_general) * (1 + choice->split * writes) +
         k->access * accesses * (double)tt_round_up(launch->steps, TT_REGISTER_SLICE) +
         k->round * merges * __builtin_ctzll((uint64_t)tt_min(launch->reducer_threads, TT_WARP)) +
         k->across * crosses * (1 + signature.shifted) +
         launch->steps * (k->run * accesses * runs + k->sector * writes * sectors);
}

double tt_gpu_register_time(const tt_gpu *gpu, const tt_job *job, const tt_gpu_choice *choice,
                            const tt_register_launch *launch) {
  const constants *k = &CONSTANTS[job->traversal];
  const int writes = writes_of(job->form), cluster = launch->cluster;
  const int64_t each =
      tt_divide_up(launch->blocks, tt_max(gpu->clustered_multiprocessors[cluster], 1));
  const double waves = (double)tt_divide_up(each, TT_REGISTER_THREADS / launch->threads);
  const double batches = (double)tt_divide_up(launch->steps, tt_gpu_batch(job->form));
  const double reread = job->reduces * writes * (choice->split ? 1 : 1 - 1 / batches);
  const double wait =
      k->trip * batches * (reread > 0 ? 2 : 1) +
      (cluster > 1) * (k->cluster + k->partial * cluster * launch->reducer_threads / 1024);
  const double split =
      k->split * (1 + writes) + k->state * (double)(choice->parts * job->group_size) / 1024;
  return k->launch + memory_time(job, choice) + waves * wait +
         issue_time(job, choice, launch, reread) * (double)(each * launch->threads) /
             TT_REGISTER_THREADS +
         k->large_cluster * (cluster > TT_EASY_CLUSTER) +
         k->collect * tt_gpu_register_collects(job, choice->parts) + choice->split * split;
}
