/* Inputs that broke other libraries' recurrent layers, and properties that need no reference. */
#include "rnn/net.h"

#include <sys/wait.h>
#include <unistd.h>

enum { W = WEIGHTS + INPUT_WEIGHT, R = WEIGHTS + RECURRENT_WEIGHT, SECONDS_UNTIL_HUNG = 120 };

/* ---- Known answers ---- */

/* The numbers are PyTorch's: h, the gradient of its sum for h0, and the gradient of that sum. */
static void a_layer_agrees_with_pytorch_to_second_order(void **state) {
  (void)state;
  rnn_case c = rnn_plain_case(RESET_AFTER, TRIMTAB_FLOAT64, 3, 1, 2);
  c.is_layer = true;
  c.inputs = 2;
  c.arrangement.absent = BIT(DY) | BIT(DDX) | WHOLE_SET(DDWEIGHTS);
  open_net(c);
  const int inputs[] = {X, H0, W, R, WEIGHTS + INPUT_BIAS, WEIGHTS + RECURRENT_BIAS};
  for (int k = 0; k < COUNT_OF(inputs); k++) {
    for (int64_t i = 0; i < count_of(inputs[k]); i++) {
      set(inputs[k], i, sin(1.7 * (double)i + k));
    }
  }
  fill(DH_FINAL, 1);
  fill(DDH0, 1);
  const double expected[PASSES][2] = {{-0.179209400046397, 0.286618824025941},
                                      {0.258299157699348, -0.127594095664863},
                                      {-0.264025086152897, -0.00245884187824058}};
  for (int i = 0; i < 2 * PASSES; i++) {
    run(i / 2);
    assert_near(get(i / 2 == FORWARD ? H_FINAL : DH0, i % 2), expected[i / 2][i % 2], 1e-14);
  }
}

/* With these gates, h = p / 2 + (2 + p) / 2. */
static void it_counts_65536_steps(void **state) {
  (void)state;
  enum { STEPS = 65536 };
  rnn_case c = rnn_plain_case(RESET_AFTER, TRIMTAB_FLOAT32, STEPS, 1, 1);
  c.options.gate_activation = c.options.candidate_activation = TRIMTAB_IDENTITY;
  c.arrangement.absent = BIT(H0) | BIT(DY) | IN_EACH_SET(INPUT_BIAS) | IN_EACH_SET(RECURRENT_BIAS);
  open_net(c);
  for (int64_t i = 0; i < count_of(X); i++) {
    set(X, i, i % 3 == 0 ? 1 : i % 3 == 1 ? 0.5 : 2);
    set(R, i % 3, i % 3 == 2);
  }
  fill(DH_FINAL, 3);
  run(BACKWARD);
  for (int t = 0; t < STEPS; t++) {
    assert_near(get(Y, t), t + 1, 0);
  }
  assert_near(get(DH0, 0), 3, 0);
}

static void an_empty_sequence_keeps_its_initial_state(void **state) {
  (void)state;
  enum { HIDDEN = 5 };
  for (int steps = 0; steps <= 4; steps += 4) {
    rnn_case c = rnn_plain_case(RESET_AFTER, TRIMTAB_FLOAT32, steps, 3, HIDDEN);
    c.ends = steps ? BY_LENGTHS : ALL_STEPS;
    open_net(c);
    if (steps) {
      set(LENGTHS, 1, 0);
    }
    run(BACKWARD);
    for (int i = HIDDEN; i < 2 * HIDDEN; i++) {
      assert_near(get(H_FINAL, i), get(H0, i), 0);
      assert_near(get(DH0, i), get(DH_FINAL, i), 0);
    }
  }
}

/* With u shut, h is the sign of x_c, and no gradient is left. */
static void huge_inputs_saturate_the_gates(void **state) {
  (void)state;
  enum { HIDDEN = 4 };
  const double magnitudes[HIDDEN] = {800, 6e4, 1e30, INFINITY};
  for (int dtype = 0; dtype < DTYPES; dtype++) {
    open_net(rnn_plain_case(RESET_AFTER, dtype, 2, 1, HIDDEN));
    for (int64_t i = 0; i < count_of(X); i++) {
      const bool is_negative = i / HIDDEN % 3 == 1 || i >= count_of(X) / 2;
      set(X, i, is_negative ? -magnitudes[i % HIDDEN] : magnitudes[i % HIDDEN]);
    }
    run(FORWARD);
    for (int64_t i = 0; i < count_of(Y); i++) {
      assert_near(get(Y, i), i < HIDDEN ? 1 : -1, 1e-6);
    }
    for (int which = BACKWARD; which < PASSES; which++) {
      run(which);
      for (int64_t i = 0; i < count_of(DX); i++) {
        assert_near(get(DX, i), 0, 1e-30);
      }
    }
  }
}

