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

template <class Op> void instantiate_traversals(Kernel *(&traversal)[TT_LINES + 1]) {
  traversal[TT_COLUMNS] = &kernel<tile_kernel<Op, TT_COLUMNS>>;
  if constexpr (Op::form().dtype != TRIMTAB_INT8) {
    traversal[TT_ROWS] = &kernel<tile_kernel<Op, TT_ROWS>>;
    if constexpr (tt_is_norm(Op::form().formula)) {
      traversal[TT_LINES] = &kernel<line_kernel<Op>>;
    }
  }
}

/* Only a norm's bits must not depend on its strides. Other irregular jobs take another method. */
template <class Op> void instantiate_direct(FormKernels &kernels) {
  kernels.lean_direct = &kernel<direct_kernel<Lean<Op>>>;
  if constexpr (tt_is_norm(Op::form().formula)) {
    kernels.direct = &kernel<direct_kernel<Op>>;
    kernels.brief_direct = &kernel<direct_kernel<Brief<Op>>>;
    kernels.direct_lines[0] = &kernel<direct_line_kernel<Op, TT_DIRECT_COLUMNS>>;
    kernels.lean_direct_lines[0] = &kernel<direct_line_kernel<Lean<Op>, TT_DIRECT_COLUMNS>>;
  }
  if constexpr (Op::form().formula == TT_NORM_FORWARD) {
    kernels.direct_lines[1] = &kernel<direct_line_kernel<Op, 2 * TT_DIRECT_COLUMNS>>;
    kernels.lean_direct_lines[1] = &kernel<direct_line_kernel<Lean<Op>, 2 * TT_DIRECT_COLUMNS>>;
  }
}

/* A unit's state depends on the curve only if that bends, so `Solver` may be another curve's Op. */
template <class Op, class Solver = Op> FormKernels instantiate() {
  FormKernels kernels = {};
  kernels.find_constants = find_constants<Op>;
  if constexpr (Op::GATHERED > 0) {
    kernels.solve = &kernel<solve_kernel<Solver>>;
  }
  if constexpr (Op::GATHERED + Op::TOTALS > 0) {
    instantiate_traversals<Op>(kernels.traversal);
  }
  if constexpr (!tt_is_norm(Op::form().formula)) {
    kernels.map[TT_ROWS] = &kernel<map_kernel<Op, TT_ROWS>>;
    kernels.map[TT_COLUMNS] = &kernel<map_kernel<Op, TT_COLUMNS>>;
  } else if constexpr (tt_has_lean_kernels(Op::form())) {
    instantiate_traversals<Lean<Op>>(kernels.lean_traversal);
  }
  if constexpr (tt_gpu_has_long_lines(Op::form())) {
    kernels.long_lines = &kernel<line_kernel<Op, true>>;
    kernels.lean_long_lines = &kernel<line_kernel<Lean<Op>, true>>;
  }
  if constexpr (tt_gpu_has_direct_kernel(Op::form())) {
    instantiate_direct<Op>(kernels);
  }
  if constexpr (tt_gpu_has_flat_kernel(Op::form())) {
    kernels.flat = &kernel<flat_kernel<Op>>;
  }
  return kernels;
}

/* A norm has kernels for each curve. Other rules are cheap enough to share theirs. */
template <tt_formula FORMULA, trimtab_dtype DTYPE, int CURVE = 0>
FormKernels kernels_from(int rule) {
  if constexpr (!tt_is_norm(FORMULA)) {
    return instantiate<Op<Family, FORMULA, ANY_RULE, DTYPE>>();
  } else {
    if constexpr (CURVE + 1 < TT_CURVES) {
      if (rule != CURVE) {
        return kernels_from<FORMULA, DTYPE, CURVE + 1>(rule);
      }
    }
    constexpr bool BENDS = tt_has_bent_sums({FORMULA, CURVE, DTYPE});
    return instantiate<Op<Family, FORMULA, CURVE, DTYPE>,
                       Op<Family, FORMULA, BENDS ? TT_SILU : TT_STRAIGHT, DTYPE>>();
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
