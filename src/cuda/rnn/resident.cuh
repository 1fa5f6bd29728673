/* A whole scan in one launch, with the weights in registers, and any rest in shared memory. */
#pragma once

#include "cuda/rnn/elements.cuh"
#include "cuda/rnn/flags.cuh"

namespace tt {

/* A cluster's kernel also serves a lone block. */
template <class S, tt_rnn_scope SCOPE> struct Resident {
  static constexpr bool IN_GRID = SCOPE == TT_IN_GRID, HAS_FLAGS = SCOPE == TT_IN_FLAGGED_GRID;
  static constexpr int HELD = tt_rnn_held_slabs(S::CELL),
                       IN_REGISTERS = tt_rnn_register_slabs(S::CELL);
  using real = typename S::real;
  using Element = typename Elements<S>::Element;
  const Member &member;
  const ScanWork &work = member.work;
  const tt_rnn_plan &plan = work.plan;
  const bool in_cluster = SCOPE == TT_IN_CLUSTER && plan.choice.scope == TT_IN_CLUSTER;
  const int tiles = IN_GRID ? plan.choice.tiles : 1;
  const int warp = max(0, member.multiplying_warp());
  const int unit_tile = warp & (plan.choice.unit_tiles - 1),
            split = warp * TT_UNIT_TILE >> plan.unit_bits;

  const Operands<S> operands = {member};
  const Elements<S> elements = {member};
  const Exchange<S> exchange = {member};
  const FlagInData<S> flags = {member};
  const Lane<S> lane = {plan, unit_tile, split};
  const unsigned messages_at =
      pinned_shared(split * plan.held_slabs * S::SLAB_PITCH + lane.message_offset(plan));
  const unsigned carries_at = pinned_shared(plan.carries_at + elements.carry_offset());

  /* Of the first slab, were all of them in shared memory. */
  const unsigned weights_at =
      pinned_shared(plan.weights_at + (warp * plan.shared_slabs - IN_REGISTERS) * Slab<S>::BYTES +
                    threadIdx.x % TT_WARP * TT_VECTOR_BYTES);

  Slab<S> weights[IN_REGISTERS];
  unsigned exchanges = 0; /* those that have been sent */

  TT_DEVICE real *carry(int tile) const {
    return &shared<real>(carries_at + tile * elements.tile_carry_bytes());
  }

  TT_DEVICE void load(Slab<S> &slab, int index) const {
    slab.load(work, member.rank * plan.choice.unit_tiles + unit_tile,
              index < plan.held_slabs ? split * plan.held_slabs + index : plan.slabs, 0,
              S::MATRICES);
  }

  TT_DEVICE void set_up() {
    member.clear_stages();
    /* A loop stays a branch. Under a predicate, racecheck takes every thread to write. */
#pragma unroll 1
    for (unsigned i = threadIdx.x; in_cluster && i < 2; i += blockDim.x) {
      exchange.mbarrier(static_cast<int>(i)).initialise();
    }
    pdl_wait_and_release();
    member.find_spans();
    elements.load_parameters();
#pragma unroll 1
    for (int i = IN_REGISTERS; HELD > IN_REGISTERS && i < plan.held_slabs && member.has(MULTIPLIES);
         i++) {
      load(weights[0], i);
      weights[0].store_shared(weights_at + i * Slab<S>::BYTES);
    }
#pragma unroll
    for (int i = 0; i < IN_REGISTERS; i++) {
      load(weights[i], i);
    }
    in_cluster ? cluster_sync() : __syncthreads();
  }

  template <int ROUND> TT_DEVICE void multiply(int stage) const {
    int pass = 0;
#pragma unroll 1
    do {
      DotProducts<S, ROUND> sums;
      const unsigned first = messages_at + stage + pass * TT_SLAB_BYTES;
#pragma unroll
      for (int i = 0; i < HELD; i++) {
        if (i > 0 && i % 2 == 0 && i == plan.held_slabs) {
          break;
        }
        const auto fragment = [&](int index) {
          return i < IN_REGISTERS
                     ? weights[i % IN_REGISTERS].fragment[index]
                     : shared<Vector>(weights_at + i * Slab<S>::BYTES + index * Slab<S>::PITCH);
        };
        sums.add(fragment, [&](int message) {
          return shared<Vector>(first + i * S::SLAB_PITCH + message * TT_MESSAGE_SLAB_BYTES);
        });
      }
      sums.write(member, lane, stage, pass);
    } while (lane.PASS_SLOTS == 1 && ++pass < plan.choice.slots);
  }

  template <int NEXT> TT_DEVICE void send(const Element &element, int tile) const {
    constexpr int MESSAGES = S::messages(NEXT);
    if (IN_GRID) {
      exchange.template send_to_buffer<MESSAGES>(element.send, exchanges % 2, tile);
      return;
    }
    if (HAS_FLAGS) {
      flags.template send<MESSAGES>(element.send, exchanges + 1);
      return;
    }
    exchange.template post<MESSAGES>(element.send);
    if (in_cluster) {
      exchange.template send_to_peers<MESSAGES>(exchanges % 2);
    }
  }

  /* All threads, once the last tile is sent. */
  template <int NEXT> TT_DEVICE void close_exchange() {
    if (IN_GRID) {
      exchange.arrive();
    } else if (in_cluster) {
      exchange.template expect_from_peers<S::messages(NEXT)>(exchanges % 2);
    } else if (!HAS_FLAGS) {
      __syncthreads();
    }
    exchanges++;
  }

  template <int ROUND> TT_DEVICE void fetch_tile(int tile) const {
    exchange.template fetch_buffer<S::messages(ROUND)>((exchanges - 1) % 2, tile);
  }

  /* Waits for the messages of a round. */
  template <int ROUND> TT_DEVICE void receive() const {
    const unsigned last = exchanges - 1;
    if (IN_GRID) {
      exchange.await_team(exchanges);
#pragma unroll 1
      for (int tile = 0; tile < plan.choice.stages; tile++) {
        fetch_tile<ROUND>(tile);
      }
      plan.choice.stages == 2 ? cp_async_wait<1>() : cp_async_wait<0>();
      __syncthreads();
    } else if (HAS_FLAGS) {
      flags.template receive<S::messages(ROUND)>(exchanges);
      __syncthreads();
    } else if (in_cluster) {
      exchange.mbarrier(last % 2).wait(last / 2 % 2);
    }
  }

  /* With two stages a round has one barrier, so warps multiply while others apply the formula. */
  template <int ROUND> TT_DEVICE void advance(int step) {
    constexpr int NEXT = ROUND + 1;
#pragma unroll 1
    for (int tile = 0; tile < tiles; tile++) {
      const bool is_last = tile + 1 == tiles;
      const int stage = HAS_FLAGS ? 0 : exchange.stage_of(IN_GRID ? tile : exchanges - 1);
      const tt_span span = elements.span(tile);
      const Inputs<S> inputs = operands.template load<ROUND>(span, step, tile);
      if (SCOPE != TT_IN_CLUSTER || member.has(MULTIPLIES)) {
        if (tile == 0) {
          receive<ROUND>();
        }
        multiply<ROUND>(stage);
      }
      if (IN_GRID) {
        cp_async_wait<0>();
      }
      __syncthreads();
      if (IN_GRID) {
        fetch_tile<ROUND>(tile + plan.choice.stages);
      }
      Element element;
      if (member.has(HAS_ELEMENT)) {
        element = elements.template step<ROUND>(span.length - step, inputs, stage, carry(tile));
        send<NEXT>(element, tile);
      }
      if (is_last) {
        close_exchange<NEXT>();
      } else if (plan.choice.stages == 1) {
        cp_async_wait<0>();
        __syncthreads();
      }
      if (member.has(HAS_ELEMENT)) {
        operands.template store<ROUND>(span, step, element.out);
      }
    }
  }

  TT_DEVICE void scan() {
    if (member.has(HAS_ELEMENT)) {
#pragma unroll 1
      for (int tile = 0; tile < tiles; tile++) {
        send<0>(elements.start(tile, carry(tile)), tile);
      }
    }
    close_exchange<0>();
    const int steps = member.longest();
    const bool has_last_products = S::KIND == TT_SCAN_BACKWARD && tt_has_last_products(&work.scan);
#pragma unroll 1
    for (int step = 0; step - has_last_products < steps; step++) {
      advance<0>(step);
      if (S::ROUNDS > 1 && step < steps) {
        advance<S::ROUNDS - 1>(step);
      }
    }
  }

  TT_DEVICE void run() {
    set_up();
    scan();
#pragma unroll 1
    for (int tile = 0; tile < tiles; tile++) {
      elements.finish(tile, carry(tile));
    }
    /* No block may leave while messages are on their way to it. */
    if (in_cluster) {
      if (member.has(MULTIPLIES)) {
        receive<0>();
      }
      cluster_sync();
    }
  }
};

template <class S, tt_rnn_scope SCOPE>
__global__ void __launch_bounds__(TT_SCAN_THREADS, 1)
    resident_kernel(const __grid_constant__ ScanWork work) {
  const Member member(work);
  Resident<S, SCOPE>{member}.run();
}

} // namespace tt
