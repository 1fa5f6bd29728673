#include "plan/gpu/plan.h"

#include "plan/gpu/memo.h"

int tt_present_inputs(const tt_job *job) {
  int count = 0;
  for (int i = 0; i < TT_MAX_INPUTS; i++) {
    count += job->input[i].data != NULL;
  }
  return count;
}

int64_t tt_power_of_two_up(int64_t n) {
  return n <= 1 ? 1 : INT64_C(1) << (64 - __builtin_clzll((uint64_t)n - 1));
}

int64_t tt_power_of_two_down(int64_t n) { return tt_max(tt_power_of_two_up(n + 1) / 2, 1); }

int64_t tt_gpu_depth(const tt_job *job) {
  return job->segments * tt_divide_up(job->length, tt_vector_elements(job->form.dtype));
}

int64_t tt_gpu_reducer_threads(int64_t lanes) {
  return lanes <= TT_WARP ? tt_power_of_two_up(lanes) : tt_round_up(lanes, TT_WARP);
}

int tt_gpu_finalize_lanes(int64_t states) {
  return (int)tt_min(tt_power_of_two_up(tt_divide_up(states, 4)), TT_FINALIZE_THREADS);
}

static int real_bytes(const tt_job *job) {
  return tt_dtype_bytes(tt_compute_dtype(job->form.dtype));
}

bool tt_has_dparams(const tt_job *job) {
  bool any = false;
  for (int i = 0; i < TT_MAX_DPARAMS; i++) {
    any |= job->dparam[i].to.data != NULL;
  }
  return any;
}

int tt_gpu_take_shared(tt_gpu_plan *plan, int64_t bytes) {
  const int at = plan->shared_bytes;
  plan->shared_bytes += (int)tt_round_up(bytes, TT_VECTOR_BYTES);
  return at;
}

static size_t take_scratch(tt_gpu_plan *plan, int64_t bytes) {
  const size_t at = plan->scratch_bytes;
  plan->scratch_bytes += (size_t)tt_round_up(bytes, TT_SCRATCH_ALIGNMENT);
  return at;
}

static void lay_out_slot(const tt_job *job, tt_gpu_plan *plan) {
  const int bytes = TT_VECTOR_BYTES + (tt_gpu_has_spills(job, plan) ? TT_SPILL_BYTES : 0);
  for (int i = 0; i < TT_MAX_INPUTS; i++) {
    plan->input_at[i] = job->input[i].data ? plan->slot_bytes : -1;
    plan->slot_bytes += job->input[i].data ? plan->threads * bytes : 0;
  }
}

tt_divisor tt_divisor_of(int64_t value) {
  return (tt_divisor){value, UINT64_MAX / (uint64_t)value};
}

/* A plan that needs a larger one has too many blocks to be launched. */
tt_small_divisor tt_small_divisor_of(int64_t wanted) {
  const int64_t value = tt_min(tt_max(wanted, 1), INT32_MAX);
  const int shift = __builtin_ctzll((uint64_t)tt_power_of_two_up(value));
  return (tt_small_divisor){(int)value, shift,
                            (uint32_t)tt_divide_up(INT64_C(1) << (31 + shift), value)};
}

static void survey_results(const tt_job *job, tt_gpu_plan *plan) {
  plan->has_plain_results = true;
  for (int i = 0; i < tt_signature_of(job->form).results; i++) {
    const tt_output_array *out = &job->result[i];
    plan->has_results |= out->to.data != NULL;
    plan->blends_results |= out->to.data && out->keep != 0;
    plan->has_plain_results &= i >= TT_PLAIN_RESULTS
                                   ? !out->to.data
                                   : out->to.data &&
                                         out->to.dtype == tt_compute_dtype(job->form.dtype) &&
                                         out->scale == 1 && out->keep == 0;
  }
}

