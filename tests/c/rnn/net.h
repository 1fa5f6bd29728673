/* For cmocka tests: one recurrent layer on the CPU, whose tensors a test may read, change and run
 * again. */
#ifndef TEST_RNN_NET_H
#define TEST_RNN_NET_H

#include "harness/direct.h"
#include "rnn/case.h"

static const run_options on_the_cpu = {.device = &cpu_device};
static worker host;

/* Every tensor of a case, with random inputs. */
static struct {
  rnn_case c;
  rnn_operation operation;
  rnn_data data;
  trimtab_tensor views[RNN_TENSORS];
  tensor_set present;
} net;

static inline void open_net(rnn_case c) {
  worker_begin_case(&host, "hard case");
  net.c = c;
  net.operation = rnn_operation_of(&c);
  net.data = rnn_draw_data(&host, &net.c);
  for (rnn_tensor tensor = X; tensor < RNN_TENSORS; tensor++) {
    array *a = &net.data.tensors[tensor];
    a->data = a->data ? a->data : worker_take_zeros(&host, (int64_t)array_bytes(a), 1);
    net.views[tensor] = tensor_of(a->data, a->dtype, a->shape);
    net.present[tensor] = BIT(tensor) & rnn_case_absent(&c) ? NULL : &net.views[tensor];
  }
}

static inline int64_t count_of(int tensor) { return shape_count(&net.data.tensors[tensor].shape); }

static inline double get(int tensor, int64_t index) {
  return array_get(&net.data.tensors[tensor], index);
}

static inline void set(int tensor, int64_t index, double value) {
  array_set(&net.data.tensors[tensor], index, value);
}

static inline void fill(int tensor, double value) {
  for (int64_t i = 0; i < count_of(tensor); i++) {
    set(tensor, i, value);
  }
}

static inline array copy_of(int tensor) {
  const array *a = &net.data.tensors[tensor];
  const array copy = worker_array(&host, a->dtype, a->shape);
  memcpy(copy.data, a->data, array_bytes(a));
  return copy;
}

static inline void assert_same_bits(int tensor, const array *earlier) {
  if (memcmp(net.data.tensors[tensor].data, earlier->data, array_bytes(earlier)) != 0) {
    fail_msg("%s has other bits, in %s", rnn_family.names[tensor], dtype_name(net.c.dtype));
  }
}

/* Runs the passes up to `last_pass`. */
static inline void run_in(trimtab_context context, int last_pass) {
  for (const family_pass *p = rnn_family.passes; p <= rnn_family.passes + last_pass; p++) {
    assert_ok(p->invoke(&net.operation, &context, net.present, &context.workspace_bytes));
    context.workspace = worker_reserve(&host, &host.workspace, context.workspace_bytes);
    assert_ok(p->invoke(&net.operation, &context, net.present, NULL));
  }
}

static inline void run(int last_pass) { run_in((trimtab_context)TRIMTAB_CONTEXT_INIT, last_pass); }

#endif
