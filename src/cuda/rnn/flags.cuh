/* A team beyond one cluster may stamp each word that it sends through scratch with the number of
 * its exchange. Readers then poll the vectors themselves, which takes twice the bytes but spares a
 * fence and two trips to L2. Scratch starts out as zeros, and the first stamp is 1. */
#pragma once

#include "cuda/rnn/exchange.cuh"

namespace tt {

template <class A, tt_sweep_kind KIND> struct Stamps {
  using T = typename A::type;
  static constexpr int SLAB_PITCH = tt_gru_slab_pitch(KIND);
  static constexpr int PIECE_BYTES = TT_CHUNK_BYTES / 2; /* of a vector, in a stamped chunk */
  const Member &member;
  const tt_gru_plan &plan = member.work.plan;
  const unsigned team_at = member.team * static_cast<unsigned>(plan.tile_bytes);
  const unsigned own_at =
      pinned(team_at +
             2 * vector_offset(KIND, member.seat, (member.first_unit() + member.unit) * sizeof(T)));
  /* The last threads fetch first, since the first have cells to serve. */
  const unsigned fetcher = blockDim.x - 1 - threadIdx.x, slab_bits = plan.seat_bits + 3;
  const int first = pinned((fetcher >> slab_bits) * SLAB_PITCH +
                           (fetcher & ((1 << slab_bits) - 1)) * PIECE_BYTES);

  template <int VECTORS> TT_DEVICE void send(const typename A::real *values, unsigned stamp) const {
#pragma unroll
    for (int i = 0; i < VECTORS; i++) {
      char *to = half_of_scratch(stamp) + own_at + 2 * i * TT_VECTOR_SLAB_BYTES;
      const T value = Exchange<A, KIND>::as_operand(values[i]);
      if constexpr (sizeof(T) == 2) {
        store_relaxed(to, stamp << 16 | bits_as<uint16_t>(value));
      } else if constexpr (sizeof(T) == 4) {
        store_relaxed(to, bits_as<unsigned>(value), stamp);
      } else {
        store_relaxed(to, __double2loint(value), stamp);
        store_relaxed(to + sizeof(uint64_t), __double2hiint(value), stamp);
      }
    }
  }

  /* Into the only stage. */
  template <int VECTORS> TT_DEVICE void receive(unsigned stamp) const {
    constexpr int SLABS = tt_max(4 / VECTORS, 1), PIECES = SLABS * VECTORS; /* in flight */
    const char *mailbox = half_of_scratch(stamp) + team_at;
    const int jump = (blockDim.x >> slab_bits) * SLAB_PITCH, end = plan.sent_slabs * SLAB_PITCH;
#pragma unroll 1
    for (int at = first; at < end; at += SLABS * jump) {
      const auto slab_of = [&](int piece) { return at + piece / VECTORS * jump; };
      const auto offset_of = [&](int i) { return slab_of(i) + i % VECTORS * TT_VECTOR_SLAB_BYTES; };
      Chunk pieces[PIECES];
#pragma unroll
      for (Chunk &piece : pieces) {
        const unsigned fresh = sizeof(T) == 2 ? stamp << 16 : stamp;
        piece = {fresh, fresh, fresh, fresh}; /* for those past the end */
      }
      unsigned stale;
      do {
#pragma unroll
        for (int i = 0; i < PIECES; i++) {
          load_relaxed<sizeof(T) == 2 ? 4 : 8>(pieces[i], mailbox + 2U * offset_of(i),
                                               slab_of(i) < end);
        }
        stale = 0;
#pragma unroll
        for (int i = 0; i < PIECES; i++) {
          stale |= staleness(pieces[i], stamp);
        }
      } while (stale != 0);
#pragma unroll
      for (int i = 0; i < PIECES; i++) {
        if (slab_of(i) < end) {
          *shared_at<uint2>(offset_of(i)) = unstamped(pieces[i]);
        }
      }
    }
  }

private:
  TT_DEVICE char *half_of_scratch(unsigned stamp) const {
    return member.work.scratch + stamp % 2 * static_cast<unsigned>(plan.half_bytes);
  }

  /* A stale word is two exchanges old, so a stamp that has wrapped still differs. */
  static TT_DEVICE unsigned staleness(Chunk piece, unsigned stamp) {
    if constexpr (sizeof(T) == 2) {
      const unsigned high = stamp << 16;
      return ((piece.x ^ high) | (piece.y ^ high) | (piece.z ^ high) | (piece.w ^ high)) >> 16;
    } else {
      return (piece.y ^ stamp) | (piece.w ^ stamp);
    }
  }

  static TT_DEVICE uint2 unstamped(Chunk piece) {
    constexpr unsigned LOW_HALVES = 0x5410;
    return sizeof(T) == 2 ? uint2{__byte_perm(piece.x, piece.y, LOW_HALVES),
                                  __byte_perm(piece.z, piece.w, LOW_HALVES)}
                          : uint2{piece.x, piece.z};
  }
};

} // namespace tt
