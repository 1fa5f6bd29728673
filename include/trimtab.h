/* trimtab: the training kernels between a network's matrix products, to second order.
 *
 * What holds for every call:
 * - It never allocates, prints, aborts or waits for a device, so a CUDA graph can capture it.
 * - It checks all its arguments first. On a bad one it writes nothing and returns a status, and
 *   trimtab_last_error() names the argument.
 * - Its results repeat bit for bit on one code path, for any number of threads.
 * - A NULL tensor is absent, or not wanted. Outputs are overwritten, never added to.
 * - Any number of threads may call at once, each with its own workspace.
 * - Its _workspace function gives the bytes that the same call needs, often 0. Any `data` may be
 *   NULL there: the answer then holds wherever that tensor is put.
 *
 * Each struct starts with its own size, so that a later library can append fields and still serve
 * this header. Start from the struct's _INIT value, which sets the size and the defaults. */
#ifndef TRIMTAB_H
#define TRIMTAB_H

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TRIMTAB_VERSION "0.1.0"
#define TRIMTAB_VERSION_NUMBER 100 /* 10000 * major + 100 * minor + patch */
#define TRIMTAB_MAX_RANK 8

#define TRIMTAB_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors ---- */

typedef enum trimtab_status {
  TRIMTAB_OK = 0,
  TRIMTAB_INVALID_ARGUMENT = 1,    /* the call makes no sense */
  TRIMTAB_UNSUPPORTED = 2,         /* it makes sense, but not for this build or machine */
  TRIMTAB_WORKSPACE_TOO_SMALL = 3, /* see trimtab_context.workspace */
  TRIMTAB_DEVICE_ERROR = 4         /* CUDA failed; outputs may be partly written */
} trimtab_status;

/* The message of this thread's last failed call, valid until its next one. Never NULL. */
TRIMTAB_API const char *trimtab_last_error(void);

/* The version of the library that is running, in the form of TRIMTAB_VERSION. */
TRIMTAB_API const char *trimtab_version(void);

/* ---- Devices ---- */

typedef enum trimtab_device_type { TRIMTAB_CPU = 0, TRIMTAB_CUDA = 1 } trimtab_device_type;

typedef struct trimtab_device {
  trimtab_device_type type;
  int32_t index; /* the CUDA device number; ignored for the CPU */
} trimtab_device;

/* Names the kernels that calls on `device` run, or fails and says why the device cannot be used.
 * CPU: "avx512", "avx2", "neon" or "portable". CUDA: "hopper" (with clusters) or "ampere".
 * The environment variables TRIMTAB_CPU_PATH and TRIMTAB_CUDA_PATH, read once, force one. */
TRIMTAB_API trimtab_status trimtab_code_path(trimtab_device device, const char **name);

/* Does the items from `begin` up to, and not including, `end`. */
typedef void (*trimtab_task)(int64_t begin, int64_t end, void *task_state);

/* Calls `task` on ranges that cover 0 to `count` once, in any order and on any threads, and
 * returns when all have finished. */
typedef void (*trimtab_parallel_for)(void *pool, int64_t count, trimtab_task task,
                                     void *task_state);

/* Where a call runs. A NULL context stands for TRIMTAB_CONTEXT_INIT. */
typedef struct trimtab_context {
  size_t size;
  trimtab_device device; /* every tensor must be here; it need not be the current CUDA device */
  void *stream;          /* CUDA: a cudaStream_t */
  /* Scratch memory on the device, at any alignment, of at least the size that the call's
   * _workspace function gives. Its contents matter neither before nor after the call. */
  void *workspace;
  size_t workspace_bytes;
  trimtab_parallel_for parallel_for; /* CPU: the caller's threads, or NULL for OpenMP's */
  void *pool;                        /* passed to parallel_for */
  int64_t threads;                   /* CPU: the most OpenMP threads to use; 0 is its default */
} trimtab_context;

#define TRIMTAB_CONTEXT_INIT                                                                       \
  { sizeof(trimtab_context), {TRIMTAB_CPU, 0}, NULL, NULL, 0, NULL, NULL, 0 }

/* ---- Tensors ---- */

typedef enum trimtab_dtype {
  TRIMTAB_FLOAT32 = 0,
  TRIMTAB_FLOAT64 = 1,
  TRIMTAB_FLOAT16 = 2, /* the two 16-bit types compute in float32 */
  TRIMTAB_BFLOAT16 = 3,
  TRIMTAB_INT32 = 4, /* integer arithmetic wraps */
  TRIMTAB_INT64 = 5,
  TRIMTAB_BOOL = 6, /* one byte, 0 or 1: what comparisons give */
  TRIMTAB_INT8 = 7  /* for int8 group norm */
} trimtab_dtype;

/* A view of the caller's memory, of at most 2^48 elements. Its layout is whatever the strides say.
 *
 * An output may not overlap itself or another argument, with one exception: an output of the call's
 * full shape may be the very same view as an input of that shape. */
typedef struct trimtab_tensor {
  size_t size;
  void *data; /* element (0, 0, ...), aligned to the element's size */
  trimtab_device device;
  trimtab_dtype dtype;
  int32_t rank;
  int64_t shape[TRIMTAB_MAX_RANK];
  int64_t strides[TRIMTAB_MAX_RANK]; /* in elements; may be negative, and 0 in an input */
} trimtab_tensor;

#define TRIMTAB_TENSOR_INIT                                                                        \
  {                                                                                                \
    sizeof(trimtab_tensor), NULL, {TRIMTAB_CPU, 0}, TRIMTAB_FLOAT32, 0, {0}, { 0 }                 \
  }

/* A row-major tensor on the CPU. Set its `device` afterwards for a GPU. */
static inline trimtab_tensor trimtab_dense(void *data, trimtab_dtype dtype, int32_t rank,
                                           const int64_t *shape) {
  trimtab_tensor tensor = TRIMTAB_TENSOR_INIT;
  uint64_t stride = 1;
  tensor.data = data;
  tensor.dtype = dtype;
  tensor.rank = rank;
  for (int32_t axis = rank <= TRIMTAB_MAX_RANK ? rank : 0; axis > 0; axis--) {
    tensor.shape[axis - 1] = shape[axis - 1];
    tensor.strides[axis - 1] = (int64_t)stride;
    stride *= (uint64_t)shape[axis - 1];
  }
  return tensor;
}

/* ---- Norms ----
 *
 *   sum = gate * (x + input_bias) + residual
 *   y = activation((weight * (sum - mean) * rstd + bias) * (1 + scale) + shift + skip)
 *   rstd = 1 / sqrt(variance + epsilon)
 *
 *   kind       x                  statistics         parameters
 *   layer      rank 1 to 8        shape[:axis]       shape[axis:]
 *   RMS        rank 1 to 8        shape[:axis]       shape[axis:]    the mean is taken to be 0
 *   group      [N, C, ...]        [N, groups]        [C]
 *   instance   [N, C, ...]        [N, C]             [C]
 *   batch      [N, C, ...]        [C]                [C]
 *
 * The channel axis is always axis 1; a channels-last tensor is one whose stride there is 1.
 * Statistics and parameters may also be flat, or have further axes of size 1. gate, input_bias,
 * residual, scale and shift are broadcast against x by NumPy's rule, and their gradients are summed
 * to their own shapes.
 *
 * Tensors of x's shape, the residual and its gradient have x's dtype, except that 16-bit ones may
 * stand beside float32 ones. `mean` and `rstd` are float32, or float64 when x is. Every other
 * tensor may have any float type of its own. */

