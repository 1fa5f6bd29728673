/* Checks of the caller's structs and tensors, and views of those that pass. */
#ifndef TT_OPS_ARGUMENTS_H
#define TT_OPS_ARGUMENTS_H

#include "ops/call.h"

/* Accepts a struct from this header, or from a later one if the fields it adds are all zero. */
trimtab_status tt_check_struct(const char *name, const void *given, size_t known_size);

/* Checks the struct, the rank, the shape and the strides. */
trimtab_status tt_check_geometry(const char *name, const trimtab_tensor *tensor);

enum {
  TT_REQUIRED = 1,
  TT_WRITTEN = 2,
  TT_IN_PLACE = 4,  /* an output and an input that both have this may be the very same view */
  TT_ANY_DTYPE = 8, /* and not only a float type */
  TT_ON_HOST = 16,  /* whatever the call's device */
  TT_OWN_USE = 32   /* this bit and higher ones are each family's own */
};

typedef struct tt_argument {
  const char *name;
  const trimtab_tensor *tensor;
  unsigned use;
} tt_argument;

enum { TT_MAX_ARGUMENTS = 16, TT_MAX_GRU_ARGUMENTS = 32 };

/* Checks what holds for any operator: each tensor is well formed and on the call's device, and no
 * output overlaps anything. */
trimtab_status tt_check_arguments(const tt_call *call, const tt_argument *arguments, int count);

/* These pass an absent tensor. */
trimtab_status tt_check_dtype(const tt_argument *argument, trimtab_dtype dtype);
trimtab_status tt_check_shape(const tt_argument *argument, int rank, const int64_t *shape);
trimtab_status tt_check_broadcasts(const tt_argument *argument, int rank, const int64_t *shape);

/* The view of a tensor, or of none, whose last axes line up with those of a shape of `rank`. */
tt_view tt_view_of(const trimtab_tensor *tensor, int rank);

/* The view of a tensor that must hold one value for each index of shape[first:end], in that shape
 * or flat, give or take axes of size 1. */
trimtab_status tt_view_along(const tt_argument *argument, const int64_t *shape, int first, int end,
                             tt_view *view);

int64_t tt_count(const trimtab_tensor *tensor);

typedef struct tt_shape_text {
  char text[TRIMTAB_MAX_RANK * 22 + 3];
} tt_shape_text;

tt_shape_text tt_show_shape(int rank, const int64_t *shape);

#endif
