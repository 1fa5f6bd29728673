/* One round of one hidden unit of any cell, in each kind of scan. Whoever includes this defines
 * what formula/signature.h lists, and lane_tanh.
 *
 * A scan sets the carries to the states and sends cell_first_message; then for each step, for each
 * round, takes the products, calls cell_step and sends. A backward scan ends with one more round of
 * products, which it adds to the carry of h. */
#include "formula/cells/element.h"

#include "formula/cells/gru.h"
#include "formula/cells/lstm.h"
#include "formula/cells/rnn.h"

TT_FORMULA lane cell_first_message(tt_scan_kind kind, lane h) {
  return kind == TT_SCAN_BACKWARD ? lane_of(0) : h;
}

#define TT_STEP_OF(cell)                                                                           \
  (form.round.kind == TT_SCAN_FORWARD   ? cell##_forward(form, element)                            \
   : form.round.kind == TT_SCAN_TANGENT ? cell##_tangent(form, element)                            \
                                        : cell##_backward(form, element))

TT_FORMULA void cell_step(cell_form form, cell_element *element) {
  if (form.round.cell == TT_RNN) {
    TT_STEP_OF(rnn);
  } else if (form.round.cell == TT_LSTM || form.round.cell == TT_PROJECTED_LSTM) {
    TT_STEP_OF(lstm);
  } else {
    TT_STEP_OF(gru);
  }
}
