/* Rows and columns whose cells need a block or several. A block holds a tile of cells, and one part
 * of each, and merges its threads' sums through shared memory. */
#pragma once

#include "cuda/kernels/prefetch.cuh"
#include "cuda/kernels/sweeps.cuh"
#include "cuda/reduce/reducer.cuh"

namespace tt {

/* The place of a block, and of a thread in it. */
template <class Op, tt_traversal TRAVERSAL> struct TilePlace {
  int band, member, part;
  int64_t first_cell, first_unit;
  int cells, units; /* in this tile */
  int cell, lane;   /* `cell` counts from first_cell */
  int own_cells;    /* the tile's from `cell` on, or 0 for an idle thread */

  TT_DEVICE explicit TilePlace(const Work &work) {
    const tt_gpu_plan &plan = work.plan;
    const int tile = plan.choice.tile;
    /* What the gather launch read last is the likeliest to be in L2 still. */
    int index = static_cast<int>(work.phase == APPLY ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    member = divide(index, plan.team);
    const int64_t span = divide(index, plan.spans);
    band = index;
    int piece = member;
    part = divide(piece, plan.parts);
    first_cell = span * plan.span + static_cast<int64_t>(piece) * tile;
    first_unit = span * quotient(tile, plan.tile_group);
    cells =
        static_cast<int>(tt_min(tile, tt_min(work.job.cells, (span + 1) * plan.span) - first_cell));
    units = quotient(cells - 1, plan.tile_group) + 1;

    int slow = static_cast<int>(threadIdx.x);
    const int fast = divide(slow, TRAVERSAL == TT_COLUMNS ? plan.tile_chunks : plan.lanes);
    cell = TRAVERSAL == TT_COLUMNS ? fast * Op::V : slow;
    lane = TRAVERSAL == TT_COLUMNS ? slow : fast;
    own_cells = lane < plan.lanes.value ? max(cells - cell, 0) : 0;
  }
};

template <class Op, tt_traversal TRAVERSAL> class Tile {
  using real = typename Op::real;
  using Own = Sweeps<Op, TRAVERSAL>;
  static constexpr int CELLS = Own::CELLS;

  const Work &work;
  const tt_job &job;
  const tt_gpu_plan &plan;
  const typename Op::Constants &k;
  const TilePlace<Op, TRAVERSAL> place;

public:
  TT_DEVICE Tile(const Work &work, const typename Op::Constants &k)
      : work(work), job(work.job), plan(work.plan), k(k), place(work) {}

  TT_DEVICE void run() const {
    const bool gathers = job.gathers && work.phase != APPLY;
#pragma unroll 1
    for (int64_t outer = place.band; Op::IS_LEAN || outer < job.outer; outer += plan.choice.bands) {
      Own own(work, k,
              {outer, place.first_cell + place.cell, place.part, place.lane, place.own_cells});
      if (work.phase != APPLY) {
        follow_previous_launch();
      }
      own.prime(gathers);
      if (work.phase == APPLY) {
        follow_previous_launch(); /* the inputs were ready before the gather launch began */
      }
      load_tables(outer);
      if constexpr (Op::GATHERED > 0) {
        if (gathers) {
          typename Op::State states[CELLS];
          if (!Op::PIVOTED || prepares<Op>(work)) {
            read_tables(own);
          }
          own.gather(states);
          merge_states<0>(states);
        }
        if (work.phase == GATHER) {
          post_states(outer);
        } else if (work.phase == WHOLE) {
          solve(outer);
        }
      }
      if constexpr (Op::OUTPUTS > 0) {
        if (plan.applies && work.phase != GATHER) {
          apply(own, outer);
        }
      }
      if (plan.cluster > 1) {
        cluster_wait();
      }
      if constexpr (Op::IS_LEAN) {
        return;
      }
      __syncthreads();
    }
  }

private:
  /* Tables in shared memory have a row for each word. That of states has a column for each unit. */
  TT_DEVICE real *state_table() const { return shared_at<real>(plan.states_at); }

  /* These have a column for each cell, so that a thread reads its own as vectors. */
  TT_DEVICE real *coefficient_row(int word) const {
    return shared_at<real>(plan.coefficients_at) + word * plan.table_pitch;
  }
  TT_DEVICE real *parameter_row(int word) const { return coefficient_row(Op::COEFFICIENTS + word); }

  TT_DEVICE void load_tables(int64_t outer) const {
    const int64_t first = plan.repeat.value == 1 ? place.first_cell : place.first_unit;
#pragma unroll 1
    for (int at = threadIdx.x; at < place.cells; at += blockDim.x) {
      /* All loads are issued before the first conversion waits for one. */
      const int64_t unit = place.first_unit + quotient(at, plan.tile_group);
      const real *solved =
          work.coefficients<real>() + (outer * plan.units + unit) * Op::COEFFICIENTS;
      Bits parameter[TT_MAX_PARAMETERS], saved[TT_MAX_SAVED] = {};
      typename Op::Coefficients coefficient{};
#pragma unroll
      for (int i = 0; i < Op::PARAMETERS; i++) {
        parameter[i] = load_bits(job.parameter[i], outer, first + quotient(at, plan.repeat));
      }
      if (work.phase == APPLY) {
#pragma unroll
        for (int i = 0; i < Op::COEFFICIENTS; i++) {
          coefficient[i] = solved[i];
        }
      } else {
        Op::prefetch_results(work, outer, unit);
#pragma unroll
        for (int i = 0; i < Op::SAVED; i++) {
          saved[i] = load_bits(job.saved[i], outer, unit);
        }
#pragma unroll
        for (int i = 0; i < Op::SAVED; i++) {
          coefficient[i] = value_of<real>(job.saved[i], saved[i]);
        }
      }
      write_coefficients(at, coefficient);
#pragma unroll
      for (int i = 0; i < Op::PARAMETERS; i++) {
        parameter_row(i)[at] = value_of<real>(job.parameter[i], parameter[i]);
      }
    }
    __syncthreads();
  }

  TT_DEVICE void write_coefficients(int cell, const typename Op::Coefficients &coefficient) const {
#pragma unroll
    for (int i = 0; i < Op::COEFFICIENTS; i++) {
      coefficient_row(i)[cell] = coefficient[i];
    }
  }

  TT_DEVICE typename Op::Coefficients read_coefficients(int cell) const {
    typename Op::Coefficients coefficient{};
#pragma unroll
    for (int i = 0; i < Op::COEFFICIENTS; i++) {
      coefficient[i] = coefficient_row(i)[cell];
    }
    return coefficient;
  }

  TT_DEVICE int first_of_unit(int cell) const {
    return quotient(cell, plan.tile_group) * plan.tile_group.value;
  }

  /* Each sweep reads afresh, so that nothing holds a register through the merges between them. */
  TT_DEVICE void read_tables(Own &own) const {
    struct alignas(CELLS > 1 ? TT_CHUNK_BYTES : sizeof(real)) Cells {
      real cell[CELLS];
    };
    const int cell = TRAVERSAL == TT_COLUMNS ? place.cell : min(place.cell, place.cells - 1);
#pragma unroll
    for (int i = 0; i < Op::COEFFICIENTS + Op::PARAMETERS; i++) {
      const bool is_by_unit = TRAVERSAL == TT_ROWS && i < Op::COEFFICIENTS;
      const Cells word = *reinterpret_cast<const Cells *>(
          coefficient_row(i) + (is_by_unit ? first_of_unit(cell) : cell));
#pragma unroll
      for (int c = 0; c < CELLS; c++) {
        (i < Op::COEFFICIENTS ? own.coefficients[c][i] : own.parameters[c][i - Op::COEFFICIENTS]) =
            word.cell[c];
      }
    }
  }

  /* Leaves this block's state of each unit in the state table. */
  template <int FIRST>
  TT_DEVICE void merge_states(const typename Op::State (&states)[CELLS]) const {
    constexpr int WORDS = tt_min(tt_gpu_fold_words(Op::form()), Op::STATE - FIRST);
    using M = std::conditional_t<Op::ADDITIVE, Sums<real, WORDS>, Op>;
    merge_cells<M>(
        place.units, min(plan.tile_group.value, place.cells),
        [&](int c) { return read_state<M>(states[c].word + FIRST, 1); },
        [&](int unit, const typename M::State &state) {
          write_state<M>(state_table() + FIRST * place.units + unit, place.units, state);
        });
    if constexpr (FIRST + WORDS < Op::STATE) {
      merge_states<FIRST + WORDS>(states);
    }
  }

  /* Merges own(c), a thread's state for its cell c, over all lanes and over `sets` of `size`
   * neighbouring cells. */
  template <class M, class Own, class Done>
  TT_DEVICE void merge_cells(int sets, int size, Own own, Done done) const {
    const int width = TRAVERSAL == TT_ROWS ? min(plan.choice.lanes, TT_WARP) : 1;
    const int shift = __ffs(width) - 1, depth = plan.choice.lanes >> shift;
    /* The padding spreads the threads of a warp over the banks. */
    const auto padded = [](int entry) { return entry + entry / TT_WARP; };
    const int stride = padded(plan.choice.tile * depth);
    real *entries = shared_at<real>(plan.exchange_at);
#pragma unroll
    for (int c = 0; c < CELLS; c++) {
      typename M::State state = own(c);
      merge_lanes<M>(state, width);
      if (c < place.own_cells && (place.lane & (width - 1)) == 0) {
        write_state<M>(entries + padded((place.cell + c) * depth + (place.lane >> shift)), stride,
                       state);
      }
    }
    __syncthreads();
    merge_units<M>(
        sets, size * depth,
        [&](int set, int at) {
          return read_state<M>(entries + padded(set * size * depth + at), stride);
        },
        done);
    __syncthreads();
  }

  TT_DEVICE void post_states(int64_t outer) const {
    for (int unit = threadIdx.x; unit < place.units; unit += blockDim.x) {
      const int64_t entry =
          (outer * plan.units + place.first_unit + unit) * plan.states + place.member;
      write_state<Op>(work.partial_states<real>() + entry * Op::STATE, 1,
                      read_state<Op>(state_table() + unit, place.units));
    }
  }

  /* Every block of a cluster merges the same states in the same order, and the first publishes. */
  TT_DEVICE void solve(int64_t outer) const {
    if (plan.cluster > 1) {
      cluster_sync();
    }
    merge_units<Op>(
        place.units, plan.cluster,
        [&](int unit, int peer) {
          real *own = state_table() + unit;
          return job.gathers
                     ? read_state<Op>(plan.cluster > 1 ? in_peer(own, peer) : own, place.units)
                     : Op::empty();
        },
        [&](int unit, const typename Op::State &state) {
          typename Op::Coefficients coefficient = read_coefficients(unit * plan.tile_group.value);
          Op::solve(work, k, state, coefficient, place.member == 0, outer, place.first_unit + unit);
          write_coefficients(unit * plan.tile_group.value, coefficient);
        });
    __syncthreads();
    if (plan.cluster > 1) {
      cluster_leave();
    }
    if (TRAVERSAL == TT_COLUMNS && Op::OUTPUTS > 0 && plan.tile_group.value > 1) {
#pragma unroll 1
      for (int cell = threadIdx.x; cell < place.cells; cell += blockDim.x) {
        if (cell != first_of_unit(cell)) {
          write_coefficients(cell, read_coefficients(first_of_unit(cell)));
        }
      }
      __syncthreads();
    }
  }

  TT_DEVICE void apply(Own &own, int64_t outer) const {
    typename Op::Totals totals[CELLS] = {};
    read_tables(own);
    own.apply(totals);
    post_totals<0>(totals, !Op::IS_LEAN && outer != place.band);
  }

  template <int FIRST>
  TT_DEVICE void post_totals(const typename Op::Totals (&totals)[CELLS], bool adds) const {
    if constexpr (FIRST < (Op::IS_LEAN ? tt_min(Op::TOTALS, TT_FOLDED_TOTALS) : Op::TOTALS)) {
      constexpr int WORDS = tt_min(TT_FOLDED_TOTALS, Op::TOTALS - FIRST);
      using M = Sums<real, WORDS>;
      const bool repeats = plan.repeat.value > 1;
      if (plan.total_parts[FIRST] + plan.total_parts[FIRST + WORDS - 1] > 0) {
        merge_cells<M>(
            repeats ? place.units : place.cells, plan.repeat.value,
            [&](int c) { return read_state<M>(totals[c].word + FIRST, 1); },
            [&](int cell, typename M::State sums) {
#pragma unroll
              for (int i = 0; i < WORDS; i++) {
                post_total(FIRST + i, cell, sums[i], adds);
              }
            });
      }
      post_totals<FIRST + WORDS>(totals, adds);
    }
  }

  /* Over the outer indices of a band, each cell's total stays with the same thread. */
  TT_DEVICE void post_total(int which, int cell, real sum, bool adds) const {
    const bool repeats = plan.repeat.value > 1;
    real &band_total = shared_at<real>(plan.totals_at)[cell * Op::TOTALS + which];
    band_total = adds ? band_total + sum : sum;
    if (plan.total_parts[which] > 0) {
      work.store_total(which, place.band, place.band * plan.choice.parts + place.part,
                       repeats ? plan.units : job.cells,
                       (repeats ? place.first_unit : place.first_cell) + cell, band_total);
    }
  }
};

template <class Op, tt_traversal TRAVERSAL>
__global__ void __launch_bounds__(TT_TILE_THREADS,
                                  tt_gpu_resident_threads(Op::form(), TRAVERSAL) / TT_TILE_THREADS)
    tile_kernel(const __grid_constant__ Work work,
                const __grid_constant__ typename Op::Constants k) {
  take_head_start(work);
  Tile<Op, TRAVERSAL>(work, k).run();
}

} // namespace tt
