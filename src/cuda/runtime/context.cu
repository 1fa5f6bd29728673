/* Chooses a call's context, surveys the card that it has, and launches there. */
#include "cuda/runtime/context.h"

#include "cuda/runtime/launch.cuh"

#include <cuda.h>
#include <dlfcn.h>
#include <iterator>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <utility>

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

trimtab_status check(cudaError_t error) {
  return error == cudaSuccess
             ? TRIMTAB_OK
             : TT_FAIL(TRIMTAB_DEVICE_ERROR, "device: %s", cudaGetErrorString(error));
}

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

/* Chooses the context for this thread's call: the stream's, else the current one if it is on the
 * device, else the device's primary one. It touches no other device. */
trimtab_status choose_context(const trimtab_context *context) {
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

/* ---- Its card ---- */

/* The chosen context's share of the device, or 0 where the driver cannot tell. */
int own_multiprocessors() {
#if CUDA_VERSION >= 12040
  CUdevResource share = {};
  const auto ask = driver().cuCtxGetDevResource;
  if (ask && ask(chosen.handle, &share, CU_DEV_RESOURCE_TYPE_SM) == CUDA_SUCCESS) {
    return static_cast<int>(share.sm.smCount);
  }
#endif
  return 0;
}

/* The least shared memory of any supported card. The "ampere" path keeps within it when forced. */
constexpr int SMALLEST_SHARED_BYTES = 100 << 10;
constexpr double UNKNOWN_BYTES_PER_MICROSECOND = 3e5;

/* The part of a card that one context has. */
struct Card {
  uint64_t context_id;
  tt_gpu gpu;
  bool is_hopper; /* has clusters and overlapping launches, and may use them */
};

/* The cards of the contexts met so far, and that of this thread's call. */
Card cards[TT_CACHED_CONTEXTS];
pthread_mutex_t surveying = PTHREAD_MUTEX_INITIALIZER;
thread_local Card own_card;

/* Stands in for all the kernels when asking what was compiled and how clusters fit. */
__global__ void probe_kernel() {}

/* Makes the call's context current for as long as it lives. */
struct InContext {
  const trimtab_status status = tt_cuda_push_context();
  ~InContext() {
    if (status == TRIMTAB_OK) {
      tt_cuda_pop_context();
    }
  }
};

trimtab_status raise_limits(const void *function, const Card &card) {
  cudaFuncAttributes attributes;
  TT_TRY(check(cudaFuncGetAttributes(&attributes, function)));
  const int room = card.gpu.shared_bytes - TT_BLOCK_RESERVED_BYTES -
                   static_cast<int>(attributes.sharedSizeBytes);
  TT_TRY(check(cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize, room)));
  return card.is_hopper ? check(cudaFuncSetAttribute(
                              function, cudaFuncAttributeNonPortableClusterSizeAllowed, 1))
                        : TRIMTAB_OK;
}

cudaLaunchAttribute cluster_of(int blocks) {
  cudaLaunchAttribute attribute = {};
  attribute.id = cudaLaunchAttributeClusterDimension;
  attribute.val.clusterDim = {static_cast<unsigned>(blocks), 1, 1};
  return attribute;
}

trimtab_status survey_clusters(Card &card) {
  tt_gpu &gpu = card.gpu;
  const auto *probe = reinterpret_cast<const void *>(probe_kernel);
  TT_TRY(raise_limits(probe, card));
  cudaLaunchConfig_t config = {};
  config.gridDim = TT_MAX_CLUSTER;
  config.blockDim = TT_TILE_THREADS;
  config.dynamicSmemBytes = gpu.shared_bytes - TT_BLOCK_RESERVED_BYTES; /* one block on each */
  TT_TRY(check(cudaOccupancyMaxPotentialClusterSize(&gpu.max_cluster, probe, &config)));
  gpu.max_cluster = static_cast<int>(tt_max(1, tt_min(gpu.max_cluster, TT_MAX_CLUSTER)));
  for (int size = 2; size <= gpu.max_cluster; size++) {
    cudaLaunchAttribute attribute = cluster_of(size);
    config.gridDim = size;
    config.attrs = &attribute;
    config.numAttrs = 1;
    int clusters = 0;
    TT_TRY(check(cudaOccupancyMaxActiveClusters(&clusters, probe, &config)));
    gpu.clustered_multiprocessors[size] = clusters * size;
  }
  return TRIMTAB_OK;
}

