#include "ops/block/activation.h"

#include <float.h>

trimtab_status tt_check_activation(trimtab_activation activation, double negative_slope) {
  if ((unsigned)activation >= TRIMTAB_ACTIVATION_COUNT) {
    return TT_INVALID("activation: %d is not one", (int)activation);
  }
  return isfinite(negative_slope) ? TRIMTAB_OK
                                  : TT_INVALID("negative_slope: %g is not finite", negative_slope);
}

trimtab_status tt_check_slope(trimtab_activation activation, const tt_argument *slope) {
  return slope->tensor && activation != TRIMTAB_PRELU
             ? TT_INVALID("%s: only PReLU has one", slope->name)
             : TRIMTAB_OK;
}

/* Below this, ReLU's output is stored as 0, or is subnormal. */
static double least_positive_output(trimtab_dtype dtype) {
  return dtype == TRIMTAB_FLOAT16 ? 0x1.000002p-25 : dtype == TRIMTAB_FLOAT64 ? DBL_MIN : FLT_MIN;
}

/* At its kinks, PyTorch masks the gradient. */
static double just_inside(double kink, trimtab_dtype dtype) {
  return dtype == TRIMTAB_FLOAT64 ? nextafter(kink, 0) : nextafterf((float)kink, 0);
}

/* The identity is a leaky ReLU of slope 1. */
void tt_describe_activation(trimtab_activation activation, double negative_slope, tt_job *job) {
  const trimtab_dtype dtype = job->form.dtype;
  const bool cuts = activation == TRIMTAB_RELU || activation == TRIMTAB_RELU6;
  tt_settings *settings = &job->settings;
  settings->activation = activation;
  settings->unmasked_slope = activation == TRIMTAB_LEAKY_RELU ? negative_slope : 1;
  settings->relu_slope = cuts ? 0 : settings->unmasked_slope;
  settings->relu_floor = cuts ? 0 : -INFINITY;
  settings->masked_below = cuts                              ? least_positive_output(dtype)
                           : activation == TRIMTAB_HARDSWISH ? just_inside(-3, dtype)
                                                             : -INFINITY;
  settings->masked_above = activation == TRIMTAB_RELU6 ? just_inside(6, dtype) : INFINITY;
}
