/* Jobs that are small or ragged, an element at a time. There is no pipeline and there are no
 * tables: a thread holds a batch of one channel's elements in registers, so little stands between
 * its first load and its last store. Of several batches it keeps the last, and finds the rest in
 * the caches. */
#pragma once

#include "cuda/kernels/elements.cuh"
#include "cuda/kernels/prefetch.cuh"
#include "cuda/reduce/block_reducers.cuh"

namespace tt {

template <class Op> class RegisterResident {
  using T = typename Op::type;
  using real = typename Op::real;
  static constexpr int SLICE = TT_REGISTER_SLICE;
  /* The batch fixes the order of parameter gradients, and of nothing else. */
  static constexpr int BATCH = Op::IS_ALIGNED || Op::DPARAMS > 0 ? tt_gpu_batch(Op::form()) : SLICE;
  static constexpr int INPUTS = Op::INPUTS, OUTPUTS = Op::OUTPUTS, PARAMETERS = Op::PARAMETERS;
  static constexpr int DPARAMS = Op::PRESENT_DPARAMS;
  static constexpr unsigned MAIN = Op::MAIN, PROLOGUE = Op::PROLOGUE;

  const Work &work;
  const tt_job &job;
  const tt_gpu_plan &plan;
  const typename Op::Constants &k;
  const Phase phase = Op::IS_FAST ? WHOLE : work.phase;
  const bool reduces = Op::IS_FAST || (Op::REDUCED > 0 && job.reduces && phase != APPLY);
  const bool sums_are_dparams = Op::sums_are_dparams(work);
  const BlockReducers<Op::IS_FAST> reducers;
  Elements<Op> own;
  int group = 0;
  bool leads_channel; /* within this part */
  int rank;           /* among the threads that publish the group */
  const T *origins[INPUTS];
  Held<T> held[INPUTS][BATCH];
  typename Op::Parameters parameter{};
  typename Op::Coefficients coefficient{};

public:
  TT_DEVICE RegisterResident(const Work &work, const typename Op::Constants &k)
      : work(work), job(work.job), plan(work.plan), k(k), reducers(work.plan), own{work} {
    const tt_register_plan &registers = plan.registers;
    own.outer = reducers.tile * registers.tile.value + reducers.channel;
    own.channel = group = divide(own.outer, registers.width);
    const int member = tt_is_norm(Op::form().formula) ? divide(group, registers.group_size) : 0;
    const bool exists = reducers.is_active && own.outer < job.outer;
    own.outer = exists ? own.outer : 0; /* so that an idle thread may load its arrays */
    leads_channel = exists && reducers.lane == 0;
    rank = exists && member == 0 && reducers.part == 0 && phase == WHOLE ? reducers.lane : NO_RANK;
    own.first = part_begin() + reducers.lane;
    own.steps =
        exists ? quotient(part_elements() - reducers.lane + plan.lanes.value - 1, plan.lanes) : 0;
#pragma unroll
    for (int i = 0; i < INPUTS; i++) {
      origins[i] = MAIN & TT_INPUT(i) ? own.origin(job.input[i]) : nullptr;
    }
  }

  TT_DEVICE void run() {
    const int last = max(own.steps - 1, 0) / BATCH * BATCH;
    reducers.template assemble<Op>();
    const Steps<BATCH> first = own.template from<BATCH>(reduces ? 0 : last);
    pdl_wait_and_release();
    load(first);
    if constexpr (Op::IS_FAST) {
      load_aligned_arrays();
    } else {
      load_arrays();
    }
    prepare(reduces ? 0 : last);
    typename Op::Results results{};
    typename Op::State sums{};
    if (Op::REDUCED > 0 && phase != APPLY) {
      typename Op::State state = reduces ? reduce_to(last) : Op::empty();
      if (phase == REDUCE) {
        return post_state(state);
      }
      sums = state;
      if (sums_are_dparams) {
        Op::weigh(k, parameter, coefficient, state);
      }
      results = Op::finalize(k, state, coefficient);
    }
    if (Op::OUTPUTS > 0 && plan.applies) {
      apply_from(last);
    }
    if (sums_are_dparams) {
      Op::publish_sums(work, sums, rank, plan.lanes.value, own.outer, group);
    }
    Op::publish(work, results, rank, plan.lanes.value, own.outer, group);
  }

private:
  TT_DEVICE int part_begin() const { return reducers.part * plan.registers.part_elements; }
  TT_DEVICE int part_elements() const {
    return Op::IS_FAST ? plan.registers.elements
                       : min(plan.registers.part_elements, plan.registers.elements - part_begin());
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
      if (MAIN & TT_INPUT(i)) {
        own.load(i, origins[i], batch, held[i]);
      }
    }
  }

