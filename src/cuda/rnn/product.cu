/* Matrix products. A block keeps several steps of k in flight to shared memory, and each warp reads
 * the fragments of the next slice while it multiplies those of this one. */
#include "cuda/rnn/dots.cuh"
#include "cuda/rnn/product_panel.cuh"
#include "cuda/runtime/launch.cuh"

namespace tt {
namespace {

struct ProductWork {
  tt_product product;
  tt_product_plan plan;
  void *scratch;
};

/* What one block takes. */
struct Share {
  int index, part;
  int64_t row, column, first_depth;
  int rows, columns, depth;
};

TT_DEVICE Share share_of(const ProductWork &work, int rows, int columns) {
  unsigned rest = blockIdx.x;
  const auto next = [&](int64_t count) {
    const unsigned taken = rest % static_cast<unsigned>(count);
    rest /= static_cast<unsigned>(count);
    return int64_t{taken};
  };
  Share share;
  share.column = next(work.plan.tiles_across) * columns;
  share.row = next(work.plan.tiles_down) * rows;
  share.index = static_cast<int>(next(work.product.count));
  share.part = static_cast<int>(next(work.plan.parts));
  share.first_depth = int64_t{share.part} * work.plan.part_depth;
  share.rows = static_cast<int>(tt_min(rows, work.product.m - share.row));
  share.columns = static_cast<int>(tt_min(columns, work.product.n - share.column));
  share.depth = static_cast<int>(tt_min(work.plan.part_depth, work.product.k - share.first_depth));
  return share;
}

/* Where a block's sums go: c, or its part of the scratch. */
struct Target {
  tt_matrix matrix;
  trimtab_dtype dtype;
  bool accumulates;
};

template <class real> TT_DEVICE Target target_of(const ProductWork &work, const Share &share) {
  const tt_product &product = work.product;
  if (work.plan.parts == 1) {
    return {product.c[share.index], product.c_dtype, product.accumulates};
  }
  const int64_t pitch = work.plan.parts * product.n;
  return {
      {static_cast<real *>(work.scratch) + share.index * product.m * pitch + share.part * product.n,
       pitch, 1},
      sizeof(real) == 4 ? TRIMTAB_FLOAT32 : TRIMTAB_FLOAT64,
      false};
}

/* One warp's sums, in groups that each have the layout of two mma results side by side. */
template <class A, tt_tile_size SIZE, bool A_IS_TRANSPOSED> class WarpTile {
  using real = typename A::real;
  static constexpr tt_product_tile TILE = tt_product_tile_of(SIZE);
  static constexpr int THREADS = tt_product_threads(TILE), STAGES = TILE.stages;
  static constexpr int STAGE_BYTES = tt_product_stage_bytes(TILE);
  static constexpr int ROWS = TILE.rows / TILE.warps_down, ACROSS = TILE.warps_across;
  static constexpr int COLUMNS = TILE.columns / ACROSS;
  using PanelA = Panel<A, TILE.rows, TILE.step_bytes, A_IS_TRANSPOSED>;
  using PanelB = Panel<A, TILE.columns, TILE.step_bytes, true>;
  static constexpr int SLICES = PanelA::DEPTH / PanelA::SLICE;

  struct Slice {
    typename Reader<PanelA, true>::Fragment a[ROWS / GROUP];
    typename Reader<PanelB, false>::Fragment b[COLUMNS / GROUP];
  };

  const int first_row = threadIdx.x / TT_WARP / ACROSS * ROWS;
  const int first_column = threadIdx.x / TT_WARP % ACROSS * COLUMNS;
  const Reader<PanelA, true> reader_a{first_row};
  const Reader<PanelB, false> reader_b{first_column};
  real sums[ROWS / GROUP][COLUMNS / 8][4] = {};

  TT_DEVICE void read(int stage_at, int slice, Slice &into) const {
#pragma unroll
    for (int i = 0; i < ROWS / GROUP; i++) {
      reader_a.read(shared_memory() + stage_at, i, slice, into.a[i]);
    }
#pragma unroll
    for (int i = 0; i < COLUMNS / GROUP; i++) {
      reader_b.read(shared_memory() + stage_at + PanelA::BYTES, i, slice, into.b[i]);
    }
  }

  TT_DEVICE void multiply(const Slice &slice) {
#pragma unroll
    for (int j = 0; j < COLUMNS / 8; j++) {
#pragma unroll
      for (int i = 0; i < ROWS / GROUP; i++) {
        const auto *a = slice.a[i], *b = slice.b[j / 2] + j % 2 * 2;
        if constexpr (A::USES_TENSOR_CORES) {
          A::multiply_add(sums[i][j], {a[0], a[1], a[2], a[3]}, {b[0], b[1]});
        } else {
#pragma unroll
          for (int e = 0; e < 4; e++) {
            sums[i][j][e] = fma(a[e / 2], b[e % 2], sums[i][j][e]);
          }
        }
      }
    }
  }

  /* Stores a group of rows from shared memory, with neighbouring lanes on neighbouring columns. */
  template <int PITCH>
  static TT_DEVICE void store_group(const real *group, const Target &target, int64_t at, int rows,
                                    int columns) {
    constexpr int LANES = tt_min(COLUMNS, TT_WARP), JUMP = TT_WARP / LANES, BATCH = GROUP / JUMP;
    const int row = threadIdx.x % TT_WARP / LANES;
    const tt_matrix &c = target.matrix;
    with_type<real>(target.dtype, c.data, [&](auto *data) {
#pragma unroll 1
      for (int column = threadIdx.x % LANES; column < min(columns, COLUMNS); column += LANES) {
        auto *to = data + at + row * c.row_stride + column * c.column_stride;
        std::remove_pointer_t<decltype(data)> old[BATCH] = {};
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
          if (target.accumulates && row + i * JUMP < rows) {
            old[i] = to[i * JUMP * c.row_stride];
          }
        }
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
          const real sum = group[(row + i * JUMP) * PITCH + column] + static_cast<real>(old[i]);
          if (row + i * JUMP < rows) {
            to[i * JUMP * c.row_stride] = sum;
          }
        }
      }
    });
  }

public:
  /* The whole block calls this together. It leaves shared memory free. */
  template <bool IS_ALIGNED>
  TT_DEVICE void add(const tt_matrix &a, const tt_matrix &b, const Share &share) {
    Fetcher<PanelA, THREADS> fetcher_a(a.data, a.row_stride, a.column_stride, share.row, share.rows,
                                       share.first_depth, share.depth);
    Fetcher<PanelB, THREADS> fetcher_b(b.data, b.column_stride, b.row_stride, share.column,
                                       share.columns, share.first_depth, share.depth);
    const auto fetch = [&](int stage_at) {
      const unsigned panel = shared_address(shared_memory()) + stage_at;
      if constexpr (IS_ALIGNED) {
        fetcher_a.fetch_aligned(panel), fetcher_b.fetch_aligned(panel + PanelA::BYTES);
      } else {
        fetcher_a.fetch_anywhere(panel), fetcher_b.fetch_anywhere(panel + PanelA::BYTES);
      }
      cp_async_commit();
    };
    int reading = 0, filling = 0;
#pragma unroll 1
    for (; filling < (STAGES - 1) * STAGE_BYTES; filling += STAGE_BYTES) {
      fetch(filling);
    }
    cp_async_wait<STAGES - 2>();
    __syncthreads();
    Slice slices[2];
    read(reading, 0, slices[0]);
#pragma unroll 1
    for (int left = share.depth; left > 0; left -= PanelA::DEPTH) {
#pragma unroll
      for (int slice = 0; slice < SLICES; slice++) {
        if (slice == SLICES - 1) { /* which is in registers, so its stage can be filled again */
          cp_async_wait<STAGES - 2>();
          __syncthreads();
          filling = reading;
          reading = reading == (STAGES - 1) * STAGE_BYTES ? 0 : reading + STAGE_BYTES;
        }
        read(reading, (slice + 1) % SLICES, slices[(slice + 1) % 2]);
        if (slice == 0) {
          fetch(filling);
        }
        multiply(slices[slice % 2]);
      }
    }
    cp_async_wait<0>();
    __syncthreads();
  }

