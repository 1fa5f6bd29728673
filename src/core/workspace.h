/* Hands out a call's workspace. */
#ifndef TT_CORE_WORKSPACE_H
#define TT_CORE_WORKSPACE_H

#include "trimtab.h"

enum { TT_SCRATCH_ALIGNMENT = 256 };

/* What a binding lends, so that a call need not be planned once more to be measured. The memory
 * must last until the call returns. */
typedef struct tt_allocator {
  void *(*allocate)(struct tt_allocator *self, size_t bytes); /* NULL if it cannot */
} tt_allocator;

/* With no allocator it counts on past the end, so that planning also measures. */
typedef struct tt_arena {
  uintptr_t base;
  size_t used; /* SIZE_MAX once it has overflowed, or the allocator has failed */
  size_t room;
  tt_allocator *allocator; /* of what does not fit */
} tt_arena;

/* Over memory at any alignment, or none. */
tt_arena tt_arena_over(const void *memory, size_t bytes);

void *tt_arena_take(tt_arena *arena, size_t bytes);

/* The address of a tensor that is only being measured, and so may turn out to be anywhere. */
extern char tt_unplaced[];

#endif
