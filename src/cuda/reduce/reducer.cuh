/* Merging states across threads, always in an order that the launch fixes. `M` says how states
 * merge: an Op, or Sums. */
#pragma once

#include "cuda/arch/cluster.cuh"
#include "cuda/kernels/op.cuh"

namespace tt {

template <class M> TT_DEVICE typename M::State read_state(const typename M::real *at, int stride) {
  typename M::State state{};
#pragma unroll
  for (int i = 0; i < M::STATE; i++) {
    state[i] = at[i * stride];
  }
  return state;
}

template <class M>
TT_DEVICE void write_state(typename M::real *at, int stride, const typename M::State &state) {
#pragma unroll
  for (int i = 0; i < M::STATE; i++) {
    at[i * stride] = state[i];
  }
}

template <class M> TT_DEVICE void merge_lanes(typename M::State &state, int width);

/* In two passes of plain sums, which is half the work of merging pair by pair. The first lane's
 * state is empty only if all are. */
template <class M> TT_DEVICE void merge_moments(typename M::State &state, int width) {
  using real = typename M::real;
  using Math = typename M::Math;
  const real own = state[Math::MOMENTS_COUNT];
  const real shift = __shfl_sync(~0U, state[Math::MOMENTS_HIGH], 0, width);
  const real distance = own > 0 ? Math::moments_distance(state, shift) : 0;
  Words<real, 2> sums = {{own, own * distance}};
  merge_lanes<Sums<real, 2>>(sums, width);
  const real step = sums[1] * lane_reciprocal(lane_max(sums[0], real{1})), gap = distance - step;
  Words<real, 1> squares = {{state[Math::MOMENTS_SQUARES] + gap * (gap * own)}};
  merge_lanes<Sums<real, 1>>(squares, width);
  state[Math::MOMENTS_COUNT] = sums[0];
  state[Math::MOMENTS_SQUARES] = squares[0];
  Math::moments_set_mean(state, shift, step);
}

/* Merges over each `width` neighbouring lanes, a power of two. The first of them has the result. */
template <class M> TT_DEVICE void merge_lanes(typename M::State &state, int width) {
  const auto merge_at = [&](int distance) {
    typename M::State other{};
#pragma unroll
    for (int i = 0; i < M::STATE; i++) {
      other[i] = __shfl_xor_sync(~0U, state[i], distance);
    }
    M::merge(state, other);
  };
  if constexpr (M::SHIFTED) {
    if (width > 1) {
      merge_moments<M>(state, width);
    }
  } else if (M::ADDITIVE && M::STATE <= 2 && width == TT_WARP) {
#pragma unroll
    for (int distance = TT_WARP / 2; distance > 0; distance /= 2) {
      merge_at(distance);
    }
  } else {
#pragma unroll 1
    for (int distance = width / 2; distance > 0; distance /= 2) {
      merge_at(distance);
    }
  }
}

/* After merge_lanes, gives all lanes the first one's bits. Addition commutes, so sums have them. */
template <class M> TT_DEVICE void share_lanes(typename M::State &state, int width) {
  if constexpr (!M::ADDITIVE && !M::SHIFTED) {
#pragma unroll
    for (int i = 0; i < M::STATE; i++) {
      state[i] = __shfl_sync(~0U, state[i], 0, width);
    }
  }
}

/* Each `width` lanes merge the states entry(0) to entry(count - 1). */
template <class M, class Entry>
TT_DEVICE typename M::State merge_entries(int count, int width, Entry entry) {
  int at = static_cast<int>(threadIdx.x) & (width - 1);
  typename M::State state = at < count ? entry(at) : M::empty();
  if constexpr (M::SHIFTED) {
    if (count > width) {
      typename M::real elements = 0, shift = 0, sums[2] = {};
      M::Math::moments_reopen(state, &elements, &shift, sums);
#pragma unroll 4
      for (at += width; at < count; at += width) {
        M::Math::moments_reopen(entry(at), &elements, &shift, sums);
      }
      M::Math::moments_close(elements, shift, sums, state);
    }
  } else {
#pragma unroll 4
    for (at += width; at < count; at += width) {
      M::merge(state, entry(at));
    }
  }
  merge_lanes<M>(state, width);
  return state;
}

TT_DEVICE int lanes_for(int entries) { return min(TT_WARP, 1 << (32 - __clz(entries - 1))); }

/* The block merges entry(group, 0 to entries - 1) for each of `groups`, and one thread hands each
 * result to done(group, state). */
template <class M, class Entry, class Done>
TT_DEVICE void merge_groups(int groups, int entries, Entry entry, Done done) {
  const int threads = static_cast<int>(blockDim.x);
  int width = lanes_for(entries);
  while (width > 1 && groups * width > threads) {
    width /= 2;
  }
  const int log_width = __ffs(width) - 1;
#pragma unroll 1
  for (int first = 0; first < groups; first += threads >> log_width) {
    const int group = first + static_cast<int>(threadIdx.x >> log_width);
    const auto state = merge_entries<M>(group < groups ? entries : 0, width,
                                        [&](int at) { return entry(group, at); });
    if (group < groups && (threadIdx.x & (width - 1)) == 0) {
      done(group, state);
    }
  }
}

/* The threads that share a row: part of a warp, a warp, several warps, or those of several blocks
 * in a cluster. Warps post their states in a partials buffer that each of them then merges. Two
 * buffers take turns, so one barrier for each merge is enough. Reducers that always merge TOGETHER
 * share the block's barrier, since a multiprocessor has few. */
template <class M, bool TOGETHER = false> struct Reducer {
  using real = typename M::real;
  int lanes, blocks;
  int index, lane,
      block; /* the reducer within its block; the thread and the block within the reducer */
  real *partials;
  uint64_t *mbarriers;

  TT_DEVICE int warps() const { return (lanes + TT_WARP - 1) / TT_WARP; }
  TT_DEVICE int own_entry() const { return block * warps() + lane / TT_WARP; }
  TT_DEVICE Mbarrier mbarrier(int turn) const {
    return {shared_address(mbarriers + 2 * index + turn)};
  }

  /* Every thread of the cluster calls this before the first merge. */
  TT_DEVICE void assemble() const {
    if (blocks > 1) {
#pragma unroll 1
      for (int turn = lane; turn < 2; turn += lanes) {
        mbarrier(turn).initialise();
      }
      cluster_sync();
    }
  }

  /* Every thread gets the same bits. `round` counts this reducer's merges. */
  TT_DEVICE void merge(typename M::State &state, int round) const {
    int width = min(lanes, TT_WARP);
    merge_lanes<M>(state, width);
    const int entries = blocks * warps();
    if (entries > 1) {
      real *buffer = partials + (2 * index + (round & 1)) * entries * M::STATE;
      post(state, buffer, entries, round);
      width = lanes_for(entries);
      state = merge_entries<M>(entries, width,
                               [&](int at) { return read_state<M>(buffer + at, entries); });
    }
    share_lanes<M>(state, width);
  }

private:
  TT_DEVICE void post(typename M::State &state, real *buffer, int entries, int round) const {
    if (blocks == 1) {
      if (lane % TT_WARP == 0) {
        write_state<M>(buffer + own_entry(), entries, state);
      }
      if constexpr (TOGETHER) {
        __syncthreads();
      } else {
        named_barrier(index + 1, lanes);
      }
      return;
    }
    const Mbarrier full = mbarrier(round & 1);
    share_lanes<M>(state, TT_WARP);
    if (lane == 0) {
      full.expect(entries * M::STATE * static_cast<int>(sizeof(real)));
    }
    if (lane % TT_WARP < blocks) {
#pragma unroll
      for (int i = 0; i < M::STATE; i++) {
        full.send(lane % TT_WARP, buffer + i * entries + own_entry(), state[i]);
      }
    }
    full.wait(round >> 1 & 1);
  }
};

} // namespace tt
