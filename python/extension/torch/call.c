#include "torch/call.h"

#include "common/stack.h"
#include "torch/family.h"

#include <string.h>

void begin_call(call *c, const host *lender, const kernel *chosen) {
  c->host = lender, c->kernel = chosen;
  tt_begin_request(&c->request, chosen->pass);
  c->request.blas = torch_blas;
  c->wanted = chosen->usual_outputs;
  c->shaped = c->owned = 0;
  c->has_dtype = c->wants_twin = c->records_sum_apart = false, c->is_unset = true;
  c->rows = c->counter = c->twin = NULL;
  memset((void *)c->tensors, 0, sizeof c->tensors);
}

/* ---- Arguments ---- */

static void drop_first_axis(trimtab_tensor *view) {
  view->rank--;
  memmove(view->shape, view->shape + 1, (size_t)view->rank * sizeof *view->shape);
  memmove(view->strides, view->strides + 1, (size_t)view->rank * sizeof *view->strides);
}

/* Its view has been set. */
static void place(call *c, int row, handle tensor) {
  trimtab_tensor *view = &c->views[row];
  c->tensors[row] = tensor;
  c->request.arguments[row].tensor = view;
  if (row == c->kernel->stacked && view->rank > 0 && view->shape[0] == 2) {
    const int64_t apart = view->strides[0] * tt_dtype_bytes(view->dtype);
    drop_first_axis(view);
    view[1] = *view;
    view[1].data = view->data ? (char *)view->data + apart : NULL;
    c->request.arguments[row + 1].tensor = &view[1];
  }
}

bool set_tensor(call *c, int row, handle tensor) {
  const trimtab_tensor *view = &c->views[row];
  if (!c->host->view(tensor, &c->views[row]) ||
      !(c->kernel->takes_any_dtype || tt_is_float(view->dtype))) {
    return false;
  }
  place(c, row, tensor);
  return true;
}

void set_number(call *c, int row, const value *number) {
  c->numbers[row] = *number;
  c->views[row] = view_number(&c->numbers[row]);
  c->request.options.numbers |= bit(row);
  place(c, row, NULL);
}

static bool set_dim(call *c, const parameter *p, const value *given) {
  if (given->type == NOTHING || (given->type == WHOLES && given->count == 0)) {
    return true;
  }
  const value one = {WHOLES, 1, .items = {given->type == WHOLE ? given->whole : 0}};
  return set_option(&c->request.options, p->field, given->type == WHOLE ? &one : given);
}

/* An operator's number for it is passed over, since AOTInductor 2.11 gets that wrong. */
static bool set_dtype(call *c, const value *given) {
  for (int dtype = 0; given->type == TEXT && dtype < TT_DTYPES; dtype++) {
    if (strcmp(given->text, tt_dtype_name((trimtab_dtype)dtype)) == 0) {
      c->request.options.dtype = (trimtab_dtype)dtype;
      return c->has_dtype = true;
    }
  }
  return given->type == WHOLE;
}

static bool set_wanted(call *c, const parameter *p, const value *given) {
  if (p->count == 1 ? given->type != FLAG : given->type != FLAGS || given->count != p->count) {
    return false;
  }
  for (int i = 0; i < p->count; i++) {
    c->wanted = given->items[i] ? c->wanted | bit(p->rows[i]) : c->wanted & ~bit(p->rows[i]);
  }
  return true;
}

static bool set_layout(call *c, const parameter *p, const value *given) {
  trimtab_tensor *view = &c->views[p->rows[0]];
  if (given->type != WHOLES) {
    return given->type == NOTHING;
  }
  if (p->role == STRIDES) {
    memcpy(view->strides, given->items, (size_t)given->count * sizeof *given->items);
    return given->count == view->rank;
  }
  *view = trimtab_dense(NULL, (trimtab_dtype)TT_DTYPES, given->count, given->items);
  c->shaped |= bit(p->rows[0]), c->wanted |= bit(p->rows[0]);
  return true;
}

static bool set_argument(call *c, const parameter *p, const value *given) {
  switch (p->role) {
  case OPERAND:
    if (given->type == WHOLE || given->type == FRACTION) {
      set_number(c, p->rows[0], given);
      return true;
    }
    /* fallthrough */
  case READ:
  case UPDATED:
    return given->type == TENSOR ? set_tensor(c, p->rows[0], given->tensor)
                                 : given->type == NOTHING;
  case OPTION:
    return set_option(&c->request.options, p->field, given);
  case DIM:
    return set_dim(c, p, given);
  case DTYPE:
    return set_dtype(c, given);
  case ROWS:
    c->rows = given->type == WHOLES ? given : NULL;
    return c->rows || given->type == FLAG;
  case ASKS:
    return set_wanted(c, p, given);
  case SHAPE:
  case STRIDES:
    return set_layout(c, p, given);
  case COUNTER:
    c->counter = given->type == TENSOR ? given->tensor : NULL;
    return c->counter || given->type == NOTHING;
  case TWIN:
    c->wants_twin = given->whole;
    return given->type == FLAG;
  case APART:
    c->records_sum_apart = given->whole;
    return given->type == FLAG;
  default:
    c->is_unset = given->type == TEXT && !*given->text;
    return true;
  }
}

int set_arguments(call *c, const value *arguments, int count) {
  for (int i = 0; i < count; i++) {
    if (!set_argument(c, &c->kernel->parameters[i], &arguments[i])) {
      return i;
    }
  }
  return -1;
}

/* ---- Outputs ---- */

