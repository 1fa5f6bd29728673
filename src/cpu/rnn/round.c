/* One round of a band, a block of units at a time: the products, and then the elements while those
 * are still in L1. */
#include "cpu/rnn/round.h"

#include "cpu/rnn/lookahead.h"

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

void VARIANT(run_round)(const band *b, int64_t round, tt_range vectors) {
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
