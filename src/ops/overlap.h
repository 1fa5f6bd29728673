#ifndef TT_OPS_OVERLAP_H
#define TT_OPS_OVERLAP_H

#include "ops/arguments.h"

/* Refuses an output that may share memory with itself, another argument or the workspace. Slices
 * that interleave in one buffer, such as its left and right halves, are told apart. */
trimtab_status tt_check_overlap(const trimtab_context *context, const tt_argument *arguments,
                                int count);

#endif
