/* How a job is laid over a GPU. Plain C, so that every plan can be checked without one.
 *
 * A group that fits one block or one cluster is merged there. A larger one is `split`: its blocks
 * hand over their states through memory.
 */
#ifndef TT_PLAN_GPU_PLAN_H
#define TT_PLAN_GPU_PLAN_H

#include "plan/gpu/card.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum tt_gpu_split {
  TT_NOT_SPLIT,
  TT_THREE_LAUNCHES, /* reduce, finalize and apply */
  TT_TWO_LAUNCHES    /* in tiles: each block that applies first finalizes its groups for itself */
} tt_gpu_split;

/* What is a matter of judgement. The rest of a plan follows from it. */
typedef struct tt_gpu_choice {
  tt_gpu_method method;
  tt_gpu_split split;
  int tile;      /* the channels that a block holds at once; in row norms, the rows */
  int lanes;     /* the threads of a block that share a channel, or a row */
  int items;     /* row norms: vectors for each thread, or if register-resident, columns */
  int slots;     /* pipeline slots for each thread; in row norms, stages of `items` slots each */
  int64_t parts; /* the blocks that share a channel, or a row */
  int64_t bands; /* into which blocks share out the outer indices */
} tt_gpu_choice;

/* Divides by multiplying: the quotient is the high half of n * magic, or one more. */
typedef struct tt_divisor {
  int64_t value;
  uint64_t magic;
} tt_divisor;

/* The same for numbers below 2^31, and exact: the high half of 2 * n * magic, shifted right. */
typedef struct tt_small_divisor {
  int value, shift;
  uint32_t magic;
} tt_small_divisor;

/* A channel's elements are numbered through its segments. The threads that
 * merge their states are a reducer: those of a group, or where that is split or not summed, of a
 * channel.
 */
typedef struct tt_register_plan {
  tt_small_divisor tile, width, group_size, reducer_channels, reducer_threads;
  int elements, part_elements; /* of a channel, or a row */
  bool transposes; /* neighbouring threads have neighbouring channels, and not one reducer */
  int transposed_at, transposed_dparams_at;
  /* In a regular plan, element i of a channel lies i * pitch + i / run * jump into it in all
   * operands. Or row i lies i * pitch into them, and the parameters are dense. */
  bool is_regular;
  bool joins_rows; /* a warp has several, and they adjoin */
  int pitch, jump;
  tt_small_divisor run;
} tt_register_plan;

typedef struct tt_elementwise_plan {
  int elements;
  bool is_dense;   /* element i lies at offset i in every operand, and all are aligned */
  unsigned ragged; /* otherwise, the inputs whose vectors are splats or are not aligned */
  tt_small_divisor length, channels, segments, volume; /* which is the elements of an outer index */
} tt_elementwise_plan;

/* Where offsets fit 32 bits, and the outer and segment indices each have at most two axes. An index
 * adds `stride` at each step, and `jump` more each time that its faster axis wraps. */
typedef struct tt_short_strides {
  tt_small_divisor outer_wrap, segment_wrap;
  struct {
    unsigned channel, outer, outer_jump, segment, segment_jump;
  } of[TT_OPERANDS];
} tt_short_strides;

typedef struct tt_gpu_plan { /* NOLINT(*.Padding): its fields are grouped by their use */
  tt_gpu_choice choice;
  tt_gpu_kernel kernel;
  int64_t blocks;
  int threads, cluster;
  int steps; /* the most vectors, or elements, of a channel that a thread takes; or rows */
  bool applies, has_results;
  bool blends_results; /* with their old values */
  /* Sums are then merged before they are weighed, and give the signature's `summed` dparams. */
  bool sums_are_dparams;
  bool has_plain_results; /* the first TT_PLAIN_RESULTS and no others, to be stored as they are */

  /* In a same-strides plan each vector lies at one offset in all the operands, which a few products
   * give. In an aligned one it is also whole and aligned. In a misaligned one it may start in the
   * middle of a word. This changes how vectors move, and no result. */
  bool has_same_strides, is_aligned, is_misaligned;
  bool realigns_stores; /* in runs long enough for neighbouring lanes to trade their ends */
  int vector_jump;      /* jumps count vectors in an aligned plan, and otherwise elements */
  int64_t outer_jump, channel_jump;
  int64_t odd_end;  /* the offset past the last element, if that is within a word; or else 0 */
  int segment_jump; /* inner: from the end of one segment's vectors to the start of the next */
  /* Aligned parameters are also all of the storage type or, if wide, the compute type.
   */
  bool has_aligned_parameters, has_wide_parameters;
  bool has_short_strides; /* or else `extents` serve, where strides differ */
  tt_short_strides short_strides;
  tt_divisor extents[TRIMTAB_MAX_RANK];

  /* Inner and outer reductions. */
  tt_small_divisor repeat; /* neighbouring channels that stand for one of the original job */
  tt_small_divisor lanes;
  int kept; /* the first steps keep their slots, and the rest take turns in those that remain */
  int64_t depth;    /* vectors in a channel */
  int part_vectors; /* those of one part */
  tt_divisor segment_vectors;
  tt_small_divisor near_segment; /* the same, cut off at a distance that no thread walks */
  int last_count;                /* elements in a segment's last vector */

  /* A row norm's bands each lie within one sample. */
  tt_small_divisor sample_bands;
  int64_t sample_rows;

  /* A warp reduction's width is its channels, or in outer reductions their vectors. */
  tt_divisor warp_width, warp_parts;

  tt_register_plan registers;
  tt_elementwise_plan elementwise;

  /* Tiles. `group_blocks` blocks hold a span of channels: one tile of whole groups, or one group.
   */
  tt_small_divisor tile_group_size, tile_vectors, parts, spans, group_blocks;
  int64_t span;
  int table_pitch;
  int64_t groups; /* for each outer index */

  int64_t states; /* partial states for each group of a split job */
  int finalize_lanes;

  /* Shared memory, as byte offsets. The pipeline is first. An absent input or parameter has -1. */
  int slot_bytes, input_at[TT_MAX_INPUTS], parameter_at[TT_MAX_PARAMETERS];
  int absent_at, exchange_at, states_at, coefficients_at, dparams_at, shared_bytes;

  /* Scratch, as byte offsets. States are first. A parameter gradient with one part is written
   * directly. */
  size_t scratch_coefficients, scratch_dparams[TT_MAX_DPARAMS], scratch_bytes;
  int64_t dparam_parts[TT_MAX_DPARAMS];
} tt_gpu_plan;

