/* The GRU's CUDA back end: plans a scan and turns it into launches. */
#include "core/rnn_backend.h"
#include "cuda/rnn/product.cuh"
#include "cuda/rnn/rows.cuh"
#include "cuda/rnn/work.cuh"

namespace tt {
namespace {

/* ---- Scans ---- */

ScanKernels find_kernels(const tt_scan &scan) {
  switch (scan.dtype) {
  case TRIMTAB_FLOAT16:
    return scan_kernels<TRIMTAB_FLOAT16, true>(scan.kind);
  case TRIMTAB_BFLOAT16:
    return scan_kernels<TRIMTAB_BFLOAT16, true>(scan.kind);
  case TRIMTAB_FLOAT64:
    return scan_kernels<TRIMTAB_FLOAT64, true>(scan.kind);
  default:
    return scan.allow_tf32 ? scan_kernels<TRIMTAB_FLOAT32, true>(scan.kind)
                           : scan_kernels<TRIMTAB_FLOAT32, false>(scan.kind);
  }
}

size_t scan_bytes(const trimtab_context *, const tt_scan *scan) {
  const tt_gpu *gpu = &gpu_of_call();
  const tt_gru_choice choice = tt_gru_choose(gpu, scan);
  const size_t bytes = tt_gru_lay_out(gpu, scan, choice).scratch_bytes;
  return !tt_gru_is_cooperative(choice.scope)
             ? bytes
             : max(bytes, tt_gru_lay_out(gpu, scan, tt_gru_choose_stepwise(scan)).scratch_bytes);
}

/* Gives the mask of those that are present. */
template <int COUNT>
unsigned connect(Operand (&operands)[COUNT], const tt_rows (&rows)[COUNT], trimtab_dtype dtype) {
  unsigned present = 0;
  for (int i = 0; i < COUNT; i++) {
    operands[i] = {static_cast<char *>(rows[i].data),
                   static_cast<int>(rows[i].pitch * tt_dtype_bytes(dtype))};
    present |= rows[i].data ? 1U << i : 0;
  }
  return present;
}

/* What a cooperative team polls: its counter, or all its flagged messages. */
trimtab_status clear_signals(const trimtab_context *context, const ScanWork &work) {
  const tt_gru_plan &plan = work.plan;
  const bool has_flags = plan.choice.scope == TT_IN_FLAGGED_GRID;
  tt_copy fill = {};
  fill.to = work.scratch + (has_flags ? 0 : plan.scratch_counters);
  fill.to_dtype = fill.from_dtype = TRIMTAB_INT32;
  fill.rank = 1;
  fill.extents[0] = has_flags ? 2 * plan.half_bytes / sizeof(int32_t) : plan.launch_teams;
  fill.to_strides[0] = has_flags ? 1 : TT_SCRATCH_ALIGNMENT / sizeof(int32_t);
  return launch_copy(context, &fill);
}

trimtab_status launch_steps(const trimtab_context *context, Kernel &kernel,
                            const LaunchShape &shape, ScanWork &work) {
  const tt_scan &scan = work.scan;
  void *arguments[] = {&work};
  const bool has_last_products = scan.kind == TT_SCAN_BACKWARD && scan.final.data;
  for (int64_t step = -1; step < scan.sequences.steps + has_last_products; step++) {
    const bool has_halves = !scan.rule.reset_after && step >= 0 && step < scan.sequences.steps;
    work.step = static_cast<int>(step);
    for (work.half = 0; work.half <= has_halves; work.half++) {
      TT_TRY(launch(context, kernel, shape, arguments));
    }
  }
  return TRIMTAB_OK;
}

trimtab_status run_choice(const trimtab_context *context, const tt_scan *scan, void *scratch,
                          tt_gru_choice choice) {
  ScanWork work = {};
  work.scan = *scan;
  work.plan = tt_gru_lay_out(&gpu_of_call(), scan, choice);
  work.scratch = static_cast<char *>(scratch);
  work.row_stride = static_cast<int>(scan->sequences.time_stride) * (scan->descends ? -1 : 1);
  work.present_inputs = connect(work.inputs, scan->input, scan->dtype);
  work.present_outputs = connect(work.outputs, scan->output, scan->dtype);
  const tt_gru_plan &plan = work.plan;
  const ScanKernels kernels = find_kernels(*scan);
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
                    choice.scope == TT_IN_GRID ? *kernels.in_grid : *kernels.in_flagged_grid, shape,
                    arguments));
    } else {
      TT_TRY(launch(context, *kernels.in_cluster, shape, arguments));
    }
  }
  return TRIMTAB_OK;
}

trimtab_status scan(const trimtab_context *context, const tt_scan *given, void *scratch) {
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
  return tt_round_up(TT_GATES * units, tt_vector_elements(dtype));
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
    tt::packed_bytes,   tt::pack,          tt::scan_bytes, tt::scan,          tt::product_bytes,
    tt::launch_product, tt::project_bytes, tt::project,    tt::copy_live_rows};