  /* All loads are issued before the first conversion waits for one. */
  TT_DEVICE void load_arrays() {
    Bits parameters[TT_MAX_PARAMETERS], saved[TT_MAX_SAVED];
#pragma unroll
    for (int i = 0; i < PARAMETERS; i++) {
      parameters[i] =
          MAIN & TT_PARAMETER(i) ? load_bits(job.parameter[i], own.outer, own.channel) : Bits{};
    }
    if (rank == 0) {
      Op::prefetch_results(work, own.outer, group);
    }
    if (Op::REDUCED > 0 && phase == APPLY) {
      const real *finalized =
          work.coefficients<real>() + (own.outer * plan.groups + group) * Op::COEFFICIENTS;
#pragma unroll
      for (int i = 0; i < Op::COEFFICIENTS; i++) {
        coefficient[i] = finalized[i];
      }
    } else if (!(Op::SHIFTED && reduces)) {
#pragma unroll
      for (int i = 0; i < Op::SAVED; i++) {
        saved[i] = load_bits(job.saved[i], own.outer, group);
      }
#pragma unroll
      for (int i = 0; i < Op::SAVED; i++) {
        coefficient[i] = value_of<real>(job.saved[i], saved[i]);
      }
    }
#pragma unroll
    for (int i = 0; i < PARAMETERS; i++) {
      parameter[i] = MAIN & TT_PARAMETER(i) ? value_of<real>(job.parameter[i], parameters[i]) : 0;
    }
  }

  TT_DEVICE void load_aligned_arrays() {
    const bool is_wide = sizeof(T) == sizeof(real) || plan.has_wide_parameters;
    Held<real> wide[PARAMETERS];
    Held<T> narrow[PARAMETERS];
#pragma unroll
    for (int i = 0; i < PARAMETERS; i++) {
      void *data = job.parameter[i].data;
      wide[i] = Held<real>::of(Op::absent_value(i));
      narrow[i] = Held<T>::of(Op::absent_value(i));
      if (!(MAIN & TT_PARAMETER(i))) {
        continue;
      }
      wide[i].load(static_cast<real *>(data) + own.channel, data && is_wide);
      if (sizeof(T) < sizeof(real)) {
        narrow[i].load(static_cast<T *>(data) + own.channel, data && !is_wide);
      }
    }
#pragma unroll
    for (int i = 0; i < Op::SAVED && !Op::SHIFTED; i++) {
      const tt_array &saved = job.saved[i];
      coefficient[i] =
          static_cast<real *>(saved.data)[own.outer * saved.outer_stride + group * saved.stride];
    }
    if (rank == 0) {
      Op::prefetch_results(work, own.outer, group);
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
      input[i] = MAIN & TT_INPUT(i) ? held[i][at].value() : 0;
    }
    return input;
  }

  /* Replaces the batch of input 0. The prologue's own operands are held only meanwhile. */
  TT_DEVICE void prepare(int step) {
    if (PROLOGUE == 0 || __builtin_expect(!job.prepares, 1)) {
      return;
    }
    constexpr int SIZE = tt_min(BATCH, 2 * SLICE); /* more would spill */
#pragma unroll
    for (int begin = 0; begin < BATCH; begin += SIZE) {
      const Steps<SIZE> these = own.template from<SIZE>(step + begin);
      Held<T> others[INPUTS][SIZE];
      typename Op::Parameters own_parameter{};
#pragma unroll
      for (int i = 0; i < INPUTS; i++) {
        if (PROLOGUE & TT_INPUT(i)) {
          own.load(i, own.origin(job.input[i]), these, others[i]);
        }
      }
#pragma unroll
      for (int i = 0; i < PARAMETERS; i++) {
        if (PROLOGUE & TT_PARAMETER(i)) {
          const tt_array &array = job.parameter[i];
          own_parameter[i] = value_of<real>(array, load_bits(array, own.outer, own.channel));
        }
      }
#pragma unroll
      for (int e = 0; e < SIZE; e++) {
        typename Op::Inputs input = inputs_at(begin + e);
#pragma unroll
        for (int i = 0; i < INPUTS; i++) {
          input[i] = PROLOGUE & TT_INPUT(i) ? others[i][e].value() : input[i];
        }
        Op::Math::formula_prepare(Op::form(), input, own_parameter);
        held[0][begin + e] = Held<T>::of(input[0]);
      }
    }
  }

