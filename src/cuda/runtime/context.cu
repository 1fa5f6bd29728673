#include "cuda/runtime/context.h"

#include "cuda/runtime/launch.cuh"

#include <cuda.h>
#include <dlfcn.h>

namespace tt {
namespace {

constexpr int MAX_DEVICES = 64;

/* Looked up and not linked, so that the library loads where there is no driver. Each name expands
 * first, since cuda.h makes some of them macros for a version. */
#define TT_SYMBOL_NAME(name) #name
#define TT_DRIVER_FUNCTION(name)                                                                   \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(dlsym(library, TT_SYMBOL_NAME(name)))

struct Driver {
  int devices = 0;
  cudaError_t error = cudaGetDeviceCount(&devices);
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  TT_DRIVER_FUNCTION(cuCtxGetCurrent);
  TT_DRIVER_FUNCTION(cuCtxGetDevice);
  TT_DRIVER_FUNCTION(cuCtxGetId);
  TT_DRIVER_FUNCTION(cuCtxPopCurrent);
  TT_DRIVER_FUNCTION(cuCtxPushCurrent);
  TT_DRIVER_FUNCTION(cuDevicePrimaryCtxRelease);
  TT_DRIVER_FUNCTION(cuDevicePrimaryCtxRetain);
  TT_DRIVER_FUNCTION(cuGetErrorString);
  TT_DRIVER_FUNCTION(cuStreamGetCtx);
#if CUDA_VERSION >= 12040
  TT_DRIVER_FUNCTION(cuCtxGetDevResource);
#endif
};

const Driver &driver() {
  static const Driver loaded;
  return loaded;
}

thread_local struct {
  CUcontext handle;
  unsigned long long id;
} chosen;

trimtab_status check_driver(CUresult result) {
  if (result == CUDA_SUCCESS) {
    return TRIMTAB_OK;
  }
  const char *text = nullptr;
  driver().cuGetErrorString(result, &text);
  return TT_FAIL(TRIMTAB_DEVICE_ERROR, "device: %s", text ? text : "unknown error");
}

/* Chooses `handle`, and says whether it is a live context on the device. */
bool choose(CUcontext handle, int device) {
  chosen.handle = handle;
  if (!handle || driver().cuCtxPushCurrent(handle) != CUDA_SUCCESS) {
    return false;
  }
  CUdevice own = -1;
  const bool fits = driver().cuCtxGetDevice(&own) == CUDA_SUCCESS && own == device &&
                    driver().cuCtxGetId(handle, &chosen.id) == CUDA_SUCCESS;
  tt_cuda_pop_context();
  return fits;
}

trimtab_status choose_primary(int device) {
  TT_TRY(check(cudaInitDevice(device, 0, 0))); /* the runtime keeps it alive from here on */
  TT_TRY(check_driver(driver().cuDevicePrimaryCtxRetain(&chosen.handle, device)));
  TT_TRY(check_driver(driver().cuDevicePrimaryCtxRelease(device)));
  return check_driver(driver().cuCtxGetId(chosen.handle, &chosen.id));
}

} // namespace
} // namespace tt

using namespace tt;

trimtab_status tt_cuda_choose_context(const trimtab_context *context) {
  const int device = context->device.index;
  if (device < 0 || device >= MAX_DEVICES) {
    return TT_INVALID("device: cuda:%d is outside 0 to %d", device, MAX_DEVICES - 1);
  }
  if (driver().error != cudaSuccess) {
    return TT_FAIL(TRIMTAB_UNSUPPORTED, "device: CUDA is not usable: %s",
                   cudaGetErrorString(driver().error));
  }
  if (device >= driver().devices) {
    return TT_INVALID("device: there is no cuda:%d among this machine's %d", device,
                      driver().devices);
  }
  const auto stream = static_cast<CUstream>(context->stream);
  CUcontext handle = nullptr;
  if (stream && stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD) {
    TT_TRY(check_driver(driver().cuStreamGetCtx(stream, &handle)));
    return choose(handle, device) ? TRIMTAB_OK : TT_INVALID("stream: is not on cuda:%d", device);
  }
  TT_TRY(check_driver(driver().cuCtxGetCurrent(&handle)));
  if (!handle && device == 0) { /* as any call of the runtime's would, which others count on */
    TT_TRY(check(cudaSetDevice(0)));
  }
  return choose(handle, device) ? TRIMTAB_OK : choose_primary(device);
}

uint64_t tt_cuda_context_id(void) { return chosen.id + 1; }

int tt_cuda_context_multiprocessors(void) {
#if CUDA_VERSION >= 12040
  CUdevResource share = {};
  const auto ask = driver().cuCtxGetDevResource;
  if (ask && ask(chosen.handle, &share, CU_DEV_RESOURCE_TYPE_SM) == CUDA_SUCCESS) {
    return static_cast<int>(share.sm.smCount);
  }
#endif
  return 0;
}

trimtab_status tt_cuda_push_context(void) {
  return check_driver(driver().cuCtxPushCurrent(chosen.handle));
}

void tt_cuda_pop_context(void) {
  CUcontext popped = nullptr;
  driver().cuCtxPopCurrent(&popped);
}
