/* The sweep of formula_prepare. It leaves input 0 in an output's memory and in the cache, where the
 * other sweeps find it as if the job had no prologue. */
#ifndef TT_CPU_TRAVERSALS_PROLOGUE_H
#define TT_CPU_TRAVERSALS_PROLOGUE_H

#include "cpu/traversals/cursor.h"

INLINE lane prepared_at(tt_form form, tt_traversal traversal, const block *b, int64_t row,
                        int64_t at, int count) {
  const unsigned operands = tt_signature_of(form).prologue | TT_INPUT(0);
  lane input[TT_MAX_INPUTS] = {{0}}, parameter[TT_MAX_PARAMETERS] = {{0}};
  EACH(i, tt_signature_of(form).inputs) {
    const int operand = i == 0 ? RAW_INPUT : i;
    const bool is_narrow = tt_mixes(form) && b->is_narrow[operand];
    const char *from =
        b->data[operand] + row * b->stride[operand] +
        (i == 0 ? at : at & b->moving[i]) * (is_narrow ? 2 : tt_dtype_bytes(form.dtype));
    if (operands & TT_INPUT(i)) {
      input[i] = is_narrow        ? load_narrow(b->narrow_dtype, from, count)
                 : count == LANES ? lane_load(form.dtype, from)
                                  : lane_load_some(form.dtype, from, count);
    }
  }
  EACH(i, tt_signature_of(form).parameters) {
    const real *values = &b->tables->parameter[i][traversal == TT_ROW_NORM ? 0 : b->slot];
    if (traversal != TT_ROW_NORM || !(tt_signature_of(form).not_in_rows & TT_PARAMETER(i))) {
      parameter[i] =
          traversal == TT_INNER_REDUCTION ? lane_of(values[row]) : table_load(values + at, count);
    }
  }
  if (__builtin_expect(b->prepares, 1)) { /* the store does the rounding */
    formula_prepare((tt_form){form.formula, form.rule, REAL_DTYPE}, input, parameter);
  }
  return input[0];
}

INLINE void sweep_prologue(tt_form form, tt_traversal traversal, const block *given) {
  const block b = *given; /* which no store can change */
  const int bytes = tt_dtype_bytes(form.dtype);
  for (int64_t row = 0; row < b.rows; row++) {
    char *to = b.data[0] + row * b.stride[0];
    int64_t at = 0;
    for (; at + 2 * (int64_t)LANES <= b.width; at += 2 * (int64_t)LANES) {
      const lane first = prepared_at(form, traversal, &b, row, at, LANES);
      const lane second = prepared_at(form, traversal, &b, row, at + LANES, LANES);
      lane_put_pair(form.dtype, to + at * bytes, first, second, false);
    }
    for (; at < b.width; at += LANES) {
      const int count = lanes_left(at, b.width);
      lane_store_some(form.dtype, to + at * bytes, prepared_at(form, traversal, &b, row, at, count),
                      count);
    }
  }
}

#endif
