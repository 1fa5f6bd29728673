/* A formula as the kernels see it: one type that carries its sizes and its mathematics. */
#pragma once

#include "cuda/arch/lane.cuh"
#include "cuda/kernels/work.cuh"

namespace tt {

constexpr int NO_RANK = TT_MAX_RESULTS; /* of a thread that publishes nothing */
constexpr int ANY_RULE = -1;            /* the kernel reads it from the job */

/* A few registers that can be passed by value. There may be none. */
template <class real, int N> struct Words {
  real word[N > 0 ? N : 1];
  TT_DEVICE operator real *() { return word; }
  TT_DEVICE operator const real *() const { return word; }
};

/* How N plain sums merge. An Op has the same members for its own state. */
template <class Real, int N> struct Sums {
  using real = Real;
  using State = Words<real, N>;
  static constexpr int STATE = N;
  static constexpr bool ADDITIVE = true, SHIFTED = false;
  static TT_DEVICE State empty() { return {}; }
  static TT_DEVICE void merge(State &state, const State &other) {
#pragma unroll
    for (int i = 0; i < N; i++) {
      state[i] += other[i];
    }
  }
};

template <template <class> class Family, tt_formula FORMULA, int RULE, trimtab_dtype DTYPE,
          tt_gpu_variant VARIANT = TT_GENERAL>
struct Op : Storage<DTYPE> {
  using real = typename Storage<DTYPE>::real;
  using Math = Family<real>;
  using Constants = typename Math::formula_constants;

  TT_CONSTEXPR tt_form form() { return {FORMULA, RULE, DTYPE}; }
  static constexpr tt_signature SIGNATURE = tt_signature_of({FORMULA, RULE, DTYPE});
  static constexpr int V = tt_vector_elements(DTYPE);
  static constexpr int INPUTS = SIGNATURE.inputs, REDUCED = SIGNATURE.reduced;
  static constexpr int OUTPUTS = SIGNATURE.outputs, PARAMETERS = SIGNATURE.parameters;
  static constexpr int SAVED = SIGNATURE.saved, SUMS = SIGNATURE.sums, STATE = SIGNATURE.state;
  static constexpr int COEFFICIENTS = SIGNATURE.coefficients, RESULTS = SIGNATURE.results;
  static constexpr int DPARAMS = SIGNATURE.dparams;
  static constexpr bool ADDITIVE = SIGNATURE.additive, SHIFTED = SIGNATURE.shifted;
  static constexpr bool BROADCASTS = SIGNATURE.broadcasts, MIXES = tt_mixes({FORMULA, RULE, DTYPE});
  static constexpr bool BY_SEGMENT = SIGNATURE.by_segment;
  static constexpr bool HASTENS = FORMULA == TT_L2_FORWARD || FORMULA == TT_L2_GRADIENT;
  static constexpr bool IS_ALIGNED = VARIANT >= TT_ALIGNED, IS_FAST = VARIANT == TT_FAST;

  /* The operands that its kernels have code for. The main ones are not the prologue's. */
  static constexpr unsigned PRESENT =
      IS_FAST ? tt_fast_operands({FORMULA, RULE, DTYPE}) : tt_operands_of({FORMULA, RULE, DTYPE});
  static constexpr unsigned PROLOGUE = PRESENT & SIGNATURE.prologue, MAIN = PRESENT & ~PROLOGUE;
  static constexpr unsigned ONES = SIGNATURE.ones, SUMMED = SIGNATURE.summed;
  static constexpr unsigned RUNNING = SIGNATURE.running;
  static constexpr unsigned IN_ROWS = PRESENT & ~SIGNATURE.not_in_rows;
  static constexpr int ROW_DPARAMS = tt_dparam_span(IN_ROWS);
  static constexpr int PRESENT_DPARAMS = tt_dparam_span(PRESENT);

  /* Sized for any formula, since each family's code names the operands of all of its own. The
   * words that this formula does not use never reach a register. */
  using Inputs = Words<real, TT_MAX_INPUTS>;
  using Outputs = Words<real, TT_MAX_OUTPUTS>;
  using Parameters = Words<real, TT_MAX_PARAMETERS>;
  using Run = Words<real, TT_MAX_SUMS>;
  using State = Words<real, TT_MAX_STATE>;
  using Coefficients = Words<real, TT_MAX_COEFFICIENTS>;
  using Results = Words<real, TT_MAX_RESULTS>;
  using Dparams = Words<real, TT_MAX_DPARAMS>;

  TT_CONSTEXPR real absent_value(int parameter) { return (ONES & TT_PARAMETER(parameter)) != 0; }

  /* Makes constants of those that it has no code for, so that nothing loads them. */
  static TT_DEVICE Parameters present(Parameters parameter) {
#pragma unroll
    for (int i = 0; i < PARAMETERS; i++) {
      parameter[i] = PRESENT & TT_PARAMETER(i) ? parameter[i] : absent_value(i);
    }
    return parameter;
  }