typedef enum trimtab_norm_kind {
  TRIMTAB_LAYER_NORM = 0,
  TRIMTAB_RMS_NORM = 1,
  TRIMTAB_GROUP_NORM = 2,
  TRIMTAB_INSTANCE_NORM = 3,
  TRIMTAB_BATCH_NORM = 4
} trimtab_norm_kind;

typedef enum trimtab_activation {
  TRIMTAB_IDENTITY = 0,
  TRIMTAB_RELU = 1,
  TRIMTAB_LEAKY_RELU = 2,
  TRIMTAB_SILU = 3,
  TRIMTAB_SIGMOID = 4, /* these two only in a recurrent layer or a pointwise block */
  TRIMTAB_TANH = 5,
  TRIMTAB_GELU_TANH = 6, /* GELU's tanh form */
  TRIMTAB_GELU = 7,
  TRIMTAB_RELU6 = 8,
  TRIMTAB_HARDSWISH = 9,
  TRIMTAB_PRELU = 10,      /* a leaky ReLU whose slopes are the tensor `slope` */
  TRIMTAB_ACTIVATION_COUNT /* not an activation; later releases may raise it */
} trimtab_activation;

/* Give all three passes the same description. */
typedef struct trimtab_norm {
  size_t size;
  trimtab_norm_kind kind;
  int32_t axis;   /* layer and RMS: the first normalised axis; negative counts from the end */
  int64_t groups; /* group: must divide C */
  trimtab_activation activation;
  /* Batch and instance: normalise by the running statistics, as constants, and leave them as they
   * are. This is inference mode, and it has gradients of both orders too. */
  bool use_running_statistics;
  /* Update running_variance with the biased variance (ONNX, Paddle), not the unbiased (PyTorch). */
  bool biased_running_variance;
  double epsilon;
  double momentum;       /* running = (1 - momentum) * running + momentum * this batch's */
  double negative_slope; /* leaky ReLU */
  /* Layer and RMS: if not 0, `axis` is the only normalised one, such as C in [N, C, H, W].
   * Parameters are then shape[axis], and statistics have all the other axes. */
  int64_t only_axis;
} trimtab_norm;

#define TRIMTAB_NORM_INIT                                                                          \
  {                                                                                                \
    sizeof(trimtab_norm), TRIMTAB_LAYER_NORM, -1, 1, TRIMTAB_IDENTITY, false, false, 1e-5, 0.1,    \
        0.01, 0                                                                                    \
  }

/* Only x is required. With no elements in x, the statistics are NaN and the running ones stay. */
typedef struct trimtab_norm_forward_args {
  size_t size;
  const trimtab_tensor *x;
  const trimtab_tensor *residual; /* broadcast against x by NumPy's rule */
  const trimtab_tensor *weight;
  const trimtab_tensor *bias;
  /* Batch and instance, [C]: updated in place, or, with use_running_statistics, required and only
   * read. Instance norm updates them with the average of its samples' statistics. */
  const trimtab_tensor *running_mean;
  const trimtab_tensor *running_variance;
  /* Outputs. The gradient passes need mean and rstd, and sum where it is not x. */
  const trimtab_tensor *y;
  /* Rounded to its dtype before anything uses it. If absent, to the wider of x's and the
   * residual's. */
  const trimtab_tensor *sum;
  const trimtab_tensor *mean;
  const trimtab_tensor *rstd;
  const trimtab_tensor *variance;  /* biased; for RMS norm, the mean square */
  const trimtab_tensor *deviation; /* sqrt(variance + epsilon) */
  /* For a batch that several processes share; see below. */
  const trimtab_tensor *local_sums, *global_sums;
  /* The block around the norm. Of these only skip may be the same view as an output, which is y. */
  const trimtab_tensor *gate, *input_bias, *scale, *shift;
  const trimtab_tensor *skip;  /* of x's shape */
  const trimtab_tensor *slope; /* PReLU requires it: shaped as the weight, or a single value */
} trimtab_norm_forward_args;

#define TRIMTAB_NORM_FORWARD_ARGS_INIT                                                             \
  {                                                                                                \
    sizeof(trimtab_norm_forward_args), NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, \
        NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL                                 \
  }

/* x, dy, rstd and (except for RMS norm) mean are required. */
typedef struct trimtab_norm_backward_args {
  size_t size;
  const trimtab_tensor *x; /* the forward pass's sum, if that was not x */
  const trimtab_tensor *weight;
  const trimtab_tensor *bias; /* matters only with an activation or a scale */
  const trimtab_tensor *mean;
  const trimtab_tensor *rstd;
  const trimtab_tensor *dy;
  const trimtab_tensor *dsum; /* the gradient that arrives for the output `sum`; adds to dx */
  /* Outputs. */
  const trimtab_tensor *dx;
  const trimtab_tensor *dweight;
  const trimtab_tensor *dbias;
  /* dx summed to this tensor's shape. For a residual of x's shape, just use dx. */
  const trimtab_tensor *dresidual;
  const trimtab_tensor *local_sums, *global_sums;
  /* The block, as in the forward pass. Give each that it had, but shift and skip matter only with
   * an activation. None of the rest may overlap another argument. */
  const trimtab_tensor *gate, *input_bias, *scale, *shift, *skip, *slope;
  const trimtab_tensor *branch; /* the forward pass's x, which dgate requires */
  /* The forward pass's y may take the place of shift and skip, for ReLU, ReLU6 and a leaky ReLU
   * whose slope is not negative. */
  const trimtab_tensor *y;
  const trimtab_tensor *extra_dy; /* from a second reader of y; adds to dy */
  /* Outputs. dx is the gradient at the sum. dbranch is that of the forward pass's x: dx * gate. */
  const trimtab_tensor *dgate, *dinput_bias, *dscale, *dshift, *dskip, *dslope, *dbranch;
} trimtab_norm_backward_args;

#define TRIMTAB_NORM_BACKWARD_ARGS_INIT                                                            \
  {                                                                                                \
    sizeof(trimtab_norm_backward_args), NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL,      \
        NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL,  \
        NULL, NULL, NULL, NULL, NULL                                                               \
  }

/* The backward pass of the backward pass. It requires what that one does. */
typedef struct trimtab_norm_double_backward_args {
  size_t size;
  const trimtab_tensor *x;
  const trimtab_tensor *weight;
  const trimtab_tensor *bias;
  const trimtab_tensor *mean;
  const trimtab_tensor *rstd;
  const trimtab_tensor *dy;
  /* The gradients that arrive for the backward pass's outputs; an absent one is 0. One for
   * dresidual belongs in ddx, broadcast. The gradient for dsum is ddx itself. */
  const trimtab_tensor *ddx;
  const trimtab_tensor *ddweight;
  const trimtab_tensor *ddbias;
  /* Outputs: the gradients for x, weight, bias and dy. ddy is also the forward-mode derivative of y
   * along (ddx, ddweight, ddbias). */
  const trimtab_tensor *dx;
  const trimtab_tensor *dweight;
  const trimtab_tensor *dbias;
  const trimtab_tensor *ddy;
  const trimtab_tensor *local_sums, *global_sums;
  /* The block, as in the backward pass. dy includes any extra_dy. */
  const trimtab_tensor *gate, *input_bias, *scale, *shift, *skip, *slope, *branch, *y;
  const trimtab_tensor *first_dx; /* that pass's dx, which the last three outputs require */
  const trimtab_tensor *ddgate, *ddinput_bias, *ddscale, *ddshift, *ddskip, *ddslope, *ddbranch;
  /* Outputs. ddsum is the gradient for dsum: ddx, and what the gate and the branch add to it. */
  const trimtab_tensor *dscale, *dshift, *dskip, *dslope, *ddsum;
  /* These leave out what reaches them through the sum. Pass dx back as dsum to get that. */
  const trimtab_tensor *dgate, *dinput_bias, *dbranch;
} trimtab_norm_double_backward_args;

