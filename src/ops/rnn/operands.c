/* The stack in the workspace, and the caller's operands and states as rows with one pitch. */
#include "ops/rnn/operations.h"

#include <stdlib.h>

void *tt_rnn_take(tt_rnn_call *c, size_t bytes) {
  void *start = tt_arena_take(&c->call.arena, bytes);
  c->most_used = c->call.arena.used > c->most_used ? c->call.arena.used : c->most_used;
  return start;
}

void *tt_rnn_borrow(tt_rnn_call *c, size_t bytes) {
  const size_t mark = tt_rnn_mark(c);
  void *start = tt_rnn_take(c, bytes);
  tt_rnn_release(c, mark);
  return start;
}

void tt_rnn_copy(tt_rnn_call *c, int rank, const int64_t *shape, const tt_view *to,
                 const tt_view *from) {
  bool has_elements = true;
  for (int axis = 0; axis < rank; axis++) {
    has_elements &= shape[axis] > 0;
  }
  if (has_elements && tt_rnn_runs(c)) {
    const tt_frame frame = tt_frame_memory_order(rank, shape, to);
    tt_copy copy = tt_copy_of(&frame, to, from);
    copy.scale = 1;
    c->status = c->call.backend->copy(c->call.context, &copy);
  }
}

void tt_rnn_copy_array(tt_rnn_call *c, int64_t count, tt_array to, tt_array from) {
  const tt_view source = {from.data, from.dtype, {from.stride}};
  tt_rnn_copy(c, 1, &count, &(tt_view){to.data, to.dtype, {to.stride}}, from.data ? &source : NULL);
}

tt_blocks tt_rnn_take_blocks(tt_rnn_call *c, int64_t rows, int count, int64_t width) {
  const int64_t gap = tt_rnn_padded(c, width), pitch = count * gap;
  const size_t bytes = (size_t)(rows * pitch * tt_dtype_bytes(c->dtype));
  return (tt_blocks){tt_rnn_take(c, bytes), count, pitch, gap};
}

tt_blocks tt_rnn_take_operands(tt_rnn_call *c, int count, bool is_needed) {
  return is_needed ? tt_rnn_take_blocks(c, c->sequences.rows, count, c->sizes.hidden)
                   : (tt_blocks){0};
}

tt_rows tt_rnn_take_operand(tt_rnn_call *c, bool is_needed) {
  return tt_rnn_block(c, tt_rnn_take_operands(c, 1, is_needed), 0);
}

void tt_rnn_clear_since(tt_rnn_call *c, size_t mark) {
  if (tt_rnn_is_ragged(c)) {
    const int64_t words = (int64_t)((tt_rnn_mark(c) - mark) / sizeof(float));
    tt_arena earlier = {.base = c->call.arena.base, .used = mark};
    tt_rnn_copy(c, 1, &words, &(tt_view){tt_arena_take(&earlier, 0), TRIMTAB_FLOAT32, {1}}, NULL);
  }
}

enum { SLOW, FAST, BLOCK, COLUMN, AXES }; /* the first two number the rows */

typedef struct grid {
  int64_t shape[AXES];
  tt_view view;
} grid;

static int64_t stride_of(const trimtab_tensor *tensor, int axis) {
  return axis < tensor->rank && tensor->shape[axis] > 1 ? tensor->strides[axis] : 0;
}

/* `rank` is 2 or 3, and one more than the tensor's own if it has no axis of values. Inlined, a grid
 * never reaches memory unless it is copied, which a single step would feel. */
TT_CONSTEXPR grid grid_of(const tt_rnn_call *c, const trimtab_tensor *tensor, int rank, int count) {
  const int slow = c->swaps_axes, fast = rank == 3 && !c->swaps_axes;
  const int64_t width = rank == tensor->rank ? tensor->shape[rank - 1] / count : 1;
  const int64_t stride = stride_of(tensor, rank - 1);
  return (grid){
      {rank == 3 ? tensor->shape[slow] : 1, tensor->shape[fast], count, width},
      {tensor->data ? tensor->data : tt_unplaced,
       tensor->dtype,
       {rank == 3 ? stride_of(tensor, slow) : 0, stride_of(tensor, fast), width * stride, stride}}};
}

/* Absent if the rows are not evenly spaced, or their values not contiguous. */
TT_CONSTEXPR tt_blocks blocks_in_place(const tt_rnn_call *c, const trimtab_tensor *tensor, int rank,
                                       int count) {
  const grid g = grid_of(c, tensor, rank, count);
  const int64_t *shape = g.shape, *strides = g.view.strides;
  const int64_t pitch = shape[FAST] > 1 ? strides[FAST] : strides[SLOW];
  const bool fits = (shape[SLOW] <= 1 || strides[SLOW] == pitch * shape[FAST]) &&
                    (shape[COLUMN] <= 1 || strides[COLUMN] == 1) &&
                    llabs(pitch) * tt_dtype_bytes(g.view.dtype) <= INT32_MAX;
  return (tt_blocks){fits ? g.view.data : NULL, count, pitch, strides[BLOCK]};
}

