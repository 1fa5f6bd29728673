/* A norm case: one problem, run through all three passes. A zeroed field is the ordinary choice. */
#ifndef TEST_NORM_CASE_H
#define TEST_NORM_CASE_H

#include "harness/table.h"
#include "harness/view.h"

/* Every tensor argument of the three passes. */
typedef enum norm_tensor {
  X,
  RESIDUAL,
  WEIGHT,
  BIAS,
  RUNNING_MEAN,
  RUNNING_VARIANCE,
  Y,
  SUM,
  MEAN,
  RSTD,
  VARIANCE,
  DEVIATION,
  DY,
  DSUM,
  DX,
  DWEIGHT,
  DBIAS,
  DRESIDUAL,
  DDX,
  DDWEIGHT,
  DDBIAS,
  DDY,
  PLAIN_TENSORS,
  /* The block's operands, then their gradients and their directions in the same order. */
  GATE = PLAIN_TENSORS,
  INPUT_BIAS,
  SCALE,
  SHIFT,
  SKIP,
  SLOPE,
  BRANCH,
  DGATE,
  DINPUT_BIAS,
  DSCALE,
  DSHIFT,
  DSKIP,
  DSLOPE,
  DBRANCH,
  DDGATE,
  DDINPUT_BIAS,
  DDSCALE,
  DDSHIFT,
  DDSKIP,
  DDSLOPE,
  DDBRANCH,
  EXTRA_DY,
  FIRST_DX,
  DDSUM,
  NORM_TENSORS,
  /* These have no reference, and only pass between the halves of a pass. */
  LOCAL_SUMS = NORM_TENSORS,
  GLOBAL_SUMS
} norm_tensor;

/* Sets of tensors. */
enum {
  FULL_INPUTS = BIT(X) | BIT(DY) | BIT(DSUM) | BIT(DDX),
  FULL_OUTPUTS = BIT(Y) | BIT(SUM) | BIT(DX) | BIT(DDY),
  RESIDUALS = BIT(RESIDUAL) | BIT(DRESIDUAL),
  STATISTICS = BIT(MEAN) | BIT(RSTD) | BIT(VARIANCE) | BIT(DEVIATION),
  RUNNING = BIT(RUNNING_MEAN) | BIT(RUNNING_VARIANCE),
  PARAMETERS = BIT(WEIGHT) | BIT(BIAS) | BIT(DWEIGHT) | BIT(DBIAS) | BIT(DDWEIGHT) | BIT(DDBIAS),
  EVERY_PLAIN_TENSOR = BIT(PLAIN_TENSORS) - 1,
};

enum { BLOCK_OPERANDS = DGATE - GATE, BROADCAST_OPERANDS = SKIP - GATE };

/* These are too wide for an enum. */
#define EVERY_TENSOR (BIT(NORM_TENSORS) - 1)
#define BLOCK_VALUES (BIT(DGATE) - BIT(GATE))
#define BLOCK_GRADIENTS (BLOCK_VALUES << BLOCK_OPERANDS)
#define BLOCK_DIRECTIONS (BLOCK_GRADIENTS << BLOCK_OPERANDS)
#define EVERY_ORDER(operands) ((operands) * (1 | BIT(BLOCK_OPERANDS) | BIT(2 * BLOCK_OPERANDS)))
#define BLOCK_BROADCASTS EVERY_ORDER(BIT(SKIP) - BIT(GATE))
#define FULL_TENSORS                                                                               \
  (FULL_INPUTS | FULL_OUTPUTS | EVERY_ORDER(BIT(SKIP) | BIT(BRANCH)) | BIT(EXTRA_DY) |             \
   BIT(FIRST_DX) | BIT(DDSUM))
#define ALONG_X (FULL_TENSORS | RESIDUALS | BLOCK_BROADCASTS)
#define EVERY_OUTPUT                                                                               \
  (FULL_OUTPUTS | STATISTICS | BIT(DWEIGHT) | BIT(DBIAS) | BIT(DRESIDUAL) | BLOCK_GRADIENTS |      \
   BIT(DDSUM))

/* Which of the block's operands a value, a gradient or a direction belongs to, counting from 0. */
static inline int block_operand(norm_tensor tensor) {
  return (int)(tensor - GATE) % BLOCK_OPERANDS;
}

enum { KINDS = 5, ACTIVATIONS = 5, IN_PLACE_CHOICES = 4 };

