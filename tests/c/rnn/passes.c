/* The three passes, and the streaming step, of each cell behind one signature. */
#include "rnn/case.h"

typedef struct bundles {
  trimtab_rnn_weights weights, dweights, ddweights;
  trimtab_rnn_sequences sequences;
} bundles;

static trimtab_rnn_weights weights_from(const trimtab_tensor *const *t) {
  return (trimtab_rnn_weights){
      sizeof(trimtab_rnn_weights), t[INPUT_WEIGHT], t[RECURRENT_WEIGHT], t[INPUT_BIAS],
      t[RECURRENT_BIAS],           t[BIASES],       t[PEEPHOLES],        t[PROJECTION_WEIGHT]};
}

static bundles bundle(const rnn_operation *operation, const trimtab_tensor *const *t) {
  return (bundles){
      weights_from(t + WEIGHTS),
      weights_from(t + DWEIGHTS),
      weights_from(t + DDWEIGHTS),
      {sizeof(trimtab_rnn_sequences), t[LENGTHS], t[OFFSETS], t[RESETS], operation->longest}};
}

static const trimtab_rnn_weights *if_any_weight(const trimtab_rnn_weights *w) {
  return w->input_weight || w->recurrent_weight || w->input_bias || w->recurrent_bias ||
                 w->biases || w->peepholes || w->projection_weight
             ? w
             : NULL;
}

static const trimtab_rnn_sequences *if_any_end(const trimtab_rnn_sequences *s) {
  return s->lengths || s->offsets || s->resets ? s : NULL;
}

/* A size that a test has spoiled stays so, within the struct. */
static size_t size_like(const trimtab_gru *g, size_t own) {
  return g->size == sizeof *g ? own : g->size % own;
}

static trimtab_lstm lstm_of(const rnn_operation *o) {
  const trimtab_gru *g = &o->options;
  return (trimtab_lstm){size_like(g, sizeof(trimtab_lstm)),
                        g->layout,
                        g->gate_activation,
                        g->candidate_activation,
                        o->output_activation,
                        g->reverse,
                        g->batch_major,
                        g->allow_tf32,
                        g->clip};
}

static trimtab_rnn rnn_of(const rnn_operation *o) {
  const trimtab_gru *g = &o->options;
  return (trimtab_rnn){size_like(g, sizeof(trimtab_rnn)),
                       g->layout,
                       g->candidate_activation,
                       g->reverse,
                       g->batch_major,
                       g->allow_tf32,
                       g->clip};
}

