/* The products and sums over all rows at once, which lie outside the recurrence. */
#include "ops/reduction/reduction.h"
#include "ops/rnn/operations.h"

tt_by_matrix tt_rnn_by_gate(const tt_rnn_call *c, tt_blocks blocks) {
  tt_by_matrix operands = {0};
  tt_rnn_set_operands(c, operands.of, blocks);
  return operands;
}

static tt_matrix matrix_of(tt_rows rows) { return (tt_matrix){rows.data, rows.pitch, 1}; }

/* Gates that share their input are one product, unless the workspace pads between them. */
static bool is_one_product(const tt_rnn_call *c, const tt_rnn_weight *weight) {
  return weight->count == 1 ||
         ((weight->is_input || weight->first + weight->count <= c->signature.plain) &&
          tt_rnn_padded(c, c->sizes.hidden) == c->sizes.hidden);
}

/* A GPU finishes such a product in less time than the host takes to call cuBLAS. */
static bool is_small_step(const tt_rnn_call *c, const tt_rnn_weight *weight) {
  enum { MOST_ROWS = 32, ROW_GROUP = 8, MOST_TERMS = 1 << 26 };
  const int64_t rows = tt_round_up(c->sequences.rows, ROW_GROUP);
  return !tt_rnn_is_on_cpu(c) && c->sequences.steps == 1 && rows > 0 && rows <= MOST_ROWS &&
         weight->count * weight->units * weight->depth <= MOST_TERMS / rows;
}

/* BLAS would need a call for each of the recurrent gates that the back end takes at once. */
static bool allows_blas(const tt_rnn_call *c, const tt_rnn_weight *weight) {
  return (weight->is_input || (tt_rnn_is_layer(c) && is_one_product(c, weight))) &&
         !is_small_step(c, weight);
}

static tt_product begin_product(const tt_rnn_call *c, bool adds) {
  return (tt_product){.dtype = c->dtype,
                      .c_dtype = c->dtype,
                      .allow_tf32 = c->rnn->allow_tf32,
                      .accumulates = adds,
                      .is_one_step = c->sequences.steps == 1,
                      .count = 1,
                      .terms = 1};
}

static bool has_work(const tt_product *p) { return p->m > 0 && p->n > 0 && p->k > 0; }

static void multiply(tt_rnn_call *c, const tt_product *p, bool may_use_blas) {
  const trimtab_context *context = c->call.context;
  if (!has_work(p)) {
    for (int i = 0; i < p->count && !p->accumulates; i++) {
      const tt_view to = {p->c[i].data, p->c_dtype, {p->c[i].row_stride, p->c[i].column_stride}};
      tt_rnn_copy(c, 2, (int64_t[]){p->m, p->n}, &to, NULL);
    }
    return;
  }
  const bool uses_blas = may_use_blas && tt_blas_takes(c->blas, p);
  void *scratch =
      tt_rnn_borrow(c, uses_blas ? tt_blas_bytes(c->blas, p) : c->backend->product_bytes(p));
  if (tt_rnn_runs(c)) {
    c->status = uses_blas ? tt_blas_product(c->blas, context, p, scratch)
                          : c->backend->product(context, p, scratch);
  }
}

static void copy_gates(tt_rnn_call *c, const tt_rnn_weight *to, int64_t to_gap,
                       tt_rnn_weight from) {
  if (from.count > 0) {
    const tt_matrix a = to->of[from.first], b = from.of[from.first];
    tt_rnn_copy(
        c, 3, (int64_t[]){from.count, from.units, from.depth},
        &(tt_view){a.data, to->dtype, {to_gap, a.row_stride, a.column_stride}},
        &(tt_view){b.data, from.dtype, {from.units * b.row_stride, b.row_stride, b.column_stride}});
  }
}

/* A copy in the call's dtype, contiguous along the units or else along the depth. */
static tt_rnn_weight stage_weight(tt_rnn_call *c, const tt_rnn_weight *weight, bool along_units) {
  const int64_t units = weight->units, depth = weight->depth;
  const tt_blocks room = along_units ? tt_rnn_take_blocks(c, depth, weight->count, units)
                                     : tt_rnn_take_blocks(c, weight->count * units, 1, depth);
  const int64_t gap = along_units ? room.gap : units * room.pitch;
  tt_rnn_weight staged = *weight;
  staged.dtype = c->dtype;
  for (int i = 0; i < weight->count; i++) {
    const tt_matrix rows = {tt_element_at(room.data, c->dtype, i * gap), room.pitch, 1};
    staged.of[weight->first + i] = along_units ? tt_transposed(rows) : rows;
  }
  const int even = weight->is_split ? c->signature.plain : TT_MATRICES;
  copy_gates(c, &staged, gap, tt_rnn_part(*weight, 0, even));
  copy_gates(c, &staged, gap, tt_rnn_part(*weight, even, TT_MATRICES));
  return staged;
}

