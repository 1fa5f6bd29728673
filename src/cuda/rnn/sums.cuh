/* A warp's share of a round's dot products. It leaves them in shared memory, as partial sums. */
#pragma once

#include "cuda/arch/mma.cuh"
#include "cuda/rnn/work.cuh"

namespace tt {

/* A lane's part of a warp's weights. Packed weights lie as [unit tile][slab][gate][2][lane]. */
template <class A> struct Slab {
  Vector fragment[TT_GATES][2];

  TT_DEVICE void load(const ScanWork &work, int unit_tile, int slab, unsigned gates) {
    const bool exists = slab < work.plan.slabs && unit_tile * TT_UNIT_TILE < work.scan.hidden;
    const Vector *from =
        static_cast<const Vector *>(work.scan.packed) + threadIdx.x % TT_WARP +
        (int64_t{unit_tile} * work.plan.slabs + slab) * (TT_WEIGHT_SLAB_BYTES / TT_VECTOR_BYTES);
#pragma unroll
    for (int i = 0; i < 2 * TT_GATES; i++) {
      if (gates >> i / 2 & 1) {
        fragment[i / 2][i % 2] = A::rounded(exists ? from[i * TT_WARP] : Vector{});
      }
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
template <class A, tt_scan_kind KIND> struct Lane {
  using Sum = Partial<typename A::real, tt_rnn_partial_words(KIND)>;
  static constexpr int PASS_SLOTS = A::USES_TENSOR_CORES ? TT_SLOTS : 1;
  static constexpr int SLOT_PITCH = tt_rnn_slot_pitch(KIND, A::DTYPE);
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
                            (A::USES_TENSOR_CORES ? sum_offset(plan, 2 * quarter, unit)
                                                  : sum_offset(plan, 0, unit + quarter % 2 * 8)));
  }

  /* Within a slab. Spare columns repeat a batch slot, which takes less bandwidth. */
  static TT_DEVICE int message_offset(const tt_rnn_plan &plan) {
    return (threadIdx.x & (4 * min(PASS_SLOTS, plan.choice.slots) - 1)) * TT_VECTOR_BYTES;
  }
};

/* The sums of one pass. */
template <class A, tt_scan_kind KIND, tt_halves HALVES> struct DotProducts {
  using real = typename A::real;
  static constexpr int MESSAGES = tt_message_count(KIND, HALVES),
                       WORDS = tt_rnn_partial_words(KIND);
  real sum[TT_GATES][A::USES_TENSOR_CORES ? 4 : 2] = {};

  template <class Read> TT_DEVICE void add(const Slab<A> &weights, Read read_message) {
    Vector messages[MESSAGES];
#pragma unroll
    for (int i = 0; i < MESSAGES; i++) {
      messages[i] = read_message(i);
    }
#pragma unroll
    for (int i = 0; i < 2 * TT_GATES; i++) {
      const int gate = i % TT_GATES, part = i / TT_GATES;
      if (tt_gates_of(HALVES) >> gate & 1) {
        const Vector a = weights.fragment[gate][part],
                     v = messages[tt_array_of(KIND, HALVES, gate)];
        const uint2 b = part == 0 ? uint2{v.x, v.y} : uint2{v.z, v.w};
        if constexpr (A::USES_TENSOR_CORES) {
          A::multiply_add(sum[gate], a, b);
        } else {
          const float4 w = bits_as<float4>(a);
          const float2 x = bits_as<float2>(b);
          sum[gate][0] = fmaf(w.z, x.y, fmaf(w.x, x.x, sum[gate][0]));
          sum[gate][1] = fmaf(w.w, x.y, fmaf(w.y, x.x, sum[gate][1]));
        }
      }
    }
  }

  TT_DEVICE Partial<real, WORDS> partial(int i) const {
    if constexpr (WORDS > 1) {
      return {{sum[TT_GATE_R][i], sum[TT_GATE_U][i], sum[TT_GATE_C][i]}};
    } else {
      const real first = sum[TT_GATE_R][i] + sum[TT_GATE_U][i];
      return {{HALVES == TT_BOTH_HALVES  ? first + sum[TT_GATE_C][i]
               : HALVES == TT_FIRST_HALF ? first
                                         : sum[TT_GATE_C][i]}};
    }
  }

  TT_DEVICE void write(const Member &member, Lane<A, KIND> lane, int stage, int pass) const {
    if constexpr (A::USES_TENSOR_CORES) {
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
      for (int i = 0; i < (WORDS > 1 ? TT_GATES : 1); i++) {
        if (WORDS == 1 || tt_gates_of(HALVES) >> i & 1) {
          const bool is_lower = threadIdx.x % 2;
          total.word[i] = (is_lower ? lower.word[i] : upper.word[i]) +
                          __shfl_xor_sync(~0U, is_lower ? upper.word[i] : lower.word[i], 1);
          total.word[i] += __shfl_xor_sync(~0U, total.word[i], 2);
        }
      }
      if (threadIdx.x % 4 < 2) {
        shared<Partial<real, WORDS>>(lane.sums_at + stage + pass * lane.SLOT_PITCH) = total;
      }
    }
  }
};

} // namespace tt
