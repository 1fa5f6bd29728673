/* Cuts a scan into bands, and shares it among threads: by sequences, which never meet, or else by
 * slices of the units, which meet after every round. Neither changes a bit of the result. */
#include "cpu/rnn/scan.h"

#include "cpu/rnn/round.h"
#include "cpu/rnn/team.h"

enum {
  ELEMENT_CYCLES = 64,
  CACHED_BYTES = 1 << 20, /* weights that a core's own cache holds */
  /* The fewest sequences that repay a pass over weights in that cache, and over others. */
  CACHED_SEQUENCES = 4,
  UNCACHED_SEQUENCES = 32,
  SLICE_CYCLES = 1024 /* the least work in a round that repays a meeting */
};

typedef struct scan_plan {
  const trimtab_context *context;
  const tt_scan *scan;
  int shares, slices;  /* one of them is 1 */
  int64_t share_slots; /* scratch holds biases and slots for each share */
  int64_t width, slot_pitch;
  real *scratch;
} scan_plan;

static scan_plan plan_of(const tt_scan *scan) {
  const int64_t hidden = scan->hidden, batch = scan->sequences.batch;
  const int64_t vectors = vectors_in(hidden);
  const double round_cycles = multiply_cycles(batch, vectors * TT_GATES, hidden) +
                              (double)(batch * vectors) * ELEMENT_CYCLES;
  const double cycles = round_cycles * (double)scan->sequences.steps;
  const bool is_cached = hidden * hidden <= CACHED_BYTES / (TT_GATES * (int64_t)sizeof(real));
  const int shares =
      tt_share_count(cycles, batch / (is_cached ? CACHED_SEQUENCES : UNCACHED_SEQUENCES));
  const int slices =
      tt_share_count(cycles, tt_min(most_slices(hidden), (int64_t)(round_cycles / SLICE_CYCLES)));
  scan_plan plan = {.scan = scan,
                    .shares = slices > shares ? 1 : shares,
                    .slices = slices > shares ? slices : 1,
                    .width = tt_round_up(hidden, LINE_REALS)};
  /* Cached weights gain little from large bands, and a thread pools its shares' slots anyway. */
  const int64_t most_slots = is_cached && plan.shares > 1 ? 4 * TILE_ROWS : BAND_SEQUENCES;
  plan.share_slots = tt_min(tt_divide_up(batch, plan.shares), most_slots);
  const int64_t sent = tt_message_count(scan->kind, first_halves(scan));
  plan.slot_pitch = pitch_for((TT_SCAN_CARRIES + 2 * sent) * plan.width);
  return plan;
}

static int64_t share_reals(const scan_plan *plan) {
  return BIASES * plan->width + plan->share_slots * plan->slot_pitch;
}

size_t VARIANT(scan_bytes)(const tt_scan *scan) {
  const scan_plan plan = plan_of(scan);
  return (size_t)(plan.shares * share_reals(&plan)) * sizeof(real);
}

static void enlist(band *b, tt_range sequences) {
  for (b->count = 0; b->count < sequences.count; b->count++) {
    const int64_t sequence = sequences.first + b->count;
    const member joining = {(int32_t)sequence, tt_span_of(&b->scan->sequences, sequence)};
    int at = b->count;
    for (; at > 0 && b->members[at - 1].span.length < joining.span.length; at--) {
      b->members[at] = b->members[at - 1];
    }
    b->members[at] = joining;
  }
}

typedef struct sliced_band {
  int slices;
  band band;
} sliced_band;

static void run_slices(int64_t round, int64_t begin, int64_t end, void *state) {
  const sliced_band *s = state;
  if (round == 0 && begin > 0) { /* it is in another core's cache */
    prefetch_bytes(s->band.scan, sizeof(tt_scan));
  }
  VARIANT(run_round)(&s->band, round, slice_vectors(s->band.scan->hidden, s->slices, begin, end));
}

/* The first sequence of a share. Shares get even numbers of rows, however the lengths are sorted.
 */
static int64_t first_sequence(const scan_plan *plan, int64_t share) {
  const tt_sequences *sequences = &plan->scan->sequences;
  if (share % plan->shares == 0 || (!sequences->lengths.data && !sequences->offsets.data)) {
    return sequences->batch * share / plan->shares;
  }
  int64_t rows = 0, sequence = 0;
  for (int64_t i = 0; i < sequences->batch; i++) {
    rows += tt_span_of(sequences, i).length + 1;
  }
  for (rows = rows * share / plan->shares; rows > 0; sequence++) {
    rows -= tt_span_of(sequences, sequence).length + 1;
  }
  return sequence;
}

static void run_shares(int64_t begin, int64_t end, void *state) {
  const scan_plan *plan = state;
  const int64_t first = first_sequence(plan, begin), count = first_sequence(plan, end) - first;
  const tt_cut bands =
      tt_cut_evenly(count, tt_min((end - begin) * plan->share_slots, BAND_SEQUENCES), 1);
  real *scratch = plan->scratch + begin * share_reals(plan);
  sliced_band s = {plan->slices,
                   {.scan = plan->scan,
                    .biases = scratch,
                    .slots = scratch + BIASES * plan->width,
                    .width = plan->width,
                    .slot_pitch = plan->slot_pitch}};
  for (int64_t i = 0; i < bands.count && count > 0; i++) {
    const tt_range sequences = tt_range_at(bands, i);
    enlist(&s.band, (tt_range){first + sequences.first, sequences.count});
    VARIANT(start_band)(&s.band);
    tt_run_rounds(plan->context, plan->slices, round_count(&s.band), run_slices, &s);
  }
}

void VARIANT(scan)(const trimtab_context *context, const tt_scan *scan, void *scratch) {
  scan_plan plan = plan_of(scan);
  plan.context = context;
  plan.scratch = scratch;
  tt_run_shares(context, plan.shares, run_shares, &plan);
}
