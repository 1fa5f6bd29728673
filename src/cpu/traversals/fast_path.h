/* The commonest calls get a second copy of their loops, with no test for what they lack. */
#ifndef TT_CPU_TRAVERSALS_FAST_PATH_H
#define TT_CPU_TRAVERSALS_FAST_PATH_H

#include "cpu/traversals/kernel.h"

INLINE bool has_fast_path(tt_form form) {
  if (tt_is_norm(form.formula)) {
    return form.dtype != TRIMTAB_FLOAT64 && form.rule < TT_SMOOTH;
  }
  const bool multiplies = form.rule == TRIMTAB_MUL || form.rule == TRIMTAB_DIV;
  const bool adds = form.rule == TRIMTAB_ADD || form.rule == TRIMTAB_SUB;
  const bool is_common = form.formula == TT_BINARY_FORWARD
                             ? multiplies || adds
                             : form.formula == TT_BINARY_BACKWARD && multiplies;
  return is_common && tt_compute_dtype(form.dtype) == TRIMTAB_FLOAT32;
}

/* Those that the sweeps may have. The prologue has a sweep of its own. */
INLINE unsigned operands_on(tt_form form, bool is_fast) {
  return is_fast ? tt_fast_operands(form) : tt_operands_of(form) & ~tt_signature_of(form).prologue;
}

INLINE int fast_outputs(tt_form form) {
  return __builtin_popcount(tt_fast_operands(form) & TT_EVERY(TT_OUTPUT));
}

/* Makes constants of what takes_fast_path has tested. */
INLINE tt_settings fast_settings(tt_settings settings) {
  settings.weight_offset = -0.0;
  settings.is_parameter[0] = false;
  settings.is_parameter[1] = true;
  return settings;
}

INLINE bool takes_fast_path(tt_form form, const block *given) {
  const unsigned arrays = TT_EVERY(TT_PARAMETER) | TT_EVERY(TT_DPARAM);
  const unsigned all = operands_on(form, false), fast = operands_on(form, true);
  if (!has_fast_path(form) || given->settings->weight_offset != 0) {
    return false;
  }
  if ((all & ~TT_EVERY(TT_PARAMETER)) == (TT_INPUT(0) | TT_OUTPUT(0))) {
    return true; /* a sweep that runs at all has these */
  }
  return (given->present & all & ~(fast & arrays)) == (fast & ~arrays) &&
         (!tt_signature_of(form).broadcasts || given->settings->is_parameter[1]);
}

#endif
