/* How the CPU cuts a job into work. The cuts follow from the job's shape, never from its strides,
 * addresses or threads, and they fix the order of every sum.
 *
 *   slot    a column of the tables that hold parameters, coefficients and sums: a channel in an
 * inner reduction and an outer reduction, a whole row in a row norm tile    neighbouring groups
 * that are finalized together part    a share of a tile's elements; the parts' states merge as a
 * tree piece   one part of one tile: what the tables describe at any one time run     as much of a
 * piece as is summed before the sums become a state L1 block: a few whole rows of a run, which are
 * reduced, finalized and applied while L1 has them band    the outer indices whose parameter
 * gradients one task adds up */
#ifndef TT_PLAN_CPU_TILING_H
#define TT_PLAN_CPU_TILING_H

#include "plan/job.h"

enum {
  TT_CACHE_LINE = 64,
  TT_SLOT_BYTES = 1280,      /* of one table; all of them together stay in L1 */
  TT_PACK_BYTES = 16384,     /* of one parameter in a row norm: the most that are taken whole */
  TT_PIECE_BYTES = 4096,     /* and of a piece of a longer row */
  TT_WIDE_SLOT_BYTES = 4096, /* in an outer reduction: a page of each row */
  TT_RUN_STEPS = 256,        /* the most elements that a lane adds one after another */
  /* And into a sum with no shift. Equal terms all round the same way, a rounding for every four. */
  TT_CHAIN_STEPS = 48,
  TT_SHORT_ROW = 256,      /* a row of fewer elements costs much beside them */
  TT_MOST_ABREAST = 4,     /* rows that a reduction, or a job of columns, takes side by side */
  TT_TASK_ELEMENTS = 16384 /* fewer are not worth waking a thread for */
};

typedef struct tt_range {
  int64_t first, count;
} tt_range;

/* 0 to `extent`, cut into `count` ranges of `step`. The last may be shorter. */
typedef struct tt_cut {
  int64_t extent, step, count;
} tt_cut;

typedef struct tt_tiling {
  /* Short rows in many segments become an outer reduction, with a slot for each position of a
   * channel. */
  tt_traversal traversal;
  int64_t channel_slots;
  /* A narrow outer reduction lays this many segments side by side, each in slots of its own. */
  int64_t layers;
  /* In an inner reduction, a tile is one channel, and a part's segments are its layers and the rows
   * of one run. */
  bool stacks;
  int64_t tile_outers; /* more than 1 only if a tile has all the groups of each */
  tt_cut bands;        /* of one sample, which in all but a row norm is the whole job */
  tt_cut groups;
  tt_cut members, segments, positions; /* parts; `members` cuts the channels of one group */
  int64_t parts;
  int64_t run;      /* segments in an outer reduction, otherwise positions */
  int64_t run_rows; /* whose parameter gradients are added up in one run */
  int64_t l1_rows;  /* rows, or 0 if a tile is swept as one */
  bool applies;
  bool sums_are_dparams; /* the first sweep's sums serve, so the second takes none */
  /* One task reduces, finalizes and applies a whole tile. If not, each is a phase of its own. */
  bool fused;
  bool cached; /* a tile stays in cache between its sweeps, with room for the next */

  /* Scratch. Offsets are in bytes; pitches, from one word to the next, in the compute type. */
  size_t states_at, coefficients_at, scratch_bytes;
  int64_t state_pitch, coefficient_pitch;
  int64_t channel_parts; /* how many parts add to one channel's parameter gradient */
  struct tt_partials {
    size_t at;
    int64_t rows; /* each has channel_parts * channels sums; 0 if pieces write the parameter
                     gradient themselves */
  } partials[TT_MAX_DPARAMS];
} tt_tiling;

/* A float32 variance is as exact as PyTorch's only if it is summed in float64. */
static inline trimtab_dtype tt_cpu_compute_dtype(tt_form form) {
  const bool widens = form.formula == TT_VARIANCE_FORWARD && form.dtype == TRIMTAB_FLOAT32;
  return widens ? TRIMTAB_FLOAT64 : tt_compute_dtype(form.dtype);
}

/* Whether a dparam adds up the outer indices of each band. */
static inline bool tt_sums_bands(const tt_job *job, int dparam) {
  return job->traversal == TT_ROW_NORM || job->dparam[dparam].to.outer_stride == 0;
}

/* `lanes` is the number of values of the compute type in a vector. */
tt_tiling tt_tiling_of(const tt_job *job, int lanes);

static inline tt_range tt_range_at(tt_cut cut, int64_t index) {
  return (tt_range){index * cut.step, tt_min(cut.step, cut.extent - index * cut.step)};
}

/* The range that the lowest digit of `index` names. Takes that digit off. */
static inline tt_range tt_take_range(tt_cut cut, int64_t *index) {
  if (cut.count == 1) {
    return (tt_range){0, cut.extent};
  }
  const int64_t digit = *index % cut.count;
  *index /= cut.count;
  return tt_range_at(cut, digit);
}

/* The most even cut into multiples of `quantum` that are at most `most`. If there is none, it
 * halves the quantum, which is a power of two. */
tt_cut tt_cut_evenly(int64_t extent, int64_t most, int64_t quantum);

#endif
