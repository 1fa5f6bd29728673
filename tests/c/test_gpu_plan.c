/* Every GPU plan can be launched, and covers its job. None of this needs a GPU. */
#include "harness/planning.h"
#include "plan/gpu/memo.h"
#include "plan/gpu/rnn/product.h"

#include <string.h>

enum { JOBS = 40000 };

static _Alignas(TT_VECTOR_BYTES) char somewhere[TT_VECTOR_BYTES];

static tt_form random_form(uint64_t *random) {
  tt_form form;
  do {
    form.formula = random_below(random, random_below(random, 2) ? TT_FORMULAS : 3);
    form.rule =
        random_below(random, tt_is_pointwise(form.formula) ? TT_GELU_TANH + 1 : TT_BINARY_KINDS);
    form.dtype = random_below(random, TT_DTYPES);
  } while (!tt_has_dtype(form.formula, form.dtype) || !tt_has_rule(form.formula, form.rule) ||
           (tt_is_norm(form.formula) && !tt_norm_has_form(form, true) &&
            !tt_norm_has_form(form, false)));
  return form;
}

static tt_traversal random_traversal(uint64_t *random, tt_form form) {
  if (form.dtype == TRIMTAB_INT8 || tt_is_modulation(form.formula) ||
      (tt_is_norm(form.formula) && form.rule == TT_ACROSS)) {
    return TT_OUTER_REDUCTION;
  }
  const bool has_rows = tt_is_norm(form.formula) && tt_norm_has_form(form, true);
  return has_rows && !tt_norm_has_form(form, false) ? TT_ROW_NORM
                                                    : random_below(random, 2 + has_rows);
}

static void choose_shape(uint64_t *random, tt_job *job) {
  const bool is_norm = tt_is_norm(job->form.formula);
  job->traversal = random_traversal(random, job->form);
  do {
    job->outer = random_below(random, 3) ? random_size(random, 22) : 1;
    job->group_size = is_norm && random_below(random, 2) ? random_size(random, 14) : 1;
    job->channels = job->group_size * random_size(random, job->group_size > 1 ? 8 : 22);
    job->segments =
        job->traversal == TT_ROW_NORM || random_below(random, 3) == 0 ? 1 : random_size(random, 24);
    job->length = job->traversal == TT_INNER_REDUCTION ? 1 + random_size(random, 30) : 1;
  } while ((double)job->outer * (double)job->channels * (double)job->segments *
               (double)job->length >
           0x1p33);
  job->group_size = job->traversal == TT_ROW_NORM ? job->channels : job->group_size;
}

/* Splits a row norm's rows among samples, and makes some operands 16-bit beside float32. */
static void add_samples_and_narrow_operands(uint64_t *random, tt_job *job) {
  if (job->traversal == TT_ROW_NORM && random_below(random, 3) == 0) {
    job->samples = tt_min(random_size(random, 10), tt_max(job->outer / 8, 1));
    job->outer = job->extents[0] = job->outer / job->samples * job->samples;
    for (int i = 0; i < TT_MAX_PARAMETERS; i++) {
      job->parameter[i].outer_stride =
          job->samples > 1 && random_below(random, 2) ? job->channels : 0;
    }
    for (int i = 0; i < TT_MAX_DPARAMS; i++) {
      job->dparam[i].to.outer_stride = job->parameter[i].outer_stride;
    }
  }
  const bool mixes = tt_mixes(job->form) && random_below(random, 2);
  for (int i = 0; mixes && i < TT_OPERANDS; i++) {
    tt_operand *operand = i < TT_MAX_INPUTS ? &job->input[i] : &job->output[i - TT_MAX_INPUTS];
    operand->is_narrow = operand->data && random_below(random, 2);
    job->narrow_dtype = operand->is_narrow ? TRIMTAB_BFLOAT16 : job->narrow_dtype;
  }
}

