/* The CUDA back end of a build that has none. */
#include "core/backend.h"
#include "core/error.h"

static trimtab_status open_call(const trimtab_context *context, const char **name) {
  (void)context, (void)name;
  return TT_FAIL(TRIMTAB_UNSUPPORTED, "device: this build of trimtab is CPU-only");
}

const tt_backend tt_cuda_backend = {.open = open_call};
