/* The GRU's CPU back end: hands each call to the engine of its dtype. */
#include "core/rnn_backend.h"

#include <string.h>

#include "cpu/rnn/engine.h"
#include "cpu/runtime/threads.h"

static size_t packed_bytes(const tt_gate_matrices *matrices) {
  return tt_gru_engine_of(matrices->dtype)->packed_bytes(matrices);
}

static trimtab_status pack(const trimtab_context *context, const tt_gate_matrices *matrices,
                           void *packed) {
  tt_gru_engine_of(matrices->dtype)->pack(context, matrices, packed);
  return TRIMTAB_OK;
}

static size_t scan_bytes(const trimtab_context *context, const tt_scan *given) {
  (void)context;
  return tt_gru_engine_of(given->dtype)->scan_bytes(given);
}

static trimtab_status scan(const trimtab_context *context, const tt_scan *given, void *scratch) {
  tt_gru_engine_of(given->dtype)->scan(context, given, scratch);
  return TRIMTAB_OK;
}

static size_t product_bytes(const trimtab_context *context, const tt_product *given) {
  (void)context;
  return tt_gru_engine_of(given->dtype)->product_bytes(given);
}

static trimtab_status product(const trimtab_context *context, const tt_product *given,
                              void *scratch) {
  tt_gru_engine_of(given->dtype)->product(context, given, scratch);
  return TRIMTAB_OK;
}

static size_t project_bytes(const trimtab_context *context, const tt_projection *projection) {
  (void)context;
  (void)projection;
  return 0;
}

static trimtab_status project(const trimtab_context *context, const tt_projection *projection,
                              void *scratch) {
  (void)scratch;
  tt_gru_engine_of(projection->dtype)->project(context, projection);
  return TRIMTAB_OK;
}

static void copy_sequences(int64_t begin, int64_t end, void *state) {
  const tt_live_copy *copy = state;
  const int64_t bytes = tt_dtype_bytes(copy->dtype);
  for (int64_t sequence = begin; sequence < end; sequence++) {
    const tt_span span = tt_span_of(&copy->sequences, sequence);
    for (int64_t step = 0; step < span.length; step++) {
      const int64_t row = span.first + step * copy->sequences.time_stride;
      memcpy((char *)copy->to.data + row * copy->to.pitch * bytes,
             (const char *)copy->from.data + row * copy->from.pitch * bytes,
             (size_t)(copy->width * bytes));
    }
  }
}

static trimtab_status copy_live(const trimtab_context *context, const tt_live_copy *given) {
  tt_live_copy copy = *given;
  tt_parallel(context, copy.sequences.batch, copy.sequences.rows * copy.width, copy_sequences,
              &copy);
  return TRIMTAB_OK;
}

const tt_gru_backend tt_cpu_gru_backend = {packed_bytes,  pack,          scan_bytes,
                                           scan,          product_bytes, product,
                                           project_bytes, project,       copy_live};