trimtab_status survey(int device, Card &card) {
  const InContext current;
  TT_TRY(current.status);
  tt_gpu &gpu = card.gpu;
  int major = 0, minor = 0, kilohertz = 0, bus_bits = 0, l2_bytes = 0;
  const std::pair<int *, cudaDeviceAttr> attributes[] = {
      {&major, cudaDevAttrComputeCapabilityMajor},
      {&minor, cudaDevAttrComputeCapabilityMinor},
      {&kilohertz, cudaDevAttrMemoryClockRate},
      {&bus_bits, cudaDevAttrGlobalMemoryBusWidth},
      {&l2_bytes, cudaDevAttrL2CacheSize},
      {&gpu.multiprocessors, cudaDevAttrMultiProcessorCount},
      {&gpu.shared_bytes, cudaDevAttrMaxSharedMemoryPerMultiprocessor}};
  for (const auto &[value, attribute] : attributes) {
    TT_TRY(check(cudaDeviceGetAttribute(value, attribute, device)));
  }
  /* Two transfers in each cycle. Some cards that share the host's memory report no clock. */
  gpu.bytes_per_microsecond =
      kilohertz > 0 ? 2e-3 * kilohertz * bus_bits / 8 : UNKNOWN_BYTES_PER_MICROSECOND;
  gpu.l2_bytes = l2_bytes;
  gpu.costs = tt_costs_for(10 * major + minor);
  if (const int share = own_multiprocessors()) {
    gpu.multiprocessors = share;
  }
  cudaFuncAttributes compiled;
  if (major < 8 || cudaFuncGetAttributes(&compiled, probe_kernel) != cudaSuccess) {
    return TT_FAIL(TRIMTAB_UNSUPPORTED,
                   "device: this build has no kernels for cuda:%d, of compute capability %d.x; "
                   "trimtab needs 8.0 or later, and CMAKE_CUDA_ARCHITECTURES must cover it",
                   device, major);
  }
  card.is_hopper = compiled.ptxVersion >= 90;
  gpu.max_cluster = 1;
  gpu.clustered_multiprocessors[1] = gpu.multiprocessors;
  const char *forced = getenv("TRIMTAB_CUDA_PATH");
  if (forced && strcmp(forced, "ampere") == 0) {
    card.is_hopper = false;
    gpu.shared_bytes = SMALLEST_SHARED_BYTES;
  } else if (forced && *forced && !(card.is_hopper && strcmp(forced, "hopper") == 0)) {
    return TT_FAIL(TRIMTAB_UNSUPPORTED, "TRIMTAB_CUDA_PATH: cuda:%d has no path \"%s\"", device,
                   forced);
  }
  return card.is_hopper ? survey_clusters(card) : TRIMTAB_OK;
}

/* Once it has been set it is read for each call, so that a tool can change it. */
trimtab_status read_request() {
  static const bool was_set = getenv("TRIMTAB_GPU_PLAN") != nullptr;
  const char *text = was_set ? getenv("TRIMTAB_GPU_PLAN") : nullptr;
  return was_set ? tt_gpu_read_request(text ? text : "", &own_card.gpu) : TRIMTAB_OK;
}

} // namespace

trimtab_status find_card(const trimtab_context *context, const char **path) {
  TT_TRY(choose_context(context));
  const uint64_t id = tt_cuda_context_id();
  trimtab_status status = TRIMTAB_OK;
  if (own_card.context_id != id) {
    pthread_mutex_lock(&surveying);
    Card &known = cards[id % TT_CACHED_CONTEXTS];
    if (known.context_id != id) {
      known = {};
      status = survey(context->device.index, known);
      known.context_id = status == TRIMTAB_OK ? id : 0;
    }
    own_card = known;
    pthread_mutex_unlock(&surveying);
  }
  TT_TRY(status);
  TT_TRY(read_request());
  *path = own_card.is_hopper ? "hopper" : "ampere";
  return TRIMTAB_OK;
}

const tt_gpu &gpu_of_call() { return own_card.gpu; }

trimtab_status launch(const trimtab_context *context, Kernel &kernel, const LaunchShape &shape,
                      void **arguments) {
  const Card &card = own_card;
  const InContext current;
  TT_TRY(current.status);
  auto &ready = kernel.ready_in[card.context_id % std::size(kernel.ready_in)];
  if (ready != card.context_id) {
    TT_TRY(raise_limits(kernel.function, card));
    ready = card.context_id;
  }
  cudaLaunchAttribute attributes[2] = {{}, cluster_of(shape.cluster)};
  attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attributes[0].val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config = {};
  config.gridDim = shape.blocks;
  config.blockDim = shape.threads;
  config.dynamicSmemBytes = shape.shared_bytes;
  config.stream = static_cast<cudaStream_t>(context->stream);
  config.attrs = attributes;
  config.numAttrs = !card.is_hopper ? 0 : shape.cluster > 1 ? 2 : 1;
  if (shape.is_cooperative) {
    attributes[0].id = cudaLaunchAttributeCooperative;
    attributes[0].val.cooperative = 1;
    config.numAttrs = 1;
  }
  return check(cudaLaunchKernelExC(&config, kernel.function, arguments));
}

} // namespace tt

using namespace tt;

uint64_t tt_cuda_context_id(void) { return chosen.id + 1; }

trimtab_status tt_cuda_push_context(void) {
  return check_driver(driver().cuCtxPushCurrent(chosen.handle));
}

void tt_cuda_pop_context(void) {
  CUcontext popped = nullptr;
  driver().cuCtxPopCurrent(&popped);
}
