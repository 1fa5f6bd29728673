/* The cases for the recurrent kernels. A GPU's path follows from the bytes in a row of the weight.
 * It takes sequences in tiles of 8 and units in tiles of 16. */
#include "rnn/case.h"

enum {
  F32 = TRIMTAB_FLOAT32,
  F64 = TRIMTAB_FLOAT64,
  F16 = TRIMTAB_FLOAT16,
  BF16 = TRIMTAB_BFLOAT16
};

/* Enough steps for every buffer of a hand-over to be used again several times. */
enum { MANY_STEPS = 9, FEW_STEPS = 3 };

/* In multiplications of one forward pass. The reference takes about ten times as many. */
enum { WORK_OF_A_CASE = 40000000, MOST_WORK = 300000000, WORK_FOR_EVERY_DEVICE = 4000000 };

/* Without these a large case costs a third as much. */
#define NO_MATRIX (MATRICES & ~WHOLE_SET(WEIGHTS) & ~IN_EACH_SET(INPUT_WEIGHT))

static const int64_t batches[] = {1, 2, 3, 8, 9, 20, 70, 150};

static int64_t work_of_a_step(cell kind, int64_t batch, int64_t hidden) {
  return (kind == LSTM ? 4 : 3) * hidden * hidden * batch;
}

static rnn_case with_drawn_options(sampler *s, rnn_case plain) {
  rnn_case c = rnn_draw_options(s, plain);
  if (c.hidden > 512) {
    c.directions = 0;
  }
  if (one_in(s, 4)) {
    c.arrangement = arrangement_draw(s, &rnn_family, BIT(H0) | BIT(GATES) | BIT(DH_FINAL));
  }
  return c;
}

/* Each hidden size in each precision. Past a small size, each gets a share of the batches. */
static void add_grid_of_sizes(sampler *s, cell kind, int64_t hidden, int shares) {
  for (int i = 0; i < PRECISIONS * COUNT_OF(batches); i++) {
    const int precision = i / COUNT_OF(batches), turn = i + precision + (int)hidden / 4;
    const int64_t batch = batches[i % COUNT_OF(batches)],
                  work = work_of_a_step(kind, batch, hidden);
    const int64_t steps = work * MANY_STEPS <= WORK_OF_A_CASE ? MANY_STEPS + i % 3 : FEW_STEPS;
    if (turn % shares != 0 || work * steps > MOST_WORK) {
      continue;
    }
    rnn_case c = with_drawn_options(
        s, rnn_plain_case(form_of(kind, turn / shares % 2), precision, steps, batch, hidden));
    const bool is_cheap = work * steps <= WORK_FOR_EVERY_DEVICE && hidden <= 300;
    add_rnn_case(s->table, c, is_cheap && hidden <= 33 && one_in(s, 12),
                 is_cheap || one_in(s, 5) ? EVERY_DEVICE : GPUS_ONLY);
  }
}

/* A small size of each path, plain and then with all that can end a sequence. Of the largest, a
 * quick run takes one form in each precision. */
static void add_paths(sampler *s, cell kind, int precision) {
  static const int64_t sizes[PRECISIONS][4] = {[F32] = {17, 130, 520, 1030},
                                               [F64] = {17, 66, 260, 520},
                                               [F16] = {17, 260, 520, 2056},
                                               [BF16] = {17, 260, 520, 2056},
                                               [TF32] = {17, 130, 520, 1030}};
  for (int i = 0; i < 2 * COUNT_OF(sizes[precision]); i++) {
    const int64_t hidden = sizes[precision][i / 2];
    const bool is_plain = i % 2 == 0, is_last = i / 2 == 3;
    rnn_case c = rnn_plain_case(form_of(kind, is_plain), precision,
                                is_last && !is_plain ? FEW_STEPS : MANY_STEPS,
                                is_plain ? 2 - is_last : 9, hidden);
    if (!is_plain) {
      c.has_peepholes = precision % 2;
      c.options.reverse = one_in(s, 2);
      c.ends = precision % 2 ? BY_OFFSETS_AND_LONGEST : BY_LENGTHS;
      c.has_resets = true;
      c.leaves_range = hidden > 17 && precision != F32;
    }
    c.arrangement.absent = hidden > 1000 || (hidden > 500 && precision != F32) ? NO_MATRIX : 0;
    const bool serves_cpus =
        !c.leaves_range && (hidden < 500 || (precision == F32 && is_plain && !is_last));
    add_rnn_case(s->table, c, !is_last || is_plain == (precision == F32 || precision == F16),
                 serves_cpus ? EVERY_DEVICE : GPUS_ONLY);
  }
}

