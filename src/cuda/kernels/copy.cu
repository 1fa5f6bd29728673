/* Strided copies and conversions. A block moves a tile that spans two axes: the destination's
 * fastest, and the source's. Where those differ, the tile turns round in shared memory. */
#include "cuda/arch/cluster.cuh"
#include "cuda/arch/divide.cuh"
#include "cuda/runtime/launch.cuh"

#include <algorithm>
#include <stdlib.h>

namespace tt {
namespace {

constexpr int THREADS = 256, BATCH = 16, TILE_BITS = 12;
static_assert(THREADS * BATCH == 1 << TILE_BITS);

struct Axis {
  int64_t extent, to, from; /* the strides are in bytes */
};

/* An element of a tile. Those of a thread are its first plus those of thread 0, in every field. */
struct Place {
  int along, across, turned;
  int64_t offset;
};

/* How threads take a tile's elements in one of the two views. */
struct Side {
  int along_shift, along_mask, across_shift, across_mask, along_bits;
  int64_t along_stride, across_stride;
  Place of_first_thread[BATCH];

  __host__ TT_DEVICE Place place_of(int element) const {
    const int along = element >> along_shift & along_mask;
    const int across = element >> across_shift & across_mask, at = across << along_bits | along;
    return {along, across, at + at / TT_WARP, along * along_stride + across * across_stride};
  }
};

struct Tiling {
  void *to;
  const void *from;
  uint64_t fill;
  double scale;
  Axis along, across; /* `along` is the destination's fastest */
  int along_bits;     /* the rest of TILE_BITS go across */
  bool turns;
  Side read, written;
  int rest_rank;
  Axis rest[TRIMTAB_MAX_RANK];
  tt_small_divisor along_tiles, across_tiles, rest_extents[TRIMTAB_MAX_RANK];
  int64_t tiles;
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
  const int thread = static_cast<int>(threadIdx.x);
  const Place read = t.read.place_of(thread), written = t.written.place_of(thread);
  int tile = static_cast<int>(blockIdx.x);
  const int64_t along = int64_t{divide(tile, t.along_tiles)} << t.along_bits;
  const int64_t across = int64_t{divide(tile, t.across_tiles)} << (TILE_BITS - t.along_bits);
  int64_t to_at = along * t.along.to + across * t.across.to;
  int64_t from_at = along * t.along.from + across * t.across.from;
#pragma unroll 1
  for (int axis = t.rest_rank - 1; axis >= 0; axis--) {
    const unsigned index = divide(tile, t.rest_extents[axis]);
    to_at += index * t.rest[axis].to;
    from_at += index * t.rest[axis].from;
  }
  char *to = static_cast<char *>(t.to) + to_at + written.offset;
  const char *from = static_cast<const char *>(t.from) + from_at + read.offset;
  const auto left_along = static_cast<int>(tt_min(t.along.extent - along, 1 << TILE_BITS));
  const auto left_across = static_cast<int>(tt_min(t.across.extent - across, 1 << TILE_BITS));
  const int2 to_read = {t.from ? left_along - read.along : 0, left_across - read.across};
  const int2 to_write = {left_along - written.along, left_across - written.across};
  const auto is_inside = [](const Place &step, int2 left) {
    return (step.along < left.x) & (step.across < left.y);
  };
  From given[BATCH];
  Word words[BATCH];
  pdl_wait_and_release();
#pragma unroll
  for (int i = 0; i < BATCH; i++) {
    const Place &step = t.read.of_first_thread[i];
    given[i] = is_inside(step, to_read)
                   ? *reinterpret_cast<const From *>(from + step.offset)
                   : static_cast<From>(static_cast<unsigned long long>(t.fill));
  }
#pragma unroll
  for (int i = 0; i < BATCH; i++) {
    words[i] = convert<Word>(given[i], t.scale);
  }
  if (t.turns) {
#pragma unroll
    for (int i = 0; i < BATCH; i++) {
      turned[read.turned + t.read.of_first_thread[i].turned] = words[i];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < BATCH; i++) {
      words[i] = turned[written.turned + i * (THREADS + THREADS / TT_WARP)];
    }
  }
#pragma unroll
  for (int i = 0; i < BATCH; i++) {
    const Place &step = t.written.of_first_thread[i];
    if (is_inside(step, to_write)) {
      *reinterpret_cast<Word *>(to + step.offset) = words[i];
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

/* Neighbouring threads go along, or if it `turns`, across. */
Side side_of(int along_bits, bool turns, int64_t along_stride, int64_t across_stride) {
  const int across_bits = TILE_BITS - along_bits;
  Side side = {turns ? across_bits : 0,
               (1 << along_bits) - 1,
               turns ? 0 : along_bits,
               (1 << across_bits) - 1,
               along_bits,
               along_stride,
               across_stride};
  for (int i = 0; i < BATCH; i++) {
    side.of_first_thread[i] = side.place_of(i * THREADS);
  }
  return side;
}

/* Moves pairs of elements as one, for as long as they adjoin and are aligned in both views. */
tt_copy widened(tt_copy copy) {
  const int last = copy.rank - 1;
  for (int bytes = tt_dtype_bytes(copy.to_dtype); bytes < 8; bytes *= 2) {
    int64_t counts = copy.extents[last];
    for (int axis = 0; axis < last; axis++) {
      counts |= copy.to_strides[axis] | copy.from_strides[axis];
    }
    const auto addresses =
        reinterpret_cast<uintptr_t>(copy.to) | reinterpret_cast<uintptr_t>(copy.from);
    if (copy.to_dtype != copy.from_dtype || counts % 2 != 0 || addresses % (2 * bytes) != 0 ||
        copy.to_strides[last] != 1 || (copy.from && copy.from_strides[last] != 1)) {
      break;
    }
    copy.extents[last] /= 2;
    for (int axis = 0; axis < last; axis++) {
      copy.to_strides[axis] /= 2, copy.from_strides[axis] /= 2;
    }
    copy.fill = (copy.fill & ((UINT64_C(1) << 8 * bytes) - 1)) | copy.fill << 8 * bytes;
    copy.to_dtype = copy.from_dtype = bytes == 1   ? TRIMTAB_FLOAT16
                                      : bytes == 2 ? TRIMTAB_FLOAT32
                                                   : TRIMTAB_FLOAT64;
  }
  return copy;
}

Tiling tiling_of(const tt_copy &copy) {
  const auto axis_at = [&](int axis) {
    return axis < 0
               ? Axis{1, 0, 0}
               : Axis{copy.extents[axis], copy.to_strides[axis] * tt_dtype_bytes(copy.to_dtype),
                      copy.from_strides[axis] * tt_dtype_bytes(copy.from_dtype)};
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
  t.read = side_of(t.along_bits, t.turns, t.along.from, t.across.from);
  t.written = side_of(t.along_bits, false, t.along.to, t.across.to);
  t.along_tiles = tt_small_divisor_of(tt_divide_up(t.along.extent, 1 << t.along_bits));
  t.across_tiles =
      tt_small_divisor_of(tt_divide_up(t.across.extent, 1 << (TILE_BITS - t.along_bits)));
  t.tiles = int64_t{t.along_tiles.value} * t.across_tiles.value;
  for (int axis = 0; axis < along; axis++) {
    if (axis != across) {
      t.rest_extents[t.rest_rank] = tt_small_divisor_of(copy.extents[axis]);
      t.rest[t.rest_rank++] = axis_at(axis);
      t.tiles *= copy.extents[axis];
    }
  }
  return t;
}

} // namespace

trimtab_status launch_copy(const trimtab_context *context, const tt_copy *copy) {
  const tt_copy wide = widened(*copy);
  Tiling tiling = tiling_of(wide);
  if (tiling.tiles >= INT32_MAX) { /* more than a grid has, so it goes in halves */
    const auto axis = std::max_element(wide.extents, wide.extents + wide.rank) - wide.extents;
    const int64_t first = wide.extents[axis] / 2;
    tt_copy half = wide;
    half.extents[axis] = first;
    TT_TRY(launch_copy(context, &half));
    half.extents[axis] = wide.extents[axis] - first;
    half.to = static_cast<char *>(wide.to) +
              first * wide.to_strides[axis] * tt_dtype_bytes(wide.to_dtype);
    half.from = static_cast<const char *>(wide.from) +
                first * wide.from_strides[axis] * tt_dtype_bytes(wide.from_dtype);
    return launch_copy(context, &half);
  }
  void *arguments[] = {&tiling};
  return launch(context, kernel_of(wide), {static_cast<unsigned>(tiling.tiles), THREADS},
                arguments);
}

} // namespace tt
