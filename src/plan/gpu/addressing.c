/* How a launch finds its vectors in the operands. Nothing here changes a bit of any result. */
#include "plan/gpu/plan.h"

#include <stdlib.h>

enum { LEAST_REALIGNED_RUN = 64 };

/* The bits of all the extents at which a run of vectors starts or ends. */
static int64_t edges_of(const tt_job *job, const tt_gpu_plan *plan) {
  return job->traversal == TT_INNER_REDUCTION   ? job->length
         : job->traversal == TT_OUTER_REDUCTION ? job->channels | plan->span | plan->choice.tile
                                                : job->channels;
}

/* Only whole words are copied asynchronously, so a misaligned vector needs room for one more. That
 * room changes the plan, and so must follow from the shape alone. The smallest cards lack it for a
 * formula with many inputs. */
bool tt_gpu_has_spills(const tt_job *job, const tt_gpu_plan *plan) {
  return tt_dtype_bytes(job->form.dtype) == 2 && edges_of(job, plan) % 2 != 0 &&
         tt_signature_of(job->form).inputs < 5;
}

static bool is_like(const tt_operand *operand, const tt_operand *first) {
  return !operand->data ||
         (!operand->is_splat && operand->channel_stride == first->channel_stride &&
          operand->strides[0] == first->strides[0] && operand->strides[1] == first->strides[1]);
}

const tt_operand *tt_first_operand(const tt_job *job) {
  const tt_operand *first = &job->output[0];
  for (int i = TT_MAX_INPUTS - 1; i >= 0; i--) {
    first = job->input[i].data ? &job->input[i] : first;
  }
  return first;
}

bool tt_gpu_has_short_strides(const tt_job *job) {
  bool fits = job->outer_rank <= 2 && job->segment_rank <= 2 && job->block_gap == 0 &&
              tt_elements_of(job) <= INT32_MAX;
  for (int i = 0; fits && i < TT_OPERANDS; i++) {
    const tt_operand *operand = tt_operand_at(job, i);
    int64_t reach = job->length + (job->channels - 1) * llabs(operand->channel_stride);
    for (int axis = 0; axis < job->outer_rank + job->segment_rank; axis++) {
      reach += (job->extents[axis] - 1) * llabs(operand->strides[axis]);
    }
    fits = !operand->data || reach <= INT32_MAX;
  }
  return fits;
}

/* The products may wrap, since their sum does not. */
static tt_short_strides short_strides_of(const tt_job *job) {
  const int outer = job->outer_rank - 1, segment = outer + job->segment_rank;
  tt_short_strides found = {.outer_wrap = tt_small_divisor_of(job->extents[outer]),
                            .segment_wrap = tt_small_divisor_of(job->extents[segment])};
  for (int i = 0; i < TT_OPERANDS; i++) {
    const int64_t *strides = tt_operand_at(job, i)->strides;
    found.of[i].channel = (unsigned)tt_operand_at(job, i)->channel_stride;
    found.of[i].outer = (unsigned)strides[outer];
    found.of[i].outer_jump = (unsigned)strides[0] - found.of[i].outer * job->extents[outer];
    found.of[i].segment = (unsigned)strides[segment];
    found.of[i].segment_jump =
        (unsigned)strides[outer + 1] - found.of[i].segment * job->extents[segment];
  }
  return found;
}

void tt_gpu_find_addressing(const tt_job *job, tt_gpu_plan *plan) {
  const tt_operand *first = tt_first_operand(job);
  const int vector = tt_vector_elements(job->form.dtype);
  const bool is_inner = job->traversal == TT_INNER_REDUCTION;
  const int64_t strides =
      first->strides[0] | first->strides[1] | (is_inner ? first->channel_stride : 0);
  bool is_alike = job->outer_rank == 1 && job->segment_rank == 1;
  uintptr_t addresses = 0;
  for (int i = 0; i < TT_OPERANDS; i++) {
    is_alike &= is_like(tt_operand_at(job, i), first);
    addresses |= (uintptr_t)tt_operand_at(job, i)->data << tt_operand_at(job, i)->is_narrow;
  }
  const bool all_aligned =
      ((edges_of(job, plan) | strides) & (vector - 1)) == 0 && addresses % TT_VECTOR_BYTES == 0;
  /* The word in which a misaligned vector starts must not begin before the tensor does. */
  const int bytes = tt_dtype_bytes(job->form.dtype);
  const bool moves_in_words =
      (bytes > 2 && job->narrow_dtype == TRIMTAB_FLOAT32) ||
      (bytes == 2 && addresses % 4 == 0 &&
       (tt_gpu_has_spills(job, plan) ? strides >= 0 : (edges_of(job, plan) | strides) % 2 == 0));
  const int group = all_aligned ? vector : 1;
  const int64_t walked = is_inner ? tt_round_up(job->length, vector) : 0;
  const int64_t segment_jump = job->segments == 1 ? 0 : (first->strides[1] - walked) / group;
  plan->has_same_strides =
      is_alike && segment_jump == (int)segment_jump && (all_aligned || moves_in_words);
  plan->is_aligned = plan->has_same_strides && all_aligned;
  plan->is_misaligned = plan->has_same_strides && tt_gpu_has_spills(job, plan);
  plan->realigns_stores =
      plan->is_misaligned && (is_inner ? job->length : job->channels) >= LEAST_REALIGNED_RUN;
  if (plan->is_misaligned) {
    const int64_t end =
        (job->outer - 1) * first->strides[0] + (job->segments - 1) * first->strides[1] +
        (is_inner ? (job->channels - 1) * first->channel_stride + job->length : job->channels);
    plan->odd_end = end % 2 != 0 ? end : 0;
  }
  plan->vector_jump = vector / group;
  plan->outer_jump = first->strides[0] / group;
  plan->channel_jump = first->channel_stride / group;
  plan->segment_jump = (int)segment_jump;
  const bool strides_differ =
      plan->choice.method == TT_ELEMENTWISE ? !plan->elementwise.is_dense : !plan->has_same_strides;
  plan->has_short_strides = strides_differ && tt_gpu_has_short_strides(job);
  if (plan->has_short_strides) {
    plan->short_strides = short_strides_of(job);
  }
  const bool divides = !plan->has_same_strides ||
                       (plan->choice.method == TT_REGISTER && !plan->registers.is_regular);
  for (int axis = 0; divides && axis < job->outer_rank + job->segment_rank; axis++) {
    plan->extents[axis] = tt_divisor_of(job->extents[axis]);
  }
}
