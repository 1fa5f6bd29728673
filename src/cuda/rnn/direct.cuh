/* A direct scan: the formula alone, for one step. A thread keeps to one unit, and takes every few
 * sequences. */
#pragma once

#include "cuda/rnn/formula.cuh"
#include "cuda/rnn/operands.cuh"

namespace tt {

template <class S> struct Direct {
  using T = typename S::type;
  static constexpr bool IS_BACKWARD = S::KIND == TT_SCAN_BACKWARD;
  /* Only double backward has the others. */
  static constexpr unsigned READ = tt_operands_of_round(S::round(0)).read &
                                   tt_bits(0, TT_BACKWARD_SOURCES),
                            WRITTEN = tt_operands_of_round(S::round(0)).written;
  const tt_scan &scan;
  const int unit;

  TT_DEVICE T *place(const tt_rows &rows, int64_t row) const {
    return static_cast<T *>(rows.data) + row * rows.pitch + unit;
  }

  TT_DEVICE Stored<S> load(const tt_rows &rows, int64_t row) const {
    Stored<S> value = {};
    value.load_if(rows.data, place(rows, row));
    return value;
  }

  TT_DEVICE void store(const tt_rows &rows, int64_t row, typename S::real value) const {
    store_if(rows.data != nullptr, reinterpret_cast<char *>(place(rows, row)),
             static_cast<T>(value));
  }

  TT_DEVICE void read(int64_t row, typename Formula<S>::Element &element) const {
    Stored<S> inputs[TT_SCAN_INPUTS] = {}, products[S::MATRICES] = {}, states[S::STATES];
#pragma unroll
    for (int i = 0; i < TT_SCAN_INPUTS; i++) {
      const bool is_state = IS_BACKWARD && tt_bit(i) & tt_bits(TT_BACKWARD_STATES, TT_STATES);
      if (READ & tt_bit(i)) {
        inputs[i] = load(is_state ? scan.start[i - TT_BACKWARD_STATES] : scan.input[i], row);
      }
    }
#pragma unroll
    for (int i = tt_cell_of(S::CELL).plain; i < (IS_BACKWARD ? 0 : S::MATRICES); i++) {
      products[i] = load(scan.odd_product, row);
    }
#pragma unroll
    for (int i = 0; i < S::STATES; i++) {
      states[i] = load(scan.initial[i], row);
    }
    widen(inputs, element.in);
    widen(products, element.product);
    widen(states, element.carry);
  }

  TT_DEVICE void run() const {
    typename Formula<S>::Element element = {};
    typename Formula<S>::Peepholes peepholes = {};
    if (!IS_BACKWARD) {
      Formula<S>::load_biases(scan, unit, element.bias);
    }
    if (Formula<S>::MAY_PEEP && scan.rule.has_peepholes) {
      load_by_unit(scan.peephole, unit, peepholes);
    }
#pragma unroll 1
    for (int64_t row = blockIdx.y * blockDim.y + threadIdx.y; row < scan.sequences.batch;
         row += gridDim.y * blockDim.y) {
      read(row, element);
      Formula<S>::template step<0>(scan, scan.rule.is_fast, peepholes, element);
#pragma unroll
      for (int i = 0; i < TT_SCAN_OUTPUTS; i++) {
        if (WRITTEN & tt_bit(i)) {
          store(scan.output[i], row, element.out[i]);
        }
      }
#pragma unroll
      for (int i = 0; i < S::STATES; i++) {
        store(scan.final[i], row, element.carry[i]);
      }
    }
  }
};

template <class S>
__global__ void __launch_bounds__(TT_SCAN_THREADS)
    direct_kernel(const __grid_constant__ tt_scan scan) {
  pdl_wait_and_release();
  const int unit = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (unit < scan.hidden) {
    Direct<S>{scan, unit}.run();
  }
}

} // namespace tt
