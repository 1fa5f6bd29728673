/* Which kernels are compiled, and what each has registers for. */
#ifndef TT_PLAN_GPU_KERNELS_H
#define TT_PLAN_GPU_KERNELS_H

#include "plan/job.h"

enum {
  TT_WARP = 32,
  TT_VECTOR_BYTES = 16,
  TT_SPILL_BYTES = 4,
  TT_TILE_THREADS = 256,
  TT_ROW_THREADS = 512,
  TT_FINALIZE_THREADS = 256,
  TT_REGISTER_THREADS = 1024,
  TT_REGISTER_SLICE = 4,   /* a thread's elements that are computed together, or skipped */
  TT_REGISTER_COLUMNS = 8, /* of a row, for each thread; in a wide kernel, twice that */
  TT_TRANSPOSE_PITCH = TT_REGISTER_THREADS + TT_WARP, /* padded, to spread a warp over the banks */
  TT_ELEMENTWISE_THREADS = 128,
  TT_PLAIN_RESULTS = 2,
  TT_FOLDED_DPARAMS = 2, /* merged at once */
  TT_MAX_CLUSTER = 16,
  TT_EASY_CLUSTER = 8,           /* larger ones leave multiprocessors idle */
  TT_BLOCK_RESERVED_BYTES = 1024 /* shared memory that the driver takes from each block */
};

/* The first two move 16-byte vectors, each thread through its own cp.async pipeline. */
typedef enum tt_gpu_method {
  TT_PIPELINED,
  TT_WARP_REDUCE, /* no sum leaves a warp */
  TT_REGISTER,    /* single elements, straight into registers: for small or ragged jobs */
  TT_ELEMENTWISE, /* nothing is summed, and the operands are dense */
  TT_METHODS
} tt_gpu_method;

/* Each serves fewer jobs than the last, with fewer branches, and with the same bits. */
typedef enum tt_gpu_variant {
  TT_GENERAL,
  TT_ALIGNED, /* for aligned plans, or regular register-resident ones */
  /* The fast path also has only tt_fast_operands. Where an inner reduction is register-resident, it
   * has whole groups in a block, dense parameters and float32 statistics too. */
  TT_FAST,
  TT_VARIANTS
} tt_gpu_variant;

typedef struct tt_gpu_kernel {
  tt_gpu_method method;
  tt_traversal traversal; /* TT_INNER_REDUCTION where one kernel serves outer ones too */
  tt_gpu_variant variant;
  bool is_wide; /* in a row norm, its threads have twice the columns */
  int rule;     /* a norm's, which may be wider than the job's; otherwise 0 */
} tt_gpu_kernel;

TT_CONSTEXPR int tt_vector_elements(trimtab_dtype dtype) {
  return TT_VECTOR_BYTES / tt_dtype_bytes(dtype);
}

/* The vectors of each input that a thread keeps in flight while it streams through its pipeline. */
TT_CONSTEXPR int tt_gpu_stages(tt_form form) {
  const int inputs = tt_signature_of(form).inputs;
  return inputs > 5 ? 2 : inputs > 2 ? 4 : 8;
}

/* Those that an elementwise thread holds. The fast path has few inputs, and much to compute. */
TT_CONSTEXPR int tt_gpu_elementwise_items(tt_gpu_variant variant) {
  return variant == TT_FAST ? 4 : 2;
}

/* The rows that a thread has in flight. More only make memory slower. */
TT_CONSTEXPR int tt_gpu_row_stages(tt_form form) {
  return tt_signature_of(form).dparams > 0 ? 2 : 1;
}

/* The vectors of a row that a thread may take. With parameter gradients, those that it has
 * registers for. */
TT_CONSTEXPR int tt_gpu_max_items(tt_form form) {
  const tt_signature signature = tt_signature_of(form);
  const bool is_cramped =
      form.dtype != TRIMTAB_FLOAT32 && signature.dparams > 0 && signature.parameters > 2;
  return signature.dparams == 0 ? (form.rule == TT_ANY ? 6 : 12)
         : form.rule == TT_ANY  ? 1
         : is_cramped           ? 2
                                : 4;
}

