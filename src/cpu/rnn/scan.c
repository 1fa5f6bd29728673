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
    const tt_operand_sets operands = tt_operands_of_round(c->of_step);
    add_strands(ahead, scan->input, operands.read, whole);
    add_strands(ahead, scan->output, operands.written, whole);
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
  const tt_scan *scan = c->band->scan;
  const int64_t depth = tt_depth_of(scan, c->of_step), bytes = tt_dtype_bytes(scan->dtype);
  const tt_range units = units_of(c->vectors, tt_units_of(scan, c->of_step));
  const int64_t panels = c->vectors.count * tt_matrix_count(c->of_step);
  ahead->offset = units.first * bytes;
  ahead->bytes = units.count * bytes;
  ahead->next = c->members.first;
  ahead->end = c->members.first + c->members.count;
  ahead->at_once = tt_divide_up(c->members.count, tile_count(c->members.count, panels, depth));
  return prefetch_members;
}

/* ---- One round of a band, a block of units at a time: the products, and then the elements while
 * those are still in L1 ---- */

/* Those of all steps. A backward scan has one more, to finish. The first also
 * prepares the parameters, and the last writes the final states. */
INLINE int64_t round_count(const band *b) {
  const int64_t steps = b->members[0].span.length;
  return tt_max(1, steps * tt_cell_of(b->scan->cell).rounds + tt_has_last_products(b->scan));
}

/* One tile of members keeps the products in L1. Smaller states take more, so that their elements
 * overlap. So do those whose block of weights would not stay in L2 from one tile to the next. */
static int64_t members_at_once(int64_t hidden, int64_t weights_of_unit) {
  enum { CACHED_BLOCK_BYTES = 256 << 10 };
  return weights_of_unit * BLOCK_UNITS * sizeof(real) > CACHED_BLOCK_BYTES ? BAND_SEQUENCES
         : vectors_in(hidden) < 4                                          ? 4 * TILE_ROWS
                                                                           : TILE_ROWS;
}

static void read_odd_product(const elements *c, real *products) {
  const tt_scan *scan = c->band->scan;
  const tt_cell_signature cell = tt_cell_of(scan->cell);
  const tt_range units = units_of(c->vectors, scan->hidden);
  const view from = view_from(view_of_rows(scan->dtype, scan->odd_product),
                              c->band->members[c->members.first].sequence, units.first);
  const grid to = {products + (ptrdiff_t)cell.plain * LANES, BLOCK_REALS,
                   (int64_t)cell.matrices * LANES};
  VARIANT(read_grid)(&to, &from, c->members.count, units.count, scan->dtype);
}