  static TT_DEVICE Run start() {
    Run run;
#pragma unroll
    for (int i = 0; i < TT_MAX_SUMS; i++) {
      run[i] = Math::formula_start(form(), i);
    }
    return run;
  }

  /* An element that does not `count` is computed all the same, which costs less than a branch.
   * One that is a channel of its own is WEIGHED at once. */
  template <bool WEIGHED = false>
  static TT_DEVICE void reduce(const Constants &k, const Inputs &input, const Parameters &parameter,
                               const Coefficients &coefficient, Run &run, bool counts) {
    Run next = run;
#pragma unroll
    for (int i = 0; i < SUMS && WEIGHED; i++) {
      next[i] = -real{}; /* adding to this compiles to nothing */
    }
    Math::formula_reduce(form(), &k, input, parameter, coefficient, next);
    if constexpr (WEIGHED) {
      weigh(k, parameter, coefficient, next);
    }
#pragma unroll
    for (int i = 0; i < SUMS; i++) {
      run[i] = !counts ? run[i] : WEIGHED ? run[i] + next[i] : next[i];
    }
  }

  /* False, with the run as it was, if the short cut does not hold for these elements. */
  static TT_DEVICE bool reduce_in_haste(const Inputs (&elements)[V], Run &run) {
    Run next = run;
#pragma unroll
    for (const Inputs &each : elements) {
      Math::hasten(each, next);
    }
    const bool holds = Math::haste_held(next);
    run = holds ? next : run;
    return holds;
  }

  static TT_DEVICE void weigh(const Constants &k, const Parameters &parameter,
                              const Coefficients &coefficient, real *sums) {
    Math::formula_weigh(form(), &k, parameter, coefficient, sums);
  }

  /* Where a plan's sums are parameter gradients. They are shared out among threads as `publish`
   * does. */
  static TT_DEVICE void publish_sums(const Work &work, const State &sums, int rank, int threads,
                                     int64_t outer, int64_t group) {
#pragma unroll 1
    for (int i = rank; i < tt_dparam_span(SUMMED); i += threads) {
      real sum = 0;
#pragma unroll
      for (int each = 0; each < tt_dparam_span(SUMMED); each++) {
        sum = i == each ? sums[tt_signature_of(form()).sum_of_dparam[each]] : sum;
      }
      if (work.plan.dparam_parts[i] > 0) {
        work.store_dparam(i, outer, outer, work.plan.groups, group, sum);
      }
    }
  }

  static TT_DEVICE bool sums_are_dparams(const Work &work) {
    return SUMMED != 0 && work.plan.sums_are_dparams;
  }

  static TT_DEVICE State close(int count, const Coefficients &coefficient, const Run &run) {
    State state{};
    Math::formula_close(form(), static_cast<real>(count), coefficient, run, state);
    return state;
  }

  static TT_DEVICE State empty() {
    State state{};
    Math::formula_empty(form(), state);
    return state;
  }

  static TT_DEVICE void merge(State &state, const State &other) {
    Math::formula_merge(form(), state, other);
  }

  static TT_DEVICE void finalize(const Work &work, const Constants &k, const State &state,
                                 Coefficients &coefficient, bool publishes, int64_t outer,
                                 int64_t group) {
    publish(work, finalize(k, state, coefficient), publishes ? 0 : NO_RANK, 1, outer, group);
  }

  static TT_DEVICE Results finalize(const Constants &k, const State &state,
                                    Coefficients &coefficient) {
    Results result{};
    Math::formula_finalize(form(), &k, state, coefficient, result);
    return result;
  }

  /* Or publishing would wait for memory once for each running statistic. */
  static TT_DEVICE void prefetch_results(const Work &work, int64_t outer, int64_t group) {
#pragma unroll
    for (int i = 0; i < RESULTS && RUNNING != 0 && work.plan.blends_results; i++) {
      const tt_array &to = work.job.result[i].to;
      if ((RUNNING >> i & 1) && to.data) {
        prefetch_near(static_cast<char *>(to.data) +
                      (outer * to.outer_stride + group * to.stride) * float_bytes(to.dtype));
      }
    }
  }

  /* Threads that all have the results may share them out. */
  static TT_DEVICE void publish(const Work &work, const Results &result, int rank, int threads,
                                int64_t outer, int64_t group) {
    if (rank == 0 && work.plan.has_plain_results) {
#pragma unroll
      for (int i = 0; i < tt_min(RESULTS, TT_PLAIN_RESULTS); i++) {
        const tt_array &to = work.job.result[i].to;
        static_cast<real *>(to.data)[outer * to.outer_stride + group * to.stride] = result[i];
      }
    } else if (work.plan.has_results && !work.plan.has_plain_results) {
      /* Unrolled, every thread would wait for all the outputs' constants. */
#pragma unroll 1
      for (int i = rank; i < RESULTS; i += threads) {
        real value = result[0];
#pragma unroll
        for (int each = 1; each < RESULTS; each++) {
          value = i == each ? result[each] : value;
        }
        store(work.job.result[i], outer, group, value);
      }
    }
  }

