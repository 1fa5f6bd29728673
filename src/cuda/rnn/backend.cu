/* The recurrent CUDA back end: turns a scan into launches, and rearranges memory for it. */
#include "cuda/rnn/work.cuh"

namespace tt {
namespace {

/* ---- Scans ---- */

Kernel &kernel_of(const tt_scan &scan, tt_rnn_scope scope) {
  const auto find = scan.dtype == TRIMTAB_FLOAT16       ? scan_kernel<TRIMTAB_FLOAT16, true>
                    : scan.dtype == TRIMTAB_BFLOAT16    ? scan_kernel<TRIMTAB_BFLOAT16, true>
                    : scan.dtype == TRIMTAB_FLOAT64     ? scan_kernel<TRIMTAB_FLOAT64, true>
                    : scan.allow_tf32 || scan.is_direct ? scan_kernel<TRIMTAB_FLOAT32, true>
                                                        : scan_kernel<TRIMTAB_FLOAT32, false>;
  return find(scan.cell, scan.kind, scope);
}

size_t scan_bytes(const tt_scan *scan) {
  if (scan->is_direct) {
    return 0;
  }
  const tt_gpu *gpu = &gpu_of_call();
  const tt_rnn_choice choice = tt_rnn_choose(gpu, scan);
  const size_t bytes = tt_rnn_lay_out(gpu, scan, choice).scratch_bytes;
  return !tt_rnn_is_cooperative(choice.scope)
             ? bytes
             : max(bytes, tt_rnn_lay_out(gpu, scan, tt_rnn_choose_stepwise(scan)).scratch_bytes);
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
  const tt_rnn_plan &plan = work.plan;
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
  for (int64_t step = -1; step < scan.sequences.steps + tt_has_last_products(&scan); step++) {
    const int rounds = step >= 0 && step < scan.sequences.steps ? tt_cell_of(scan.cell).rounds : 1;
    work.step = static_cast<int>(step);
    for (work.round = 0; work.round != rounds; work.round++) {
      TT_TRY(launch(context, kernel, shape, arguments));
    }
  }
  return TRIMTAB_OK;
}

trimtab_status run_choice(const trimtab_context *context, const tt_scan *scan, void *scratch,
                          tt_rnn_choice choice) {
  ScanWork work = {};
  work.scan = *scan;
  work.plan = tt_rnn_lay_out(&gpu_of_call(), scan, choice);
  work.scratch = static_cast<char *>(scratch);
  work.row_stride = static_cast<int>(scan->sequences.time_stride) * (scan->descends ? -1 : 1);
  work.present_inputs = connect(work.inputs, scan->input, scan->dtype);
  work.present_outputs = connect(work.outputs, scan->output, scan->dtype);
  const tt_rnn_plan &plan = work.plan;
  Kernel &kernel = kernel_of(*scan, choice.scope);
  void *arguments[] = {&work};
  for (; work.first_team < plan.teams; work.first_team += plan.launch_teams) {
    const int64_t teams = tt_min(plan.launch_teams, plan.teams - work.first_team);
    const LaunchShape shape = {static_cast<unsigned>(teams * plan.team_blocks),
                               static_cast<unsigned>(plan.threads), plan.shared_bytes,
                               choice.scope == TT_IN_CLUSTER ? plan.team_blocks : 1,
                               tt_rnn_is_cooperative(choice.scope)};
    if (shape.is_cooperative) {
      TT_TRY(clear_signals(context, work));
    }
    TT_TRY(choice.scope == TT_STEPWISE ? launch_steps(context, kernel, shape, work)
                                       : launch(context, kernel, shape, arguments));
  }
  return TRIMTAB_OK;
}

trimtab_status run_directly(const trimtab_context *context, tt_scan scan) {
  constexpr int64_t BLOCKS_EACH = 16; /* multiprocessor; with more, they would load more biases */
  const int64_t across = tt_min(tt_round_up(scan.hidden, TT_WARP), TT_SCAN_THREADS),
                down = TT_SCAN_THREADS / across;
  const int64_t columns = tt_divide_up(scan.hidden, across);
  const int64_t rows = tt_min(tt_divide_up(scan.sequences.batch, down),
                              tt_divide_up(BLOCKS_EACH * gpu_of_call().multiprocessors, columns));
  void *arguments[] = {&scan};
  return launch(context, kernel_of(scan, TT_DIRECT), {dim3(columns, rows), dim3(across, down)},
                arguments);
}

trimtab_status scan(const trimtab_context *context, const tt_scan *given, void *scratch) {
  if (given->is_direct) {
    return run_directly(context, *given);
  }
  const trimtab_status status =
      run_choice(context, given, scratch, tt_rnn_choose(&gpu_of_call(), given));
  /* This process has only a part of the GPU. The first launch is the largest, so none has run. */
  if (status != TRIMTAB_OK && cudaGetLastError() == cudaErrorCooperativeLaunchTooLarge) {
    return run_choice(context, given, scratch, tt_rnn_choose_stepwise(given));
  }
  return status;
}

/* ---- The small kernels that rearrange memory ---- */

constexpr int THREADS = 256;

/* Each thread makes one fragment. */
template <trimtab_dtype DTYPE>
__global__ void __launch_bounds__(THREADS)
    pack_kernel(const __grid_constant__ tt_gate_matrices matrices, Vector *packed, int64_t count) {
  using T = typename Storage<DTYPE>::type;
  constexpr int RUN = sizeof(uint2) / sizeof(T);
  pdl_wait_and_release();
  const int64_t at = int64_t{blockIdx.x} * THREADS + threadIdx.x;
  if (at >= count) {
    return;
  }
  const int lane = threadIdx.x % TT_WARP, part = threadIdx.x / TT_WARP % 2;
  const int64_t slabs = tt_rnn_slabs(DTYPE, matrices.depth),
                slab = at / (2 * TT_WARP) / matrices.count;
  const auto &own = matrices.of[at / (2 * TT_WARP) - slab * matrices.count];
  const tt_matrix &matrix = own.matrix;
  const int64_t unit = slab / slabs * TT_UNIT_TILE + lane / 4;
  const int64_t column = (slab % slabs * 8 + lane % 4 * 2 + part) * RUN;
  T rows[2][RUN];
  with_type<float>(own.dtype, matrix.data, [&](auto *data) {
    using Wide = std::conditional_t<sizeof *data == 8, double, float>;
#pragma unroll
    for (int i = 0; i < 2 * RUN; i++) {
      const int64_t row = unit + i / RUN * 8, k = column + i % RUN;
      rows[i / RUN][i % RUN] = static_cast<T>(
          row < own.units && k < own.depth
              ? static_cast<Wide>(data[row * matrix.row_stride + k * matrix.column_stride])
              : 0);
    }
  });
  uint2 words[2];
  memcpy(words, rows, sizeof words);
  packed[at] = Arithmetic<DTYPE>::fragment(words[0], words[1]);
}

/* A block takes a share of one sequence. */
__global__ void __launch_bounds__(THREADS)
    copy_live_kernel(const __grid_constant__ tt_live_copy c) {
  pdl_wait_and_release();
  const tt_span span = tt_span_of(&c.sequences, blockIdx.x);
  const int halves = tt_dtype_bytes(c.dtype) / 2;
  const int64_t width = c.width * halves;
  for (int64_t at = int64_t{blockIdx.y} * THREADS + threadIdx.x; at < span.length * width;
       at += int64_t{gridDim.y} * THREADS) {
    const int64_t row = span.first + at / width * c.sequences.time_stride, column = at % width;
    static_cast<uint16_t *>(c.to.data)[row * c.to.pitch * halves + column] =
        static_cast<const uint16_t *>(c.from.data)[row * c.from.pitch * halves + column];
  }
}

/* In the order of cuda/rnn/sums.cuh, and padded with zeros. */
size_t packed_bytes(trimtab_dtype dtype, int count, int64_t units, int64_t depth) {
  return static_cast<size_t>(tt_divide_up(units, TT_UNIT_TILE) * tt_rnn_slabs(dtype, depth) *
                             count * TT_WEIGHT_SLAB_BYTES);
}

trimtab_status pack(const trimtab_context *context, const tt_gate_matrices *matrices,
                    void *packed) {
  tt_gate_matrices given = *matrices;
  auto count = static_cast<int64_t>(
      packed_bytes(given.dtype, given.count, given.units, given.depth) / TT_VECTOR_BYTES);
  void *arguments[] = {&given, &packed, &count};
  Kernel &packer = given.dtype == TRIMTAB_FLOAT16    ? kernel<pack_kernel<TRIMTAB_FLOAT16>>
                   : given.dtype == TRIMTAB_BFLOAT16 ? kernel<pack_kernel<TRIMTAB_BFLOAT16>>
                   : given.dtype == TRIMTAB_FLOAT32  ? kernel<pack_kernel<TRIMTAB_FLOAT32>>
                                                     : kernel<pack_kernel<TRIMTAB_FLOAT64>>;
  return launch(context, packer, {static_cast<unsigned>(tt_divide_up(count, THREADS)), THREADS},
                arguments);
}

trimtab_status copy_live_rows(const trimtab_context *context, const tt_live_copy *copy) {
  constexpr int64_t ENOUGH_BLOCKS = 4096;
  tt_live_copy given = *copy;
  void *arguments[] = {&given};
  const int64_t shares = tt_min(tt_divide_up(ENOUGH_BLOCKS, copy->sequences.batch),
                                tt_divide_up(copy->sequences.steps * copy->width + 1, THREADS));
  const dim3 blocks = {static_cast<unsigned>(copy->sequences.batch), static_cast<unsigned>(shares)};
  return launch(context, kernel<copy_live_kernel>, {blocks, THREADS}, arguments);
}

} // namespace

const tt_rnn_backend *rnn_backend(trimtab_dtype) {
  static const tt_rnn_backend backend = {packed_bytes,   pack,          scan_bytes,
                                         scan,           product_bytes, launch_product,
                                         copy_live_rows, nullptr,       INT64_MAX};
  return &backend;
}

} // namespace tt