static const int64_t FAR = (INT64_C(1) << 32) + 64;
static const size_t FAR_BYTES = sizeof(float) * ((UINT64_C(1) << 32) + 128);

/* Moves the two steps of x more than 2^32 elements apart, into memory that the caller unmaps. */
static float *move_steps_apart(int width) {
  float *apart = reserve(FAR_BYTES);
  for (int i = 0; i < 2 * width; i++) {
    apart[i / width * FAR + i % width] = (float)get(X, i);
  }
  net.views[X].data = apart;
  net.views[X].strides[0] = FAR;
  return apart;
}

static void offsets_pass_32_bits(void **state) {
  (void)state;
  open_net(rnn_plain_case(RESET_AFTER, TRIMTAB_FLOAT32, 2, 1, 5));
  run(FORWARD);
  const array y = copy_of(Y);
  float *apart = move_steps_apart(15);
  net.views[Y].data = apart + 32;
  net.views[Y].strides[0] = FAR;
  run(FORWARD);
  for (int i = 0; i < 10; i++) {
    assert_near(apart[32 + i / 5 * FAR + i % 5], array_get(&y, i), 0);
  }
  munmap(apart, FAR_BYTES);
}

/* BLAS takes an int for the pitch of x, which would wrap to 64 here. */
static void a_layer_whose_pitch_passes_32_bits(void **state) {
  (void)state;
  rnn_case layer = rnn_plain_case(RESET_AFTER, TRIMTAB_FLOAT32, 2, 1, 5);
  layer.is_layer = true, layer.inputs = 4;
  open_net(layer);
  run(FORWARD);
  const array y = copy_of(Y);
  float *apart = move_steps_apart(4);
  run(FORWARD);
  for (int i = 0; i < 10; i++) {
    assert_near(get(Y, i), array_get(&y, i), 1e-6); /* BLAS may have summed in another order */
  }
  munmap(apart, FAR_BYTES);
}

/* ---- Finite differences ---- */

static const struct {
  int value, gradient, direction;
} variables[] = {
    {X, DX, DDX},
    {H0, DH0, DDH0},
    {W, DWEIGHTS + INPUT_WEIGHT, DDWEIGHTS + INPUT_WEIGHT},
    {R, DWEIGHTS + RECURRENT_WEIGHT, DDWEIGHTS + RECURRENT_WEIGHT},
    {WEIGHTS + BIASES, DWEIGHTS + BIASES, DDWEIGHTS + BIASES},
    {C0, DC0, DDC0},
    {WEIGHTS + PEEPHOLES, DWEIGHTS + PEEPHOLES, DDWEIGHTS + PEEPHOLES},
    {WEIGHTS + PROJECTION_WEIGHT, DWEIGHTS + PROJECTION_WEIGHT, DDWEIGHTS + PROJECTION_WEIGHT}};

static void move_along_the_direction(double distance) {
  for (int v = 0; v < COUNT_OF(variables); v++) {
    const int value = variables[v].value;
    for (int64_t i = 0; i < count_of(value); i++) {
      set(value, i, get(value, i) + distance * get(variables[v].direction, i));
    }
  }
}

static double dot(int one, int other) {
  double sum = 0;
  for (int64_t i = 0; i < count_of(one); i++) {
    sum += get(one, i) * get(other, i);
  }
  return sum;
}

