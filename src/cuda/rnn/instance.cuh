/* Instantiates the sweeps of one arithmetic. */
#pragma once

#include "cuda/rnn/resident.cuh"
#include "cuda/rnn/stepwise.cuh"

namespace tt {

template <class A, tt_sweep_kind KIND> SweepKernels kernels_of_kind() {
  return {&kernel<resident_kernel<A, KIND, TT_IN_CLUSTER>>,
          &kernel<resident_kernel<A, KIND, TT_IN_STAMPED_GRID>>,
          &kernel<resident_kernel<A, KIND, TT_IN_GRID>>, &kernel<stepwise_kernel<A, KIND>>};
}

template <trimtab_dtype DTYPE, bool TENSOR_CORES> SweepKernels sweep_kernels(tt_sweep_kind kind) {
  using A = Arithmetic<DTYPE, TENSOR_CORES>;
  return kind == TT_SWEEP_FORWARD   ? kernels_of_kind<A, TT_SWEEP_FORWARD>()
         : kind == TT_SWEEP_TANGENT ? kernels_of_kind<A, TT_SWEEP_TANGENT>()
                                    : kernels_of_kind<A, TT_SWEEP_BACKWARD>();
}

} // namespace tt
