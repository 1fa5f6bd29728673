/* How the blocks of a team hand each other the messages of their next products. Rounds use two
 * buffers in turn: whoever is a round ahead has heard from all, so none still reads the older. */
#pragma once

#include "cuda/arch/grid.cuh"
#include "cuda/arch/vectors.cuh"
#include "cuda/rnn/work.cuh"

namespace tt {

template <class S> struct Exchange {
  using T = typename S::type;
  using real = typename S::real;
  const Member &member;
  const tt_rnn_plan &plan = member.work.plan;
  const int own_offset =
      message_offset<S>(member.slot, (member.first_unit() + member.unit) * sizeof(T));

  static TT_DEVICE T as_operand(real value) {
    if constexpr (S::IS_TF32) {
      return __uint_as_float(S::rounded(__float_as_uint(value)));
    } else {
      return static_cast<T>(value);
    }
  }

  TT_DEVICE int outbox_offset(unsigned element) const {
    const unsigned byte = element * sizeof(T);
    return plan.outbox_at + byte / TT_MESSAGE_SLAB_BYTES * S::SLAB_PITCH +
           byte % TT_MESSAGE_SLAB_BYTES;
  }

  /* ---- Within a block, an element posts straight to where it is read ---- */

  const bool is_alone = plan.choice.scope == TT_IN_BLOCK;
  const unsigned post_at = pinned_shared(is_alone ? own_offset : outbox_offset(threadIdx.x));

  template <int MESSAGES> TT_DEVICE void post(const real *values) const {
#pragma unroll
    for (int i = 0; i < MESSAGES; i++) {
      shared<T>(post_at + i * TT_MESSAGE_SLAB_BYTES) = as_operand(values[i]);
    }
  }

  /* ---- Within a cluster it posts to the outbox, and its warp sends that on. Each lane takes one
   * vector of the warp's elements, to the shared memory of every few peers. ---- */

  const unsigned box_bytes = sizeof(T) * plan.choice.slots << plan.unit_bits;
  const unsigned warp_bytes = min(box_bytes, unsigned{TT_WARP * sizeof(T)});
  const unsigned lane_byte = threadIdx.x % TT_WARP * TT_VECTOR_BYTES;
  const unsigned sent_element =
      threadIdx.x / TT_WARP * TT_WARP + lane_byte % warp_bytes / sizeof(T);
  const unsigned from_at = pinned_shared(outbox_offset(sent_element));
  const int to_from_mbarriers = pinned(
      message_offset<S>(sent_element >> plan.unit_bits,
                        (member.first_unit() + sent_element % (1U << plan.unit_bits)) * sizeof(T)) -
      plan.mbarriers_at);
  const int first_peer = pinned(plan.team_blocks - 1 - lane_byte / warp_bytes);
  const int peer_jump = TT_WARP * TT_VECTOR_BYTES / warp_bytes;
  const unsigned mbarriers_at = pinned_shared(plan.mbarriers_at);

  TT_DEVICE Mbarrier mbarrier(int parity) const {
    return {mbarriers_at + parity * static_cast<int>(sizeof(uint64_t))};
  }

  template <int MESSAGES> TT_DEVICE void send_to_peers(int parity) const {
    __syncwarp();
    Vector vectors[MESSAGES];
#pragma unroll
    for (int i = 0; i < MESSAGES; i++) {
      vectors[i] = shared<Vector>(from_at + i * TT_MESSAGE_SLAB_BYTES);
    }
    const int to = to_from_mbarriers + parity * (plan.stage_bytes - int{sizeof(uint64_t)});
#pragma unroll 1
    for (int peer = first_peer; peer >= 0; peer -= peer_jump) {
      const Mbarrier theirs = mbarrier(parity).of_peer(peer);
#pragma unroll
      for (int i = 0; i < MESSAGES; i++) {
        theirs.st_async(theirs.address + to + i * TT_MESSAGE_SLAB_BYTES, vectors[i]);
      }
    }
  }

  template <int MESSAGES> TT_DEVICE void expect_from_peers(int parity) const {
    if (member.has(IS_LAST_THREAD)) {
      mbarrier(parity).expect(MESSAGES * box_bytes * plan.team_blocks);
    }
  }

  /* ---- Beyond one: through scratch, which stays in L2 ---- */

  const unsigned posted_offset = pinned(own_offset);

  template <int MESSAGES>
  TT_DEVICE void send_to_buffer(const real *values, int parity, int tile) const {
#pragma unroll
    for (int i = 0; i < MESSAGES; i++) {
      __stcg(reinterpret_cast<T *>(member.buffer(parity, tile) + posted_offset +
                                   i * TT_MESSAGE_SLAB_BYTES),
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
  template <int MESSAGES> TT_DEVICE void fetch_buffer(int parity, int tile) const {
    if (tile < plan.choice.tiles) {
      const int slab_bits = plan.slot_bits + 2;
      const int jump = (blockDim.x >> slab_bits) * S::SLAB_PITCH;
      const int first = (threadIdx.x >> slab_bits) * S::SLAB_PITCH +
                        (threadIdx.x & ((1 << slab_bits) - 1)) * TT_VECTOR_BYTES;
      const char *buffer = member.buffer(parity, tile);
      const unsigned stage = shared_address(shared_memory()) + stage_of(tile);
#pragma unroll 2
      for (int at = first; at < plan.sent_slabs * S::SLAB_PITCH; at += jump) {
#pragma unroll
        for (int i = 0; i < MESSAGES; i++) {
          cp_async_vector(stage + at + i * TT_MESSAGE_SLAB_BYTES,
                          buffer + at + i * TT_MESSAGE_SLAB_BYTES);
        }
      }
    }
    cp_async_commit();
  }
};

} // namespace tt
