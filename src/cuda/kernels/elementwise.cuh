/* Dense operands with nothing to sum, as one run of aligned vectors. Only the parameters know where
 * rows end, so no width is ragged. */
#pragma once

#include "cuda/arch/cluster.cuh"
#include "cuda/arch/vectors.cuh"
#include "cuda/kernels/op.cuh"
#include "cuda/kernels/prefetch.cuh"

namespace tt {

template <class Op> class Elementwise {
  using T = typename Op::type;
  using real = typename Op::real;
  static constexpr int V = Op::V, ITEMS = TT_ELEMENTWISE_ITEMS;
  using Narrow = unsigned short;
  using Values = real[ITEMS][V];

  const Work &work;
  const tt_elementwise_plan &elementwise;
  const typename Op::Constants &k;
  int first[ITEMS],
      count[ITEMS]; /* of each vector's elements; any more than it holds are ignored */

public:
  TT_DEVICE Elementwise(const Work &work, const typename Op::Constants &k)
      : work(work), elementwise(work.plan.elementwise), k(k) {
#pragma unroll
    for (int item = 0; item < ITEMS; item++) {
      const int at =
          static_cast<int>((blockIdx.x * ITEMS + item) * TT_ELEMENTWISE_THREADS + threadIdx.x) * V;
      count[item] = elementwise.elements - at;
      first[item] = count[item] > 0 ? at : 0;
    }
  }

  TT_DEVICE void run() const {
    Vector vectors[ITEMS][TT_MAX_INPUTS];
    Values parameters[TT_MAX_PARAMETERS];
    pdl_wait_and_release();
#pragma unroll
    for (int item = 0; item < ITEMS; item++) {
#pragma unroll
      for (int i = 0; i < Op::INPUTS; i++) {
        const bool narrow = is_narrow<Op>(work.job.input[i]), is_whole = count[item] >= V;
        vectors[item][i] = load_whole(input<T>(i, item), work.fetches[i] && is_whole && !narrow);
        if (Op::MIXES) {
          load_narrow(vectors[item][i], input<Narrow>(i, item), narrow && is_whole);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < Op::PARAMETERS; i++) {
      load_parameter(work.job.parameter[i], parameters[i]);
    }
#pragma unroll
    for (int item = 0; item < ITEMS; item++) {
      apply(item, vectors[item], parameters);
    }
  }

private:
  template <class Stored> TT_DEVICE const Stored *input(int i, int item) const {
    return static_cast<Stored *>(work.job.input[i].data) + first[item];
  }

  TT_DEVICE bool is_cut_short(int item) const {
    return __builtin_expect(count[item] > 0 && count[item] < V, 0);
  }

  TT_DEVICE void apply(int item, Vector (&vectors)[TT_MAX_INPUTS],
                       const Values (&parameters)[TT_MAX_PARAMETERS]) const {
    real inputs[TT_MAX_INPUTS][V], outputs[TT_MAX_OUTPUTS][V];
#pragma unroll
    for (int i = 0; i < Op::INPUTS && is_cut_short(item); i++) {
      vectors[i] = is_narrow<Op>(work.job.input[i])
                       ? load_ragged(input<Narrow>(i, item), count[item])
                       : load_ragged(input<T>(i, item), work.fetches[i] ? count[item] : 0);
    }
#pragma unroll
    for (int i = 0; i < Op::INPUTS; i++) {
      Op::unpack(is_narrow<Op>(work.job.input[i]) ? widened(work.job.narrow_dtype, vectors[i])
                                                  : vectors[i],
                 inputs[i]);
    }
    Op::with_rule(work, [&](auto rule) {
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
          parameter[i] = parameters[i][item][e];
        }
        const auto output =
            Op::template apply<decltype(rule)::value>(k, input, parameter, {}, unwanted, true);
#pragma unroll
        for (int i = 0; i < Op::OUTPUTS; i++) {
          outputs[i][e] = output[i];
        }
      }
    });
#pragma unroll
    for (int i = 0; i < Op::OUTPUTS; i++) {
      if (Op::OUTPUTS == 1 ? work.plan.applies : work.stores[i]) {
        store(work.job.output[i], item, outputs[i]);
      }
    }
  }

  TT_DEVICE void store(const tt_operand &output, int item, const real (&values)[V]) const {
    void *data = output.data;
    if constexpr (tt_output_dtype(Op::form()) == TRIMTAB_BOOL) {
      store_flags(static_cast<bool *>(data) + first[item], values, count[item], count[item] >= V);
    } else if (is_narrow<Op>(output)) {
      Narrow *to = static_cast<Narrow *>(data) + first[item];
      const Vector vector = narrowed(work.job.narrow_dtype, Op::pack(values));
      store_narrow(to, vector, count[item] >= V);
      if (is_cut_short(item)) {
        store_ragged(to, vector, count[item]);
      }
    } else {
      T *to = static_cast<T *>(data) + first[item];
      store_whole(to, Op::pack(values), count[item] >= V);
      if (is_cut_short(item)) {
        store_ragged(to, Op::pack(values), count[item]);
      }
    }
  }

  TT_DEVICE void load_parameter(const tt_array &array, Values &values) const {
    if (!array.data) {
#pragma unroll
      for (int e = 0; e < ITEMS * V; e++) {
        values[e / V][e % V] = number_as<real>(array.absent);
      }
    } else if (sizeof(T) < sizeof(real) && work.plan.has_wide_parameters) {
      load_stored<WideStorage<real>>(array, values);
    } else {
      load_stored<Storage<Op::form().dtype>>(array, values);
    }
  }

  template <class As> TT_DEVICE void load_stored(const tt_array &array, Values &values) const {
    using Stored = typename As::type;
    constexpr int PIECE = TT_VECTOR_BYTES / sizeof(Stored);
    if (!work.plan.has_aligned_parameters) {
      return load_elements<Stored>(array, values);
    }
#pragma unroll
    for (int item = 0; item < ITEMS; item++) {
      const Stored *from = row_of<Stored>(array, item) + channel_of(first[item]);
#pragma unroll
      for (int e = 0; e < V; e += PIECE) {
        As::unpack(*reinterpret_cast<const Vector *>(from + e), values[item] + e);
      }
    }
  }

  /* The parameters of a vector's outer index. */
  template <class Stored> TT_DEVICE const Stored *row_of(const tt_array &array, int item) const {
    return static_cast<Stored *>(array.data) +
           quotient(first[item], elementwise.volume) * static_cast<int>(array.outer_stride);
  }

  /* A run is the `length` elements that share a parameter. */
  TT_DEVICE int channel_of(int run) const { return divide(run, elementwise.channels); }

  template <class Stored>
  TT_DEVICE void load_elements(const tt_array &array, Values &values) const {
    const auto each_element = [&](auto channel_at) {
#pragma unroll
      for (int e = 0; e < ITEMS * V; e++) {
        values[e / V][e % V] =
            static_cast<real>(row_of<Stored>(array, e / V)[channel_at(first[e / V], e % V)]);
      }
    };
    if (elementwise.length.value >= V) {
#pragma unroll
      for (int item = 0; item < ITEMS; item++) {
        int run = first[item];
        const int left = elementwise.length.value - divide(run, elementwise.length);
        const Stored *row = row_of<Stored>(array, item);
        const real own = static_cast<real>(row[channel_of(run)]),
                   next = static_cast<real>(row[channel_of(run + 1)]);
#pragma unroll
        for (int e = 0; e < V; e++) {
          values[item][e] = e < left ? own : next;
        }
      }
    } else if (elementwise.length.value == 1 && elementwise.channels.value >= V) {
      each_element([&](int first, int e) {
        const unsigned channel = channel_of(first) + e;
        return min(channel, channel - elementwise.channels.value);
      });
    } else {
      each_element(
          [&](int first, int e) { return channel_of(quotient(first + e, elementwise.length)); });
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
