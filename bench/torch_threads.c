/* Lends PyTorch's threads to calls from C, so that all contenders share one pool. */
#include <trimtab.h>

#include <string.h>

/* `pool` is torch_parallel_for, of PyTorch's stable C ABI. That fails only if the task throws. */
TRIMTAB_API void run_on_torch_threads(void *pool, int64_t count, trimtab_task task, void *state) {
  int32_t (*parallel_for)(int64_t begin, int64_t end, int64_t grain, trimtab_task, void *) = NULL;
  memcpy((void *)&parallel_for, (void *)&pool, sizeof pool);
  (void)parallel_for(0, count, 1, task, state);
}
