/* Jobs that are small or ragged, an element at a time. There is no ring and there are no tables: a
 * thread holds a batch of one cell's elements in registers, so little stands between its first load
 * and its last store. Of several batches it keeps the last, and finds the rest in the caches. */
#pragma once

#include "cuda/crews.cuh"
#include "cuda/elements.cuh"
#include "cuda/line_parameters.cuh"

namespace tt {

template <class Op, bool IS_LINE> class Direct {
  using T = typename Op::type;
  using real = typename Op::real;
  static constexpr int SLICE = TT_DIRECT_SLICE;
  /* The batch fixes the order of totals, and of nothing else. */
  static constexpr int BATCH = Op::IS_LEAN || Op::TOTALS > 0 ? tt_gpu_batch(Op::form()) : SLICE;
  /* Where a formula prepares, its further operands serve only that. */
  static constexpr int INPUTS = Op::PREPARES ? 1 : Op::INPUTS;
  static constexpr int OUTPUTS = Op::PREPARES ? 1 : Op::OUTPUTS;
  static constexpr int PARAMETERS = Op::PREPARES ? TT_OFFSET : Op::PARAMETERS;

  const Work &work;
  const tt_job &job;
  const tt_gpu_plan &plan;
  const typename Op::Constants &k;
  const Phase phase = IS_LINE ? WHOLE : work.phase;
  const bool gathers = IS_LINE || (Op::GATHERED > 0 && job.gathers && phase != APPLY);
  const Crews<IS_LINE> crews;
  Elements<Op, IS_LINE> own;
  int unit = 0;
  bool leads_cell; /* within this part */
  int rank;        /* among the threads that publish the unit */
  const T *origins[INPUTS];
  Held<T> held[INPUTS][BATCH];
  typename Op::Parameters parameter{};
  typename Op::Coefficients coefficient{};

public:
  TT_DEVICE Direct(const Work &work, const typename Op::Constants &k)
      : work(work), job(work.job), plan(work.plan), k(k), crews(work.plan), own{work} {
    const tt_direct_plan &direct = plan.direct;
    own.outer = static_cast<decltype(own.outer)>(crews.tile) * direct.tile.value + crews.cell;
    int member = 0;
    if constexpr (!IS_LINE) {
      own.cell = unit = divide(own.outer, direct.width);
      member = tt_is_norm(Op::form().formula) ? divide(unit, direct.group) : 0;
    }
    const bool exists = crews.is_seated && own.outer < job.outer;
    own.outer = exists ? own.outer : 0; /* so that an idle thread may load its vectors */
    leads_cell = exists && crews.lane == 0;
    rank = exists && member == 0 && crews.part == 0 && phase == WHOLE ? crews.lane : Op::RESULTS;
    own.first = part_begin() + crews.lane;
    own.steps =
        exists ? quotient(part_elements() - crews.lane + plan.lanes.value - 1, plan.lanes) : 0;
#pragma unroll
    for (int i = 0; i < INPUTS; i++) {
      origins[i] = own.origin(job.input[i]);
    }
  }

  TT_DEVICE void run() {
    const int last = max(own.steps - 1, 0) / BATCH * BATCH;
    crews.template assemble<Op>();
    const Steps<BATCH> first = own.template from<BATCH>(gathers ? 0 : last);
    follow_previous_launch();
    load(first);
    if constexpr (!IS_LINE) {
      load_vectors();
    } else if constexpr (Op::IS_LEAN) {
      prefetch_parameters<Op>(work, part_begin(), part_elements());
    }
    prepare(gathers ? 0 : last);
    typename Op::Results results{};
    if (Op::GATHERED > 0 && phase != APPLY) {
      const typename Op::State state = gathers ? gather_to(last) : Op::empty();
      if (phase == GATHER) {
        return post_state(state);
      }
      results = Op::solve(k, state, coefficient);
    }
    if (Op::OUTPUTS > 0 && plan.applies) {
      apply_from(last);
    }
    Op::publish(work, results, rank, plan.lanes.value, own.outer, unit);
  }

private:
  TT_DEVICE int part_begin() const { return crews.part * plan.direct.part_elements; }
  TT_DEVICE int part_elements() const {
    return min(plan.direct.part_elements, plan.direct.elements - part_begin());
  }

  /* Calls visit(begin) for each slice that has any of the steps in the batch from `step`. */
  template <class Visit> TT_DEVICE void each_slice(int step, Visit visit) const {
#pragma unroll
    for (int begin = 0; begin < BATCH; begin += SLICE) {
      if (begin >= own.steps - step) {
        break;
      }
      visit(begin);
    }
  }

  TT_DEVICE void load(const Steps<BATCH> &batch) {
#pragma unroll
    for (int i = 0; i < INPUTS; i++) {
      own.load(i, origins[i], batch, held[i]);
    }
  }

  /* All loads are issued before the first conversion waits for one. */
  TT_DEVICE void load_vectors() {
    Bits parameters[TT_MAX_PARAMETERS], saved[TT_MAX_SAVED];
#pragma unroll
    for (int i = 0; i < PARAMETERS; i++) {
      parameters[i] = load_bits(job.parameter[i], own.outer, own.cell);
    }
    if (rank == 0) {
      Op::prefetch_results(work, own.outer, unit);
    }
    if (Op::GATHERED > 0 && phase == APPLY) {
      const real *solved =
          work.coefficients<real>() + (own.outer * plan.units + unit) * Op::COEFFICIENTS;
#pragma unroll
      for (int i = 0; i < Op::COEFFICIENTS; i++) {
        coefficient[i] = solved[i];
      }
    } else if (!(Op::PREPARES && gathers)) {
#pragma unroll
      for (int i = 0; i < Op::SAVED; i++) {
        saved[i] = load_bits(job.saved[i], own.outer, unit);
      }
#pragma unroll
      for (int i = 0; i < Op::SAVED; i++) {
        coefficient[i] = value_of<real>(job.saved[i], saved[i]);
      }
    }
#pragma unroll
    for (int i = 0; i < PARAMETERS; i++) {
      parameter[i] = value_of<real>(job.parameter[i], parameters[i]);
    }
  }

  /* In a line each element has its own. A lean Op's are dense, all Stored alike, and no offset. */
  template <class Stored> TT_DEVICE real parameter_at(int which, int at, bool exists) const {
    const tt_vector &vector = job.parameter[which];
    if constexpr (!IS_LINE) {
      return parameter[which];
    } else if constexpr (Op::IS_LEAN) {
      Held<Stored> element = which == TT_WEIGHT ? Held<Stored>::of(1) : Held<Stored>{};
      element.load(static_cast<Stored *>(vector.data) + at,
                   exists && vector.data && which != TT_OFFSET);
      return element.value();
    } else {
      return value_of<real>(vector, load_bits(vector, 0, exists ? at : 0));
    }
  }

  TT_DEVICE typename Op::Inputs inputs_at(int at) const {
    typename Op::Inputs input{};
#pragma unroll
    for (int i = 0; i < INPUTS; i++) {
      input[i] = held[i][at].value();
    }
    return input;
  }

  TT_DEVICE void prepare(int step) {
    if (!Op::PREPARES || __builtin_expect(!job.prepares, 1)) {
      return;
    }
    constexpr int SIZE = tt_min(BATCH, 2 * SLICE); /* more would spill */
    const tt_vector &vector = job.parameter[TT_OFFSET];
#pragma unroll
    for (int begin = 0; begin < BATCH; begin += SIZE) {
      const Steps<SIZE> these = own.template from<SIZE>(step + begin);
      Held<T> residual[SIZE];
      own.load(TT_RESIDUAL, own.origin(job.input[TT_RESIDUAL]), these, residual);
      const real by_cell =
          IS_LINE ? 0 : value_of<real>(vector, load_bits(vector, own.outer, own.cell));
#pragma unroll
      for (int e = 0; e < SIZE; e++) {
        typename Op::Inputs input = inputs_at(begin + e);
        typename Op::Parameters offset{};
        input[TT_RESIDUAL] = residual[e].value();
        offset[TT_OFFSET] =
            IS_LINE ? parameter_at<T>(TT_OFFSET, these.at[e], e < these.count) : by_cell;
        Op::Math::formula_prepare(Op::form(), input, offset);
        held[TT_X][begin + e] = Held<T>::of(input[TT_X]);
      }
    }
  }

  TT_DEVICE real pivot() const {
    const real first = inputs_at(0)[0];
    real spread = 0;
#pragma unroll
    for (int e = 1; e < SLICE; e++) {
      spread += inputs_at(e)[0] - first;
    }
    return own.steps >= SLICE ? first + spread / SLICE : first;
  }

  /* Gives the state of the whole crew. */
  TT_DEVICE typename Op::State gather_to(int last) {
    typename Op::Run run = Op::start();
    typename Op::Coefficients pivoted = coefficient;
    pivoted[0] = Op::PIVOTED ? pivot() : coefficient[0];
#pragma unroll 1
    for (int step = 0;; step += BATCH) {
      each_slice(step, [&](int begin) {
#pragma unroll
        for (int e = begin; e < begin + SLICE; e++) {
          Op::gather(k, inputs_at(e), parameter, pivoted, run, e == begin || e < own.steps - step);
        }
      });
      if (step == last) {
        break;
      }
      load(own.template from<BATCH>(step + BATCH));
      prepare(step + BATCH);
    }
    Op::weigh(parameter, pivoted, run);
    typename Op::State state = own.steps > 0 ? Op::close(own.steps, pivoted, run) : Op::empty();
    crews.template merge_crew<Op>(state);
    return state;
  }

  TT_DEVICE void post_state(const typename Op::State &state) const {
    if (leads_cell) {
      const int64_t entry = (own.outer * job.cells + own.cell) * plan.team.value + crews.part;
      write_state<Op>(work.partial_states<real>() + entry * Op::STATE, 1, state);
    }
  }

  TT_DEVICE void apply_from(int last) {
    typename Op::Totals totals{};
#pragma unroll 1
    for (int step = last;; step -= BATCH) {
      if (Op::PREPARES && __builtin_expect(work.stores[TT_SUM], 0)) {
        own.store(TT_SUM, own.origin(job.output[TT_SUM]), own.template from<BATCH>(step),
                  held[TT_X]);
      }
      if (IS_LINE && Op::IS_LEAN && sizeof(T) < sizeof(real) && plan.has_wide_parameters) {
        apply<real>(step, totals);
      } else {
        apply<T>(step, totals);
      }
      if (step == 0) {
        break;
      }
      load(own.template from<BATCH>(step - BATCH));
      prepare(step - BATCH);
    }
    if constexpr (Op::TOTALS > 0) {
      using M = Sums<real, Op::TOTALS>;
      typename M::State sums = read_state<M>(totals, 1);
      crews.template merge_cell<M>(sums);
#pragma unroll
      for (int i = 0; i < Op::TOTALS; i++) {
        if (leads_cell && plan.total_parts[i] > 0) {
          work.store_total(i, own.outer, own.outer * plan.choice.parts + crews.part, job.cells,
                           own.cell, sums[i]);
        }
      }
    }
  }

  template <class Stored> TT_DEVICE void apply(int step, typename Op::Totals &totals) const {
    T *targets[TT_MAX_OUTPUTS];
#pragma unroll
    for (int i = 0; i < OUTPUTS; i++) {
      targets[i] = own.origin(job.output[i]);
    }
    Op::with_rule(work, [&](auto rule) {
      each_slice(step, [&](int begin) {
        const Steps<SLICE> slice = own.template from<SLICE>(step + begin);
        Held<T> values[TT_MAX_OUTPUTS][SLICE];
#pragma unroll
        for (int e = 0; e < SLICE; e++) {
          const bool exists = e == 0 || e < slice.count;
          typename Op::Parameters parameters{};
#pragma unroll
          for (int i = 0; i < PARAMETERS; i++) {
            parameters[i] = parameter_at<Stored>(i, slice.at[e], exists);
          }
          const typename Op::Outputs output = Op::template apply<decltype(rule)::value>(
              k, inputs_at(begin + e), parameters, coefficient, totals, exists);
#pragma unroll
          for (int i = 0; i < OUTPUTS; i++) {
            values[i][e] = Held<T>::of(output[i]);
          }
        }
#pragma unroll
        for (int i = 0; i < OUTPUTS; i++) {
          if (OUTPUTS == 1 || work.stores[i]) {
            own.store(i, targets[i], slice, values[i]);
          }
        }
      });
    });
  }
};

template <class Op, bool IS_LINE>
__global__ void __launch_bounds__(TT_DIRECT_THREADS)
    direct_kernel(const __grid_constant__ Work work,
                  const __grid_constant__ typename Op::Constants k) {
  Direct<Op, IS_LINE>(work, k).run();
}

} // namespace tt
