/* What int8 group norm shares with the other norms. */
#ifndef TT_OPS_NORM_NORM_H
#define TT_OPS_NORM_NORM_H

#include "plan/job.h"

trimtab_status tt_check_norm(const trimtab_norm *norm);
trimtab_status tt_check_groups(const trimtab_norm *norm, int64_t channels);

/* Sets the job's group, and all that follows from the description. */
void tt_describe_norm(const trimtab_norm *norm, tt_job *job);

#endif
