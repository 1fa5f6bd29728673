/* A whole scan in one launch, with the weights in registers. */
#pragma once

#include "cuda/rnn/elements.cuh"
#include "cuda/rnn/flags.cuh"

namespace tt {

/* A cluster's kernel also serves a lone block. */
template <class A, tt_scan_kind KIND, tt_rnn_scope SCOPE> struct Resident {
  static constexpr bool IN_GRID = SCOPE == TT_IN_GRID, HAS_FLAGS = SCOPE == TT_IN_FLAGGED_GRID;
  using real = typename A::real;
  using Element = typename Elements<A, KIND>::Element;
  const Member &member;
  const ScanWork &work = member.work;
  const tt_rnn_plan &plan = work.plan;
  const bool in_cluster = SCOPE == TT_IN_CLUSTER && plan.choice.scope == TT_IN_CLUSTER;
  const int tiles = IN_GRID ? plan.choice.tiles : 1;
  const int warp = max(0, member.multiplying_warp());
  const int unit_tile = warp & (plan.choice.unit_tiles - 1),
            split = warp * TT_UNIT_TILE >> plan.unit_bits;

  const Operands<A, KIND> operands = {member};
  const Elements<A, KIND> elements = {member};
  const Exchange<A, KIND> exchange = {member};
  const FlagInData<A, KIND> flags = {member};
  const Lane<A, KIND> lane = {plan, unit_tile, split};
  const unsigned messages_at =
      pinned_shared(split * plan.held_slabs * exchange.SLAB_PITCH + lane.message_offset(plan));
  const unsigned carries_at = pinned_shared(plan.carries_at + elements.carry_offset());

  Slab<A> weights[TT_HELD_SLABS];
  unsigned exchanges = 0; /* those that have been sent */

  TT_DEVICE real *carry(int tile) const {
    return &shared<real>(carries_at + tile * elements.tile_carry_bytes());
  }

  TT_DEVICE void set_up() {
    member.clear_stages();
    if (in_cluster && threadIdx.x < 2) {
      exchange.mbarrier(threadIdx.x).initialise();
    }
    pdl_wait_and_release();
    member.find_spans();
    elements.load_biases();
#pragma unroll
    for (int i = 0; i < TT_HELD_SLABS; i++) {
      weights[i].load(work, member.rank * plan.choice.unit_tiles + unit_tile,
                      i < plan.held_slabs ? split * plan.held_slabs + i : plan.slabs,
                      tt_gates_of(TT_BOTH_HALVES));
    }
    in_cluster ? cluster_sync() : __syncthreads();
  }

  template <tt_halves HALVES> TT_DEVICE void multiply(int stage) const {
    int pass = 0;
#pragma unroll 1
    do {
      DotProducts<A, KIND, HALVES> sums;
      const unsigned first = messages_at + stage + pass * TT_SLAB_BYTES;
#pragma unroll
      for (int i = 0; i < TT_HELD_SLABS; i++) {
        if (i > 0 && i % 2 == 0 && i == plan.held_slabs) {
          break;
        }
        sums.add(weights[i], [&](int message) {
          return shared<Vector>(first + i * exchange.SLAB_PITCH + message * TT_MESSAGE_SLAB_BYTES);
        });
      }
      sums.write(member, lane, stage, pass);
    } while (lane.PASS_SLOTS == 1 && ++pass < plan.choice.slots);
  }

  template <tt_halves NEXT> TT_DEVICE void send(const Element &element, int tile) const {
    constexpr int MESSAGES = tt_message_count(KIND, NEXT);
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
  template <tt_halves NEXT> TT_DEVICE void close_exchange() {
    if (IN_GRID) {
      exchange.arrive();
    } else if (in_cluster) {
      exchange.template expect_from_peers<tt_message_count(KIND, NEXT)>(exchanges % 2);
    } else if (!HAS_FLAGS) {
      __syncthreads();
    }
    exchanges++;
  }

  template <tt_halves HALVES> TT_DEVICE void fetch_tile(int tile) const {
    exchange.template fetch_buffer<tt_message_count(KIND, HALVES)>((exchanges - 1) % 2, tile);
  }

  /* Waits for the messages of a step's half. */
  template <tt_halves HALVES> TT_DEVICE void receive() const {
    const unsigned last = exchanges - 1;
    if (IN_GRID) {
      exchange.await_team(exchanges);
#pragma unroll 1
      for (int tile = 0; tile < plan.choice.stages; tile++) {
        fetch_tile<HALVES>(tile);
      }
      plan.choice.stages == 2 ? cp_async_wait<1>() : cp_async_wait<0>();
      __syncthreads();
    } else if (HAS_FLAGS) {
      flags.template receive<tt_message_count(KIND, HALVES)>(exchanges);
      __syncthreads();
    } else if (in_cluster) {
      exchange.mbarrier(last % 2).wait(last / 2 % 2);
    }
  }

  /* With two stages a round has one barrier, so warps multiply while others apply the formula. */
  template <tt_halves HALVES> TT_DEVICE void advance(int step) {
    constexpr tt_halves NEXT = tt_halves_after(HALVES);
#pragma unroll 1
    for (int tile = 0; tile < tiles; tile++) {
      const bool is_last = tile + 1 == tiles;
      const int stage = HAS_FLAGS ? 0 : exchange.stage_of(IN_GRID ? tile : exchanges - 1);
      const tt_span span = elements.span(tile);
      const Inputs<A> inputs = operands.template load<HALVES>(span, step, tile);
      if (SCOPE != TT_IN_CLUSTER || member.has(MULTIPLIES)) {
        if (tile == 0) {
          receive<HALVES>();
        }
        multiply<HALVES>(stage);
      }
      if (IN_GRID) {
        cp_async_wait<0>();
      }
      __syncthreads();
      if (IN_GRID) {
        fetch_tile<HALVES>(tile + plan.choice.stages);
      }
      Element element;
      if (member.has(HAS_ELEMENT)) {
        element = elements.template step<HALVES>(span.length - step, inputs, stage, carry(tile));
        send<NEXT>(element, tile);
      }
      if (is_last) {
        close_exchange<NEXT>();
      } else if (plan.choice.stages == 1) {
        cp_async_wait<0>();
        __syncthreads();
      }
      if (member.has(HAS_ELEMENT)) {
        operands.template store<HALVES>(span, step, element.out);
      }
    }
  }

  template <tt_halves FIRST> TT_DEVICE void scan() {
    if (member.has(HAS_ELEMENT)) {
#pragma unroll 1
      for (int tile = 0; tile < tiles; tile++) {
        send<FIRST>(elements.start(tile, carry(tile)), tile);
      }
    }
    close_exchange<FIRST>();
    const int steps = member.longest();
    const bool has_last_products = KIND == TT_SCAN_BACKWARD && work.scan.final.data;
#pragma unroll 1
    for (int step = 0; step - has_last_products < steps; step++) {
      advance<FIRST>(step);
      if (FIRST == TT_FIRST_HALF && step < steps) {
        advance<TT_SECOND_HALF>(step);
      }
    }
  }

  TT_DEVICE void run() {
    set_up();
    work.scan.rule.reset_after ? scan<TT_BOTH_HALVES>() : scan<TT_FIRST_HALF>();
#pragma unroll 1
    for (int tile = 0; tile < tiles; tile++) {
      elements.finish(tile, carry(tile));
    }
    /* No block may leave while messages are on their way to it. */
    if (in_cluster) {
      if (member.has(MULTIPLIES)) {
        receive<TT_BOTH_HALVES>();
      }
      cluster_sync();
    }
  }
};

template <class A, tt_scan_kind KIND, tt_rnn_scope SCOPE>
__global__ void __launch_bounds__(TT_SCAN_THREADS, 1)
    resident_kernel(const __grid_constant__ ScanWork work) {
  const Member member(work);
  Resident<A, KIND, SCOPE>{member}.run();
}

} // namespace tt
