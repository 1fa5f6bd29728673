/* Stores of misaligned vectors. In pieces, a warp sends L2 each sector up to six times, nearly
 * empty. So where the vectors of neighbouring lanes adjoin, a lane stores the aligned 16 bytes that
 * straddle them, and only the ends of a run go in pieces. */
#pragma once

#include "cuda/arch/vectors.cuh"

namespace tt {

/* Among whichever lanes happen to store together, which changes no byte that is stored. */
class RealignedStore {
  static constexpr int HALVES = TT_VECTOR_BYTES / 2;
  const unsigned lanes = __activemask();
  bool follows, is_followed;

public:
  /* For a vector of `count` elements, `offset` elements into each output. */
  TT_DEVICE RealignedStore(int64_t offset, int count) {
    const unsigned own = 1U << threadIdx.x % TT_WARP, full = __ballot_sync(lanes, count >= HALVES);
    follows = __shfl_up_sync(lanes, offset, 1) + HALVES == offset && (full & full << 1 & own) != 0;
    is_followed = (__ballot_sync(lanes, follows) >> 1 & own) != 0;
  }

  /* The vector lies from `misalignment` to `end` past a word's address. */
  TT_DEVICE void store(char *to, Vector vector, int misalignment, int end) const {
    const int past = static_cast<int>(reinterpret_cast<uintptr_t>(to) % TT_VECTOR_BYTES);
    store_whole(to - past, straddle(vector, past + misalignment), follows);
    store_pieces<short>(to, vector, misalignment, follows ? TT_VECTOR_BYTES - past : misalignment,
                        is_followed ? TT_VECTOR_BYTES - past : end);
  }

private:
  TT_DEVICE unsigned previous(unsigned word) const { return __shfl_up_sync(lanes, word, 1); }

  /* The last `bytes` of the previous lane's vector, and then the start of this one's. */
  TT_DEVICE Vector straddle(Vector own, int bytes) const {
    unsigned words[] = {previous(own.x), previous(own.y), previous(own.z), previous(own.w),
                        own.x,           own.y,           own.z,           own.w};
#pragma unroll
    for (int hop = 2; hop > 0; hop--) {
#pragma unroll
      for (int i = 7; i >= hop; i--) {
        words[i] = bytes & hop * 4 ? words[i - hop] : words[i];
      }
    }
    const auto word = [&](int i) { return __funnelshift_l(words[i - 1], words[i], 8 * bytes); };
    return {word(4), word(5), word(6), word(7)};
  }
};

} // namespace tt