#define TRIMTAB_NORM_DOUBLE_BACKWARD_ARGS_INIT                                                     \
  {                                                                                                \
    sizeof(trimtab_norm_double_backward_args), NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL,     \
        NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL,  \
        NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL,  \
        NULL                                                                                       \
  }

/* In layer and RMS norm over the last axes, the bits of a row's y and dx do not depend on the other
 * rows, unless a gate, input_bias, scale or shift varies among them. */
TRIMTAB_API trimtab_status trimtab_norm_forward(const trimtab_context *context,
                                                const trimtab_norm *norm,
                                                const trimtab_norm_forward_args *args);
TRIMTAB_API trimtab_status trimtab_norm_backward(const trimtab_context *context,
                                                 const trimtab_norm *norm,
                                                 const trimtab_norm_backward_args *args);
TRIMTAB_API trimtab_status
trimtab_norm_double_backward(const trimtab_context *context, const trimtab_norm *norm,
                             const trimtab_norm_double_backward_args *args);

TRIMTAB_API trimtab_status trimtab_norm_forward_workspace(const trimtab_context *context,
                                                          const trimtab_norm *norm,
                                                          const trimtab_norm_forward_args *args,
                                                          size_t *bytes);
TRIMTAB_API trimtab_status trimtab_norm_backward_workspace(const trimtab_context *context,
                                                           const trimtab_norm *norm,
                                                           const trimtab_norm_backward_args *args,
                                                           size_t *bytes);
TRIMTAB_API trimtab_status trimtab_norm_double_backward_workspace(
    const trimtab_context *context, const trimtab_norm *norm,
    const trimtab_norm_double_backward_args *args, size_t *bytes);

/* ---- Batch norm across processes ----
 *
 * Each of a batch norm's passes can be made as two calls, with one collective between them:
 *
 *   1. Call the pass with `local_sums`, [C, width]. It writes those, and no other output.
 *   2. Gather every process's sums, in the same order on each, as [processes, C, width].
 *   3. Call the pass with those as `global_sums`. It merges them, and writes the other outputs.
 *
 * `global_sums` may also be [C, width], as trimtab_norm_merge gives them. Sums are float32, or
 * float64 when x is. They include the count of elements, so a process may hold any share of the
 * batch, or none. Their contents are the library's own, and may change with its version.
 *
 * Statistics are those of the whole batch. dweight, dbias and dresidual are summed over this
 * process's elements alone. A batch of one value leaves an unbiased running variance as it is. */

typedef enum trimtab_pass {
  TRIMTAB_FORWARD = 0,
  TRIMTAB_BACKWARD = 1,
  TRIMTAB_DOUBLE_BACKWARD = 2
} trimtab_pass;

TRIMTAB_API trimtab_status trimtab_norm_sums_width(const trimtab_norm *norm, trimtab_pass pass,
                                                   int64_t *width);

typedef struct trimtab_norm_merge_args {
  size_t size;
  trimtab_pass pass;
  const trimtab_tensor *parts;  /* [count, C, width]: local sums, or merged ones */
  const trimtab_tensor *merged; /* [C, width] */
} trimtab_norm_merge_args;

#define TRIMTAB_NORM_MERGE_ARGS_INIT                                                               \
  { sizeof(trimtab_norm_merge_args), TRIMTAB_FORWARD, NULL, NULL }

/* The merge alone, for a collective that reduces in stages. */
TRIMTAB_API trimtab_status trimtab_norm_merge(const trimtab_context *context,
                                              const trimtab_norm *norm,
                                              const trimtab_norm_merge_args *args);
TRIMTAB_API trimtab_status trimtab_norm_merge_workspace(const trimtab_context *context,
                                                        const trimtab_norm *norm,
                                                        const trimtab_norm_merge_args *args,
                                                        size_t *bytes);

/* ---- int8 group norm ----
 *
 * A blocked tensor holds [N, C, ...] in the layout NCDHW32 (TensorRT's CHW32). It is int8 and
 * row-major, of shape [N, ceil(C / 32), ..., 32], with channel c at [n, c / 32, ..., c % 32]. Each
 * q stands for scale * q. Padding channels are never read, and are written as 0. A value is stored
 * as value / scale, rounded half to even and clamped to -128 to 127; NaN is stored as 0. Scales are
 * positive and finite. */

typedef struct trimtab_int8_norm_forward_args {
  size_t size;
  const trimtab_tensor *x; /* blocked */
  const trimtab_tensor *weight;
  const trimtab_tensor *bias; /* both [C], of any float type, and optional */
  const trimtab_tensor *y;    /* blocked */
  int64_t channels;
  double input_scale, output_scale;
} trimtab_int8_norm_forward_args;

#define TRIMTAB_INT8_NORM_FORWARD_ARGS_INIT                                                        \
  { sizeof(trimtab_int8_norm_forward_args), NULL, NULL, NULL, NULL, 0, 1, 1 }

/* The forward pass of a `norm` whose kind is group. */
TRIMTAB_API trimtab_status trimtab_int8_norm_forward(const trimtab_context *context,
                                                     const trimtab_norm *norm,
                                                     const trimtab_int8_norm_forward_args *args);
TRIMTAB_API trimtab_status
trimtab_int8_norm_forward_workspace(const trimtab_context *context, const trimtab_norm *norm,
                                    const trimtab_int8_norm_forward_args *args, size_t *bytes);

typedef struct trimtab_quantize_args {
  size_t size;
  const trimtab_tensor *values; /* [N, C, ...], of any float type and with any strides */
  const trimtab_tensor *blocked;
  double scale;
} trimtab_quantize_args;

#define TRIMTAB_QUANTIZE_ARGS_INIT                                                                 \
  { sizeof(trimtab_quantize_args), NULL, NULL, 1 }

/* From `values` to `blocked`, and back. They need no workspace. */
TRIMTAB_API trimtab_status trimtab_quantize(const trimtab_context *context,
                                            const trimtab_quantize_args *args);
TRIMTAB_API trimtab_status trimtab_dequantize(const trimtab_context *context,
                                              const trimtab_quantize_args *args);

/* ---- Broadcast arithmetic ----
 *
 *   z = x (kind) y
 *
 * x and y broadcast against each other, and z has the resulting shape. All three have one dtype, a
 * float type, int32 or int64, except that a comparison's z is bool.
 *
 * One operand may instead be a number: a tensor of rank 0 in the CPU's memory, whatever the call's
 * device. It is read before the call returns, and has no gradient. Beside floats it may have any
 * float or integer type, and beside integers either integer type. It is rounded to the compute
 * type, and in maximum, minimum and comparisons to the other operand's. If both could be the
 * number, it is the one whose dtype z lacks, and in a comparison y.
 *
 * If either operand is NaN, maximum and minimum give NaN, and their gradient to both. An integer
 * divisor of 0 gives 0, and the lowest integer over -1 wraps. */

