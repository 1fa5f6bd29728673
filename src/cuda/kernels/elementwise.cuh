/* Jobs with nothing to sum, as one run of vectors. Where the operands are dense, only the
 * parameters know where rows end, so no width is ragged. Otherwise rows are whole vectors. */
#pragma once

#include "cuda/arch/cluster.cuh"
#include "cuda/arch/vectors.cuh"
#include "cuda/kernels/op.cuh"
#include "cuda/kernels/prefetch.cuh"

namespace tt {

template <class Op> class Elementwise {
  using T = typename Op::type;
  using real = typename Op::real;
  static constexpr int V = Op::V,
                       ITEMS = tt_gpu_elementwise_items(Op::IS_FAST ? TT_FAST : TT_GENERAL);
  /* Only then does it hold the parameters and offsets of all its items, which otherwise would leave
   * too few threads to keep the memory busy. */
  static constexpr bool IS_LIGHT = Op::PARAMETERS == 1;
  using Narrow = unsigned short;
  using Inputs = Vector[TT_MAX_INPUTS];
  using Offsets = Words<int, TT_OPERANDS>;
  using Parameters = real[TT_MAX_PARAMETERS][V];

  const Work &work;
  const tt_elementwise_plan &elementwise;
  const typename Op::Constants &k;
  const int start;

public:
  TT_DEVICE Elementwise(const Work &work, const typename Op::Constants &k)
      : work(work), elementwise(work.plan.elementwise), k(k),
        start(static_cast<int>(blockIdx.x * ITEMS * TT_ELEMENTWISE_THREADS + threadIdx.x) * V) {}

  TT_DEVICE void run() const {
    Inputs vectors[ITEMS] = {};
    Parameters parameters[ITEMS];
    Offsets offsets[ITEMS];
#pragma unroll
    for (int item = 0; item < ITEMS; item++) {
      offsets[item] = offsets_of(item);
    }
    pdl_wait_and_release();
#pragma unroll
    for (int item = 0; item < ITEMS; item++) {
      load_whole_inputs(item, offsets[item], vectors[item]);
    }
    if (__builtin_expect(ragged() != 0 || count_of(ITEMS - 1) < V, 0)) {
#pragma unroll
      for (int item = 0; item < ITEMS; item++) {
        load_other_inputs(item, offsets[item], vectors[item]);
      }
    }
#pragma unroll
    for (int item = 0; item < ITEMS && IS_LIGHT; item++) {
      load_parameters(item, parameters[item]);
    }
#pragma unroll(Op::IS_FAST ? 1 : ITEMS)
    for (int item = 0; item < ITEMS; item++) {
      if (!IS_LIGHT) {
        load_parameters(item, parameters[0]);
      }
      apply(item, IS_LIGHT ? offsets[item] : offsets_of(item), vectors[0],
            parameters[IS_LIGHT ? item : 0]);
#pragma unroll
      for (int i = 0; i < (ITEMS - 1) * TT_MAX_INPUTS; i++) {
        vectors[i / TT_MAX_INPUTS][i % TT_MAX_INPUTS] =
            vectors[i / TT_MAX_INPUTS + 1][i % TT_MAX_INPUTS];
      }
    }
  }

private:
  /* Of a vector's elements; any more than it holds are ignored. */
  TT_DEVICE int count_of(int item) const {
    return elementwise.elements - start - item * TT_ELEMENTWISE_THREADS * V;
  }

  TT_DEVICE int first_of(int item) const {
    return count_of(item) > 0 ? start + item * TT_ELEMENTWISE_THREADS * V : 0;
  }

  TT_DEVICE bool is_cut_short(int item) const {
    return __builtin_expect(count_of(item) > 0 && count_of(item) < V, 0);
  }

  TT_DEVICE unsigned ragged() const { return Op::IS_ALIGNED ? 0 : elementwise.ragged; }

  /* Where a vector lies in each operand. */
  TT_DEVICE Offsets offsets_of(int item) const {
    Offsets offsets;
    int index = first_of(item);
#pragma unroll
    for (int i = 0; i < TT_OPERANDS; i++) {
      offsets[i] = index;
    }
    if (!Op::IS_ALIGNED && __builtin_expect(!elementwise.is_dense, 0)) {
      const int position = divide(index, elementwise.length);
      const int channel = divide(index, elementwise.channels);
      const int segment = divide(index, elementwise.segments);
#pragma unroll
      for (int i = 0; i < TT_OPERANDS; i++) {
        const bool is_splat = i < TT_MAX_INPUTS && work.job.input[i].is_splat;
        offsets[i] = short_offset(work, i, {index, channel, segment}) + (is_splat ? 0 : position);
      }
    }
    return offsets;
  }

  TT_DEVICE void load_whole_inputs(int item, const Offsets &offsets, Inputs &vectors) const {
#pragma unroll
    for (int i = 0; i < Op::INPUTS; i++) {
      const tt_operand &input = work.job.input[i];
      const bool narrow = is_narrow<Op>(input);
      const bool is_whole = work.fetches[i] && count_of(item) >= V && !(ragged() & TT_INPUT(i));
      if (Op::PRESENT & TT_INPUT(i)) {
        vectors[i] = load_whole(static_cast<T *>(input.data) + offsets[i], is_whole && !narrow);
      }
      if (Op::MIXES && (Op::PRESENT & TT_INPUT(i))) {
        load_narrow(vectors[i], static_cast<Narrow *>(input.data) + offsets[i], is_whole && narrow);
      }
    }
  }

  TT_DEVICE void load_other_inputs(int item, const Offsets &offsets, Inputs &vectors) const {
#pragma unroll
    for (int i = 0; i < Op::INPUTS; i++) {
      const tt_operand &input = work.job.input[i];
      if ((Op::PRESENT & TT_INPUT(i)) && work.fetches[i] &&
          (is_cut_short(item) || (ragged() & TT_INPUT(i)))) {
        const int count = count_of(item);
        vectors[i] =
            is_narrow<Op>(input)
                ? load_ragged(static_cast<Narrow *>(input.data) + offsets[i], count, input.is_splat)
                : load_ragged(static_cast<T *>(input.data) + offsets[i], count, input.is_splat);
      }
    }
  }

  TT_DEVICE void apply(int item, const Offsets &offsets, const Inputs &vectors,
                       const Parameters &parameters) const {
    real inputs[TT_MAX_INPUTS][V], outputs[TT_MAX_OUTPUTS][V];
#pragma unroll
    for (int i = 0; i < Op::INPUTS; i++) {
      const bool narrow = (Op::PRESENT & TT_INPUT(i)) && is_narrow<Op>(work.job.input[i]);
      Op::unpack(!(Op::PRESENT & TT_INPUT(i)) ? Vector{}
                 : narrow                     ? widened(work.job.narrow_dtype, vectors[i])
                                              : vectors[i],
                 inputs[i]);
    }
    Op::with_rule(work, k, [&](auto rule, const typename Op::Constants &known) {
#pragma unroll
      for (int e = 0; e < V; e++) {
        typename Op::Inputs input{};
        typename Op::Parameters parameter{};
        typename Op::Dparams unwanted{};
#pragma unroll
        for (int i = 0; i < Op::INPUTS; i++) {
          input[i] = inputs[i][e];
        }
#pragma unroll
        for (int i = 0; i < Op::PARAMETERS; i++) {
          parameter[i] = Op::PRESENT & TT_PARAMETER(i) ? parameters[i][e] : 0;
        }
        const auto output =
            Op::template apply<decltype(rule)::value>(known, input, parameter, {}, unwanted, true);
#pragma unroll
        for (int i = 0; i < Op::OUTPUTS; i++) {
          outputs[i][e] = output[i];
        }
      }
    });
#pragma unroll
    for (int i = 0; i < Op::OUTPUTS; i++) {
      if ((Op::PRESENT & TT_OUTPUT(i)) && (Op::OUTPUTS == 1 ? work.plan.applies : work.stores[i])) {
        store(work.job.output[i], offsets[TT_MAX_INPUTS + i], item, outputs[i]);
      }
    }
  }

  TT_DEVICE void store(const tt_operand &output, int offset, int item,
                       const real (&values)[V]) const {
    const int count = count_of(item);
    if constexpr (tt_output_dtype(Op::form()) == TRIMTAB_BOOL) {
      store_flags(static_cast<bool *>(output.data) + offset, values, count, count >= V);
    } else if (is_narrow<Op>(output)) {
      Narrow *to = static_cast<Narrow *>(output.data) + offset;
      const Vector vector = narrowed(work.job.narrow_dtype, Op::pack(values));
      store_narrow(to, vector, count >= V);
      if (is_cut_short(item)) {
        store_ragged(to, vector, count);
      }
    } else {
      T *to = static_cast<T *>(output.data) + offset;
      store_whole(to, Op::pack(values), count >= V);
      if (is_cut_short(item)) {
        store_ragged(to, Op::pack(values), count);
      }
    }
  }

  TT_DEVICE void load_parameters(int item, Parameters &parameters) const {
#pragma unroll
    for (int i = 0; i < Op::PARAMETERS; i++) {
      const tt_array &array = work.job.parameter[i];
      if (!(Op::PRESENT & TT_PARAMETER(i))) {
        continue;
      }
      if (!array.data) {
#pragma unroll
        for (real &value : parameters[i]) {
          value = tt_is_pointwise(Op::form().formula) ? Op::absent_value(i)
                                                      : number_as<real>(array.absent);
        }
      } else if (sizeof(T) < sizeof(real) && work.plan.has_wide_parameters) {
        load_stored<WideStorage<real>>(array, first_of(item), parameters[i]);
      } else {
        load_stored<Storage<Op::form().dtype>>(array, first_of(item), parameters[i]);
      }
    }
  }

  template <class As>
  TT_DEVICE void load_stored(const tt_array &array, int first, real (&values)[V]) const {
    using Stored = typename As::type;
    constexpr int PIECE = TT_VECTOR_BYTES / sizeof(Stored);
    const Stored *row = static_cast<Stored *>(array.data) +
                        quotient(first, elementwise.volume) * static_cast<int>(array.outer_stride);
    if (!work.plan.has_aligned_parameters) {
      return load_elements(row, first, values);
    }
    row += channel_of(first);
#pragma unroll
    for (int e = 0; e < V; e += PIECE) {
      As::unpack(*reinterpret_cast<const Vector *>(row + e), values + e);
    }
  }

  /* A run is the `length` elements that share a parameter. */
  TT_DEVICE int channel_of(int run) const { return divide(run, elementwise.channels); }

  template <class Stored>
  TT_DEVICE void load_elements(const Stored *row, int first, real (&values)[V]) const {
    const auto each_element = [&](auto channel_at) {
#pragma unroll
      for (int e = 0; e < V; e++) {
        values[e] = static_cast<real>(row[channel_at(e)]);
      }
    };
    if (elementwise.length.value >= V) {
      int run = first;
      const int left = elementwise.length.value - divide(run, elementwise.length);
      const real own = static_cast<real>(row[channel_of(run)]),
                 next = static_cast<real>(row[channel_of(run + 1)]);
#pragma unroll
      for (int e = 0; e < V; e++) {
        values[e] = e < left ? own : next;
      }
    } else if (elementwise.length.value == 1 && elementwise.channels.value >= V) {
      each_element([&](int e) {
        const unsigned channel = channel_of(first) + e;
        return min(channel, channel - elementwise.channels.value);
      });
    } else {
      each_element([&](int e) { return channel_of(quotient(first + e, elementwise.length)); });
    }
  }
};

template <class Op>
__global__ void __launch_bounds__(TT_ELEMENTWISE_THREADS)
    elementwise_kernel(const __grid_constant__ Work work,
                       const __grid_constant__ typename Op::Constants k) {
  prefetch_operands_to_l2(work);
  Elementwise<Op>(work, k).run();
}

} // namespace tt