/* Calls trimtab_CELL_NAME, for the cell of the operation. */
#define CALL(o, name, context, ...)                                                                \
  ((o)->cell == LSTM  ? trimtab_lstm_##name(context, (trimtab_lstm[]){lstm_of(o)}, __VA_ARGS__)    \
   : (o)->cell == RNN ? trimtab_rnn_##name(context, (trimtab_rnn[]){rnn_of(o)}, __VA_ARGS__)       \
                      : trimtab_gru_##name(context, &(o)->options, __VA_ARGS__))
#define CALL_OR_QUERY(o, name, context, args, bytes)                                               \
  ((bytes) ? CALL(o, name##_workspace, context, args, bytes) : CALL(o, name, context, args))

/* What the arguments of every pass start with. */
#define COMMON_ARGUMENTS(t, b) (t)[X], (t)[H0], &(b).weights, if_any_end(&(b).sequences), (t)[Y]

static trimtab_status forward(const void *operation, const trimtab_context *context,
                              const trimtab_tensor *const *t, size_t *bytes) {
  const rnn_operation *o = operation;
  const bundles b = bundle(o, t);
  const trimtab_rnn_forward_args args = {
      sizeof args, COMMON_ARGUMENTS(t, b), t[H_FINAL], t[GATES], t[C0], t[C_FINAL]};
  return CALL_OR_QUERY(o, forward, context, &args, bytes);
}

static trimtab_status backward(const void *operation, const trimtab_context *context,
                               const trimtab_tensor *const *t, size_t *bytes) {
  const rnn_operation *o = operation;
  const bundles b = bundle(o, t);
  const trimtab_rnn_backward_args args = {
      sizeof args, COMMON_ARGUMENTS(t, b),     t[GATES], t[DY],       t[DH_FINAL], t[DX],
      t[DH0],      if_any_weight(&b.dweights), t[C0],    t[DC_FINAL], t[DC0]};
  return CALL_OR_QUERY(o, backward, context, &args, bytes);
}

static trimtab_status double_backward(const void *operation, const trimtab_context *context,
                                      const trimtab_tensor *const *t, size_t *bytes) {
  const rnn_operation *o = operation;
  const bundles b = bundle(o, t);
  const trimtab_rnn_double_backward_args args = {sizeof args,
                                                 COMMON_ARGUMENTS(t, b),
                                                 t[GATES],
                                                 t[DY],
                                                 t[DH_FINAL],
                                                 t[DDX],
                                                 t[DDH0],
                                                 if_any_weight(&b.ddweights),
                                                 t[DX],
                                                 t[DH0],
                                                 if_any_weight(&b.dweights),
                                                 t[DDY],
                                                 t[DDH_FINAL],
                                                 t[C0],
                                                 t[DC_FINAL],
                                                 t[DDC0],
                                                 t[DC0],
                                                 t[DDC_FINAL]};
  return CALL_OR_QUERY(o, double_backward, context, &args, bytes);
}

/* What packing will say of these weights, for a workspace query before it has run. */
static void describe_packed(const rnn_operation *o, const trimtab_rnn_weights *w,
                            trimtab_rnn_packed *packed) {
  const trimtab_tensor *recurrent = w->recurrent_weight, *input = w->input_weight;
  const trimtab_tensor *widest = w->projection_weight ? w->projection_weight : recurrent;
  const int from_end = o->options.layout < TRIMTAB_RNN_KERAS ? 1 : 2;
  packed->device = recurrent->device;
  packed->dtype = recurrent->dtype;
  packed->layout = o->options.layout;
  packed->input_size = input ? input->shape[input->rank - from_end] : -1;
  packed->hidden_size = widest->shape[widest->rank - from_end];
  packed->projection_size = w->projection_weight ? recurrent->shape[recurrent->rank - from_end] : 0;
  packed->cell = o->cell == LSTM || o->cell == RNN ? (int32_t)o->cell : GRU;
  packed->has_peepholes = w->peepholes != NULL;
}

trimtab_status rnn_pack_and_step(const void *operation, const trimtab_context *context,
                                 const trimtab_tensor *const *t, size_t *bytes) {
  const rnn_operation *o = operation;
  const trimtab_rnn_weights weights = weights_from(t + WEIGHTS);
  trimtab_rnn_packed packed = TRIMTAB_RNN_PACKED_INIT;
  const trimtab_rnn_step_args args = {sizeof args, &packed,    t[X],  t[H0],
                                      t[RESETS],   t[H_FINAL], t[C0], t[C_FINAL]};
  trimtab_status status = CALL(o, packed_bytes, context, &weights, &packed.bytes);
  if (status != TRIMTAB_OK) {
    return status;
  }
  if (bytes) {
    describe_packed(o, &weights, &packed);
    status = CALL(o, step_workspace, context, &args, bytes);
    *bytes += packed.bytes;
    return status;
  }
  if (packed.bytes > context->workspace_bytes) {
    packed.bytes = context->workspace_bytes; /* for the library to refuse */
  }
  trimtab_context rest = *context;
  rest.workspace_bytes = 0;
  packed.data = (char *)context->workspace + (context->workspace_bytes - packed.bytes);
  status = CALL(o, pack, &rest, &weights, &packed);
  rest.workspace_bytes = context->workspace_bytes - packed.bytes;
  return status == TRIMTAB_OK ? CALL(o, step, &rest, &args) : status;
}

#define GIVEN (BIT(X) | WITH_C(H0) | WHOLE_SET(WEIGHTS) | SEQUENCE_TENSORS)
#define SAVED (GIVEN | BIT(Y) | BIT(GATES) | BIT(DY) | WITH_C(DH_FINAL))
#define GRADIENTS (BIT(DX) | WITH_C(DH0) | WHOLE_SET(DWEIGHTS))

#define PARAMETER_NAMES(set)                                                                       \
  set "input_weight", set "recurrent_weight", set "input_bias", set "recurrent_bias",              \
      set "biases", set "peepholes", set "projection_weight"
#define STATE_NAMES(s) s "0", "d" s "0", "dd" s "0", s "_final", "d" s "_final", "dd" s "_final"

const family rnn_family = {
    RNN_TENSORS,
    {"x", "dx", "ddx", "y", "dy", "ddy", "gates", "resets", STATE_NAMES("h"), STATE_NAMES("c"),
     "lengths", "offsets", PARAMETER_NAMES(""), PARAMETER_NAMES("dweights."),
     PARAMETER_NAMES("ddweights.")},
    {{"forward", forward, GIVEN, BIT(Y) | WITH_C(H_FINAL) | BIT(GATES)},
     {"backward", backward, SAVED, GRADIENTS},
     {"double backward", double_backward, SAVED | BIT(DDX) | WITH_C(DDH0) | WHOLE_SET(DDWEIGHTS),
      GRADIENTS | BIT(DDY) | WITH_C(DDH_FINAL)}}};
