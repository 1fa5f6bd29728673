/* The C loop that streaming.py times. Each exported function returns NULL, or why it failed. */
#include <trimtab.h>

#include <stdlib.h>

static const trimtab_gru gru = TRIMTAB_GRU_INIT;
static const trimtab_lstm lstm = TRIMTAB_LSTM_INIT;

static struct {
  trimtab_context context;
  trimtab_rnn_packed packed;
  bool is_lstm;
  trimtab_tensor x, h, h_next, c_next;
  trimtab_rnn_step_args args;
} stream = {.context = TRIMTAB_CONTEXT_INIT,
            .packed = TRIMTAB_RNN_PACKED_INIT,
            .args = TRIMTAB_RNN_STEP_ARGS_INIT};

#define CALL(name, ...)                                                                            \
  (stream.is_lstm ? trimtab_lstm_##name(&stream.context, &lstm, __VA_ARGS__)                       \
                  : trimtab_gru_##name(&stream.context, &gru, __VA_ARGS__))

static trimtab_tensor matrix(float *data, int64_t rows, int64_t columns) {
  return trimtab_dense(data, TRIMTAB_FLOAT32, 2, (int64_t[]){rows, columns});
}

static trimtab_tensor vector(float *data, int64_t length) {
  return trimtab_dense(data, TRIMTAB_FLOAT32, 1, &length);
}

/* If malloc fails, the next call refuses the NULL. */
static void resize(void **memory, size_t bytes) {
  free(*memory);
  *memory = malloc(bytes);
}

/* Packs the weights and notes the operands, in place of the last stream's. */
TRIMTAB_API const char *open_stream(trimtab_parallel_for parallel_for, void *pool, int64_t gates,
                                    int64_t batch, int64_t hidden, float *x, float *input_weight,
                                    float *recurrent_weight, float *input_bias,
                                    float *recurrent_bias, float *h, float *h_next, float *c_next) {
  const trimtab_tensor matrices[] = {matrix(input_weight, gates * hidden, hidden),
                                     matrix(recurrent_weight, gates * hidden, hidden)};
  const trimtab_tensor biases[] = {vector(input_bias, gates * hidden),
                                   vector(recurrent_bias, gates * hidden)};
  trimtab_rnn_weights weights = TRIMTAB_RNN_WEIGHTS_INIT;
  weights.input_weight = &matrices[0];
  weights.recurrent_weight = &matrices[1];
  weights.input_bias = &biases[0];
  weights.recurrent_bias = &biases[1];

  stream.context.parallel_for = parallel_for;
  stream.context.pool = pool;
  stream.x = matrix(x, batch, hidden);
  stream.h = matrix(h, batch, hidden);
  stream.h_next = matrix(h_next, batch, hidden);
  stream.args.packed = &stream.packed;
  stream.args.x = &stream.x;
  stream.args.h = &stream.h;
  stream.args.h_next = &stream.h_next;
  stream.is_lstm = gates == 4;
  stream.c_next = matrix(c_next, batch, hidden);
  stream.args.c = stream.is_lstm ? &stream.h : NULL;
  stream.args.c_next = stream.is_lstm ? &stream.c_next : NULL;

  trimtab_context *context = &stream.context;
  if (CALL(packed_bytes, &weights, &stream.packed.bytes) != TRIMTAB_OK) {
    return trimtab_last_error();
  }
  resize(&stream.packed.data, stream.packed.bytes);
  if (CALL(pack, &weights, &stream.packed) != TRIMTAB_OK ||
      CALL(step_workspace, &stream.args, &context->workspace_bytes) != TRIMTAB_OK) {
    return trimtab_last_error();
  }
  resize(&context->workspace, context->workspace_bytes);
  return NULL;
}

TRIMTAB_API const char *repeat_step(int repeats) {
  for (int step = 0; step < repeats; step++) {
    if (CALL(step, &stream.args) != TRIMTAB_OK) {
      return trimtab_last_error();
    }
  }
  return NULL;
}
