#ifndef TT_CPU_RNN_SCAN_H
#define TT_CPU_RNN_SCAN_H

#include "cpu/runtime/variant.h"
#include "plan/scan.h"

size_t VARIANT(sweep_bytes)(const tt_sweep *sweep);
void VARIANT(sweep)(const trimtab_context *context, const tt_sweep *sweep, void *scratch);

#endif
