/* A thread's two sweeps over its strand of an inner or outer reduction. The kernel around them
 * supplies the parameters and coefficients, and merges what they leave. */
#pragma once

#include "cuda/kernels/walk.cuh"

namespace tt {

template <class Op, tt_traversal TRAVERSAL> struct Sweeps {
  using real = typename Op::real;
  static constexpr int V = Op::V, CHANNELS = CHANNELS_OF<Op, TRAVERSAL>;
  /* After a reducing sweep, the applying one starts with what is still on the chip. */
  static constexpr bool APPLIES_BACKWARDS = Op::REDUCED > 0;

  const Work &work;
  const typename Op::Constants &k;
  const Walk<Op, TRAVERSAL> walk;
  typename Op::Parameters parameters[CHANNELS];
  typename Op::Coefficients coefficients[CHANNELS];

  TT_DEVICE Sweeps(const Work &work, const typename Op::Constants &k, const Strand &strand)
      : work(work), k(k), walk(work, strand) {}

  TT_DEVICE void prime(bool reduces) const { walk.prime(APPLIES_BACKWARDS && !reduces); }

  TT_DEVICE void reduce(typename Op::State (&states)[CHANNELS]) {
    if constexpr (Op::SHIFTED) {
      find_shifts();
    }
    typename Op::Run runs[CHANNELS];
#pragma unroll
    for (int c = 0; c < CHANNELS; c++) {
      runs[c] = Op::start();
    }
    int count = 0;
    walk.forwards([&](int step, int slot) {
      const int filled = walk.count_at(step);
      typename Op::Inputs elements[V];
      const auto own = parameters_at(step, !Op::SHIFTED);
      read(step, slot, elements);
      count += TRAVERSAL == TT_OUTER_REDUCTION ? 1 : filled;
      if constexpr (Op::HASTENS && CHANNELS == 1) {
        if (filled == V && Op::reduce_in_haste(elements, runs[0])) {
          return;
        }
      }
      const auto reduce_each = [&](const typename Op::Constants &known) {
#pragma unroll
        for (int i = 0; i < V; i++) {
          const int c = i % CHANNELS;
          Op::template reduce<Op::BY_SEGMENT && !Op::SHIFTED>(
              known, elements[i], Op::BY_SEGMENT ? own : parameters[c], coefficients[c], runs[c],
              i == 0 || i < filled);
        }
      };
      Op::SHIFTED ? reduce_each(k) : Op::with_activation(k, reduce_each);
    });
#pragma unroll
    for (int c = 0; c < CHANNELS; c++) {
      if (!Op::BY_SEGMENT && !Op::sums_are_dparams(work)) {
        Op::weigh(k, parameters[c], coefficients[c], runs[c]);
      }
      states[c] = Op::close(count, coefficients[c], runs[c]);
    }
  }

  TT_DEVICE void apply(typename Op::Dparams (&dparams)[CHANNELS]) const {
    const auto visit = [&](int step, int slot) {
      const int filled = walk.count_at(step);
      typename Op::Inputs elements[V];
      typename Op::Outputs outputs[V];
      const auto own = parameters_at(step, true);
      typename Op::Dparams of_step{};
      read(step, slot, elements);
      Op::with_rule(work, k, [&](auto rule, const typename Op::Constants &known) {
#pragma unroll
        for (int i = 0; i < V; i++) {
          const int c = i % CHANNELS;
          outputs[i] = Op::template apply<decltype(rule)::value>(
              known, elements[i], Op::BY_SEGMENT ? own : parameters[c], coefficients[c],
              Op::BY_SEGMENT ? of_step : dparams[c],
              i == 0 || i < (Op::BY_SEGMENT ? walk.strand.channels : filled));
        }
      });
      walk.store(step, outputs);
      post_dparams(step, of_step);
    };
    if constexpr (APPLIES_BACKWARDS) {
      walk.backwards(visit);
    } else {
      walk.forwards(visit);
    }
  }

private:
  /* These two serve a formula whose parameters go by segment. */
  TT_DEVICE typename Op::Parameters parameters_at(int step, bool are_read) const {
    typename Op::Parameters found{};
#pragma unroll
    for (int i = 0; i < Op::PARAMETERS && Op::BY_SEGMENT && are_read; i++) {
      const tt_array &array = work.job.parameter[i];
      found[i] = value_of<real>(array, load_bits(array, 0, walk.vector_of(step)));
    }
    return found;
  }

  TT_DEVICE void post_dparams(int step, const typename Op::Dparams &dparams) const {
#pragma unroll
    for (int i = 0; i < Op::DPARAMS && Op::BY_SEGMENT; i++) {
      const tt_array &to = work.job.dparam[i].to;
      if (to.data) {
        static_cast<real *>(to.data)[walk.strand.outer * to.outer_stride +
                                     walk.vector_of(step) * to.stride + walk.strand.channel / V] =
            dparams[i];
      }
    }
  }

  TT_DEVICE void read(int step, int slot, typename Op::Inputs (&elements)[V]) const {
    walk.read(step, slot, elements, [&](int i) { return parameters[i % CHANNELS]; });
  }

  TT_DEVICE void find_shifts() {
    constexpr int STEPS = TRAVERSAL == TT_OUTER_REDUCTION ? 4 : 1;
#pragma unroll
    for (int c = 0; c < CHANNELS; c++) {
      coefficients[c] = {};
    }
    walk.template await_first<STEPS>();
    if (walk.step_count() == 0) {
      return;
    }
    typename Op::Inputs first[V], later[V];
    read(0, 0, first);
    if constexpr (TRAVERSAL == TT_INNER_REDUCTION) {
      coefficients[0][0] = Pipeline<Op>::shift_of(first, walk.count_at(0));
    } else {
#pragma unroll
      for (int c = 0; c < CHANNELS; c++) {
        coefficients[c][0] = first[c][0];
      }
#pragma unroll 1
      for (int slot = 1; slot < min(STEPS, walk.step_count()); slot++) {
        read(slot, slot, later);
#pragma unroll
        for (int c = 0; c < CHANNELS; c++) {
          coefficients[c][0] += (later[c][0] - first[c][0]) / STEPS;
        }
      }
    }
  }
};

} // namespace tt
