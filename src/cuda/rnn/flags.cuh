/* A team beyond one cluster may send each word through scratch with a flag, as NCCL's LL protocol
 * does: the number of its exchange. Readers then poll the messages themselves, which takes twice
 * the bytes but spares a fence and two trips to L2. Scratch starts out as zeros, and the first flag
 * is 1. */
#pragma once

#include "cuda/rnn/exchange.cuh"

namespace tt {

template <class S> struct FlagInData {
  using T = typename S::type;
  static constexpr int PIECE_BYTES = TT_VECTOR_BYTES / 2; /* of a message, in a flagged vector */
  const Member &member;
  const tt_rnn_plan &plan = member.work.plan;
  const unsigned team_at = member.team * static_cast<unsigned>(plan.tile_bytes);
  const unsigned own_at =
      pinned(team_at +
             2 * message_offset<S>(member.slot, (member.first_unit() + member.unit) * sizeof(T)));
  /* The last threads fetch first, since the first have elements to serve. */
  const unsigned fetcher = blockDim.x - 1 - threadIdx.x, slab_bits = plan.slot_bits + 3;
  const int first = pinned((fetcher >> slab_bits) * S::SLAB_PITCH +
                           (fetcher & ((1 << slab_bits) - 1)) * PIECE_BYTES);

  template <int MESSAGES> TT_DEVICE void send(const typename S::real *values, unsigned flag) const {
#pragma unroll
    for (int i = 0; i < MESSAGES; i++) {
      char *to = half_of_scratch(flag) + own_at + 2 * i * TT_MESSAGE_SLAB_BYTES;
      const T value = Exchange<S>::as_operand(values[i]);
      if constexpr (sizeof(T) == 2) {
        store_relaxed(to, flag << 16 | bits_as<uint16_t>(value));
      } else if constexpr (sizeof(T) == 4) {
        store_relaxed(to, bits_as<unsigned>(value), flag);
      } else {
        store_relaxed(to, __double2loint(value), flag);
        store_relaxed(to + sizeof(uint64_t), __double2hiint(value), flag);
      }
    }
  }

  /* Into the only stage. */
  template <int MESSAGES> TT_DEVICE void receive(unsigned flag) const {
    constexpr int SLABS = tt_max(4 / MESSAGES, 1), PIECES = SLABS * MESSAGES; /* in flight */
    const char *buffer = half_of_scratch(flag) + team_at;
    const int jump = (blockDim.x >> slab_bits) * S::SLAB_PITCH,
              end = plan.sent_slabs * S::SLAB_PITCH;
#pragma unroll 1
    for (int at = first; at < end; at += SLABS * jump) {
      const auto slab_of = [&](int piece) { return at + piece / MESSAGES * jump; };
      const auto offset_of = [&](int i) {
        return slab_of(i) + i % MESSAGES * TT_MESSAGE_SLAB_BYTES;
      };
      Vector pieces[PIECES];
#pragma unroll
      for (Vector &piece : pieces) {
        const unsigned fresh = sizeof(T) == 2 ? flag << 16 : flag;
        piece = {fresh, fresh, fresh, fresh}; /* for those past the end */
      }
      unsigned stale;
      do {
#pragma unroll
        for (int i = 0; i < PIECES; i++) {
          load_relaxed<sizeof(T) == 2 ? 4 : 8>(pieces[i], buffer + 2U * offset_of(i),
                                               slab_of(i) < end);
        }
        stale = 0;
#pragma unroll
        for (int i = 0; i < PIECES; i++) {
          stale |= staleness(pieces[i], flag);
        }
      } while (stale != 0);
#pragma unroll
      for (int i = 0; i < PIECES; i++) {
        if (slab_of(i) < end) {
          *shared_at<uint2>(offset_of(i)) = without_flags(pieces[i]);
        }
      }
    }
  }

private:
  TT_DEVICE char *half_of_scratch(unsigned flag) const {
    return member.work.scratch + flag % 2 * static_cast<unsigned>(plan.half_bytes);
  }

  /* A stale word is two exchanges old, so a flag that has wrapped still differs. */
  static TT_DEVICE unsigned staleness(Vector piece, unsigned flag) {
    if constexpr (sizeof(T) == 2) {
      const unsigned high = flag << 16;
      return ((piece.x ^ high) | (piece.y ^ high) | (piece.z ^ high) | (piece.w ^ high)) >> 16;
    } else {
      return (piece.y ^ flag) | (piece.w ^ flag);
    }
  }

  static TT_DEVICE uint2 without_flags(Vector piece) {
    constexpr unsigned LOW_HALVES = 0x5410;
    return sizeof(T) == 2 ? uint2{__byte_perm(piece.x, piece.y, LOW_HALVES),
                                  __byte_perm(piece.z, piece.w, LOW_HALVES)}
                          : uint2{piece.x, piece.z};
  }
};

} // namespace tt
