/* Ragged lines, an element at a time. A thread keeps the same few columns from line to line, so
 * their offsets, parameters and totals stay in its registers, beside the next line's elements. */
#pragma once

#include "cuda/arch/held.cuh"
#include "cuda/kernels/prefetch.cuh"
#include "cuda/reduce/reducer.cuh"

namespace tt {

template <class Op, int COLUMNS> class DirectLines {
  using T = typename Op::type;
  using real = typename Op::real;
  static constexpr int TOTALS = tt_min(Op::TOTALS, TT_LINE_TOTALS);
  /* Where a lean Op might prepare, its further operands would serve only that. */
  static constexpr bool IS_BARE = Op::IS_LEAN && Op::PREPARES;
  static constexpr int INPUTS = IS_BARE ? 1 : Op::INPUTS, OUTPUTS = IS_BARE ? 1 : Op::OUTPUTS;
  static constexpr int PARAMETERS = TT_OFFSET; /* a line has none */
  static constexpr int SAVED = Op::PIVOTED ? 0 : Op::SAVED;
  using Index = std::conditional_t<Op::IS_LEAN, int, int64_t>;

  struct Line {
    Held<T> input[INPUTS][COLUMNS];
    Held<real> saved[TT_MAX_SAVED];
  };

  const Work &work;
  const tt_job &job;
  const tt_gpu_plan &plan;
  const typename Op::Constants &k;
  const Index lines = static_cast<Index>(job.outer);
  Team<Op, true> team;
  int columns;         /* that this thread has */
  int column[COLUMNS]; /* the rest repeat the line's last, so that no load needs a test */
  typename Op::Parameters parameter[COLUMNS] = {};
  typename Op::Totals totals[COLUMNS] = {};

public:
  TT_DEVICE DirectLines(const Work &work, const typename Op::Constants &k)
      : work(work), job(work.job), plan(work.plan), k(k) {
    int index = static_cast<int>(threadIdx.x);
    const int lanes = plan.lanes.value, lane = divide(index, plan.lanes);
    team = {lanes, 1, index, lane, 0, shared_at<real>(plan.states_at), nullptr};
    columns = quotient(plan.direct.elements - lane + lanes - 1, plan.lanes);
#pragma unroll
    for (int e = 0; e < COLUMNS; e++) {
      column[e] = min(lane + e * lanes, plan.direct.elements - 1);
    }
  }

  TT_DEVICE void run() {
    const Index jump = static_cast<Index>(gridDim.x) * plan.choice.tile;
    Index line = static_cast<Index>(blockIdx.x) * plan.choice.tile + team.index;
    Line next = {};
    follow_previous_launch();
    load(line, next);
    load_parameters();
#pragma unroll 1
    for (int round = 0; line - team.index < lines; round++, line += jump) {
      Line own = next;
      load(line + jump, next);
      visit(line, round, own);
    }
#pragma unroll
    for (int i = 0; i < TOTALS; i++) {
      if (plan.total_parts[i] > 0) {
        post_total(i);
      }
    }
  }

private:
  TT_DEVICE T *origin(const tt_stream &stream, Index line) const {
    T *origin = static_cast<T *>(stream.data) +
                (Op::IS_LEAN ? wide_product_plus(line, plan.direct.pitch, 0)
                             : offset_along(work, stream, 0, job.outer_rank, line));
    make_opaque(origin); /* or each address would be found from the stream's start */
    return origin;
  }

  /* What is absent stays 0. */
  TT_DEVICE void load(Index line, Line &into) const {
    const bool exists = line < lines;
#pragma unroll
    for (int i = 0; i < INPUTS; i++) {
      const T *from = origin(job.input[i], line);
#pragma unroll
      for (int e = 0; e < COLUMNS; e++) {
        into.input[i][e].load(from + column[e], exists && (i == 0 || work.fetches[i]));
      }
    }
#pragma unroll
    for (int i = 0; i < SAVED; i++) {
      const tt_vector &saved = job.saved[i];
      into.saved[i].load(static_cast<real *>(saved.data) + line * saved.outer_stride,
                         exists && saved.data);
    }
  }

  /* A lean Op's are dense, and all Stored alike. */
  template <class Stored> TT_DEVICE void load_tidy_parameters() {
    Held<Stored> held[PARAMETERS][COLUMNS];
#pragma unroll
    for (int i = 0; i < PARAMETERS; i++) {
      const auto *from = static_cast<const Stored *>(job.parameter[i].data);
#pragma unroll
      for (int e = 0; e < COLUMNS; e++) {
        held[i][e] = Held<Stored>::of(i == TT_WEIGHT);
        held[i][e].load(from + column[e], from && reads_parameter(i));
      }
    }
#pragma unroll
    for (int i = 0; i < PARAMETERS * COLUMNS; i++) {
      parameter[i % COLUMNS][i / COLUMNS] = held[i / COLUMNS][i % COLUMNS].value();
    }
  }

  static constexpr TT_DEVICE bool reads_parameter(int which) {
    return which != TT_BIAS || Op::PIVOTED || Op::form().rule != TT_STRAIGHT;
  }

  TT_DEVICE void load_parameters() {
    if constexpr (Op::IS_LEAN) {
      sizeof(T) < sizeof(real) && plan.has_wide_parameters ? load_tidy_parameters<real>()
                                                           : load_tidy_parameters<T>();
    } else {
#pragma unroll
      for (int i = 0; i < PARAMETERS; i++) {
        Bits bits[COLUMNS];
#pragma unroll
        for (int e = 0; e < COLUMNS; e++) {
          bits[e] = load_bits(job.parameter[i], 0, column[e]);
        }
#pragma unroll
        for (int e = 0; e < COLUMNS; e++) {
          parameter[e][i] = value_of<real>(job.parameter[i], bits[e]);
        }
      }
    }
  }

  TT_DEVICE void visit(Index line, int round, const Line &own) {
    const int count = line < lines ? columns : 0;
    typename Op::Inputs input[COLUMNS] = {};
    typename Op::Coefficients coefficient{};
#pragma unroll
    for (int e = 0; e < COLUMNS; e++) {
#pragma unroll
      for (int i = 0; i < INPUTS; i++) {
        input[e][i] = own.input[i][e].value();
      }
      if (Op::PREPARES && prepares<Op>(work)) {
        Op::Math::formula_prepare(Op::form(), input[e], parameter[e]);
      }
    }
#pragma unroll
    for (int i = 0; i < SAVED; i++) {
      coefficient[i] = own.saved[i].value();
    }
    if (Op::PIVOTED) {
      coefficient[0] = pivot_of<COLUMNS / 2>([&](int e) { return input[e][0]; }, columns);
    }
    typename Op::Run run = Op::start();
#pragma unroll
    for (int e = 0; e < COLUMNS; e++) {
      Op::template gather<true>(k, input[e], parameter[e], coefficient, run, e < columns);
    }
    typename Op::State state = Op::close(columns, coefficient, run);
    team.merge(state, round);
    const typename Op::Results results = Op::solve(k, state, coefficient);
    Held<T> outputs[TT_MAX_OUTPUTS][COLUMNS];
#pragma unroll
    for (int e = 0; e < COLUMNS; e++) {
      const auto output =
          Op::apply(k, input[e], parameter[e], coefficient, totals[e], line < lines);
#pragma unroll
      for (int i = 0; i < OUTPUTS; i++) {
        outputs[i][e] = Held<T>::of(output[i]);
      }
    }
#pragma unroll
    for (int i = 0; i < OUTPUTS; i++) {
      if (work.stores[i]) {
        Op::IS_LEAN &&plan.direct.joins_lines ? store_joined(job.output[i], line, outputs[i])
                                              : store(job.output[i], line, count, outputs[i]);
      }
    }
    Op::publish(work, results, line < lines ? team.lane : NO_RANK, team.lanes, line, 0);
  }

  TT_DEVICE void store(const tt_stream &stream, Index line, int count,
                       const Held<T> (&values)[COLUMNS]) const {
    T *to = origin(stream, line);
#pragma unroll
    for (int e = 0; e < COLUMNS; e++) {
      values[e].store(to + column[e], e < count);
    }
  }

  /* A warp's lines adjoin, so it lays them end to end in shared memory and stores whole sectors. */
  TT_DEVICE void store_joined(const tt_stream &stream, Index line,
                              const Held<T> (&values)[COLUMNS]) const {
    const int width = plan.direct.elements, place = threadIdx.x % TT_WARP;
    const int before = place >> plan.lanes.shift, in_warp = TT_WARP >> plan.lanes.shift;
    Held<T> *joined = shared_at<Held<T>>(plan.exchange_at) + (threadIdx.x - place) * COLUMNS;
    const unsigned own_at = shared_address(joined + before * width);
    __syncwarp();
#pragma unroll
    for (int e = 0; e < COLUMNS; e++) {
      values[e].store_shared(own_at + column[e] * sizeof(Held<T>), e < columns);
    }
    __syncwarp();
    const int left = max(min(in_warp, static_cast<int>(lines - line + before)), 0) * width - place;
    T *to = origin(stream, line - before) + place;
#pragma unroll
    for (int e = 0; e < COLUMNS; e++) {
      Held<T>(joined[place + e * TT_WARP]).store(to + e * TT_WARP, e * TT_WARP < left);
    }
  }

  /* Adds up the teams of each warp, and then the rows that these leave in shared memory. */
  TT_DEVICE void post_total(int which) const {
    const int width = plan.direct.elements, row_threads = max(team.lanes, TT_WARP);
    const int row = team.lanes < TT_WARP ? threadIdx.x / TT_WARP : team.index;
    real *rows = shared_at<real>(plan.totals_at) + which * blockDim.x * COLUMNS;
    real sums[COLUMNS];
#pragma unroll
    for (int e = 0; e < COLUMNS; e++) {
      sums[e] = totals[e][which];
    }
#pragma unroll 1
    for (int distance = team.lanes; distance < TT_WARP; distance *= 2) {
#pragma unroll
      for (real &sum : sums) {
        sum += __shfl_xor_sync(~0U, sum, distance);
      }
    }
#pragma unroll
    for (int e = 0; e < COLUMNS; e++) {
      if (e < columns && threadIdx.x - row * row_threads == team.lane) {
        rows[row * width + column[e]] = sums[e];
      }
    }
    __syncthreads();
#pragma unroll 1
    for (int cell = threadIdx.x; cell < width; cell += blockDim.x) {
      real sum = rows[cell];
#pragma unroll 4
      for (int at = cell + width, first = row_threads; first < blockDim.x; first += row_threads) {
        sum += rows[at];
        at += width;
      }
      work.store_total(which, 0, blockIdx.x, width, cell, sum);
    }
  }
};

template <class Op, int COLUMNS>
__global__ void __launch_bounds__(TT_LINE_THREADS, tt_gpu_direct_line_blocks(Op::form(), COLUMNS))
    direct_line_kernel(const __grid_constant__ Work work,
                       const __grid_constant__ typename Op::Constants k) {
  take_head_start(work);
  DirectLines<Op, COLUMNS>(work, k).run();
}

} // namespace tt
