/* The GRU's CUDA back end: plans a sweep and turns it into launches. */
#include "core/rnn_backend.h"
#include "cuda/rnn/product.cuh"
#include "cuda/rnn/rows.cuh"
#include "cuda/rnn/work.cuh"

namespace tt {
namespace {

/* ---- Sweeps ---- */

SweepKernels find_kernels(const tt_sweep &sweep) {
  switch (sweep.dtype) {
  case TRIMTAB_FLOAT16:
    return sweep_kernels<TRIMTAB_FLOAT16, true>(sweep.kind);
  case TRIMTAB_BFLOAT16:
    return sweep_kernels<TRIMTAB_BFLOAT16, true>(sweep.kind);
  case TRIMTAB_FLOAT64:
    return sweep_kernels<TRIMTAB_FLOAT64, true>(sweep.kind);
  default:
    return sweep.allow_tf32 ? sweep_kernels<TRIMTAB_FLOAT32, true>(sweep.kind)
                            : sweep_kernels<TRIMTAB_FLOAT32, false>(sweep.kind);
  }
}

size_t sweep_bytes(const trimtab_context *, const tt_sweep *sweep) {
  const tt_gpu *gpu = &gpu_of_call();
  const tt_gru_choice choice = tt_gru_choose(gpu, sweep);
  const size_t bytes = tt_gru_lay_out(gpu, sweep, choice).scratch_bytes;
  return !tt_gru_is_cooperative(choice.scope)
             ? bytes
             : max(bytes, tt_gru_lay_out(gpu, sweep, tt_gru_choose_stepwise(sweep)).scratch_bytes);
}

/* Gives the mask of those that are present. */
template <int COUNT>
unsigned connect(Stream (&streams)[COUNT], const tt_rows (&rows)[COUNT], trimtab_dtype dtype) {
  unsigned present = 0;
  for (int i = 0; i < COUNT; i++) {
    streams[i] = {static_cast<char *>(rows[i].data),
                  static_cast<int>(rows[i].pitch * tt_dtype_bytes(dtype))};
    present |= rows[i].data ? 1U << i : 0;
  }
  return present;
}

/* What a cooperative team polls: its counter, or all its stamped vectors. */
trimtab_status clear_signals(const trimtab_context *context, const SweepWork &work) {
  const tt_gru_plan &plan = work.plan;
  const bool is_stamped = plan.choice.scope == TT_IN_STAMPED_GRID;
  tt_copy fill = {};
  fill.to = work.scratch + (is_stamped ? 0 : plan.scratch_counters);
  fill.to_dtype = fill.from_dtype = TRIMTAB_INT32;
  fill.rank = 1;
  fill.extents[0] = is_stamped ? 2 * plan.half_bytes / sizeof(int32_t) : plan.launch_teams;
  fill.to_strides[0] = is_stamped ? 1 : TT_SCRATCH_ALIGNMENT / sizeof(int32_t);
  return launch_copy(context, &fill);
}

trimtab_status launch_steps(const trimtab_context *context, Kernel &kernel,
                            const LaunchShape &shape, SweepWork &work) {
  const tt_sweep &sweep = work.sweep;
  void *arguments[] = {&work};
  const bool has_last_products = sweep.kind == TT_SWEEP_BACKWARD && sweep.final.data;
  for (int64_t step = -1; step < sweep.sequences.steps + has_last_products; step++) {
    const bool has_halves = !sweep.rule.reset_after && step >= 0 && step < sweep.sequences.steps;
    work.step = static_cast<int>(step);
    for (work.half = 0; work.half <= has_halves; work.half++) {
      TT_TRY(launch(context, kernel, shape, arguments));
    }
  }
  return TRIMTAB_OK;
}

trimtab_status run_choice(const trimtab_context *context, const tt_sweep *sweep, void *scratch,
                          tt_gru_choice choice) {
  SweepWork work = {};
  work.sweep = *sweep;
  work.plan = tt_gru_lay_out(&gpu_of_call(), sweep, choice);
  work.scratch = static_cast<char *>(scratch);
  work.row_stride = static_cast<int>(sweep->sequences.time_stride) * (sweep->descends ? -1 : 1);
  work.present_inputs = connect(work.inputs, sweep->input, sweep->dtype);
  work.present_outputs = connect(work.outputs, sweep->output, sweep->dtype);
  const tt_gru_plan &plan = work.plan;
  const SweepKernels kernels = find_kernels(*sweep);
  void *arguments[] = {&work};
  for (; work.first_team < plan.teams; work.first_team += plan.launch_teams) {
    const int64_t teams = tt_min(plan.launch_teams, plan.teams - work.first_team);
    const LaunchShape shape = {static_cast<unsigned>(teams * plan.team_blocks),
                               static_cast<unsigned>(plan.threads), plan.shared_bytes,
                               choice.scope == TT_IN_CLUSTER ? plan.team_blocks : 1,
                               tt_gru_is_cooperative(choice.scope)};
    if (choice.scope == TT_STEPWISE) {
      TT_TRY(launch_steps(context, *kernels.stepwise, shape, work));
    } else if (shape.is_cooperative) {
      TT_TRY(clear_signals(context, work));
      TT_TRY(launch(context,
                    choice.scope == TT_IN_GRID ? *kernels.in_grid : *kernels.in_stamped_grid, shape,
                    arguments));
    } else {
      TT_TRY(launch(context, *kernels.in_cluster, shape, arguments));
    }
  }
  return TRIMTAB_OK;
}

trimtab_status sweep(const trimtab_context *context, const tt_sweep *given, void *scratch) {
  const trimtab_status status =
      run_choice(context, given, scratch, tt_gru_choose(&gpu_of_call(), given));
  /* This process has only a part of the GPU. The first launch is the largest, so none has run. */
  if (status != TRIMTAB_OK && cudaGetLastError() == cudaErrorCooperativeLaunchTooLarge) {
    return run_choice(context, given, scratch, tt_gru_choose_stepwise(given));
  }
  return status;
}

/* ---- A projection is a plain product, with weights of `depth` aligned rows ---- */

int64_t projection_pitch(trimtab_dtype dtype, int64_t units) {
  return tt_round_up(TT_GATES * units, tt_chunk_elements(dtype));
}

size_t packed_bytes(const tt_gate_matrices *matrices) {
  return matrices->is_projection
             ? static_cast<size_t>(projection_pitch(matrices->dtype, matrices->units) *
                                   matrices->depth * tt_dtype_bytes(matrices->dtype))
             : packed_weight_bytes(matrices);
}

trimtab_status pack(const trimtab_context *context, const tt_gate_matrices *matrices,
                    void *packed) {
  if (!matrices->is_projection) {
    return pack_weights(context, matrices, packed);
  }
  for (int gate = 0; gate < TT_GATES && packed_bytes(matrices) > 0; gate++) {
    const tt_matrix &from = matrices->of[gate];
    const tt_copy copy = {static_cast<char *>(packed) +
                              gate * matrices->units * tt_dtype_bytes(matrices->dtype),
                          from.data,
                          0,
                          matrices->dtype,
                          matrices->from_dtype,
                          1,
                          2,
                          {matrices->depth, matrices->units},
                          {projection_pitch(matrices->dtype, matrices->units), 1},
                          {from.column_stride, from.row_stride}};
    TT_TRY(launch_copy(context, &copy));
  }
  return TRIMTAB_OK;
}

tt_product product_of(const tt_projection *projection) {
  tt_product product = {};
  product.dtype = product.c_dtype = projection->dtype;
  product.allow_tf32 = projection->allow_tf32;
  product.count = product.terms = 1;
  product.m = projection->rows;
  product.n = TT_GATES * projection->units;
  product.k = projection->depth;
  product.a[0][0] = {projection->from.data, projection->from.pitch, 1};
  product.b[0][0] = {const_cast<void *>(projection->packed),
                     projection_pitch(projection->dtype, projection->units), 1};
  product.c[0] = {projection->to.data, projection->to.pitch, 1};
  return product;
}

size_t project_bytes(const trimtab_context *context, const tt_projection *projection) {
  const tt_product product = product_of(projection);
  return product_bytes(context, &product);
}

trimtab_status project(const trimtab_context *context, const tt_projection *projection,
                       void *scratch) {
  const tt_product product = product_of(projection);
  return launch_product(context, &product, scratch);
}

} // namespace
} // namespace tt

const tt_gru_backend tt_cuda_gru_backend = {
    tt::packed_bytes,   tt::pack,          tt::sweep_bytes, tt::sweep,         tt::product_bytes,
    tt::launch_product, tt::project_bytes, tt::project,     tt::copy_live_rows};
