/* How a sweep visits vectors of elements, for whichever family's formulas were included first. All
 * is inlined with a constant form and action, which leaves straight loops over registers. */
#ifndef TT_CPU_TRAVERSALS_CURSOR_H
#define TT_CPU_TRAVERSALS_CURSOR_H

#include "cpu/traversals/fast_path.h"

/* A row norm weighs each element as it reduces it. */
typedef enum action { SHIFT, HASTEN, REDUCE, WEIGH, APPLY } action;

/* A family may have a quicker reduction into its first sum to try first, and a test of that sum. */
#ifndef HASTENS
#define hasten(input, sums) (void)0
#define haste_held(sums) false
enum { TRIES_HASTE = false };
#else
enum { TRIES_HASTE = true };
#endif

/* A sweep's registers. */
typedef struct cursor {
  formula_constants constants;
  unsigned operands; /* those that it may have */
  bool is_fast, streams, is_splat[TT_MAX_INPUTS], writes[TT_MAX_OUTPUTS];
  bool is_narrow[TT_OPERANDS];
  trimtab_dtype narrow_dtype;
  char *row[TT_OPERANDS];
  int64_t moving[TT_MAX_INPUTS];
  lane parameter[TT_MAX_PARAMETERS], coefficient[TT_MAX_COEFFICIENTS];
} cursor;

INLINE int inputs_of(tt_form form, action now) {
  return now == APPLY ? tt_signature_of(form).inputs : tt_signature_of(form).reduced;
}

INLINE int coefficients_of(tt_form form, action now) {
  return now == APPLY ? tt_signature_of(form).coefficients : tt_signature_of(form).saved;
}

/* Copies what the loops need out of the block, which for all the compiler knows a store changes. */
INLINE void begin(tt_form form, const block *given, bool is_fast, cursor *c) {
  const tt_settings settings = is_fast ? fast_settings(*given->settings) : *given->settings;
  c->constants = formula_constants_of(&settings);
  c->is_fast = is_fast;
  c->operands = operands_on(form, is_fast);
  EACH(i, TT_MAX_INPUTS) {
    c->is_splat[i] = !is_fast && given->is_splat[i];
    c->moving[i] = given->moving[i];
  }
  const unsigned written = c->operands & (is_fast ? ~0U : given->present);
  EACH(i, TT_MAX_OUTPUTS) { c->writes[i] = written & TT_OUTPUT(i); }
  EACH(i, TT_OPERANDS) {
    c->row[i] = given->data[i];
    c->is_narrow[i] = tt_mixes(form) && given->is_narrow[i];
  }
  c->narrow_dtype = given->narrow_dtype;
  uintptr_t misalignment = 0;
  EACH(i, tt_signature_of(form).outputs) {
    misalignment |= (uintptr_t)given->data[TT_MAX_INPUTS + i];
  }
  c->streams = can_stream(tt_output_dtype(form)) && given->streams &&
               misalignment % stream_alignment(form) == 0;
}

INLINE void skip_rows(const block *given, int64_t rows, cursor *c) {
  EACH(i, TT_OPERANDS) { c->row[i] += rows * given->stride[i]; }
}

INLINE void skip_plane(const block *given, cursor *c) {
  EACH(i, TT_OPERANDS) { c->row[i] += given->plane_stride[i]; }
}

/* Into L1 only if it is `due` soon: a cache line that arrives early pushes out one that is still
 * needed.
 */
INLINE void prefetch(const char *from, int64_t bytes, bool is_due) {
  /* NOLINTNEXTLINE(performance-no-int-to-ptr): the address may lie outside the buffer */
  const void *line = (const void *)((uintptr_t)from + (uintptr_t)bytes);
  is_due ? __builtin_prefetch(line, 0, 3) : __builtin_prefetch(line, 0, 2);
}

INLINE bool is_splat(tt_form form, const cursor *c, int operand) {
  return tt_signature_of(form).broadcasts && operand < TT_MAX_INPUTS && c->is_splat[operand];
}

INLINE bool is_absent(const cursor *c, int input) { return !(c->operands & TT_INPUT(input)); }

INLINE char *element_at(tt_form form, const cursor *c, int operand, int64_t at) {
  const trimtab_dtype dtype = operand < TT_MAX_INPUTS ? form.dtype : tt_output_dtype(form);
  const bool may_stay =
      operand < TT_MAX_INPUTS && (operand > 0 || tt_signature_of(form).broadcasts);
  if (may_stay) {
    at = !c->is_fast ? at & c->moving[operand] : c->is_splat[operand] ? 0 : at;
  }
  return c->row[operand] + at * (c->is_narrow[operand] ? 2 : tt_dtype_bytes(dtype));
}

/* With a count of 0 it is a splat. Out of line, since it is rare. */
static __attribute__((noinline, unused)) lane load_few(trimtab_dtype dtype, const char *from,
                                                       int count) {
  return count == 0 ? lane_splat(dtype, from) : lane_load_some(dtype, from, count);
}

static __attribute__((noinline, unused)) void store_few(trimtab_dtype dtype, char *to, lane value,
                                                        int count) {
  lane_store_some(dtype, to, value, count);
}

INLINE lane load_narrow(trimtab_dtype dtype, const char *from, int count) {
  return count != LANES              ? load_few(dtype, from, count)
         : dtype == TRIMTAB_BFLOAT16 ? lane_load(TRIMTAB_BFLOAT16, from)
                                     : lane_load(TRIMTAB_FLOAT16, from);
}

INLINE void store_narrow(trimtab_dtype dtype, char *to, lane value, int count) {
  count != LANES              ? store_few(dtype, to, value, count)
  : dtype == TRIMTAB_BFLOAT16 ? lane_store(TRIMTAB_BFLOAT16, to, value)
                              : lane_store(TRIMTAB_FLOAT16, to, value);
}

