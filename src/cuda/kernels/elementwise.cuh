/* Dense streams with nothing to sum, as one run of aligned chunks. Only the parameters know where
 * rows end, so no width is ragged. */
#pragma once

#include "cuda/arch/cluster.cuh"
#include "cuda/arch/vectors.cuh"
#include "cuda/kernels/op.cuh"
#include "cuda/kernels/prefetch.cuh"

namespace tt {

template <class Op> class Flat {
  using T = typename Op::type;
  using real = typename Op::real;
  static constexpr int V = Op::V, ITEMS = TT_FLAT_ITEMS;
  using Values = real[ITEMS][V];

  const Work &work;
  const tt_flat_plan &flat;
  const typename Op::Constants &k;
  int first[ITEMS], count[ITEMS]; /* of each chunk's elements; any more than it holds are ignored */

public:
  TT_DEVICE Flat(const Work &work, const typename Op::Constants &k)
      : work(work), flat(work.plan.flat), k(k) {
#pragma unroll
    for (int item = 0; item < ITEMS; item++) {
      const int at =
          static_cast<int>((blockIdx.x * ITEMS + item) * TT_FLAT_THREADS + threadIdx.x) * V;
      count[item] = flat.elements - at;
      first[item] = count[item] > 0 ? at : 0;
    }
  }

  TT_DEVICE void run() const {
    Chunk chunks[ITEMS][TT_MAX_INPUTS];
    Values parameters[TT_MAX_PARAMETERS];
    follow_previous_launch();
#pragma unroll
    for (int item = 0; item < ITEMS; item++) {
#pragma unroll
      for (int i = 0; i < Op::INPUTS; i++) {
        chunks[item][i] = load_whole(input(i, item), work.fetches[i] && count[item] >= V);
      }
    }
#pragma unroll
    for (int i = 0; i < Op::PARAMETERS; i++) {
      load_parameter(work.job.parameter[i], parameters[i]);
    }
#pragma unroll
    for (int item = 0; item < ITEMS; item++) {
      apply(item, chunks[item], parameters);
    }
  }

private:
  TT_DEVICE const T *input(int i, int item) const {
    return static_cast<T *>(work.job.input[i].data) + first[item];
  }

  TT_DEVICE bool is_cut_short(int item) const {
    return __builtin_expect(count[item] > 0 && count[item] < V, 0);
  }

  TT_DEVICE void apply(int item, Chunk (&chunks)[TT_MAX_INPUTS],
                       const Values (&parameters)[TT_MAX_PARAMETERS]) const {
    real inputs[TT_MAX_INPUTS][V], outputs[TT_MAX_OUTPUTS][V];
#pragma unroll
    for (int i = 0; i < Op::INPUTS && is_cut_short(item); i++) {
      chunks[i] = load_ragged(input(i, item), work.fetches[i] ? count[item] : 0);
    }
#pragma unroll
    for (int i = 0; i < Op::INPUTS; i++) {
      Op::unpack(chunks[i], inputs[i]);
    }
    Op::with_rule(work, [&](auto rule) {
#pragma unroll
      for (int e = 0; e < V; e++) {
        typename Op::Inputs input{};
        typename Op::Parameters parameter{};
        typename Op::Totals unwanted{};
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
        store(work.job.output[i].data, item, outputs[i]);
      }
    }
  }

  TT_DEVICE void store(void *data, int item, const real (&values)[V]) const {
    if constexpr (tt_output_dtype(Op::form()) == TRIMTAB_BOOL) {
      store_flags(static_cast<bool *>(data) + first[item], values, count[item], count[item] >= V);
    } else {
      T *to = static_cast<T *>(data) + first[item];
      store_whole(to, Op::pack(values), count[item] >= V);
      if (is_cut_short(item)) {
        store_ragged(to, Op::pack(values), count[item]);
      }
    }
  }

  TT_DEVICE void load_parameter(const tt_vector &vector, Values &values) const {
    if (!vector.data) {
#pragma unroll
      for (int e = 0; e < ITEMS * V; e++) {
        values[e / V][e % V] = number_as<real>(vector.absent);
      }
    } else if (work.plan.has_tidy_parameters) {
#pragma unroll
      for (int item = 0; item < ITEMS; item++) {
        const T *from = row_of<T>(vector, item) + cell_of(first[item]);
        Op::unpack(*reinterpret_cast<const Chunk *>(from), values[item]);
      }
    } else if (sizeof(T) < sizeof(real) && work.plan.has_wide_parameters) {
      load_elements<real>(vector, values);
    } else {
      load_elements<T>(vector, values);
    }
  }

  /* The parameters of a chunk's outer index. */
  template <class Stored> TT_DEVICE const Stored *row_of(const tt_vector &vector, int item) const {
    return static_cast<Stored *>(vector.data) +
           quotient(first[item], flat.volume) * static_cast<int>(vector.outer_stride);
  }

  /* A run is the `length` elements that share a parameter. */
  TT_DEVICE int cell_of(int run) const { return divide(run, flat.cells); }

  template <class Stored>
  TT_DEVICE void load_elements(const tt_vector &vector, Values &values) const {
    const auto each_element = [&](auto cell_at) {
#pragma unroll
      for (int e = 0; e < ITEMS * V; e++) {
        values[e / V][e % V] =
            static_cast<real>(row_of<Stored>(vector, e / V)[cell_at(first[e / V], e % V)]);
      }
    };
    if (flat.length.value >= V) {
#pragma unroll
      for (int item = 0; item < ITEMS; item++) {
        int run = first[item];
        const int left = flat.length.value - divide(run, flat.length);
        const Stored *row = row_of<Stored>(vector, item);
        const real own = static_cast<real>(row[cell_of(run)]),
                   next = static_cast<real>(row[cell_of(run + 1)]);
#pragma unroll
        for (int e = 0; e < V; e++) {
          values[item][e] = e < left ? own : next;
        }
      }
    } else if (flat.length.value == 1 && flat.cells.value >= V) {
      each_element([&](int first, int e) {
        const unsigned cell = cell_of(first) + e;
        return min(cell, cell - flat.cells.value);
      });
    } else {
      each_element([&](int first, int e) { return cell_of(quotient(first + e, flat.length)); });
    }
  }
};

template <class Op>
__global__ void __launch_bounds__(TT_FLAT_THREADS)
    flat_kernel(const __grid_constant__ Work work,
                const __grid_constant__ typename Op::Constants k) {
  take_head_start(work);
  Flat<Op>(work, k).run();
}

} // namespace tt