static void gradients_agree_with_finite_differences(void **state) {
  (void)state;
  const double step = 1e-5;
  for (int turn = 0; turn < 2 * FORMS; turn++) {
    rnn_case c = rnn_plain_case(turn / 2, TRIMTAB_FLOAT64, 6, 3, 5);
    c.options.update_selects_candidate = c.options.reverse = c.has_resets = turn % 2;
    c.has_peepholes = c.cell == LSTM && turn % 2;
    c.is_layer = c.joins_biases = true;
    c.inputs = 4;
    open_net(c);
    array sides[2][RNN_TENSORS];
    for (int side = 0; side < 2; side++) {
      move_along_the_direction(side ? -2 * step : step);
      run(BACKWARD);
      for (rnn_tensor tensor = X; tensor < RNN_TENSORS; tensor++) {
        sides[side][tensor] = copy_of(tensor);
      }
    }
    move_along_the_direction(step);
    run(DOUBLE_BACKWARD);
    for (int v = -2; v < COUNT_OF(variables); v++) {
      const int of = v == -2 ? Y : v == -1 ? H_FINAL : variables[v].gradient;
      for (int64_t i = 0; i < count_of(of); i++) {
        const double slope =
            (array_get(&sides[0][of], i) - array_get(&sides[1][of], i)) / (2 * step);
        assert_near(get(of == Y ? DDY : of == H_FINAL ? DDH_FINAL : of, i), slope, 1e-7);
      }
    }
    /* The backward pass is the transpose of the derivative that was just checked. */
    double gap = dot(DY, DDY) + dot(DH_FINAL, DDH_FINAL) + dot(DC_FINAL, DDC_FINAL);
    run(BACKWARD);
    for (int v = 0; v < COUNT_OF(variables); v++) {
      gap -= dot(variables[v].gradient, variables[v].direction);
    }
    assert_near(gap, 0, 1e-12);
  }
}

/* ---- The same bits ---- */

/* Narrows the view of a tensor of rows to some of its steps. */
static void take_steps(rnn_tensor tensor, int64_t first, int64_t count) {
  trimtab_tensor *t = &net.views[tensor];
  t->data = (char *)net.data.tensors[tensor].data + first * t->strides[0] * dtype_bytes(t->dtype);
  t->shape[0] = count;
}

static void run_piece(int64_t first, int64_t count) {
  take_steps(X, first, count);
  take_steps(Y, first, count);
  run(FORWARD);
}

static void run_step(int64_t t) {
  take_steps(X, t, 1);
  const trimtab_tensor x = tensor_of(net.views[X].data, net.c.dtype,
                                     SHAPE(net.c.batch, gates_of(&net.c) * net.c.hidden));
  net.present[X] = &x;
  run_directly(rnn_pack_and_step, &net.operation, net.present);
  net.present[X] = &net.views[X];
}

static void pieces_and_steps_equal_the_whole(void **state) {
  (void)state;
  for (int i = 0; i < FORMS * DTYPES; i++) {
    open_net(rnn_plain_case(i % FORMS, i / FORMS, 12, 3, 37));
    run(FORWARD);
    const array y = copy_of(Y), h_final = copy_of(H_FINAL), h0 = copy_of(H0), c0 = copy_of(C0);
    fill(Y, NAN);
    net.present[GATES] = NULL;
    net.present[H_FINAL] = &net.views[H0];
    net.present[C_FINAL] = net.present[C0];
    run_piece(0, 5);
    run_piece(5, 0);
    run_piece(5, 1);
    run_piece(6, 6);
    assert_same_bits(Y, &y);
    assert_same_bits(H0, &h_final);
    memcpy(net.views[H0].data, h0.data, array_bytes(&h0));
    memcpy(net.views[C0].data, c0.data, array_bytes(&c0));
    for (int64_t t = 0; t < net.c.steps; t++) {
      run_step(t);
    }
    assert_same_bits(H0, &h_final);
  }
}

static void a_sequence_ignores_the_size_of_its_batch(void **state) {
  (void)state;
  rnn_case c = rnn_plain_case(RESET_AFTER, TRIMTAB_FLOAT32, 3, 256, 20);
  c.options.batch_major = true;
  open_net(c);
  run(DOUBLE_BACKWARD);
  const array ddy = copy_of(DDY), dx = copy_of(DX);
  for (int batch = 255; batch > 0; batch /= 6) {
    for (rnn_tensor tensor = X; tensor < LENGTHS; tensor++) {
      net.views[tensor].shape[0] = batch;
    }
    run(DOUBLE_BACKWARD);
    assert_same_bits(DDY, &ddy);
    assert_same_bits(DX, &dx);
  }
}