/* ---- One vector of elements, of which the first `count` exist ---- */

INLINE void read_inputs(tt_form form, action now, const cursor *c, int64_t at, int count,
                        lane *input) {
  EACH(i, inputs_of(form, now)) {
    const char *from = element_at(form, c, i, at);
    input[i] = is_absent(c, i) ? lane_of(0)
               : c->is_narrow[i]
                   ? load_narrow(c->narrow_dtype, from, is_splat(form, c, i) ? 0 : count)
               : __builtin_expect(is_splat(form, c, i), 0) ? lane_splat(form.dtype, from)
               : count == LANES                            ? lane_load(form.dtype, from)
                                : lane_load_some(form.dtype, from, count);
  }
}

INLINE void write_outputs(tt_form form, const cursor *c, int64_t at, int count,
                          const lane *output) {
  EACH(i, tt_signature_of(form).outputs) {
    char *to = element_at(form, c, TT_MAX_INPUTS + i, at);
    if (c->is_narrow[TT_MAX_INPUTS + i]) {
      store_narrow(c->narrow_dtype, to, output[i], count);
    } else if (c->writes[i] && count == LANES) {
      lane_put(tt_output_dtype(form), to, output[i], c->streams);
    } else if (c->writes[i]) {
      lane_store_some(tt_output_dtype(form), to, output[i], count);
    }
  }
}

/* Reduces into the sums, or applies and adds to the parameter gradients. Every lane takes part. */
INLINE void compute(tt_form form, action now, const cursor *c, const lane *input, lane *output,
                    lane *sums) {
  if (now == HASTEN) {
    hasten(input, sums);
  } else if (now == REDUCE) {
    formula_reduce(form, &c->constants, input, c->parameter, c->coefficient, sums);
  } else if (now == WEIGH) {
    lane terms[TT_MAX_SUMS];
    EACH(i, TT_MAX_SUMS) { terms[i] = -lane_of(0); } /* adding to this compiles to nothing */
    formula_reduce(form, &c->constants, input, c->parameter, c->coefficient, terms);
    formula_weigh(form, &c->constants, c->parameter, c->coefficient, terms);
    EACH(i, tt_signature_of(form).sums) { sums[i] += terms[i]; }
  } else {
    formula_apply(form, &c->constants, input, c->parameter, c->coefficient, output, sums);
  }
}

INLINE void visit(tt_form form, action now, const cursor *c, int64_t at, int count, lane *sums) {
  lane input[TT_MAX_INPUTS], output[TT_MAX_OUTPUTS];
  read_inputs(form, now, c, at, count, input);
  compute(form, now, c, input, output, sums);
  if (now == APPLY) {
    write_outputs(form, c, at, count, output);
  }
}

/* Two whole vectors of a row, both read before either is written, so that the compiler can
 * interleave their long chains of dependent instructions. */
INLINE void visit_pair(tt_form form, action now, const cursor *first, const cursor *second,
                       int64_t at, lane *sums, lane *second_sums) {
  lane input[2][TT_MAX_INPUTS], output[2][TT_MAX_OUTPUTS];
  read_inputs(form, now, first, at, LANES, input[0]);
  read_inputs(form, now, second, at + LANES, LANES, input[1]);
  compute(form, now, first, input[0], output[0], sums);
  compute(form, now, second, input[1], output[1], second_sums);
  EACH(i, now == APPLY ? tt_signature_of(form).outputs : 0) {
    char *to = element_at(form, first, TT_MAX_INPUTS + i, at);
    if (first->is_narrow[TT_MAX_INPUTS + i]) {
      store_narrow(first->narrow_dtype, to, output[0][i], LANES);
      store_narrow(first->narrow_dtype, to + 2 * (int64_t)LANES, output[1][i], LANES);
    } else if (first->writes[i]) {
      lane_put_pair(tt_output_dtype(form), to, output[0][i], output[1][i], first->streams);
    }
  }
}

INLINE int sums_of(tt_form form, action now) {
  return now == APPLY ? tt_signature_of(form).dparams : tt_signature_of(form).sums;
}

/* No loop counts to this: clang would learn it too late to unroll. */
INLINE int kept_sums(tt_form form, action now, const cursor *c) {
  return now == APPLY    ? tt_dparam_span(c->operands)
         : now == HASTEN ? 1
         : now == SHIFT  ? 0
                         : sums_of(form, now);
}

INLINE void load_parameters(tt_form form, const tables *t, int64_t at, int count, cursor *c) {
  EACH(i, tt_signature_of(form).parameters) {
    c->parameter[i] = table_load(&t->parameter[i][at], count);
  }
}

/* ---- A row of them ---- */

typedef struct row_cursor {
  cursor c;
  tables *tables;
  int64_t first_parameter; /* where they go by position */
  int64_t ahead[TT_OPERANDS];
  bool dparams, fetches_outputs;
} row_cursor;

INLINE void prefetch_ahead(tt_form form, action now, const row_cursor *r, int64_t at, bool is_due) {
  EACH(i, inputs_of(form, now)) {
    if (!is_absent(&r->c, i)) {
      prefetch(element_at(form, &r->c, i, at), r->ahead[i], is_due);
    }
  }
}

INLINE void begin_rows(tt_form form, const block *given, bool is_fast, row_cursor *r) {
  begin(form, given, is_fast, &r->c);
  r->tables = given->tables;
  r->first_parameter = 0;
  r->dparams = given->dparam_count > 0;
  r->fetches_outputs = given->fetches_outputs;
  EACH(i, TT_OPERANDS) { r->ahead[i] = given->ahead[i]; }
}

#endif
