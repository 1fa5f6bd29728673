/* What the tests of GPU plans share. */
#ifndef TEST_PLANNING_H
#define TEST_PLANNING_H

#include "harness/suite.h"
#include "plan/gpu/plan.h"

enum { GPU_COUNT = 4 };

/* An H100 first. */
static inline const tt_gpu *gpus(void) {
  static tt_gpu all[GPU_COUNT] = {
      {132,
       228 << 10,
       16,
       {0, 132, 132, 117, 120, 110, 102, 105, 120, 81, 70, 77, 84, 91, 98, 105, 112},
       .bytes_per_microsecond = 3.35e6,
       .l2_bytes = 50 << 20},
      {170,
       100 << 10,
       8,
       {0, 170, 170, 162, 160, 150, 144, 140, 128},
       .bytes_per_microsecond = 1.8e6,
       .l2_bytes = 96 << 20},
      {108, 164 << 10, 1, {0, 108}, .bytes_per_microsecond = 1.56e6, .l2_bytes = 40 << 20},
      {8, 100 << 10, 1, {0, 8}, .bytes_per_microsecond = 1e5, .l2_bytes = 2 << 20}};
  for (int i = 0; i < GPU_COUNT; i++) {
    all[i].costs = tt_costs_for(90);
  }
  return all;
}

/* Spread evenly over its number of bits, and often round. */
static inline int64_t random_size(uint64_t *random, int most_bits) {
  const int bits = random_below(random, most_bits + 1), round = random_below(random, 2) * bits / 2;
  return (int64_t)((random_bits(random) % (1ULL << bits) >> round) + 1) << round;
}

#endif
