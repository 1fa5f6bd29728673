#include "norm/passes.h"

#define EVERY_PASS                                                                                 \
  .x = t[X], .weight = t[WEIGHT], .bias = t[BIAS], .y = t[Y], .mean = t[MEAN], .rstd = t[RSTD],    \
  .local_sums = t[LOCAL_SUMS], .global_sums = t[GLOBAL_SUMS], .gate = t[GATE],                     \
  .input_bias = t[INPUT_BIAS], .scale = t[SCALE], .shift = t[SHIFT], .skip = t[SKIP],              \
  .slope = t[SLOPE]
#define BOTH_GRADIENT_PASSES                                                                       \
  EVERY_PASS, .branch = t[BRANCH], .dy = t[DY], .dx = t[DX], .dweight = t[DWEIGHT],                \
              .dbias = t[DBIAS], .dgate = t[DGATE], .dinput_bias = t[DINPUT_BIAS],                 \
              .dscale = t[DSCALE], .dshift = t[DSHIFT], .dskip = t[DSKIP], .dslope = t[DSLOPE],    \
              .dbranch = t[DBRANCH]

static trimtab_status forward(const void *norm, const trimtab_context *context,
                              const trimtab_tensor *const *t, size_t *workspace_bytes) {
  const trimtab_norm_forward_args args = {sizeof args,
                                          EVERY_PASS,
                                          .residual = t[RESIDUAL],
                                          .running_mean = t[RUNNING_MEAN],
                                          .running_variance = t[RUNNING_VARIANCE],
                                          .sum = t[SUM],
                                          .variance = t[VARIANCE],
                                          .deviation = t[DEVIATION]};
  return INVOKE(trimtab_norm_forward, context, norm, &args, workspace_bytes);
}

static trimtab_status backward(const void *norm, const trimtab_context *context,
                               const trimtab_tensor *const *t, size_t *workspace_bytes) {
  const trimtab_norm_backward_args args = {sizeof args, BOTH_GRADIENT_PASSES, .dsum = t[DSUM],
                                           .extra_dy = t[EXTRA_DY], .dresidual = t[DRESIDUAL]};
  return INVOKE(trimtab_norm_backward, context, norm, &args, workspace_bytes);
}

static trimtab_status double_backward(const void *norm, const trimtab_context *context,
                                      const trimtab_tensor *const *t, size_t *workspace_bytes) {
  const trimtab_norm_double_backward_args args = {sizeof args,
                                                  BOTH_GRADIENT_PASSES,
                                                  .first_dx = t[FIRST_DX],
                                                  .ddx = t[DDX],
                                                  .ddweight = t[DDWEIGHT],
                                                  .ddbias = t[DDBIAS],
                                                  .ddgate = t[DDGATE],
                                                  .ddinput_bias = t[DDINPUT_BIAS],
                                                  .ddscale = t[DDSCALE],
                                                  .ddshift = t[DDSHIFT],
                                                  .ddskip = t[DDSKIP],
                                                  .ddslope = t[DDSLOPE],
                                                  .ddbranch = t[DDBRANCH],
                                                  .ddy = t[DDY],
                                                  .ddsum = t[DDSUM]};
  return INVOKE(trimtab_norm_double_backward, context, norm, &args, workspace_bytes);
}

#define OPERANDS (BIT(WEIGHT) | BIT(BIAS) | BLOCK_VALUES)
#define SAVED (BIT(X) | BIT(MEAN) | BIT(RSTD) | BIT(DY))
#define GRADIENTS (BIT(DX) | BIT(DWEIGHT) | BIT(DBIAS) | BLOCK_GRADIENTS)
#define DIRECTIONS (BIT(DDX) | BIT(DDWEIGHT) | BIT(DDBIAS) | BLOCK_DIRECTIONS)

const norm_pass norm_passes[PASSES] = {
    {"forward", forward, reference_forward,
     .inputs = BIT(X) | BIT(RESIDUAL) | (OPERANDS & ~BIT(BRANCH)) | RUNNING,
     .outputs = BIT(Y) | BIT(SUM) | STATISTICS | RUNNING, .required = BIT(X)},
    {"backward", backward, reference_backward,
     .inputs = SAVED | OPERANDS | BIT(Y) | BIT(DSUM) | BIT(EXTRA_DY),
     .outputs = GRADIENTS | BIT(DRESIDUAL), .required = SAVED},
    {"double backward", double_backward, reference_double_backward,
     .inputs = SAVED | OPERANDS | BIT(Y) | BIT(FIRST_DX) | DIRECTIONS,
     .outputs = GRADIENTS | BIT(DDY) | BIT(DDSUM), .required = SAVED},
};

uint64_t norm_case_arguments(const norm_case *c, int which_pass) {
  const norm_pass *pass = &norm_passes[which_pass];
  uint64_t present = pass->required & ~(c->kind == TRIMTAB_RMS_NORM ? BIT(MEAN) : 0);
  for (norm_tensor tensor = X; tensor < NORM_TENSORS; tensor++) {
    present |= norm_case_has(c, tensor) ? BIT(tensor) & (pass->inputs | pass->outputs) : 0;
  }
  return which_pass == FORWARD ? present
         : c->block & BIT(Y)   ? (present | BIT(Y)) & ~(BIT(SHIFT) | BIT(SKIP))
                               : present & ~BIT(Y);
}
