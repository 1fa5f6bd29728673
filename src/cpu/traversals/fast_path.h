/* The commonest calls get code of their own, with no test for what they lack: a norm with no
 * residual, and arithmetic on a whole x and a y that goes by channel. */
#ifndef TT_CPU_TRAVERSALS_FAST_PATH_H
#define TT_CPU_TRAVERSALS_FAST_PATH_H

#include "cpu/traversals/kernel.h"

INLINE bool has_fast_path(tt_form form) {
  if (tt_is_norm(form.formula)) {
    return tt_has_lean_kernels(form);
  }
  const bool multiplies = form.rule == TRIMTAB_MUL || form.rule == TRIMTAB_DIV;
  const bool adds = form.rule == TRIMTAB_ADD || form.rule == TRIMTAB_SUB;
  const bool is_common = form.formula == TT_BINARY_FORWARD
                             ? multiplies || adds
                             : form.formula == TT_BINARY_BACKWARD && multiplies;
  return is_common && tt_compute_dtype(form.dtype) == TRIMTAB_FLOAT32;
}

INLINE bool usually_reads(tt_form form, int input) {
  const int unread = form.formula == TT_NORM_DOUBLE_BACKWARD ? TT_MAX_INPUTS
                     : form.formula == TT_NORM_BACKWARD      ? TT_DSUM
                                                             : 1; /* the residual, or y */
  return input < tt_signature_of(form).inputs && input != unread;
}

INLINE int usual_outputs(tt_form form) {
  const bool has_one = form.formula == TT_NORM_FORWARD || form.formula == TT_BINARY_BACKWARD;
  return has_one ? 1 : tt_signature_of(form).outputs;
}

/* Makes constants of what takes_fast_path has tested. */
INLINE tt_settings fast_settings(tt_settings settings) {
  settings.is_parameter[0] = false;
  settings.is_parameter[1] = true;
  return settings;
}

INLINE bool takes_fast_path(tt_form form, const block *given) {
  bool is_fast = has_fast_path(form) && !given->prepares && given->dparam_count <= TT_DRESIDUAL &&
                 (tt_is_norm(form.formula) || given->settings->is_parameter[1]);
  EACH(i, TT_MAX_INPUTS) { is_fast &= (given->moving[i] != 0) == usually_reads(form, i); }
  EACH(i, TT_MAX_OUTPUTS) { is_fast &= given->writes[i] == (i < usual_outputs(form)); }
  return is_fast;
}

#endif
