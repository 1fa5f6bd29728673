/* Cuts a scan into bands, and shares it among threads: by sequences, which never meet, or else by
 * slices of the units, which meet after every round. Neither changes a bit of the result. */
#include "cpu/rnn/elements.h"

/* ---- Prefetches of the cache lines that elements read and write, which are too short and too far
 * apart for the hardware to see them coming ---- */

/* In bytes. Operands that lie side by side are merged if they are taken whole. */
typedef struct strand {
  const char *data;
  int64_t pitch, merged;
} strand;

typedef struct lookahead {
  const band *band;
  int strand_count;
  strand strands[TT_SCAN_INPUTS + TT_SCAN_OUTPUTS];
  int64_t step;
  int64_t offset, bytes;      /* within a row */
  int64_t next, end, at_once; /* members */
} lookahead;

/* A merged operand follows the one before it by `whole` bytes. */
static inline void add_strands(lookahead *ahead, const tt_rows *operands, unsigned set,
                               int64_t whole) {
  const int64_t bytes = tt_dtype_bytes(ahead->band->scan->dtype);
  strand *last = NULL;
  for (; set != 0; set &= set - 1) {
    const tt_rows rows = operands[__builtin_ctz(set)];
    if (last && whole > 0 && rows.data == last->data + last->merged + whole &&
        rows.pitch * bytes == last->pitch) {
      last->merged += whole;
    } else if (rows.data) {
      last = &ahead->strands[ahead->strand_count++];
      *last = (strand){rows.data, rows.pitch * bytes, 0};
    }
  }
}

/* A block's products hide the wait for its own rows. Those of a state that is all one block are too
 * quick for that, so they fetch for the next step. */
static inline void look_at_round(lookahead *ahead, const elements *c) {
  const tt_scan *scan = c->band->scan;
  const bool is_one_block = scan->hidden <= BLOCK_UNITS;
  const int64_t whole = is_one_block ? scan->hidden * tt_dtype_bytes(scan->dtype) : 0;
  ahead->band = c->band;
  ahead->step = c->step + is_one_block;
  ahead->strand_count = 0;
  if (!is_one_block || c->band->count > 1) {
    add_strands(ahead, scan->input, tt_operands_read(scan->kind, c->halves), whole);
    add_strands(ahead, scan->output, tt_operands_written(scan->kind, c->halves), whole);
  }
}

static inline void prefetch_members(void *state) {
  lookahead *ahead = state;
  const int64_t end = tt_min(ahead->next + ahead->at_once, ahead->end);
  for (int64_t i = ahead->next; i < end && ahead->step < ahead->band->members[i].span.length; i++) {
    const int64_t row = row_of(ahead->band->scan, ahead->band->members[i], ahead->step);
    for (const strand *s = ahead->strands; s < ahead->strands + ahead->strand_count; s++) {
      prefetch_bytes(s->data + row * s->pitch + ahead->offset, ahead->bytes + s->merged);
    }
  }
  ahead->next = end;
}

/* Returns the errand for the block's products, if it needs one. */
static inline errand *look_at_block(lookahead *ahead, const elements *c) {
  if (ahead->strand_count == 0) {
    return NULL;
  }
  const int64_t hidden = c->band->scan->hidden, bytes = tt_dtype_bytes(c->band->scan->dtype);
  const tt_range units = units_of(c->vectors, hidden);
  const int64_t panels = c->vectors.count * __builtin_popcount(tt_gates_of(c->halves));
  ahead->offset = units.first * bytes;
  ahead->bytes = units.count * bytes;
  ahead->next = c->members.first;
  ahead->end = c->members.first + c->members.count;
  ahead->at_once = tt_divide_up(c->members.count, tile_count(c->members.count, panels, hidden));
  return prefetch_members;
}

/* ---- One round of a band, a block of units at a time: the products, and then the elements while
 * those are still in L1 ---- */

/* One for each step, or for each half. A backward scan has one more, to finish. The first also
 * prepares the biases, and the last writes the final states. */