/* What a walk through an inner or outer reduction needs. */
static void lay_out_strands(const tt_job *job, tt_gpu_plan *plan) {
  const tt_gpu_choice *choice = &plan->choice;
  const int vector = tt_vector_elements(job->form.dtype);
  const int64_t segment_vectors = tt_divide_up(job->length, vector);
  plan->lanes = tt_small_divisor_of(choice->lanes);
  plan->kept = (int)tt_max(choice->slots - tt_gpu_stages(job->form), 0);
  plan->segment_vectors = tt_divisor_of(segment_vectors);
  plan->near_segment = tt_small_divisor_of(tt_min(segment_vectors, 1 << 29));
  plan->last_count = (int)(job->length - (segment_vectors - 1) * vector);
  plan->depth = job->segments * segment_vectors;
  plan->steps = (int)tt_divide_up(plan->depth, choice->parts * choice->lanes);
  plan->part_vectors = plan->steps * choice->lanes;
  lay_out_slot(job, plan);
  tt_gpu_take_shared(plan, (int64_t)choice->slots * plan->slot_bytes);
}

static void lay_out_warp(const tt_job *job, tt_gpu_plan *plan) {
  const int channels =
      job->traversal == TT_INNER_REDUCTION ? 1 : tt_vector_elements(job->form.dtype);
  plan->threads = TT_TILE_THREADS;
  lay_out_strands(job, plan);
  plan->warp_width = tt_divisor_of(tt_divide_up(job->channels, channels));
  plan->warp_parts = tt_divisor_of(plan->choice.parts);
  plan->blocks =
      tt_divide_up(job->outer * plan->warp_width.value * plan->choice.parts * plan->choice.lanes,
                   TT_TILE_THREADS);
}

static void lay_out_tiles(const tt_job *job, tt_gpu_plan *plan) {
  const tt_gpu_choice *choice = &plan->choice;
  const tt_signature signature = tt_signature_of(job->form);
  const int vector = tt_vector_elements(job->form.dtype);
  const bool is_inner = job->traversal == TT_INNER_REDUCTION;
  plan->tile_vectors = tt_small_divisor_of(tt_divide_up(choice->tile, vector));
  plan->threads = (int)tt_round_up(
      (int64_t)(is_inner ? choice->tile : plan->tile_vectors.value) * choice->lanes, TT_WARP);
  plan->span = tt_max(job->group_size, choice->tile);
  lay_out_strands(job, plan);
  plan->tile_group_size = tt_small_divisor_of(tt_min(job->group_size, choice->tile));
  plan->states = tt_divide_up(plan->span, choice->tile) * choice->parts;
  const int64_t spans = tt_divide_up(job->channels, plan->span);
  plan->parts = tt_small_divisor_of(choice->parts);
  plan->spans = tt_small_divisor_of(spans);
  plan->group_blocks = tt_small_divisor_of(plan->states);
  plan->blocks = plan->states * spans * choice->bands;

  const int64_t tile_groups = choice->tile / plan->tile_group_size.value;
  const int64_t entries =
      choice->tile * (is_inner ? tt_divide_up(choice->lanes, TT_WARP) : choice->lanes);
  const int64_t fold_words =
      tt_max(job->reduces ? tt_gpu_fold_words(job->form) : 0,
             tt_has_dparams(job) ? tt_min(signature.dparams, TT_FOLDED_DPARAMS) : 0);
  plan->table_pitch = plan->tile_vectors.value * vector;
  const int64_t exchange = fold_words * (entries + entries / TT_WARP) * real_bytes(job);
  /* Unless a second sweep follows in the same launch, a merge takes over the pipeline. */
  const bool keeps = job->reduces && signature.outputs > 0 && !choice->split;
  const int at =
      tt_gpu_take_shared(plan, keeps ? exchange : tt_max(exchange - plan->shared_bytes, 0));
  plan->exchange_at = keeps ? at : 0;
  plan->sums_are_dparams = signature.summed != 0 && job->reduces && job->outer == 1 &&
                           job->group_size == plan->repeat.value && !job->is_shared;
  plan->states_at = tt_gpu_take_shared(plan, tile_groups * signature.state * real_bytes(job));
  plan->coefficients_at = tt_gpu_take_shared(
      plan, (int64_t)plan->table_pitch * (signature.coefficients + signature.parameters) *
                real_bytes(job));
  plan->dparams_at = tt_gpu_take_shared(plan, (int64_t)choice->tile / plan->repeat.value *
                                                  signature.dparams * real_bytes(job));
}

