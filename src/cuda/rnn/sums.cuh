/* A warp's share of a round's dot products. It leaves them in shared memory, as partial sums. */
#pragma once

#include "cuda/rnn/work.cuh"

namespace tt {

/* A lane's part of a warp's weights. They lie as [unit tile][slab][matrix][2][lane] when packed,
 * and likewise in shared memory. */
template <class S> struct Slab {
  static constexpr int BYTES = S::MATRICES * TT_WEIGHT_SLAB_BYTES,
                       PITCH = TT_WARP * TT_VECTOR_BYTES;
  Vector fragment[2 * S::MATRICES];

  TT_DEVICE void load(const ScanWork &work, int unit_tile, int slab, int first, int count) {
    const bool exists = slab < work.plan.slabs && unit_tile * TT_UNIT_TILE < work.scan.hidden;
    const Vector *from = static_cast<const Vector *>(work.scan.packed) + threadIdx.x % TT_WARP +
                         (int64_t{unit_tile} * work.plan.slabs + slab) * (BYTES / TT_VECTOR_BYTES);
#pragma unroll
    for (int i = 2 * first; i < 2 * (first + count); i++) {
      fragment[i] = S::rounded(exists ? from[i * TT_WARP] : Vector{});
    }
  }

  TT_DEVICE void store_shared(unsigned at) const {
#pragma unroll
    for (int i = 0; i < 2 * S::MATRICES; i++) {
      shared<Vector>(at + i * PITCH) = fragment[i];
    }
  }
};

template <class real, int WORDS> struct alignas(WORDS > 1 ? 16 : sizeof(real)) Partial {
  real word[WORDS];

  TT_DEVICE Partial operator+(Partial other) const {
#pragma unroll
    for (int i = 0; i < WORDS; i++) {
      other.word[i] += word[i];
    }
    return other;
  }
};

/* Where a lane reads messages and writes its sums. Tensor cores take a whole tile's batch slots in
 * one pass, and plain float32 takes one batch slot. */
template <class S> struct Lane {
  using Sum = Partial<typename S::real, tt_rnn_partial_words(S::CELL, S::KIND)>;
  static constexpr int PASS_SLOTS = S::USES_TENSOR_CORES ? TT_SLOTS : 1;
  static constexpr int SLOT_PITCH = tt_rnn_slot_pitch(S::CELL, S::KIND, S::DTYPE);
  static constexpr int SPLIT_PITCH = TT_SLOTS * SLOT_PITCH, LOWER_ROW = 8 * sizeof(Sum);
  unsigned sums_at;

  static TT_DEVICE int sum_offset(const tt_rnn_plan &plan, int slot, int unit) {
    return plan.partials_at + unit / TT_UNIT_TILE * plan.choice.splits * SPLIT_PITCH +
           slot * SLOT_PITCH + unit % TT_UNIT_TILE * sizeof(Sum);
  }

  TT_DEVICE Lane(const tt_rnn_plan &plan, int unit_tile, int split) {
    const int quarter = threadIdx.x % 4,
              unit = unit_tile * TT_UNIT_TILE + threadIdx.x % TT_WARP / 4;
    sums_at = pinned_shared(split * SPLIT_PITCH +
                            (S::USES_TENSOR_CORES ? sum_offset(plan, 2 * quarter, unit)
                                                  : sum_offset(plan, 0, unit + quarter % 2 * 8)));
  }

  /* Within a slab. Spare columns repeat a batch slot, which takes less bandwidth. */
  static TT_DEVICE int message_offset(const tt_rnn_plan &plan) {
    return (threadIdx.x & (4 * min(PASS_SLOTS, plan.choice.slots) - 1)) * TT_VECTOR_BYTES;
  }
};

/* The sums of one pass. A lone matrix has two chains of them, so that its products overlap. */
template <class S, int ROUND> struct DotProducts {
  using real = typename S::real;
  static constexpr int FIRST = tt_first_matrix(S::round(ROUND)),
                       COUNT = tt_matrix_count(S::round(ROUND)), CHAINS = COUNT > 1 ? COUNT : 2,
                       MESSAGES = S::messages(ROUND),
                       WORDS = tt_rnn_partial_words(S::CELL, S::KIND),
                       USED_WORDS = WORDS > 1 ? COUNT : 1;
  real sum[CHAINS][S::USES_TENSOR_CORES ? 4 : 2] = {};

  /* Each reader takes an index: of a slab's fragments, and of its messages. */
  template <class Weights, class Messages>
  TT_DEVICE void add(Weights read_fragment, Messages read_message) {
    Vector messages[MESSAGES];
#pragma unroll
    for (int i = 0; i < MESSAGES; i++) {
      messages[i] = read_message(i);
    }
#pragma unroll
    for (int i = 0; i < 2 * COUNT; i++) {
      const int matrix = i % COUNT, part = i / COUNT;
      auto &chain = sum[i % CHAINS];
      const Vector a = read_fragment(2 * (FIRST + matrix) + part), v = messages[matrix % MESSAGES];
      const uint2 b = part == 0 ? uint2{v.x, v.y} : uint2{v.z, v.w};
      if constexpr (S::USES_TENSOR_CORES) {
        S::multiply_add(chain, a, b);
      } else {
        const float4 w = bits_as<float4>(a);
        const float2 x = bits_as<float2>(b);
        chain[0] = fmaf(w.z, x.y, fmaf(w.x, x.x, chain[0]));
        chain[1] = fmaf(w.w, x.y, fmaf(w.y, x.x, chain[1]));
      }
    }
  }

  TT_DEVICE Partial<real, WORDS> partial(int i) const {
    Partial<real, WORDS> total = {};
#pragma unroll
    for (int chain = 0; chain < CHAINS; chain++) {
      real &word = total.word[chain % USED_WORDS];
      word = chain < USED_WORDS ? sum[chain][i] : word + sum[chain][i];
    }
    return total;
  }

  TT_DEVICE void write(const Member &member, Lane<S> lane, int stage, int pass) const {
    if constexpr (S::USES_TENSOR_CORES) {
#pragma unroll
      for (int i = 0; i < 4; i++) {
        if (i < 2 || member.has(HAS_SLOTS)) {
          shared<Partial<real, WORDS>>(lane.sums_at + stage + i / 2 * lane.SLOT_PITCH +
                                       i % 2 * lane.LOWER_ROW) = partial(i % 2 * 2 + i / 2);
        }
      }
    } else {
      const Partial<real, WORDS> upper = partial(0), lower = partial(1);
      Partial<real, WORDS> total = {};
#pragma unroll
      for (int i = 0; i < USED_WORDS; i++) {
        const bool is_lower = threadIdx.x % 2;
        total.word[i] = (is_lower ? lower.word[i] : upper.word[i]) +
                        __shfl_xor_sync(~0U, is_lower ? upper.word[i] : lower.word[i], 1);
        total.word[i] += __shfl_xor_sync(~0U, total.word[i], 2);
      }
      if (threadIdx.x % 4 < 2) {
        shared<Partial<real, WORDS>>(lane.sums_at + stage + pass * lane.SLOT_PITCH) = total;
      }
    }
  }
};

} // namespace tt
