#include "norm/processes.h"

#include <string.h>

/* The library's calls all use the part of the workspace that follows this run's own tensors. */
typedef struct run {
  const shared_pass *operation;
  const trimtab_tensor *const *whole;
  trimtab_context context;
  bool measures;
  size_t own_bytes, library_bytes;
  trimtab_status status;
  trimtab_tensor sums, merged,
      gradients[NORM_TENSORS]; /* all but `merged` have a row for each process */
} run;

static trimtab_tensor take_tensor(run *r, shape s) {
  const trimtab_dtype dtype = dtype_computed_in(r->whole[X]->dtype);
  const size_t padding =
      r->measures ? sizeof(double) : -(uintptr_t)r->context.workspace % sizeof(double);
  const size_t bytes = (size_t)(shape_count(&s) * dtype_bytes(dtype)) + padding;
  trimtab_tensor tensor = trimtab_dense(NULL, dtype, s.rank, s.extents);
  tensor.device = r->context.device;
  r->own_bytes += bytes;
  if (!r->measures) {
    tensor.data = (char *)r->context.workspace + padding;
    r->context.workspace = (char *)r->context.workspace + bytes;
    r->context.workspace_bytes -= bytes;
  }
  return tensor;
}

static trimtab_tensor rows_of(trimtab_tensor tensor, int64_t first, int64_t end) {
  if (tensor.data && first < end) {
    tensor.data = (char *)tensor.data + first * tensor.strides[0] * dtype_bytes(tensor.dtype);
  }
  tensor.shape[0] = end - first;
  return tensor;
}

static trimtab_tensor row_of(trimtab_tensor tensor, int64_t row) {
  tensor = rows_of(tensor, row, row + 1);
  tensor.rank--;
  memmove(tensor.shape, tensor.shape + 1, (size_t)tensor.rank * sizeof *tensor.shape);
  memmove(tensor.strides, tensor.strides + 1, (size_t)tensor.rank * sizeof *tensor.strides);
  return tensor;
}

static void step(run *r, invoker invoke, const void *operation,
                 const trimtab_tensor *const *tensors) {
  size_t bytes = 0;
  if (r->status == TRIMTAB_OK) {
    r->status = invoke(operation, &r->context, tensors, r->measures ? &bytes : NULL);
  }
  r->library_bytes = bytes > r->library_bytes ? bytes : r->library_bytes;
}

/* Shares grow, and of three or more processes the first has none. */
static int64_t first_sample(const run *r, int64_t process) {
  const int64_t idle = r->operation->processes > 2, busy = r->operation->processes - idle;
  const int64_t rank = process > idle ? process - idle : 0;
  return r->whole[X]->shape[0] * rank * rank / (busy * busy);
}

static bool goes_by_sample(const run *r, norm_tensor tensor) {
  const trimtab_tensor *x = r->whole[X], *given = r->whole[tensor];
  return x && BIT(tensor) & ALONG_X && given->rank == x->rank && given->shape[0] == x->shape[0];
}

static bool is_shared_gradient(const run *r, norm_tensor tensor) {
  return BIT(tensor) & (BIT(DWEIGHT) | BIT(DBIAS) | BLOCK_GRADIENTS) && r->whole[tensor] &&
         !goes_by_sample(r, tensor);
}

static shape for_each_process(const run *r, const trimtab_tensor *tensor) {
  shape s = {1, {r->operation->processes}};
  for (; s.rank <= tensor->rank; s.rank++) {
    s.extents[s.rank] = tensor->shape[s.rank - 1];
  }
  return s;
}

