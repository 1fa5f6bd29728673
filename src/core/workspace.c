#include "core/workspace.h"

char tt_unplaced[1];

tt_arena tt_arena_over(const void *memory, size_t bytes) {
  /* NULL would read as an absent operand, so missing memory still gets an address. */
  const uintptr_t start = (uintptr_t)(memory ? memory : tt_unplaced);
  const size_t skipped = -start % TT_SCRATCH_ALIGNMENT;
  return (tt_arena){.base = start + skipped,
                    .room = memory && bytes > skipped ? bytes - skipped : 0};
}

void *tt_arena_take(tt_arena *arena, size_t bytes) {
  uintptr_t start = arena->base + arena->used;
  const size_t padded = bytes + -bytes % TT_SCRATCH_ALIGNMENT;
  if (arena->allocator && bytes < SIZE_MAX / 2 && arena->used <= arena->room &&
      padded > arena->room - arena->used) {
    void *memory = arena->allocator->allocate(arena->allocator, bytes + TT_SCRATCH_ALIGNMENT - 1);
    start = tt_arena_over(memory, 0).base;
    arena->used = memory ? arena->used : SIZE_MAX;
  } else if (__builtin_add_overflow(arena->used, padded, &arena->used)) {
    arena->used = SIZE_MAX;
  }
  return (void *)start; // NOLINT(performance-no-int-to-ptr): it may lie past the workspace
}