typedef enum trimtab_binary_kind {
  TRIMTAB_ADD = 0,
  TRIMTAB_SUB = 1,
  TRIMTAB_MUL = 2,
  TRIMTAB_DIV = 3, /* integers truncate */
  TRIMTAB_MAXIMUM = 4,
  TRIMTAB_MINIMUM = 5,
  TRIMTAB_DIV_TRUNCATE = 6, /* the quotient rounded toward zero; its gradients are 0 */
  TRIMTAB_DIV_FLOOR = 7,    /* the quotient rounded down; its gradients are 0 */
  TRIMTAB_LESS = 8,
  TRIMTAB_EQUAL = 9
} trimtab_binary_kind;

typedef struct trimtab_binary {
  size_t size;
  trimtab_binary_kind kind;
  /* By NumPy's rule the last axes of x and y line up. With use_axis, Paddle's rule holds: y loses
   * its trailing axes of size 1, and the rest line up with x's from `axis` on. There -1 stands for
   * the rank of x less that of y, taken before the loss. If y does not fit and x has the lower
   * rank, the two change roles. A gradient pass with none of x, dx and ddx puts y inside z where
   * the shapes allow it. */
  bool use_axis;
  int64_t axis;
} trimtab_binary;

#define TRIMTAB_BINARY_INIT                                                                        \
  { sizeof(trimtab_binary), TRIMTAB_ADD, false, -1 }

/* All are required. */
typedef struct trimtab_binary_forward_args {
  size_t size;
  const trimtab_tensor *x;
  const trimtab_tensor *y;
  const trimtab_tensor *z;
} trimtab_binary_forward_args;

#define TRIMTAB_BINARY_FORWARD_ARGS_INIT                                                           \
  { sizeof(trimtab_binary_forward_args), NULL, NULL, NULL }

/* For float types. dz is required, and so is each operand that a wanted gradient depends on:
 *
 *   kind               dx needs    dy needs
 *   mul                y           x
 *   div                y           x and y
 *   maximum, minimum   x and y     x and y     on a tie, each gets half */
typedef struct trimtab_binary_backward_args {
  size_t size;
  const trimtab_tensor *x;
  const trimtab_tensor *y;
  const trimtab_tensor *dz;
  /* Outputs, each summed to its operand's shape. */
  const trimtab_tensor *dx;
  const trimtab_tensor *dy;
} trimtab_binary_backward_args;

#define TRIMTAB_BINARY_BACKWARD_ARGS_INIT                                                          \
  { sizeof(trimtab_binary_backward_args), NULL, NULL, NULL, NULL, NULL }

/* The backward pass of the backward pass. ddx requires what dx did there, and ddy what dy did. */
typedef struct trimtab_binary_double_backward_args {
  size_t size;
  const trimtab_tensor *x;
  const trimtab_tensor *y;
  const trimtab_tensor *dz;
  /* The gradients that arrive for the backward pass's outputs; an absent one is 0. */
  const trimtab_tensor *ddx;
  const trimtab_tensor *ddy;
  /* Outputs: the gradients for x, y and dz. ddz is also the derivative of z along (ddx, ddy). */
  const trimtab_tensor *dx;
  const trimtab_tensor *dy;
  const trimtab_tensor *ddz;
} trimtab_binary_double_backward_args;

#define TRIMTAB_BINARY_DOUBLE_BACKWARD_ARGS_INIT                                                   \
  { sizeof(trimtab_binary_double_backward_args), NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL }

/* Sets the rank and the shape of `z` from those of x and y, and nothing else. */
TRIMTAB_API trimtab_status trimtab_binary_shape(const trimtab_binary *binary,
                                                const trimtab_tensor *x, const trimtab_tensor *y,
                                                trimtab_tensor *z);

TRIMTAB_API trimtab_status trimtab_binary_forward(const trimtab_context *context,
                                                  const trimtab_binary *binary,
                                                  const trimtab_binary_forward_args *args);
TRIMTAB_API trimtab_status trimtab_binary_backward(const trimtab_context *context,
                                                   const trimtab_binary *binary,
                                                   const trimtab_binary_backward_args *args);
TRIMTAB_API trimtab_status
trimtab_binary_double_backward(const trimtab_context *context, const trimtab_binary *binary,
                               const trimtab_binary_double_backward_args *args);

TRIMTAB_API trimtab_status trimtab_binary_forward_workspace(const trimtab_context *context,
                                                            const trimtab_binary *binary,
                                                            const trimtab_binary_forward_args *args,
                                                            size_t *bytes);
TRIMTAB_API trimtab_status
trimtab_binary_backward_workspace(const trimtab_context *context, const trimtab_binary *binary,
                                  const trimtab_binary_backward_args *args, size_t *bytes);
TRIMTAB_API trimtab_status trimtab_binary_double_backward_workspace(
    const trimtab_context *context, const trimtab_binary *binary,
    const trimtab_binary_double_backward_args *args, size_t *bytes);

/* ---- Pointwise blocks ----
 *
 *   y = activation(x + bias) * gate + skip
 *
 * bias, gate, skip and PReLU's slope are broadcast against x by NumPy's rule, and their gradients
 * are summed to their own shapes. Each tensor may have any float type. y is rounded once. */

typedef struct trimtab_pointwise {
  size_t size;
  trimtab_activation activation;
  double negative_slope; /* leaky ReLU */
} trimtab_pointwise;

#define TRIMTAB_POINTWISE_INIT                                                                     \
  { sizeof(trimtab_pointwise), TRIMTAB_IDENTITY, 0.01 }

/* x and y are required, and for PReLU the slope. */
typedef struct trimtab_pointwise_forward_args {
  size_t size;
  const trimtab_tensor *x, *bias, *gate, *skip, *slope;
  const trimtab_tensor *y;
} trimtab_pointwise_forward_args;

#define TRIMTAB_POINTWISE_FORWARD_ARGS_INIT                                                        \
  { sizeof(trimtab_pointwise_forward_args), NULL, NULL, NULL, NULL, NULL, NULL }

/* dy is required. So is x, for an activation or for dgate. */
typedef struct trimtab_pointwise_backward_args {
  size_t size;
  const trimtab_tensor *x, *bias, *gate, *slope, *dy;
  /* Outputs. For a bias of x's shape just use dx, and for such a skip, dy. */
  const trimtab_tensor *dx, *dbias, *dgate, *dskip, *dslope;
} trimtab_pointwise_backward_args;

#define TRIMTAB_POINTWISE_BACKWARD_ARGS_INIT                                                       \
  {                                                                                                \
    sizeof(trimtab_pointwise_backward_args), NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, \
        NULL                                                                                       \
  }

/* dy is required. So is x, for an activation or for ddgate. */
typedef struct trimtab_pointwise_double_backward_args {
  size_t size;
  const trimtab_tensor *x, *bias, *gate, *slope, *dy;
  /* The gradients that arrive for the backward pass's outputs; an absent one is 0. */
  const trimtab_tensor *ddx, *ddbias, *ddgate, *ddskip, *ddslope;
  /* Outputs. ddy is also the forward-mode derivative of y along those. */
  const trimtab_tensor *dx, *dbias, *dgate, *dslope, *ddy;
} trimtab_pointwise_double_backward_args;

