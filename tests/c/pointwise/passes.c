/* The three passes behind one signature. */
#include "pointwise/case.h"

static trimtab_status forward(const void *pointwise, const trimtab_context *context,
                              const trimtab_tensor *const *t, size_t *bytes) {
  const trimtab_pointwise_forward_args args = {sizeof args, t[X],     t[BIAS], t[GATE],
                                               t[SKIP],     t[SLOPE], t[Y]};
  return INVOKE(trimtab_pointwise_forward, context, pointwise, &args, bytes);
}

static trimtab_status backward(const void *pointwise, const trimtab_context *context,
                               const trimtab_tensor *const *t, size_t *bytes) {
  const trimtab_pointwise_backward_args args = {sizeof args, t[X],     t[BIAS],  t[GATE],
                                                t[SLOPE],    t[DY],    t[DX],    t[DBIAS],
                                                t[DGATE],    t[DSKIP], t[DSLOPE]};
  return INVOKE(trimtab_pointwise_backward, context, pointwise, &args, bytes);
}

static trimtab_status double_backward(const void *pointwise, const trimtab_context *context,
                                      const trimtab_tensor *const *t, size_t *bytes) {
  const trimtab_pointwise_double_backward_args args = {
      sizeof args, t[X],      t[BIAS],    t[GATE], t[SLOPE], t[DY],    t[DDX],    t[DDBIAS],
      t[DDGATE],   t[DDSKIP], t[DDSLOPE], t[DX],   t[DBIAS], t[DGATE], t[DSLOPE], t[DDY]};
  return INVOKE(trimtab_pointwise_double_backward, context, pointwise, &args, bytes);
}

enum { VALUES = BIT(OPERANDS) - 1, SAVED = (VALUES & ~BIT(SKIP)) | BIT(DY) };

const family pointwise_family = {POINTWISE_TENSORS,
                                 {"x", "bias", "gate", "skip", "slope", "dx", "dbias", "dgate",
                                  "dskip", "dslope", "ddx", "ddbias", "ddgate", "ddskip", "ddslope",
                                  "y", "dy", "ddy"},
                                 {{"forward", forward, VALUES, BIT(Y)},
                                  {"backward", backward, SAVED, VALUES << DX},
                                  {"double backward", double_backward, SAVED | VALUES << DDX,
                                   (VALUES << DX & ~BIT(DSKIP)) | BIT(DDY)}}};