  /* Gives the state of the whole reducer. */
  TT_DEVICE typename Op::State reduce_to(int last) {
    typename Op::Run run = Op::start();
    typename Op::Coefficients shifted = coefficient;
    if (Op::SHIFTED) {
      shifted[0] = shift_of<SLICE>([&](int e) { return inputs_at(e)[0]; }, own.steps);
    }
#pragma unroll 1
    for (int step = 0;; step += BATCH) {
      each_slice(step, [&](int begin) {
#pragma unroll
        for (int e = begin; e < begin + SLICE; e++) {
          Op::reduce(k, inputs_at(e), parameter, shifted, run, e == begin || e < own.steps - step);
        }
      });
      if (step == last) {
        break;
      }
      load(own.template from<BATCH>(step + BATCH));
      prepare(step + BATCH);
    }
    if (!sums_are_dparams) {
      Op::weigh(k, parameter, shifted, run);
    }
    typename Op::State state = own.steps > 0 ? Op::close(own.steps, shifted, run) : Op::empty();
    reducers.template merge_reducer<Op>(state);
    return state;
  }

  TT_DEVICE void post_state(const typename Op::State &state) const {
    if (leads_channel) {
      const int64_t entry =
          (own.outer * job.channels + own.channel) * plan.group_blocks.value + reducers.part;
      write_state<Op>(work.partial_states<real>() + entry * Op::STATE, 1, state);
    }
  }

  TT_DEVICE void apply_from(int last) {
    typename Op::Dparams dparams{};
#pragma unroll 1
    for (int step = last;; step -= BATCH) {
#pragma unroll
      for (int i = 0; i < OUTPUTS; i++) {
        if ((PROLOGUE & TT_OUTPUT(i)) && __builtin_expect(work.stores[i], 0)) {
          own.store(i, own.origin(job.output[i]), own.template from<BATCH>(step), held[0]);
        }
      }
      apply(step, dparams);
      if (step == 0) {
        break;
      }
      load(own.template from<BATCH>(step - BATCH));
      prepare(step - BATCH);
    }
    if constexpr (DPARAMS > 0) {
      bool has_others = !sums_are_dparams;
#pragma unroll
      for (int i = 0; i < DPARAMS; i++) {
        has_others |= !(Op::SUMMED & TT_DPARAM(i)) && plan.dparam_parts[i] > 0;
      }
      if (has_others) {
        post_dparams(dparams);
      }
    }
  }

  TT_DEVICE void post_dparams(const typename Op::Dparams &dparams) const {
    using M = Sums<real, DPARAMS>;
    typename M::State sums = read_state<M>(dparams, 1);
    reducers.template merge_channel<M>(sums);
#pragma unroll
    for (int i = 0; i < DPARAMS; i++) {
      if (leads_channel && plan.dparam_parts[i] > 0 &&
          !(sums_are_dparams && (Op::SUMMED & TT_DPARAM(i)))) {
        work.store_dparam(i, own.outer, own.outer * plan.choice.parts + reducers.part, job.channels,
                          own.channel, sums[i]);
      }
    }
  }

  TT_DEVICE void apply(int step, typename Op::Dparams &dparams) const {
    T *targets[TT_MAX_OUTPUTS];
#pragma unroll
    for (int i = 0; i < OUTPUTS; i++) {
      targets[i] = MAIN & TT_OUTPUT(i) ? own.origin(job.output[i]) : nullptr;
    }
    Op::with_rule(work, k, [&](auto rule, const typename Op::Constants &known) {
      each_slice(step, [&](int begin) {
        const Steps<SLICE> slice = own.template from<SLICE>(step + begin);
        Held<T> values[TT_MAX_OUTPUTS][SLICE];
#pragma unroll
        for (int e = 0; e < SLICE; e++) {
          const bool exists = e == 0 || e < slice.count;
          const typename Op::Outputs output = Op::template apply<decltype(rule)::value>(
              known, inputs_at(begin + e), parameter, coefficient, dparams, exists);
#pragma unroll
          for (int i = 0; i < OUTPUTS; i++) {
            values[i][e] = Held<T>::of(output[i]);
          }
        }
#pragma unroll
        for (int i = 0; i < OUTPUTS; i++) {
          if ((MAIN & TT_OUTPUT(i)) &&
              ((MAIN & TT_EVERY(TT_OUTPUT)) == TT_OUTPUT(i) || work.stores[i])) {
            own.store(i, targets[i], slice, values[i]);
          }
        }
      });
    });
  }
};

template <class Op>
__global__ void __launch_bounds__(TT_REGISTER_THREADS)
    register_kernel(const __grid_constant__ Work work,
                    const __grid_constant__ typename Op::Constants k) {
  prefetch_operands_to_l2(work);
  RegisterResident<Op>(work, k).run();
}

} // namespace tt