#define TRIMTAB_POINTWISE_DOUBLE_BACKWARD_ARGS_INIT                                                \
  {                                                                                                \
    sizeof(trimtab_pointwise_double_backward_args), NULL, NULL, NULL, NULL, NULL, NULL, NULL,      \
        NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL                                             \
  }

TRIMTAB_API trimtab_status trimtab_pointwise_forward(const trimtab_context *context,
                                                     const trimtab_pointwise *pointwise,
                                                     const trimtab_pointwise_forward_args *args);
TRIMTAB_API trimtab_status trimtab_pointwise_backward(const trimtab_context *context,
                                                      const trimtab_pointwise *pointwise,
                                                      const trimtab_pointwise_backward_args *args);
TRIMTAB_API trimtab_status trimtab_pointwise_double_backward(
    const trimtab_context *context, const trimtab_pointwise *pointwise,
    const trimtab_pointwise_double_backward_args *args);

TRIMTAB_API trimtab_status trimtab_pointwise_forward_workspace(
    const trimtab_context *context, const trimtab_pointwise *pointwise,
    const trimtab_pointwise_forward_args *args, size_t *bytes);
TRIMTAB_API trimtab_status trimtab_pointwise_backward_workspace(
    const trimtab_context *context, const trimtab_pointwise *pointwise,
    const trimtab_pointwise_backward_args *args, size_t *bytes);
TRIMTAB_API trimtab_status trimtab_pointwise_double_backward_workspace(
    const trimtab_context *context, const trimtab_pointwise *pointwise,
    const trimtab_pointwise_double_backward_args *args, size_t *bytes);

/* ---- Reductions ----
 *
 *   y = alpha * reduce(x)
 *
 * y has x's shape, with the reduced axes left out or of size 1. So have the variance and the
 * gradients of both. Each of them may have any float type of its own. Tensors of x's shape have x's
 * dtype. Sum, min, max and L1 also take int32 and int64, with a whole alpha and a y of either type;
 * they compute in 64 bits, and have no gradients.
 *
 * NaN wins min and max, and makes their gradient NaN (0 with ties_get_all). Moments of an infinity
 * are not finite. Over no elements sum, L1 and L2 are 0, the mean and the variance are NaN,
 * and min and max are the highest and the lowest value of x's type. The max of no sizes is 0. */

typedef enum trimtab_reduction_kind {
  TRIMTAB_SUM = 0,
  TRIMTAB_MEAN = 1,
  TRIMTAB_MIN = 2,
  TRIMTAB_MAX = 3,
  TRIMTAB_L1 = 4,
  TRIMTAB_L2 = 5,      /* overflows and underflows only where its result does */
  TRIMTAB_MOMENTS = 6, /* y is the mean; alpha scales it and the variance */
  TRIMTAB_MIN_ABS = 7, /* min and max of |x| */
  TRIMTAB_MAX_ABS = 8
} trimtab_reduction_kind;

#define TRIMTAB_ALL_AXES (-1)

typedef struct trimtab_reduction {
  size_t size;
  trimtab_reduction_kind kind;
  int32_t axis_count;             /* from 0, or TRIMTAB_ALL_AXES */
  int32_t axes[TRIMTAB_MAX_RANK]; /* in any order, each once; negative counts from the end */
  /* Min and max give all of dy to each tie (Caffe2), and do not split it evenly (PyTorch). */
  bool ties_get_all;
  double alpha;
  double correction; /* the variance divides by count - correction, or by 0 if that is less */
} trimtab_reduction;

#define TRIMTAB_REDUCTION_INIT                                                                     \
  { sizeof(trimtab_reduction), TRIMTAB_SUM, TRIMTAB_ALL_AXES, {0}, false, 1, 1 }

/* Only x is required. */
typedef struct trimtab_reduction_forward_args {
  size_t size;
  const trimtab_tensor *x;
  /* Outputs. */
  const trimtab_tensor *y;
  const trimtab_tensor *variance; /* only for moments, here and below */
} trimtab_reduction_forward_args;

#define TRIMTAB_REDUCTION_FORWARD_ARGS_INIT                                                        \
  { sizeof(trimtab_reduction_forward_args), NULL, NULL, NULL }

/* dx is required, and except for sum and mean so is x. What a gradient needs of the forward pass's
 * result is found again from x, in full precision. */
typedef struct trimtab_reduction_backward_args {
  size_t size;
  const trimtab_tensor *x;
  const trimtab_tensor *dy; /* an absent gradient is 0 */
  const trimtab_tensor *dvariance;
  /* Output. */
  const trimtab_tensor *dx;
} trimtab_reduction_backward_args;

#define TRIMTAB_REDUCTION_BACKWARD_ARGS_INIT                                                       \
  { sizeof(trimtab_reduction_backward_args), NULL, NULL, NULL, NULL }

/* The backward pass of the backward pass. ddx is required, and except for sum and mean so is x. */
typedef struct trimtab_reduction_double_backward_args {
  size_t size;
  const trimtab_tensor *x;
  const trimtab_tensor *dy;
  const trimtab_tensor *dvariance;
  const trimtab_tensor *ddx; /* the gradient that arrives for the backward pass's dx */
  /* Outputs: the gradients for x, dy and dvariance. The last two are also the derivatives of y and
   * of the variance along ddx. */
  const trimtab_tensor *dx;
  const trimtab_tensor *ddy;
  const trimtab_tensor *ddvariance;
} trimtab_reduction_double_backward_args;

#define TRIMTAB_REDUCTION_DOUBLE_BACKWARD_ARGS_INIT                                                \
  { sizeof(trimtab_reduction_double_backward_args), NULL, NULL, NULL, NULL, NULL, NULL, NULL }

TRIMTAB_API trimtab_status trimtab_reduction_forward(const trimtab_context *context,
                                                     const trimtab_reduction *reduction,
                                                     const trimtab_reduction_forward_args *args);
TRIMTAB_API trimtab_status trimtab_reduction_backward(const trimtab_context *context,
                                                      const trimtab_reduction *reduction,
                                                      const trimtab_reduction_backward_args *args);
TRIMTAB_API trimtab_status trimtab_reduction_double_backward(
    const trimtab_context *context, const trimtab_reduction *reduction,
    const trimtab_reduction_double_backward_args *args);

TRIMTAB_API trimtab_status trimtab_reduction_forward_workspace(
    const trimtab_context *context, const trimtab_reduction *reduction,
    const trimtab_reduction_forward_args *args, size_t *bytes);
TRIMTAB_API trimtab_status trimtab_reduction_backward_workspace(
    const trimtab_context *context, const trimtab_reduction *reduction,
    const trimtab_reduction_backward_args *args, size_t *bytes);
TRIMTAB_API trimtab_status trimtab_reduction_double_backward_workspace(
    const trimtab_context *context, const trimtab_reduction *reduction,
    const trimtab_reduction_double_backward_args *args, size_t *bytes);