/* Counts through the activations of the cases that have no block. */
static inline trimtab_activation norm_activation(int64_t index) {
  return index <= TRIMTAB_SILU ? (trimtab_activation)index : TRIMTAB_GELU_TANH;
}

typedef enum running_mode { NO_RUNNING, UPDATE, UPDATE_BIASED, INFERENCE, MODES } running_mode;
typedef enum vector_form { NATURAL, FLAT, WITH_UNIT_AXES, VECTOR_FORMS } vector_form;
typedef enum vector_types { AS_X, AS_COMPUTED, ALL_DIFFERENT, VECTOR_TYPINGS } vector_types;
typedef enum data_kind {
  ORDINARY,
  LARGE_MEAN,
  CONSTANT,
  NEAR_8000,
  ZERO_WEIGHTS,
  KINKS,           /* no weight, and whole numbers for the rest of the activation's input */
  MASKED_INFINITY, /* dy is infinite wherever the activation masks it */
  DATA_KINDS
} data_kind;

typedef struct norm_case {
  trimtab_norm_kind kind;
  trimtab_dtype dtype;
  trimtab_activation activation;
  shape shape;
  bool channels_last;
  int axis;       /* layer and RMS; may be negative */
  int64_t groups; /* group */
  running_mode running;
  bool has_residual;
  unsigned residual_broadcast; /* a bit for each axis on which the residual has size 1 */
  bool residual_is_short;      /* it and the block lack their leading axes of size 1 */
  uint64_t absent;             /* optional tensors that are left out */
  view views[NORM_TENSORS];
  int in_place; /* 0, or which of the ways to put outputs over inputs */
  vector_form vector_form;
  vector_types vector_types;
  data_kind data;
  bool unusual_numbers; /* for epsilon, momentum and the negative slope */
  int processes;        /* that share a batch norm; 0 for an ordinary call */
  /* Its operands, with extra_dy, and y if the gradient passes take that. PReLU adds the slope. */
  uint64_t block;
  unsigned broadcast[BROADCAST_OPERANDS]; /* as the residual's, from the gate to the shift */
  bool single_slope, only_axis;
  uint64_t narrow; /* the tensors of a float32 case that have narrow_dtype */
  trimtab_dtype narrow_dtype;
  bool hands_on; /* a job may hand a gradient's terms to another in 16 bits */
} norm_case;

static inline bool has_branch(const norm_case *c) {
  return c->block & (BIT(GATE) | BIT(INPUT_BIAS) | BIT(BRANCH));
}
static inline bool has_sum(const norm_case *c) { return c->has_residual || has_branch(c); }

static inline bool has_rows(const norm_case *c) { return c->kind <= TRIMTAB_RMS_NORM; }
static inline bool may_run_statistics(const norm_case *c) {
  return c->kind >= TRIMTAB_INSTANCE_NORM;
}

/* x is [outer, cells, inner]. Parameters vary with the cell, and a unit shares statistics. */
typedef struct norm_geometry {
  int64_t elements, outer, cells, inner;
  int64_t units, unit_cells, unit_elements;
  bool by_position; /* a unit is all the cells at one position */
} norm_geometry;

const char *norm_tensor_name(norm_tensor tensor);
text norm_case_name(const norm_case *c);
trimtab_norm norm_case_description(const norm_case *c);
norm_geometry norm_case_geometry(const norm_case *c);
bool norm_case_has(const norm_case *c, norm_tensor tensor);
shape norm_case_shape(const norm_case *c, norm_tensor tensor);
trimtab_dtype norm_case_dtype(const norm_case *c, norm_tensor tensor);
/* The shape with which a tensor of the block broadcasts against x. */
shape norm_case_lined_up(const norm_case *c, norm_tensor tensor);
/* The dtype that the sum is rounded to, wanted or not. */
trimtab_dtype norm_case_sum_dtype(const norm_case *c);

/* Gives the view to those of `tensors` that can have it. */
void norm_case_set_views(norm_case *c, uint64_t tensors, view v);

void norm_case_check(worker *w, const void *description);

/* A batch norm that gathers its statistics is added twice, once as processes would share it. */
void add_norm_case(table *t, norm_case c, bool quick);
void add_norm_size_cases(table *t);
void add_norm_block_cases(table *t);

/* Layer and RMS norm, then the other three in both layouts. */
enum { FORMS = 8 };
norm_case draw_any_norm_case(sampler *s, int form);

#endif
