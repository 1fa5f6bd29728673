/* Prefetches the cache lines that elements read and write, which are too short and too far apart
 * for the hardware to see them coming. */
#ifndef TT_CPU_RNN_LOOKAHEAD_H
#define TT_CPU_RNN_LOOKAHEAD_H

#include "cpu/rnn/elements.h"

/* In bytes. Operands that lie side by side are merged if they are taken whole. */
typedef struct strand {
  const char *data;
  int64_t pitch, merged;
} strand;

typedef struct lookahead {
  const band *band;
  int strand_count;
  strand strands[TT_SCAN_INPUTS + TT_SCAN_OUTPUTS];
  int64_t step;
  int64_t offset, bytes;      /* within a row */
  int64_t next, end, at_once; /* members */
} lookahead;

/* A merged operand follows the one before it by `whole` bytes. */
static inline void add_strands(lookahead *ahead, const tt_rows *operands, unsigned set,
                               int64_t whole) {
  const int64_t bytes = tt_dtype_bytes(ahead->band->scan->dtype);
  strand *last = NULL;
  for (; set != 0; set &= set - 1) {
    const tt_rows rows = operands[__builtin_ctz(set)];
    if (last && whole > 0 && rows.data == last->data + last->merged + whole &&
        rows.pitch * bytes == last->pitch) {
      last->merged += whole;
    } else if (rows.data) {
      last = &ahead->strands[ahead->strand_count++];
      *last = (strand){rows.data, rows.pitch * bytes, 0};
    }
  }
}

/* A block's products hide the wait for its own rows. Those of a state that is all one block are too
 * quick for that, so they fetch for the next step. */
static inline void look_at_round(lookahead *ahead, const elements *c) {
  const tt_scan *scan = c->band->scan;
  const bool is_one_block = scan->hidden <= BLOCK_UNITS;
  const int64_t whole = is_one_block ? scan->hidden * tt_dtype_bytes(scan->dtype) : 0;
  ahead->band = c->band;
  ahead->step = c->step + is_one_block;
  ahead->strand_count = 0;
  if (!is_one_block || c->band->count > 1) {
    add_strands(ahead, scan->input, tt_operands_read(scan->kind, c->halves), whole);
    add_strands(ahead, scan->output, tt_operands_written(scan->kind, c->halves), whole);
  }
}

static inline void prefetch_members(void *state) {
  lookahead *ahead = state;
  const int64_t end = tt_min(ahead->next + ahead->at_once, ahead->end);
  for (int64_t i = ahead->next; i < end && ahead->step < ahead->band->members[i].span.length; i++) {
    const int64_t row = row_of(ahead->band->scan, ahead->band->members[i], ahead->step);
    for (const strand *s = ahead->strands; s < ahead->strands + ahead->strand_count; s++) {
      prefetch_bytes(s->data + row * s->pitch + ahead->offset, ahead->bytes + s->merged);
    }
  }
  ahead->next = end;
}

/* Returns the errand for the block's products, if it needs one. */
static inline errand *look_at_block(lookahead *ahead, const elements *c) {
  if (ahead->strand_count == 0) {
    return NULL;
  }
  const int64_t hidden = c->band->scan->hidden, bytes = tt_dtype_bytes(c->band->scan->dtype);
  const tt_range units = units_of(c->vectors, hidden);
  const int64_t panels = c->vectors.count * __builtin_popcount(tt_gates_of(c->halves));
  ahead->offset = units.first * bytes;
  ahead->bytes = units.count * bytes;
  ahead->next = c->members.first;
  ahead->end = c->members.first + c->members.count;
  ahead->at_once = tt_divide_up(c->members.count, tile_count(c->members.count, panels, hidden));
  return prefetch_members;
}

#endif
