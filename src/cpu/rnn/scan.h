#ifndef TT_CPU_RNN_SCAN_H
#define TT_CPU_RNN_SCAN_H

#include "cpu/runtime/variant.h"
#include "plan/scan.h"

size_t VARIANT(scan_bytes)(const tt_scan *scan);
void VARIANT(scan)(const trimtab_context *context, const tt_scan *scan, void *scratch);

#endif