static void take_products(const elements *c, lookahead *ahead, real *products) {
  const band *b = c->band;
  const tt_scan *scan = b->scan;
  if (scan->is_direct || (scan->kind == TT_SCAN_BACKWARD && c->round == 0)) {
    memset(products, 0, (size_t)c->members.count * BLOCK_REALS * sizeof(real));
    if (scan->odd_product.data) {
      read_odd_product(c, products);
    }
    return;
  }
  const int matrices = tt_cell_of(scan->cell).matrices, count = tt_matrix_count(c->of_step);
  const int64_t pitch = panel_pitch_for(scan->hidden);
  const real *slot = b->slots + c->members.first * b->slot_pitch;
  const real *panels = (const real *)scan->packed +
                       (c->vectors.first * matrices + tt_first_matrix(c->of_step)) * pitch;
  factors f = {.a = slot + sent_at(b, c->round, 0),
               .b = panels,
               .row_pitch = b->slot_pitch,
               .panel_pitch = pitch,
               .depth = tt_depth_of(scan, c->of_step),
               .sums = {products, BLOCK_REALS, LANES},
               .errand = look_at_block(ahead, c),
               .errand_state = ahead};
  if (count == matrices && scan->kind != TT_SCAN_BACKWARD) {
    VARIANT(multiply)(&f, c->members.count, c->vectors.count * count);
    return;
  }
  f.panel_pitch *= matrices;
  f.sums.vector_pitch *= count;
  for (int i = 0; i < count; i++) {
    f.a = slot + sent_at(b, c->round, scan->kind == TT_SCAN_BACKWARD ? i : 0);
    f.b = panels + i * pitch;
    f.sums.data = products + (ptrdiff_t)i * LANES;
    VARIANT(multiply)(&f, c->members.count, c->vectors.count);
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
  for (int i = 0; i < members; i++) {
    real *slot = b->slots + i * b->slot_pitch;
    for (int j = 0; j < tt_message_count(c->of_step); j++) {
      prefetch_bytes(slot + sent_at(b, c->round, j), b->width * (int64_t)sizeof(real));
    }
    for (int j = 0; j < tt_message_count(tt_round_after(c->of_step)); j++) {
      for (int64_t at = 0; at < vectors.count; at += LINE_VECTORS) {
        slot[sent_at(b, c->round + 1, j) + (vectors.first + at) * LANES] = 0;
      }
    }
  }
}

static void write_final(const band *b, tt_range vectors) {
  const tt_scan *scan = b->scan;
  for (int state = 0; state < TT_STATES; state++) {
    const tt_range units = units_of(vectors, tt_state_width(scan, state));
    for (int i = 0; i < b->count && scan->final[state].data && units.count > 0; i++) {
      const view to = view_from(view_of_rows(scan->dtype, scan->final[state]),
                                b->members[i].sequence, units.first);
      const grid carry = {b->slots + i * b->slot_pitch + state * b->width + units.first, 0, LANES};
      VARIANT(write_grid)(&to, &carry, 1, units.count, false);
    }
  }
}

static void run_round(const band *b, int64_t round, tt_range own) {
  const tt_scan *scan = b->scan;
  const int shift = tt_cell_of(scan->cell).rounds - 1;
  elements c = {.band = b,
                .round = round,
                .step = round >> shift,
                .of_step = tt_round_of(scan, (int)(round & shift))};
  const int64_t units = tt_units_of(scan, c.of_step), depth = tt_depth_of(scan, c.of_step);
  const tt_range vectors = {own.first, tt_max(tt_min(own.count, vectors_in(units) - own.first), 0)};
  const bool finishes = scan->kind == TT_SCAN_BACKWARD && c.of_step.index == 0 && round > 0;
  const int running = members_with(b, c.step + 1);
  const int members = finishes ? members_with(b, c.step) : running;
  if (own.count < vectors_in(scan->hidden) && members <= TILE_ROWS) {
    fetch_sent(&c, members, vectors);
  }
  if (round == 0) {
    VARIANT(prepare_parameters)(b, own);
  }
  lookahead ahead;
  look_at_round(&ahead, &c);
  const int64_t blocks = tt_divide_up(vectors.count, BLOCK_VECTORS);
  const int64_t at_once = members_at_once(units, depth * tt_cell_of(scan->cell).gates);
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
    write_final(b, own);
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
  int64_t share_slots; /* scratch holds parameters and slots for each share */
  int64_t width, slot_pitch;
  real *scratch;
} scan_plan;

static scan_plan plan_of(const tt_scan *scan) {
  const int64_t hidden = scan->hidden, batch = scan->sequences.batch;
  const int64_t vectors = vectors_in(hidden), gates = tt_cell_of(scan->cell).gates;
  const double round_cycles =
      (scan->is_direct ? 0 : multiply_cycles(batch, vectors * gates, scan->outputs)) +
      (double)(batch * vectors) * ELEMENT_CYCLES;
  const double cycles = round_cycles * (double)scan->sequences.steps;
  const bool is_cached = hidden * scan->outputs <= CACHED_BYTES / (gates * (int64_t)sizeof(real));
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
  const int64_t sent = tt_message_count(tt_round_of(scan, 0));
  plan.slot_pitch = pitch_for((TT_CARRIES + 2 * sent) * plan.width);
  return plan;
}

static int64_t parameter_reals(const scan_plan *plan) {
  return parameter_count(plan->scan->cell, plan->scan->rule.has_peepholes) * plan->width;
}

static int64_t share_reals(const scan_plan *plan) {
  return parameter_reals(plan) + plan->share_slots * plan->slot_pitch;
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
            .parameters = scratch,
            .slots = scratch + parameter_reals(plan),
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
