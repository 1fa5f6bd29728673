/* The cells' formulas for one thread, and the parameters that they take for its unit. */
#pragma once

#include "cuda/arch/lane.cuh"
#include "cuda/rnn/work.cuh"

namespace tt {

template <class real> struct CellMath {
  using lane = real;
  TT_FORMULA lane lane_of(real value) { return value; }
#include "formula/cells/step.h"
};

/* All loads come first, so that they are one trip to memory. */
template <int COUNT, class real>
TT_DEVICE void load_by_unit(const tt_array *arrays, int64_t unit, real (&values)[COUNT]) {
  Bits bits[COUNT];
#pragma unroll
  for (int i = 0; i < COUNT; i++) {
    bits[i] = load_bits(arrays[i], 0, unit);
  }
#pragma unroll
  for (int i = 0; i < COUNT; i++) {
    values[i] = value_of<real>(arrays[i], bits[i]);
  }
}

template <class S> struct Formula {
  using real = typename S::real;
  using Math = CellMath<real>;
  using Element = typename Math::cell_element;
  using Peepholes = real[2 * TT_PEEPHOLES];
  static constexpr bool MAY_PEEP = S::STATES > TT_STATE_C;

  static TT_DEVICE void load_biases(const tt_scan &scan, int64_t unit, real *biases) {
    real halves[2 * S::BIASES];
    load_by_unit(scan.bias[0], unit, halves);
#pragma unroll
    for (int i = 0; i < S::BIASES; i++) {
      biases[i] = halves[2 * i] + halves[2 * i + 1];
    }
  }

  /* Only the general formula reads the peepholes. */
  template <int ROUND>
  static TT_DEVICE void step(const tt_scan &scan, bool is_fast, const Peepholes &peepholes,
                             Element &element) {
    if (sizeof(real) == 4 && is_fast) {
      Math::cell_step({S::round(ROUND), S::DTYPE, true, &scan.rule}, &element);
    } else {
      if (MAY_PEEP && scan.rule.has_peepholes) {
#pragma unroll
        for (int i = 0; i < 2 * TT_PEEPHOLES; i++) {
          element.peephole[i] = peepholes[i];
        }
      }
      Math::cell_step({S::round(ROUND), S::DTYPE, false, &scan.rule}, &element);
    }
  }
};

} // namespace tt