static tt_job random_job(uint64_t *random) {
  tt_job job = {random_form(random), .samples = 1, .outer_rank = 1, .segment_rank = 1};
  choose_shape(random, &job);
  const tt_signature signature = tt_signature_of(job.form);
  const bool is_norm = tt_is_norm(job.form.formula), is_row_norm = job.traversal == TT_ROW_NORM;
  job.reduces = signature.reduced > 0 &&
                (!is_norm || job.group_size > 1 || is_row_norm || random_below(random, 4));
  job.is_shared = is_norm && job.reduces && job.outer * job.group_size == 1 && !is_row_norm &&
                  job.form.dtype != TRIMTAB_INT8 && random_below(random, 2);
  job.extents[0] = job.outer, job.extents[1] = job.segments;
  const int64_t segment = job.channels * job.length;
  const int64_t outer_stride = job.outer > 1 ? job.segments * segment : 0;
  const tt_operand dense = {somewhere, false, false, job.length, {outer_stride, segment}};
  for (int i = 0; i < signature.inputs; i++) {
    job.input[i] = i == 0 || random_below(random, 4) ? dense : job.input[i];
  }
  for (int i = 0; i < signature.outputs; i++) {
    job.output[i] = dense;
  }
  for (int i = 0; i < signature.parameters; i++) {
    job.parameter[i].data = random_below(random, 4) ? somewhere : NULL;
  }
  for (int i = 0;
       i < tt_min(signature.dparams, is_row_norm ? tt_row_dparams(job.form) : TT_MAX_DPARAMS);
       i++) {
    job.dparam[i].to.data = random_below(random, 3) ? somewhere : NULL;
    job.dparam[i].to.outer_stride =
        (!is_norm || i == TT_DRESIDUAL) && !is_row_norm && job.outer > 1 ? job.channels : 0;
  }
  add_samples_and_narrow_operands(random, &job);
  return job;
}

#define REQUIRE(condition) require(condition, #condition, job, plan)

static void require(bool holds, const char *condition, const tt_job *job, const tt_gpu_plan *plan) {
  const tt_gpu_choice *choice = &plan->choice;
  if (!holds) {
    fail_msg("not %s: formula %d, rule %d, dtype %d, traversal %d, %ld x %ld / %ld x %ld x %ld; "
             "tile %d, "
             "lanes %d, parts %ld, steps %d",
             condition, job->form.formula, job->form.rule, job->form.dtype, job->traversal,
             job->outer, job->channels, job->group_size, job->segments, job->length, choice->tile,
             choice->lanes, choice->parts, plan->steps);
  }
}

static bool is_power_of_two(int64_t n) { return n == tt_power_of_two_up(n); }

static void check_rows(const tt_job *job, const tt_gpu_plan *plan) {
  const tt_gpu_choice *choice = &plan->choice;
  const int64_t part = (int64_t)choice->lanes * choice->items * tt_vector_elements(job->form.dtype);
  const bool is_long = tt_gpu_has_long_rows(job->form) && choice->slots == 1;
  REQUIRE(plan->threads <= TT_ROW_THREADS &&
          choice->items <= tt_gpu_max_items(job->form) * (is_long ? 2 : 1));
  REQUIRE(!is_long || choice->items > tt_gpu_max_items(job->form)); /* which picks its kernel */
  REQUIRE(choice->lanes % TT_WARP == 0 || (is_power_of_two(choice->lanes) && choice->parts == 1));
  REQUIRE(choice->lanes <= TT_WARP || choice->tile < 16); /* each row has a named barrier */
  REQUIRE(part * choice->parts >= job->channels && part * (choice->parts - 1) < job->channels);
  REQUIRE(plan->steps * choice->bands * choice->tile >= job->outer);
  REQUIRE(choice->bands % job->samples == 0); /* a block keeps to one sample's parameters */
  REQUIRE(plan->steps == 1 || tt_signature_of(job->form).dparams > 0);
}

