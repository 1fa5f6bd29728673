/* The time models. Each predicts a sum of terms, which a planner counts, times their costs, which
 * tools/tune fits to a card. A "peak" term is the microseconds that some bytes take at the card's
 * peak bandwidth. The costs of all others are microseconds, or in a scan clock cycles. */
#ifndef TT_PLAN_GPU_COSTS_H
#define TT_PLAN_GPU_COSTS_H

/* clang-format off */
/* Pipelined launches over tiles. A step moves a vector of 8 elements of one input. */
#define TT_TILE_TERMS(X)                                                                           \
  X(peak)                /* all that is read and written */                                        \
  X(narrow_peak)         /* the same, by how much shorter than 256 bytes the runs are */           \
  X(split_sector_peak)   /* and where tiles share sectors */                                       \
  X(split_line_peak)     /* or only cache lines */                                                 \
  X(idle_peak)           /* by how much the busiest multiprocessor has more than its share */      \
  X(starved_peak)        /* by how much too little is in flight */                                 \
  X(reread_peak)         /* what a second sweep does not find in shared memory */                  \
  X(step)                /* of the blocks of a multiprocessor */                                   \
  X(stalled_step)        /* of each wave, which it cannot hide */                                  \
  X(smooth_step)         /* what a smooth activation adds to those two */                          \
  X(smooth_stalled_step)                                                                           \
  X(block)               /* to begin and end one, for each input of 8 channels in a thread */      \
  X(wave)                /* these five are what each wave waits for */                             \
  X(cluster)                                                                                       \
  X(large_cluster)                                                                                 \
  X(state_word)                                                                                    \
  X(group)                                                                                         \
  X(collect)             /* a further launch */                                                    \
  X(three_launches)      /* the kinds of split */                                                  \
  X(two_launches)                                                                                  \
  X(states)              /* a megabyte that a finalize launch merges */                            \
  X(own_states)          /* or a kilobyte that each block merges, in each wave */

/* Register-resident launches. From `thread` to `sector`, for a multiprocessor full of threads. */
#define TT_REGISTER_TERMS(X)                                                                       \
  X(launch)                                                                                        \
  X(peak)                                                                                          \
  X(narrow_peak)     /* in runs of one sector */                                                   \
  X(thread)          /* to begin and end */                                                        \
  X(general_thread)  /* more for a norm that is off the fast path */                               \
  X(access)                                                                                        \
  X(shuffle)         /* a round of a merge within warps */                                         \
  X(across_warps)                                                                                  \
  X(run)             /* that is loaded */                                                          \
  X(sector)          /* that is stored */                                                          \
  X(round_trip)      /* these three are what each wave waits for */                                \
  X(cluster)                                                                                       \
  X(cluster_partial)                                                                               \
  X(large_cluster)                                                                                 \
  X(split)           /* these two are further launches */                                          \
  X(collect)                                                                                       \
  X(states)          /* 1024 for each group */

/* What those compete with: any method that moves vectors. Halves are 16-bit elements, and a share
 * is a kilobyte for each multiprocessor. */
#define TT_VECTOR_TERMS(X)                                                                         \
  X(launch)                                                                                        \
  X(norm_launch)                                                                                   \
  X(ragged_half_launch)                                                                            \
  X(peak)                                                                                          \
  X(half_peak)                                                                                     \
  X(ragged_share)                                                                                  \
  X(ragged_half_share)                                                                             \
  X(smooth_share)

/* A time step of a recurrent scan. In a turn, four warps multiply one slab each. */
#define TT_SCAN_TERMS(X)                                                                           \
  X(plain_slot)       /* a product without tensor cores */                                         \
  X(plain_turn)                                                                                    \
  X(slab)             /* and with them, where messages are read a slab at a time */                \
  X(shared_slab)      /* for each warp that reads its weights from shared memory */ \
  X(backward_slab)                                                                                 \
  X(turn)                                                                                          \
  X(float64_turn)                                                                                  \
  X(formula)          /* the elements */                                                           \
  X(float64_formula)                                                                               \
  X(backward_formula)                                                                              \
  X(inline_operands)  /* moved by the warps that multiply */                                       \
  X(eight_splits)                                                                                  \
  X(element_warp)                                                                                  \
  X(cluster_byte)     /* the exchange, and each byte that a block receives */                      \
  X(flagged)                                                                                       \
  X(flagged_byte)                                                                                  \
  X(grid)                                                                                          \
  X(grid_byte)                                                                                     \
  X(unstaged_tile)
/* clang-format on */

#define TT_TERM(name) double name;
typedef struct tt_tile_terms {
  TT_TILE_TERMS(TT_TERM)
} tt_tile_terms;
typedef struct tt_register_terms {
  TT_REGISTER_TERMS(TT_TERM)
} tt_register_terms;
typedef struct tt_vector_terms {
  TT_VECTOR_TERMS(TT_TERM)
} tt_vector_terms;
typedef struct tt_scan_terms {
  TT_SCAN_TERMS(TT_TERM)
} tt_scan_terms;
#undef TT_TERM

typedef struct tt_costs {
  int capability; /* of the card that they were fitted on: 90 for 9.0 */
  tt_tile_terms inner_tiles, outer_tiles;
  tt_register_terms inner_registers, outer_registers;
  tt_vector_terms inner_vectors, outer_vectors;
  tt_scan_terms scan;
} tt_costs;

#endif