/* ---- Recurrent layers: the GRU, the LSTM and the plain RNN ----
 *
 * Each cell has G gates for each of its H units: 3 in a GRU, 4 in an LSTM and 1 in an RNN. The
 * three differ in their descriptions, and share all other structs, which have a name for each.
 *
 * A call with an input weight is a layer: x holds I features, which it projects to GH values. A
 * call without one is a scan: x holds those, in the layout's order of gates. Either way the input
 * bias is added to them. Only a layer uses OpenBLAS or cuBLAS, if the library was built with them,
 * and the promises on allocation and on the number of threads stop at those calls.
 *
 * x, y, the gates and their gradients have a row for each step of each sequence, and so the shape
 * [T, B, n], or [B, T, n] with batch_major, or [rows, n] with offsets. There are fewer than 2^31
 * rows. The state h is [B, P], where P is H unless an LSTM has a projection weight. Only an LSTM
 * has the state c, which is [B, H]. All of these have x's dtype. States are rounded to it after
 * each step, so a sequence may be run in pieces. */

/* Each shape may have a further first axis of size 1, or of size 2 for ONNX's two directions, of
 * which `reverse` picks the second.
 *
 *   layout    GRU       LSTM         input weight   recurrent weight   projection weight
 *   PyTorch   r, u, c   i, f, g, o   [GH, I]        [GH, P]            [P, H]
 *   ONNX      u, r, c   i, o, f, g   [GH, I]        [GH, P]            [P, H]
 *   Keras     u, r, c   i, f, g, o   [I, GH]        [P, GH]            [H, P]
 *   Paddle    u, r, c   g, i, f, o   [I, GH]        [P, GH]            [H, P]
 *
 * Paddle's recurrent weight of a GRU is dense, and holds an [H, 2H] and then an [H, H]. */
typedef enum trimtab_gru_layout {
  TRIMTAB_GRU_PYTORCH = 0,
  TRIMTAB_GRU_ONNX = 1,
  TRIMTAB_GRU_KERAS = 2,
  TRIMTAB_GRU_PADDLE = 3,
  TRIMTAB_LSTM_PYTORCH = 0,
  TRIMTAB_LSTM_ONNX = 1,
  TRIMTAB_LSTM_KERAS = 2,
  TRIMTAB_LSTM_PADDLE = 3,
  TRIMTAB_RNN_PYTORCH = 0,
  TRIMTAB_RNN_ONNX = 1,
  TRIMTAB_RNN_KERAS = 2,
  TRIMTAB_RNN_PADDLE = 3
} trimtab_gru_layout,
    trimtab_lstm_layout, trimtab_rnn_layout;

/* With p the previous state, f the gate activation and g the candidate activation:
 *
 *   r = f(x_r + p R_r' + b_r)        c = g(x_c + r * (p R_c' + b_c))    with reset_after
 *   u = f(x_u + p R_u' + b_u)        c = g(x_c + (r * p) R_c' + b_c)    without
 *   h = u * p + (1 - u) * c
 *
 * Give all passes the same description. The layout sets none of the other fields. */
typedef struct trimtab_gru {
  size_t size;
  trimtab_gru_layout layout;
  trimtab_activation gate_activation; /* both: sigmoid, tanh, ReLU or identity */
  trimtab_activation candidate_activation;
  bool reset_after;
  bool update_selects_candidate; /* h = (1 - u) * p + u * c (Paddle) */
  bool reverse;                  /* each sequence runs from its own last step to its first */
  bool batch_major;
  bool allow_tf32; /* CUDA, float32: products may round their operands to 11 bits */
  double clip;     /* the activations' inputs are clamped to -clip to clip */
} trimtab_gru;

#define TRIMTAB_GRU_INIT                                                                           \
  {                                                                                                \
    sizeof(trimtab_gru), TRIMTAB_GRU_PYTORCH, TRIMTAB_SIGMOID, TRIMTAB_TANH, true, false, false,   \
        false, false, INFINITY                                                                     \
  }

/* With h and c the previous states, z = x + h R' + b, and V the peepholes:
 *
 *   i = gate(z_i + V_i * c)    f = gate(z_f + V_f * c)    g = candidate(z_g)
 *   c_next = f * c + i * g     o = gate(z_o + V_o * c_next)
 *   h_next = o * output(c_next), and then times the projection weight if there is one
 *
 * The fields are as a GRU's. */
typedef struct trimtab_lstm {
  size_t size;
  trimtab_lstm_layout layout;
  trimtab_activation gate_activation;
  trimtab_activation candidate_activation;
  trimtab_activation output_activation; /* `clip` leaves its input alone */
  bool reverse;
  bool batch_major;
  bool allow_tf32;
  double clip;
} trimtab_lstm;

#define TRIMTAB_LSTM_INIT                                                                          \
  {                                                                                                \
    sizeof(trimtab_lstm), TRIMTAB_LSTM_PYTORCH, TRIMTAB_SIGMOID, TRIMTAB_TANH, TRIMTAB_TANH,       \
        false, false, false, INFINITY                                                              \
  }

/* h_next = activation(x + h R' + b). The fields are as a GRU's. */
typedef struct trimtab_rnn {
  size_t size;
  trimtab_rnn_layout layout;
  trimtab_activation activation;
  bool reverse;
  bool batch_major;
  bool allow_tf32;
  double clip;
} trimtab_rnn;

#define TRIMTAB_RNN_INIT                                                                           \
  { sizeof(trimtab_rnn), TRIMTAB_RNN_PYTORCH, TRIMTAB_TANH, false, false, false, INFINITY }

/* The parameters, or gradients in their shapes. Each may have any float type of its own, but the
 * matrices are rounded to x's. Of the parameters only recurrent_weight is required. */
typedef struct trimtab_gru_weights {
  size_t size;
  const trimtab_tensor *input_weight;
  const trimtab_tensor *recurrent_weight;
  const trimtab_tensor *input_bias;     /* [GH] */
  const trimtab_tensor *recurrent_bias; /* [GH] */
  const trimtab_tensor *biases; /* or both in one, in that order: [2GH] (ONNX) or [2, GH] (Keras) */
  /* Only for an LSTM. */
  const trimtab_tensor *peepholes;         /* [3H], in the layout's order of gates, without g */
  const trimtab_tensor *projection_weight; /* P is from 1 to H */
} trimtab_gru_weights, trimtab_lstm_weights, trimtab_rnn_weights;

#define TRIMTAB_RNN_WEIGHTS_INIT                                                                   \
  { sizeof(trimtab_rnn_weights), NULL, NULL, NULL, NULL, NULL, NULL, NULL }
#define TRIMTAB_GRU_WEIGHTS_INIT TRIMTAB_RNN_WEIGHTS_INIT
#define TRIMTAB_LSTM_WEIGHTS_INIT TRIMTAB_RNN_WEIGHTS_INIT

/* Where sequences end and restart. They need no sorting. A row that belongs to no sequence has no
 * effect, whatever it holds, and is 0 in every output.
 *
 * On the CPU a length outside 0 to T is an error, and so are offsets that fall or leave 0 to rows.
 * A GPU cannot report, so it clamps them. Sequences that then overlap get unspecified values. */
typedef struct trimtab_gru_sequences {
  size_t size;
  const trimtab_tensor *lengths; /* [B], int32 or int64 */
  /* Or [B + 1], of either type: sequence b is rows offsets[b] up to offsets[b + 1]. */
  const trimtab_tensor *offsets;
  /* Bool, one for each row. That step starts from zero states, and no gradient crosses it. */
  const trimtab_tensor *resets;
  /* With offsets, this plays T; -1 stands for the number of rows. A GPU that cannot hold the
   * weights launches kernels for this many steps. */
  int64_t longest;
} trimtab_gru_sequences, trimtab_lstm_sequences, trimtab_rnn_sequences;