static tt_view view_of(const grid *g, tt_blocks blocks) {
  return (tt_view){
      blocks.data, g->view.dtype, {blocks.pitch * g->shape[FAST], blocks.pitch, blocks.gap, 1}};
}

static tt_blocks take_room(tt_rnn_call *c, const grid *g) {
  const int64_t rows = g->shape[SLOW] * g->shape[FAST];
  return g->view.dtype == TRIMTAB_BOOL
             ? (tt_blocks){tt_rnn_take(c, (size_t)rows), 1, 1, 1}
             : tt_rnn_take_blocks(c, rows, (int)g->shape[BLOCK], g->shape[COLUMN]);
}

static tt_blocks stage(tt_rnn_call *c, const trimtab_tensor *tensor, int rank, int count) {
  grid g = grid_of(c, tensor, rank, count);
  /* The gradient of a sum is one value broadcast, and one row of it is enough. */
  const bool rows_are_same = g.view.strides[SLOW] == 0 && g.view.strides[FAST] == 0;
  for (int axis = SLOW; rows_are_same && axis <= FAST; axis++) {
    g.shape[axis] = tt_min(g.shape[axis], 1);
  }
  tt_blocks blocks = take_room(c, &g);
  const tt_view staged = view_of(&g, blocks);
  tt_rnn_copy(c, AXES, g.shape, &staged, &g.view);
  blocks.pitch = rows_are_same ? 0 : blocks.pitch;
  return blocks;
}

TT_CONSTEXPR tt_blocks read_blocks(tt_rnn_call *c, const trimtab_tensor *tensor, int rank,
                                   int count) {
  const tt_blocks blocks = blocks_in_place(c, tensor, rank, count);
  return blocks.data ? blocks : stage(c, tensor, rank, count);
}

static tt_rows rows_of(tt_blocks blocks) { return (tt_rows){blocks.data, blocks.pitch}; }

tt_blocks tt_rnn_read(tt_rnn_call *c, const trimtab_tensor *tensor, int count) {
  return tensor ? read_blocks(c, tensor, tensor->rank, count) : (tt_blocks){0};
}

tt_rows tt_rnn_read_rows(tt_rnn_call *c, const trimtab_tensor *tensor) {
  return tensor ? rows_of(read_blocks(c, tensor, tensor->rank, 1)) : (tt_rows){0};
}

void tt_rnn_read_resets(tt_rnn_call *c) {
  const trimtab_tensor *resets = c->tensors.resets;
  if (resets) {
    c->sequences.resets = rows_of(read_blocks(c, resets, resets->rank + 1, 1));
  }
}

tt_blocks tt_rnn_write(tt_rnn_call *c, const trimtab_tensor *tensor, int count) {
  tt_blocks blocks = tensor ? blocks_in_place(c, tensor, tensor->rank, count) : (tt_blocks){0};
  if (tensor && !blocks.data) {
    const grid g = grid_of(c, tensor, tensor->rank, count);
    c->staged[c->staged_count].tensor = tensor;
    c->staged[c->staged_count++].blocks = blocks = take_room(c, &g);
  }
  return blocks;
}

tt_blocks tt_rnn_write_scanned(tt_rnn_call *c, const trimtab_tensor *tensor, int count) {
  const tt_blocks blocks = tt_rnn_write(c, tensor, count);
  if (tensor && tt_rnn_is_ragged(c)) {
    const grid g = grid_of(c, tensor, tensor->rank, count);
    const tt_view view = view_of(&g, blocks);
    tt_rnn_copy(c, AXES, g.shape, &view, NULL);
  }
  return blocks;
}

void tt_rnn_flush(tt_rnn_call *c) {
  for (int i = 0; i < c->staged_count; i++) {
    const trimtab_tensor *tensor = c->staged[i].tensor;
    const grid g = grid_of(c, tensor, tensor->rank, c->staged[i].blocks.count);
    const tt_view staged = view_of(&g, c->staged[i].blocks);
    tt_rnn_copy(c, AXES, g.shape, &g.view, &staged);
  }
  c->staged_count = 0;
}

tt_rows tt_rnn_live_rows(tt_rnn_call *c, tt_rows rows, int64_t width) {
  const tt_sequences *sequences = &c->sequences;
  if (!rows.data || !tt_rnn_is_ragged(c)) {
    return rows;
  }
  const size_t mark = tt_rnn_mark(c);
  const tt_rows live = tt_rnn_block(c, tt_rnn_take_blocks(c, sequences->rows, 1, width), 0);
  tt_rnn_clear_since(c, mark);
  if (tt_rnn_runs(c) && width > 0 && sequences->batch > 0 && sequences->steps > 0) {
    const tt_live_copy copy = {*sequences, c->dtype, width, live, rows};
    c->status = c->backend->copy_live(c->call.context, &copy);
  }
  return live;
}
