/* The GRU's forward pass: a layer's projection, and one scan. */
#include "ops/rnn/operations.h"

static tt_blocks projected_x(tt_gru_call *c, const trimtab_tensor *x) {
  if (!tt_gru_is_layer(c)) {
    return tt_gru_read(c, x, TT_GATES);
  }
  const tt_blocks projected = tt_gru_take_operands(c, TT_GATES, true);
  tt_gru_project(c, projected, x, &c->weights.input, false);
  return projected;
}

static void plan_forward(tt_gru_call *c, const void *given) {
  const tt_gru_tensors *args = given;
  tt_gru_read_resets(c);
  const tt_blocks x = projected_x(c, args->x);
  const tt_gru_output y = tt_gru_open_scanned(c, args->y, 1);
  const tt_gru_output gates = tt_gru_open_scanned(c, args->gates, TT_SAVED_VALUES);
  const tt_gru_output h_final = tt_gru_open_output(c, args->h_final, 1);
  tt_scan scan;
  tt_gru_begin_scan(c, &scan, TT_SCAN_FORWARD, tt_gru_pack(c, TT_FOR_FORWARD), &c->weights);
  scan.initial = tt_gru_read_rows(c, args->h0);
  scan.final = tt_gru_block(c, h_final.blocks, 0);
  tt_gru_set_gates(c, scan.input + TT_FORWARD_X, x);
  tt_gru_set_operands(c, scan.output + TT_SAVED_R, gates.blocks);
  tt_gru_set_operands(c, scan.output + TT_FORWARD_Y, y.blocks);
  tt_gru_scan(c, &scan);
  tt_gru_close_output(c, &y);
  tt_gru_close_output(c, &gates);
  tt_gru_close_output(c, &h_final);
}

static trimtab_status forward(tt_request *request) {
  tt_gru_call c;
  tt_gru_tensors args;
  TT_TRY(tt_gru_open_pass(&c, request, &args));
  return args.y || args.h_final || args.gates ? tt_gru_finish(&c, plan_forward, &args)
                                              : tt_call_demand(&c.call, 0);
}

/* y and the gates have their rows in the order of x's. It is for the pass to refuse any sequences
 * that do not fit x. */
static trimtab_status describe(const tt_request *request, int row, trimtab_tensor *output) {
  const tt_argument *arguments = request->arguments;
  const trimtab_gru *gru = &request->options.gru;
  tt_gru_sizes sizes;
  TT_TRY(tt_gru_find_sizes(gru, &arguments[tt_find_row(request->pass, "input_weight")], &sizes));
  trimtab_tensor rows = *arguments[0].tensor;
  if (arguments[row].use & TT_LIKE_H) {
    const trimtab_tensor *offsets = arguments[tt_find_row(request->pass, "offsets")].tensor;
    const int64_t batch = offsets          ? tt_max(tt_count(offsets) - 1, 0)
                          : rows.rank == 3 ? rows.shape[!gru->batch_major]
                                           : 0;
    *output = trimtab_dense(NULL, rows.dtype, 2, (int64_t[]){batch, sizes.hidden});
    output->device = rows.device;
    return TRIMTAB_OK;
  }
  const int last = (int)tt_max(rows.rank - 1, 0);
  rows.rank = last + 1, rows.strides[last] = 0; /* which leaves that axis the fastest */
  rows.shape[last] = arguments[row].use & TT_LIKE_Y ? sizes.hidden : TT_SAVED_VALUES * sizes.hidden;
  *output = rows, output->data = NULL;
  tt_set_strides(output, &(const trimtab_tensor *){&rows}, 1);
  return TRIMTAB_OK;
}

#define ARGS trimtab_gru_forward_args
static const tt_row ROWS[] = {
    TT_GRU_ROW(x, TT_LIKE_X | TT_REQUIRED),
    TT_GRU_ROW(h0, TT_LIKE_H | TT_IN_PLACE),
    TT_GRU_ROW(y, TT_LIKE_Y | TT_WRITTEN),
    TT_GRU_ROW(h_final, TT_LIKE_H | TT_WRITTEN | TT_IN_PLACE),
    TT_GRU_ROW(gates, TT_LIKE_GATES | TT_WRITTEN),
    TT_SEQUENCE_ROWS,
    TT_WEIGHT_ROWS,
    TT_NO_WEIGHT_ROWS,
    TT_NO_WEIGHT_ROWS,
};
TT_DEFINE_PASS(gru_forward, gru, ROWS, .plan = forward, .describe = describe,
               .scalars = {TT_LONGEST})
