/* The three passes, and the streaming step, behind one signature. */
#include "rnn/case.h"

typedef struct bundles {
  trimtab_gru_weights weights, dweights, ddweights;
  trimtab_gru_sequences sequences;
} bundles;

static trimtab_gru_weights weights_from(const trimtab_tensor *const *t) {
  return (trimtab_gru_weights){sizeof(trimtab_gru_weights), t[INPUT_WEIGHT],
                               t[RECURRENT_WEIGHT],         t[INPUT_BIAS],
                               t[RECURRENT_BIAS],           t[BIASES]};
}

static bundles bundle(const gru_operation *operation, const trimtab_tensor *const *t) {
  return (bundles){
      weights_from(t + WEIGHTS),
      weights_from(t + DWEIGHTS),
      weights_from(t + DDWEIGHTS),
      {sizeof(trimtab_gru_sequences), t[LENGTHS], t[OFFSETS], t[RESETS], operation->longest}};
}

static const trimtab_gru_weights *if_any_weight(const trimtab_gru_weights *w) {
  return w->input_weight || w->recurrent_weight || w->input_bias || w->recurrent_bias || w->biases
             ? w
             : NULL;
}

static const trimtab_gru_sequences *if_any_end(const trimtab_gru_sequences *s) {
  return s->lengths || s->offsets || s->resets ? s : NULL;
}

/* What the arguments of every pass start with. */
#define COMMON_ARGUMENTS(t, b) (t)[X], (t)[H0], &(b).weights, if_any_end(&(b).sequences), (t)[Y]

static trimtab_status forward(const void *operation, const trimtab_context *context,
                              const trimtab_tensor *const *t, size_t *bytes) {
  const gru_operation *o = operation;
  const bundles b = bundle(o, t);
  const trimtab_gru_forward_args args = {sizeof args, COMMON_ARGUMENTS(t, b), t[H_FINAL], t[GATES]};
  return INVOKE(trimtab_gru_forward, context, &o->gru, &args, bytes);
}

static trimtab_status backward(const void *operation, const trimtab_context *context,
                               const trimtab_tensor *const *t, size_t *bytes) {
  const gru_operation *o = operation;
  const bundles b = bundle(o, t);
  const trimtab_gru_backward_args args = {
      sizeof args, COMMON_ARGUMENTS(t, b),    t[GATES], t[DY], t[DH_FINAL], t[DX],
      t[DH0],      if_any_weight(&b.dweights)};
  return INVOKE(trimtab_gru_backward, context, &o->gru, &args, bytes);
}

static trimtab_status double_backward(const void *operation, const trimtab_context *context,
                                      const trimtab_tensor *const *t, size_t *bytes) {
  const gru_operation *o = operation;
  const bundles b = bundle(o, t);
  const trimtab_gru_double_backward_args args = {sizeof args,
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
                                                 t[DDH_FINAL]};
  return INVOKE(trimtab_gru_double_backward, context, &o->gru, &args, bytes);
}

/* What trimtab_gru_pack will say of these weights, for a workspace query before it has run. */
static void describe_packed(const trimtab_gru *gru, const trimtab_tensor *const *t,
                            trimtab_gru_packed *packed) {
  const trimtab_tensor *recurrent = t[WEIGHTS + RECURRENT_WEIGHT],
                       *input = t[WEIGHTS + INPUT_WEIGHT];
  const int from_end = gru->layout < TRIMTAB_GRU_KERAS ? 1 : 2;
  packed->device = recurrent->device;
  packed->dtype = recurrent->dtype;
  packed->layout = gru->layout;
  packed->input_size = input ? input->shape[input->rank - from_end] : -1;
  packed->hidden_size = recurrent->shape[recurrent->rank - from_end];
}

trimtab_status gru_pack_and_step(const void *operation, const trimtab_context *context,
                                 const trimtab_tensor *const *t, size_t *bytes) {
  const trimtab_gru *gru = &((const gru_operation *)operation)->gru;
  const trimtab_gru_weights weights = weights_from(t + WEIGHTS);
  trimtab_gru_packed packed = TRIMTAB_GRU_PACKED_INIT;
  const trimtab_gru_step_args args = {sizeof args, &packed, t[X], t[H0], t[RESETS], t[H_FINAL]};
  trimtab_status status = trimtab_gru_packed_bytes(context, gru, &weights, &packed.bytes);
  if (status != TRIMTAB_OK) {
    return status;
  }
  if (bytes) {
    describe_packed(gru, t, &packed);
    status = trimtab_gru_step_workspace(context, gru, &args, bytes);
    *bytes += packed.bytes;
    return status;
  }
  if (packed.bytes > context->workspace_bytes) {
    packed.bytes = context->workspace_bytes; /* for the library to refuse */
  }
  trimtab_context rest = *context;
  rest.workspace_bytes = 0;
  packed.data = (char *)context->workspace + (context->workspace_bytes - packed.bytes);
  status = trimtab_gru_pack(&rest, gru, &weights, &packed);
  rest.workspace_bytes = context->workspace_bytes - packed.bytes;
  return status == TRIMTAB_OK ? trimtab_gru_step(&rest, gru, &args) : status;
}

enum {
  GIVEN = BIT(X) | BIT(H0) | WHOLE_SET(WEIGHTS) | SEQUENCE_TENSORS,
  SAVED = GIVEN | BIT(Y) | BIT(GATES) | BIT(DY) | BIT(DH_FINAL),
  GRADIENTS = BIT(DX) | BIT(DH0) | WHOLE_SET(DWEIGHTS)
};

#define PARAMETER_NAMES(set)                                                                       \
  set "input_weight", set "recurrent_weight", set "input_bias", set "recurrent_bias", set "biases"

const family gru_family = {
    GRU_TENSORS,
    {"x", "dx", "ddx", "y", "dy", "ddy", "gates", "resets", "h0", "dh0", "ddh0", "h_final",
     "dh_final", "ddh_final", "lengths", "offsets", PARAMETER_NAMES(""),
     PARAMETER_NAMES("dweights."), PARAMETER_NAMES("ddweights.")},
    {{"forward", forward, GIVEN, BIT(Y) | BIT(H_FINAL) | BIT(GATES)},
     {"backward", backward, SAVED, GRADIENTS},
     {"double backward", double_backward, SAVED | BIT(DDX) | BIT(DDH0) | WHOLE_SET(DDWEIGHTS),
      GRADIENTS | BIT(DDY) | BIT(DDH_FINAL)}}};