bool tt_gpu_has_parameters_like(const tt_job *job, trimtab_dtype dtype, int alignment) {
  bool all = true;
  for (const tt_array *each = job->parameter; each < job->parameter + TT_MAX_PARAMETERS; each++) {
    all &= !each->data ||
           (each->dtype == dtype && (each->stride == 1 || job->channels == 1) &&
            ((uintptr_t)each->data | each->outer_stride * tt_dtype_bytes(dtype)) % alignment == 0);
  }
  return all;
}

void tt_gpu_survey_parameters(const tt_job *job, tt_gpu_plan *plan, int alignment) {
  plan->has_wide_parameters =
      tt_gpu_has_parameters_like(job, tt_compute_dtype(job->form.dtype), alignment);
  plan->has_aligned_parameters =
      plan->has_wide_parameters || tt_gpu_has_parameters_like(job, job->form.dtype, alignment);
}

static void lay_out_row_norm(const tt_job *job, tt_gpu_plan *plan) {
  const tt_gpu_choice *choice = &plan->choice;
  const int64_t width =
      (int64_t)choice->lanes * choice->items * tt_vector_elements(job->form.dtype);
  plan->threads = choice->tile * choice->lanes;
  plan->group_blocks = tt_small_divisor_of(choice->parts);
  plan->lanes = tt_small_divisor_of(choice->lanes);
  plan->sample_bands = tt_small_divisor_of(choice->bands / job->samples);
  plan->sample_rows = job->outer / job->samples;
  plan->steps =
      (int)tt_divide_up(plan->sample_rows, (int64_t)plan->sample_bands.value * choice->tile);
  plan->states = choice->parts * tt_divide_up(choice->lanes, TT_WARP);
  plan->blocks = choice->parts * choice->bands;

  lay_out_slot(job, plan);
  /* At the end the pipeline holds the parameter gradients of each of the block's rows. */
  const int64_t dparams_bytes = choice->tile * width * real_bytes(job);
  tt_gpu_take_shared(plan, tt_max((int64_t)choice->slots * choice->items * plan->slot_bytes,
                                  tt_has_dparams(job) ? dparams_bytes : 0));
  const bool has_tables = tt_signature_of(job->form).dparams > 0;
  for (int i = 0; i < TT_MAX_PARAMETERS; i++) {
    plan->parameter_at[i] = job->parameter[i].data && has_tables
                                ? tt_gpu_take_shared(plan, width * real_bytes(job))
                                : -1;
  }
  tt_gpu_survey_parameters(job, plan, TT_VECTOR_BYTES);
  plan->absent_at = tt_gpu_take_shared(plan, (int64_t)TT_MAX_PARAMETERS * TT_VECTOR_BYTES);
  if (!choice->split && plan->states > 1) {
    /* Two buffers of partials for each row, used in turn, and an mbarrier for each. */
    const int64_t words = plan->states * tt_signature_of(job->form).state;
    plan->states_at = tt_gpu_take_shared(plan, 2 * words * choice->tile * real_bytes(job));
    plan->exchange_at = tt_gpu_take_shared(plan, 2 * (int64_t)sizeof(uint64_t) * choice->tile);
  }
}

static void lay_out_scratch(const tt_job *job, tt_gpu_plan *plan) {
  const tt_signature signature = tt_signature_of(job->form);
  if (plan->choice.split) {
    const int64_t group_bytes = job->outer * plan->groups * real_bytes(job);
    take_scratch(plan, group_bytes * plan->states * signature.state);
    plan->scratch_coefficients = take_scratch(plan, group_bytes * signature.coefficients);
    plan->finalize_lanes = tt_gpu_finalize_lanes(plan->states);
  }
  for (int i = 0; i < signature.dparams; i++) {
    const bool is_whole = job->traversal == TT_ROW_NORM ||
                          (plan->sums_are_dparams && (signature.summed & TT_DPARAM(i)));
    const int64_t parts = is_whole ? 1 : plan->choice.parts;
    const tt_array *to = &job->dparam[i].to;
    plan->dparam_parts[i] = to->data && !signature.by_segment
                                ? parts * tt_divide_up(plan->choice.bands, tt_array_outers(job, to))
                                : 0;
    if (plan->dparam_parts[i] > 1) {
      plan->scratch_dparams[i] =
          take_scratch(plan, parts * plan->choice.bands * (job->channels / plan->repeat.value) *
                                 real_bytes(job));
    }
  }
}

