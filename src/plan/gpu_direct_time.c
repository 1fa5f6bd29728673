/* Predicts the time of a direct launch. The constants are microseconds, fitted so that the least
 * prediction is the least measured time: over 700 jobs on an H200 it is within 4% on average. */
#include "plan/gpu_direct.h"

typedef struct constants {
  double launch, megabyte, narrow; /* the last for each megabyte in runs of one sector */
  /* For a multiprocessor full of threads: to begin and end, for each access, for each round of a
   * merge within warps, to merge across them, and for each run loaded and sector stored. */
  double thread, access, round, across, run, sector;
  double trip, cluster, large_cluster, mail; /* what each wave waits for */
  double split, collect, state;              /* further launches, and 1024 states for each unit */
} constants;

static const constants CONSTANTS[] = {
    [TT_ROWS] = {0.65, 0.037, 0.24, 0.18, 0, 0.35, 0.42, 0.0055, 0.026, 0.91, 0.52, 0.92, 0.024,
                 2.11, 1.25, 1.64},
    [TT_COLUMNS] = {0.78, 0.026, 0.16, 0.5, 0.022, 0.21, 0.47, 0.0038, 0.031, 0.68, 0.34, 0.74,
                    0.34, 2.52, 1.77, 2.16}};

/* What chunks take. Halves are 16-bit elements. */
typedef struct rival {
  double least, least_norm, ragged_halves;
  double whole[2], ragged[2], bent; /* for each megabyte, of float32 and of halves */
} rival;

static const rival RIVALS[] = {[TT_ROWS] = {3.64, 5.73, 2.54, {0.22, 0.22}, {0.57, 0.48}, 0.12},
                               [TT_COLUMNS] = {4.37, 10.9, 1.33, {0.36, 0.17}, {0.54, 0.73}, 0}};

bool tt_gpu_is_ragged(const tt_job *job) {
  const int64_t run = job->traversal != TT_ROWS ? job->cells
                      : tt_has_short_rows(job)  ? job->cells * job->length
                                                : job->length;
  return run % tt_chunk_elements(job->form.dtype) != 0;
}

/* The usual ones, whichever are present. */
static int reads_of(tt_form form) { return tt_signature_of(form).totals > 0 ? 2 : 1; }
static int writes_of(tt_form form) { return tt_signature_of(form).outputs > 0; }

static double megabytes_of(const tt_job *job) {
  return 1e-6 * tt_dtype_bytes(job->form.dtype) * (reads_of(job->form) + writes_of(job->form)) *
         (double)(job->outer * job->cells * job->segments * job->length);
}

double tt_gpu_time_to_beat(const tt_job *job) {
  const rival *k = &RIVALS[job->traversal];
  const bool is_ragged = tt_gpu_is_ragged(job), halves = job->form.dtype != TRIMTAB_FLOAT32;
  const double megabyte =
      (is_ragged ? k->ragged : k->whole)[halves] + tt_bends(job->form) * k->bent;
  return (tt_is_norm(job->form.formula) ? k->least_norm : k->least) +
         (is_ragged && halves) * k->ragged_halves + megabytes_of(job) * megabyte;
}

static double memory_time(const tt_job *job, const tt_gpu_choice *choice) {
  const constants *k = &CONSTANTS[job->traversal];
  const bool is_strided =
      choice->tile < job->cells && (job->traversal == TT_COLUMNS || job->segments > 1);
  const double run_bytes = (double)(choice->tile * job->length * tt_dtype_bytes(job->form.dtype));
  return megabytes_of(job) * (k->megabyte + (is_strided ? k->narrow * 32 / run_bytes : 0));
}

/* The elements of a warp's access that adjoin. */
static int run_of(const tt_job *job, const tt_gpu_choice *choice) {
  const int64_t run = job->traversal == TT_COLUMNS
                          ? (choice->tile == job->cells ? TT_WARP : choice->tile)
                      : job->segments > 1 ? tt_min(choice->lanes, job->length)
                                          : choice->lanes;
  return (int)tt_min(run, TT_WARP);
}

static double issue_time(const tt_job *job, const tt_gpu_choice *choice,
                         const tt_direct_launch *launch, double reread) {
  const constants *k = &CONSTANTS[job->traversal];
  const tt_signature signature = tt_signature_of(job->form);
  const int writes = writes_of(job->form), run = run_of(job, choice);
  const double accesses = reads_of(job->form) * (1 + reread) + writes, runs = (double)TT_WARP / run;
  const double sectors =
      runs * (double)tt_max((int64_t)run * tt_dtype_bytes(job->form.dtype), 32) / 32;
  const double merges = job->gathers + (signature.totals > 0) + 0.5 * signature.pivoted;
  const bool crosses = launch->crew_threads > TT_WARP || launch->cluster > 1;
  return k->thread * (1 + choice->split * writes) +
         k->access * accesses * (double)tt_round_up(launch->steps, TT_DIRECT_SLICE) +
         k->round * merges * __builtin_ctzll((uint64_t)tt_min(launch->crew_threads, TT_WARP)) +
         k->across * crosses * (1 + signature.pivoted) +
         launch->steps * (k->run * accesses * runs + k->sector * writes * sectors);
}

double tt_gpu_direct_time(const tt_gpu *gpu, const tt_job *job, const tt_gpu_choice *choice,
                          const tt_direct_launch *launch) {
  const constants *k = &CONSTANTS[job->traversal];
  const int writes = writes_of(job->form), cluster = launch->cluster;
  const int64_t each =
      tt_divide_up(launch->blocks, tt_max(gpu->clustered_multiprocessors[cluster], 1));
  const double waves = (double)tt_divide_up(each, TT_DIRECT_THREADS / launch->threads);
  const double batches = (double)tt_divide_up(launch->steps, tt_gpu_batch(job->form));
  const double reread = job->gathers * writes * (choice->split ? 1 : 1 - 1 / batches);
  const double wait =
      k->trip * batches * (reread > 0 ? 2 : 1) +
      (cluster > 1) * (k->cluster + k->mail * cluster * launch->crew_threads / 1024);
  const bool collects = tt_signature_of(job->form).totals > 0 &&
                        (choice->parts > 1 || (tt_is_norm(job->form.formula) && job->outer > 1));
  const double split =
      k->split * (1 + writes) + k->state * (double)(choice->parts * job->group) / 1024;
  return k->launch + memory_time(job, choice) + waves * wait +
         issue_time(job, choice, launch, reread) * (double)(each * launch->threads) /
             TT_DIRECT_THREADS +
         k->large_cluster * (cluster > TT_EASY_CLUSTER) + k->collect * collects +
         choice->split * split;
}
