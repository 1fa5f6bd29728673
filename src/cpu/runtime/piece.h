/* Names a piece, and hands its runs to a kernel as blocks. A slot sees its elements in the same
 * order however the strides cut them up. */
#ifndef TT_CPU_RUNTIME_PIECE_H
#define TT_CPU_RUNTIME_PIECE_H

#include "cpu/traversals/kernel.h"
#include "plan/cpu/axes.h"
#include "plan/share.h"

/* What the threads of a job share. */
typedef struct work {
  const tt_job *job;
  const kernel *kernel;
  sweep_function *apply; /* the one of its sweeps that suits the operands */
  bool is_dense;
  tt_signature signature;
  tt_tiling tiling;
  tt_layout layout;
  char *scratch;
  const tt_sums *sums; /* of a shared job */
  bool has_prologue, has_planes;
  bool reduces;        /* in this call, which may be a second half */
  int64_t moved_bytes; /* in all its operands */
  block common_block;
} work;

typedef struct tile {
  int64_t band, sample;
  tt_range outers, groups; /* groups of each outer index */
  int64_t count;           /* groups in all */
} tile;

typedef struct piece {
  const tile *tile;
  tt_range channels, segments, positions; /* in a row norm the positions are the channels */
  int64_t channel_part;                   /* which of the parts that share these channels */
  tt_range slots;                         /* of one layer, counted from the job's first */
  int64_t group_slots, layers;
  int64_t runs, segment_runs;
} piece;

static inline piece piece_of(const work *w, const tile *t, int64_t part) {
  const tt_tiling *tiling = &w->tiling;
  const tt_range members = tt_take_range(tiling->members, &part);
  const int64_t group_size = tiling->members.extent;
  piece p = {.tile = t, .channel_part = tiling->channel_parts > 1 ? part : 0};
  p.positions = tt_take_range(tiling->positions, &part);
  p.segments = tt_take_range(tiling->segments, &part);
  p.channels =
      (tt_range){t->groups.first * group_size + members.first, t->groups.count * members.count};
  p.group_slots = members.count * tiling->channel_slots;
  p.slots.first = (t->outers.first * tiling->groups.extent * group_size + p.channels.first) *
                  tiling->channel_slots;
  p.slots.count = t->count * p.group_slots;
  p.layers = tiling->stacks ? p.segments.count : tiling->layers;
  if (tiling->stacks) {
    p.runs = 1;
  } else if (tiling->traversal == TT_OUTER_REDUCTION) {
    p.runs = tt_divide_up(p.segments.count, tiling->run);
  } else {
    p.segment_runs = tt_divide_up(p.positions.count, tiling->run);
    p.runs = p.segments.count * p.segment_runs;
  }
  if (tiling->traversal == TT_ROW_NORM) {
    p.channels = p.positions;
  }
  return p;
}

typedef struct run {
  tt_range segments, positions;
  tt_range slots; /* counted from the piece's first */
} run;

static inline tt_range range_within(tt_range whole, int64_t step, int64_t index) {
  return (tt_range){whole.first + index * step, tt_min(step, whole.count - index * step)};
}

static inline run run_of(const work *w, const piece *p, int64_t index) {
  const tt_range slots = {0, p->slots.count};
  if (w->tiling.stacks) {
    return (run){p->segments, p->positions, slots};
  }
  if (w->tiling.traversal == TT_OUTER_REDUCTION) {
    return (run){range_within(p->segments, w->tiling.run, index), p->positions, slots};
  }
  const int64_t segment = p->segment_runs <= 1 ? index : index / p->segment_runs;
  return (run){{p->segments.first + segment, 1},
               range_within(p->positions, w->tiling.run, index - segment * p->segment_runs),
               slots};
}

/* The parameter gradients of a row norm add up across slots, so there a run has only a few of them.
 */
static inline run row_norm_run_of(const work *w, const piece *p, int64_t index) {
  return (run){p->segments, p->positions,
               range_within((tt_range){0, p->slots.count}, w->tiling.run_rows, index)};
}