static void check_strands(const tt_job *job, const tt_gpu_plan *plan) {
  const tt_gpu_choice *choice = &plan->choice;
  REQUIRE(plan->threads <= TT_TILE_THREADS);
  REQUIRE(plan->part_vectors * choice->parts >= tt_gpu_depth(job));
  REQUIRE(plan->steps <= 256); /* or long sums lose accuracy */
  REQUIRE(choice->slots >= tt_min(plan->steps, tt_gpu_stages(job->form)));
  REQUIRE(plan->kept == 0 || (job->reduces && !choice->split)); /* only a reduce fills those */
  REQUIRE(is_power_of_two(choice->lanes) ||
          (job->traversal == TT_OUTER_REDUCTION && choice->method != TT_WARP_REDUCE));
  if (choice->method == TT_WARP_REDUCE) {
    REQUIRE(!tt_is_norm(job->form.formula));
    REQUIRE((!job->reduces && !tt_has_dparams(job)) ||
            (choice->parts == 1 && plan->repeat.value == 1 &&
             choice->lanes <= (job->traversal == TT_INNER_REDUCTION ? TT_WARP : 1)));
    return;
  }
  REQUIRE(job->reduces || tt_has_dparams(job) || tt_is_norm(job->form.formula));
  REQUIRE(choice->tile % job->group_size == 0 ||
          (choice->tile < job->group_size && plan->repeat.value == 1));
  REQUIRE(plan->span * plan->spans.value >= job->channels);
  REQUIRE(choice->bands >= 1 && choice->bands <= job->outer);
  for (int i = 0; i < TT_MAX_DPARAMS; i++) {
    REQUIRE(!job->dparam[i].to.data || job->dparam[i].to.outer_stride == 0 ||
            choice->bands == job->outer);
  }
}

static void check_register(const tt_job *job, const tt_gpu_plan *plan) {
  const tt_gpu_choice *choice = &plan->choice;
  const tt_register_plan *registers = &plan->registers;
  const int64_t channels = job->outer * registers->width.value;
  REQUIRE(!job->is_shared);
  REQUIRE(registers->is_regular || tt_is_norm(job->form.formula));
  REQUIRE(plan->threads <= TT_REGISTER_THREADS &&
          choice->tile % registers->reducer_channels.value == 0);
  REQUIRE(choice->lanes == tt_gpu_reducer_threads(choice->lanes));
  REQUIRE(plan->cluster == 1 || registers->reducer_threads.value >= TT_WARP);
  REQUIRE(plan->steps <= 256); /* or long sums lose accuracy */
  REQUIRE(channels * registers->elements ==
          job->outer * job->channels * job->segments * job->length);
  REQUIRE(plan->blocks / choice->parts * choice->tile >= channels);
  REQUIRE(registers->part_elements * choice->parts >= registers->elements);
  REQUIRE(registers->part_elements * (choice->parts - 1) < registers->elements);
  REQUIRE(channels + choice->tile <= INT32_MAX);
}

static void check_register_rows(const tt_job *job, const tt_gpu_plan *plan) {
  const tt_gpu_choice *choice = &plan->choice;
  REQUIRE(!choice->split && plan->cluster == 1 && job->samples == 1);
  REQUIRE(plan->threads <= TT_ROW_THREADS);
  REQUIRE(choice->lanes == tt_gpu_reducer_threads(choice->lanes));
  REQUIRE((int64_t)choice->lanes * choice->items >= job->channels);
  REQUIRE(choice->items == TT_REGISTER_COLUMNS || job->form.formula == TT_NORM_FORWARD);
  REQUIRE(plan->steps <= 512); /* or long parameter gradients lose accuracy */
  REQUIRE(plan->steps * plan->blocks * choice->tile >= job->outer);
  REQUIRE((plan->blocks - 1) * choice->tile < job->outer);
}

static void check_elementwise(const tt_job *job, const tt_gpu_plan *plan) {
  const int64_t reach = plan->blocks * plan->threads *
                        tt_gpu_elementwise_items(plan->kernel.variant) *
                        tt_vector_elements(job->form.dtype);
  REQUIRE(!tt_has_dparams(job));
  REQUIRE(plan->elementwise.elements == job->outer * job->channels * job->segments * job->length);
  REQUIRE(reach >= plan->elementwise.elements && reach <= INT32_MAX);
}

