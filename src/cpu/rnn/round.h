#ifndef TT_CPU_RNN_ROUND_H
#define TT_CPU_RNN_ROUND_H

#include "cpu/rnn/elements.h"

/* One for each step, or for each half. A backward scan has one more, to finish. The first also
 * prepares the biases, and the last writes the final states. */
INLINE int64_t round_count(const band *b) {
  const int64_t steps = b->members[0].span.length;
  const bool finishes = b->scan->kind == TT_SCAN_BACKWARD && b->scan->final.data;
  return tt_max(1, (b->scan->rule.reset_after ? steps : 2 * steps) + finishes);
}

void VARIANT(run_round)(const band *b, int64_t round, tt_range vectors);

#endif
