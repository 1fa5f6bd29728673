/* How a job is laid over a GPU. Plain C, so that every plan can be checked without one.
 *
 * A unit is handled by a team of blocks. A team that is one block or one cluster does everything in
 * a single launch; a larger one is `split` into a gather launch, a solve launch and an apply
 * launch.
 */
#ifndef TT_PLAN_GPU_PLAN_H
#define TT_PLAN_GPU_PLAN_H

#include "plan/job.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
  TT_WARP = 32,
  TT_CHUNK_BYTES = 16,
  TT_SPILL_BYTES = 4,
  TT_TILE_THREADS = 256,
  TT_LINE_THREADS = 512,
  TT_SOLVE_THREADS = 256,
  TT_DIRECT_THREADS = 1024,
  TT_DIRECT_SLICE = 4,   /* a direct thread's elements that are computed together, or skipped */
  TT_DIRECT_COLUMNS = 8, /* of a line, for each direct thread; with no totals, maybe twice that */
  TT_SEATS_PITCH = TT_DIRECT_THREADS + TT_WARP, /* padded, to spread a warp over the banks */
  TT_FLAT_THREADS = 128,
  TT_FLAT_ITEMS = 2, /* the chunks of each input that a flat thread holds */
  TT_PLAIN_RESULTS = 2,
  TT_FOLDED_TOTALS = 2, /* merged at once */
  TT_MAX_CLUSTER = 16,
  TT_EASY_CLUSTER = 8,           /* larger ones leave multiprocessors idle */
  TT_BLOCK_RESERVED_BYTES = 1024 /* shared memory that the driver takes from each block */
};

typedef struct tt_gpu {
  int multiprocessors;
  int shared_bytes; /* of a multiprocessor */
  int max_cluster;  /* 1 without clusters */
  /* A cluster stays within one group of multiprocessors, so some may be left over. By size: */
  int clustered_multiprocessors[TT_MAX_CLUSTER + 1];
} tt_gpu;

/* The first two move 16-byte chunks, each thread through its own ring of slots in shared memory. */
typedef enum tt_gpu_method {
  TT_TEAMS,
  TT_MAP,    /* no sum leaves a warp */
  TT_DIRECT, /* single elements, straight into registers: for small or ragged jobs */
  TT_FLAT /* nothing is summed, and the streams are dense: aligned chunks, across the rows' ends */
} tt_gpu_method;

