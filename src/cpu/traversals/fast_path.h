/* The commonest calls get a second copy of their loops, with no test for what they lack. */
#ifndef TT_CPU_TRAVERSALS_FAST_PATH_H
#define TT_CPU_TRAVERSALS_FAST_PATH_H

#include "cpu/traversals/kernel.h"

/* A macro, so that no other form's second copy is even inlined. That saves minutes of compiling. */
#define HAS_FAST_PATH(formula, rule, dtype)                                                        \
  ((formula) <= TT_NORM_DOUBLE_BACKWARD || (formula) == TT_POINTWISE_BACKWARD                      \
       ? (dtype) != TRIMTAB_FLOAT64 && (int)(rule) < TT_SMOOTH                                     \
   : (formula) == TT_BINARY_BACKWARD                                                               \
       ? (dtype) != TRIMTAB_FLOAT64 && ((int)(rule) == TRIMTAB_MUL || (int)(rule) == TRIMTAB_DIV)  \
       : !IS_WHOLE && ((formula) == TT_SUM_FORWARD || (formula) == TT_EXTREME_FORWARD ||           \
                       (formula) == TT_L2_FORWARD))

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
  settings.absolute = settings.lowest = settings.gate_is_input = settings.is_parameter[0] = false;
  settings.is_parameter[1] = true;
  return settings;
}

INLINE bool takes_fast_path(tt_form form, const block *given) {
  const unsigned arrays = TT_EVERY(TT_PARAMETER) | TT_EVERY(TT_DPARAM);
  const unsigned all = operands_on(form, false), fast = operands_on(form, true);
  if (given->settings->weight_offset != 0 || given->settings->absolute || given->settings->lowest) {
    return false;
  }
  if ((all & ~TT_EVERY(TT_PARAMETER)) == (TT_INPUT(0) | TT_OUTPUT(0))) {
    return true; /* a sweep that runs at all has these */
  }
  bool fits = (given->present & all & ~(fast & arrays)) == (fast & ~arrays);
  EACH(i, TT_MAX_INPUTS) { fits &= !given->is_splat[i]; } /* which does not count as present */
  return fits && (form.formula != TT_BINARY_BACKWARD || given->settings->is_parameter[1]);
}

#endif