static void check_plan(const tt_gpu *gpu, const tt_job *job, const tt_gpu_plan *plan) {
  const int64_t elements = job->outer * job->channels * job->segments * job->length;
  REQUIRE(tt_gpu_has_kernel(job->form.formula, job->form.dtype, plan->kernel));
  REQUIRE(plan->threads > 0 && plan->threads % TT_WARP == 0);
  REQUIRE(plan->blocks > 0 && (plan->blocks <= INT32_MAX || job->outer > INT32_MAX / 2));
  REQUIRE(plan->shared_bytes + TT_BLOCK_RESERVED_BYTES <= gpu->shared_bytes);
  REQUIRE(plan->cluster <= gpu->max_cluster && plan->blocks % plan->cluster == 0);
  REQUIRE(job->reduces || !plan->choice.split);
  REQUIRE(!job->is_shared || plan->choice.split == TT_THREE_LAUNCHES);
  REQUIRE(plan->choice.split != TT_TWO_LAUNCHES ||
          (plan->choice.method == TT_PIPELINED && job->traversal != TT_ROW_NORM));
  /* Scratch goes with the groups and the channels, and is otherwise a small part of the input. */
  const int64_t by_outer = job->dparam[TT_DRESIDUAL].to.data ? job->channels : plan->groups;
  const int64_t vectors = 64 * (job->outer * by_outer + job->channels) + (16 << 20);
  REQUIRE((int64_t)plan->scratch_bytes <=
          8 * vectors + elements * tt_dtype_bytes(job->form.dtype) / 2);
  (plan->choice.method == TT_REGISTER
       ? (job->traversal == TT_ROW_NORM ? check_register_rows : check_register)
   : plan->choice.method == TT_ELEMENTWISE ? check_elementwise
   : job->traversal == TT_ROW_NORM         ? check_rows
                                           : check_strands)(job, plan);
}

static void every_plan_fits_its_card_and_covers_its_job(void **state) {
  (void)state;
  uint64_t random = 1;
  int by_method[TT_ELEMENTWISE + 1] = {0};
  for (int i = 0; i < JOBS; i++) {
    const tt_job given = random_job(&random);
    for (const tt_gpu *gpu = gpus(); gpu < gpus() + GPU_COUNT; gpu++) {
      tt_job job = given;
      const tt_gpu_plan plan = tt_gpu_plan_job(gpu, &job);
      check_plan(gpu, &job, &plan);
      by_method[plan.choice.method]++;
    }
  }
  for (int method = 0; method < COUNT_OF(by_method); method++) {
    assert_true(by_method[method] > JOBS / 100);
  }
}

static bool lies_within(const tt_wanted *wanted, const void *data, int64_t bytes) {
  const int64_t last = (wanted->bytes - 1) / wanted->slice;
  const int64_t end = last * (wanted->pitch - wanted->slice) + wanted->bytes;
  return data && (uintptr_t)wanted->data >= (uintptr_t)data &&
         (uintptr_t)wanted->data + end <= (uintptr_t)data + bytes;
}

static bool lies_in_an_operand(const tt_wanted *wanted, const tt_job *job) {
  const int64_t elements = job->outer * job->channels * job->segments * job->length;
  const tt_array *weight = &job->parameter[0], *mean = &job->saved[0];
  const int64_t weights = tt_signature_of(job->form).by_segment ? job->segments : job->channels;
  return lies_within(wanted, job->input[0].data, elements * tt_operand_bytes(job, 0)) ||
         lies_within(wanted, weight->data, weights * tt_dtype_bytes(weight->dtype)) ||
         lies_within(wanted, mean->data,
                     job->outer * job->channels / job->group_size * tt_dtype_bytes(mean->dtype));
}

/* Far from any other operand, and maybe not aligned to a vector. Nothing is read there. */
static void *apart(uint64_t *random, uintptr_t operand) {
  /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
  return (void *)((operand << 40) + 8 * (uintptr_t)random_below(random, 2));
}

static void a_prefetch_asks_for_whole_vectors_within_the_operands(void **state) {
  (void)state;
  uint64_t random = 5;
  int in_one_run = 0, in_strips = 0;
  for (int i = 0; i < JOBS; i++) {
    tt_job given = random_job(&random);
    memset(given.input + 1, 0, sizeof given.input - sizeof *given.input);
    memset(given.parameter, 0, sizeof given.parameter);
    given.input[0].data = apart(&random, 1);
    given.parameter[0] = (tt_array){apart(&random, 2), given.form.dtype, .stride = 1};
    given.saved[0] = (tt_array){apart(&random, 3), TRIMTAB_FLOAT32,
                                .outer_stride = given.channels / given.group_size, .stride = 1};
    tt_job planned = given;
    const tt_gpu_plan chosen = tt_gpu_plan_job(gpus(), &planned), *plan = &chosen;
    const tt_job *job = &given;
    const tt_prefetch prefetch = tt_gpu_plan_prefetch(&planned, plan);
    REQUIRE(prefetch.blocks <= plan->blocks && prefetch.count <= TT_WARP);
    for (const tt_wanted *each = prefetch.wanted; each < prefetch.wanted + prefetch.count; each++) {
      REQUIRE(((uintptr_t)each->data | each->pitch | each->slice | each->bytes) % TT_VECTOR_BYTES ==
              0);
      REQUIRE(each->bytes <= (int64_t)prefetch.blocks * each->slice &&
              lies_in_an_operand(each, job));
      each->pitch == each->slice ? in_one_run++ : in_strips++;
    }
  }
  assert_true(in_one_run > JOBS && in_strips > 0);
}

