/* A GPU call runs in its caller's context, and leaves the thread as it found it. This is a program
 * of its own, since it resets the device, and needs no test framework. */
#include "trimtab.h"

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition) require(condition, #condition, __LINE__)

static void require(bool holds, const char *condition, int line) {
  if (!holds) {
    printf("line %d: %s (%s)\n", line, condition, trimtab_last_error());
    exit(1); // NOLINT(concurrency-mt-unsafe)
  }
}

/* The driver is not linked, so that this builds and starts where there is none. */
#define DRIVER(name) ((__typeof__(&(name)))driver_function(#name))

typedef void (*any_function)(void);

static any_function driver_function(const char *name) {
  any_function function = NULL;
  *(void **)&function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
  REQUIRE(function != NULL);
  return function;
}

static CUcontext current_context(void) {
  CUcontext context = NULL;
  REQUIRE(DRIVER(cuCtxGetCurrent)(&context) == CUDA_SUCCESS);
  return context;
}

enum { STEPS = 2, BATCH = 8, WIDTH = 256, VALUES = 3 * WIDTH * WIDTH };

/* A GRU layer, which takes a cluster and cuBLAS. Everything but y is one value. */
typedef struct layer {
  trimtab_context context;
  float *inputs, *y;
} layer;

static const float VALUE = 0.0625F;

static layer allocate_layer(int device) {
  static float values[VALUES];
  for (int i = 0; i < VALUES; i++) {
    values[i] = VALUE;
  }
  layer l = {.context = {.size = sizeof l.context, .device = {TRIMTAB_CUDA, device}}};
  l.context.workspace_bytes = 64 << 20;
  REQUIRE(cudaMalloc(&l.context.workspace, l.context.workspace_bytes) == cudaSuccess);
  REQUIRE(cudaMalloc((void **)&l.inputs, sizeof values) == cudaSuccess);
  REQUIRE(cudaMalloc((void **)&l.y, sizeof values) == cudaSuccess);
  REQUIRE(cudaMemcpy(l.inputs, values, sizeof values, cudaMemcpyHostToDevice) == cudaSuccess);
  return l;
}

static void *launch_layer(void *given) {
  const layer *l = given;
  trimtab_tensor x = trimtab_dense(l->inputs, TRIMTAB_FLOAT32, 3, (int64_t[]){STEPS, BATCH, WIDTH});
  trimtab_tensor w = trimtab_dense(l->inputs, TRIMTAB_FLOAT32, 2, (int64_t[]){3L * WIDTH, WIDTH});
  trimtab_tensor y = trimtab_dense(l->y, TRIMTAB_FLOAT32, 3, x.shape);
  x.device = w.device = y.device = l->context.device;
  const trimtab_gru gru = TRIMTAB_GRU_INIT;
  const trimtab_gru_weights weights = {sizeof weights, .input_weight = &w, .recurrent_weight = &w};
  const trimtab_gru_forward_args args = {sizeof args, .x = &x, .weights = &weights, .y = &y};
  REQUIRE(trimtab_gru_forward(&l->context, &gru, &args) == TRIMTAB_OK);
  return current_context();
}

/* Every projected value is 1, and the first state is (1 - sigmoid(1)) * tanh(1). */
static void check_layer(const layer *l) {
  float first = 0;
  REQUIRE(cudaDeviceSynchronize() == cudaSuccess);
  REQUIRE(cudaMemcpy(&first, l->y, sizeof first, cudaMemcpyDeviceToHost) == cudaSuccess);
  REQUIRE(fabs(first - tanh(1) / (1 + exp(1))) < 1e-6);
}

static void run_in_current_context(void) {
  layer l = allocate_layer(0);
  CUcontext before = current_context();
  REQUIRE(launch_layer(&l) == before);
  check_layer(&l);
}

static bool has_primary_context(int device) {
  unsigned flags = 0;
  int is_active = 0;
  REQUIRE(DRIVER(cuDevicePrimaryCtxGetState)(device, &flags, &is_active) == CUDA_SUCCESS);
  return is_active;
}

/* With a stream of the current context, from a thread that has none. */
static void run_from_a_new_thread(int device) {
  layer l = allocate_layer(device);
  REQUIRE(cudaStreamCreate((cudaStream_t *)&l.context.stream) == cudaSuccess);
  pthread_t thread;
  void *left_current = &l;
  REQUIRE(!pthread_create(&thread, NULL, launch_layer, &l) && !pthread_join(thread, &left_current));
  REQUIRE(left_current == NULL);
  check_layer(&l);
}

static void in_a_context_of_the_callers(void) {
  typedef CUresult (*create)(CUcontext *, unsigned, CUdevice);
  CUcontext own = NULL;
  REQUIRE(((create)driver_function("cuCtxCreate_v2"))(&own, 0, 0) == CUDA_SUCCESS);
  run_in_current_context();
  run_from_a_new_thread(0);
  REQUIRE(current_context() == own && !has_primary_context(0));
  REQUIRE(DRIVER(cuCtxDestroy_v2)(own) == CUDA_SUCCESS);
}

int main(void) {
  int devices = 0;
  if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) {
    return 77;
  }
  if (devices > 1) {
    REQUIRE(cudaSetDevice(1) == cudaSuccess);
    run_from_a_new_thread(1);
    REQUIRE(!has_primary_context(0));
  }
  in_a_context_of_the_callers();
  for (int resets = 0; resets < 3; resets++) {
    REQUIRE(cudaSetDevice(0) == cudaSuccess);
    run_in_current_context();
    run_from_a_new_thread(0);
    REQUIRE(cudaDeviceReset() == cudaSuccess);
  }
  puts("contexts: passed");
  return 0;
}