INLINE int64_t round_count(const band *b) {
  const int64_t steps = b->members[0].span.length;
  const bool finishes = b->scan->kind == TT_SCAN_BACKWARD && b->scan->final.data;
  return tt_max(1, (b->scan->rule.reset_after ? steps : 2 * steps) + finishes);
}

/* One tile of members keeps the products in L1. Smaller states take more, so that their elements
 * overlap. So do those whose block of weights would not stay in L2 from one tile to the next. */
static int64_t members_at_once(int64_t hidden) {
  enum { CACHED_BLOCK_BYTES = 256 << 10 };
  return hidden * BLOCK_REALS * sizeof(real) > CACHED_BLOCK_BYTES ? BAND_SEQUENCES
         : vectors_in(hidden) < 4                                 ? 4 * TILE_ROWS
                                                                  : TILE_ROWS;
}

static void take_products(const elements *c, lookahead *ahead, real *products) {
  const band *b = c->band;
  const tt_scan *scan = b->scan;
  if (scan->kind == TT_SCAN_BACKWARD && c->round == 0) {
    memset(products, 0, (size_t)c->members.count * BLOCK_REALS * sizeof(real));
    return;
  }
  const int64_t pitch = panel_pitch_for(scan->hidden);
  const real *slot = b->slots + c->members.first * b->slot_pitch;
  const real *panels = (const real *)scan->packed + c->vectors.first * TT_GATES * pitch;
  factors f = {.a = slot + sent_at(b, c->round, 0),
               .b = panels,
               .row_pitch = b->slot_pitch,
               .panel_pitch = pitch,
               .depth = scan->hidden,
               .sums = {products, BLOCK_REALS, LANES},
               .errand = look_at_block(ahead, c),
               .errand_state = ahead};
  if (c->halves == TT_BOTH_HALVES && scan->kind != TT_SCAN_BACKWARD) {
    VARIANT(multiply)(&f, c->members.count, c->vectors.count * TT_GATES);
    return;
  }
  f.panel_pitch *= TT_GATES;
  f.sums.vector_pitch *= TT_GATES;
  for (int gate = 0; gate < TT_GATES; gate++) {
    if (tt_gates_of(c->halves) >> gate & 1) {
      f.a = slot + sent_at(b, c->round, tt_array_of(scan->kind, c->halves, gate));
      f.b = panels + gate * pitch;
      f.sums.data = products + (ptrdiff_t)gate * LANES;
      VARIANT(multiply)(&f, c->members.count, c->vectors.count);
    }
  }
}

static int members_with(const band *b, int64_t steps) {
  int count = b->count;
  while (count > 0 && b->members[count - 1].span.length < steps) {
    count--;
  }
  return count;
}

/* Members from `running` on are those that finish. */
static void run_block(elements *c, lookahead *ahead, int64_t running) {
  _Alignas(TT_CACHE_LINE) real products[BAND_SEQUENCES * BLOCK_REALS];
  const tt_range all = c->members;
  const int64_t stepping = tt_max(0, tt_min(all.count, running - all.first));
  take_products(c, ahead, products);
  c->members.count = stepping;
  c->products = products;
  VARIANT(step_elements)(c);
  if (stepping < all.count) {
    c->members = (tt_range){all.first + stepping, all.count - stepping};
    c->products = products + stepping * BLOCK_REALS;
    VARIANT(finish_elements)(c);
  }
  c->products = NULL;
}

/* Other threads wrote what this round reads, and last read what it writes. Asking for all of those
 * lines at once makes one wait out of many. */