static void run_half(run *r, int process, norm_tensor which, trimtab_tensor sums) {
  const trimtab_tensor *present[MAX_ARGUMENTS] = {NULL};
  trimtab_tensor own[NORM_TENSORS];
  for (norm_tensor tensor = X; tensor < NORM_TENSORS; tensor++) {
    const trimtab_tensor *given = r->whole[tensor];
    const bool is_written_once =
        r->operation->pass == TRIMTAB_FORWARD && BIT(tensor) & (STATISTICS | RUNNING);
    if (!given || (is_written_once && process > 0)) {
      continue;
    }
    own[tensor] = *given;
    present[tensor] = &own[tensor];
    if (is_shared_gradient(r, tensor)) {
      own[tensor] = row_of(r->gradients[tensor], process);
    } else if (goes_by_sample(r, tensor)) {
      own[tensor] = rows_of(*given, first_sample(r, process), first_sample(r, process + 1));
    }
  }
  present[which] = &sums;
  step(r, norm_passes[r->operation->pass].invoke, &r->operation->norm, present);
}

static trimtab_status merge(const void *operation, const trimtab_context *context,
                            const trimtab_tensor *const *t, size_t *workspace_bytes) {
  const shared_pass *shared = operation;
  const trimtab_norm_merge_args args = {sizeof args, shared->pass, t[0], t[1]};
  return INVOKE(trimtab_norm_merge, context, &shared->norm, &args, workspace_bytes);
}

static trimtab_status add_rows(const void *operation, const trimtab_context *context,
                               const trimtab_tensor *const *t, size_t *workspace_bytes) {
  (void)operation;
  trimtab_reduction sum = TRIMTAB_REDUCTION_INIT;
  sum.axis_count = 1;
  const trimtab_reduction_forward_args args = {sizeof args, t[0], t[1], NULL};
  return INVOKE(trimtab_reduction_forward, context, &sum, &args, workspace_bytes);
}

/* An even number of processes merge in two stages, and keep each word of their sums together. */
static trimtab_tensor exchange(run *r) {
  const int processes = r->operation->processes;
  if (processes % 2) {
    return r->sums;
  }
  for (int half = 0; half < 2; half++) {
    const trimtab_tensor parts = rows_of(r->sums, half * processes / 2, (half + 1) * processes / 2);
    const trimtab_tensor merged = row_of(r->merged, half);
    step(r, merge, r->operation, (const trimtab_tensor *[]){&parts, &merged});
  }
  const trimtab_tensor all = row_of(r->sums, 0);
  step(r, merge, r->operation, (const trimtab_tensor *[]){&r->merged, &all});
  return all;
}

trimtab_status run_in_processes(const void *operation, const trimtab_context *context,
                                const trimtab_tensor *const *tensors, size_t *workspace_bytes) {
  run r = {operation, tensors, *context, .measures = workspace_bytes != NULL};
  const int64_t processes = r.operation->processes, channels = tensors[X]->shape[1];
  int64_t width = 0;
  r.status = trimtab_norm_sums_width(&r.operation->norm, r.operation->pass, &width);
  r.sums = take_tensor(&r, SHAPE(processes, channels, width));
  r.merged = take_tensor(&r, SHAPE(2, channels, width));
  for (norm_tensor tensor = X; tensor < NORM_TENSORS; tensor++) {
    if (is_shared_gradient(&r, tensor)) {
      r.gradients[tensor] = take_tensor(&r, for_each_process(&r, tensors[tensor]));
    }
  }
  if (processes % 2 == 0) {
    r.sums.strides[1] = 1, r.sums.strides[2] = channels;
  }
  for (int process = 0; process < processes; process++) {
    run_half(&r, process, LOCAL_SUMS, row_of(r.sums, process));
  }
  const trimtab_tensor global = exchange(&r);
  for (int process = 0; process < processes; process++) {
    run_half(&r, process, GLOBAL_SUMS, global);
  }
  for (norm_tensor tensor = X; tensor < NORM_TENSORS; tensor++) {
    if (is_shared_gradient(&r, tensor)) {
      step(&r, add_rows, NULL, (const trimtab_tensor *[]){&r.gradients[tensor], tensors[tensor]});
    }
  }
  if (workspace_bytes) {
    *workspace_bytes = r.own_bytes + r.library_bytes;
  }
  return r.status;
}
