/* What each formula reads, sums and writes. Planners and traversals know a formula by this alone.
 *
 * A family's header, such as norm.h, holds the mathematics, as the functions below. Their
 * operands are arrays of `lane`, indexed by the family's enums and sized by the signature.
 *
 * - formula_prepare, the prologue, changes an element's input 0 in place, and rounds it to the
 *   dtype. It comes before all else, and only when the job has an operand for it to read.
 * - formula_reduce adds one element to the `sums` of a run, which start as formula_start.
 * - formula_weigh multiplies in what is constant over a channel, in place. It is linear, so it
 * comes once after a run, except in a row norm, where each element is a channel.
 * - formula_close turns the sums of a run into a `state`.
 * - formula_merge merges two states. formula_empty gives the state of no elements.
 * - formula_finalize turns a group's state into its `coefficients` and `results`.
 * - formula_apply gives an element's outputs, and adds its terms to the channel's `dparams`.
 *
 * Headers of formulas have no include guards, since CUDA includes them inside a template.
 *
 * Before a group is reduced or finalized, its first coefficients are loaded from the job's `saved`.
 * A run should be at most a few hundred elements to each accumulator, and states should be merged
 * as a tree or in double precision: that is what keeps long sums accurate.
 *
 * Whoever includes a family's header defines first:
 *
 *   real, lane                     the compute type, and a scalar or GNU vector of it
 *   IS_WHOLE                       whether `real` is uint64_t, in which integers compute so that
 *                                  they wrap; the functions below take it as signed
 *   TT_FORMULA                     the qualifiers of a function that is always inlined
 *   lane_of(real)                  a value in every lane
 *   lane_if_greater(a, b, yes, no) a > b ? yes : no
 *   lane_if_equal(a, b, yes, no)
 *   lane_max(a, b)                 for operands that are not NaN
 *   lane_greatest(a, b)            NaN if either is
 *   lane_lowest()                  -inf, or the lowest integer
 *   lane_abs(a)
 *   lane_divide(a, b)              integers truncate, give 0 for a divisor of 0, and never trap
 *   lane_truncate(a)
 *   lane_fma(a, b, c)              a * b + c, rounded once
 *   lane_madd(a, b, c)             the same, or rounded twice where that is faster
 *   lane_round(dtype, a)           a as it would be read back from that float type
 *
 * and for float types:
 *
 *   lane_reciprocal(a)             within an ulp or two
 *   lane_sqrt(a), lane_rsqrt(a), lane_tanh(a)
 *   lane_exp(a)                    as exact as `a` is; may flush to 0, or saturate on overflow
 *   lane_surely_between(a, low, high)   a bool, for short cuts: true only if all lanes are inside
 */
#ifndef TT_FORMULA_SIGNATURE_H
#define TT_FORMULA_SIGNATURE_H

#include "formula/form.h"

enum {
  TT_MAX_INPUTS = 7,
  TT_MAX_OUTPUTS = 4,
  TT_MAX_PARAMETERS = 6,
  TT_MAX_SAVED = 2,
  TT_MAX_SUMS = 10,
  TT_MAX_STATE = 10,
  TT_MAX_COEFFICIENTS = 7,
  TT_MAX_RESULTS = 6,
  TT_MAX_DPARAMS = 4
};

#ifdef __CUDACC__
#define TT_UNROLLED _Pragma("unroll")
#else
#define TT_UNROLLED _Pragma("GCC unroll 32")
#endif

/* A set of operands is a mask, with a byte for each kind. */
#define TT_INPUT(i) (1U << (i))
#define TT_OUTPUT(i) (1U << 8 << (i))
#define TT_PARAMETER(i) (1U << 16 << (i))
#define TT_DPARAM(i) (1U << 24 << (i))
#define TT_EVERY(KIND) (KIND(0) * 0xff)

typedef struct tt_signature {
  int inputs;       /* for each element; an absent one reads as 0 */
  int reduced;      /* how many of the first inputs are read before the statistics are known */
  int outputs;      /* for each element; a formula with none has no apply sweep */
  int parameters;   /* for each channel */
  int saved;        /* for each group */
  int sums;         /* for each run */
  int state;        /* for each run or group */
  int coefficients; /* for each group */
  int results;      /* for each group */
  int dparams;      /* for each channel: the parameters' gradients, which are plain sums */
  /* The state is the sums themselves and merges by addition, so its words can be merged apart. */
  bool additive;
  /* Before each run, the traversal sets coefficient 0 near the run's values of input 0: to the mean
   * of its first few, taken as first + mean(x - first) so that a constant stays exact. The
   * state is that of moments.h. */
  bool shifted;
  /* Inputs may be splats, and any of them absent. Otherwise input 0 is always there. */
  bool broadcasts;
  /* In an outer reduction on a GPU: parameters go by segment, and a dparam is written for each
   * segment of each vector of channels, for a later job to sum. */
  bool by_segment;
  bool mixes; /* in float32, inputs and outputs may be narrow: of one 16-bit type */

  /* The operands' roles. */
  unsigned prologue; /* only formula_prepare reads these; an output among them stores its result */
  unsigned rare;     /* most calls lack these and the prologue's, and so does the fast path */
  unsigned unread;   /* by this form */
  unsigned not_in_rows; /* a row norm never has these */
  unsigned ones;        /* parameters that read as 1 where they are absent, and not as 0 */
  unsigned running;     /* results, by index, that are blended with their old values */
  /* In a group of one channel these dparams equal sums that are not yet weighed, by index. */
  unsigned summed;
  int sum_of_dparam[TT_MAX_DPARAMS];
} tt_signature;

#include "formula/operands.h"

/* Those that a form may have. */
TT_CONSTEXPR unsigned tt_operands_of(tt_form form) {
  const tt_signature signature = tt_signature_of(form);
  return ((TT_INPUT(signature.inputs) - TT_INPUT(0)) |
          (TT_OUTPUT(signature.outputs) - TT_OUTPUT(0)) |
          (TT_PARAMETER(signature.parameters) - TT_PARAMETER(0)) |
          (TT_DPARAM(signature.dparams) - TT_DPARAM(0))) &
         ~(form.dtype == TRIMTAB_INT8 ? signature.prologue : signature.unread);
}

TT_CONSTEXPR unsigned tt_fast_operands(tt_form form) {
  return tt_operands_of(form) & ~(tt_signature_of(form).prologue | tt_signature_of(form).rare);
}

/* How many of the first dparams include all those in a set. */
TT_CONSTEXPR int tt_dparam_span(unsigned operands) {
  int count = TT_MAX_DPARAMS;
  while (count > 0 && !(operands & TT_DPARAM(count - 1))) {
    count--;
  }
  return count;
}

TT_CONSTEXPR int tt_row_dparams(tt_form form) {
  return tt_dparam_span(tt_operands_of(form) & ~tt_signature_of(form).not_in_rows);
}

TT_CONSTEXPR bool tt_mixes(tt_form form) {
  return form.dtype == TRIMTAB_FLOAT32 && tt_signature_of(form).mixes;
}

#endif
