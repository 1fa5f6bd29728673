/* Each cell's calls, which bring its description to the one form that the passes take. */
#include "ops/rnn/call.h"

/* What all three have, beside the defaults for what a cell lacks. */
#define SHARED_FIELDS(kind, own)                                                                   \
  (tt_recurrence) {                                                                                \
    sizeof(tt_recurrence), kind, (own).layout, TRIMTAB_SIGMOID, TRIMTAB_TANH, TRIMTAB_TANH,        \
        .reverse = (own).reverse, .batch_major = (own).batch_major,                                \
        .allow_tf32 = (own).allow_tf32, .clip = (own).clip                                         \
  }

static trimtab_status read_gru(const trimtab_gru *given, tt_recurrence *to) {
  trimtab_gru gru = TRIMTAB_GRU_INIT;
  TT_TRY(tt_read_struct("gru", given, &gru));
  *to = SHARED_FIELDS(TT_GRU_CELL, gru);
  to->gate_activation = gru.gate_activation;
  to->candidate_activation = gru.candidate_activation;
  to->reset_after = gru.reset_after;
  to->update_selects_candidate = gru.update_selects_candidate;
  return TRIMTAB_OK;
}

static trimtab_status read_lstm(const trimtab_lstm *given, tt_recurrence *to) {
  trimtab_lstm lstm = TRIMTAB_LSTM_INIT;
  TT_TRY(tt_read_struct("lstm", given, &lstm));
  *to = SHARED_FIELDS(TT_LSTM_CELL, lstm);
  to->gate_activation = lstm.gate_activation;
  to->candidate_activation = lstm.candidate_activation;
  to->output_activation = lstm.output_activation;
  return TRIMTAB_OK;
}

static trimtab_status read_rnn(const trimtab_rnn *given, tt_recurrence *to) {
  trimtab_rnn rnn = TRIMTAB_RNN_INIT;
  TT_TRY(tt_read_struct("rnn", given, &rnn));
  *to = SHARED_FIELDS(TT_RNN_CELL, rnn);
  to->candidate_activation = rnn.activation;
  return TRIMTAB_OK;
}

/* Defines trimtab_CELL_NAME, with its further parameters last. It measures into `bytes`, if given.
 */
#define DEFINE_CALL(cell, name, pass, args, is_query, bytes, ...)                                  \
  trimtab_status trimtab_##cell##_##name(const trimtab_context *context,                           \
                                         const trimtab_##cell *cell, __VA_ARGS__) {                \
    tt_recurrence recurrence;                                                                      \
    TT_TRY((is_query) && !(bytes) ? TT_INVALID("bytes: is NULL")                                   \
                                  : read_##cell(cell, &recurrence));                               \
    return tt_call_pass(&tt_rnn_##pass##_pass, context, &recurrence, args, bytes);                 \
  }

#define DEFINE_PASS(cell, pass)                                                                    \
  DEFINE_CALL(cell, pass, pass, args, false, NULL, const trimtab_rnn_##pass##_args *args)          \
  DEFINE_CALL(cell, pass##_workspace, pass, args, true, bytes,                                     \
              const trimtab_rnn_##pass##_args *args, size_t *bytes)

#define PACK_ARGS(packed) (&(tt_pack_args){sizeof(tt_pack_args), weights, NULL, packed})

#define DEFINE_CELL(cell)                                                                          \
  DEFINE_PASS(cell, forward)                                                                       \
  DEFINE_PASS(cell, backward)                                                                      \
  DEFINE_PASS(cell, double_backward)                                                               \
  DEFINE_PASS(cell, step)                                                                          \
  DEFINE_CALL(cell, packed_bytes, pack, PACK_ARGS(NULL), true, bytes,                              \
              const trimtab_rnn_weights *weights, size_t *bytes)                                   \
  DEFINE_CALL(cell, pack, pack, PACK_ARGS(packed), false, NULL,                                    \
              const trimtab_rnn_weights *weights, trimtab_rnn_packed *packed)

DEFINE_CELL(gru)
DEFINE_CELL(lstm)
DEFINE_CELL(rnn)
