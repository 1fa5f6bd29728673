/* The sums of a batch norm that several processes share. */
#ifndef TT_OPS_NORM_SUMS_H
#define TT_OPS_NORM_SUMS_H

#include "ops/norm/norm.h"

/* It suits any activation and operands. Sums that a job lacks are zeros. */
int tt_shared_width(trimtab_pass pass);

trimtab_status tt_find_half(tt_norm_call *c, trimtab_dtype dtype, const tt_argument *local,
                            const tt_argument *global);

void tt_connect_sums(const tt_norm_call *c, tt_step *step);

#endif
