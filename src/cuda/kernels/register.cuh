/* Jobs that are small or ragged, an element at a time. There is no ring and there are no tables: a
 * thread holds a batch of one cell's elements in registers, so little stands between its first load
 * and its last store. Of several batches it keeps the last, and finds the rest in the caches. */
#pragma once

#include "cuda/kernels/elements.cuh"
#include "cuda/kernels/prefetch.cuh"
#include "cuda/reduce/block_reducers.cuh"

namespace tt {

template <class Op> class Direct {
  using T = typename Op::type;
  using real = typename Op::real;
  static constexpr int SLICE = TT_DIRECT_SLICE;
  /* The batch fixes the order of totals, and of nothing else. */
  static constexpr int BATCH = Op::IS_LEAN || Op::TOTALS > 0 ? tt_gpu_batch(Op::form()) : SLICE;
  /* Where a formula prepares, its further operands serve only that. */
  static constexpr int INPUTS = Op::PREPARES ? 1 : Op::IS_BRIEF ? TT_DSUM : Op::INPUTS;
  static constexpr int OUTPUTS = Op::PREPARES ? 1 : Op::OUTPUTS;
  static constexpr int PARAMETERS = Op::PREPARES ? TT_OFFSET : Op::PARAMETERS;
  static constexpr int TOTALS = Op::IS_BRIEF ? tt_min(Op::TOTALS, TT_DRESIDUAL) : Op::TOTALS;

  const Work &work;
  const tt_job &job;
  const tt_gpu_plan &plan;
  const typename Op::Constants &k;
  const Phase phase = Op::IS_BRIEF ? WHOLE : work.phase;
  const bool gathers = Op::IS_BRIEF || (Op::GATHERED > 0 && job.gathers && phase != APPLY);
  const bool sums_are_totals = Op::SUMS_MAY_BE_TOTALS && plan.direct.sums_are_totals;
  const Crews<Op::IS_BRIEF> crews;
  Elements<Op> own;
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
    own.outer = crews.tile * direct.tile.value + crews.cell;
    own.cell = unit = divide(own.outer, direct.width);
    const int member = tt_is_norm(Op::form().formula) ? divide(unit, direct.group) : 0;
    const bool exists = crews.is_seated && own.outer < job.outer;
    own.outer = exists ? own.outer : 0; /* so that an idle thread may load its vectors */
    leads_cell = exists && crews.lane == 0;
    rank = exists && member == 0 && crews.part == 0 && phase == WHOLE ? crews.lane : NO_RANK;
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
    if constexpr (Op::IS_BRIEF) {
      load_tidy_vectors();
    } else {
      load_vectors();
    }
    prepare(gathers ? 0 : last);
    typename Op::Results results{};
    typename Op::State sums{};
    if (Op::GATHERED > 0 && phase != APPLY) {
      typename Op::State state = gathers ? gather_to(last) : Op::empty();
      if (phase == GATHER) {
        return post_state(state);
      }
      sums = state;
      if (sums_are_totals) {
        Op::weigh(parameter, coefficient, state);
      }
      results = Op::solve(k, state, coefficient);
    }
    if (Op::OUTPUTS > 0 && plan.applies) {
      apply_from(last);
    }
    if (sums_are_totals) {
      Op::publish_sums(work, sums, rank, plan.lanes.value, own.outer, unit);
    }
    Op::publish(work, results, rank, plan.lanes.value, own.outer, unit);
  }

private:
  TT_DEVICE int part_begin() const { return crews.part * plan.direct.part_elements; }
  TT_DEVICE int part_elements() const {
    return Op::IS_BRIEF ? plan.direct.elements
                        : min(plan.direct.part_elements, plan.direct.elements - part_begin());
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

  TT_DEVICE void load_tidy_vectors() {
    const bool is_wide = sizeof(T) == sizeof(real) || plan.has_wide_parameters;
    Held<real> wide[PARAMETERS];
    Held<T> narrow[PARAMETERS];
#pragma unroll
    for (int i = 0; i < PARAMETERS; i++) {
      void *data = job.parameter[i].data;
      wide[i] = Held<real>::of(i == TT_WEIGHT);
      narrow[i] = Held<T>::of(i == TT_WEIGHT);
      wide[i].load(static_cast<real *>(data) + own.cell, data && is_wide);
      if (sizeof(T) < sizeof(real)) {
        narrow[i].load(static_cast<T *>(data) + own.cell, data && !is_wide);
      }
    }
#pragma unroll
    for (int i = 0; i < Op::SAVED && !Op::PIVOTED; i++) {
      const tt_vector &saved = job.saved[i];
      coefficient[i] =
          static_cast<real *>(saved.data)[own.outer * saved.outer_stride + unit * saved.stride];
    }
    if (rank == 0) {
      Op::prefetch_results(work, own.outer, unit);
    }
#pragma unroll
    for (int i = 0; i < PARAMETERS; i++) {
      parameter[i] = is_wide ? wide[i].value() : narrow[i].value();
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
    if (!Op::PREPARES || Op::IS_BRIEF || __builtin_expect(!job.prepares, 1)) {
      return;
    }
    constexpr int SIZE = tt_min(BATCH, 2 * SLICE); /* more would spill */
    const tt_vector &vector = job.parameter[TT_OFFSET];
#pragma unroll
    for (int begin = 0; begin < BATCH; begin += SIZE) {
      const Steps<SIZE> these = own.template from<SIZE>(step + begin);
      Held<T> residual[SIZE];
      own.load(TT_RESIDUAL, own.origin(job.input[TT_RESIDUAL]), these, residual);
      typename Op::Parameters offset{};
      offset[TT_OFFSET] = value_of<real>(vector, load_bits(vector, own.outer, own.cell));
#pragma unroll
      for (int e = 0; e < SIZE; e++) {
        typename Op::Inputs input = inputs_at(begin + e);
        input[TT_RESIDUAL] = residual[e].value();
        Op::Math::formula_prepare(Op::form(), input, offset);
        held[TT_X][begin + e] = Held<T>::of(input[TT_X]);
      }
    }
  }

  /* Gives the state of the whole crew. */
  TT_DEVICE typename Op::State gather_to(int last) {
    typename Op::Run run = Op::start();
    typename Op::Coefficients pivoted = coefficient;
    if (Op::PIVOTED) {
      pivoted[0] = pivot_of<SLICE>([&](int e) { return inputs_at(e)[0]; }, own.steps);
    }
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
    if (!sums_are_totals) {
      Op::weigh(parameter, pivoted, run);
    }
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
      if (Op::PREPARES && !Op::IS_BRIEF && __builtin_expect(work.stores[TT_SUM], 0)) {
        own.store(TT_SUM, own.origin(job.output[TT_SUM]), own.template from<BATCH>(step),
                  held[TT_X]);
      }
      apply(step, totals);
      if (step == 0) {
        break;
      }
      load(own.template from<BATCH>(step - BATCH));
      prepare(step - BATCH);
    }
    if constexpr (TOTALS > 0) {
      if (!sums_are_totals || (TOTALS > TT_DRESIDUAL && plan.total_parts[TT_DRESIDUAL] > 0)) {
        post_totals(totals);
      }
    }
  }

  TT_DEVICE void post_totals(const typename Op::Totals &totals) const {
    using M = Sums<real, TOTALS>;
    typename M::State sums = read_state<M>(totals, 1);
    crews.template merge_cell<M>(sums);
#pragma unroll
    for (int i = 0; i < TOTALS; i++) {
      if (leads_cell && plan.total_parts[i] > 0 && (!sums_are_totals || i == TT_DRESIDUAL)) {
        work.store_total(i, own.outer, own.outer * plan.choice.parts + crews.part, job.cells,
                         own.cell, sums[i]);
      }
    }
  }

  TT_DEVICE void apply(int step, typename Op::Totals &totals) const {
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
          const typename Op::Outputs output = Op::template apply<decltype(rule)::value>(
              k, inputs_at(begin + e), parameter, coefficient, totals, exists);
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

template <class Op>
__global__ void __launch_bounds__(TT_DIRECT_THREADS)
    direct_kernel(const __grid_constant__ Work work,
                  const __grid_constant__ typename Op::Constants k) {
  take_head_start(work);
  Direct<Op>(work, k).run();
}

} // namespace tt
