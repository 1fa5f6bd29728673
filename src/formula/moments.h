/* Mean and variance that survive a large mean. A run sums distances from a shift near its values;
 * a state keeps its mean as two numbers, HIGH + LOW, and the squared distances from that mean. */

enum { MOMENTS_COUNT, MOMENTS_HIGH, MOMENTS_LOW, MOMENTS_SQUARES };

TT_FORMULA void moments_reduce(lane x, lane shift, lane *sums) {
  const lane distance = x - shift;
  sums[0] += distance;
  sums[1] += distance * distance;
}

TT_FORMULA void moments_set_mean(lane *state, lane base, lane step) {
  state[MOMENTS_HIGH] = base + step;
  state[MOMENTS_LOW] = step - (state[MOMENTS_HIGH] - base);
}

TT_FORMULA void moments_close(lane count, lane shift, const lane *sums, lane *state) {
  const lane step = sums[0] * lane_reciprocal(lane_max(count, lane_of(1)));
  const lane squares = sums[1] - sums[0] * step;
  state[MOMENTS_COUNT] = count;
  state[MOMENTS_SQUARES] = lane_if_greater(lane_of(0), squares, lane_of(0), squares);
  moments_set_mean(state, shift, step);
}

TT_FORMULA lane moments_distance(const lane *state, lane shift) {
  return (state[MOMENTS_HIGH] - shift) + state[MOMENTS_LOW];
}

/* Adds a whole state to a run, which for many states is cheaper than merging them one by one. An
 * empty run takes its shift from the state. */
TT_FORMULA void moments_reopen(const lane *state, lane *count, lane *shift, lane *sums) {
  *shift = lane_if_greater(*count, lane_of(0), *shift, state[MOMENTS_HIGH]);
  const lane distance = moments_distance(state, *shift);
  const lane moment = state[MOMENTS_COUNT] * distance;
  *count += state[MOMENTS_COUNT];
  sums[0] += moment;
  sums[1] += state[MOMENTS_SQUARES] + moment * distance;
}

TT_FORMULA void moments_merge(lane *state, const lane *other) {
  const lane zero = lane_of(0), own = state[MOMENTS_COUNT];
  const lane count = own + other[MOMENTS_COUNT];
  const lane share = other[MOMENTS_COUNT] * lane_reciprocal(lane_max(count, lane_of(1)));
  /* An empty state takes the other's mean as it is, so that no bit of it is lost. */
  const lane high = lane_if_greater(own, zero, state[MOMENTS_HIGH], other[MOMENTS_HIGH]);
  const lane low = lane_if_greater(own, zero, state[MOMENTS_LOW], other[MOMENTS_LOW]);
  const lane gap = (other[MOMENTS_HIGH] - high) + (other[MOMENTS_LOW] - low);
  const lane step = gap * share;
  state[MOMENTS_COUNT] = count;
  state[MOMENTS_SQUARES] += other[MOMENTS_SQUARES] + gap * (step * own);
  moments_set_mean(state, high, low + step);
}
