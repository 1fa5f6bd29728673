/* The products and sums over all rows at once, which lie outside the recurrence. */
#include "blas/blas.h"
#include "ops/reduction/reduction.h"
#include "ops/rnn/operations.h"

tt_by_gate tt_rnn_by_gate(const tt_rnn_call *c, tt_blocks blocks) {
  tt_by_gate operands = {0};
  tt_rnn_set_operands(c, operands.of, blocks);
  return operands;
}

static tt_matrix matrix_of(tt_rows rows) { return (tt_matrix){rows.data, rows.pitch, 1}; }

/* An input weight's three products are one, unless the workspace pads between its gates. */
static bool is_one_product(const tt_rnn_call *c, const tt_rnn_matrix *weight) {
  return weight->is_input && tt_rnn_padded(c, c->sizes.hidden) == c->sizes.hidden;
}

static tt_product begin_product(const tt_rnn_call *c, bool adds) {
  return (tt_product){.dtype = c->dtype,
                      .c_dtype = c->dtype,
                      .allow_tf32 = c->gru->allow_tf32,
                      .accumulates = adds,
                      .count = 1,
                      .terms = 1};
}

static bool has_work(const tt_product *p) { return p->m > 0 && p->n > 0 && p->k > 0; }

static void multiply(tt_rnn_call *c, const tt_product *p, bool allows_blas) {
  const trimtab_context *context = c->call.context;
  if (!has_work(p)) {
    for (int i = 0; i < p->count && !p->accumulates; i++) {
      const tt_view to = {p->c[i].data, p->c_dtype, {p->c[i].row_stride, p->c[i].column_stride}};
      tt_rnn_copy(c, 2, (int64_t[]){p->m, p->n}, &to, NULL);
    }
    return;
  }
  const bool uses_blas = allows_blas && tt_blas_takes(context, p);
  void *scratch =
      tt_rnn_borrow(c, uses_blas ? tt_blas_bytes(context, p) : c->backend->product_bytes(p));
  if (tt_rnn_runs(c)) {
    c->status = (uses_blas ? tt_blas_product : c->backend->product)(context, p, scratch);
  }
}

static void copy_gates(tt_rnn_call *c, const tt_rnn_matrix *to, int64_t to_gap,
                       const tt_rnn_matrix *from, int first, int count) {
  const tt_matrix a = to->of[first], b = from->of[first];
  const int64_t hidden = c->sizes.hidden;
  tt_rnn_copy(
      c, 3, (int64_t[]){count, hidden, from->depth},
      &(tt_view){a.data, to->dtype, {to_gap, a.row_stride, a.column_stride}},
      &(tt_view){b.data, from->dtype, {hidden * b.row_stride, b.row_stride, b.column_stride}});
}

/* A copy of some gates in the call's dtype, contiguous along the units or else along the depth. */
static tt_rnn_matrix stage_weight(tt_rnn_call *c, const tt_rnn_matrix *weight, int first, int count,
                                  bool along_units) {
  const int64_t hidden = c->sizes.hidden, depth = weight->depth;
  const tt_blocks room = along_units ? tt_rnn_take_blocks(c, depth, count, hidden)
                                     : tt_rnn_take_blocks(c, count * hidden, 1, depth);
  const int64_t gap = along_units ? room.gap : hidden * room.pitch;
  tt_rnn_matrix staged = {.dtype = c->dtype, .depth = depth};
  for (int i = 0; i < count; i++) {
    const tt_matrix rows = {tt_element_at(room.data, c->dtype, i * gap), room.pitch, 1};
    staged.of[first + i] = along_units ? tt_transposed(rows) : rows;
  }
  const int even = weight->is_split ? (int)tt_min(count, TT_GATE_C - first) : count;
  copy_gates(c, &staged, gap, weight, first, even);
  copy_gates(c, &staged, gap, weight, TT_GATE_C, count - even);
  return staged;
}

/* Sets each b to a gate's matrix, or its transpose. Says whether the back end takes them so. */
static bool set_factors(const tt_rnn_call *c, tt_product *p, const tt_rnn_matrix *weight, int first,
                        bool transposes) {
  const bool is_cpu = c->call.context->device.type == TRIMTAB_CPU;
  bool fits = true;
  for (int i = 0; i < p->count; i++) {
    for (int term = 0; term < p->terms; term++) {
      const tt_matrix own = weight->of[first + i + term];
      tt_matrix *b = &p->b[i][term];
      *b = transposes ? tt_transposed(own) : own;
      b->column_stride = p->n == 1 ? 1 : b->column_stride;
      fits &= b->column_stride == 1 || (is_cpu && b->row_stride == 1);
    }
  }
  return fits;
}

static void multiply_by_weight(tt_rnn_call *c, tt_product *p, const tt_rnn_matrix *weight,
                               int first, int count, bool transposes) {
  const size_t mark = tt_rnn_mark(c);
  const bool fits = set_factors(c, p, weight, first, transposes);
  if (has_work(p) && (weight->dtype != c->dtype ||
                      !(fits || (weight->is_input && tt_blas_takes(c->call.context, p))))) {
    const tt_rnn_matrix staged = stage_weight(c, weight, first, count, transposes);
    set_factors(c, p, &staged, first, transposes);
  }
  multiply(c, p, weight->is_input);
  tt_rnn_release(c, mark);
}

