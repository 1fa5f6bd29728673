/* Inner and outer reductions whose channels need a block or several. A block holds a tile of
 * channels, and one part of each, and merges its threads' sums through shared memory. */
#pragma once

#include "cuda/kernels/prefetch.cuh"
#include "cuda/kernels/sweeps.cuh"
#include "cuda/reduce/reducer.cuh"

namespace tt {

/* The place of a block, and of a thread in it. */
template <class Op, tt_traversal TRAVERSAL> struct TilePlace {
  int band, member, part;
  int64_t first_channel, first_group;
  int channels, groups; /* in this tile */
  int channel, lane;    /* `channel` counts from first_channel */
  int own_channels;     /* the tile's from `channel` on, or 0 for an idle thread */

  TT_DEVICE explicit TilePlace(const Work &work) {
    const tt_gpu_plan &plan = work.plan;
    const int tile = plan.choice.tile;
    /* What the reduce launch read last is the likeliest to be in L2 still. */
    int index = static_cast<int>(work.phase == APPLY ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    member = divide(index, plan.group_blocks);
    const int64_t span = divide(index, plan.spans);
    band = index;
    int piece = member;
    part = divide(piece, plan.parts);
    first_channel = span * plan.span + static_cast<int64_t>(piece) * tile;
    first_group = span * quotient(tile, plan.tile_group_size);
    channels = static_cast<int>(
        tt_min(tile, tt_min(work.job.channels, (span + 1) * plan.span) - first_channel));
    groups = quotient(channels - 1, plan.tile_group_size) + 1;

    int slow = static_cast<int>(threadIdx.x);
    const int fast = divide(slow, TRAVERSAL == TT_OUTER_REDUCTION ? plan.tile_vectors : plan.lanes);
    channel = TRAVERSAL == TT_OUTER_REDUCTION ? fast * Op::V : slow;
    lane = TRAVERSAL == TT_OUTER_REDUCTION ? slow : fast;
    own_channels = lane < plan.lanes.value ? max(channels - channel, 0) : 0;
  }
};

template <class Op, tt_traversal TRAVERSAL> class Tile {
  using real = typename Op::real;
  using Own = Sweeps<Op, TRAVERSAL>;
  static constexpr int CHANNELS = Own::CHANNELS, PARAMETERS = Op::BY_SEGMENT ? 0 : Op::PARAMETERS;

  const Work &work;
  const tt_job &job;
  const tt_gpu_plan &plan;
  const typename Op::Constants &k;
  const TilePlace<Op, TRAVERSAL> place;

public:
  TT_DEVICE Tile(const Work &work, const typename Op::Constants &k)
      : work(work), job(work.job), plan(work.plan), k(k), place(work) {}

  TT_DEVICE void run() const {
    const bool reduces = job.reduces && work.phase != APPLY;
#pragma unroll 1
    for (int64_t outer = place.band; Op::IS_ALIGNED || outer < job.outer;
         outer += plan.choice.bands) {
      Own own(
          work, k,
          {outer, place.first_channel + place.channel, place.part, place.lane, place.own_channels});
      if (work.phase != APPLY) {
        pdl_wait_and_release();
      }
      own.prime(reduces);
      /* The inputs, and all but what is finalized, were ready before the reduce launch began. */
      if (is_finalized()) {
        pdl_wait_and_release();
      }
      load_tables(outer);
      if (work.phase == APPLY && !is_finalized()) {
        pdl_wait_and_release();
      }
      if constexpr (Op::REDUCED > 0) {
        if (reduces) {
          typename Op::State states[CHANNELS];
          if (!Op::SHIFTED || prepares<Op>(work)) {
            read_tables(own);
          }
          own.reduce(states);
          merge_states<0>(states);
        }
        if (work.phase == REDUCE) {
          post_states(outer);
        } else if (!is_finalized()) {
          finalize(outer);
        }
      }
      if constexpr (Op::OUTPUTS > 0) {
        if (plan.applies && work.phase != REDUCE) {
          apply(own, outer);
        }
      }
      if (plan.cluster > 1) {
        cluster_wait();
      }
      if constexpr (Op::IS_ALIGNED) {
        return;
      }
      __syncthreads();
    }
  }

private:
  TT_DEVICE bool is_finalized() const {
    return work.phase == APPLY && plan.choice.split == TT_THREE_LAUNCHES;
  }

  /* Tables in shared memory have a row for each word. That of states has a column for each group.
   */
  TT_DEVICE real *state_table() const { return shared_at<real>(plan.states_at); }

  /* These have a column for each channel, so that a thread reads its own as vectors. */
  TT_DEVICE real *coefficient_row(int word) const {
    return shared_at<real>(plan.coefficients_at) + word * plan.table_pitch;
  }
  TT_DEVICE real *parameter_row(int word) const { return coefficient_row(Op::COEFFICIENTS + word); }

  TT_DEVICE void load_tables(int64_t outer) const {
    const int64_t first = plan.repeat.value == 1 ? place.first_channel : place.first_group;
#pragma unroll 1
    for (int at = threadIdx.x; at < place.channels; at += blockDim.x) {
      /* All loads are issued before the first conversion waits for one. */
      const int64_t group = place.first_group + quotient(at, plan.tile_group_size);
      const real *finalized =
          work.coefficients<real>() + (outer * plan.groups + group) * Op::COEFFICIENTS;
      Bits parameter[TT_MAX_PARAMETERS], saved[TT_MAX_SAVED] = {};
      typename Op::Coefficients coefficient{};
#pragma unroll
      for (int i = 0; i < PARAMETERS; i++) {
        parameter[i] = load_bits(job.parameter[i], outer, first + quotient(at, plan.repeat));
      }
      if (is_finalized()) {
#pragma unroll
        for (int i = 0; i < Op::COEFFICIENTS; i++) {
          coefficient[i] = finalized[i];
        }
      } else {
        Op::prefetch_results(work, outer, group);
#pragma unroll
        for (int i = 0; i < Op::SAVED; i++) {
          saved[i] = load_bits(job.saved[i], outer, group);
        }
#pragma unroll
        for (int i = 0; i < Op::SAVED; i++) {
          coefficient[i] = value_of<real>(job.saved[i], saved[i]);
        }
      }
      write_coefficients(at, coefficient);
#pragma unroll
      for (int i = 0; i < PARAMETERS; i++) {
        parameter_row(i)[at] = value_of<real>(job.parameter[i], parameter[i]);
      }
    }
    __syncthreads();
  }

  TT_DEVICE void write_coefficients(int channel,
                                    const typename Op::Coefficients &coefficient) const {
#pragma unroll
    for (int i = 0; i < Op::COEFFICIENTS; i++) {
      coefficient_row(i)[channel] = coefficient[i];
    }
  }

  TT_DEVICE typename Op::Coefficients read_coefficients(int channel) const {
    typename Op::Coefficients coefficient{};
#pragma unroll
    for (int i = 0; i < Op::COEFFICIENTS; i++) {
      coefficient[i] = coefficient_row(i)[channel];
    }
    return coefficient;
  }

  TT_DEVICE typename Op::Parameters read_parameters(int channel) const {
    typename Op::Parameters parameter{};
#pragma unroll
    for (int i = 0; i < PARAMETERS; i++) {
      parameter[i] = parameter_row(i)[channel];
    }
    return parameter;
  }

  TT_DEVICE int first_of_group(int channel) const {
    return quotient(channel, plan.tile_group_size) * plan.tile_group_size.value;
  }

  /* Each sweep reads afresh, so that nothing holds a register through the merges between them. */
  TT_DEVICE void read_tables(Own &own) const {
    struct alignas(CHANNELS > 1 ? TT_VECTOR_BYTES : sizeof(real)) Channels {
      real channel[CHANNELS];
    };
    const int channel =
        TRAVERSAL == TT_OUTER_REDUCTION ? place.channel : min(place.channel, place.channels - 1);
#pragma unroll
    for (int i = 0; i < Op::COEFFICIENTS + PARAMETERS; i++) {
      const bool is_by_group = TRAVERSAL == TT_INNER_REDUCTION && i < Op::COEFFICIENTS;
      const Channels word = *reinterpret_cast<const Channels *>(
          coefficient_row(i) + (is_by_group ? first_of_group(channel) : channel));
#pragma unroll
      for (int c = 0; c < CHANNELS; c++) {
        (i < Op::COEFFICIENTS ? own.coefficients[c][i] : own.parameters[c][i - Op::COEFFICIENTS]) =
            word.channel[c];
      }
    }
  }

  /* Leaves this block's state of each group in the state table. */
  template <int FIRST>
  TT_DEVICE void merge_states(const typename Op::State (&states)[CHANNELS]) const {
    constexpr int WORDS = tt_min(tt_gpu_fold_words(Op::form()), Op::STATE - FIRST);
    using M = std::conditional_t<Op::ADDITIVE, Sums<real, WORDS>, Op>;
    merge_channels<M>(
        place.groups, min(plan.tile_group_size.value, place.channels),
        [&](int c) { return read_state<M>(states[c].word + FIRST, 1); },
        [&](int group, const typename M::State &state) {
          write_state<M>(state_table() + FIRST * place.groups + group, place.groups, state);
        });
    if constexpr (FIRST + WORDS < Op::STATE) {
      merge_states<FIRST + WORDS>(states);
    }
  }

  /* Merges own(c), a thread's state for its channel c, over all lanes and over `sets` of `size`
   * neighbouring channels. */
  template <class M, class Own, class Done>
  TT_DEVICE void merge_channels(int sets, int size, Own own, Done done) const {
    const int width = TRAVERSAL == TT_INNER_REDUCTION ? min(plan.choice.lanes, TT_WARP) : 1;
    const int log_width = __ffs(width) - 1, depth = plan.choice.lanes >> log_width;
    /* The padding spreads the threads of a warp over the banks. */
    const auto padded = [](int entry) { return entry + entry / TT_WARP; };
    const int stride = padded(plan.choice.tile * depth);
    real *entries = shared_at<real>(plan.exchange_at);
    if (plan.exchange_at == 0) {
      __syncthreads(); /* until every thread has done with its slots */
    }
#pragma unroll
    for (int c = 0; c < CHANNELS; c++) {
      typename M::State state = own(c);
      merge_lanes<M>(state, width);
      if (c < place.own_channels && (place.lane & (width - 1)) == 0) {
        write_state<M>(entries + padded((place.channel + c) * depth + (place.lane >> log_width)),
                       stride, state);
      }
    }
    __syncthreads();
    merge_groups<M>(
        sets, size * depth,
        [&](int set, int at) {
          return read_state<M>(entries + padded(set * size * depth + at), stride);
        },
        done);
    __syncthreads();
  }

  TT_DEVICE real *posted_state(int64_t outer, int group, int member) const {
    const int64_t first = (outer * plan.groups + place.first_group) * plan.states;
    return work.partial_states<real>() + first * Op::STATE +
           static_cast<int64_t>(group * plan.states + member) * Op::STATE;
  }

  TT_DEVICE void post_states(int64_t outer) const {
    for (int group = threadIdx.x; group < place.groups; group += blockDim.x) {
      write_state<Op>(posted_state(outer, group, place.member), 1,
                      read_state<Op>(state_table() + group, place.groups));
    }
  }

  /* Every block of a group merges the same states in the same order, and they share out the
   * publishing. */
  TT_DEVICE void finalize(int64_t outer) const {
    if (plan.cluster > 1) {
      cluster_sync();
    }
    merge_groups<Op>(
        place.groups, job.reduces ? plan.group_blocks.value : 1,
        [&](int group, int peer) {
          real *own = state_table() + group;
          return !job.reduces ? Op::empty()
                 : Op::OUTPUTS > 0 && plan.choice.split
                     ? read_state<Op>(posted_state(outer, group, peer), 1)
                     : read_state<Op>(plan.cluster > 1 ? in_peer(own, peer) : own, place.groups);
        },
        [&](int group, typename Op::State state) {
          const int channel = group * plan.tile_group_size.value;
          const int64_t in_job = place.first_group + group;
          typename Op::Coefficients coefficient = read_coefficients(channel);
          if (Op::sums_are_dparams(work)) {
            Op::publish_sums(work, state, place.member, plan.group_blocks.value, outer, in_job);
            Op::weigh(k, read_parameters(channel), coefficient, state);
          }
          const typename Op::Results results = Op::finalize(k, state, coefficient);
          write_coefficients(channel, coefficient);
          Op::publish(work, results, place.member, plan.group_blocks.value, outer, in_job);
        });
    __syncthreads();
    if (plan.cluster > 1) {
      cluster_leave();
    }
    if (TRAVERSAL == TT_OUTER_REDUCTION && Op::OUTPUTS > 0 && plan.tile_group_size.value > 1) {
#pragma unroll 1
      for (int channel = threadIdx.x; channel < place.channels; channel += blockDim.x) {
        if (channel != first_of_group(channel)) {
          write_coefficients(channel, read_coefficients(first_of_group(channel)));
        }
      }
      __syncthreads();
    }
  }

  TT_DEVICE void apply(Own &own, int64_t outer) const {
    typename Op::Dparams dparams[CHANNELS] = {};
    read_tables(own);
    own.apply(dparams);
    post_dparams<0>(dparams, !Op::IS_ALIGNED && outer != place.band);
  }

  template <int FIRST>
  TT_DEVICE void post_dparams(const typename Op::Dparams (&dparams)[CHANNELS], bool adds) const {
    if constexpr (FIRST < Op::PRESENT_DPARAMS && !Op::BY_SEGMENT) {
      constexpr int WORDS = tt_min(TT_FOLDED_DPARAMS, Op::DPARAMS - FIRST);
      using M = Sums<real, WORDS>;
      const bool repeats = plan.repeat.value > 1;
      constexpr unsigned THESE = TT_DPARAM(FIRST + WORDS) - TT_DPARAM(FIRST);
      static_assert((Op::SUMMED & THESE) == 0 || (Op::SUMMED & THESE) == THESE);
      const bool are_published = (Op::SUMMED & THESE) && Op::sums_are_dparams(work);
      if (!are_published && plan.dparam_parts[FIRST] + plan.dparam_parts[FIRST + WORDS - 1] > 0) {
        merge_channels<M>(
            repeats ? place.groups : place.channels, plan.repeat.value,
            [&](int c) { return read_state<M>(dparams[c].word + FIRST, 1); },
            [&](int channel, typename M::State sums) {
#pragma unroll
              for (int i = 0; i < WORDS; i++) {
                post_dparam(FIRST + i, channel, sums[i], adds);
              }
            });
      }
      post_dparams<FIRST + WORDS>(dparams, adds);
    }
  }

  /* Over the outer indices of a band, each channel's parameter gradient stays with the same thread.
   */
  TT_DEVICE void post_dparam(int which, int channel, real sum, bool adds) const {
    const bool repeats = plan.repeat.value > 1;
    real &band_dparam = shared_at<real>(plan.dparams_at)[channel * Op::DPARAMS + which];
    band_dparam = adds ? band_dparam + sum : sum;
    if (plan.dparam_parts[which] > 0) {
      work.store_dparam(which, place.band, place.band * plan.choice.parts + place.part,
                        repeats ? plan.groups : job.channels,
                        (repeats ? place.first_group : place.first_channel) + channel, band_dparam);
    }
  }
};

template <class Op, tt_traversal TRAVERSAL>
__global__ void __launch_bounds__(TT_TILE_THREADS,
                                  tt_gpu_resident_threads(Op::form(), TRAVERSAL) / TT_TILE_THREADS)
    tile_kernel(const __grid_constant__ Work work,
                const __grid_constant__ typename Op::Constants k) {
  prefetch_operands_to_l2(work);
  Tile<Op, TRAVERSAL>(work, k).run();
}

} // namespace tt