static void a_prefetch_leaves_out_an_input_with_gaps(void **state) {
  (void)state;
  tt_job job = {.form = {TT_NORM_FORWARD, TT_IDENTITY, TRIMTAB_FLOAT32},
                .traversal = TT_ROW_NORM,
                .reduces = true,
                .outer = 64,
                .channels = 1024,
                .group_size = 1024,
                .segments = 1,
                .length = 1,
                .outer_rank = 1,
                .segment_rank = 1,
                .samples = 1,
                .extents = {64, 1}};
  const int64_t pitches[] = {1024, 2048, -1024, 0};
  for (int i = 0; i < COUNT_OF(pitches); i++) {
    job.input[TT_X] = (tt_operand){somewhere, false, false, 1, {pitches[i]}};
    const tt_gpu_plan plan = tt_gpu_plan_job(gpus(), &job);
    assert_int_equal(tt_gpu_plan_prefetch(&job, &plan).count, i == 0);
  }
}

static bool sum_alike(tt_gpu_choice one, tt_gpu_choice other) {
  return one.method == other.method && one.split == other.split && one.parts == other.parts &&
         one.lanes == other.lanes && one.items == other.items;
}

static void a_norm_is_cut_the_same_at_any_stride_and_alignment(void **state) {
  (void)state;
  uint64_t random = 4;
  for (int i = 0; i < JOBS; i++) {
    tt_job job = random_job(&random), loose = job;
    if (tt_is_norm(job.form.formula)) {
      loose.input[TT_X].data = somewhere + tt_dtype_bytes(job.form.dtype);
      loose.input[TT_X].strides[0] += 3;
      loose.input[TT_X].strides[1] += 1;
      loose.parameter[TT_WEIGHT].stride = 2;
      loose.input[TT_X].is_narrow = false; /* as when it is staged */
      assert_true(
          sum_alike(tt_gpu_plan_job(gpus(), &job).choice, tt_gpu_plan_job(gpus(), &loose).choice));
    }
  }
}

static void a_row_is_cut_the_same_among_any_number_of_rows(void **state) {
  (void)state;
  uint64_t random = 2;
  for (int i = 0; i < JOBS; i++) {
    tt_job job = random_job(&random);
    for (const tt_gpu *gpu = gpus();
         job.traversal == TT_ROW_NORM && job.samples == 1 && gpu < gpus() + GPU_COUNT; gpu++) {
      const tt_gpu_choice one = tt_gpu_plan_job(gpu, &job).choice;
      job.outer = job.extents[0] = random_size(&random, 16);
      assert_true(sum_alike(one, tt_gpu_plan_job(gpu, &job).choice));
    }
  }
}

static tt_gpu_choice no_search(const tt_gpu *gpu, const tt_job *job, int repeat) {
  (void)gpu, (void)job, (void)repeat;
  return (tt_gpu_choice){0};
}

/* Another card makes the planner forget. */
static tt_gpu_choice fresh_choice(tt_job job) {
  tt_gpu_memoised(no_search, gpus() + 1, &job, 1);
  return tt_gpu_plan_job(gpus(), &job).choice;
}

static void a_choice_does_not_depend_on_the_calls_before_it(void **state) {
  (void)state;
  uint64_t random = 6;
  for (int i = 0; i < JOBS / 4; i++) {
    tt_job before = random_job(&random), job = before;
    const int which = random_below(&random, 3);
    job.input[1].data = which == 0 ? NULL : job.input[1].data;
    job.dparam[TT_DRESIDUAL].to.outer_stride *= which != 1;
    job.input[0].strides[1] += which == 2;
    const tt_gpu_choice fresh = fresh_choice(job);
    fresh_choice(before);
    const tt_gpu_choice later = tt_gpu_plan_job(gpus(), &job).choice;
    assert_true(sum_alike(fresh, later) && fresh.tile == later.tile && fresh.slots == later.slots &&
                fresh.bands == later.bands);
  }
}

