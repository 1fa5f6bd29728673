/* Predicts the time of a job in tiles. The constants are microseconds, fitted so that the least
 * prediction is the least measured time: over 600 norms on an H100 it is within 1.4% on average. */
#include "plan/gpu/plan.h"

typedef struct constants {
  double megabytes_per_microsecond, cached_megabytes; /* of a second read */
  double narrow, ragged; /* a share of the memory's time, for short runs and for part sectors */
  double step,
      smooth;   /* for an input's vector of 8 elements; the share that a smooth activation adds */
  double stall; /* blocks' worth of steps that a wave cannot hide */
  double block; /* to begin and end one, for each input of 8 channels in a thread */
  double wave, cluster, large_cluster, word, group; /* what each wave waits for */
  double split;
} constants;

static const constants CONSTANTS[] = {
    [TT_INNER_REDUCTION] = {3.14, 10.5, 0.094, 2.3, 0.05, 0.46, 1.43, 2.42, 0, 0.54, 0, 0.34, 0.028,
                            1.9},
    [TT_OUTER_REDUCTION] = {3.58, 18.3, 0.059, 0.29, 0.059, 0.88, 0.91, 0.92, 0.75, 0.53, 1.46,
                            0.23, 0.013, 4.0}};

static const double RAGGED_STEPS = 2; /* what a step costs if its vector moves in pieces */

static double at_least(double a, double b) { return a > b ? a : b; }

static double memory_time(const tt_job *job, const tt_tile_launch *launch, double waves) {
  enum { SECTOR_BYTES = 32, FULL_RUN_BYTES = 256 };
  const constants *k = &CONSTANTS[job->traversal];
  const tt_gpu_choice *choice = &launch->choice;
  const int bytes = tt_dtype_bytes(job->form.dtype);
  /* The usual ones, whichever are wanted, since that must change no bit of the others. */
  const int outputs = job->form.formula == TT_NORM_FORWARD ? 1 : tt_signature_of(job->form).outputs;
  const int run =
      job->traversal == TT_INNER_REDUCTION ? choice->lanes * TT_VECTOR_BYTES : choice->tile * bytes;
  const double tensor = 1e-6 * bytes * (double)tt_elements_of(job);
  const double read = launch->inputs * tensor;
  const double lost = choice->split ? 1 : 1 - (double)choice->slots / launch->steps;
  const double cached = k->cached_megabytes * (choice->split ? 1 : waves);
  const double again = outputs > 0 ? at_least(lost * read - cached, 0) : 0;
  const bool shares_sectors =
      run % SECTOR_BYTES != 0 ||
      (job->traversal == TT_OUTER_REDUCTION && choice->tile < job->channels &&
       job->channels * bytes % TT_VECTOR_BYTES != 0);
  const double waste =
      k->narrow * at_least((double)FULL_RUN_BYTES / run - 1, 0) + (shares_sectors ? k->ragged : 0);
  return (read + outputs * tensor + again) * (1 + waste) / k->megabytes_per_microsecond;
}

double tt_gpu_tile_time(const tt_job *job, const tt_tile_launch *launch) {
  const constants *k = &CONSTANTS[job->traversal];
  const tt_gpu_choice *choice = &launch->choice;
  const double each = (double)launch->blocks_each;
  const double waves = (double)tt_divide_up(launch->blocks_each, launch->resident);
  const double vector = tt_vector_elements(job->form.dtype) / 8.0;
  const double channels = job->traversal == TT_INNER_REDUCTION ? 1 / 8.0 : vector;
  const int64_t width = job->traversal == TT_INNER_REDUCTION ? job->length : job->channels;
  const double steps =
      launch->steps * (width % tt_vector_elements(job->form.dtype) ? RAGGED_STEPS : 1);
  const double step =
      k->step * vector * launch->inputs * (tt_is_smooth(job->form) ? 1 + k->smooth : 1);
  const double wait = k->wave + (launch->cluster > 1 ? k->cluster : 0) +
                      (launch->cluster > TT_EASY_CLUSTER ? k->large_cluster : 0) +
                      k->word * channels * tt_signature_of(job->form).state +
                      k->group * at_least(choice->tile / (double)job->group_size, 1);
  return memory_time(job, launch, waves) + step * steps * (each + k->stall * waves) + wait * waves +
         k->block * each * channels * launch->inputs + (choice->split ? k->split : 0);
}
