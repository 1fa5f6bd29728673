/* What the host knows of a card, and how it launches a kernel there. */
#pragma once

#include "core/backend.h"
#include "core/error.h"
#include "plan/gpu/plan.h"
#include "plan/product.h"

#include <atomic>

namespace tt {

/* Chooses the context for this thread's call, surveys it on first use, and names its code path. */
trimtab_status find_card(const trimtab_context *context, const char **path);

/* Of the card that this thread found last. */
const tt_gpu &gpu_of_call();

struct Kernel {
  const void *function;
  std::atomic<uint64_t> ready_in[16]{}; /* a cache of the contexts where its limits are raised */
};

template <auto FUNCTION> Kernel kernel = {reinterpret_cast<const void *>(FUNCTION)};

struct LaunchShape {
  dim3 blocks, threads;
  int shared_bytes = 0, cluster = 1;
  bool is_cooperative = false; /* all its blocks run at once, or the launch fails */
};

trimtab_status launch(const trimtab_context *context, Kernel &kernel, const LaunchShape &shape,
                      void **arguments);

trimtab_status launch_copy(const trimtab_context *context, const tt_copy *copy);

size_t product_bytes(const tt_product *product);
trimtab_status launch_product(const trimtab_context *context, const tt_product *product,
                              void *scratch);

const tt_rnn_backend *rnn_backend(trimtab_dtype dtype);

/* Up to TT_MAX_DPARAMS, of one dtype and one number of channels, in a single launch. */
trimtab_status launch_collects(const trimtab_context *context, const tt_collect *collects,
                               int count);

/* Those that one plan launches. Each takes a Work and the formula's constants. */
struct FormKernels {
  Kernel *traversal, *finalize;
  void (*find_constants)(const tt_settings *settings, void *constants);
};

enum { MAX_CONSTANTS_BYTES = 96 };

/* Defined in instance.cuh, and compiled once for each formula and dtype. */
template <tt_formula FORMULA, trimtab_dtype DTYPE> FormKernels kernels_of(tt_gpu_kernel wanted);

} // namespace tt