/* Streaming steps, and passes of one step. */
static void add_steps(sampler *s, cell kind, int precision) {
  static const int64_t hidden_sizes[] = {1, 17, 100, 256, 300, 520, 1030};
  for (int i = 0; i < 4 * COUNT_OF(hidden_sizes); i++) {
    const int64_t hidden = hidden_sizes[i / 4];
    const int64_t batch = i % 2 ? batches[1 + random_below(&s->random, hidden > 300 ? 5 : 7)] : 1;
    const form f = form_of(kind, !one_in(s, 3));
    rnn_case c = with_drawn_options(s, rnn_plain_case(f, precision, 1, batch, hidden));
    c.is_step = i / 2 % 2;
    c.has_resets &= c.is_step;
    c.ends = ALL_STEPS;
    c.is_layer |= !c.is_step;
    c.inputs = (c.is_layer && !c.inputs ? 16 : c.inputs) * (1 + i % 5);
    add_rnn_case(s->table, c, hidden <= 300 && one_in(s, 10),
                 hidden <= 520 || one_in(s, 4) ? EVERY_DEVICE : GPUS_ONLY);
  }
}

static void add_extremes(sampler *s, cell kind) {
  static const struct {
    int precision, steps, batch, hidden;
    bool is_usual;
    rnn_audience audience;
    uint64_t absent;
  } extremes[] = {{F32, 65536, 1, 2, true, EVERY_DEVICE, 0},
                  {F16, 65536, 2, 3, false, GPUS_ONLY, 0},
                  {F64, 300, 3, 70, false, EVERY_DEVICE, 0},
                  {F32, 100, 1, 256, true, EVERY_DEVICE, 0},
                  {BF16, 60, 2, 520, true, GPUS_ONLY, 0},
                  {F32, 4, 3000, 8, true, EVERY_DEVICE, 0},
                  {BF16, 3, 5001, 8, false, EVERY_DEVICE, 0},
                  {TF32, 2, 66000, 1, true, GPUS_ONLY, 0},
                  {F32, 1, 40000, 20, true, EVERY_DEVICE, 0},
                  {F16, 2, 700, 130, true, GPUS_ONLY, NO_MATRIX},
                  {TF32, 2, 700, 130, false, GPUS_ONLY, NO_MATRIX},
                  {F32, 9, 1, 1024, true, EVERY_DEVICE, 0},
                  {F32, 4, 1, 1030, false, EVERY_DEVICE, 0},
                  {TF32, 2, 40, 1030, false, GPUS_ONLY, 0},
                  {BF16, 9, 2, 2048, true, GPUS_ONLY, 0},
                  {F16, 3, 20, 2048, false, GPUS_ONLY, NO_MATRIX},
                  {F32, 2, 2, 2048, true, EVERY_DEVICE, NO_MATRIX},
                  {F16, 2, 40, 2056, true, GPUS_ONLY, NO_MATRIX},
                  {BF16, 2, 2, 4096, true, GPUS_ONLY, 0},
                  {F32, 3, 1, 4096, false, GPUS_ONLY, NO_MATRIX},
                  {BF16, 1, 40, 4096, false, GPUS_ONLY, NO_MATRIX}};
  for (int i = 0; i < COUNT_OF(extremes); i++) {
    rnn_case c = rnn_plain_case(form_of(kind, extremes[i].is_usual), extremes[i].precision,
                                extremes[i].steps, extremes[i].batch, extremes[i].hidden);
    c.ends = c.batch > 1000 && c.steps > 1 ? BY_LENGTHS : ALL_STEPS;
    c.is_layer = c.steps == 1 && c.hidden < 1000;
    c.inputs = c.is_layer ? 12 : 0;
    c.arrangement.absent = extremes[i].absent;
    add_rnn_case(s->table, c, false, extremes[i].audience);
  }
}

void add_rnn_sizes(sampler *s, cell kind) {
  static const int64_t hidden_sizes[] = {1,   5,   8,   17,  33,  64,   100, 128,
                                         200, 256, 300, 512, 520, 1024, 1030};
  for (int i = 0; i < COUNT_OF(hidden_sizes); i++) {
    const int64_t hidden = hidden_sizes[i];
    add_grid_of_sizes(s, kind, hidden,
                      (hidden <= 33    ? 1
                       : hidden <= 512 ? 2
                                       : 4) *
                          (kind == RNN ? 2 : 1));
  }
  for (int precision = 0; precision < PRECISIONS; precision++) {
    add_paths(s, kind, precision);
    add_steps(s, kind, precision);
  }
  add_extremes(s, kind);
}
