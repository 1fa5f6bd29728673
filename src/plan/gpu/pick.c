/* Finds the kernel for a plan, among those that are compiled. */
#include "plan/gpu/plan.h"

#include <stdio.h>

static bool has_plain_arrays(const tt_job *job) {
  bool all = true;
  for (const tt_array *each = job->parameter; each < job->parameter + TT_MAX_PARAMETERS; each++) {
    all &= !each->data || each->outer_stride == 0;
  }
  for (const tt_array *each = job->saved; each < job->saved + TT_MAX_SAVED; each++) {
    all &= tt_signature_of(job->form).shifted || (each->data && each->dtype == TRIMTAB_FLOAT32);
  }
  return all;
}

static tt_gpu_variant best_variant(const tt_job *job, const tt_gpu_plan *plan) {
  const tt_gpu_choice *choice = &plan->choice;
  const bool is_row_norm = job->traversal == TT_ROW_NORM;
  const bool is_aligned =
      choice->method == TT_REGISTER ? plan->registers.is_regular
      : choice->method == TT_ELEMENTWISE
          ? plan->elementwise.is_dense
          : plan->is_aligned && (is_row_norm ? plan->has_aligned_parameters && !choice->split
                                             : choice->bands == job->outer);
  const bool suits_fast_path =
      choice->method != TT_REGISTER || is_row_norm ||
      (job->traversal == TT_INNER_REDUCTION && job->reduces && !choice->split &&
       choice->parts == 1 && plan->has_aligned_parameters && has_plain_arrays(job));
  const unsigned rare = tt_operands_of(job->form) & ~tt_fast_operands(job->form);
  const bool is_usual = !(tt_present_operands(job) & rare) && job->samples == 1;
  return !is_aligned ? TT_GENERAL : suits_fast_path && is_usual ? TT_FAST : TT_ALIGNED;
}

/* Steps down from `kernel` to the first that is compiled. */
static bool find_compiled(tt_form form, bool prefers_wider, tt_gpu_kernel *kernel) {
  const int own = tt_is_norm(form.formula) ? form.rule : 0;
  const int wider = tt_is_norm(form.formula) ? tt_wider_class(own) : 0;
  for (int variant = kernel->variant; variant >= TT_GENERAL; variant--) {
    for (int choice = 0; choice < 2; choice++) {
      kernel->variant = (tt_gpu_variant)variant;
      kernel->rule = choice == prefers_wider ? own : wider;
      if (tt_gpu_has_kernel(form.formula, form.dtype, *kernel)) {
        return true;
      }
    }
  }
  return false;
}

static tt_gpu_kernel fastest_of(const tt_job *job, tt_gpu_method method) {
  return (tt_gpu_kernel){method, tt_gpu_compiled_traversal(method, job->traversal), TT_FAST, false,
                         0};
}

bool tt_gpu_may_use(const tt_gpu *gpu, const tt_job *job, tt_gpu_method method) {
  const int word = (int)method + 1;
  tt_gpu_kernel kernel = fastest_of(job, method);
  return gpu->forced.without != word && (gpu->forced.kernel == 0 || gpu->forced.kernel == word) &&
         find_compiled(job->form, false, &kernel);
}

tt_gpu_kernel tt_gpu_pick_kernel(const tt_gpu *gpu, const tt_job *job, const tt_gpu_plan *plan) {
  const tt_gpu_choice *choice = &plan->choice;
  const bool prefers_wider = gpu->forced.activation == 2;
  tt_gpu_kernel best = fastest_of(job, choice->method);
  best.variant = best_variant(job, plan);
  best.is_wide = job->traversal == TT_ROW_NORM &&
                 choice->items > (choice->method == TT_REGISTER ? TT_REGISTER_COLUMNS
                                                                : tt_gpu_max_items(job->form));
  tt_gpu_kernel forced = best;
  forced.variant = (tt_gpu_variant)(gpu->forced.variant - 1);
  if (gpu->forced.variant != 0 && forced.variant < best.variant &&
      find_compiled(job->form, prefers_wider, &forced)) {
    return forced;
  }
  find_compiled(job->form, prefers_wider, &best);
  return best;
}

tt_knobs tt_gpu_knobs_of(tt_gpu_choice choice) {
  return (tt_knobs){.kernel = (int)choice.method + 1,
                    .split = (int)choice.split + 1,
                    .tile = choice.tile,
                    .lanes = choice.lanes,
                    .parts = (int)tt_min(choice.parts, INT32_MAX),
                    .slots = choice.slots};
}

void tt_gpu_log_plan(const tt_job *job, const tt_gpu_plan *plan) {
  static const char *const TRAVERSALS[] = {"inner", "outer", "row_norm"};
  static const char *const CLASSES[TT_NORM_RULES] = {"",      "+relu",   "+silu",   "+smooth",
                                                     "+skip", "+branch", "+across", "+any"};
  const bool is_norm = tt_is_norm(job->form.formula);
  tt_knobs knobs = tt_gpu_knobs_of(plan->choice);
  knobs.variant = (int)plan->kernel.variant + 1;
  knobs.activation = is_norm ? 1 + (plan->kernel.rule != job->form.rule) : 0;
  fprintf(stderr, "trimtab: plan %s%s %s %s %lldx%lldx%lldx%lld",
          tt_formula_name(job->form.formula), CLASSES[is_norm ? job->form.rule : 0],
          tt_dtype_name(job->form.dtype), TRAVERSALS[job->traversal], (long long)job->outer,
          (long long)job->channels, (long long)job->segments, (long long)job->length);
  tt_log_knobs(&knobs);
}