void tt_rnn_apply(tt_rnn_call *c, tt_by_gate to, tt_by_gate from, const tt_rnn_matrix *weight,
                  bool adds) {
  tt_product p = begin_product(c, adds);
  p.count = is_one_product(c, weight) ? 1 : TT_GATES;
  p.m = c->sequences.rows, p.n = TT_GATES * c->sizes.hidden / p.count, p.k = weight->depth;
  for (int i = 0; i < p.count; i++) {
    p.a[i][0] = matrix_of(from.of[i]);
    p.c[i] = matrix_of(to.of[i]);
  }
  multiply_by_weight(c, &p, weight, 0, TT_GATES, true);
}

static void project(tt_rnn_call *c, tt_blocks to, const trimtab_tensor *from,
                    const tt_rnn_matrix *weight, bool adds) {
  if (from) {
    const size_t mark = tt_rnn_mark(c);
    const tt_by_gate inputs = tt_rnn_for_all_gates(tt_rnn_read_rows(c, from));
    tt_rnn_apply(c, tt_rnn_by_gate(c, to), inputs, weight, adds);
    tt_rnn_release(c, mark);
  }
}

tt_blocks tt_rnn_gate_inputs(tt_rnn_call *c, const trimtab_tensor *x, const trimtab_tensor *moved) {
  if (!tt_rnn_is_layer(c)) {
    return tt_rnn_read(c, x, TT_GATES);
  }
  const tt_blocks projected = tt_rnn_take_operands(c, TT_GATES, x || moved);
  project(c, projected, x, &c->weights.input, false);
  project(c, projected, moved, &c->ddweights.input, x != NULL);
  return projected;
}

void tt_rnn_multiply(tt_rnn_call *c, tt_rows to, tt_rows from, void *b) {
  tt_product p = begin_product(c, false);
  p.m = c->sequences.rows, p.n = TT_GATES * c->sizes.hidden, p.k = c->sizes.inputs;
  p.a[0][0] = matrix_of(from);
  p.b[0][0] = (tt_matrix){b, to.pitch, 1};
  p.c[0] = matrix_of(to);
  multiply(c, &p, false);
}

void tt_rnn_apply_transpose(tt_rnn_call *c, tt_rows to, tt_by_gate from, int first, int count,
                            const tt_rnn_matrix *weight, bool adds) {
  tt_product p = begin_product(c, adds);
  p.terms = is_one_product(c, weight) ? 1 : count;
  p.m = c->sequences.rows, p.n = weight->depth, p.k = count * c->sizes.hidden / p.terms;
  p.c[0] = matrix_of(to);
  for (int term = 0; term < p.terms; term++) {
    p.a[0][term] = matrix_of(from.of[first + term]);
  }
  multiply_by_weight(c, &p, weight, first, count, false);
}

void tt_rnn_weight_gradient(tt_rnn_call *c, const tt_rnn_matrix *weight, int terms,
                            const tt_by_gate *gradients, const tt_by_gate *inputs) {
  tt_product p = begin_product(c, false);
  p.c_dtype = weight->dtype;
  p.a_is_transposed = true;
  p.count = is_one_product(c, weight) ? 1 : TT_GATES, p.terms = terms;
  p.m = TT_GATES * c->sizes.hidden / p.count, p.n = weight->depth, p.k = c->sequences.rows;
  for (int i = 0; i < p.count; i++) {
    p.c[i] = weight->of[i];
    for (int term = 0; term < terms; term++) {
      p.a[i][term] = tt_transposed(matrix_of(gradients[term].of[i]));
      p.b[i][term] = matrix_of(inputs[term].of[i]);
    }
  }
  multiply(c, &p, weight->is_input);
}

void tt_rnn_sum_rows(tt_rnn_call *c, tt_array to, tt_blocks from) {
  const int64_t hidden = c->sizes.hidden, shape[] = {c->sequences.rows, from.count, hidden};
  if (shape[0] == 0 || hidden == 0) {
    tt_rnn_copy_array(c, from.count * hidden, to, (tt_array){0});
    return;
  }
  const int64_t gap = tt_rnn_padded(c, hidden);
  const tt_view as_in_workspace = {.strides = {from.count * gap, gap, 1}};
  const tt_frame frame = tt_frame_reduction(3, shape, &as_in_workspace, 1, tt_axes_below(1));
  const size_t mark = tt_rnn_mark(c);
  c->call.steps = 0;
  tt_sum_in_frame(&c->call, &frame, &(tt_view){from.data, c->dtype, {from.pitch, from.gap, 1}},
                  &(tt_view){to.data, to.dtype, {0, hidden * to.stride, to.stride}});
  tt_call_take_scratch(&c->call);
  tt_rnn_take(c, 0); /* counts what the sum took */
  if (tt_rnn_runs(c)) {
    c->status = tt_call_run(&c->call);
  }
  tt_rnn_release(c, mark);
}
