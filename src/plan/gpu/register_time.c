/* Counts the terms of a register-resident launch, and of what it competes with. */
#include "plan/gpu/cache.h"
#include "plan/gpu/register.h"

bool tt_gpu_is_ragged(const tt_job *job) {
  const int64_t run = job->traversal != TT_INNER_REDUCTION ? job->channels
                      : tt_has_short_rows(job)             ? job->channels * job->length
                                                           : job->length;
  return run % tt_vector_elements(job->form.dtype) != 0;
}

/* The usual ones, whichever are present. */
static int reads_of(tt_form form) { return tt_signature_of(form).dparams > 0 ? 2 : 1; }
static int writes_of(tt_form form) { return tt_signature_of(form).outputs > 0; }

static double bytes_of(const tt_job *job) {
  return tt_dtype_bytes(job->form.dtype) * (reads_of(job->form) + writes_of(job->form)) *
         (double)tt_elements_of(job);
}

tt_vector_terms tt_gpu_vector_terms(const tt_gpu *gpu, const tt_job *job) {
  const bool is_ragged = tt_gpu_is_ragged(job), halves = job->form.dtype != TRIMTAB_FLOAT32;
  const double peak = is_ragged ? 0 : bytes_of(job) / gpu->bytes_per_microsecond;
  const double share = bytes_of(job) / 1e3 / gpu->multiprocessors;
  return (tt_vector_terms){.launch = !tt_is_norm(job->form.formula),
                           .norm_launch = tt_is_norm(job->form.formula),
                           .ragged_half_launch = is_ragged && halves,
                           .peak = peak * !halves,
                           .half_peak = peak * halves,
                           .ragged_share = share * (is_ragged && !halves),
                           .ragged_half_share = share * (is_ragged && halves),
                           .smooth_share = share * tt_is_smooth(job->form)};
}

/* The elements of a warp's access that adjoin. */
static int run_of(const tt_job *job, const tt_gpu_choice *choice) {
  const int64_t run = job->traversal == TT_OUTER_REDUCTION
                          ? (choice->tile == job->channels ? TT_WARP : choice->tile)
                      : job->segments > 1 ? tt_min(choice->lanes, job->length)
                                          : choice->lanes;
  return (int)tt_min(run, TT_WARP);
}

/* `threads` is how many times a multiprocessor is filled with them. */
static void count_instructions(const tt_job *job, const tt_gpu_choice *choice,
                               const tt_register_launch *launch, double reread, double threads,
                               tt_register_terms *terms) {
  const tt_signature signature = tt_signature_of(job->form);
  const int writes = writes_of(job->form), run = run_of(job, choice);
  const double accesses = reads_of(job->form) * (1 + reread) + writes, runs = (double)TT_WARP / run;
  const double sectors =
      runs * (double)tt_max((int64_t)run * tt_dtype_bytes(job->form.dtype), TT_SECTOR_BYTES) /
      TT_SECTOR_BYTES;
  const double merges = job->reduces + (signature.dparams > 0 && !tt_gpu_summed_dparams(job)) +
                        0.5 * signature.shifted;
  const bool crosses = launch->reducer_threads > TT_WARP || launch->cluster > 1;
  const bool is_general = tt_is_norm(job->form.formula) && (job->traversal == TT_OUTER_REDUCTION ||
                                                            choice->split || choice->parts > 1);
  terms->thread = threads * (1 + choice->split * writes);
  terms->general_thread = terms->thread * is_general;
  terms->access = threads * accesses * (double)tt_round_up(launch->steps, TT_REGISTER_SLICE);
  terms->shuffle =
      threads * merges * __builtin_ctzll((uint64_t)tt_min(launch->reducer_threads, TT_WARP));
  terms->across_warps = threads * crosses * (1 + signature.shifted);
  terms->run = threads * launch->steps * accesses * runs;
  terms->sector = threads * launch->steps * writes * sectors;
}

tt_register_terms tt_gpu_register_terms(const tt_gpu *gpu, const tt_job *job,
                                        const tt_gpu_choice *choice,
                                        const tt_register_launch *launch) {
  const int writes = writes_of(job->form), cluster = launch->cluster;
  const int64_t each =
      tt_divide_up(launch->blocks, tt_max(gpu->clustered_multiprocessors[cluster], 1));
  const double waves = (double)tt_divide_up(each, TT_REGISTER_THREADS / launch->threads);
  const double batches = (double)tt_divide_up(launch->steps, tt_gpu_batch(job->form));
  const double reread = job->reduces * writes * (choice->split ? 1 : 1 - 1 / batches);
  const bool is_strided =
      choice->tile < job->channels && (job->traversal == TT_OUTER_REDUCTION || job->segments > 1);
  const double run_bytes = (double)(choice->tile * job->length * tt_dtype_bytes(job->form.dtype));
  const double peak = bytes_of(job) / gpu->bytes_per_microsecond;
  tt_register_terms terms = {
      .launch = 1,
      .peak = peak,
      .narrow_peak = peak * is_strided * TT_SECTOR_BYTES / run_bytes,
      .round_trip = waves * batches * (reread > 0 ? 2 : 1),
      .cluster = waves * (cluster > 1),
      .cluster_partial = waves * (cluster > 1) * cluster * launch->reducer_threads / 1024,
      .large_cluster = cluster > TT_EASY_CLUSTER,
      .split = choice->split * (1 + writes),
      .collect = tt_gpu_register_collects(job, choice->parts),
      .states = (double)(choice->split * choice->parts * job->group_size) / 1024};
  count_instructions(job, choice, launch, reread,
                     (double)(each * launch->threads) / TT_REGISTER_THREADS, &terms);
  return terms;
}
