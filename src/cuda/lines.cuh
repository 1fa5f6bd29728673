/* The traversal of lines. A persistent block holds one part of the columns, with their parameters
 * in shared memory and their totals in registers, and its teams work through the lines with the
 * next one in flight. */
#pragma once

#include "cuda/ring.cuh"
#include "cuda/team.cuh"

namespace tt {

/* Where a column lies in a table of `chunks` chunks of V reals. A thread's V reals may be more than
 * 16 bytes; each 16 go in a plane of their own, so that a warp reads neighbouring addresses. */
template <class real, int V> TT_DEVICE int table_index(int column, int chunks) {
  constexpr unsigned PIECE = TT_CHUNK_BYTES / sizeof(real);
  const unsigned chunk = static_cast<unsigned>(column) / V,
                 within = static_cast<unsigned>(column) % V;
  return static_cast<int>((within / PIECE * chunks + chunk) * PIECE + within % PIECE);
}

template <class real, int V>
__device__ __noinline__ void load_table(int table_at, const tt_vector &vector, int64_t first,
                                        int columns, int chunks) {
  constexpr int BATCH = 8;
  const int threads = static_cast<int>(blockDim.x);
  const int64_t stride = vector.stride;
  with_type<real>(vector.dtype, vector.data, [&](auto *data) {
#pragma unroll 1
    for (int base = threadIdx.x; base < chunks * V; base += BATCH * threads) {
      std::remove_pointer_t<decltype(data)> values[BATCH];
#pragma unroll
      for (int i = 0; i < BATCH; i++) {
        values[i] = __ldca(data + (first + min(base + i * threads, columns - 1)) * stride);
      }
#pragma unroll
      for (int i = 0; i < BATCH; i++) {
        if (base + i * threads < chunks * V) {
          shared_at<real>(table_at)[table_index<real, V>(base + i * threads, chunks)] =
              static_cast<real>(values[i]);
        }
      }
    }
  });
}

template <class Op> class Lines {
  using real = typename Op::real;
  using Pieces = WideStorage<real>;
  static constexpr int V = Op::V, PIECE = TT_CHUNK_BYTES / sizeof(real);
  static constexpr int TOTALS = tt_min(Op::TOTALS, TT_LINE_TOTALS);
  /* Totals are indexed by item, so only then is the loop over items unrolled. */
  static constexpr int HELD_ITEMS = TOTALS > 0 ? tt_gpu_max_items(Op::form()) : 1;

  const Work &work;
  const tt_job &job;
  const tt_gpu_plan &plan;
  const tt_gpu_choice &choice;
  const typename Op::Constants &k;
  const Ring<Op> ring;
  Team<Op> team;
  unsigned band;
  int columns; /* in this block's part */
  typename Op::Totals totals[HELD_ITEMS][V] = {};

public:
  TT_DEVICE Lines(const Work &work, const typename Op::Constants &k)
      : work(work), job(work.job), plan(work.plan), choice(work.plan.choice), k(k), ring{work} {
    band = blockIdx.x / static_cast<unsigned>(choice.parts);
    team.lanes = choice.lanes;
    team.blocks = plan.cluster;
    team.index = static_cast<int>(threadIdx.x / choice.lanes);
    team.lane = static_cast<int>(threadIdx.x) - team.index * choice.lanes;
    team.block = static_cast<int>(blockIdx.x - band * static_cast<unsigned>(choice.parts));
    team.mailboxes = shared_at<real>(plan.states_at);
    team.doorbells = shared_at<uint64_t>(plan.exchange_at);
    columns = static_cast<int>(tt_min(job.cells - first_column(), chunks() * V));
  }

  TT_DEVICE void run() {
    team.assemble();
    if (work.phase != APPLY) {
      follow_previous_launch();
    }
#pragma unroll 1
    for (int stage = 0; stage < TT_LINE_STAGES; stage++) {
      fetch(line_of(stage), stage);
    }
    load_parameters();
    if (work.phase == APPLY) {
      follow_previous_launch(); /* the inputs were ready before the gather launch began */
    }
    typename Op::Coefficients next = load_saved(line_of(0));
#pragma unroll 1
    for (int round = 0, stage = 0; round < plan.steps; round++) {
      const int64_t line = line_of(round);
      typename Op::Coefficients coefficient = work.phase == APPLY ? load_solved(line) : next;
      next = load_saved(line_of(round + 1));
      await_fetches<TT_LINE_STAGES - 1>();
      if (work.phase != APPLY) {
        gather(line, round, stage, coefficient);
      }
      if (plan.applies && work.phase != GATHER) {
        apply(line, stage, coefficient);
      }
      fetch(line_of(round + TT_LINE_STAGES), stage);
      stage = stage + 1 == TT_LINE_STAGES ? 0 : stage + 1;
    }
    if (work.phase != GATHER) {
      post_totals();
    }
  }

private:
  TT_DEVICE int chunks() const { return choice.lanes * choice.items; }
  TT_DEVICE int64_t first_column() const { return static_cast<int64_t>(team.block) * chunks() * V; }

  /* The apply launch starts with the lines that the gather launch left in L2. */
  TT_DEVICE int64_t line_of(int round) const {
    const int64_t turn = work.phase == APPLY ? plan.steps - 1 - round : round;
    return (turn * choice.bands + band) * choice.tile + team.index;
  }

  TT_DEVICE bool exists(int64_t line) const {
    return static_cast<uint64_t>(line) < static_cast<uint64_t>(job.outer);
  }

  /* The elements from this thread's first to the end of the part. */
  TT_DEVICE int reach(int64_t line) const { return exists(line) ? columns - team.lane * V : 0; }

  TT_DEVICE int64_t tidy_offset(int64_t line) const {
    return line * plan.outer_jump + (team.block * static_cast<int64_t>(chunks()) + team.lane);
  }

  TT_DEVICE Spot locate(int64_t line, int item) const {
    const int ahead = item * choice.lanes * V;
    return {line, 0, 0, first_column() + team.lane * V + ahead, reach(line) - ahead};
  }

  TT_DEVICE void fetch(int64_t line, int stage) const {
    const int pitch = choice.lanes * V;
    if (is_tidy<Op>(work)) {
      int64_t offset = tidy_offset(line);
#pragma unroll 1
      for (int slot = stage * choice.items, left = reach(line); left > 0; slot++, left -= pitch) {
        ring.fetch_tidy(slot, offset);
        offset += choice.lanes;
      }
    } else if (exists(line)) {
      ring.fetch_anywhere(stage * choice.items, locate(line, 0), pitch);
    }
    commit_fetches();
  }

  TT_DEVICE void load_parameters() const {
#pragma unroll 1
    for (int i = 0; i < Op::PARAMETERS; i++) {
      if (plan.parameter_at[i] >= 0) {
        load_table<real, V>(plan.parameter_at[i], job.parameter[i], first_column(), columns,
                            chunks());
      } else if (threadIdx.x < PIECE) {
        shared_at<real>(plan.absent_at)[i * PIECE + threadIdx.x] =
            number_as<real>(job.parameter[i].absent);
      }
    }
    __syncthreads();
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

  TT_DEVICE void read(int stage, int item, typename Op::Inputs (&elements)[V],
                      typename Op::Parameters (&parameters)[V]) const {
#pragma unroll
    for (int i = 0; i < Op::PARAMETERS; i++) {
      /* An absent parameter is a table of one chunk that every column reads. */
      const bool is_present = plan.parameter_at[i] >= 0;
      const int pitch = is_present ? TT_CHUNK_BYTES : 0;
      const int table = is_present ? plan.parameter_at[i] : plan.absent_at + i * TT_CHUNK_BYTES;
      real values[V];
#pragma unroll
      for (int piece = 0; piece < V / PIECE; piece++) {
        const int at = (piece * choice.items + item) * choice.lanes + team.lane;
        Pieces::unpack(*shared_at<Chunk>(table + at * pitch), values + piece * PIECE);
      }
#pragma unroll
      for (int e = 0; e < V; e++) {
        parameters[e][i] = values[e];
      }
    }
    ring.read(stage * choice.items + item, elements, [&](int e) { return parameters[e]; });
  }

  /* Leaves the line's coefficients, or in a gather launch its warps' states in the scratch. */
  TT_DEVICE void gather(int64_t line, int round, int stage,
                        typename Op::Coefficients &coefficient) const {
    typename Op::Run run = Op::start();
    int count = 0;
#pragma unroll 1
    for (int item = 0, left = reach(line); left > 0; item++, left -= choice.lanes * V) {
      typename Op::Inputs elements[V];
      typename Op::Parameters parameters[V];
      read(stage, item, elements, parameters);
      if (Op::PIVOTED && item == 0) {
        coefficient[0] = ring.pivot_of(elements, left);
      }
#pragma unroll
      for (int e = 0; e < V; e++) {
        Op::template gather<true>(k, elements[e], parameters[e], coefficient, run, e < left);
      }
      count += min(left, V);
    }
    typename Op::State state = Op::close(count, coefficient, run);
    if (work.phase == WHOLE) {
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
    const int pitch = choice.lanes * V, end = reach(line);
    const int64_t offset = tidy_offset(line);
#pragma unroll HELD_ITEMS
    for (int item = 0; item < tt_gpu_max_items(Op::form()); item++) {
      if (item * pitch >= end) {
        break;
      }
      typename Op::Inputs elements[V];
      typename Op::Parameters parameters[V];
      typename Op::Outputs outputs[V];
      read(stage, item, elements, parameters);
#pragma unroll
      for (int e = 0; e < V; e++) {
        outputs[e] = Op::apply(k, elements[e], parameters[e], coefficient,
                               totals[item % HELD_ITEMS][e], true);
      }
      ring.store(
          outputs, [&] { return offset + item * choice.lanes; },
          [&] { return locate(line, item); });
    }
  }

  /* Adds up the teams' totals through the ring, which nothing needs any more. */
  TT_DEVICE void post_totals() const {
    using M = Sums<real, 1>;
    const int table_size = chunks() * V + PIECE;
#pragma unroll
    for (int which = 0; which < TOTALS; which++) {
      if (plan.total_parts[which] == 0) {
        continue;
      }
      __syncthreads();
#pragma unroll
      for (int at = 0; at < HELD_ITEMS * V; at += PIECE) {
        real values[PIECE];
#pragma unroll
        for (int e = 0; e < PIECE; e++) {
          values[e] = totals[at / V][at % V + e][which];
        }
        const int column = (at / V * choice.lanes + team.lane) * V + at % V;
        if (at / V < choice.items) {
          real *table = shared_at<real>(0) + team.index * table_size;
          *reinterpret_cast<Chunk *>(table + table_index<real, V>(column, chunks())) =
              Pieces::pack(values);
        }
      }
      __syncthreads();
      merge_units<M>(
          columns, choice.tile,
          [&](int column, int line) {
            return read_state<M>(
                shared_at<real>(0) + line * table_size + table_index<real, V>(column, chunks()), 1);
          },
          [&](int column, typename M::State sum) {
            work.store_total(which, 0, band, job.cells, first_column() + column, sum[0]);
          });
    }
  }
};

template <class Op>
__global__ void __launch_bounds__(TT_LINE_THREADS,
                                  tt_gpu_resident_threads(Op::form(), TT_LINES) / TT_LINE_THREADS)
    line_kernel(const __grid_constant__ Work work,
                const __grid_constant__ typename Op::Constants k) {
  Lines<Op>(work, k).run();
}

} // namespace tt