tt_gpu_plan tt_gpu_lay_out(const tt_job *job, int repeat, tt_gpu_choice choice) {
  tt_gpu_plan plan = {.choice = choice,
                      .repeat = tt_small_divisor_of(repeat),
                      .groups = job->channels / job->group_size};
  plan.applies = tt_has_dparams(job);
  for (int i = 0; i < TT_MAX_OUTPUTS; i++) {
    plan.applies |= job->output[i].data != NULL;
  }
  const bool is_row_norm = job->traversal == TT_ROW_NORM;
  (choice.method == TT_WARP_REDUCE ? lay_out_warp
   : choice.method == TT_REGISTER
       ? (is_row_norm ? tt_gpu_lay_out_register_rows : tt_gpu_lay_out_register)
   : choice.method == TT_ELEMENTWISE ? tt_gpu_lay_out_elementwise
   : is_row_norm                     ? lay_out_row_norm
                                     : lay_out_tiles)(job, &plan);
  const bool merges_warps = tt_gpu_merges_warps(choice.method);
  plan.cluster = merges_warps && !choice.split && job->reduces ? plan.group_blocks.value : 1;
  if (merges_warps) {
    lay_out_scratch(job, &plan);
  }
  tt_gpu_find_addressing(job, &plan);
  survey_results(job, &plan);
  return plan;
}

int tt_gpu_resident_blocks(const tt_gpu *gpu, const tt_job *job, const tt_gpu_plan *plan) {
  enum { MOST_BLOCKS = 16 };
  const int by_memory = gpu->shared_bytes / (plan->shared_bytes + TT_BLOCK_RESERVED_BYTES);
  const int by_registers = tt_gpu_resident_threads(job->form, job->traversal) / plan->threads;
  return (int)tt_min(tt_min(by_memory, by_registers), MOST_BLOCKS);
}

/* A launch that starts early finds some multiprocessors idle, and would crowd onto those. Asking
 * for more shared memory than it needs keeps it spread out. */
static void spread_blocks(const tt_gpu *gpu, tt_gpu_plan *plan) {
  const int64_t each =
      tt_divide_up(plan->blocks, tt_max(gpu->clustered_multiprocessors[plan->cluster], 1));
  if (each <= 3) {
    plan->shared_bytes = (int)tt_max(plan->shared_bytes, gpu->shared_bytes / (each + 1));
  }
}

tt_gpu_plan tt_gpu_plan_job(const tt_gpu *gpu, tt_job *job) {
  tt_gpu_choice choice;
  int repeat = 1;
  if (!tt_gpu_choose_elementwise(gpu, job, &choice) && !tt_gpu_choose_register(gpu, job, &choice)) {
    repeat = tt_gpu_rewrite_short_rows(job);
    if (job->traversal == TT_ROW_NORM) {
      choice = tt_gpu_choose_row_norm(gpu, job);
    } else if (!tt_gpu_choose_warp(gpu, job, repeat, &choice)) {
      choice = tt_gpu_memoised(tt_gpu_choose_tiles, gpu, job, repeat);
    }
  }
  tt_gpu_plan plan = tt_gpu_lay_out(job, repeat, choice);
  plan.kernel = tt_gpu_pick_kernel(gpu, job, &plan);
  if (choice.method == TT_ELEMENTWISE) {
    plan.blocks = tt_gpu_elementwise_blocks(job, &plan);
  }
  spread_blocks(gpu, &plan);
  if (gpu->logs) {
    tt_gpu_log_plan(job, &plan);
  }
  return plan;
}
