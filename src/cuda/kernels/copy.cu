/* Strided copies and conversions. A block moves a tile that spans two axes: the destination's
 * fastest, and the source's. Where those differ, the tile turns round in shared memory. */
#include "cuda/arch/cluster.cuh"
#include "cuda/runtime/launch.cuh"

#include <stdlib.h>

namespace tt {
namespace {

constexpr int THREADS = 256, BATCH = 8, TILE_BITS = 11;
static_assert(THREADS * BATCH == 1 << TILE_BITS);

struct Axis {
  int64_t extent, to, from;
};

struct Tiling {
  void *to;
  const void *from;
  uint64_t fill;
  double scale;
  Axis along, across; /* `along` is the destination's fastest */
  int along_bits;     /* the rest of TILE_BITS go across */
  bool turns;
  int rest_rank;
  Axis rest[TRIMTAB_MAX_RANK];
  int64_t along_tiles, across_tiles, tiles;
};

template <class To, class From> TT_DEVICE To convert(From value, double scale) {
  using real =
      std::conditional_t<std::is_same_v<To, double> || std::is_same_v<From, double>, double, float>;
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_same_v<From, int8_t>) {
    return static_cast<To>(value * static_cast<real>(scale));
  } else if constexpr (!std::is_same_v<To, int8_t>) {
    return static_cast<To>(static_cast<real>(value));
  } else {
    const real steps = rint(static_cast<real>(value) / static_cast<real>(scale));
    return static_cast<To>(isnan(steps) ? 0 : fmin(fmax(steps, real{INT8_MIN}), real{INT8_MAX}));
  }
}

template <class Word, class From>
__global__ void __launch_bounds__(THREADS) copy_kernel(const __grid_constant__ Tiling t) {
  __shared__ Word turned[(THREADS + THREADS / TT_WARP) * BATCH];
  const auto padded = [](int at) { return at + at / TT_WARP; };
  const int across_bits = TILE_BITS - t.along_bits;
  pdl_wait_and_release();
  for (int64_t tile = blockIdx.x; tile < t.tiles; tile += gridDim.x) {
    const int64_t along = tile % t.along_tiles << t.along_bits;
    const int64_t across = tile / t.along_tiles % t.across_tiles << across_bits;
    int64_t to = along * t.along.to + across * t.across.to;
    int64_t from = along * t.along.from + across * t.across.from;
    int64_t rest = tile / t.along_tiles / t.across_tiles;
    for (int axis = t.rest_rank - 1; axis >= 0; rest /= t.rest[axis--].extent) {
      to += rest % t.rest[axis].extent * t.rest[axis].to;
      from += rest % t.rest[axis].extent * t.rest[axis].from;
    }
    const auto is_inside = [&](int2 at) {
      return along + at.x < t.along.extent && across + at.y < t.across.extent;
    };
    const auto written = [&](int i) {
      const int at = i * THREADS + static_cast<int>(threadIdx.x);
      return int2{at & ((1 << t.along_bits) - 1), at >> t.along_bits};
    };
    const auto read = [&](int i) {
      const int at = i * THREADS + static_cast<int>(threadIdx.x);
      return t.turns ? int2{at >> across_bits, at & ((1 << across_bits) - 1)} : written(i);
    };
    From given[BATCH];
    Word words[BATCH];
#pragma unroll
    for (int i = 0; i < BATCH; i++) {
      const int2 at = read(i);
      given[i] =
          t.from && is_inside(at)
              ? static_cast<const From *>(t.from)[from + at.x * t.along.from + at.y * t.across.from]
              : static_cast<From>(static_cast<unsigned long long>(t.fill));
    }
#pragma unroll
    for (int i = 0; i < BATCH; i++) {
      words[i] = convert<Word>(given[i], t.scale);
    }
    if (t.turns) {
      __syncthreads();
#pragma unroll
      for (int i = 0; i < BATCH; i++) {
        turned[padded(read(i).y << t.along_bits | read(i).x)] = words[i];
      }
      __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < BATCH; i++) {
      const int2 at = written(i);
      if (is_inside(at)) {
        static_cast<Word *>(t.to)[to + at.x * t.along.to + at.y * t.across.to] =
            t.turns ? turned[padded(i * THREADS + static_cast<int>(threadIdx.x))] : words[i];
      }
    }
  }
}

template <class To, class From = To> Kernel &copier() { return kernel<copy_kernel<To, From>>; }

/* Calls `use` with a value of a type that can be converted. */
template <class Use> Kernel &with_convertible(trimtab_dtype dtype, Use use) {
  return dtype == TRIMTAB_INT8       ? use(int8_t{})
         : dtype == TRIMTAB_FLOAT16  ? use(__half{})
         : dtype == TRIMTAB_BFLOAT16 ? use(__nv_bfloat16{})
         : dtype == TRIMTAB_FLOAT64  ? use(double{})
                                     : use(float{});
}

Kernel &mover(trimtab_dtype dtype) {
  const int bytes = tt_dtype_bytes(dtype);
  return bytes == 1   ? copier<uint8_t>()
         : bytes == 2 ? copier<uint16_t>()
         : bytes == 4 ? copier<uint32_t>()
                      : copier<uint64_t>();
}

Kernel &kernel_of(const tt_copy &copy) {
  if (copy.to_dtype == copy.from_dtype) {
    return mover(copy.to_dtype);
  }
  return with_convertible(copy.to_dtype, [&](auto to) -> Kernel & {
    return with_convertible(copy.from_dtype, [&](auto from) -> Kernel & {
      if constexpr (std::is_same_v<decltype(to), decltype(from)>) {
        return mover(copy.to_dtype);
      } else {
        return copier<decltype(to), decltype(from)>();
      }
    });
  });
}

int bits_for(int64_t extent) { return __builtin_ctzll(tt_power_of_two_up(extent)); }

Tiling tiling_of(const tt_copy &copy) {
  const auto axis_at = [&](int axis) {
    return axis < 0 ? Axis{1, 0, 0}
                    : Axis{copy.extents[axis], copy.to_strides[axis], copy.from_strides[axis]};
  };
  const int along = copy.rank - 1;
  int fastest = along;
  for (int axis = 0; axis < along; axis++) {
    const int64_t stride = llabs(copy.from_strides[axis]);
    fastest = stride != 0 && stride < llabs(copy.from_strides[fastest]) ? axis : fastest;
  }
  const int across = fastest != along ? fastest : along - 1;
  Tiling t = {};
  t.to = copy.to, t.from = copy.from, t.fill = copy.fill, t.scale = copy.scale;
  t.along = axis_at(along), t.across = axis_at(across);
  t.turns = fastest != along;
  const int left_across =
      t.turns ? static_cast<int>(tt_min(bits_for(t.across.extent), TILE_BITS / 2)) : 0;
  t.along_bits = static_cast<int>(tt_min(bits_for(t.along.extent), TILE_BITS - left_across));
  t.along_tiles = tt_divide_up(t.along.extent, 1 << t.along_bits);
  t.across_tiles = tt_divide_up(t.across.extent, 1 << (TILE_BITS - t.along_bits));
  t.tiles = t.along_tiles * t.across_tiles;
  for (int axis = 0; axis < along; axis++) {
    if (axis != across) {
      t.rest[t.rest_rank++] = axis_at(axis);
      t.tiles *= copy.extents[axis];
    }
  }
  return t;
}

} // namespace

trimtab_status launch_copy(const trimtab_context *context, const tt_copy *copy) {
  Tiling tiling = tiling_of(*copy);
  void *arguments[] = {&tiling};
  return launch(context, kernel_of(*copy),
                {static_cast<unsigned>(tt_min(tiling.tiles, INT32_MAX)), THREADS}, arguments);
}

} // namespace tt