#define TRIMTAB_RNN_SEQUENCES_INIT                                                                 \
  { sizeof(trimtab_rnn_sequences), NULL, NULL, NULL, -1 }
#define TRIMTAB_GRU_SEQUENCES_INIT TRIMTAB_RNN_SEQUENCES_INIT
#define TRIMTAB_LSTM_SEQUENCES_INIT TRIMTAB_RNN_SEQUENCES_INIT

/* x and weights are required. The only outputs that may share memory with an input are h_final and
 * c_final, as the very same views as h0 and c0. */
typedef struct trimtab_gru_forward_args {
  size_t size;
  const trimtab_tensor *x;
  const trimtab_tensor *h0; /* 0 if absent */
  const trimtab_rnn_weights *weights;
  const trimtab_rnn_sequences *sequences;
  /* Outputs. The gradient passes need y and the gates. */
  const trimtab_tensor *y;       /* n = P: h after each step */
  const trimtab_tensor *h_final; /* the last state computed, or h0 for a length of 0 */
  /* In every layout:
   *   GRU, n = 4H: r, u, c, and then p R_c' + b_c with reset_after, or else r * p.
   *   LSTM, n = 5H: i, f, g, o, c_next. With a projection, n = 6H: then o * output(c_next).
   * An RNN has none. */
  const trimtab_tensor *gates;
  /* As h0 and h_final. */
  const trimtab_tensor *c0;
  const trimtab_tensor *c_final;
} trimtab_gru_forward_args, trimtab_lstm_forward_args, trimtab_rnn_forward_args;

#define TRIMTAB_RNN_FORWARD_ARGS_INIT                                                              \
  { sizeof(trimtab_rnn_forward_args), NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL }
#define TRIMTAB_GRU_FORWARD_ARGS_INIT TRIMTAB_RNN_FORWARD_ARGS_INIT
#define TRIMTAB_LSTM_FORWARD_ARGS_INIT TRIMTAB_RNN_FORWARD_ARGS_INIT

/* weights, y and any gates are required, and x for the gradient of an input weight. */
typedef struct trimtab_gru_backward_args {
  size_t size;
  const trimtab_tensor *x;
  const trimtab_tensor *h0;
  const trimtab_rnn_weights *weights;
  const trimtab_rnn_sequences *sequences;
  const trimtab_tensor *y;
  const trimtab_tensor *gates;
  const trimtab_tensor *dy; /* an absent gradient is 0 */
  const trimtab_tensor *dh_final;
  /* Outputs. In a tensor for two directions, the other direction's half is left as it is. */
  const trimtab_tensor *dx;
  const trimtab_tensor *dh0;
  const trimtab_rnn_weights *dweights;
  /* As h0, dh_final and dh0. */
  const trimtab_tensor *c0;
  const trimtab_tensor *dc_final;
  const trimtab_tensor *dc0;
} trimtab_gru_backward_args, trimtab_lstm_backward_args, trimtab_rnn_backward_args;

#define TRIMTAB_RNN_BACKWARD_ARGS_INIT                                                             \
  {                                                                                                \
    sizeof(trimtab_rnn_backward_args), NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, \
        NULL, NULL, NULL, NULL                                                                     \
  }
#define TRIMTAB_GRU_BACKWARD_ARGS_INIT TRIMTAB_RNN_BACKWARD_ARGS_INIT
#define TRIMTAB_LSTM_BACKWARD_ARGS_INIT TRIMTAB_RNN_BACKWARD_ARGS_INIT

/* The backward pass of the backward pass. It requires what that one does, and a layer always x. */
typedef struct trimtab_gru_double_backward_args {
  size_t size;
  const trimtab_tensor *x;
  const trimtab_tensor *h0;
  const trimtab_rnn_weights *weights;
  const trimtab_rnn_sequences *sequences;
  const trimtab_tensor *y;
  const trimtab_tensor *gates;
  const trimtab_tensor *dy;
  const trimtab_tensor *dh_final;
  /* The gradients that arrive for the backward pass's outputs; an absent one is 0. */
  const trimtab_tensor *ddx;
  const trimtab_tensor *ddh0;
  const trimtab_rnn_weights *ddweights;
  /* Outputs: the gradients for x, h0, the weights, dy and dh_final. The first three include what
   * flows through y and the gates. The last two are also the derivatives of y and h_final along
   * (ddx, ddh0, ddweights). */
  const trimtab_tensor *dx;
  const trimtab_tensor *dh0;
  const trimtab_rnn_weights *dweights;
  const trimtab_tensor *ddy;
  const trimtab_tensor *ddh_final;
  /* As h0, dh_final, ddh0, dh0 and ddh_final. */
  const trimtab_tensor *c0;
  const trimtab_tensor *dc_final;
  const trimtab_tensor *ddc0;
  const trimtab_tensor *dc0;
  const trimtab_tensor *ddc_final;
} trimtab_gru_double_backward_args, trimtab_lstm_double_backward_args,
    trimtab_rnn_double_backward_args;

#define TRIMTAB_RNN_DOUBLE_BACKWARD_ARGS_INIT                                                      \
  {                                                                                                \
    sizeof(trimtab_rnn_double_backward_args), NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL,      \
        NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL               \
  }
#define TRIMTAB_GRU_DOUBLE_BACKWARD_ARGS_INIT TRIMTAB_RNN_DOUBLE_BACKWARD_ARGS_INIT
#define TRIMTAB_LSTM_DOUBLE_BACKWARD_ARGS_INIT TRIMTAB_RNN_DOUBLE_BACKWARD_ARGS_INIT

/* A copy of the weights, in the order that one device's kernels read. It is good only where it is,
 * only in this process, and only for the cell that packed it. */
typedef struct trimtab_gru_packed {
  size_t size;
  void *data; /* the caller's memory on the device, at any alignment */
  size_t bytes;
  /* Packing sets the rest. */
  trimtab_device device;
  trimtab_dtype dtype; /* the recurrent weight's */
  trimtab_rnn_layout layout;
  int64_t input_size; /* I, or -1 without an input weight */
  int64_t hidden_size;
  int64_t projection_size; /* P, or 0 without a projection weight */
  int32_t cell;            /* 0 for a GRU, 1 for an LSTM and 2 for an RNN */
  int32_t has_peepholes;
} trimtab_gru_packed, trimtab_lstm_packed, trimtab_rnn_packed;

#define TRIMTAB_RNN_PACKED_INIT                                                                    \
  {                                                                                                \
    sizeof(trimtab_rnn_packed), NULL, 0, {TRIMTAB_CPU, 0}, TRIMTAB_FLOAT32, TRIMTAB_RNN_PYTORCH,   \
        0, 0, 0, 0, 0                                                                              \
  }
#define TRIMTAB_GRU_PACKED_INIT TRIMTAB_RNN_PACKED_INIT
#define TRIMTAB_LSTM_PACKED_INIT TRIMTAB_RNN_PACKED_INIT

/* One step of B streams, with no BLAS. packed, x, h_next and an LSTM's c_next are required. */
typedef struct trimtab_gru_step_args {
  size_t size;
  const trimtab_rnn_packed *packed;
  const trimtab_tensor *x;      /* [B, I], or [B, GH] without an input weight */
  const trimtab_tensor *h;      /* 0 if absent */
  const trimtab_tensor *resets; /* [B], bool */
  /* Output. It may be the very same view as h. */
  const trimtab_tensor *h_next;
  /* As h and h_next. */
  const trimtab_tensor *c;
  const trimtab_tensor *c_next;
} trimtab_gru_step_args, trimtab_lstm_step_args, trimtab_rnn_step_args;

