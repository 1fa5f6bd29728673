/* The CUDA back end: plans a job and turns it into launches. */
#include "cuda/kernels/work.cuh"
#include "cuda/reduce/share.cuh"
#include "cuda/runtime/launch.cuh"
#include "plan/step.h"

#include <utility>

namespace tt {
namespace {

using Finder = FormKernels (*)(tt_gpu_kernel wanted);

template <tt_formula FORMULA, trimtab_dtype DTYPE> constexpr Finder finder() {
  if constexpr (tt_has_dtype(FORMULA, DTYPE)) {
    return kernels_of<FORMULA, DTYPE>;
  } else {
    return nullptr;
  }
}

template <int... PAIR>
FormKernels find_kernels(tt_form form, tt_gpu_kernel wanted, std::integer_sequence<int, PAIR...>) {
  static constexpr Finder table[] = {finder<static_cast<tt_formula>(PAIR / TT_DTYPES),
                                            static_cast<trimtab_dtype>(PAIR % TT_DTYPES)>()...};
  return table[form.formula * TT_DTYPES + form.dtype](wanted);
}

size_t plan(tt_step *step) {
  const tt_gpu_plan &plan = step->plan.gpu = tt_gpu_plan_job(&gpu_of_call(), &step->job);
  return plan.blocks > INT32_MAX ? SIZE_MAX / 2 : plan.scratch_bytes;
}

trimtab_status collect_dparams(const trimtab_context *context, const Work &work) {
  tt_collect collects[TT_MAX_DPARAMS];
  int count = 0;
  for (int i = 0; i < TT_MAX_DPARAMS; i++) {
    const tt_output_array &out = work.job.dparam[i];
    if (work.plan.dparam_parts[i] > 1) {
      collects[count++] = {
          work.scratch + work.plan.scratch_dparams[i], tt_compute_dtype(work.job.form.dtype),
          tt_array_outers(&work.job, &out.to),         work.plan.dparam_parts[i],
          work.job.channels / work.plan.repeat.value,  out};
    }
  }
  return count > 0 ? launch_collects(context, collects, count) : TRIMTAB_OK;
}

void set_phase(Work &work, Phase phase) {
  const tt_signature signature = tt_signature_of(work.job.form);
  work.phase = phase;
  for (int i = 0; i < signature.inputs; i++) {
    work.fetches[i] = work.job.input[i].data && (phase != REDUCE || i < signature.reduced);
  }
  for (int i = 0; i < signature.outputs; i++) {
    work.stores[i] = work.job.output[i].data != nullptr;
  }
}

/* A planned job, and its kernels. */
class Launches {
  const trimtab_context *context;
  FormKernels kernels;
  alignas(double) char constants[MAX_CONSTANTS_BYTES];

public:
  Work work;

  Launches(const trimtab_context *context, const tt_step &step)
      : context(context),
        kernels(find_kernels(step.job.form, step.plan.gpu.kernel,
                             std::make_integer_sequence<int, TT_FORMULAS * TT_DTYPES>())),
        work{step.job, step.plan.gpu, static_cast<char *>(step.scratch), WHOLE, {}, {}, {}} {
    kernels.find_constants(&step.job.settings, constants);
  }

  trimtab_status traverse(Phase phase) {
    const tt_gpu_plan &plan = work.plan;
    if (phase == APPLY && !plan.applies && plan.choice.split == TT_THREE_LAUNCHES) {
      return TRIMTAB_OK;
    }
    set_phase(work, phase);
    work.prefetch = phase == APPLY ? tt_prefetch{} : tt_gpu_plan_prefetch(&work.job, &plan);
    return start(*kernels.traversal,
                 {static_cast<unsigned>(plan.blocks), static_cast<unsigned>(plan.threads),
                  plan.shared_bytes, plan.cluster});
  }

  trimtab_status finalize() {
    const int64_t threads = work.job.outer * work.plan.groups * work.plan.finalize_lanes;
    return start(
        *kernels.finalize,
        {static_cast<unsigned>(tt_divide_up(threads, TT_FINALIZE_THREADS)), TT_FINALIZE_THREADS});
  }

private:
  trimtab_status start(Kernel &kernel, const LaunchShape &shape) {
    void *arguments[] = {&work, constants};
    return launch(context, kernel, shape, arguments);
  }
};

trimtab_status run(const trimtab_context *context, tt_step *step) {
  Launches launches(context, *step);
  const tt_gpu_split split = step->plan.gpu.choice.split;
  const bool is_shared = step->job.is_shared;
  if (split && !(is_shared && step->half.is_second)) {
    TT_TRY(launches.traverse(REDUCE));
  }
  if (split == TT_THREE_LAUNCHES) {
    TT_TRY(is_shared ? launch_handover(context, launches.work, step->half) : launches.finalize());
  }
  if (is_shared && !step->half.is_second) {
    return TRIMTAB_OK;
  }
  TT_TRY(launches.traverse(split ? APPLY : WHOLE));
  return collect_dparams(context, launches.work);
}

trimtab_status collect(const trimtab_context *context, const tt_collect *one) {
  return launch_collects(context, one, 1);
}

} // namespace
} // namespace tt

const tt_backend tt_cuda_backend = {tt::find_card,   tt::plan,    tt::run,
                                    tt::launch_copy, tt::collect, tt::launch_merge,
                                    tt::rnn_backend, false};