/* What is a matter of judgement. The rest of a plan follows from it. */
typedef struct tt_gpu_choice {
  tt_gpu_method method;
  bool split;
  int tile;      /* the cells that a block holds at once; in lines, the lines */
  int lanes;     /* the threads of a block that share a cell, or a line */
  int items;     /* lines: chunks for each thread, or if direct, columns */
  int slots;     /* ring slots for each thread; in lines, stages of `items` slots each */
  int64_t parts; /* the blocks that share a cell, or a line */
  int64_t bands; /* the teams that share out the outer indices */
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

/* A cell's elements are numbered through its segments. The threads that
 * merge their states are a crew: those of a unit, or where that is split or not summed, of a cell.
 */
typedef struct tt_direct_plan {
  tt_small_divisor tile, width, group, crew_cells, crew_threads;
  int elements, part_elements; /* of a cell, or a line */
  bool transposes;             /* neighbouring threads have neighbouring cells, and not one crew */
  int transposed_at, transposed_totals_at;
  /* In a regular plan, element i of a cell lies i * pitch + i / run * jump into it in all streams.
   * Or line i lies i * pitch into them, the parameters are tidy, and nothing is prepared. */
  bool is_regular;
  bool is_brief;    /* regular, and all that Brief says */
  bool joins_lines; /* a warp has several, and they adjoin */
  /* A norm's backward pass, with one cell in a unit, merges its sums before it weighs them. They
   * are then the totals of the weight and the bias too. */
  bool sums_are_totals;
  int pitch, jump;
  tt_small_divisor run;
} tt_direct_plan;

typedef struct tt_flat_plan {
  int elements;
  tt_small_divisor length, cells, volume; /* which is the elements of an outer index */
} tt_flat_plan;

typedef struct tt_gpu_plan {
  tt_gpu_choice choice;
  int64_t blocks;
  int threads, cluster;
  int steps; /* the most chunks, or elements, of a cell that a thread takes; or lines */
  bool applies, has_results;
  bool blends_results;    /* with their old values */
  bool has_plain_results; /* the first TT_PLAIN_RESULTS and no others, to be stored as they are */

  /* In an even plan each chunk lies at one offset in all the streams, which a few products give. In
   * a tidy one it is also whole and aligned. In a skewed one it may start in the middle of a word.
   * This changes how chunks move, and no result. */
  bool is_even, is_tidy, is_skewed;
  bool has_seams; /* skewed, in runs long enough to be stored across the seams of their chunks */
  int chunk_jump; /* jumps count chunks in a tidy plan, and otherwise elements */
  int64_t outer_jump, cell_jump;
  int64_t
      odd_end; /* the offset past the last element, if that is the middle of a word; or else 0 */
  int segment_jump; /* in rows, from the end of one segment's chunks to the start of the next */
  /* Tidy parameters are aligned, and all of the storage type or, if wide, the compute type.
   */
  bool has_tidy_parameters, has_wide_parameters;
  tt_divisor extents[TRIMTAB_MAX_RANK];

  /* Rows and columns. */
  tt_small_divisor repeat; /* neighbouring cells that stand for one cell of the original job */
  tt_small_divisor lanes;
  int kept; /* the first steps keep their slots, and the rest take turns in those that remain */
  int64_t depth;   /* chunks in a cell */
  int part_chunks; /* those of one part */
  tt_divisor segment_chunks;
  tt_small_divisor near_segment; /* the same, cut off at a distance that no thread walks */
  int last_count;                /* elements in a segment's last chunk */

  /* A map's width is its cells, or in columns their chunks. */
  tt_divisor map_width, map_parts;

  tt_direct_plan direct;
  tt_flat_plan flat;

  /* Tiles. A team holds a span of cells: one tile of whole units, or one unit. */
  tt_small_divisor tile_group, tile_chunks, parts, spans, team;
  int64_t span;
  int table_pitch;
  int64_t units; /* for each outer index */

  int64_t states; /* partial states for each unit of a split job */
  int solve_lanes;

  /* Shared memory, as byte offsets. The ring is first. An absent input or parameter has -1. */
  int slot_bytes, input_at[TT_MAX_INPUTS], parameter_at[TT_MAX_PARAMETERS];
  int absent_at, exchange_at, states_at, coefficients_at, totals_at, shared_bytes;

  /* Scratch, as byte offsets. States are first. A total with one part is written directly. */
  size_t scratch_coefficients, scratch_totals[TT_MAX_TOTALS], scratch_bytes;
  int64_t total_parts[TT_MAX_TOTALS];
} tt_gpu_plan;

/* Whole chunks of an operand, cut into slices that lie `pitch` bytes apart. */
typedef struct tt_wanted {
  const char *data;
  int64_t pitch;
  int slice, bytes; /* in a slice, and in all */
} tt_wanted;

/* What a launch asks L2 for as it starts. Block i takes slice i of each operand. */
typedef struct tt_head_start {
  int blocks, count;
  tt_wanted wanted[TT_MAX_INPUTS + TT_MAX_PARAMETERS + TT_MAX_SAVED];
} tt_head_start;

TT_CONSTEXPR int tt_chunk_elements(trimtab_dtype dtype) {
  return TT_CHUNK_BYTES / tt_dtype_bytes(dtype);
}

/* The chunks of each input that a thread keeps in flight while it streams through its ring. */
TT_CONSTEXPR int tt_gpu_flight(tt_form form) { return tt_signature_of(form).inputs > 2 ? 4 : 8; }

/* The lines that a thread has in flight. More only make memory slower. */
TT_CONSTEXPR int tt_gpu_line_stages(tt_form form) {
  return tt_signature_of(form).totals > 0 ? 2 : 1;
}

/* The chunks of a line that a thread may take. With totals, those that it has registers for. */
TT_CONSTEXPR int tt_gpu_max_items(tt_form form) {
  const tt_signature signature = tt_signature_of(form);
  const bool is_cramped =
      form.dtype != TRIMTAB_FLOAT32 && signature.totals > 0 && signature.parameters > 2;
  return signature.totals == 0 ? 12 : is_cramped ? 2 : 4;
}

/* Whether it has registers for twice those. A cluster then reads twice as long a line only once. */
TT_CONSTEXPR bool tt_gpu_has_long_lines(tt_form form) {
  return form.formula == TT_NORM_BACKWARD && form.dtype == TRIMTAB_FLOAT32 &&
         form.rule == TT_STRAIGHT;
}

/* A long additive state is merged in two halves, which takes less shared memory. */
TT_CONSTEXPR int tt_gpu_fold_words(tt_form form) {
  const int state = tt_signature_of(form).state;
  return tt_signature_of(form).additive && state > 4 ? (state + 1) / 2 : state;
}

/* The threads that a multiprocessor has registers for. Kernels are compiled to this bound. */
TT_CONSTEXPR int tt_gpu_resident_threads(tt_form form, tt_traversal traversal) {
  const tt_signature signature = tt_signature_of(form);
  if (traversal == TT_LINES) {
    return signature.totals > 0 ? TT_LINE_THREADS : 2 * TT_LINE_THREADS;
  }
  if (form.dtype == TRIMTAB_INT8) { /* it has no residual, and so needs fewer than it would seem */
    return 2 * TT_TILE_THREADS;
  }
  const int64_t words = signature.parameters + tt_max(signature.saved + signature.sums,
                                                      signature.coefficients + signature.totals);
  const int words_wide = tt_dtype_bytes(tt_compute_dtype(form.dtype)) / 4;
  const int cells = traversal == TT_COLUMNS ? tt_chunk_elements(form.dtype) : 1;
  const int64_t registers = (words * cells + 36 + (int64_t)8 * signature.inputs) * words_wide;
  return TT_TILE_THREADS * (registers <= 64 ? 4 : registers <= 96 ? 3 : registers <= 144 ? 2 : 1);
}

/* Second derivatives and the rarer forms do without, to keep the build short. */
TT_CONSTEXPR bool tt_gpu_has_direct_kernel(tt_form form) {
  const tt_signature signature = tt_signature_of(form);
  const bool is_first_order = form.formula == TT_NORM_FORWARD || form.formula == TT_NORM_BACKWARD ||
                              form.formula == TT_BINARY_BACKWARD || signature.outputs == 0;
  return tt_is_float(form.dtype) && form.dtype != TRIMTAB_FLOAT64 && is_first_order &&
         (!tt_is_norm(form.formula) || tt_has_lean_kernels(form));
}

/* Those of TT_LINE_THREADS that a multiprocessor has registers for. */
TT_CONSTEXPR int tt_gpu_direct_line_blocks(tt_form form, int columns) {
  return tt_signature_of(form).totals > 0 || columns > TT_DIRECT_COLUMNS ? 1 : 2;
}

/* The elements of each input that a direct thread holds at once. */
TT_CONSTEXPR int tt_gpu_batch(tt_form form) { return tt_signature_of(form).totals > 0 ? 8 : 16; }

TT_CONSTEXPR bool tt_gpu_has_teams(tt_gpu_method method) {
  return method == TT_TEAMS || method == TT_DIRECT;
}

TT_CONSTEXPR bool tt_gpu_has_flat_kernel(tt_form form) {
  return tt_signature_of(form).gathered == 0;
}

/* Rewrites the job where that is faster, and then plans it. */
tt_gpu_plan tt_gpu_plan_job(const tt_gpu *gpu, tt_job *job);

/* For the first launch of a planned job. */
tt_head_start tt_gpu_head_start(const tt_job *job, const tt_gpu_plan *plan);

/* Rewrites short rows as columns. Returns the plan's `repeat`. */
int tt_gpu_rewrite_short_rows(tt_job *job);

/* The plan that follows from a choice. */
tt_gpu_plan tt_gpu_lay_out(const tt_job *job, int repeat, tt_gpu_choice choice);
void tt_gpu_lay_out_direct(const tt_job *job, tt_gpu_plan *plan);
void tt_gpu_lay_out_direct_lines(const tt_job *job, tt_gpu_plan *plan);
void tt_gpu_lay_out_flat(const tt_job *job, tt_gpu_plan *plan);

tt_small_divisor tt_small_divisor_of(int64_t wanted);
int tt_gpu_take_shared(tt_gpu_plan *plan, int64_t bytes); /* returns their offset */
bool tt_gpu_has_parameters_like(const tt_job *job, trimtab_dtype dtype, int alignment);
void tt_gpu_survey_parameters(const tt_job *job, tt_gpu_plan *plan, int alignment);
bool tt_gpu_has_sum(const tt_job *job); /* a forward norm that adds to x, or stores it again */
const tt_stream *tt_first_stream(const tt_job *job);

/* A choice of tiles, and how it would fill the card. */
typedef struct tt_tile_launch {
  tt_gpu_choice choice;
  int inputs, steps, cluster;
  int resident;        /* blocks on a multiprocessor at once */
  int64_t blocks_each; /* and in all */
} tt_tile_launch;

double tt_gpu_tile_time(const tt_job *job, const tt_tile_launch *launch);

tt_gpu_choice tt_gpu_choose_tiles(const tt_gpu *gpu, const tt_job *job, int repeat);
/* Each of these is false if the job is better done another way. */
bool tt_gpu_choose_flat(const tt_job *job, tt_gpu_choice *choice);
bool tt_gpu_choose_direct(const tt_gpu *gpu, const tt_job *job, tt_gpu_choice *choice);
bool tt_gpu_choose_map(const tt_gpu *gpu, const tt_job *job, int repeat, tt_gpu_choice *choice);
tt_gpu_choice tt_gpu_choose_lines(const tt_gpu *gpu, const tt_job *job);

int tt_present_inputs(const tt_job *job);
bool tt_has_totals(const tt_job *job);
int64_t tt_gpu_depth(const tt_job *job);    /* the chunks in a cell of rows or columns */
int64_t tt_gpu_crew_threads(int64_t lanes); /* what a merge takes: part of a warp, or whole ones */
int tt_gpu_solve_lanes(int64_t states);     /* the threads that merge a unit's partial states */
int64_t tt_power_of_two_up(int64_t n);
int64_t tt_power_of_two_down(int64_t n);

/* The blocks of a plan that fit a multiprocessor at once; 0 if it cannot be launched. */
int tt_gpu_resident_blocks(const tt_gpu *gpu, const tt_job *job, const tt_gpu_plan *plan);

#ifdef __cplusplus
}
#endif

#endif