static void fetch_sent(const elements *c, int members, tt_range vectors) {
  const band *b = c->band;
  const tt_scan_kind kind = b->scan->kind;
  for (int i = 0; i < members; i++) {
    real *slot = b->slots + i * b->slot_pitch;
    for (int j = 0; j < tt_message_count(kind, c->halves); j++) {
      prefetch_bytes(slot + sent_at(b, c->round, j), b->width * (int64_t)sizeof(real));
    }
    for (int j = 0; j < tt_message_count(kind, tt_halves_after(c->halves)); j++) {
      for (int64_t at = 0; at < vectors.count; at += LINE_VECTORS) {
        slot[sent_at(b, c->round + 1, j) + (vectors.first + at) * LANES] = 0;
      }
    }
  }
}

static void write_final(const band *b, tt_range vectors) {
  const tt_scan *scan = b->scan;
  const tt_range units = units_of(vectors, scan->hidden);
  for (int i = 0; i < b->count && scan->final.data; i++) {
    const view to =
        view_from(view_of_rows(scan->dtype, scan->final), b->members[i].sequence, units.first);
    const grid carry = {b->slots + i * b->slot_pitch + units.first, 0, LANES};
    VARIANT(write_grid)(&to, &carry, 1, units.count, false);
  }
}

static void run_round(const band *b, int64_t round, tt_range vectors) {
  const tt_scan *scan = b->scan;
  const bool is_second = !scan->rule.reset_after && round & 1;
  elements c = {.band = b,
                .round = round,
                .step = scan->rule.reset_after ? round : round >> 1,
                .halves = is_second ? TT_SECOND_HALF : first_halves(scan)};
  const bool finishes = scan->kind == TT_SCAN_BACKWARD && !is_second && round > 0;
  const int running = members_with(b, c.step + 1);
  const int members = finishes ? members_with(b, c.step) : running;
  if (vectors.count < vectors_in(scan->hidden) && members <= TILE_ROWS) {
    fetch_sent(&c, members, vectors);
  }
  if (round == 0 && scan->kind != TT_SCAN_BACKWARD) {
    VARIANT(prepare_biases)(b, vectors);
  }
  lookahead ahead;
  look_at_round(&ahead, &c);
  const int64_t blocks = tt_divide_up(vectors.count, BLOCK_VECTORS);
  const int64_t at_once = members_at_once(scan->hidden);
  for (int64_t i = 0; i < blocks; i++) {
    /* Each step starts with the weights that the last one left in cache. */
    const int64_t at = (c.step & 1 ? blocks - 1 - i : i) * BLOCK_VECTORS;
    c.vectors = (tt_range){vectors.first + at, tt_min(BLOCK_VECTORS, vectors.count - at)};
    for (int64_t first = 0, count = 0; first < members; first += count) {
      count = next_piece(members - first, at_once);
      c.members = (tt_range){first, count};
      run_block(&c, &ahead, running);
    }
  }
  if (round + 1 == round_count(b)) {
    write_final(b, vectors);
  }
}

/* ---- The whole scan ---- */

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

static void run_slices(int64_t round, int64_t begin, int64_t end, void *state) {
  const band *b = state;
  if (round == 0 && begin > 0) { /* it is in another core's cache */
    prefetch_bytes(b->scan, sizeof(tt_scan));
  }
  run_round(b, round, slice_vectors(b->scan->hidden, b->slices, begin, end));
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
  band b = {.scan = plan->scan,
            .biases = scratch,
            .slots = scratch + BIASES * plan->width,
            .width = plan->width,
            .slot_pitch = plan->slot_pitch,
            .slices = plan->slices};
  for (int64_t i = 0; i < bands.count && count > 0; i++) {
    const tt_range sequences = tt_range_at(bands, i);
    enlist(&b, (tt_range){first + sequences.first, sequences.count});
    VARIANT(start_band)(&b);
    tt_run_rounds(plan->context, plan->slices, round_count(&b), run_slices, &b);
  }
}

trimtab_status VARIANT(scan)(const trimtab_context *context, const tt_scan *scan, void *scratch) {
  scan_plan plan = plan_of(scan);
  plan.context = context;
  plan.scratch = scratch;
  tt_run_shares(context, plan.shares, run_shares, &plan);
  return TRIMTAB_OK;
}