  /* Calls use(rule, constants) with the job's rule as a constant, as with_activation does. */
  template <int NEXT = 0, class Use>
  static TT_DEVICE void with_rule(const Work &work, const Constants &k, Use use) {
    constexpr int KNOWN = RULE == ANY_RULE ? NEXT : RULE;
    if constexpr (RULE == ANY_RULE && !tt_has_rule(FORMULA, NEXT)) {
      with_rule<NEXT + 1>(work, k, use);
    } else if (RULE != ANY_RULE || NEXT == last_rule() || work.job.form.rule == NEXT) {
      with_activation<KNOWN>(
          k, [&](const Constants &known) { use(std::integral_constant<int, KNOWN>{}, known); });
    } else if constexpr (RULE == ANY_RULE && NEXT < last_rule()) {
      with_rule<NEXT + 1>(work, k, use);
    }
  }

  /* Calls use(constants). Where a rule of the first order leaves four activations open, they have
   * the job's as a constant, or each element would branch on it. */
  template <int KNOWN_RULE = RULE, int NEXT = 0, class Use>
  static TT_DEVICE void with_activation(const Constants &k, Use use) {
    constexpr bool IS_NORM = FORMULA == TT_NORM_FORWARD || FORMULA == TT_NORM_BACKWARD;
    constexpr bool IS_BLOCK = FORMULA == TT_POINTWISE_FORWARD || FORMULA == TT_POINTWISE_BACKWARD;
    constexpr trimtab_activation OPEN[] = {
        TRIMTAB_HARDSWISH, IS_NORM ? TRIMTAB_GELU : TRIMTAB_SIGMOID,
        IS_NORM ? TRIMTAB_GELU_TANH : TRIMTAB_TANH, IS_NORM ? TRIMTAB_SILU : TRIMTAB_PRELU};
    constexpr int LAST = sizeof OPEN / sizeof *OPEN - 1;
    if constexpr (DTYPE == TRIMTAB_FLOAT64 ||
                  !((IS_NORM && KNOWN_RULE == TT_SMOOTH) || (IS_BLOCK && KNOWN_RULE == TT_ANY))) {
      use(k);
    } else if (NEXT == LAST || k.act.activation == OPEN[NEXT]) {
      Constants known = k;
      known.act.activation = OPEN[NEXT];
      use(known);
    } else if constexpr (NEXT < LAST) {
      with_activation<KNOWN_RULE, NEXT + 1>(k, use);
    }
  }

  TT_CONSTEXPR int last_rule() {
    int rule = tt_max(TT_BINARY_KINDS - 1, TT_GELU_TANH);
    while (!tt_has_rule(FORMULA, rule)) {
      rule--;
    }
    return rule;
  }

  template <int KNOWN_RULE = RULE>
  static TT_DEVICE Outputs apply(const Constants &k, const Inputs &input,
                                 const Parameters &parameter, const Coefficients &coefficient,
                                 Dparams &dparam, bool counts) {
    Outputs output{};
    Dparams next = dparam;
    Math::formula_apply({FORMULA, KNOWN_RULE, DTYPE}, &k, input, present(parameter), coefficient,
                        output, next);
#pragma unroll
    for (int i = 0; i < DPARAMS; i++) {
      dparam[i] = counts ? next[i] : dparam[i];
    }
    return output;
  }
};

/* The mean of element(0) to element(SIZE - 1), or the first if fewer than that exist. */
template <int SIZE, class Element> TT_DEVICE auto shift_of(Element element, int count) {
  const auto first = element(0);
  auto spread = element(1) - first;
#pragma unroll
  for (int e = 2; e < SIZE; e++) {
    spread += element(e) - first;
  }
  return count >= SIZE ? first + spread / SIZE : first;
}

template <class Op> TT_DEVICE bool is_aligned(const Work &work) {
  return Op::IS_ALIGNED || __builtin_expect(work.plan.is_aligned, 1);
}

template <class Op> TT_DEVICE int vector_jump(const Work &work) {
  return Op::IS_ALIGNED ? 1 : work.plan.vector_jump;
}

template <class Op> TT_DEVICE bool is_narrow(const tt_operand &operand) {
  return Op::MIXES && operand.is_narrow;
}

template <class Op> TT_DEVICE bool prepares(const Work &work) {
  return Op::PROLOGUE != 0 && __builtin_expect(work.job.prepares, Op::IS_ALIGNED);
}

} // namespace tt