/* Sets each b to a gate's matrix, or its transpose. Says whether the back end takes them so. */
static bool set_factors(const tt_rnn_call *c, tt_product *p, const tt_rnn_weight *weight,
                        bool transposes) {
  const bool takes_depth = tt_rnn_is_on_cpu(c) || is_small_step(c, weight);
  bool fits = true;
  for (int i = 0; i < p->count; i++) {
    for (int term = 0; term < p->terms; term++) {
      const tt_matrix own = weight->of[weight->first + i + term];
      tt_matrix *b = &p->b[i][term];
      *b = transposes ? tt_transposed(own) : own;
      b->column_stride = p->n == 1 ? 1 : b->column_stride;
      fits &= b->column_stride == 1 || (takes_depth && b->row_stride == 1);
    }
  }
  return fits || (allows_blas(c, weight) && has_work(p) && tt_blas_takes(c->blas, p));
}

static void multiply_by_weight(tt_rnn_call *c, tt_product *p, const tt_rnn_weight *weight,
                               bool transposes) {
  const size_t mark = tt_rnn_mark(c);
  const bool fits = set_factors(c, p, weight, transposes);
  if (has_work(p) && (weight->dtype != c->dtype || !fits)) {
    /* A plain copy is quicker than a transposed one, where that layout will do. */
    const bool is_along_depth = weight->of[weight->first].column_stride == 1;
    const tt_rnn_weight staged = stage_weight(c, weight, transposes && !(fits && is_along_depth));
    set_factors(c, p, &staged, transposes);
  }
  multiply(c, p, allows_blas(c, weight));
  tt_rnn_release(c, mark);
}

void tt_rnn_apply(tt_rnn_call *c, tt_by_matrix to, tt_by_matrix from, tt_rnn_weight weight,
                  bool adds) {
  if (weight.count == 0) {
    return;
  }
  tt_product p = begin_product(c, adds);
  p.count = is_one_product(c, &weight) ? 1 : weight.count;
  p.m = c->sequences.rows, p.n = weight.count * weight.units / p.count, p.k = weight.depth;
  for (int i = 0; i < p.count; i++) {
    p.a[i][0] = matrix_of(from.of[weight.first + i]);
    p.c[i] = matrix_of(to.of[weight.first + i]);
  }
  multiply_by_weight(c, &p, &weight, true);
}

static void project(tt_rnn_call *c, tt_blocks to, const trimtab_tensor *from,
                    const tt_rnn_weight *weight, bool adds) {
  if (from) {
    const size_t mark = tt_rnn_mark(c);
    const tt_by_matrix inputs = tt_rnn_for_all(tt_rnn_read_rows(c, from));
    tt_rnn_apply(c, tt_rnn_by_gate(c, to), inputs, *weight, adds);
    tt_rnn_release(c, mark);
  }
}

tt_blocks tt_rnn_gate_inputs(tt_rnn_call *c, const trimtab_tensor *x, const trimtab_tensor *moved) {
  if (!tt_rnn_is_layer(c)) {
    return tt_rnn_read(c, x, c->signature.gates);
  }
  const tt_blocks projected = tt_rnn_take_operands(c, c->signature.gates, x || moved);
  project(c, projected, x, &c->weights.input, false);
  project(c, projected, moved, &c->ddweights.input, x != NULL);
  return projected;
}

void tt_rnn_multiply(tt_rnn_call *c, tt_rows to, tt_rows from, void *b) {
  tt_product p = begin_product(c, false);
  p.m = c->sequences.rows, p.n = c->signature.gates * c->sizes.hidden, p.k = c->sizes.inputs;
  p.a[0][0] = matrix_of(from);
  p.b[0][0] = (tt_matrix){b, to.pitch, 1};
  p.c[0] = matrix_of(to);
  multiply(c, &p, false);
}

void tt_rnn_apply_transpose(tt_rnn_call *c, tt_rows to, tt_by_matrix from, tt_rnn_weight weight,
                            bool adds) {
  if (weight.count == 0) {
    return;
  }
  tt_product p = begin_product(c, adds);
  p.terms = is_one_product(c, &weight) ? 1 : weight.count;
  p.m = c->sequences.rows, p.n = weight.depth, p.k = weight.count * weight.units / p.terms;
  p.c[0] = matrix_of(to);
  for (int term = 0; term < p.terms; term++) {
    p.a[0][term] = matrix_of(from.of[weight.first + term]);
  }
  multiply_by_weight(c, &p, &weight, false);
}

void tt_rnn_weight_gradient(tt_rnn_call *c, tt_rnn_weight weight, int terms,
                            const tt_by_matrix *gradients, const tt_by_matrix *inputs) {
  if (weight.count == 0 || !tt_rnn_has(&weight)) {
    return;
  }
  tt_product p = begin_product(c, false);
  p.c_dtype = weight.dtype;
  p.a_is_transposed = true;
  p.count = is_one_product(c, &weight) ? 1 : weight.count, p.terms = terms;
  p.m = weight.count * weight.units / p.count, p.n = weight.depth, p.k = c->sequences.rows;
  for (int i = 0; i < p.count; i++) {
    p.c[i] = weight.of[weight.first + i];
    for (int term = 0; term < terms; term++) {
      p.a[i][term] = tt_transposed(matrix_of(gradients[term].of[weight.first + i]));
      p.b[i][term] = matrix_of(inputs[term].of[weight.first + i]);
    }
  }
  multiply(c, &p, allows_blas(c, &weight));
}

void tt_rnn_sum_rows(tt_rnn_call *c, tt_array to, tt_blocks from, int64_t rows) {
  const int64_t hidden = c->sizes.hidden, shape[] = {rows, from.count, hidden};
  if (rows == 0 || hidden == 0) {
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
