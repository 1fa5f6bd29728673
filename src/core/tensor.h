/* The caller's structs and tensors. */
#ifndef TT_CORE_TENSOR_H
#define TT_CORE_TENSOR_H

#include "core/dtype.h"

/* Accepts a struct of at least `least` bytes. One from a later header may add only zeros. */
trimtab_status tt_check_size(const char *name, const void *given, size_t least, size_t known);

/* Copies a struct over `own`, which has its _INIT value, and keeps that in the fields it lacks. */
trimtab_status tt_read_struct(const char *name, const void *given, void *own);

/* Checks the struct, the rank, the shape and the strides. */
trimtab_status tt_check_geometry(const char *name, const trimtab_tensor *tensor);

int64_t tt_count(const trimtab_tensor *tensor);

/* Sets dense strides. The axes keep the order that they have in the first of `guides` to tell them
 * apart, as in PyTorch. The guides broadcast to the tensor's shape. */
void tt_set_strides(trimtab_tensor *tensor, const trimtab_tensor *const *guides, int count);

/* A dense tensor with no memory yet, in the layout of `like`. */
trimtab_tensor tt_dense_like(const trimtab_tensor *like);

typedef struct tt_shape_text {
  char text[TRIMTAB_MAX_RANK * 22 + 3];
} tt_shape_text;

tt_shape_text tt_show_shape(int rank, const int64_t *shape);

#endif