  TT_DEVICE void store(const Target &target, const Share &share) {
    constexpr int PITCH = COLUMNS + 8;
    const int lane = threadIdx.x % TT_WARP;
    real *group = shared_at<real>(0) + threadIdx.x / TT_WARP * GROUP * PITCH;
#pragma unroll 1
    for (int row = first_row; row < min(first_row + ROWS, share.rows); row += GROUP) {
#pragma unroll
      for (int at = 0; at < COLUMNS / 2; at++) {
        const int j = at / 4, e = at % 4;
        group[(e / 2 * 8 + lane / 4) * PITCH + j * 8 + lane % 4 * 2 + e % 2] = sums[0][j][e];
        /* Moving the later groups up lets this loop stay rolled. */
#pragma unroll
        for (int i = 1; i < ROWS / GROUP; i++) {
          sums[i - 1][j][e] = sums[i][j][e];
        }
      }
      __syncwarp();
      store_group<PITCH>(group, target,
                         (share.row + row) * target.matrix.row_stride +
                             (share.column + first_column) * target.matrix.column_stride,
                         share.rows - row, share.columns - first_column);
      __syncwarp();
    }
  }
};

template <class A, tt_tile_size SIZE, bool A_IS_TRANSPOSED>
__global__ void __launch_bounds__(tt_product_threads(tt_product_tile_of(SIZE)),
                                  tt_product_tile_of(SIZE).resident)
    product_kernel(const __grid_constant__ ProductWork work) {
  constexpr tt_product_tile TILE = tt_product_tile_of(SIZE);
  const Share share = share_of(work, TILE.rows, TILE.columns);
  WarpTile<A, SIZE, A_IS_TRANSPOSED> tile;
  pdl_wait_and_release();
#pragma unroll 1
  for (int term = 0; term < work.product.terms; term++) {
    const tt_matrix &a = work.product.a[share.index][term], &b = work.product.b[share.index][term];
    /* A branch inside the loop would keep its loads from overlapping its products. */
    if (SIZE == TT_WIDE_TILE || work.plan.is_aligned) {
      tile.template add<true>(a, b, share);
    } else if constexpr (SIZE != TT_WIDE_TILE) {
      tile.template add<false>(a, b, share);
    }
  }
  tile.store(target_of<typename A::real>(work, share), share);
}

