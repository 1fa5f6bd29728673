#include "norm/passes.h"

static trimtab_status forward(const void *norm, const trimtab_context *context,
                              const trimtab_tensor *const *t, size_t *workspace_bytes) {
  const trimtab_norm_forward_args args = {sizeof args,
                                          t[X],
                                          t[RESIDUAL],
                                          t[WEIGHT],
                                          t[BIAS],
                                          t[RUNNING_MEAN],
                                          t[RUNNING_VARIANCE],
                                          t[Y],
                                          t[SUM],
                                          t[MEAN],
                                          t[RSTD],
                                          t[VARIANCE],
                                          t[DEVIATION],
                                          t[LOCAL_SUMS],
                                          .global_sums = t[GLOBAL_SUMS]};
  return INVOKE(trimtab_norm_forward, context, norm, &args, workspace_bytes);
}

static trimtab_status backward(const void *norm, const trimtab_context *context,
                               const trimtab_tensor *const *t, size_t *workspace_bytes) {
  const trimtab_norm_backward_args args = {sizeof args,   t[X],
                                           t[WEIGHT],     t[BIAS],
                                           t[MEAN],       t[RSTD],
                                           t[DY],         t[DSUM],
                                           t[DX],         t[DWEIGHT],
                                           t[DBIAS],      t[DRESIDUAL],
                                           t[LOCAL_SUMS], .global_sums = t[GLOBAL_SUMS]};
  return INVOKE(trimtab_norm_backward, context, norm, &args, workspace_bytes);
}

static trimtab_status double_backward(const void *norm, const trimtab_context *context,
                                      const trimtab_tensor *const *t, size_t *workspace_bytes) {
  const trimtab_norm_double_backward_args args = {
      sizeof args, t[X],      t[WEIGHT],     t[BIAS],
      t[MEAN],     t[RSTD],   t[DY],         t[DDX],
      t[DDWEIGHT], t[DDBIAS], t[DX],         t[DWEIGHT],
      t[DBIAS],    t[DDY],    t[LOCAL_SUMS], .global_sums = t[GLOBAL_SUMS]};
  return INVOKE(trimtab_norm_double_backward, context, norm, &args, workspace_bytes);
}

enum {
  AFFINE = BIT(WEIGHT) | BIT(BIAS),
  SAVED = BIT(X) | BIT(MEAN) | BIT(RSTD) | BIT(DY),
  GRADIENTS = BIT(DX) | BIT(DWEIGHT) | BIT(DBIAS)
};

const norm_pass norm_passes[PASSES] = {
    {"forward", forward, reference_forward, .inputs = BIT(X) | BIT(RESIDUAL) | AFFINE | RUNNING,
     .outputs = BIT(Y) | BIT(SUM) | STATISTICS | RUNNING, .required = BIT(X)},
    {"backward", backward, reference_backward, .inputs = SAVED | AFFINE | BIT(DSUM),
     .outputs = GRADIENTS | BIT(DRESIDUAL), .required = SAVED},
    {"double backward", double_backward, reference_double_backward,
     .inputs = SAVED | AFFINE | BIT(DDX) | BIT(DDWEIGHT) | BIT(DDBIAS),
     .outputs = GRADIENTS | BIT(DDY), .required = SAVED},
};