/* Whole vectors of an operand, cut into slices that lie `pitch` bytes apart. */
typedef struct tt_wanted {
  const char *data;
  int64_t pitch;
  int slice, bytes; /* in a slice, and in all */
} tt_wanted;

/* What a launch asks L2 for as it starts. Block i takes slice i of each operand. */
typedef struct tt_prefetch {
  int blocks, count;
  tt_wanted wanted[TT_MAX_INPUTS + TT_MAX_PARAMETERS + TT_MAX_SAVED];
} tt_prefetch;

/* Rewrites the job where that is faster, and then plans it. */
tt_gpu_plan tt_gpu_plan_job(const tt_gpu *gpu, tt_job *job);

/* For the first launch of a planned job. */
tt_prefetch tt_gpu_plan_prefetch(const tt_job *job, const tt_gpu_plan *plan);

/* The blocks of an elementwise plan, whose kernel is picked. */
int64_t tt_gpu_elementwise_blocks(const tt_job *job, const tt_gpu_plan *plan);

/* Rewrites short rows as columns. Returns the plan's `repeat`. */
int tt_gpu_rewrite_short_rows(tt_job *job);

/* The plan that follows from a choice. */
tt_gpu_plan tt_gpu_lay_out(const tt_job *job, int repeat, tt_gpu_choice choice);
void tt_gpu_lay_out_register(const tt_job *job, tt_gpu_plan *plan);
void tt_gpu_lay_out_register_rows(const tt_job *job, tt_gpu_plan *plan);
void tt_gpu_lay_out_elementwise(const tt_job *job, tt_gpu_plan *plan);

tt_divisor tt_divisor_of(int64_t value);
tt_small_divisor tt_small_divisor_of(int64_t wanted);
int tt_gpu_take_shared(tt_gpu_plan *plan, int64_t bytes); /* returns their offset */
bool tt_gpu_has_parameters_like(const tt_job *job, trimtab_dtype dtype, int alignment);
void tt_gpu_survey_parameters(const tt_job *job, tt_gpu_plan *plan, int alignment);

/* How the vectors of a plan that is laid out are found in its operands. */
void tt_gpu_find_addressing(const tt_job *job, tt_gpu_plan *plan);
bool tt_gpu_has_spills(const tt_job *job, const tt_gpu_plan *plan);
bool tt_gpu_has_short_strides(const tt_job *job);
const tt_operand *tt_first_operand(const tt_job *job);

/* A choice of tiles, and how it would fill the card. */
typedef struct tt_tile_launch {
  tt_gpu_choice choice;
  int inputs, steps, cluster, threads; /* that have work */
  int resident;                        /* blocks on a multiprocessor at once */
  int64_t blocks_each;                 /* and in all */
  int64_t group_blocks;
} tt_tile_launch;

tt_tile_terms tt_gpu_tile_terms(const tt_gpu *gpu, const tt_job *job, const tt_tile_launch *launch);

/* Whether the job's form has a kernel of this method, which the environment allows. */
bool tt_gpu_may_use(const tt_gpu *gpu, const tt_job *job, tt_gpu_method method);

/* The most specialised kernel that serves the plan. */
tt_gpu_kernel tt_gpu_pick_kernel(const tt_gpu *gpu, const tt_job *job, const tt_gpu_plan *plan);

/* How TRIMTAB_GPU_PLAN would name a choice. */
tt_knobs tt_gpu_knobs_of(tt_gpu_choice choice);
void tt_gpu_log_plan(const tt_job *job, const tt_gpu_plan *plan);

tt_gpu_choice tt_gpu_choose_tiles(const tt_gpu *gpu, const tt_job *job, int repeat);
/* Each of these is false if the job is better done another way. */
bool tt_gpu_choose_elementwise(const tt_gpu *gpu, const tt_job *job, tt_gpu_choice *choice);
bool tt_gpu_choose_register(const tt_gpu *gpu, const tt_job *job, tt_gpu_choice *choice);
bool tt_gpu_choose_warp(const tt_gpu *gpu, const tt_job *job, int repeat, tt_gpu_choice *choice);
tt_gpu_choice tt_gpu_choose_row_norm(const tt_gpu *gpu, const tt_job *job);

int tt_present_inputs(const tt_job *job);
bool tt_has_dparams(const tt_job *job);
int64_t tt_gpu_depth(const tt_job *job);       /* the vectors in a channel */
int64_t tt_gpu_reducer_threads(int64_t lanes); /* part of a warp, or whole ones */
int tt_gpu_finalize_lanes(int64_t states);     /* the threads that merge a group's partial states */
int64_t tt_power_of_two_up(int64_t n);
int64_t tt_power_of_two_down(int64_t n);

/* The blocks of a plan that fit a multiprocessor at once; 0 if it cannot be launched. */
int tt_gpu_resident_blocks(const tt_gpu *gpu, const tt_job *job, const tt_gpu_plan *plan);

#ifdef __cplusplus
}
#endif

#endif
