/* Instantiates the scans of one arithmetic. */
#pragma once

#include "cuda/rnn/resident.cuh"
#include "cuda/rnn/stepwise.cuh"

namespace tt {

template <class A, tt_scan_kind KIND> ScanKernels kernels_of_kind() {
  return {&kernel<resident_kernel<A, KIND, TT_IN_CLUSTER>>,
          &kernel<resident_kernel<A, KIND, TT_IN_FLAGGED_GRID>>,
          &kernel<resident_kernel<A, KIND, TT_IN_GRID>>, &kernel<stepwise_kernel<A, KIND>>};
}

template <trimtab_dtype DTYPE, bool TENSOR_CORES> ScanKernels scan_kernels(tt_scan_kind kind) {
  using A = Arithmetic<DTYPE, TENSOR_CORES>;
  return kind == TT_SCAN_FORWARD   ? kernels_of_kind<A, TT_SCAN_FORWARD>()
         : kind == TT_SCAN_TANGENT ? kernels_of_kind<A, TT_SCAN_TANGENT>()
                                   : kernels_of_kind<A, TT_SCAN_BACKWARD>();
}

} // namespace tt
