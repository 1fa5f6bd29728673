/* How a job is laid over a GPU. Plain C, so that every plan can be checked without one.
 *
 * Threads move 16-byte chunks, each through its own ring of slots in shared memory. A unit is
 * handled by a team of blocks. A team that is one block or one cluster does everything in a single
 * launch; a larger one is `split` into a gather launch, a solve launch and an apply launch. In
 * a `map` there are no teams, since no sum leaves a warp. */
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

/* What is a matter of judgement. The rest of a plan follows from it. */
typedef struct tt_gpu_choice {
  bool is_map, split;
  int tile;      /* the cells that a block holds at once; in lines, the lines */
  int lanes;     /* the threads of a block that share a cell, or a line */
  int items;     /* lines: chunks for each thread */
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

typedef struct tt_gpu_plan {
  tt_gpu_choice choice;
  int64_t blocks;
  int threads, cluster;
  int steps;       /* the most chunks of a cell that a thread takes; in lines, the most lines */
  bool prefetches; /* in a forward norm: so few blocks' rings would leave memory idle */
  bool applies, has_results;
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
  /* Lines. Tidy parameters are aligned, and all of the storage type or, if wide, the compute type.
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
  tt_small_divisor period; /* the original job's cells, if its segments were folded; or else 0 */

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

/* Rewrites the job where that is faster, and then plans it. */
tt_gpu_plan tt_gpu_plan_job(const tt_gpu *gpu, tt_job *job);

/* Rewrites short rows as columns. Returns the plan's `repeat`. */
int tt_gpu_rewrite_short_rows(tt_job *job);
/* Takes a few ragged segments of columns as one, of whole chunks. Returns the plan's `period`. */
int tt_gpu_fold_segments(tt_job *job);
/* True if the job is better run as two: the segments that fold, and the last few. */
bool tt_gpu_cut_to_fold(const tt_job *job, tt_job *bulk, tt_job *rest);

/* The plan that follows from a choice. */
tt_gpu_plan tt_gpu_lay_out(const tt_job *job, int repeat, tt_gpu_choice choice);

/* A choice of tiles, and how it would fill the card. */
typedef struct tt_tile_launch {
  tt_gpu_choice choice;
  int inputs, steps, cluster;
  int resident;        /* blocks on a multiprocessor at once */
  int64_t blocks_each; /* and in all */
} tt_tile_launch;

double tt_gpu_tile_time(const tt_job *job, const tt_tile_launch *launch);

tt_gpu_choice tt_gpu_choose_tiles(const tt_gpu *gpu, const tt_job *job, int repeat);
/* False if the job is better done in tiles. */
bool tt_gpu_choose_map(const tt_gpu *gpu, const tt_job *job, int repeat, tt_gpu_choice *choice);
tt_gpu_choice tt_gpu_choose_lines(const tt_gpu *gpu, const tt_job *job);

int tt_present_inputs(const tt_job *job);
bool tt_has_totals(const tt_job *job);
int64_t tt_gpu_depth(const tt_job *job); /* the chunks in a cell of rows or columns */
int tt_gpu_solve_lanes(int64_t states);  /* the threads that merge a unit's partial states */
int64_t tt_power_of_two_up(int64_t n);
int64_t tt_power_of_two_down(int64_t n);

/* The blocks of a plan that fit a multiprocessor at once; 0 if it cannot be launched. */
int tt_gpu_resident_blocks(const tt_gpu *gpu, const tt_job *job, const tt_gpu_plan *plan);

#ifdef __cplusplus
}
#endif

#endif
