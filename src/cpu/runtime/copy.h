#ifndef TT_CPU_RUNTIME_COPY_H
#define TT_CPU_RUNTIME_COPY_H

#include "cpu/runtime/variant.h"

/* `convert` is NULL if the dtypes are the same. */
void tt_cpu_copy(const trimtab_context *context, const tt_copy *copy, tt_converter *convert);

#endif
