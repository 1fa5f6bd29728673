/* How one operand of a product travels: from memory to a panel in shared memory, which holds one
 * step of k for the whole tile, and from there to each warp's registers, a slice at a time.
 *
 * An operand's width runs along m or n, and its depth along k. A panel has the operand's own
 * orientation: its rows are contiguous in memory, and are either depths or places in the width. */
#pragma once

#include "cuda/arch/cluster.cuh"
#include "cuda/arch/mma.cuh"
#include "cuda/arch/vectors.cuh"
#include "plan/gpu/rnn/product.h"

namespace tt {

constexpr int GROUP = 16; /* the width of a fragment */

template <class A, int WIDTH, int STEP_BYTES, bool ROWS_ARE_DEPTHS> struct Panel {
  using Math = A;
  using T = typename A::type;
  static constexpr bool IS_TENSOR = A::USES_TENSOR_CORES, IS_BY_DEPTH = ROWS_ARE_DEPTHS;
  static constexpr int SIZE = sizeof(T), DEPTH = STEP_BYTES / SIZE, BYTES = WIDTH * STEP_BYTES;
  static constexpr int ROW_BYTES = IS_BY_DEPTH ? WIDTH * SIZE : STEP_BYTES;
  static constexpr int SLICE = IS_TENSOR ? 32 / SIZE : 1; /* the depth of a fragment */

  /* Each row's vectors are permuted, so that the rows that a warp reads at once share no bank. */
  static TT_DEVICE unsigned offset_of(unsigned row, unsigned byte) {
    const unsigned twist = IS_BY_DEPTH && !IS_TENSOR  ? 0
                           : IS_BY_DEPTH && SIZE == 4 ? row % 4 * 2
                           : ROW_BYTES == 64          ? row / 2 % 4
                                                      : row % 8;
    return row * ROW_BYTES + (byte ^ twist * TT_VECTOR_BYTES);
  }

  /* `rows` must keep the permutation, and `bytes` have no bit in common with the first place's. */
  static TT_DEVICE unsigned moved(unsigned offset, int rows, int bytes) {
    constexpr int PERMUTED = IS_BY_DEPTH && !IS_TENSOR ? 0 : 7 * TT_VECTOR_BYTES;
    return (offset ^ (bytes & PERMUTED)) + (bytes & ~PERMUTED) + rows * ROW_BYTES;
  }
};

/* A thread's share of filling panels, step after step. What lies outside the operand reads as 0. */
template <class Panel, int THREADS> class Fetcher {
  using T = typename Panel::T;
  static constexpr int ROW_VECTORS = Panel::ROW_BYTES / TT_VECTOR_BYTES,
                       ROWS = THREADS / ROW_VECTORS;
  static constexpr int VECTORS = Panel::BYTES / TT_VECTOR_BYTES / THREADS;
  const T *from;
  int64_t pitch;
  unsigned to;
  int rows_left, columns_left;

  TT_DEVICE void advance() {
    from += Panel::IS_BY_DEPTH ? Panel::DEPTH * pitch : Panel::DEPTH;
    (Panel::IS_BY_DEPTH ? rows_left : columns_left) -= Panel::DEPTH;
  }

public:
  TT_DEVICE Fetcher(const void *data, int64_t width_stride, int64_t depth_stride, int64_t first,
                    int width, int64_t first_depth, int depth) {
    const int row = threadIdx.x / ROW_VECTORS;
    const int column = threadIdx.x % ROW_VECTORS * (TT_VECTOR_BYTES / Panel::SIZE);
    pitch = Panel::IS_BY_DEPTH ? depth_stride : width_stride;
    from = static_cast<const T *>(data) + column +
           (Panel::IS_BY_DEPTH ? (first_depth + row) * pitch + first
                               : (first + row) * pitch + first_depth);
    to = Panel::offset_of(row, column * Panel::SIZE);
    rows_left = (Panel::IS_BY_DEPTH ? depth : width) - row;
    columns_left = (Panel::IS_BY_DEPTH ? width : depth) - column;
  }

  TT_DEVICE void fetch_aligned(unsigned panel) {
#pragma unroll
    for (int i = 0; i < VECTORS; i++) {
      cp_async_or_clear(panel + Panel::moved(to, i * ROWS, 0), from + i * ROWS * pitch,
                        i * ROWS < rows_left && columns_left > 0);
    }
    advance();
  }

  TT_DEVICE void fetch_anywhere(unsigned panel) {
#pragma unroll 1
    for (int i = 0; i < VECTORS; i++) {
      const unsigned slot = panel + Panel::moved(to, i * ROWS, 0);
      if (i * ROWS < rows_left && columns_left > 0) {
        fetch_ragged(slot, from + i * ROWS * pitch, min(columns_left, TT_VECTOR_BYTES));
      } else {
        fetch_halves(slot, from, 0, 0);
      }
    }
    advance();
  }
};

/* A lane's share of reading fragments. On tensor cores a fragment is two halves of the width by two
 * of the depth, in the order that mma takes them. Otherwise it is the lane's own rows of a or
 * columns of b, which are those that it would have of an mma's sums. */
template <class Panel, bool IS_A> class Reader {
  using T = typename Panel::T;
  static constexpr bool READS_MATRICES =
      Panel::IS_TENSOR && (Panel::SIZE == 2 || !Panel::IS_BY_DEPTH);
  unsigned origin;

  static TT_DEVICE int width_half(int word) { return IS_A ? word % 2 : word / 2; }
  static TT_DEVICE int depth_half(int word) { return IS_A ? word / 2 : word % 2; }

  TT_DEVICE const char *at(const char *panel, int place, int depth) const {
    return panel + (Panel::IS_BY_DEPTH ? Panel::moved(origin, depth, place * Panel::SIZE)
                                       : Panel::moved(origin, place, depth * Panel::SIZE));
  }

public:
  using Fragment = std::conditional_t<Panel::IS_TENSOR, unsigned[4], T[IS_A ? 2 : 4]>;

  /* `first` is where the warp's width starts. */
  TT_DEVICE explicit Reader(int first) {
    const int lane = threadIdx.x % TT_WARP;
    int place = IS_A || Panel::IS_TENSOR ? lane / 4 : lane % 4 * 2;
    int depth = Panel::IS_TENSOR ? lane % 4 : 0;
    if constexpr (READS_MATRICES) {
      place = width_half(lane / 8) * GROUP / 2;
      depth = depth_half(lane / 8) * Panel::SLICE / 2;
      (Panel::IS_BY_DEPTH ? depth : place) += lane % 8;
    }
    origin = Panel::IS_BY_DEPTH ? Panel::offset_of(depth, (first + place) * Panel::SIZE)
                                : Panel::offset_of(first + place, depth * Panel::SIZE);
  }

  TT_DEVICE void read(const char *panel, int group, int slice, Fragment &fragment) const {
    const int place = group * GROUP, depth = slice * Panel::SLICE;
    if constexpr (READS_MATRICES) {
      read_matrices<Panel::IS_BY_DEPTH>(shared_address(at(panel, place, depth)), fragment);
    } else if constexpr (Panel::IS_TENSOR) {
#pragma unroll
      for (int i = 0; i < 4; i++) {
        fragment[i] = *reinterpret_cast<const unsigned *>(
            at(panel, place + width_half(i) * GROUP / 2, depth + depth_half(i) * Panel::SLICE / 2));
      }
    } else {
      constexpr int RUN = IS_A ? 1 : 2;
      struct alignas(RUN * sizeof(T)) Run {
        T values[RUN];
      };
#pragma unroll
      for (int half = 0; half < 2; half++) {
        const Run run = *reinterpret_cast<const Run *>(at(panel, place + half * GROUP / 2, depth));
        memcpy(fragment + half * RUN, &run, sizeof run);
      }
    }
    if constexpr (Panel::IS_TENSOR) {
#pragma unroll
      for (unsigned &word : fragment) {
        word = Panel::Math::rounded(word);
      }
    }
  }
};

} // namespace tt
