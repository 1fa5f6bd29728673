/* One round of a scan for each launch, with the weights read anew: for sizes that no chip holds.
 */
#pragma once

#include "cuda/rnn/elements.cuh"
#include "cuda/rnn/exchange.cuh"

namespace tt {

template <class A, tt_scan_kind KIND> struct Stepwise {
  using real = typename A::real;
  const Member &member;
  const ScanWork &work = member.work;
  const tt_rnn_plan &plan = work.plan;
  const int tiles = plan.choice.tiles, split = threadIdx.x / TT_WARP;
  const Operands<A, KIND> operands = {member};
  const Elements<A, KIND> elements = {member};
  const Exchange<A, KIND> exchange = {member};
  const Lane<A, KIND> lane = {plan, 0, split};

  TT_DEVICE real *carry(int tile) const {
    return reinterpret_cast<real *>(work.scratch + plan.scratch_carries + elements.carry_offset() +
                                    (int64_t{blockIdx.x} * tiles + tile) *
                                        elements.tile_carry_bytes());
  }

  template <tt_halves FIRST> TT_DEVICE void start() const {
    for (int tile = 0; tile < tiles && member.has(HAS_ELEMENT); tile++) {
      exchange.template send_to_buffer<tt_message_count(KIND, FIRST)>(
          elements.start(tile, carry(tile)).send, 0, tile);
    }
  }

  template <tt_halves HALVES> TT_DEVICE void advance() const {
    constexpr int TILE_PASSES = TT_SLOTS / Lane<A, KIND>::PASS_SLOTS;
    constexpr int PASSES = tt_rnn_stepwise_tiles(A::DTYPE, A::IS_TF32) * TILE_PASSES;
    const int parity = HALVES == TT_BOTH_HALVES ? work.step % 2 : half_of(HALVES);
    const int passes = tiles * min(TILE_PASSES, plan.choice.slots);
    const char *buffer = member.buffer(parity, 0) + lane.message_offset(plan);
    DotProducts<A, KIND, HALVES> sums[PASSES];
#pragma unroll(A::USES_TENSOR_CORES ? 2 : 1)
    for (int slab = split; slab < plan.slabs; slab += TT_SCAN_WARPS) {
      Slab<A> weights;
      weights.load(work, member.rank, slab, tt_gates_of(HALVES));
#pragma unroll
      for (int pass = 0; pass < PASSES; pass++) {
        const char *first = buffer + pass / TILE_PASSES * plan.tile_bytes +
                            slab * exchange.SLAB_PITCH + pass % TILE_PASSES * TT_SLAB_BYTES;
        if (pass < passes) {
          sums[pass].add(weights, [&](int message) {
            return *reinterpret_cast<const Vector *>(first + message * TT_MESSAGE_SLAB_BYTES);
          });
        }
      }
    }
#pragma unroll 1
    for (int tile = 0; tile < tiles; tile++) {
      const tt_span span = elements.span(tile);
      const Inputs<A> inputs = operands.template load<HALVES>(span, work.step, tile);
#pragma unroll
      for (int pass = 0; pass < PASSES; pass++) {
        if (pass / TILE_PASSES == tile && pass < passes) {
          sums[pass].write(member, lane, 0, pass % TILE_PASSES);
        }
      }
      __syncthreads();
      if (member.has(HAS_ELEMENT)) {
        const auto element =
            elements.template step<HALVES>(span.length - work.step, inputs, 0, carry(tile));
        exchange.template send_to_buffer<tt_message_count(KIND, tt_halves_after(HALVES))>(
            element.send, 1 - parity, tile);
        operands.template store<HALVES>(span, work.step, element.out);
      }
      __syncthreads();
    }
  }

  TT_DEVICE void run() const {
    pdl_wait_and_release();
    member.find_spans();
    elements.load_biases();
    __syncthreads();
    const bool reset_after = work.scan.rule.reset_after;
    const int last_step = member.longest() - (KIND != TT_SCAN_BACKWARD);
    if (work.step < 0) {
      reset_after ? start<TT_BOTH_HALVES>() : start<TT_FIRST_HALF>();
    } else if (work.step <= last_step) {
      reset_after      ? advance<TT_BOTH_HALVES>()
      : work.half == 0 ? advance<TT_FIRST_HALF>()
                       : advance<TT_SECOND_HALF>();
    }
    for (int tile = 0; tile < tiles && work.step == last_step; tile++) {
      elements.finish(tile, carry(tile));
    }
  }
};

template <class A, tt_scan_kind KIND>
__global__ void __launch_bounds__(TT_SCAN_THREADS, sizeof(typename A::real) == 4 ? 2 : 1)
    stepwise_kernel(const __grid_constant__ ScanWork work) {
  const Member member(work);
  Stepwise<A, KIND>{member}.run();
}

} // namespace tt