#define TRIMTAB_RNN_STEP_ARGS_INIT                                                                 \
  { sizeof(trimtab_rnn_step_args), NULL, NULL, NULL, NULL, NULL, NULL, NULL }
#define TRIMTAB_GRU_STEP_ARGS_INIT TRIMTAB_RNN_STEP_ARGS_INIT
#define TRIMTAB_LSTM_STEP_ARGS_INIT TRIMTAB_RNN_STEP_ARGS_INIT

/* Each cell has the same calls. _packed_bytes gives the least `bytes` that _pack accepts, and
 * packing needs no workspace. */

TRIMTAB_API trimtab_status trimtab_gru_forward(const trimtab_context *context,
                                               const trimtab_gru *gru,
                                               const trimtab_gru_forward_args *args);
TRIMTAB_API trimtab_status trimtab_gru_backward(const trimtab_context *context,
                                                const trimtab_gru *gru,
                                                const trimtab_gru_backward_args *args);
TRIMTAB_API trimtab_status
trimtab_gru_double_backward(const trimtab_context *context, const trimtab_gru *gru,
                            const trimtab_gru_double_backward_args *args);
TRIMTAB_API trimtab_status trimtab_gru_step(const trimtab_context *context, const trimtab_gru *gru,
                                            const trimtab_gru_step_args *args);
TRIMTAB_API trimtab_status trimtab_gru_forward_workspace(const trimtab_context *context,
                                                         const trimtab_gru *gru,
                                                         const trimtab_gru_forward_args *args,
                                                         size_t *bytes);
TRIMTAB_API trimtab_status trimtab_gru_backward_workspace(const trimtab_context *context,
                                                          const trimtab_gru *gru,
                                                          const trimtab_gru_backward_args *args,
                                                          size_t *bytes);
TRIMTAB_API trimtab_status
trimtab_gru_double_backward_workspace(const trimtab_context *context, const trimtab_gru *gru,
                                      const trimtab_gru_double_backward_args *args, size_t *bytes);
TRIMTAB_API trimtab_status trimtab_gru_step_workspace(const trimtab_context *context,
                                                      const trimtab_gru *gru,
                                                      const trimtab_gru_step_args *args,
                                                      size_t *bytes);
TRIMTAB_API trimtab_status trimtab_gru_packed_bytes(const trimtab_context *context,
                                                    const trimtab_gru *gru,
                                                    const trimtab_gru_weights *weights,
                                                    size_t *bytes);
TRIMTAB_API trimtab_status trimtab_gru_pack(const trimtab_context *context, const trimtab_gru *gru,
                                            const trimtab_gru_weights *weights,
                                            trimtab_gru_packed *packed);

TRIMTAB_API trimtab_status trimtab_lstm_forward(const trimtab_context *context,
                                                const trimtab_lstm *lstm,
                                                const trimtab_lstm_forward_args *args);
TRIMTAB_API trimtab_status trimtab_lstm_backward(const trimtab_context *context,
                                                 const trimtab_lstm *lstm,
                                                 const trimtab_lstm_backward_args *args);
TRIMTAB_API trimtab_status
trimtab_lstm_double_backward(const trimtab_context *context, const trimtab_lstm *lstm,
                             const trimtab_lstm_double_backward_args *args);
TRIMTAB_API trimtab_status trimtab_lstm_step(const trimtab_context *context,
                                             const trimtab_lstm *lstm,
                                             const trimtab_lstm_step_args *args);
TRIMTAB_API trimtab_status trimtab_lstm_forward_workspace(const trimtab_context *context,
                                                          const trimtab_lstm *lstm,
                                                          const trimtab_lstm_forward_args *args,
                                                          size_t *bytes);
TRIMTAB_API trimtab_status trimtab_lstm_backward_workspace(const trimtab_context *context,
                                                           const trimtab_lstm *lstm,
                                                           const trimtab_lstm_backward_args *args,
                                                           size_t *bytes);
TRIMTAB_API trimtab_status trimtab_lstm_double_backward_workspace(
    const trimtab_context *context, const trimtab_lstm *lstm,
    const trimtab_lstm_double_backward_args *args, size_t *bytes);
TRIMTAB_API trimtab_status trimtab_lstm_step_workspace(const trimtab_context *context,
                                                       const trimtab_lstm *lstm,
                                                       const trimtab_lstm_step_args *args,
                                                       size_t *bytes);
TRIMTAB_API trimtab_status trimtab_lstm_packed_bytes(const trimtab_context *context,
                                                     const trimtab_lstm *lstm,
                                                     const trimtab_lstm_weights *weights,
                                                     size_t *bytes);
TRIMTAB_API trimtab_status trimtab_lstm_pack(const trimtab_context *context,
                                             const trimtab_lstm *lstm,
                                             const trimtab_lstm_weights *weights,
                                             trimtab_lstm_packed *packed);

TRIMTAB_API trimtab_status trimtab_rnn_forward(const trimtab_context *context,
                                               const trimtab_rnn *rnn,
                                               const trimtab_rnn_forward_args *args);
TRIMTAB_API trimtab_status trimtab_rnn_backward(const trimtab_context *context,
                                                const trimtab_rnn *rnn,
                                                const trimtab_rnn_backward_args *args);
TRIMTAB_API trimtab_status
trimtab_rnn_double_backward(const trimtab_context *context, const trimtab_rnn *rnn,
                            const trimtab_rnn_double_backward_args *args);
TRIMTAB_API trimtab_status trimtab_rnn_step(const trimtab_context *context, const trimtab_rnn *rnn,
                                            const trimtab_rnn_step_args *args);
TRIMTAB_API trimtab_status trimtab_rnn_forward_workspace(const trimtab_context *context,
                                                         const trimtab_rnn *rnn,
                                                         const trimtab_rnn_forward_args *args,
                                                         size_t *bytes);
TRIMTAB_API trimtab_status trimtab_rnn_backward_workspace(const trimtab_context *context,
                                                          const trimtab_rnn *rnn,
                                                          const trimtab_rnn_backward_args *args,
                                                          size_t *bytes);
TRIMTAB_API trimtab_status
trimtab_rnn_double_backward_workspace(const trimtab_context *context, const trimtab_rnn *rnn,
                                      const trimtab_rnn_double_backward_args *args, size_t *bytes);
TRIMTAB_API trimtab_status trimtab_rnn_step_workspace(const trimtab_context *context,
                                                      const trimtab_rnn *rnn,
                                                      const trimtab_rnn_step_args *args,
                                                      size_t *bytes);
TRIMTAB_API trimtab_status trimtab_rnn_packed_bytes(const trimtab_context *context,
                                                    const trimtab_rnn *rnn,
                                                    const trimtab_rnn_weights *weights,
                                                    size_t *bytes);
TRIMTAB_API trimtab_status trimtab_rnn_pack(const trimtab_context *context, const trimtab_rnn *rnn,
                                            const trimtab_rnn_weights *weights,
                                            trimtab_rnn_packed *packed);

#ifdef __cplusplus
}
#endif

#endif
