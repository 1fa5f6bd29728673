#include "harness/patterns.h"

/* The axes of a matrix, and of [M, N, K]. */
enum { DOWN = BIT(0), ALONG = BIT(1), MIDDLE = BIT(1), ENDS = BIT(0) | BIT(2) };

pattern kernel_pattern(int index) {
  const pattern patterns[KERNEL_PATTERNS] = {
      {SHAPE(5, 43), ALONG}, {SHAPE(5, 43), DOWN}, {SHAPE(2, 2200), ALONG}, {SHAPE(41, 40), DOWN}};
  return patterns[index];
}

pattern draw_small_pattern(sampler *s) {
  const shape shapes[] = {SHAPE(3, 8, 16), SHAPE(5, 7, 9), SHAPE(19, 3, 11)};
  const shape drawn = RANDOM_ITEM(&s->random, shapes);
  return (pattern){drawn, (unsigned)random_below(&s->random, 8)};
}

pattern draw_random_pattern(sampler *s, int rank) {
  const shape drawn = random_shape(&s->random, rank, 12000);
  return (pattern){drawn, (unsigned)random_below(&s->random, (int)BIT(rank))};
}

pattern empty_pattern(int index) {
  const pattern patterns[EMPTY_PATTERNS] = {
      {SHAPE(0), DOWN},       {SHAPE(0, 5), DOWN},  {SHAPE(0, 5), ALONG}, {SHAPE(3, 0, 5), MIDDLE},
      {SHAPE(3, 0, 5), ENDS}, {SHAPE(0, 0), ALONG}, {SHAPE(4, 0), 0}};
  return patterns[index];
}

void add_size_patterns(sampler *s, void (*add)(sampler *s, const pattern *p, bool quick)) {
  const pattern patterns[] = {/* Everything, and nothing. */
                              {SHAPE(1), DOWN},
                              {SHAPE(4099), DOWN},
                              {SHAPE(70001), DOWN},
                              {SHAPE(3000017), DOWN},
                              {SHAPE(4099), 0},
                              {SHAPE(257, 256), 0},
                              {SHAPE(1000003), 0},
                              /* Rows, from many short ones to a few long ones. */
                              {SHAPE(3001, 2), ALONG},
                              {SHAPE(140000, 3), ALONG},
                              {SHAPE(700, 8), ALONG},
                              {SHAPE(300, 33), ALONG},
                              {SHAPE(66000, 16), ALONG},
                              {SHAPE(67, 256), ALONG},
                              {SHAPE(19, 1000), ALONG},
                              {SHAPE(1700, 1100), ALONG},
                              {SHAPE(9, 3584), ALONG},
                              {SHAPE(140, 4096), ALONG},
                              {SHAPE(3, 16385), ALONG},
                              {SHAPE(5, 65536), ALONG},
                              {SHAPE(3, 400001), ALONG},
                              /* Columns, from narrow to wide. */
                              {SHAPE(5000, 2), DOWN},
                              {SHAPE(300001, 3), DOWN},
                              {SHAPE(1500, 16), DOWN},
                              {SHAPE(900, 35), DOWN},
                              {SHAPE(20000, 64), DOWN},
                              {SHAPE(130, 321), DOWN},
                              {SHAPE(2100, 768), DOWN},
                              {SHAPE(33, 1024), DOWN},
                              {SHAPE(100, 4097), DOWN},
                              {SHAPE(2, 16385), DOWN},
                              {SHAPE(9, 210000), DOWN},
                              /* The middle axis. */
                              {SHAPE(500, 3, 2), MIDDLE},
                              {SHAPE(7, 300, 5), MIDDLE},
                              {SHAPE(9, 40, 64), MIDDLE},
                              {SHAPE(2, 9000, 24), MIDDLE},
                              {SHAPE(3, 17, 700), MIDDLE},
                              {SHAPE(66000, 2, 3), MIDDLE},
                              {SHAPE(64, 100, 136), MIDDLE},
                              {SHAPE(3400, 10, 64), MIDDLE},
                              /* Both ends, with short rows in many segments first. */
                              {SHAPE(2000, 3, 2), ENDS},
                              {SHAPE(14000, 2, 3), ENDS},
                              {SHAPE(40, 35, 7), ENDS},
                              {SHAPE(16, 32, 49), ENDS},
                              {SHAPE(600, 64, 16), ENDS},
                              {SHAPE(9, 5, 256), ENDS},
                              {SHAPE(24, 130, 196), ENDS},
                              {SHAPE(3, 700, 5), ENDS},
                              {SHAPE(70, 2, 330), ENDS},
                              {SHAPE(16, 64, 1024), ENDS},
                              {SHAPE(2, 3, 90001), ENDS},
                              /* Axes that alternate. */
                              {SHAPE(6, 7, 9, 40), ENDS},
                              {SHAPE(6, 7, 9, 40), ENDS << 1},
                              {SHAPE(12, 10, 30, 9, 11), ENDS | BIT(4)},
                              {SHAPE(12, 10, 30, 9, 11), ENDS << 1},
                              /* Ragged columns, whose rows end within flat chunks on a GPU. */
                              {SHAPE(1000, 19), DOWN},
                              {SHAPE(3, 24, 1001), MIDDLE},
                              {SHAPE(85003, 13), DOWN},
                              {SHAPE(3, 50003, 7), MIDDLE}};
  for (const pattern *p = patterns; p < patterns + COUNT_OF(patterns); p++) {
    const int64_t count = shape_count(&p->shape);
    const int times = count <= 100000 ? 7 : count <= 500000 ? 2 : 1;
    for (int i = 0; i < times; i++) {
      add(s, p, i == 0 && count <= 100000);
    }
  }
}

shape pattern_kept(const pattern *p) {
  shape kept = p->shape;
  for (int axis = 0; axis < kept.rank; axis++) {
    kept.extents[axis] = p->axes & BIT(axis) ? 1 : kept.extents[axis];
  }
  return kept;
}
