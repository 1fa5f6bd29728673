#include "ops/call.h"

#include "core/error.h"
#include "ops/arguments.h"

const char *trimtab_version(void) { return TRIMTAB_VERSION; }

static trimtab_status find_backend(const trimtab_context *context, const tt_backend **backend,
                                   const char **name) {
  const trimtab_device_type type = context->device.type;
  if (type != TRIMTAB_CPU && type != TRIMTAB_CUDA) {
    return TT_INVALID("device: %d is not a device type", (int)type);
  }
  *backend = type == TRIMTAB_CUDA ? &tt_cuda_backend : &tt_cpu_backend;
  return (*backend)->open(context, name);
}

trimtab_status trimtab_code_path(trimtab_device device, const char **name) {
  const trimtab_context context = {.size = sizeof context, .device = device};
  const tt_backend *backend = NULL;
  return name ? find_backend(&context, &backend, name) : TT_INVALID("name: is NULL");
}

trimtab_status tt_call_open(tt_call *call, const tt_request *request) {
  const trimtab_context *context = &call->own_context;
  call->own_context = (trimtab_context)TRIMTAB_CONTEXT_INIT;
  if (request->context) {
    TT_TRY(tt_read_struct("context", request->context, &call->own_context));
  }
  if (context->threads < 0) {
    return TT_INVALID("threads: %lld is negative", (long long)context->threads);
  }
  call->context = context;
  call->measure = request->measure;
  call->arena = tt_arena_over(context->workspace, context->workspace_bytes);
  call->arena.allocator = request->allocator;
  call->copies = call->steps = call->collects = 0;
  const char *path = NULL;
  return find_backend(context, &call->backend, &path);
}

tt_step *tt_call_step(tt_call *call, const tt_frame *frame, tt_form form) {
  tt_step *step = &call->step[call->steps++];
  tt_step_begin(step, &call->arena, frame, form);
  return step;
}

static tt_copy *add_copy(tt_call *call, const trimtab_tensor *to, const tt_view *from) {
  const tt_view view = tt_view_of(to, to->rank);
  const tt_frame frame = tt_frame_memory_order(to->rank, to->shape, &view);
  call->copy[call->copies] = tt_copy_of(&frame, &view, from);
  return &call->copy[call->copies++];
}

void tt_call_fill(tt_call *call, const trimtab_tensor *tensor, uint64_t bits) {
  if (tensor && tt_count(tensor) > 0) {
    add_copy(call, tensor, NULL)->fill = bits;
  }
}

void tt_call_copy(tt_call *call, const trimtab_tensor *to, const trimtab_tensor *from,
                  double scale) {
  if (tt_count(to) > 0) {
    const tt_view view = tt_view_of(from, from->rank);
    add_copy(call, to, &view)->scale = scale;
  }
}

static trimtab_status run_copies(const tt_call *call, const tt_copy *copies, int count) {
  for (int i = 0; i < count; i++) {
    TT_TRY(call->backend->copy(call->context, &copies[i]));
  }
  return TRIMTAB_OK;
}

trimtab_status tt_call_run(tt_call *call) {
  TT_TRY(run_copies(call, call->copy, call->copies));
  for (tt_step *step = call->step; step < call->step + call->steps; step++) {
    TT_TRY(run_copies(call, step->load, step->loads));
    TT_TRY(call->backend->run(call->context, step));
    TT_TRY(run_copies(call, step->store, step->stores));
  }
  for (int i = 0; i < call->collects; i++) {
    TT_TRY(call->backend->collect(call->context, &call->collect[i]));
  }
  return TRIMTAB_OK;
}

void tt_call_take_scratch(tt_call *call) {
  for (tt_step *step = call->step; step < call->step + call->steps; step++) {
    step->scratch = tt_arena_take(&call->arena, call->backend->plan(step));
  }
}

trimtab_status tt_call_demand(const tt_call *call, size_t bytes) {
  if (bytes > SIZE_MAX / 2) {
    return TT_INVALID("workspace: the size that this call needs overflows, or cannot be had");
  }
  const size_t needed = bytes > 0 ? bytes + TT_SCRATCH_ALIGNMENT - 1 : 0;
  if (call->measure) {
    *call->measure = needed;
    return TRIMTAB_OK;
  }
  const size_t given = call->context->workspace ? call->context->workspace_bytes : 0;
  if (given < needed && !call->arena.allocator) {
    return TT_FAIL(TRIMTAB_WORKSPACE_TOO_SMALL, "workspace: has %zu bytes, and this call needs %zu",
                   given, needed);
  }
  return TRIMTAB_OK;
}

trimtab_status tt_call_finish(tt_call *call) {
  tt_call_take_scratch(call);
  TT_TRY(tt_call_demand(call, call->arena.used));
  return call->measure ? TRIMTAB_OK : tt_call_run(call);
}