/* The part of a block that is the same all through a job, with the job's first elements. */
static inline block common_block(const work *w, bool streams) {
  const tt_job *job = w->job;
  static _Alignas(TT_CACHE_LINE) char zeros[VECTOR_BYTES];
  const tt_axes *slots = &w->layout.slots;
  block b = {.planes = 1,
             .present = tt_present_operands(job),
             .prepares = job->prepares,
             .streams = streams,
             .narrow_dtype = job->narrow_dtype,
             .settings = &job->settings};
  for (int i = 0; i < TT_OPERANDS; i++) {
    b.data[i] = tt_operand_at(job, i)->data ? tt_operand_at(job, i)->data : zeros;
    b.is_narrow[i] = tt_operand_at(job, i)->is_narrow;
    b.stride[i] = w->tiling.traversal == TT_OUTER_REDUCTION
                      ? w->layout.segments.strides[0][i] * w->tiling.layers
                      : (w->tiling.stacks ? &w->layout.segments : slots)->strides[0][i];
    b.plane_stride[i] = w->has_planes ? slots->strides[1][i] : 0;
  }
  for (int i = TT_MAX_INPUTS; i < TT_OPERANDS; i++) {
    b.streams &= (b.stride[i] | b.plane_stride[i]) % stream_alignment(job->form) == 0;
  }
  for (int i = 0; i < TT_MAX_INPUTS; i++) {
    b.is_splat[i] = job->input[i].is_splat;
    b.moving[i] = job->input[i].data && !b.is_splat[i] ? -1 : 0;
    b.present &= b.is_splat[i] ? ~TT_INPUT(i) : ~0U;
  }
  return b;
}

/* Points `data` at a position of a segment. Returns how many segments on are evenly spaced. */
static inline int64_t find_segment(const work *w, int64_t segment, int64_t position, char **data) {
  for (int i = 0; i < TT_OPERANDS; i++) {
    data[i] = w->common_block.data[i] + position * w->layout.steps[i];
  }
  return tt_advance(&w->layout.segments, segment, data);
}

/* One block for each evenly spaced stretch of slots. In an outer reduction it spans `layers`
 * layers. */
static inline void sweep_slots(const work *w, const piece *p, sweep_function *sweep, block *b,
                               char *const *data, tt_range slots, tt_range layers) {
  const tt_axes *axes = &w->layout.slots;
  const int64_t end = slots.first + slots.count;
  for (int64_t slot = slots.first, count = 0; slot < end; slot += count * b->planes) {
    memcpy(b->data, data, sizeof b->data);
    count = tt_min(tt_advance(axes, p->slots.first + slot, b->data), end - slot);
    b->planes = 1;
    if (w->has_planes && count == axes->extents[0]) {
      const int64_t plane = (p->slots.first + slot) / count % axes->extents[1];
      b->planes = tt_min(axes->extents[1] - plane, (end - slot) / count);
    }
    b->slot = layers.first * p->slots.count + slot;
    if (w->tiling.traversal == TT_OUTER_REDUCTION) {
      b->width = count * layers.count;
    } else {
      b->rows = count;
    }
    sweep(b);
  }
}

/* Deals segments to the layers in turn, as many rounds at a time as are evenly spaced. */
static inline void sweep_segments(const work *w, const piece *p, sweep_function *sweep, block *b,
                                  tt_range segments) {
  const int64_t layers = w->tiling.layers;
  int64_t layer = 0;
  b->earlier_rows = 0;
  for (int64_t done = 0; done < segments.count;) {
    char *data[TT_OPERANDS];
    const int64_t first = segments.first + done;
    const int64_t stretch = tt_min(find_segment(w, first, 0, data), segments.count - done);
    const int64_t dealt = tt_min(stretch, layers - layer);
    const int64_t joined = w->layout.layers_touch ? dealt : 1;
    b->rows = dealt == layers ? stretch / layers : 1;
    for (int64_t next = 0; next < dealt; next += joined) {
      if (next > 0) {
        find_segment(w, first + next, 0, data);
      }
      sweep_slots(w, p, sweep, b, data, (tt_range){0, p->slots.count},
                  (tt_range){layer + next, joined});
    }
    done += b->rows * dealt;
    layer += dealt;
    if (layer == layers) {
      layer = 0;
      b->earlier_rows += b->rows;
    }
  }
}

/* One block for each evenly spaced stretch of segments. */
static inline void sweep_stack(const work *w, const piece *p, sweep_function *sweep, block *b) {
  b->width = p->positions.count;
  for (b->slot = 0; b->slot < p->layers; b->slot += b->rows) {
    const int64_t stretch =
        find_segment(w, p->segments.first + b->slot, p->positions.first, b->data);
    b->rows = tt_min(stretch, p->layers - b->slot);
    tt_advance(&w->layout.slots, p->slots.first, b->data);
    sweep(b);
  }
}

static inline void sweep_run(const work *w, const piece *p, sweep_function *sweep, block *b,
                             run r) {
  if (w->tiling.traversal == TT_OUTER_REDUCTION) {
    sweep_segments(w, p, sweep, b, r.segments);
    return;
  }
  if (w->tiling.stacks) {
    sweep_stack(w, p, sweep, b);
    return;
  }
  char *data[TT_OPERANDS];
  find_segment(w, r.segments.first, r.positions.first, data);
  b->width = r.positions.count;
  sweep_slots(w, p, sweep, b, data, r.slots, (tt_range){0, 1});
}

#endif
