/* One round of a scan for each launch, with the weights read anew: for sizes that no chip holds.
 */
#pragma once

#include "cuda/rnn/elements.cuh"
#include "cuda/rnn/exchange.cuh"

namespace tt {

template <class S> struct Stepwise {
  using real = typename S::real;
  const Member &member;
  const ScanWork &work = member.work;
  const tt_rnn_plan &plan = work.plan;
  const int tiles = plan.choice.tiles, split = threadIdx.x / TT_WARP;
  const Operands<S> operands = {member};
  const Elements<S> elements = {member};
  const Exchange<S> exchange = {member};
  const Lane<S> lane = {plan, 0, split};

  TT_DEVICE real *carry(int tile) const {
    return reinterpret_cast<real *>(work.scratch + plan.scratch_carries + elements.carry_offset() +
                                    (int64_t{blockIdx.x} * tiles + tile) *
                                        elements.tile_carry_bytes());
  }

  TT_DEVICE void start() const {
    for (int tile = 0; tile < tiles && member.has(HAS_ELEMENT); tile++) {
      exchange.template send_to_buffer<S::messages(0)>(elements.start(tile, carry(tile)).send, 0,
                                                       tile);
    }
  }

  template <int ROUND> TT_DEVICE void advance() const {
    constexpr int TILE_PASSES = TT_SLOTS / Lane<S>::PASS_SLOTS;
    constexpr int PASSES = tt_rnn_stepwise_tiles(S::CELL, S::DTYPE, S::IS_TF32) * TILE_PASSES;
    const int parity = S::ROUNDS == 1 ? work.step % 2 : ROUND;
    const bool has_units = member.first_unit() < tt_units_of(&work.scan, S::round(ROUND));
    const int slabs =
        !tt_projects(S::CELL) ? plan.slabs
        : has_units
            ? static_cast<int>(tt_rnn_slabs(S::DTYPE, tt_depth_of(&work.scan, S::round(ROUND))))
            : 0;
    const int passes = tiles * min(TILE_PASSES, plan.choice.slots);
    const char *buffer = member.buffer(parity, 0) + lane.message_offset(plan);
    DotProducts<S, ROUND> sums[PASSES];
#pragma unroll(S::USES_TENSOR_CORES ? 2 : 1)
    for (int slab = split; slab < slabs; slab += TT_SCAN_WARPS) {
      Slab<S> weights;
      weights.load(work, member.rank, slab, sums->FIRST, sums->COUNT);
#pragma unroll
      for (int pass = 0; pass < PASSES; pass++) {
        const char *first = buffer + pass / TILE_PASSES * plan.tile_bytes + slab * S::SLAB_PITCH +
                            pass % TILE_PASSES * TT_SLAB_BYTES;
        if (pass < passes) {
          sums[pass].add([&](int index) { return weights.fragment[index]; },
                         [&](int message) {
                           return *reinterpret_cast<const Vector *>(
                               first + message * TT_MESSAGE_SLAB_BYTES);
                         });
        }
      }
    }
#pragma unroll 1
    for (int tile = 0; tile < tiles; tile++) {
      const tt_span span = elements.span(tile);
      const Inputs<S> inputs = operands.template load<ROUND>(span, work.step, tile);
#pragma unroll
      for (int pass = 0; pass < PASSES; pass++) {
        if (pass / TILE_PASSES == tile && pass < passes) {
          sums[pass].write(member, lane, 0, pass % TILE_PASSES);
        }
      }
      __syncthreads();
      if (member.has(HAS_ELEMENT)) {
        const auto element =
            elements.template step<ROUND>(span.length - work.step, inputs, 0, carry(tile));
        exchange.template send_to_buffer<S::messages(ROUND + 1)>(element.send, 1 - parity, tile);
        operands.template store<ROUND>(span, work.step, element.out);
      }
      __syncthreads();
    }
  }

  TT_DEVICE void run() const {
    pdl_wait_and_release();
    member.find_spans();
    elements.load_parameters();
    __syncthreads();
    const int last_step = member.longest() - !tt_has_last_products(&work.scan);
    if (work.step < 0) {
      start();
    } else if (work.step <= last_step) {
      S::ROUNDS == 1 || work.round == 0 ? advance<0>() : advance<S::ROUNDS - 1>();
    }
    for (int tile = 0; tile < tiles && work.step == last_step; tile++) {
      elements.finish(tile, carry(tile));
    }
  }
};

template <class S>
__global__ void __launch_bounds__(TT_SCAN_THREADS, sizeof(typename S::real) == 4 ? 2 : 1)
    stepwise_kernel(const __grid_constant__ ScanWork work) {
  const Member member(work);
  Stepwise<S>{member}.run();
}

} // namespace tt
