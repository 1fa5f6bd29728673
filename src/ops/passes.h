/* Every pass is one function that plans its call, and then measures or runs it. */
#ifndef TT_OPS_PASSES_H
#define TT_OPS_PASSES_H

#include "core/error.h"

/* Defines trimtab_NAME and trimtab_NAME_workspace on `plan(context, description, args, measure)`.
 */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define TT_EXPORT_PASS(name, plan, description, args_type)                                         \
  trimtab_status trimtab_##name(const trimtab_context *context,                                    \
                                const trimtab_##description *description, const args_type *args) { \
    return plan(context, description, args, NULL);                                                 \
  }                                                                                                \
  trimtab_status trimtab_##name##_workspace(const trimtab_context *context,                        \
                                            const trimtab_##description *description,              \
                                            const args_type *args, size_t *bytes) {                \
    return bytes ? plan(context, description, args, bytes) : TT_INVALID("bytes: is NULL");         \
  }
/* NOLINTEND(bugprone-macro-parentheses) */

/* For a family whose passes are planned by `forward`, `backward` and `double_backward`. */
#define TT_EXPORT_PASSES(family)                                                                   \
  TT_EXPORT_PASS(family##_forward, forward, family, trimtab_##family##_forward_args)               \
  TT_EXPORT_PASS(family##_backward, backward, family, trimtab_##family##_backward_args)            \
  TT_EXPORT_PASS(family##_double_backward, double_backward, family,                                \
                 trimtab_##family##_double_backward_args)

#endif
