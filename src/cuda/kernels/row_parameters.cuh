/* How a thread of a row norm comes by the parameters of a vector's columns. */
#pragma once

#include "cuda/arch/cluster.cuh"
#include "cuda/kernels/op.cuh"

namespace tt {

/* Where a column lies in a table of `vectors` vectors of V reals. A thread's V reals may be more
 * than 16 bytes; each 16 go in a plane of their own, so that a warp reads neighbouring addresses.
 */
template <class real, int V> TT_DEVICE int table_index(int column, int vectors) {
  constexpr unsigned PIECE = TT_VECTOR_BYTES / sizeof(real);
  const unsigned vector = static_cast<unsigned>(column) / V,
                 within = static_cast<unsigned>(column) % V;
  return static_cast<int>((within / PIECE * vectors + vector) * PIECE + within % PIECE);
}

template <class real, int V>
__device__ __noinline__ void load_table(int table_at, const tt_array &array, int sample,
                                        int64_t first, int columns, int vectors) {
  constexpr int BATCH = 8;
  const int threads = static_cast<int>(blockDim.x);
  const int64_t stride = array.stride;
  with_type<real>(array.dtype, array.data, [&](auto *data) {
    data += sample * array.outer_stride;
#pragma unroll 1
    for (int base = threadIdx.x; base < vectors * V; base += BATCH * threads) {
      std::remove_pointer_t<decltype(data)> values[BATCH];
#pragma unroll
      for (int i = 0; i < BATCH; i++) {
        values[i] = __ldca(data + (first + min(base + i * threads, columns - 1)) * stride);
      }
#pragma unroll
      for (int i = 0; i < BATCH; i++) {
        if (base + i * threads < vectors * V) {
          shared_at<real>(table_at)[table_index<real, V>(base + i * threads, vectors)] =
              static_cast<real>(values[i]);
        }
      }
    }
  });
}

struct RowVector {
  int item, lane;
  int64_t sample, in_row;
  int count; /* of elements, at least 1; any more than a vector holds are ignored */
};

/* A persistent block converts its columns' parameters once, into shared memory. */
template <class Op> struct TabledParameters {
  using real = typename Op::real;
  static constexpr int V = Op::V, PIECE = TT_VECTOR_BYTES / sizeof(real);
  const Work &work;

  TT_DEVICE void load(int sample, int64_t first_column, int columns, int vectors) const {
    const tt_gpu_plan &plan = work.plan;
#pragma unroll 1
    for (int i = 0; i < Op::PARAMETERS; i++) {
      if (plan.parameter_at[i] >= 0) {
        load_table<real, V>(plan.parameter_at[i], work.job.parameter[i], sample, first_column,
                            columns, vectors);
      } else if (threadIdx.x < PIECE) {
        shared_at<real>(plan.absent_at)[i * PIECE + threadIdx.x] =
            number_as<real>(work.job.parameter[i].absent);
      }
    }
    __syncthreads();
  }

  TT_DEVICE void read(int which, const RowVector &vector, real (&values)[V]) const {
    const tt_gpu_plan &plan = work.plan;
    /* An absent parameter is a table of one vector that every column reads. */
    const bool is_present = plan.parameter_at[which] >= 0;
    const int pitch = is_present ? TT_VECTOR_BYTES : 0;
    const int table =
        is_present ? plan.parameter_at[which] : plan.absent_at + which * TT_VECTOR_BYTES;
#pragma unroll
    for (int piece = 0; piece < V / PIECE; piece++) {
      const int at = (piece * plan.choice.items + vector.item) * plan.choice.lanes + vector.lane;
      WideStorage<real>::unpack(*shared_at<Vector>(table + at * pitch), values + piece * PIECE);
    }
  }
};

/* A block that takes one row reads them where they lie, and mostly finds them in L1. These are
 * aligned ones, stored as in `Stored`. */
template <class Op, class Stored> struct AlignedParameters {
  using real = typename Op::real;
  static constexpr int V = Op::V, PIECE = TT_VECTOR_BYTES / sizeof(typename Stored::type);
  const Work &work;

  TT_DEVICE void read(int which, const RowVector &vector, real (&values)[V]) const {
    const tt_array &array = work.job.parameter[which];
    const auto *from = reinterpret_cast<const Vector *>(
        static_cast<typename Stored::type *>(array.data) + vector.sample * array.outer_stride);
#pragma unroll
    for (int e = 0; e < V; e++) {
      values[e] = Op::absent_value(which);
    }
#pragma unroll
    for (int piece = 0; piece < V / PIECE && (Op::IN_ROWS & TT_PARAMETER(which)); piece++) {
      Stored::unpack(array.data ? __ldca(from + vector.in_row * (V / PIECE) + piece)
                                : Stored::pack(values + piece * PIECE),
                     values + piece * PIECE);
    }
  }
};

template <class Op, class Use> TT_DEVICE void with_aligned_parameters(const Work &work, Use use) {
  using Wide = WideStorage<typename Op::real>;
  if (sizeof(typename Op::type) < sizeof(typename Op::real) && !work.plan.has_wide_parameters) {
    use(AlignedParameters<Op, Storage<Op::form().dtype>>{work});
  } else {
    use(AlignedParameters<Op, Wide>{work});
  }
}

/* These are any parameters, aligned or not. */
template <class Op> struct LooseParameters {
  using real = typename Op::real;
  const Work &work;

  TT_DEVICE void read(int which, const RowVector &vector, real (&values)[Op::V]) const {
    const tt_array &array = work.job.parameter[which];
    if (!(Op::IN_ROWS & TT_PARAMETER(which)) || !array.data ||
        (work.plan.has_aligned_parameters && vector.count >= Op::V)) {
      with_aligned_parameters<Op>(work, [&](auto aligned) { aligned.read(which, vector, values); });
      return;
    }
    with_type<real>(array.dtype, array.data, [&](auto *data) {
      data += vector.sample * array.outer_stride + vector.in_row * Op::V * array.stride;
#pragma unroll
      for (int e = 0; e < Op::V; e++) {
        values[e] = static_cast<real>(*data);
        data += e + 1 < vector.count ? array.stride : 0;
      }
    });
  }
};

/* What a forward pass reduces with: those of its prologue alone. */
template <class Op, class Source> struct PrologueParameters {
  Source source;

  template <class Values>
  TT_DEVICE void read(int which, const RowVector &vector, Values &values) const {
    if (Op::PROLOGUE & Op::IN_ROWS & TT_PARAMETER(which)) {
      source.read(which, vector, values);
    }
  }
};

} // namespace tt
