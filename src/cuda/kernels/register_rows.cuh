/* Ragged rows, an element at a time. A thread keeps the same few columns from row to row, so
 * their offsets, parameters and parameter gradients stay in its registers, beside the next row's
 * elements. */
#pragma once

#include "cuda/arch/held.cuh"
#include "cuda/kernels/prefetch.cuh"
#include "cuda/reduce/reducer.cuh"

namespace tt {

template <class Op, int COLUMNS> class RegisterRows {
  using T = typename Op::type;
  using real = typename Op::real;
  static constexpr int DPARAMS = Op::ROW_DPARAMS;
  static constexpr int INPUTS = Op::INPUTS, OUTPUTS = Op::OUTPUTS, PARAMETERS = Op::PARAMETERS;
  static constexpr int SAVED = Op::SHIFTED ? 0 : Op::SAVED;
  using Index = std::conditional_t<Op::IS_ALIGNED, int, int64_t>;

  struct Row {
    Held<T> input[INPUTS][COLUMNS];
    Held<real> saved[TT_MAX_SAVED];
  };

  const Work &work;
  const tt_job &job;
  const tt_gpu_plan &plan;
  const typename Op::Constants &k;
  const Index rows = static_cast<Index>(job.outer);
  Reducer<Op, true> reducer;
  int columns;         /* that this thread has */
  int column[COLUMNS]; /* the rest repeat the row's last, so that no load needs a test */
  typename Op::Parameters parameter[COLUMNS] = {};
  typename Op::Dparams dparams[COLUMNS] = {};

public:
  TT_DEVICE RegisterRows(const Work &work, const typename Op::Constants &k)
      : work(work), job(work.job), plan(work.plan), k(k) {
    int index = static_cast<int>(threadIdx.x);
    const int lanes = plan.lanes.value, lane = divide(index, plan.lanes);
    reducer = {lanes, 1, index, lane, 0, shared_at<real>(plan.states_at), nullptr};
    columns = quotient(plan.registers.elements - lane + lanes - 1, plan.lanes);
#pragma unroll
    for (int e = 0; e < COLUMNS; e++) {
      column[e] = min(lane + e * lanes, plan.registers.elements - 1);
    }
  }

  TT_DEVICE void run() {
    const Index jump = static_cast<Index>(gridDim.x) * plan.choice.tile;
    Index row = static_cast<Index>(blockIdx.x) * plan.choice.tile + reducer.index;
    Row next = {};
    pdl_wait_and_release();
    load(row, next);
    load_parameters();
#pragma unroll 1
    for (int round = 0; row - reducer.index < rows; round++, row += jump) {
      Row own = next;
      load(row + jump, next);
      visit(row, round, own);
    }
#pragma unroll
    for (int i = 0; i < DPARAMS; i++) {
      if (plan.dparam_parts[i] > 0) {
        post_dparam(i);
      }
    }
  }

private:
  TT_DEVICE T *origin(const tt_operand &operand, Index row) const {
    T *origin = static_cast<T *>(operand.data) +
                (Op::IS_ALIGNED ? wide_product_plus(row, plan.registers.pitch, 0)
                                : offset_along(work, operand, 0, job.outer_rank, row));
    make_opaque(origin); /* or each address would be found from the operand's start */
    return origin;
  }

  /* What is absent stays 0. */
  TT_DEVICE void load(Index row, Row &into) const {
    const bool exists = row < rows;
#pragma unroll
    for (int i = 0; i < INPUTS; i++) {
      if (!(Op::PRESENT & TT_INPUT(i))) {
        continue;
      }
      const T *from = origin(job.input[i], row);
#pragma unroll
      for (int e = 0; e < COLUMNS; e++) {
        into.input[i][e].load(from + column[e], exists && (i == 0 || work.fetches[i]));
      }
    }
#pragma unroll
    for (int i = 0; i < SAVED; i++) {
      const tt_array &saved = job.saved[i];
      into.saved[i].load(static_cast<real *>(saved.data) + row * saved.outer_stride,
                         exists && saved.data);
    }
  }

  /* An aligned Op's are dense, and all Stored alike. */
  template <class Stored> TT_DEVICE void load_aligned_parameters() {
    Held<Stored> held[PARAMETERS][COLUMNS];
#pragma unroll
    for (int i = 0; i < PARAMETERS; i++) {
      const auto *from = static_cast<const Stored *>(job.parameter[i].data);
#pragma unroll
      for (int e = 0; e < COLUMNS; e++) {
        held[i][e] = Held<Stored>::of(Op::absent_value(i));
        if (Op::MAIN & TT_PARAMETER(i)) {
          held[i][e].load(from + column[e], from != nullptr);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < PARAMETERS * COLUMNS; i++) {
      parameter[i % COLUMNS][i / COLUMNS] = held[i / COLUMNS][i % COLUMNS].value();
    }
  }

  TT_DEVICE void load_parameters() {
    if constexpr (Op::IS_ALIGNED) {
      sizeof(T) < sizeof(real) && plan.has_wide_parameters ? load_aligned_parameters<real>()
                                                           : load_aligned_parameters<T>();
    } else {
#pragma unroll
      for (int i = 0; i < PARAMETERS; i++) {
        if (!(Op::MAIN & TT_PARAMETER(i))) {
          continue;
        }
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

  TT_DEVICE void visit(Index row, int round, const Row &own) {
    const int count = row < rows ? columns : 0;
    typename Op::Inputs input[COLUMNS] = {};
    typename Op::Coefficients coefficient{};
#pragma unroll
    for (int e = 0; e < COLUMNS; e++) {
#pragma unroll
      for (int i = 0; i < INPUTS; i++) {
        input[e][i] = own.input[i][e].value();
      }
      if (prepares<Op>(work)) {
        Op::Math::formula_prepare(Op::form(), input[e], parameter[e]);
      }
    }
#pragma unroll
    for (int i = 0; i < SAVED; i++) {
      coefficient[i] = own.saved[i].value();
    }
    if (Op::SHIFTED) {
      coefficient[0] = shift_of<COLUMNS / 2>([&](int e) { return input[e][0]; }, columns);
    }
    typename Op::Run run = Op::start();
#pragma unroll
    for (int e = 0; e < COLUMNS; e++) {
      Op::template reduce<true>(k, input[e], parameter[e], coefficient, run, e < columns);
    }
    typename Op::State state = Op::close(columns, coefficient, run);
    reducer.merge(state, round);
    const typename Op::Results results = Op::finalize(k, state, coefficient);
    Held<T> outputs[TT_MAX_OUTPUTS][COLUMNS];
#pragma unroll
    for (int e = 0; e < COLUMNS; e++) {
      const auto output = Op::apply(k, input[e], parameter[e], coefficient, dparams[e], row < rows);
#pragma unroll
      for (int i = 0; i < OUTPUTS; i++) {
        outputs[i][e] = Held<T>::of(output[i]);
      }
    }
#pragma unroll
    for (int i = 0; i < OUTPUTS; i++) {
      if ((Op::PRESENT & TT_OUTPUT(i)) && work.stores[i]) {
        Op::IS_ALIGNED &&plan.registers.joins_rows ? store_joined(job.output[i], row, outputs[i])
                                                   : store(job.output[i], row, count, outputs[i]);
      }
    }
    Op::publish(work, results, row < rows ? reducer.lane : NO_RANK, reducer.lanes, row, 0);
  }

  TT_DEVICE void store(const tt_operand &operand, Index row, int count,
                       const Held<T> (&values)[COLUMNS]) const {
    T *to = origin(operand, row);
#pragma unroll
    for (int e = 0; e < COLUMNS; e++) {
      values[e].store(to + column[e], e < count);
    }
  }

  /* A warp's rows adjoin, so it lays them end to end in shared memory and stores whole sectors. */
  TT_DEVICE void store_joined(const tt_operand &operand, Index row,
                              const Held<T> (&values)[COLUMNS]) const {
    const int width = plan.registers.elements, place = threadIdx.x % TT_WARP;
    const int before = place >> plan.lanes.shift, in_warp = TT_WARP >> plan.lanes.shift;
    Held<T> *joined = shared_at<Held<T>>(plan.exchange_at) + (threadIdx.x - place) * COLUMNS;
    const unsigned own_at = shared_address(joined + before * width);
    __syncwarp();
#pragma unroll
    for (int e = 0; e < COLUMNS; e++) {
      values[e].store_shared(own_at + column[e] * sizeof(Held<T>), e < columns);
    }
    __syncwarp();
    const int left = max(min(in_warp, static_cast<int>(rows - row + before)), 0) * width - place;
    T *to = origin(operand, row - before) + place;
#pragma unroll
    for (int e = 0; e < COLUMNS; e++) {
      Held<T>(joined[place + e * TT_WARP]).store(to + e * TT_WARP, e * TT_WARP < left);
    }
  }

  /* Adds up the reducers of each warp, and then the strips that these leave in shared memory. */
  TT_DEVICE void post_dparam(int which) const {
    const int width = plan.registers.elements, strip_threads = max(reducer.lanes, TT_WARP);
    const int strip = reducer.lanes < TT_WARP ? threadIdx.x / TT_WARP : reducer.index;
    real *strips = shared_at<real>(plan.dparams_at) + which * blockDim.x * COLUMNS;
    real sums[COLUMNS];
#pragma unroll
    for (int e = 0; e < COLUMNS; e++) {
      sums[e] = dparams[e][which];
    }
#pragma unroll 1
    for (int distance = reducer.lanes; distance < TT_WARP; distance *= 2) {
#pragma unroll
      for (real &sum : sums) {
        sum += __shfl_xor_sync(~0U, sum, distance);
      }
    }
#pragma unroll
    for (int e = 0; e < COLUMNS; e++) {
      if (e < columns && threadIdx.x - strip * strip_threads == reducer.lane) {
        strips[strip * width + column[e]] = sums[e];
      }
    }
    __syncthreads();
#pragma unroll 1
    for (int channel = threadIdx.x; channel < width; channel += blockDim.x) {
      real sum = strips[channel];
#pragma unroll 4
      for (int at = channel + width, first = strip_threads; first < blockDim.x;
           first += strip_threads) {
        sum += strips[at];
        at += width;
      }
      work.store_dparam(which, 0, blockIdx.x, width, channel, sum);
    }
  }
};

template <class Op, int COLUMNS>
__global__ void __launch_bounds__(TT_ROW_THREADS, tt_gpu_register_row_blocks(Op::form(), COLUMNS))
    register_row_kernel(const __grid_constant__ Work work,
                        const __grid_constant__ typename Op::Constants k) {
  prefetch_operands_to_l2(work);
  RegisterRows<Op, COLUMNS>(work, k).run();
}

} // namespace tt
