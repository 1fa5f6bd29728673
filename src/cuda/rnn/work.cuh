/* What a scan's kernel is given, and what one of its threads knows of itself. */
#pragma once

#include "cuda/arch/cluster.cuh"
#include "cuda/arch/mma.cuh"
#include "cuda/runtime/launch.cuh"
#include "plan/gpu/rnn/plan.h"

namespace tt {

struct Operand {
  char *data;
  int pitch; /* in bytes */
};

struct ScanWork {
  tt_scan scan;
  tt_rnn_plan plan;
  Operand inputs[TT_SCAN_INPUTS], outputs[TT_SCAN_OUTPUTS];
  unsigned present_inputs, present_outputs;
  char *scratch;
  int64_t first_team;
  int row_stride;  /* from one step of the scan to its next */
  int step, round; /* of a stepwise launch; step -1 only starts the scan */
};

/* Defined in instance.cuh, and compiled once for each arithmetic. */
template <trimtab_dtype DTYPE, bool TENSOR_CORES>
Kernel &scan_kernel(tt_cell cell, tt_scan_kind kind, tt_rnn_scope scope);

/* What a kernel is compiled for, beside its scope. */
template <class A, tt_cell OF_CELL, tt_scan_kind OF_KIND> struct Scan : A {
  static constexpr tt_cell CELL = OF_CELL;
  static constexpr tt_scan_kind KIND = OF_KIND;
  static constexpr int MATRICES = tt_cell_of(CELL).matrices, ROUNDS = tt_cell_of(CELL).rounds,
                       STATES = tt_cell_of(CELL).states, CARRIES = tt_cell_of(CELL).carries,
                       BIASES = tt_cell_of(CELL).biases, SLAB_PITCH = tt_rnn_slab_pitch(CELL, KIND);

  TT_CONSTEXPR tt_round round(int index) { return {CELL, KIND, index % ROUNDS}; }
  TT_CONSTEXPR int messages(int index) { return tt_message_count(round(index)); }
};

/* A round is a few hundred instructions, with nothing to hide their latency. So each thread finds
 * its addresses once, and this keeps the compiler from finding them again to spare a register. */
TT_DEVICE unsigned pinned(unsigned value) { return __shfl_sync(~0U, value, threadIdx.x % TT_WARP); }

TT_DEVICE unsigned pinned_shared(int offset) {
  return pinned(shared_address(shared_memory()) + offset);
}

/* The base cancels out. With __cvta_shared_to_generic, nvcc 13.0 never finishes compiling. */
template <class T> TT_DEVICE T &shared(unsigned address) {
  return *shared_at<T>(address - shared_address(shared_memory()));
}

/* Steps count from each sequence's own start, in the scan's direction, and `first` is the row of
 * step 0. A tile has a span for each batch slot, the same again for scouts, and one that is always
 * empty. An empty batch slot has a length of -1. */
TT_DEVICE tt_span span_in(unsigned slot_at, int tile) {
  return bits_as<tt_span>(shared<int2>(slot_at + tile * TT_TILE_SPANS * int{sizeof(tt_span)}));
}

/* What a round branches on. Reading these from the parameters would stall it each time. */
enum Trait : unsigned {
  HAS_ELEMENT = 1, /* the same for a whole warp */
  IS_FAST = 2,
  HAS_SLOTS = 4,  /* more than one */
  TWO_SPLITS = 8, /* or more */
  FOUR_SPLITS = 16,
  EIGHT_SPLITS = 32,
  IS_LAST_THREAD = 64,
  MULTIPLIES = 128
};

struct Member {
  const ScanWork &work;
  int team, rank; /* the team within this launch, and the block within the team */

  int slot, unit; /* of this thread's element, or of the one that it scouts for */
  unsigned traits;

