/* What the norms and the pointwise block ask of an activation. */
#ifndef TT_OPS_BLOCK_ACTIVATION_H
#define TT_OPS_BLOCK_ACTIVATION_H

#include "ops/call.h"

trimtab_status tt_check_activation(trimtab_activation activation, double negative_slope);

/* For a slope, its direction or its gradient, which only PReLU takes. */
trimtab_status tt_check_slope(trimtab_activation activation, const tt_argument *slope);

void tt_describe_activation(trimtab_activation activation, double negative_slope, tt_job *job);

#endif
