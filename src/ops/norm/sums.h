/* The sums that a batch norm's processes exchange. */
#ifndef TT_OPS_NORM_SUMS_H
#define TT_OPS_NORM_SUMS_H

#include "ops/arguments.h"

/* Makes a pass's half from whichever of its two arguments is present. */
trimtab_status tt_find_half(const trimtab_norm *norm, tt_form form, int64_t channels,
                            const tt_argument *local, const tt_argument *global, tt_half *half);

#endif