template <class A, tt_tile_size SIZE> Kernel &multiplier(const tt_product &product) {
  return product.a_is_transposed ? kernel<product_kernel<A, SIZE, true>>
                                 : kernel<product_kernel<A, SIZE, false>>;
}

template <trimtab_dtype DTYPE, bool TENSOR_CORES>
Kernel &multiplier(const tt_product &product, tt_tile_size size) {
  using A = Arithmetic<DTYPE, TENSOR_CORES>;
  if constexpr (TENSOR_CORES) {
    if (size == TT_WIDE_TILE) {
      return multiplier<A, TT_WIDE_TILE>(product);
    }
  }
  return size == TT_SMALL_TILE ? multiplier<A, TT_SMALL_TILE>(product)
                               : multiplier<A, TT_SQUARE_TILE>(product);
}

Kernel &kernel_of(const tt_product &product, tt_tile_size size) {
  return product.dtype == TRIMTAB_FLOAT16    ? multiplier<TRIMTAB_FLOAT16, true>(product, size)
         : product.dtype == TRIMTAB_BFLOAT16 ? multiplier<TRIMTAB_BFLOAT16, true>(product, size)
         : product.dtype == TRIMTAB_FLOAT64  ? multiplier<TRIMTAB_FLOAT64, false>(product, size)
         : product.allow_tf32                ? multiplier<TRIMTAB_FLOAT32, true>(product, size)
                                             : multiplier<TRIMTAB_FLOAT32, false>(product, size);
}

trimtab_status collect_parts(const trimtab_context *context, const ProductWork &work) {
  static_assert(int{TT_MAX_PRODUCTS} <= int{TT_MAX_DPARAMS});
  const tt_product &product = work.product;
  tt_collect collects[TT_MAX_PRODUCTS];
  for (int i = 0; i < product.count; i++) {
    const tt_matrix &c = product.c[i];
    const tt_array to = {c.data, product.c_dtype, {}, c.row_stride, c.column_stride};
    collects[i] = {static_cast<char *>(work.scratch) + work.plan.scratch_bytes / product.count * i,
                   product.dtype,
                   product.m,
                   work.plan.parts,
                   product.n,
                   {to, 1, product.accumulates ? 1.0 : 0.0}};
  }
  return launch_collects(context, collects, product.count);
}

bool is_by_dots(const tt_product &product) {
  bool needs_dots = false;
  for (int at = 0; at < product.count * product.terms; at++) {
    needs_dots |= product.b[at / product.terms][at % product.terms].column_stride != 1;
  }
  return needs_dots;
}

} // namespace

size_t product_bytes(const tt_product *product) {
  return is_by_dots(*product) ? 0 : tt_gpu_plan_product(&gpu_of_call(), product).scratch_bytes;
}

trimtab_status launch_product(const trimtab_context *context, const tt_product *product,
                              void *scratch) {
  if (is_by_dots(*product)) {
    return launch_dots(context, *product);
  }
  ProductWork work = {*product, tt_gpu_plan_product(&gpu_of_call(), product), scratch};
  const tt_product_tile tile = tt_product_tile_of(work.plan.size);
  void *arguments[] = {&work};
  TT_TRY(launch(context, kernel_of(*product, work.plan.size),
                {static_cast<unsigned>(work.plan.blocks),
                 static_cast<unsigned>(tt_product_threads(tile)),
                 tile.stages * tt_product_stage_bytes(tile)},
                arguments));
  return work.plan.parts > 1 ? collect_parts(context, work) : TRIMTAB_OK;
}

} // namespace tt
