/* The traversal of lines. A block holds one part of the columns of a few lines. With totals it is
 * persistent: it keeps those in registers, and its teams work through the lines with the next one
 * in flight. Without, it ends after one round, and the hardware balances the load. */
#pragma once

#include "cuda/kernels/pipeline.cuh"
#include "cuda/kernels/prefetch.cuh"
#include "cuda/kernels/row_parameters.cuh"
#include "cuda/reduce/reducer.cuh"

namespace tt {

/* A LONG one trades the next line in flight for twice the columns. */
template <class Op, bool LONG> class Lines {
  using real = typename Op::real;
  using Pieces = WideStorage<real>;
  static constexpr int V = Op::V, PIECE = TT_CHUNK_BYTES / sizeof(real);
  static constexpr int TOTALS = tt_min(Op::TOTALS, TT_LINE_TOTALS);
  static constexpr bool PERSISTS = TOTALS > 0;
  static constexpr int STAGES = LONG ? 1 : tt_gpu_line_stages(Op::form());
  static constexpr int ITEMS = tt_gpu_max_items(Op::form()) * (LONG ? 2 : 1);
  /* Totals are indexed by item, so only then is the loop over items unrolled. */
  static constexpr int HELD_ITEMS = PERSISTS ? ITEMS : 1;

  const Work &work;
  const tt_job &job;
  const tt_gpu_plan &plan;
  const tt_gpu_choice &choice;
  const typename Op::Constants &k;
  const Phase phase = Op::IS_LEAN ? WHOLE : work.phase;
  const Ring<Op> ring;
  Team<Op, !PERSISTS> team;
  int band;
  int columns; /* in this block's part */
  typename Op::Totals totals[HELD_ITEMS][V] = {};

public:
  TT_DEVICE Lines(const Work &work, const typename Op::Constants &k)
      : work(work), job(work.job), plan(work.plan), choice(work.plan.choice), k(k), ring{work} {
    /* The apply launch starts with the lines that the gather launch left in L2. */
    band = static_cast<int>(phase == APPLY ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    team.block = divide(band, plan.team);
    team.index = static_cast<int>(threadIdx.x);
    team.lane = divide(team.index, plan.lanes);
    team.lanes = choice.lanes;
    team.blocks = plan.cluster;
    team.mailboxes = shared_at<real>(plan.states_at);
    team.doorbells = shared_at<uint64_t>(plan.exchange_at);
    columns = static_cast<int>(tt_min(job.cells - first_column(), chunks() * V));
  }

  TT_DEVICE void run() {
    if (phase != APPLY) {
      follow_previous_launch();
    }
#pragma unroll 1
    for (int stage = 0; stage < STAGES; stage++) {
      fetch(line_of(stage), stage);
    }
    team.assemble();
    if constexpr (PERSISTS) {
      TabledParameters<Op>{work}.load(first_column(), columns, chunks());
    }
    if (phase == APPLY) {
      follow_previous_launch(); /* the inputs were ready before the gather launch began */
    }
    typename Op::Coefficients next = load_saved(line_of(0));
#pragma unroll 1
    for (int round = 0, stage = 0; round < plan.steps; round++) {
      const int64_t line = line_of(round);
      typename Op::Coefficients coefficient = phase == APPLY ? load_solved(line) : next;
      next = load_saved(line_of(round + 1));
      await_fetches<STAGES - 1>();
      if (phase != APPLY) {
        gather(line, round, stage, coefficient);
      }
      if (plan.applies && phase != GATHER) {
        apply(line, stage, coefficient);
      }
      if constexpr (!PERSISTS) {
        return;
      }
      fetch(line_of(round + STAGES), stage);
      stage = stage + 1 == STAGES ? 0 : stage + 1;
    }
    if (phase != GATHER) {
      post_totals();
    }
  }

private:
  TT_DEVICE int chunks() const { return choice.lanes * choice.items; }
  TT_DEVICE int64_t first_chunk() const {
    return wide_product_plus(team.block, chunks(), team.lane);
  }
  TT_DEVICE int64_t first_column() const { return static_cast<int64_t>(team.block) * chunks() * V; }

  TT_DEVICE int64_t line_of(int round) const {
    const int64_t turn = !PERSISTS ? 0 : phase == APPLY ? plan.steps - 1 - round : round;
    return (turn * choice.bands + band) * choice.tile + team.index;
  }

  TT_DEVICE bool exists(int64_t line) const {
    return static_cast<uint64_t>(line) < static_cast<uint64_t>(job.outer);
  }

  /* The elements from this thread's first to the end of the part. */
  TT_DEVICE int reach(int64_t line) const { return exists(line) ? columns - team.lane * V : 0; }

  TT_DEVICE int64_t even_offset(int64_t line) const {
    return line * plan.outer_jump + first_chunk() * chunk_jump<Op>(work);
  }

  TT_DEVICE Spot locate(int64_t line, int item) const {
    const int ahead = item * choice.lanes * V;
    return {line, 0, 0, first_column() + team.lane * V + ahead, reach(line) - ahead};
  }

  TT_DEVICE void fetch(int64_t line, int stage) const {
    const int pitch = choice.lanes * V;
    if (is_tidy<Op>(work)) {
      int64_t offset = even_offset(line);
#pragma unroll 1
      for (int slot = stage * choice.items, left = reach(line); left > 0; slot++, left -= pitch) {
        ring.fetch_tidy(slot, offset);
        offset += choice.lanes;
      }
    } else if (ring.is_even()) {
      int64_t offset = even_offset(line);
#pragma unroll 1
      for (int slot = stage * choice.items, left = reach(line); left > 0; slot++, left -= pitch) {
        ring.fetch_even(slot, offset, left);
        offset += pitch;
      }
    } else if (exists(line)) {
      ring.fetch_anywhere(stage * choice.items, locate(line, 0), pitch);
    }
    commit_fetches();
  }

  TT_DEVICE typename Op::Coefficients load_saved(int64_t line) const {
    typename Op::Coefficients coefficient{};
#pragma unroll
    for (int i = 0; i < Op::SAVED && !Op::PIVOTED; i++) {
      const tt_vector &saved = job.saved[i];
      if (saved.data && exists(line)) {
        coefficient[i] = static_cast<const real *>(saved.data)[line * saved.outer_stride];
      }
    }
    return coefficient;
  }

  TT_DEVICE typename Op::Coefficients load_solved(int64_t line) const {
    typename Op::Coefficients coefficient{};
#pragma unroll
    for (int i = 0; i < Op::COEFFICIENTS; i++) {
      coefficient[i] = exists(line) ? work.coefficients<real>()[line * Op::COEFFICIENTS + i] : 0;
    }
    return coefficient;
  }

  template <class Source>
  TT_DEVICE void read(const Source &source, int64_t line, int stage, int item, int count,
                      typename Op::Inputs (&elements)[V],
                      typename Op::Parameters (&parameters)[V]) const {
    const LineChunk chunk = {item, team.lane, first_chunk() + item * choice.lanes, count};
#pragma unroll
    for (int i = 0; i < Op::PARAMETERS; i++) {
      real values[V] = {};
      source.read(i, chunk, values);
#pragma unroll
      for (int e = 0; e < V; e++) {
        parameters[e][i] = values[e];
      }
    }
    ring.read(stage * choice.items + item, even_offset(line), elements,
              [&](int e) { return parameters[e]; });
  }

  /* Leaves the line's coefficients, or in a gather launch its warps' states in the scratch. */
  TT_DEVICE void gather(int64_t line, int round, int stage,
                        typename Op::Coefficients &coefficient) const {
    typename Op::Run run = Op::start();
    int count = 0;
#pragma unroll 1
    for (int item = 0, left = reach(line); left > 0; item++, left -= choice.lanes * V) {
      const int filled = Op::IS_LEAN ? V : min(left, V);
      typename Op::Inputs elements[V];
      typename Op::Parameters parameters[V];
      if constexpr (PERSISTS) {
        read(TabledParameters<Op>{work}, line, stage, item, left, elements, parameters);
      } else {
        read(NoParameters{}, line, stage, item, left, elements, parameters);
      }
      if (Op::PIVOTED && item == 0) {
        coefficient[0] = ring.pivot_of(elements, filled);
      }
#pragma unroll
      for (int e = 0; e < V; e++) {
        Op::template gather<true>(k, elements[e], parameters[e], coefficient, run, e < filled);
      }
      count += filled;
    }
    typename Op::State state = Op::close(count, coefficient, run);
    if (phase == WHOLE) {
      team.merge(state, round);
      Op::solve(work, k, state, coefficient, exists(line) && team.lane + team.block == 0, line, 0);
      return;
    }
    merge_lanes<Op>(state, TT_WARP);
    if (exists(line) && team.lane % TT_WARP == 0) {
      const int64_t entry = line * plan.states + team.own_entry();
      write_state<Op>(work.partial_states<real>() + entry * Op::STATE, 1, state);
    }
  }

  TT_DEVICE void apply(int64_t line, int stage, const typename Op::Coefficients &coefficient) {
    const auto with = [&](const auto &source) { apply(source, line, stage, coefficient); };
    if constexpr (PERSISTS) {
      with(TabledParameters<Op>{work});
    } else if constexpr (Op::IS_LEAN) {
      with_tidy_parameters<Op>(work, with);
    } else {
      with(LooseParameters<Op>{work});
    }
  }

  template <class Source>
  TT_DEVICE void apply(const Source &source, int64_t line, int stage,
                       const typename Op::Coefficients &coefficient) {
    const int pitch = choice.lanes * V, end = reach(line);
    const int64_t offset = even_offset(line);
#pragma unroll HELD_ITEMS
    for (int item = 0; item < ITEMS; item++) {
      if (item * pitch >= end && !PERSISTS) {
        break;
      }
      if (item * pitch >= end) {
        continue; /* with an exit from each item, ptxas spills the totals */
      }
      typename Op::Inputs elements[V];
      typename Op::Parameters parameters[V];
      typename Op::Outputs outputs[V];
      read(source, line, stage, item, end - item * pitch, elements, parameters);
#pragma unroll
      for (int e = 0; e < V; e++) {
        outputs[e] = Op::apply(k, elements[e], parameters[e], coefficient,
                               totals[item % HELD_ITEMS][e], true);
      }
      ring.store(
          outputs, end - item * pitch,
          [&] { return offset + item * choice.lanes * chunk_jump<Op>(work); },
          [&] { return locate(line, item); });
    }
  }

  /* Adds up the teams' totals through the ring, which nothing needs any more. A thread's piece i
   * of a total lies i planes on from its first. */
  TT_DEVICE void post_totals() const {
    constexpr int PIECES = V / PIECE;
    const int threads = static_cast<int>(blockDim.x), planes = choice.items * PIECES;
#pragma unroll
    for (int which = 0; which < TOTALS; which++) {
      if (plan.total_parts[which] == 0) {
        continue;
      }
      __syncthreads();
#pragma unroll
      for (int plane = 0; plane < HELD_ITEMS * PIECES; plane++) {
        real values[PIECE];
#pragma unroll
        for (int e = 0; e < PIECE; e++) {
          values[e] = totals[plane / PIECES][plane % PIECES * PIECE + e][which];
        }
        if (plane < planes) {
          shared_at<Chunk>(0)[plane * threads + threadIdx.x] = Pieces::pack(values);
        }
      }
      __syncthreads();
#pragma unroll 1
      for (int plane = team.index; plane < planes; plane += choice.tile) {
        const int chunk = plane / PIECES * choice.lanes + team.lane;
        post_piece(which, shared_at<Chunk>(0) + plane * threads + team.lane,
                   chunk * V + plane % PIECES * PIECE);
      }
    }
  }

  TT_DEVICE void post_piece(int which, const Chunk *first, int column) const {
    real sums[PIECE] = {};
#pragma unroll 4
    for (int line = 0; line < choice.tile; line++) {
      real values[PIECE];
      Pieces::unpack(first[line * choice.lanes], values);
#pragma unroll
      for (int e = 0; e < PIECE; e++) {
        sums[e] += values[e];
      }
    }
    const int64_t cell = first_column() + column;
    if (plan.total_parts[which] > 1 && job.cells % PIECE == 0) {
      real *to = work.partial_totals<real>(which) + band * job.cells + cell;
      store_whole(to, Pieces::pack(sums), column < columns);
      return;
    }
#pragma unroll 1
    for (int e = 0; e < min(PIECE, columns - column); e++) {
      work.store_total(which, 0, band, job.cells, cell + e, sums[0]);
#pragma unroll
      for (int next = 1; next < PIECE; next++) {
        sums[next - 1] = sums[next];
      }
    }
  }
};

/* A lean forward pass needs few registers, and more warps hide its one long chain of waits. */
template <class Op> constexpr int line_blocks() {
  return tt_gpu_resident_threads(Op::form(), TT_LINES) / TT_LINE_THREADS +
         (Op::IS_LEAN && Op::TOTALS == 0);
}

template <class Op, bool LONG = false>
__global__ void __launch_bounds__(TT_LINE_THREADS, line_blocks<Op>())
    line_kernel(const __grid_constant__ Work work,
                const __grid_constant__ typename Op::Constants k) {
  take_head_start(work);
  Lines<Op, LONG>(work, k).run();
}

} // namespace tt
