#define TT_FAMILY_HEADER "formula/norm.h"
#include "cuda/reduce/share.cuh"

#include "cuda/kernels/family.cuh"
#include "cuda/reduce/finalize.cuh"
#include "cuda/runtime/launch.cuh"

namespace tt {
namespace {

/* How an Op's state merges with its count after it. Any part may be empty, also the first. */
template <class Op> struct Counted {
  using real = typename Op::real;
  static constexpr int STATE = Op::STATE + 1;
  using State = Words<real, TT_MAX_STATE + 1>;
  static constexpr bool ADDITIVE = Op::ADDITIVE, SHIFTED = false;
  static TT_DEVICE State empty() { return {}; }
  static TT_DEVICE void merge(State &state, const State &other) {
    Op::Math::formula_merge(Op::form(), state, other);
    state[Op::STATE] += other[Op::STATE];
  }
};

struct Handover {
  tt_merge merge; /* with nowhere to write the sums, it finalizes */
  int lanes;      /* for each group */
  double count;   /* of each group, where its parts are bare states; otherwise 0 */
  unsigned unbiased;
  tt_array saved[TT_MAX_SAVED];
  tt_output_array result[TT_MAX_RESULTS];
  void *coefficients;
};

template <class real> TT_DEVICE real *words_of(const tt_sums &sums, int64_t part, int64_t group) {
  const tt_array &first = sums.first_word;
  return static_cast<real *>(first.data) + part * first.outer_stride + group * first.stride;
}

template <class Op>
TT_DEVICE void finalize_sums(const Handover &h, typename Op::Constants k,
                             const typename Op::real *sums, int64_t group) {
  using real = typename Op::real;
  const double count = sums[Op::STATE];
  k.inverse_count = static_cast<real>(1 / count);
  typename Op::Coefficients coefficient{};
  typename Op::Results result{};
#pragma unroll
  for (int i = 0; i < Op::SAVED; i++) {
    coefficient[i] = value_of<real>(h.saved[i], load_bits(h.saved[i], 0, group));
  }
  Op::Math::formula_finalize(Op::form(), &k, sums, coefficient, result);
#pragma unroll
  for (int i = 0; i < Op::RESULTS; i++) {
    store(tt_result_for_count(h.result[i], Op::RUNNING >> i & 1, h.unbiased >> i & 1, count), 0,
          group, result[i]);
  }
#pragma unroll
  for (int i = 0; i < Op::COEFFICIENTS; i++) {
    static_cast<real *>(h.coefficients)[group * Op::COEFFICIENTS + i] = coefficient[i];
  }
}

template <class Op>
__global__ void __launch_bounds__(TT_FINALIZE_THREADS)
    handover_kernel(const __grid_constant__ Handover h,
                    const __grid_constant__ typename Op::Constants k) {
  using real = typename Op::real;
  using M = Counted<Op>;
  __shared__ real partials[2 * TT_FINALIZE_THREADS / TT_WARP * M::STATE];
  const int index = static_cast<int>(threadIdx.x) / h.lanes;
  const Reducer<M> reducer = {h.lanes, 1,        index,  static_cast<int>(threadIdx.x) % h.lanes,
                              0,       partials, nullptr};
  const int64_t group = static_cast<int64_t>(blockIdx.x) * (TT_FINALIZE_THREADS / h.lanes) + index;
  const bool exists = group < h.merge.groups;
  const tt_sums &from = h.merge.from, &to = h.merge.to;

  /* An apply launch reads its inputs early, so it may start only after this wait. */
  pdl_wait_and_release();
  typename M::State sums = merge_parts(reducer, exists, from.parts, [&](int64_t part) {
    typename M::State state{};
#pragma unroll
    for (int i = 0; i < M::STATE; i++) {
      if (i < Op::STATE || h.count == 0) {
        state[i] = words_of<real>(from, part, group)[i * from.word_stride];
      }
    }
    return state;
  });
  if (!exists || reducer.lane != 0) {
    return;
  }
  if (!to.first_word.data) {
    finalize_sums<Op>(h, k, sums, group);
    return;
  }
  sums[Op::STATE] += static_cast<real>(h.count);
#pragma unroll
  for (int i = 0; i < M::STATE; i++) {
    words_of<real>(to, 0, group)[i * to.word_stride] = sums[i];
  }
}

template <class Op>
trimtab_status launch_as(const trimtab_context *context, Handover h, const tt_settings &settings) {
  h.lanes = tt_gpu_finalize_lanes(h.merge.from.parts);
  auto constants = Op::Math::formula_constants_of(&settings);
  void *arguments[] = {&h, &constants};
  const auto blocks =
      static_cast<unsigned>(tt_divide_up(h.merge.groups * h.lanes, TT_FINALIZE_THREADS));
  return launch(context, kernel<handover_kernel<Op>>, {blocks, TT_FINALIZE_THREADS}, arguments);
}

/* Sums depend on the dtype only through the compute type, and on the activation only if it is
 * smooth. */
template <trimtab_dtype REAL> auto launcher_for(tt_form form) {
  switch (form.formula) {
  case TT_NORM_FORWARD:
    return launch_as<Op<Family, TT_NORM_FORWARD, TT_IDENTITY, REAL>>;
  case TT_NORM_BACKWARD:
    return launch_as<Op<Family, TT_NORM_BACKWARD, TT_IDENTITY, REAL>>;
  default:
    return tt_has_curvature_sums(form)
               ? launch_as<Op<Family, TT_NORM_DOUBLE_BACKWARD, TT_SILU, REAL>>
               : launch_as<Op<Family, TT_NORM_DOUBLE_BACKWARD, TT_IDENTITY, REAL>>;
  }
}

trimtab_status launch_any(const trimtab_context *context, const Handover &h,
                          const tt_settings &settings) {
  const tt_form form = h.merge.form;
  const auto launcher = form.dtype == TRIMTAB_FLOAT64 ? launcher_for<TRIMTAB_FLOAT64>(form)
                                                      : launcher_for<TRIMTAB_FLOAT32>(form);
  return launcher(context, h, settings);
}

} // namespace

trimtab_status launch_merge(const trimtab_context *context, const tt_merge *merge) {
  Handover h = {};
  h.merge = *merge;
  tt_settings unused = {};
  unused.count = 1;
  return launch_any(context, h, unused);
}

trimtab_status launch_handover(const trimtab_context *context, const Work &work,
                               const tt_half &half) {
  const tt_job &job = work.job;
  Handover h = {};
  h.merge = {job.form, work.plan.groups, half.sums, {}};
  if (half.is_second) {
    h.unbiased = half.unbiased;
    memcpy(h.saved, job.saved, sizeof h.saved);
    memcpy(h.result, job.result, sizeof h.result);
    h.coefficients = work.scratch + work.plan.scratch_coefficients;
  } else {
    const int64_t words = tt_signature_of(job.form).state, parts = work.plan.states;
    h.merge.from = {
        {work.scratch, tt_compute_dtype(job.form.dtype), {}, words, parts * words}, 1, parts};
    h.merge.to = half.sums;
    h.count = job.settings.count;
  }
  return launch_any(context, h, job.settings);
}

} // namespace tt
