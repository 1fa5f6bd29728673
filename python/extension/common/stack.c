#include <Python.h> /* first, for _GNU_SOURCE */

#include "common/stack.h"

#include <pthread.h>
#include <ucontext.h>

/* The first is what docs/c-api.md asks for. */
enum { NEEDED_BYTES = 512 << 10, BORROWED_BYTES = 2 * NEEDED_BYTES };

static _Thread_local struct {
  uintptr_t floor; /* the lowest address of the thread's own stack, once it is known */
  void (*work)(void *);
  void *state;
} own;

static uintptr_t find_floor(void) {
  pthread_attr_t attributes;
  void *floor = NULL;
  size_t size = 0;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) {
    return 1;
  }
  pthread_attr_getstack(&attributes, &floor, &size);
  pthread_attr_destroy(&attributes);
  return (uintptr_t)floor;
}

static void do_work(void) { own.work(own.state); }

__attribute__((noinline)) static void work_on(void *stack) {
  ucontext_t caller, borrowed;
  getcontext(&borrowed);
  borrowed.uc_stack = (stack_t){.ss_sp = stack, .ss_size = BORROWED_BYTES};
  borrowed.uc_link = &caller;
  makecontext(&borrowed, do_work, 0);
  swapcontext(&caller, &borrowed);
}

static void with_enough_stack(void (*work)(void *), void *state) {
  own.floor = own.floor ? own.floor : find_floor();
  /* On a stack that lies lower, such as a borrowed one, the difference wraps and is large. */
  const uintptr_t room = (uintptr_t)__builtin_frame_address(0) - own.floor;
  void *stack = room < NEEDED_BYTES ? malloc(BORROWED_BYTES) : NULL;
  if (!stack) {
    work(state);
    return;
  }
  own.work = work, own.state = state;
  work_on(stack);
  own.state = NULL;
  free(stack);
}

typedef struct launch {
  tt_request *request;
  trimtab_context context;
  trimtab_status status;
} launch;

static void plan_and_run(void *state) {
  launch *l = state;
  char small[32 << 10];
  trimtab_context context = l->context;
  if (context.device.type == TRIMTAB_CPU) {
    context.workspace = small, context.workspace_bytes = sizeof small;
  }
  l->request->context = &context;
  l->status = l->request->pass->plan(l->request);
  l->request->context = NULL;
}

trimtab_status run_request(tt_request *request, trimtab_context context, tt_allocator *allocator) {
  launch l = {request, context, TRIMTAB_OK};
  request->allocator = allocator;
  with_enough_stack(plan_and_run, &l);
  return l.status;
}

typedef struct task_range {
  const bound_task *bound;
  int64_t begin, end;
} task_range;

static void do_range(void *state) {
  const task_range *range = state;
  range->bound->task(range->begin, range->end, range->bound->state);
}

void run_with_enough_stack(int64_t begin, int64_t end, void *bound) {
  with_enough_stack(do_range, &(task_range){bound, begin, end});
}
