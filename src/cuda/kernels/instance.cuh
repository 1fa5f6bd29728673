/* Instantiates the kernels of the family whose header is TT_FAMILY_HEADER. */
#pragma once

#include "cuda/kernels/elementwise.cuh"
#include "cuda/kernels/family.cuh"
#include "cuda/kernels/register.cuh"
#include "cuda/kernels/register_rows.cuh"
#include "cuda/kernels/row_norm.cuh"
#include "cuda/kernels/tiles.cuh"
#include "cuda/kernels/warp.cuh"
#include "cuda/reduce/finalize.cuh"
#include "cuda/runtime/launch.cuh"

namespace tt {

template <class Op> void find_constants(const tt_settings *settings, void *constants) {
  static_assert(sizeof(typename Op::Constants) <= MAX_CONSTANTS_BYTES);
  *static_cast<typename Op::Constants *>(constants) = Op::Math::formula_constants_of(settings);
}

template <class Op> void instantiate_traversals(Kernel *(&traversal)[TT_ROW_NORM + 1]) {
  traversal[TT_OUTER_REDUCTION] = &kernel<tile_kernel<Op, TT_OUTER_REDUCTION>>;
  if constexpr (Op::form().dtype != TRIMTAB_INT8) {
    traversal[TT_INNER_REDUCTION] = &kernel<tile_kernel<Op, TT_INNER_REDUCTION>>;
    if constexpr (tt_is_norm(Op::form().formula)) {
      traversal[TT_ROW_NORM] = &kernel<row_norm_kernel<Op>>;
    }
  }
}

/* Only a norm's bits must not depend on its strides. Other irregular jobs take another method. */
template <class Op> void instantiate_register(FormKernels &kernels) {
  kernels.lean_register = &kernel<register_kernel<Lean<Op>>>;
  if constexpr (tt_is_norm(Op::form().formula)) {
    kernels.registers = &kernel<register_kernel<Op>>;
    kernels.brief_register = &kernel<register_kernel<Brief<Op>>>;
    kernels.register_rows[0] = &kernel<register_row_kernel<Op, TT_REGISTER_COLUMNS>>;
    kernels.lean_register_rows[0] = &kernel<register_row_kernel<Lean<Op>, TT_REGISTER_COLUMNS>>;
  }
  if constexpr (Op::form().formula == TT_NORM_FORWARD) {
    kernels.register_rows[1] = &kernel<register_row_kernel<Op, 2 * TT_REGISTER_COLUMNS>>;
    kernels.lean_register_rows[1] = &kernel<register_row_kernel<Lean<Op>, 2 * TT_REGISTER_COLUMNS>>;
  }
}

/* A group's state depends on the activation only if that is smooth, so `Finalizer` may be another
 * activation's Op. */
template <class Op, class Finalizer = Op> FormKernels instantiate() {
  FormKernels kernels = {};
  kernels.find_constants = find_constants<Op>;
  if constexpr (Op::REDUCED > 0) {
    kernels.finalize = &kernel<finalize_kernel<Finalizer>>;
  }
  if constexpr (Op::REDUCED + Op::DPARAMS > 0) {
    instantiate_traversals<Op>(kernels.traversal);
  }
  if constexpr (!tt_is_norm(Op::form().formula)) {
    kernels.warp_reduce[TT_INNER_REDUCTION] = &kernel<warp_kernel<Op, TT_INNER_REDUCTION>>;
    kernels.warp_reduce[TT_OUTER_REDUCTION] = &kernel<warp_kernel<Op, TT_OUTER_REDUCTION>>;
  } else if constexpr (tt_has_lean_kernels(Op::form())) {
    instantiate_traversals<Lean<Op>>(kernels.lean_traversal);
  }
  if constexpr (tt_gpu_has_long_rows(Op::form())) {
    kernels.long_rows = &kernel<row_norm_kernel<Op, true>>;
    kernels.lean_long_rows = &kernel<row_norm_kernel<Lean<Op>, true>>;
  }
  if constexpr (tt_gpu_has_register_kernel(Op::form())) {
    instantiate_register<Op>(kernels);
  }
  if constexpr (tt_gpu_has_elementwise_kernel(Op::form())) {
    kernels.elementwise = &kernel<elementwise_kernel<Op>>;
  }
  return kernels;
}

/* A norm has kernels for each activation. Other rules are cheap enough to share theirs. */
template <tt_formula FORMULA, trimtab_dtype DTYPE, int CLASS = 0>
FormKernels kernels_from(int rule) {
  if constexpr (!tt_is_norm(FORMULA)) {
    return instantiate<Op<Family, FORMULA, ANY_RULE, DTYPE>>();
  } else {
    if constexpr (CLASS + 1 < TT_ACTIVATION_CLASSES) {
      if (rule != CLASS) {
        return kernels_from<FORMULA, DTYPE, CLASS + 1>(rule);
      }
    }
    constexpr bool IS_SMOOTH = tt_has_curvature_sums({FORMULA, CLASS, DTYPE});
    return instantiate<Op<Family, FORMULA, CLASS, DTYPE>,
                       Op<Family, FORMULA, IS_SMOOTH ? TT_SILU : TT_IDENTITY, DTYPE>>();
  }
}

template <tt_formula FORMULA, trimtab_dtype DTYPE> FormKernels kernels_of(int rule) {
  if constexpr (tt_has_dtype(FORMULA, DTYPE)) {
    return kernels_from<FORMULA, DTYPE>(rule);
  } else {
    return {};
  }
}

} // namespace tt
