/* Instantiates the scans of one arithmetic. */
#pragma once

#include "cuda/rnn/direct.cuh"
#include "cuda/rnn/resident.cuh"
#include "cuda/rnn/stepwise.cuh"

namespace tt {

template <class S> Kernel &kernel_in(tt_rnn_scope scope) {
  if constexpr (S::USES_TENSOR_CORES && S::ROUNDS == 1 && S::KIND != TT_SCAN_TANGENT) {
    if (scope == TT_DIRECT) {
      return kernel<direct_kernel<S>>;
    }
  }
  return scope == TT_STEPWISE          ? kernel<stepwise_kernel<S>>
         : scope == TT_IN_GRID         ? kernel<resident_kernel<S, TT_IN_GRID>>
         : scope == TT_IN_FLAGGED_GRID ? kernel<resident_kernel<S, TT_IN_FLAGGED_GRID>>
                                       : kernel<resident_kernel<S, TT_IN_CLUSTER>>;
}

template <class A, tt_cell CELL> Kernel &kernel_of_cell(tt_scan_kind kind, tt_rnn_scope scope) {
  return kind == TT_SCAN_FORWARD   ? kernel_in<Scan<A, CELL, TT_SCAN_FORWARD>>(scope)
         : kind == TT_SCAN_TANGENT ? kernel_in<Scan<A, CELL, TT_SCAN_TANGENT>>(scope)
                                   : kernel_in<Scan<A, CELL, TT_SCAN_BACKWARD>>(scope);
}

template <trimtab_dtype DTYPE, bool TENSOR_CORES>
Kernel &scan_kernel(tt_cell cell, tt_scan_kind kind, tt_rnn_scope scope) {
#define TT_LIST_KERNELS(name, ...) kernel_of_cell<Arithmetic<DTYPE, TENSOR_CORES>, TT_##name>,
  static Kernel &(*const of_cell[])(tt_scan_kind, tt_rnn_scope) = {TT_EACH_CELL(TT_LIST_KERNELS)};
  return of_cell[cell](kind, scope);
}

} // namespace tt
