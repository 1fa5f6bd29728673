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
INLINE void sweep_dense(tt_form form, bool is_outer, const block *b, row_cursor first) {
  const int64_t paired = b->width & -(2 * (int64_t)LANES), whole = b->width & -(int64_t)LANES;
  const int rest = (int)(b->width & (LANES - 1));
  row_sums unused = {{0}};
  for (int64_t plane = 0; plane < (is_outer ? b->planes : 1); plane++, skip_plane(b, &first.c)) {
    row_cursor r = first;
    r.first_parameter = is_outer ? b->slot + plane * b->width : 0;
    for (int64_t row = 0; row < b->rows; row++, skip_rows(b, 1, &r.c)) {
      if (!is_outer) {
        load_slot(form, APPLY, false, &r, b->slot + row);
      }
      for (int64_t at = 0; at < paired; at += 2 * (int64_t)LANES) {
        visit_pair_along(form, APPLY, is_outer, &r, at, unused, unused);
      }
      if (paired < whole) {
        visit_along(form, APPLY, is_outer, &r, paired, LANES, unused);
      }
      if (rest > 0) {
        visit_along(form, APPLY, is_outer, &r, whole, rest, unused);
      }
    }
  }
}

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
  if (!tt_is_smooth(form) && is_cached(&r)) {
    sweep_dense(form, is_outer, &b, quieted(r));
  } else {
    sweep_dense(form, is_outer, &b, r);
  }
}

#endif