/* Sequence 1 gets a NaN in its h0, or in its x at a reset. */
static void nan_stays_in_its_sequence_and_stops_at_a_reset(void **state) {
  (void)state;
  enum { BATCH = 3, HIDDEN = 7, RESET_ROW = 3 * BATCH + 1 };
  for (int i = 0; i < 2 * FORMS * DTYPES; i++) {
    rnn_case c = rnn_plain_case(i / 2 % FORMS, i / 2 / FORMS, 6, BATCH, HIDDEN);
    const bool comes_before = i % 2;
    c.has_resets = true;
    open_net(c);
    fill(RESETS, 0);
    set(RESETS, RESET_ROW, 1);
    run(DOUBLE_BACKWARD);
    const array clean[] = {copy_of(Y), copy_of(DDY), copy_of(DX)};
    const int outputs[] = {Y, DDY, DX};
    set(comes_before ? H0 : X,
        comes_before ? outputs_of(&c)
                     : (int64_t)RESET_ROW * gates_of(&c) * HIDDEN + (c.cell == GRU ? HIDDEN : 0),
        NAN);
    run(DOUBLE_BACKWARD);
    for (int k = 0; k < COUNT_OF(outputs); k++) {
      const int64_t width = count_of(outputs[k]) / net.data.rows;
      for (int64_t at = 0; at < count_of(outputs[k]); at++) {
        const int64_t row = at / width;
        if (row % BATCH != 1 || (row < RESET_ROW) != comes_before) {
          assert_near(get(outputs[k], at), array_get(&clean[k], at), 0);
        } else if (row != RESET_ROW && row != 1) {
          assert_true(isnan(get(outputs[k], at)));
        }
      }
    }
  }
}

static int tasks_run;

/* `pool` says whether to start with the last. */
static void one_after_another(void *pool, int64_t count, trimtab_task task, void *task_state) {
  for (int64_t i = 0; i < count; i++) {
    const int64_t item = pool ? count - 1 - i : i;
    task(item, item + 1, task_state);
    tasks_run++;
  }
}

/* At batch 1 threads share out the units, and must meet at every step. */
static void any_threads_give_the_same_bits(void **state) {
  (void)state;
  const uint64_t outputs =
      rnn_family.passes[FORWARD].outputs | rnn_family.passes[DOUBLE_BACKWARD].outputs;
  for (int i = 0; i < 3 * FORMS; i++) {
    const int64_t steps = i % 3 == 2 ? 1 : quick_by_environment() ? 2 : 8;
    rnn_case c =
        rnn_plain_case(i / 3, TRIMTAB_FLOAT32, steps, i % 3 == 1 ? 45 : 1, i % 3 == 1 ? 140 : 600);
    c.is_layer = steps == 1;
    c.inputs = c.is_layer ? 100 : 0;
    open_net(c);
    trimtab_context context = TRIMTAB_CONTEXT_INIT;
    array first[RNN_TENSORS];
    tasks_run = 0;
    for (int turn = 0; turn < 6; turn++) {
      context.threads = turn < 3 ? turn + 1 : 7;
      context.parallel_for = turn < 4 ? NULL : one_after_another;
      context.pool = turn == 5 ? &context : NULL;
      run_in(context, DOUBLE_BACKWARD);
      for (rnn_tensor tensor = X; tensor < RNN_TENSORS; tensor++) {
        if (BIT(tensor) & outputs && net.present[tensor]) {
          first[tensor] = turn ? first[tensor] : copy_of(tensor);
          assert_same_bits(tensor, &first[tensor]);
          fill(tensor, NAN);
        }
      }
    }
    assert_true(tasks_run > 0);
  }
}

static void a_child_forked_after_a_threaded_call_finishes(void **state) {
  (void)state;
  trimtab_context context = TRIMTAB_CONTEXT_INIT;
  context.threads = 2;
  open_net(rnn_plain_case(RESET_AFTER, TRIMTAB_FLOAT32, 4, 1, 600));
  run_in(context, FORWARD);
  const pid_t child = fork();
  if (child == 0) {
    alarm(SECONDS_UNTIL_HUNG);
    run_in(context, FORWARD);
    _exit(0);
  }
  int status = -1;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_layer_agrees_with_pytorch_to_second_order),
      cmocka_unit_test(it_counts_65536_steps),
      cmocka_unit_test(an_empty_sequence_keeps_its_initial_state),
      cmocka_unit_test(huge_inputs_saturate_the_gates),
      cmocka_unit_test(offsets_pass_32_bits),
      cmocka_unit_test(a_layer_whose_pitch_passes_32_bits),
      cmocka_unit_test(gradients_agree_with_finite_differences),
      cmocka_unit_test(pieces_and_steps_equal_the_whole),
      cmocka_unit_test(a_sequence_ignores_the_size_of_its_batch),
      cmocka_unit_test(nan_stays_in_its_sequence_and_stops_at_a_reset),
      cmocka_unit_test(any_threads_give_the_same_bits),
      cmocka_unit_test(a_child_forked_after_a_threaded_call_finishes)};
  host = worker_open(&on_the_cpu);
  const int status = RUN_ON_CPU_PATH(tests);
  worker_close(&host);
  return status;
}