/* Whether it has registers for twice those. A cluster then reads twice as long a row only once. */
TT_CONSTEXPR bool tt_gpu_has_long_rows(tt_form form) {
  return form.formula == TT_NORM_BACKWARD && form.dtype == TRIMTAB_FLOAT32 &&
         form.rule == TT_IDENTITY;
}

/* A long additive state is merged in two halves, which takes less shared memory. */
TT_CONSTEXPR int tt_gpu_fold_words(tt_form form) {
  const int state = tt_signature_of(form).state;
  return tt_signature_of(form).additive && state > 4 ? (state + 1) / 2 : state;
}

/* The threads that a multiprocessor has registers for. Kernels are compiled to this bound. */
TT_CONSTEXPR int tt_gpu_resident_threads(tt_form form, tt_traversal traversal) {
  const tt_signature signature = tt_signature_of(form);
  if (traversal == TT_ROW_NORM) {
    return signature.dparams > 0 ? TT_ROW_THREADS : 2 * TT_ROW_THREADS;
  }
  if (form.dtype == TRIMTAB_INT8) { /* it has no residual, and so needs fewer than it would seem */
    return 2 * TT_TILE_THREADS;
  }
  const int64_t by_channel = !signature.by_segment;
  const int64_t held = by_channel * signature.parameters +
                       tt_max(signature.saved + signature.sums,
                              signature.coefficients + by_channel * signature.dparams);
  const int words_wide = tt_dtype_bytes(tt_compute_dtype(form.dtype)) / 4;
  const int channels = traversal == TT_OUTER_REDUCTION ? tt_vector_elements(form.dtype) : 1;
  const int64_t registers = (held * channels + 36 + (int64_t)8 * signature.inputs) * words_wide;
  return TT_TILE_THREADS * (registers <= 64 ? 4 : registers <= 96 ? 3 : registers <= 144 ? 2 : 1);
}

/* Those of TT_ROW_THREADS that a multiprocessor has registers for. */
TT_CONSTEXPR int tt_gpu_register_row_blocks(tt_form form, int columns) {
  return tt_signature_of(form).dparams > 0 || columns > TT_REGISTER_COLUMNS ? 1 : 2;
}

/* The elements of each input that a register-resident thread holds at once. */
TT_CONSTEXPR int tt_gpu_batch(tt_form form) { return tt_signature_of(form).dparams > 0 ? 8 : 16; }

TT_CONSTEXPR bool tt_gpu_merges_warps(tt_gpu_method method) {
  return method == TT_PIPELINED || method == TT_REGISTER;
}

TT_CONSTEXPR tt_traversal tt_gpu_compiled_traversal(tt_gpu_method method, tt_traversal traversal) {
  const bool is_shared = method >= TT_REGISTER && traversal == TT_OUTER_REDUCTION;
  return is_shared ? TT_INNER_REDUCTION : traversal;
}

/* Whether the kernel of the wider class, or of the variant before, is as good as this one. */
TT_CONSTEXPR bool tt_gpu_is_needless(tt_form form, tt_gpu_kernel kernel) {
  const bool is_row_norm = kernel.traversal == TT_ROW_NORM;
  const bool is_pipelined = kernel.method == TT_PIPELINED, is_fast = kernel.variant == TT_FAST;
  if (form.dtype == TRIMTAB_FLOAT64) {
    return tt_wider_class(form.rule) != form.rule;
  }
  if (form.rule >
      TT_SMOOTH) { /* a fast path serves mixed dtypes, and a backward pass with no gate */
    return is_fast &&
           !(form.rule == TT_WITH_BRANCH &&
             (form.formula == TT_NORM_FORWARD ? tt_mixes(form) : form.formula == TT_NORM_BACKWARD));
  }
  if (form.rule == TT_SILU) {
    return is_row_norm && !is_fast && (is_pipelined || kernel.variant == TT_ALIGNED);
  }
  if (form.formula == TT_NORM_BACKWARD) {
    return is_pipelined ? is_fast : form.rule == TT_IDENTITY && kernel.variant == TT_GENERAL;
  }
  const bool is_outer = kernel.traversal == TT_OUTER_REDUCTION;
  return form.rule == TT_IDENTITY &&
         (form.formula == TT_NORM_DOUBLE_BACKWARD ? is_outer || !(is_row_norm || is_fast)
                                                  : is_outer || !(is_pipelined && is_fast));
}

