/* The stack in the workspace, and the copies that fill it. */
#include "ops/rnn/operations.h"

void *tt_gru_take(tt_gru_call *c, size_t bytes) {
  void *start = tt_arena_take(&c->call.arena, bytes);
  c->most_used = c->call.arena.used > c->most_used ? c->call.arena.used : c->most_used;
  return start;
}

void *tt_gru_borrow(tt_gru_call *c, size_t bytes) {
  const size_t mark = tt_gru_mark(c);
  void *start = tt_gru_take(c, bytes);
  tt_gru_release(c, mark);
  return start;
}

void tt_gru_copy(tt_gru_call *c, int rank, const int64_t *shape, const tt_view *to,
                 const tt_view *from) {
  bool has_elements = true;
  for (int axis = 0; axis < rank; axis++) {
    has_elements &= shape[axis] > 0;
  }
  if (has_elements && tt_gru_runs(c)) {
    const tt_frame frame = tt_frame_memory_order(rank, shape, to);
    tt_copy copy = tt_copy_of(&frame, to, from);
    copy.scale = 1;
    c->status = c->call.backend->copy(c->call.context, &copy);
  }
}

void tt_gru_copy_array(tt_gru_call *c, int64_t count, tt_array to, tt_array from) {
  const tt_view source = {from.data, from.dtype, {from.stride}};
  tt_gru_copy(c, 1, &count, &(tt_view){to.data, to.dtype, {to.stride}}, from.data ? &source : NULL);
}

tt_blocks tt_gru_take_blocks(tt_gru_call *c, int64_t rows, int count, int64_t width) {
  const int64_t gap = tt_gru_padded(c, width), pitch = count * gap;
  const size_t bytes = (size_t)(rows * pitch * tt_dtype_bytes(c->dtype));
  return (tt_blocks){tt_gru_take(c, bytes), count, pitch, gap};
}

tt_blocks tt_gru_take_operands(tt_gru_call *c, int count, bool is_needed) {
  return is_needed ? tt_gru_take_blocks(c, c->sequences.rows, count, c->sizes.hidden)
                   : (tt_blocks){0};
}

tt_rows tt_gru_take_operand(tt_gru_call *c, bool is_needed) {
  return tt_gru_block(c, tt_gru_take_operands(c, 1, is_needed), 0);
}

void tt_gru_clear_since(tt_gru_call *c, size_t mark) {
  if (tt_gru_is_ragged(c)) {
    const int64_t words = (int64_t)((tt_gru_mark(c) - mark) / sizeof(float));
    tt_arena earlier = {.base = c->call.arena.base, .used = mark};
    tt_gru_copy(c, 1, &words, &(tt_view){tt_arena_take(&earlier, 0), TRIMTAB_FLOAT32, {1}}, NULL);
  }
}