static tt_product random_product(uint64_t *random) {
  static const trimtab_dtype floats[] = {TRIMTAB_FLOAT32, TRIMTAB_FLOAT64, TRIMTAB_FLOAT16};
  tt_product product = {.dtype = floats[random_below(random, COUNT_OF(floats))], .terms = 1};
  product.allow_tf32 = random_below(random, 2);
  product.a_is_transposed = random_below(random, 2);
  product.count = 1 + random_below(random, TT_MAX_PRODUCTS);
  do {
    product.m = tt_min(random_size(random, 31), INT32_MAX);
    product.n = random_size(random, 14);
    product.k = tt_min(random_size(random, 31), INT32_MAX);
  } while (product.m * tt_max(product.n, product.k) + product.n * product.k > INT64_C(1) << 36);
  return product;
}

static void a_product_is_covered_and_summed_alike_at_any_alignment(void **state) {
  (void)state;
  uint64_t random = 3;
  for (int i = 0; i < JOBS; i++) {
    const tt_gpu *gpu = &gpus()[i % GPU_COUNT];
    tt_product product = random_product(&random);
    const tt_product_plan plan = tt_gpu_plan_product(gpu, &product);
    const tt_product_tile tile = tt_product_tile_of(plan.size);
    const int shared_bytes = tile.stages * tt_product_stage_bytes(tile) + TT_BLOCK_RESERVED_BYTES;
    assert_true(tile.resident * shared_bytes <= gpu->shared_bytes);
    assert_true(plan.tiles_down * tile.rows >= product.m);
    assert_true(plan.tiles_across * tile.columns >= product.n);
    assert_in_range(product.k, (plan.parts - 1) * plan.part_depth + 1,
                    plan.parts * plan.part_depth);
    assert_int_equal(plan.blocks, product.count * plan.tiles_down * plan.tiles_across * plan.parts);
    assert_in_range(plan.blocks, 1, INT32_MAX);

    product.b[0][0].data = somewhere + tt_dtype_bytes(product.dtype);
    const tt_product_plan shifted = tt_gpu_plan_product(gpu, &product);
    assert_true(!shifted.is_aligned && shifted.size != TT_WIDE_TILE);
    assert_int_equal(shifted.part_depth, plan.part_depth);
    assert_int_equal(shifted.scratch_bytes, plan.scratch_bytes);
  }
}

static void a_request_forces_a_plan_or_is_refused(void **state) {
  (void)state;
  tt_gpu gpu = gpus()[0];
  uint64_t random = 5;
  assert_ok(tt_gpu_read_request("variant:general,without:register", &gpu));
  assert_false(gpu.logs);
  for (int i = 0; i < JOBS / 10; i++) {
    tt_job job = random_job(&random);
    const tt_gpu_kernel kernel = tt_gpu_plan_job(&gpu, &job).kernel;
    assert_true(kernel.variant == TT_GENERAL && kernel.method != TT_REGISTER);
  }
  assert_ok(tt_gpu_read_request("lanes:64,log", &gpu));
  assert_true(gpu.logs && !gpu.logs_candidates && gpu.forced.lanes == 64 && !gpu.forced.variant);
  const char *const wrong[] = {"lanes", "lanes:0", "lanes:6x", "kernel:1", "logs", "log,,log"};
  for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++) {
    assert_refused(tt_gpu_read_request(wrong[i], &gpu), TRIMTAB_INVALID_ARGUMENT,
                   "TRIMTAB_GPU_PLAN");
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_plan_fits_its_card_and_covers_its_job),
      cmocka_unit_test(a_request_forces_a_plan_or_is_refused),
      cmocka_unit_test(a_prefetch_asks_for_whole_vectors_within_the_operands),
      cmocka_unit_test(a_prefetch_leaves_out_an_input_with_gaps),
      cmocka_unit_test(a_norm_is_cut_the_same_at_any_stride_and_alignment),
      cmocka_unit_test(a_row_is_cut_the_same_among_any_number_of_rows),
      cmocka_unit_test(a_choice_does_not_depend_on_the_calls_before_it),
      cmocka_unit_test(a_product_is_covered_and_summed_alike_at_any_alignment)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