TT_CONSTEXPR bool tt_gpu_has_norm_kernel(tt_form form, tt_gpu_kernel kernel) {
  const bool is_common =
      form.dtype != TRIMTAB_FLOAT64 && form.rule != TT_SMOOTH && form.rule != TT_ANY;
  const bool has_rare = tt_fast_operands(form) != tt_operands_of(form) || form.rule > TT_SMOOTH;
  if ((kernel.variant == TT_ALIGNED && !has_rare) || tt_gpu_is_needless(form, kernel) ||
      !tt_norm_has_form(form, kernel.traversal == TT_ROW_NORM)) {
    return false;
  }
  if (kernel.method == TT_REGISTER) {
    return is_common && form.rule < TT_SMOOTH && tt_is_float(form.dtype) &&
           form.formula != TT_NORM_DOUBLE_BACKWARD &&
           (!kernel.is_wide || tt_signature_of(form).dparams == 0);
  }
  return kernel.method == TT_PIPELINED && (kernel.variant == TT_GENERAL || is_common) &&
         (!kernel.is_wide || tt_gpu_has_long_rows(form)) &&
         ((form.dtype != TRIMTAB_INT8 && form.rule != TT_ACROSS) ||
          kernel.traversal == TT_OUTER_REDUCTION);
}

/* docs/tuning.md says what each is worth. */
TT_CONSTEXPR bool tt_gpu_has_kernel(tt_formula formula, trimtab_dtype dtype, tt_gpu_kernel kernel) {
  const tt_form form = {formula, kernel.rule, dtype};
  const tt_signature signature = tt_signature_of(form);
  if (kernel.traversal != tt_gpu_compiled_traversal(kernel.method, kernel.traversal) ||
      (kernel.is_wide && kernel.traversal != TT_ROW_NORM)) {
    return false;
  }
  if (tt_is_norm(formula)) {
    return tt_gpu_has_norm_kernel(form, kernel);
  }
  /* Only a norm's bits must not depend on its strides. Other irregular jobs take another method. */
  const tt_gpu_variant usual = kernel.method == TT_REGISTER ? TT_ALIGNED : TT_GENERAL;
  const bool has_fast_path =
      (formula == TT_POINTWISE_FORWARD || formula == TT_POINTWISE_BACKWARD) &&
      dtype != TRIMTAB_FLOAT64 && kernel.method != TT_WARP_REDUCE;
  if (kernel.rule != 0 || kernel.traversal == TT_ROW_NORM ||
      (kernel.variant != usual && !(kernel.variant == TT_FAST && has_fast_path))) {
    return false;
  }
  if (tt_is_modulation(formula) && kernel.traversal != TT_OUTER_REDUCTION) {
    return false;
  }
  switch (kernel.method) {
  case TT_PIPELINED:
    return signature.reduced + signature.dparams > 0;
  case TT_REGISTER:
    return tt_is_float(dtype) && dtype != TRIMTAB_FLOAT64 &&
           (formula == TT_BINARY_BACKWARD || signature.outputs == 0);
  case TT_ELEMENTWISE:
    return signature.reduced == 0 && formula != TT_POINTWISE_DOUBLE_BACKWARD;
  default:
    return true;
  }
}

#endif
