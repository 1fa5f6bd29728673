/* What the tests of GPU plans share. */
#ifndef TEST_PLANNING_H
#define TEST_PLANNING_H

#include "harness/suite.h"
#include "plan/gpu/plan.h"

/* An H100 first. */
static const tt_gpu GPUS[] = {
    {132,
     228 << 10,
     16,
     {0, 132, 132, 117, 120, 110, 102, 105, 120, 81, 70, 77, 84, 91, 98, 105, 112}},
    {170, 100 << 10, 8, {0, 170, 170, 162, 160, 150, 144, 140, 128}},
    {108, 164 << 10, 1, {0, 108}},
    {8, 100 << 10, 1, {0, 8}}};

/* Spread evenly over its number of bits, and often round. */
static inline int64_t random_size(uint64_t *random, int most_bits) {
  const int bits = random_below(random, most_bits + 1), round = random_below(random, 2) * bits / 2;
  return (int64_t)((random_bits(random) % (1ULL << bits) >> round) + 1) << round;
}

#endif
