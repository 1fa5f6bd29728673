/* Instantiates the scans of one arithmetic. */
#pragma once

#include "cuda/rnn/resident.cuh"
#include "cuda/rnn/stepwise.cuh"

namespace tt {

template <class A, tt_scan_kind KIND> Kernel &kernel_in(tt_rnn_scope scope) {
  return scope == TT_STEPWISE          ? kernel<stepwise_kernel<A, KIND>>
         : scope == TT_IN_GRID         ? kernel<resident_kernel<A, KIND, TT_IN_GRID>>
         : scope == TT_IN_FLAGGED_GRID ? kernel<resident_kernel<A, KIND, TT_IN_FLAGGED_GRID>>
                                       : kernel<resident_kernel<A, KIND, TT_IN_CLUSTER>>;
}

template <trimtab_dtype DTYPE, bool TENSOR_CORES>
Kernel &scan_kernel(tt_scan_kind kind, tt_rnn_scope scope) {
  using A = Arithmetic<DTYPE, TENSOR_CORES>;
  return kind == TT_SCAN_FORWARD   ? kernel_in<A, TT_SCAN_FORWARD>(scope)
         : kind == TT_SCAN_TANGENT ? kernel_in<A, TT_SCAN_TANGENT>(scope)
                                   : kernel_in<A, TT_SCAN_BACKWARD>(scope);
}

} // namespace tt
