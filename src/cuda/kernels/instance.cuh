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

#include <utility>

namespace tt {

template <class Op> void find_constants(const tt_settings *settings, void *constants) {
  static_assert(sizeof(typename Op::Constants) <= MAX_CONSTANTS_BYTES);
  *static_cast<typename Op::Constants *>(constants) = Op::Math::formula_constants_of(settings);
}

template <class Op, tt_gpu_method METHOD, tt_traversal TRAVERSAL, bool IS_WIDE>
constexpr Kernel *instantiate() {
  if constexpr (METHOD == TT_ELEMENTWISE) {
    return &kernel<elementwise_kernel<Op>>;
  } else if constexpr (METHOD == TT_WARP_REDUCE) {
    return &kernel<warp_kernel<Op, TRAVERSAL>>;
  } else if constexpr (METHOD == TT_REGISTER && TRAVERSAL == TT_ROW_NORM) {
    return &kernel<register_row_kernel<Op, (IS_WIDE ? 2 : 1) * TT_REGISTER_COLUMNS>>;
  } else if constexpr (METHOD == TT_REGISTER) {
    return &kernel<register_kernel<Op>>;
  } else if constexpr (TRAVERSAL == TT_ROW_NORM) {
    return &kernel<row_norm_kernel<Op, IS_WIDE>>;
  } else {
    return &kernel<tile_kernel<Op, TRAVERSAL>>;
  }
}

/* Every tt_gpu_kernel has a number. */
constexpr int TRAVERSALS = TT_ROW_NORM + 1,
              KERNELS_OF_A_RULE = TT_METHODS * TRAVERSALS * TT_VARIANTS * 2;

constexpr int number_of(tt_gpu_kernel k) {
  return k.rule * KERNELS_OF_A_RULE +
         ((k.method * TRAVERSALS + k.traversal) * TT_VARIANTS + k.variant) * 2 + k.is_wide;
}

constexpr tt_gpu_kernel kernel_numbered(int n) {
  return {static_cast<tt_gpu_method>(n / (2 * TT_VARIANTS * TRAVERSALS) % TT_METHODS),
          static_cast<tt_traversal>(n / (2 * TT_VARIANTS) % TRAVERSALS),
          static_cast<tt_gpu_variant>(n / 2 % TT_VARIANTS), n % 2 != 0, n / KERNELS_OF_A_RULE};
}

template <tt_formula FORMULA, trimtab_dtype DTYPE, int NUMBER> constexpr FormKernels entry() {
  constexpr tt_gpu_kernel K = kernel_numbered(NUMBER);
  if constexpr (!tt_gpu_has_kernel(FORMULA, DTYPE, K)) {
    return {};
  } else {
    /* Only a norm has kernels for each rule. Those of the others are cheap enough to share. */
    using Own = Op<Family, FORMULA, tt_is_norm(FORMULA) ? K.rule : ANY_RULE, DTYPE, K.variant>;
    FormKernels kernels = {instantiate<Own, K.method, K.traversal, K.is_wide>(), nullptr,
                           find_constants<Own>};
    if constexpr (Own::REDUCED > 0) {
      /* A state depends on the activation only through its curvature. */
      constexpr int RULE = tt_has_curvature_sums(Own::form()) ? TT_SMOOTH : TT_IDENTITY;
      kernels.finalize = &kernel<finalize_kernel<Op<Family, FORMULA, RULE, DTYPE>>>;
    }
    return kernels;
  }
}

template <tt_formula FORMULA, trimtab_dtype DTYPE, int... NUMBER>
FormKernels look_up(int number, std::integer_sequence<int, NUMBER...>) {
  static constexpr FormKernels table[] = {entry<FORMULA, DTYPE, NUMBER>()...};
  return table[number];
}

template <tt_formula FORMULA, trimtab_dtype DTYPE> FormKernels kernels_of(tt_gpu_kernel wanted) {
  if constexpr (tt_has_dtype(FORMULA, DTYPE)) {
    constexpr int COUNT = KERNELS_OF_A_RULE * (tt_is_norm(FORMULA) ? TT_NORM_RULES : 1);
    return look_up<FORMULA, DTYPE>(number_of(wanted), std::make_integer_sequence<int, COUNT>());
  } else {
    return {};
  }
}

} // namespace tt