/* The tensor whose device the pass runs on. A scalar on the CPU may be a number. */
static trimtab_status find_leader(const call *c, const trimtab_tensor **leader) {
  const tt_request *request = &c->request;
  for (int row = 0; row < request->pass->count; row++) {
    const tt_argument *each = &request->arguments[row];
    if (!(each->use & TT_REQUIRED) || (c->wanted & bit(row))) {
      continue;
    }
    if (!each->tensor) {
      return TT_INVALID("%s: is required", each->name);
    }
    if (!*leader || ((*leader)->rank == 0 && (*leader)->device.type == TRIMTAB_CPU)) {
      *leader = each->tensor;
    }
  }
  const trimtab_tensor *first = view_at(c, 0);
  *leader = *leader ? *leader : first;
  return *leader ? TRIMTAB_OK : TT_INVALID("%s: is required", request->arguments[0].name);
}

static trimtab_status allocate_output(call *c, int row, const trimtab_tensor *leader) {
  trimtab_tensor *view = &c->views[row];
  const int like = tt_like_row(c->request.pass, row);
  if (c->shaped & bit(row)) {
    view->dtype = (int)view->dtype < TT_DTYPES ? view->dtype : leader->dtype;
    view->device = leader->device;
  } else if (like >= 0 && !view_at(c, like)) {
    return TRIMTAB_OK;
  } else {
    TT_TRY(tt_describe_output(&c->request, row, view));
  }
  if (row == c->kernel->stacked) {
    memmove(view->shape + 1, view->shape, (size_t)view->rank++ * sizeof *view->shape);
    view->shape[0] = 2;
    tt_set_strides(view, NULL, 0);
  }
  handle tensor = c->host->empty(view);
  if (!tensor) {
    return TT_FAIL(TRIMTAB_DEVICE_ERROR, "%s: could not be allocated",
                   c->request.arguments[row].name);
  }
  c->owned |= bit(row);
  place(c, row, tensor);
  return TRIMTAB_OK;
}

void end_call(call *c, handle *outputs) {
  for (int i = 0; outputs && i < c->kernel->outputs; i++) {
    const int row = c->kernel->output_rows[i];
    outputs[i] = row >= 0 ? c->tensors[row] : NULL;
    c->owned &= row >= 0 ? ~bit(row) : UINT64_MAX;
  }
  if (c->twin) {
    c->host->release(c->twin);
  }
  for (; c->owned; c->owned &= c->owned - 1) {
    c->host->release(c->tensors[__builtin_ctzll(c->owned)]);
  }
}

/* ---- The launch ---- */

enum { MOST_WORKSPACES = 64 };

typedef struct launch {
  tt_allocator allocator;
  call *call;
  trimtab_context context;
  trimtab_status status;
  int count;
  handle workspaces[MOST_WORKSPACES];
} launch;

static void *allocate_workspace(tt_allocator *self, size_t bytes) {
  launch *l = (launch *)self;
  trimtab_tensor view = trimtab_dense(NULL, TRIMTAB_INT8, 1, (int64_t[]){(int64_t)bytes});
  view.device = l->context.device;
  handle workspace = l->count < MOST_WORKSPACES ? l->call->host->empty(&view) : NULL;
  if (workspace) {
    l->workspaces[l->count++] = workspace;
  }
  return workspace ? view.data : NULL;
}

static void plan_and_run(void *state) {
  launch *l = state;
  l->status = run_request(&l->call->request, l->context, &l->allocator);
}

trimtab_status run_call(call *c) {
  const trimtab_tensor *leader = NULL;
  TT_TRY(find_leader(c, &leader));
  for (uint64_t rows = c->wanted; rows; rows &= rows - 1) {
    TT_TRY(allocate_output(c, __builtin_ctzll(rows), leader));
  }
  launch l;
  l.allocator.allocate = allocate_workspace, l.call = c, l.count = 0;
  l.context = (trimtab_context)TRIMTAB_CONTEXT_INIT;
  l.context.device = leader->device;
  if (!schedule(&l.context)) {
    return TT_FAIL(TRIMTAB_DEVICE_ERROR, "device: PyTorch has no stream for it");
  }
  c->host->launch(c->kernel->label, plan_and_run, &l);
  /* A kernel may still be running, but the allocator reuses memory in the stream's order. */
  while (l.count > 0) {
    c->host->release(l.workspaces[--l.count]);
  }
  return l.status;
}

static bool needs_graph(const call *c) {
  bool any = false;
  for (int row = 0; row < c->request.pass->count; row++) {
    any |= c->tensors[row] && c->host->is_recorded(c->tensors[row]);
  }
  return any;
}

outcome offer_call(call *c, const value *arguments, int count, bool is_operator, bool may_record) {
  const family *rules = c->kernel->family;
  if (set_arguments(c, arguments, count) >= 0 || !c->is_unset ||
      (rules ? !is_usual(c, is_operator) : may_record && needs_graph(c))) {
    return DECLINED;
  }
  c->asked = c->wanted;
  const unsigned needed = rules && may_record ? prepare_to_record(c) : 0;
  if (rules) {
    amend(c);
  }
  if (run_call(c)) {
    return DECLINED;
  }
  /* First, since a checkpoint's recomputation may stop as the call is recorded. */
  const bool is_counted = !c->counter || c->host->increment(c->counter);
  if (!is_counted || !needed) {
    return is_counted ? DONE : FAILED;
  }
  return (c->records_sum_apart ? record_sum_apart(c) : record_call(c, needed)) ? DONE : FAILED;
}
