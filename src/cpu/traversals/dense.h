/* A job that sums nothing waits only for its loads and stores, so any test in its loop shows. Each
 * usual set of operands has a loop with none, which takes one row at a time. */
#ifndef TT_CPU_TRAVERSALS_DENSE_H
#define TT_CPU_TRAVERSALS_DENSE_H

#include "cpu/traversals/inner.h"

/* A family that has such loops defines this, to make constants of what follows from a set. */
#ifndef HAS_DENSE_SETTINGS
#define dense_settings(operands, settings) (settings)
#endif

/* Columns have their parameters by position, as a row norm has. */
INLINE void apply_dense(tt_form form, bool is_outer, dense_set set, const block *given) {
  const block b = *given; /* which no store can change */
  const tt_settings settings = dense_settings(set.operands, *b.settings);
  row_cursor r;
  begin_rows(form, &b, true, &r);
  r.c.constants = formula_constants_of(&settings);
  r.c.operands = set.operands;
  EACH(i, TT_MAX_INPUTS) { r.c.is_splat[i] = set.splats & TT_INPUT(i); }
  EACH(i, TT_MAX_OUTPUTS) { r.c.writes[i] = set.operands & TT_OUTPUT(i); }
  EACH(i, TT_OPERANDS) { r.c.is_narrow[i] = false; }
  r.first_parameter = is_outer ? b.slot : 0;
  for (int64_t row = 0; row < b.rows; row++, skip_rows(&b, 1, &r.c)) {
    row_sums unused = {{0}};
    if (!is_outer) {
      load_slot(form, APPLY, false, &r, b.slot + row);
    }
    finish_rows(form, APPLY, is_outer, &r, 1, 0, b.width, &unused, &unused);
  }
}

#endif