  TT_DEVICE explicit Member(const ScanWork &work)
      : work(work), team(static_cast<int>(blockIdx.x) / work.plan.team_blocks),
        rank(static_cast<int>(blockIdx.x) - team * work.plan.team_blocks),
        slot((threadIdx.x & (work.plan.elements - 1)) >> work.plan.unit_bits),
        unit(threadIdx.x & ((1 << work.plan.unit_bits) - 1)) {
    const tt_rnn_choice &choice = work.plan.choice;
    traits = pinned(
        HAS_ELEMENT * (threadIdx.x < work.plan.elements) | IS_FAST * work.scan.rule.is_fast |
        HAS_SLOTS * (choice.slots > 1) | TWO_SPLITS * (choice.splits >= 2) |
        FOUR_SPLITS * (choice.splits >= 4) | EIGHT_SPLITS * (choice.splits == 8) |
        IS_LAST_THREAD * (threadIdx.x == blockDim.x - 1) | MULTIPLIES * (multiplying_warp() >= 0));
  }

  /* Negative for one that only has elements. */
  TT_DEVICE int multiplying_warp() const {
    return static_cast<int>(threadIdx.x / TT_WARP) -
           work.plan.choice.elements_apart * work.plan.elements / TT_WARP;
  }

  TT_DEVICE bool has(Trait trait) const { return traits & trait; }

  TT_DEVICE int first_unit() const { return rank << work.plan.unit_bits; }

  TT_DEVICE int64_t sequence_at(int tile, int slot) const {
    return (((work.first_team + team) * work.plan.choice.tiles + tile) << work.plan.slot_bits) +
           slot;
  }

  /* For span_in. Where a block has threads to spare, some are scouts: they load an element's inputs
   * some steps early, only so that it finds them in the cache. */
  TT_DEVICE unsigned slot_at() const {
    const bool exists = slot < work.plan.choice.slots && first_unit() + unit < work.scan.hidden &&
                        threadIdx.x < work.plan.elements * (work.plan.scout_lead ? 2 : 1);
    const int span = !exists ? 2 * TT_SLOTS : has(HAS_ELEMENT) ? slot : TT_SLOTS + slot;
    return pinned_shared(work.plan.spans_at + span * sizeof(tt_span));
  }

  TT_DEVICE int row_of(tt_span span, int step) const { return span.first + step * work.row_stride; }

  /* The messages of one of the team's tiles, in scratch. */
  TT_DEVICE char *buffer(int parity, int tile) const {
    return work.scratch + parity * work.plan.half_bytes +
           (team * work.plan.choice.tiles + tile) * work.plan.tile_bytes;
  }

  /* The messages' padding relies on zeros. */
  TT_DEVICE void clear_stages() const {
    for (int at = threadIdx.x * TT_VECTOR_BYTES; at < work.plan.outbox_at;
         at += blockDim.x * TT_VECTOR_BYTES) {
      *shared_at<Vector>(at) = {};
    }
  }

  TT_DEVICE void find_spans() const {
    const tt_sequences &sequences = work.scan.sequences;
    for (int at = threadIdx.x; at < work.plan.choice.tiles * TT_TILE_SPANS; at += blockDim.x) {
      const int tile = at / TT_TILE_SPANS, place = at % TT_TILE_SPANS, slot = place % TT_SLOTS;
      tt_span span = {0, -1};
      if (place < 2 * TT_SLOTS && slot < work.plan.choice.slots &&
          sequence_at(tile, slot) < sequences.batch) {
        span = tt_span_of(&sequences, sequence_at(tile, slot));
        span.first -= work.scan.descends ? max(span.length - 1, 0) * work.row_stride : 0;
        const int lead = place < TT_SLOTS ? 0 : min(work.plan.scout_lead, span.length);
        span = {row_of(span, lead), span.length - lead};
      }
      shared_at<tt_span>(work.plan.spans_at)[at] = span;
    }
  }

  TT_DEVICE int longest() const {
    int length = 0;
#pragma unroll 1
    for (int at = threadIdx.x % TT_WARP; at < work.plan.choice.tiles * TT_TILE_SPANS;
         at += TT_WARP) {
      length = max(length, shared_at<tt_span>(work.plan.spans_at)[at].length);
    }
    return __reduce_max_sync(~0U, length);
  }
};

/* In the first of the messages. */
template <class S> TT_DEVICE int message_offset(int slot, unsigned column_byte) {
  return column_byte / TT_SLAB_BYTES * S::SLAB_PITCH + slot * TT_SLAB_BYTES +
         column_byte % TT_SLAB_BYTES;
}

} // namespace tt
