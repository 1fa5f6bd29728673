/* How the blocks of a team hand each other the vectors of their next products. Rounds use two
 * buffers in turn: whoever is a round ahead has heard from all, so none still reads the older. */
#pragma once

#include "cuda/arch/grid.cuh"
#include "cuda/arch/vectors.cuh"
#include "cuda/rnn/work.cuh"

namespace tt {

template <class A, tt_sweep_kind KIND> struct Exchange {
  using T = typename A::type;
  using real = typename A::real;
  static constexpr int SLAB_PITCH = tt_gru_slab_pitch(KIND);
  const Member &member;
  const tt_gru_plan &plan = member.work.plan;
  const int own_offset =
      vector_offset(KIND, member.seat, (member.first_unit() + member.unit) * sizeof(T));

  static TT_DEVICE T as_operand(real value) {
    if constexpr (A::IS_TF32) {
      return __uint_as_float(A::rounded(__float_as_uint(value)));
    } else {
      return static_cast<T>(value);
    }
  }

  TT_DEVICE int outbox_offset(unsigned cell) const {
    const unsigned byte = cell * sizeof(T);
    return plan.outbox_at + byte / TT_VECTOR_SLAB_BYTES * SLAB_PITCH + byte % TT_VECTOR_SLAB_BYTES;
  }

  /* ---- Within a block, a cell posts straight to where it is read ---- */

  const bool is_alone = plan.choice.scope == TT_IN_BLOCK;
  const unsigned post_at = pinned_shared(is_alone ? own_offset : outbox_offset(threadIdx.x));

  template <int VECTORS> TT_DEVICE void post(const real *values) const {
#pragma unroll
    for (int i = 0; i < VECTORS; i++) {
      shared<T>(post_at + i * TT_VECTOR_SLAB_BYTES) = as_operand(values[i]);
    }
  }

  /* ---- Within a cluster it posts to the outbox, and its warp sends that on. Each lane takes one
   * chunk of the warp's cells, to the shared memory of every few peers. ---- */

  const unsigned box_bytes = sizeof(T) * plan.choice.seats << plan.unit_bits;
  const unsigned warp_bytes = min(box_bytes, unsigned{TT_WARP * sizeof(T)});
  const unsigned lane_byte = threadIdx.x % TT_WARP * TT_CHUNK_BYTES;
  const unsigned sent_cell = threadIdx.x / TT_WARP * TT_WARP + lane_byte % warp_bytes / sizeof(T);
  const unsigned from_at = pinned_shared(outbox_offset(sent_cell));
  const int to_from_doorbells =
      pinned(vector_offset(KIND, sent_cell >> plan.unit_bits,
                           (member.first_unit() + sent_cell % (1U << plan.unit_bits)) * sizeof(T)) -
             plan.doorbells_at);
  const int first_peer = pinned(plan.team_blocks - 1 - lane_byte / warp_bytes);
  const int peer_jump = TT_WARP * TT_CHUNK_BYTES / warp_bytes;
  const unsigned doorbells_at = pinned_shared(plan.doorbells_at);

  TT_DEVICE Doorbell doorbell(int parity) const {
    return {doorbells_at + parity * static_cast<int>(sizeof(uint64_t))};
  }

  template <int VECTORS> TT_DEVICE void send_to_peers(int parity) const {
    __syncwarp();
    Chunk chunks[VECTORS];
#pragma unroll
    for (int i = 0; i < VECTORS; i++) {
      chunks[i] = shared<Chunk>(from_at + i * TT_VECTOR_SLAB_BYTES);
    }
    const int to = to_from_doorbells + parity * (plan.stage_bytes - int{sizeof(uint64_t)});
#pragma unroll 1
    for (int peer = first_peer; peer >= 0; peer -= peer_jump) {
      const Doorbell theirs = doorbell(parity).of_peer(peer);
#pragma unroll
      for (int i = 0; i < VECTORS; i++) {
        theirs.deliver(theirs.address + to + i * TT_VECTOR_SLAB_BYTES, chunks[i]);
      }
    }
  }

  template <int VECTORS> TT_DEVICE void expect_from_peers(int parity) const {
    if (member.has(IS_LAST_THREAD)) {
      doorbell(parity).expect(VECTORS * box_bytes * plan.team_blocks);
    }
  }

  /* ---- Beyond one: through scratch, which stays in L2 ---- */

  const unsigned mail_offset = pinned(own_offset);

  template <int VECTORS>
  TT_DEVICE void send_to_mailbox(const real *values, int parity, int tile) const {
#pragma unroll
    for (int i = 0; i < VECTORS; i++) {
      __stcg(reinterpret_cast<T *>(member.mailbox(parity, tile) + mail_offset +
                                   i * TT_VECTOR_SLAB_BYTES),
             as_operand(values[i]));
    }
  }

  TT_DEVICE unsigned *counter() const {
    return reinterpret_cast<unsigned *>(member.work.scratch + plan.scratch_counters +
                                        member.team * TT_SCRATCH_ALIGNMENT);
  }

  TT_DEVICE void arrive() const {
    __syncthreads();
    if (threadIdx.x == 0) {
      increment_with_release(counter());
    }
  }

  /* Until each block has arrived `times` times. The launch is cooperative, so they all run. */
  TT_DEVICE void await_team(unsigned times) const {
    for (bool is_open = threadIdx.x != 0; !is_open;) {
      const unsigned count = load_with_acquire(counter());
      is_open = static_cast<int>(count - times * plan.team_blocks) >= 0;
    }
    __syncthreads();
  }

  TT_DEVICE int stage_of(int tile) const {
    return (tile & (plan.choice.stages - 1)) * plan.stage_bytes;
  }

  /* One group of fetches, which is empty past the last tile. */
  template <int VECTORS> TT_DEVICE void fetch_mailbox(int parity, int tile) const {
    if (tile < plan.choice.tiles) {
      const int slab_bits = plan.seat_bits + 2;
      const int jump = (blockDim.x >> slab_bits) * SLAB_PITCH;
      const int first = (threadIdx.x >> slab_bits) * SLAB_PITCH +
                        (threadIdx.x & ((1 << slab_bits) - 1)) * TT_CHUNK_BYTES;
      const char *mailbox = member.mailbox(parity, tile);
      const unsigned stage = shared_address(shared_memory()) + stage_of(tile);
#pragma unroll 2
      for (int at = first; at < plan.sent_slabs * SLAB_PITCH; at += jump) {
#pragma unroll
        for (int i = 0; i < VECTORS; i++) {
          fetch_whole(stage + at + i * TT_VECTOR_SLAB_BYTES,
                      mailbox + at + i * TT_VECTOR_SLAB_BYTES);
        }
      }
    }
    commit_fetches();
  }
};

} // namespace tt
