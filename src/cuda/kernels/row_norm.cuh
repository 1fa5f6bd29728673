/* The pipelined kernel of row norms. A block holds one part of the columns of a few rows. With
 * parameter gradients it is persistent: it keeps those in registers, and its reducers work through
 * the rows with the next one in flight. Without, it ends after one round, and the hardware balances
 * the load. */
#pragma once

#include "cuda/kernels/pipeline.cuh"
#include "cuda/kernels/prefetch.cuh"
#include "cuda/kernels/row_parameters.cuh"
#include "cuda/reduce/reducer.cuh"

namespace tt {

/* A LONG one trades the next row in flight for twice the columns. */
template <class Op, bool LONG> class RowNorm {
  using real = typename Op::real;
  using Pieces = WideStorage<real>;
  static constexpr int V = Op::V, PIECE = TT_VECTOR_BYTES / sizeof(real);
  static constexpr int DPARAMS = Op::ROW_DPARAMS;
  static constexpr bool PERSISTS = DPARAMS > 0;
  static constexpr int STAGES = LONG ? 1 : tt_gpu_row_stages(Op::form());
  static constexpr int ITEMS = tt_gpu_max_items(Op::form()) * (LONG ? 2 : 1);
  /* Parameter gradients are indexed by item, so only then is the loop over items unrolled. */
  static constexpr int HELD_ITEMS = PERSISTS ? ITEMS : 1;

  const Work &work;
  const tt_job &job;
  const tt_gpu_plan &plan;
  const tt_gpu_choice &choice;
  const typename Op::Constants &k;
  const Phase phase = Op::IS_ALIGNED ? WHOLE : work.phase;
  const Pipeline<Op> pipeline;
  Reducer<Op, !PERSISTS> reducer;
  int band;
  int columns; /* in this block's part */
  typename Op::Dparams dparams[HELD_ITEMS][V] = {};

public:
  TT_DEVICE RowNorm(const Work &work, const typename Op::Constants &k)
      : work(work), job(work.job), plan(work.plan), choice(work.plan.choice), k(k), pipeline{work} {
    /* The apply launch starts with the rows that the reduce launch left in L2. */
    band = static_cast<int>(phase == APPLY ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    reducer.block = divide(band, plan.group_blocks);
    reducer.index = static_cast<int>(threadIdx.x);
    reducer.lane = divide(reducer.index, plan.lanes);
    reducer.lanes = choice.lanes;
    reducer.blocks = plan.cluster;
    reducer.partials = shared_at<real>(plan.states_at);
    reducer.mbarriers = shared_at<uint64_t>(plan.exchange_at);
    columns = static_cast<int>(tt_min(job.channels - first_column(), vectors() * V));
  }

  TT_DEVICE void run() {
    if (phase != APPLY) {
      pdl_wait_and_release();
    }
#pragma unroll 1
    for (int stage = 0; stage < STAGES; stage++) {
      fetch(row_of(stage), stage);
    }
    reducer.assemble();
    if constexpr (PERSISTS) {
      TabledParameters<Op>{work}.load(sample(), first_column(), columns, vectors());
    }
    if (phase == APPLY) {
      pdl_wait_and_release(); /* the inputs were ready before the reduce launch began */
    }
    typename Op::Coefficients next = load_saved(row_of(0));
#pragma unroll 1
    for (int round = 0, stage = 0; round < plan.steps; round++) {
      const int64_t row = row_of(round);
      typename Op::Coefficients coefficient = phase == APPLY ? load_finalized(row) : next;
      next = load_saved(row_of(round + 1));
      cp_async_wait<STAGES - 1>();
      if (phase != APPLY) {
        reduce(row, round, stage, coefficient);
      }
      if (plan.applies && phase != REDUCE) {
        with_parameters([&](auto source) { apply(source, row, stage, coefficient); });
      }
      if constexpr (!PERSISTS) {
        return;
      }
      fetch(row_of(round + STAGES), stage);
      stage = stage + 1 == STAGES ? 0 : stage + 1;
    }
    if (phase != REDUCE) {
      post_dparams();
    }
  }

private:
  TT_DEVICE int vectors() const { return choice.lanes * choice.items; }
  TT_DEVICE int64_t first_vector() const {
    return wide_product_plus(reducer.block, vectors(), reducer.lane);
  }
  TT_DEVICE int64_t first_column() const {
    return static_cast<int64_t>(reducer.block) * vectors() * V;
  }

  TT_DEVICE int64_t row_of(int round) const {
    const int64_t turn = !PERSISTS ? 0 : phase == APPLY ? plan.steps - 1 - round : round;
    if constexpr (Op::IS_FAST) {
      return (turn * choice.bands + band) * choice.tile + reducer.index;
    }
    const int own = sample(), bands = plan.sample_bands.value;
    const int64_t within = (turn * bands + band - own * bands) * choice.tile + reducer.index;
    return static_cast<uint64_t>(within) < static_cast<uint64_t>(plan.sample_rows)
               ? own * plan.sample_rows + within
               : -1;
  }

  TT_DEVICE int sample() const { return Op::IS_FAST ? 0 : quotient(band, plan.sample_bands); }

  TT_DEVICE bool exists(int64_t row) const {
    return static_cast<uint64_t>(row) < static_cast<uint64_t>(job.outer);
  }

  /* The elements from this thread's first to the end of the part. */
  TT_DEVICE int reach(int64_t row) const { return exists(row) ? columns - reducer.lane * V : 0; }

  TT_DEVICE int64_t common_offset(int64_t row) const {
    return row * plan.outer_jump + first_vector() * vector_jump<Op>(work);
  }

  TT_DEVICE Spot locate(int64_t row, int item) const {
    const int ahead = item * choice.lanes * V;
    return {row, 0, 0, first_column() + reducer.lane * V + ahead, reach(row) - ahead};
  }

  TT_DEVICE void fetch(int64_t row, int stage) const {
    const int pitch = choice.lanes * V;
    if (is_aligned<Op>(work)) {
      int64_t offset = common_offset(row);
#pragma unroll 1
      for (int slot = stage * choice.items, left = reach(row); left > 0; slot++, left -= pitch) {
        pipeline.fetch_aligned(slot, offset);
        offset += choice.lanes;
      }
    } else if (pipeline.has_same_strides()) {
      int64_t offset = common_offset(row);
#pragma unroll 1
      for (int slot = stage * choice.items, left = reach(row); left > 0; slot++, left -= pitch) {
        pipeline.fetch_unaligned(slot, offset, left);
        offset += pitch;
      }
    } else if (exists(row)) {
      pipeline.fetch_anywhere(stage * choice.items, locate(row, 0), pitch);
    }
    cp_async_commit();
  }

  TT_DEVICE typename Op::Coefficients load_saved(int64_t row) const {
    typename Op::Coefficients coefficient{};
#pragma unroll
    for (int i = 0; i < Op::SAVED && !Op::SHIFTED; i++) {
      const tt_array &saved = job.saved[i];
      if (saved.data && exists(row)) {
        coefficient[i] = static_cast<const real *>(saved.data)[row * saved.outer_stride];
      }
    }
    return coefficient;
  }

  TT_DEVICE typename Op::Coefficients load_finalized(int64_t row) const {
    typename Op::Coefficients coefficient{};
#pragma unroll
    for (int i = 0; i < Op::COEFFICIENTS; i++) {
      coefficient[i] = exists(row) ? work.coefficients<real>()[row * Op::COEFFICIENTS + i] : 0;
    }
    return coefficient;
  }

  template <class Source>
  TT_DEVICE void read(const Source &source, int64_t row, int stage, int item, int count,
                      typename Op::Inputs (&elements)[V],
                      typename Op::Parameters (&parameters)[V]) const {
    const RowVector vector = {item, reducer.lane, sample(), first_vector() + item * choice.lanes,
                              count};
#pragma unroll
    for (int i = 0; i < Op::PARAMETERS; i++) {
      real values[V] = {};
      source.read(i, vector, values);
#pragma unroll
      for (int e = 0; e < V; e++) {
        parameters[e][i] = values[e];
      }
    }
    pipeline.read(stage * choice.items + item, common_offset(row), elements,
                  [&](int e) { return parameters[e]; });
  }

  /* Leaves the row's coefficients, or in a reduce launch its warps' states in the scratch. */
  TT_DEVICE void reduce(int64_t row, int round, int stage,
                        typename Op::Coefficients &coefficient) const {
    typename Op::Run run = Op::start();
    int count = 0;
#pragma unroll 1
    for (int item = 0, left = reach(row); left > 0; item++, left -= choice.lanes * V) {
      const int filled = Op::IS_ALIGNED ? V : min(left, V);
      typename Op::Inputs elements[V];
      typename Op::Parameters parameters[V];
      if constexpr (PERSISTS) {
        read(TabledParameters<Op>{work}, row, stage, item, left, elements, parameters);
      } else {
        with_parameters<(Op::PROLOGUE & Op::IN_ROWS & TT_EVERY(TT_PARAMETER)) != 0>(
            [&](auto source) {
              read(PrologueParameters<Op, decltype(source)>{source}, row, stage, item, left,
                   elements, parameters);
            });
      }
      if (Op::SHIFTED && item == 0) {
        coefficient[0] = pipeline.shift_of(elements, filled);
      }
#pragma unroll
      for (int e = 0; e < V; e++) {
        Op::template reduce<true>(k, elements[e], parameters[e], coefficient, run, e < filled);
      }
      count += filled;
    }
    typename Op::State state = Op::close(count, coefficient, run);
    if (phase == WHOLE) {
      reducer.merge(state, round);
      Op::finalize(work, k, state, coefficient, exists(row) && reducer.lane + reducer.block == 0,
                   row, 0);
      return;
    }
    merge_lanes<Op>(state, TT_WARP);
    if (exists(row) && reducer.lane % TT_WARP == 0) {
      const int64_t entry = row * plan.states + reducer.own_entry();
      write_state<Op>(work.partial_states<real>() + entry * Op::STATE, 1, state);
    }
  }

  /* Calls use(source). If they are not READ, any source will do. */
  template <bool READ = true, class Use> TT_DEVICE void with_parameters(Use use) const {
    if constexpr (PERSISTS) {
      use(TabledParameters<Op>{work});
    } else if constexpr (Op::IS_ALIGNED && READ) {
      with_aligned_parameters<Op>(work, use);
    } else {
      use(LooseParameters<Op>{work});
    }
  }

  template <class Source>
  TT_DEVICE void apply(const Source &source, int64_t row, int stage,
                       const typename Op::Coefficients &coefficient) {
    const int pitch = choice.lanes * V, end = reach(row);
    const int64_t offset = common_offset(row);
#pragma unroll HELD_ITEMS
    for (int item = 0; item < ITEMS; item++) {
      if (item * pitch >= end && !PERSISTS) {
        break;
      }
      if (item * pitch >= end) {
        continue; /* with an exit from each item, ptxas spills the parameter gradients */
      }
      typename Op::Inputs elements[V];
      typename Op::Parameters parameters[V];
      typename Op::Outputs outputs[V];
      read(source, row, stage, item, end - item * pitch, elements, parameters);
#pragma unroll
      for (int e = 0; e < V; e++) {
        outputs[e] = Op::apply(k, elements[e], parameters[e], coefficient,
                               dparams[item % HELD_ITEMS][e], true);
      }
      pipeline.store(
          outputs, end - item * pitch,
          [&] { return offset + item * choice.lanes * vector_jump<Op>(work); },
          [&] { return locate(row, item); });
    }
  }

  /* Adds up the reducers' parameter gradients through the pipeline, which nothing needs any more. A
   * thread's piece i of a parameter gradient lies i planes on from its first. */
  TT_DEVICE void post_dparams() const {
    constexpr int PIECES = V / PIECE;
    const int threads = static_cast<int>(blockDim.x), planes = choice.items * PIECES;
#pragma unroll
    for (int which = 0; which < DPARAMS; which++) {
      if (plan.dparam_parts[which] == 0) {
        continue;
      }
      __syncthreads();
#pragma unroll
      for (int plane = 0; plane < HELD_ITEMS * PIECES; plane++) {
        real values[PIECE];
#pragma unroll
        for (int e = 0; e < PIECE; e++) {
          values[e] = dparams[plane / PIECES][plane % PIECES * PIECE + e][which];
        }
        if (plane < planes) {
          shared_at<Vector>(0)[plane * threads + threadIdx.x] = Pieces::pack(values);
        }
      }
      __syncthreads();
#pragma unroll 1
      for (int plane = reducer.index; plane < planes; plane += choice.tile) {
        const int vector = plane / PIECES * choice.lanes + reducer.lane;
        post_piece(which, shared_at<Vector>(0) + plane * threads + reducer.lane,
                   vector * V + plane % PIECES * PIECE);
      }
    }
  }

  TT_DEVICE void post_piece(int which, const Vector *first, int column) const {
    real sums[PIECE] = {};
#pragma unroll 4
    for (int row = 0; row < choice.tile; row++) {
      real values[PIECE];
      Pieces::unpack(first[row * choice.lanes], values);
#pragma unroll
      for (int e = 0; e < PIECE; e++) {
        sums[e] += values[e];
      }
    }
    const int64_t channel = first_column() + column;
    if (plan.dparam_parts[which] > 1 && job.channels % PIECE == 0) {
      real *to = work.partial_dparams<real>(which) + band * job.channels + channel;
      store_whole(to, Pieces::pack(sums), column < columns);
      return;
    }
#pragma unroll 1
    for (int e = 0; e < min(PIECE, columns - column); e++) {
      work.store_dparam(which, sample(), band, job.channels, channel + e, sums[0]);
#pragma unroll
      for (int next = 1; next < PIECE; next++) {
        sums[next - 1] = sums[next];
      }
    }
  }
};

/* A forward pass on the fast path needs few registers, and more warps hide its one long chain of
 * waits. */
template <class Op> constexpr int row_blocks() {
  return tt_gpu_resident_threads(Op::form(), TT_ROW_NORM) / TT_ROW_THREADS +
         (Op::IS_FAST && Op::DPARAMS == 0);
}

template <class Op, bool LONG = false>
__global__ void __launch_bounds__(TT_ROW_THREADS, row_blocks<Op>())
    row_norm_kernel(const __grid_constant__ Work work,
                    const __grid_constant__ typename Op::Constants k) {
  prefetch_operands_to_l2(work);
  RowNorm<Op, LONG>(work, k).run();
}

} // namespace tt
