/* What a scan does besides its products: formula/cells/, between loads and stores. */
#ifndef TT_CPU_RNN_ELEMENTS_H
#define TT_CPU_RNN_ELEMENTS_H

#include "cpu/rnn/matrix.h"

enum { BAND_SEQUENCES = 64 };

typedef struct member {
  int32_t sequence;
  tt_span span;
} member;

/* Sequences that step together. The longest come first, so that those still running adjoin.
 *
 * Each has a slot of several vectors, `width` apart: its carries, and then what it sends, in two
 * sets. A round reads one set and writes the other. */
typedef struct band {
  const tt_scan *scan;
  real *parameters; /* for each vector of units, its biases and then any peepholes */
  real *slots;
  int64_t width, slot_pitch;
  int slices; /* of the units, for threads */
  int count;
  member members[BAND_SEQUENCES];
} band;

/* Where in a slot that round finds a vector. */
INLINE int64_t sent_at(const band *b, int64_t round, int vector) {
  return (TT_CARRIES + 2 * vector + (round & 1)) * b->width;
}

INLINE int parameter_count(tt_cell cell, bool has_peepholes) {
  return tt_cell_of(cell).biases + (has_peepholes ? 2 * TT_PEEPHOLES : 0);
}

INLINE int64_t row_of(const tt_scan *scan, member m, int64_t step) {
  return m.span.first +
         (scan->descends ? m.span.length - 1 - step : step) * scan->sequences.time_stride;
}

/* Some units of some members, in one round. */
typedef struct elements {
  const band *band;
  int64_t round, step;
  tt_round of_step;
  tt_range members, vectors;
  const real *products; /* BLOCK_REALS for each member: for each vector, a lane for each matrix */
} elements;

void VARIANT(start_band)(const band *b);
void VARIANT(prepare_parameters)(const band *b, tt_range vectors);
void VARIANT(step_elements)(const elements *c);
/* Leaves in the first carry what a backward scan gives for members past their last step. */
void VARIANT(finish_elements)(const elements *c);

size_t VARIANT(scan_bytes)(const tt_scan *scan);
trimtab_status VARIANT(scan)(const trimtab_context *context, const tt_scan *scan, void *scratch);

#endif
