/* Packed weights: for each vector of units, a panel for each gate. */
#ifndef TT_CPU_RNN_WEIGHTS_H
#define TT_CPU_RNN_WEIGHTS_H

#include "cpu/rnn/multiply.h"

/* A block is the units whose products are taken at one time. */
enum {
  BLOCK_VECTORS = 4 * LINE_VECTORS,
  BLOCK_UNITS = BLOCK_VECTORS * LANES,
  BLOCK_REALS = BLOCK_UNITS * TT_GATES
};

INLINE int64_t panel_pitch_for(int64_t depth) { return pitch_for(depth * LANES); }

INLINE tt_range units_of(tt_range vectors, int64_t units) {
  const int64_t first = vectors.first * LANES;
  return (tt_range){first, tt_min(vectors.count * LANES, units - first)};
}

/* The most slices that units are cut into, for threads. */
INLINE int64_t most_slices(int64_t units) { return tt_divide_up(units, BLOCK_UNITS); }

/* The vectors of some of the slices, which share no cache line with the others. Packing and its
 * users all cut by this, so that a thread finds its weights in its own cache. */
INLINE tt_range slice_vectors(int64_t units, int slices, int64_t begin, int64_t end) {
  const int64_t lines = tt_divide_up(units, LINE_REALS);
  const int shift = __builtin_ctz((unsigned)slices);
  const int64_t first = (lines * begin >> shift) * LINE_VECTORS;
  return (tt_range){first,
                    tt_min((lines * end >> shift) * LINE_VECTORS, vectors_in(units)) - first};
}

size_t VARIANT(packed_bytes)(const tt_gate_matrices *matrices);
void VARIANT(pack)(const trimtab_context *context, const tt_gate_matrices *matrices, void *packed);
void VARIANT(project)(const trimtab_context *context, const tt_projection *projection);

#endif
