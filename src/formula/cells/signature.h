/* A recurrent cell as data: its gates, states, saved values and rounds, and the operands that each
 * round reads and writes. Scans, planners and products know a cell by this alone. */
#ifndef TT_FORMULA_CELLS_SIGNATURE_H
#define TT_FORMULA_CELLS_SIGNATURE_H

#include "core/dtype.h"

/* A gate has a block of x and a recurrent matrix. The first `plain` matrices take the previous h,
 * and their products are just added to x. One more may be *odd*, and has the operand `aux`: as its
 * input if it has a second round to itself, and as its product's gradient if `has_daux`. */
/* clang-format off */
#define TT_EACH_CELL(X)                                                                            \
  X(GRU_RESET_AFTER,  .gates = 3, .matrices = 3, .plain = 2, .rounds = 1, .states = 1, .carries = 1, .saved = 4, .biases = 4, .has_daux = true)  \
  X(GRU_RESET_BEFORE, .gates = 3, .matrices = 3, .plain = 2, .rounds = 2, .states = 1, .carries = 3, .saved = 4, .biases = 4)  \
  X(LSTM,             .gates = 4, .matrices = 4, .plain = 4, .rounds = 1, .states = 2, .carries = 2, .saved = 5, .biases = 4)  \
  X(PROJECTED_LSTM,   .gates = 4, .matrices = 5, .plain = 4, .rounds = 2, .states = 2, .carries = 2, .saved = 6, .biases = 4, .has_daux = true)  \
  X(RNN,              .gates = 1, .matrices = 1, .plain = 1, .rounds = 1, .states = 1, .carries = 1, .saved = 0, .biases = 1)
/* clang-format on */

#define TT_LIST_CELL(name, ...) TT_##name,
typedef enum tt_cell { TT_EACH_CELL(TT_LIST_CELL) TT_CELLS } tt_cell;

typedef struct tt_cell_signature {
  int gates, matrices, plain; /* a matrix past the gates projects h */
  int rounds;                 /* of products, in a step */
  int states;                 /* h, and then c, which has peepholes */
  int carries;                /* the states, and what passes from one round to the next */
  int saved;                  /* with two rounds, aux is the last; with none, y serves */
  int biases;                 /* one for each gate, and then the odd gate's recurrent one */
  bool has_daux;
} tt_cell_signature;

/* The most that any cell has. */
enum {
  TT_GATES = 4,
  TT_MATRICES = 5,
  TT_ROUNDS = 2,
  TT_STATES = 2,
  TT_CARRIES = 3,
  TT_SAVED_VALUES = 6,
  TT_PEEPHOLES = 3
};

TT_CONSTEXPR tt_cell_signature tt_cell_of(tt_cell cell) {
#define TT_DESCRIBE_CELL(name, ...)                                                                \
  if (cell == TT_##name) {                                                                         \
    const tt_cell_signature signature = {__VA_ARGS__};                                             \
    return signature;                                                                              \
  }
  TT_EACH_CELL(TT_DESCRIBE_CELL)
  __builtin_unreachable();
}

/* The gates, and then the further saved values. */
enum { TT_GRU_R, TT_GRU_U, TT_GRU_C, TT_GRU_AUX };
enum { TT_LSTM_I, TT_LSTM_F, TT_LSTM_G, TT_LSTM_O, TT_LSTM_C, TT_LSTM_AUX };
enum { TT_STATE_H, TT_STATE_C };

/* ---- Operands ---- */

typedef enum tt_scan_kind {
  TT_SCAN_FORWARD,
  TT_SCAN_TANGENT, /* the forward scan's derivative along a direction */
  TT_SCAN_BACKWARD,
  TT_SCAN_KINDS
} tt_scan_kind;

/* Its inputs are the gates' x, and its outputs start with the saved values. */
enum { TT_FORWARD_Y = TT_SAVED_VALUES };

/* The double backward pass runs a backward scan, a tangent scan, and a backward scan again. The
 * last has no dy. Instead the tangent scan's `sources` are added to its gradients: those of the
 * gates' inputs, of aux and of the previous states. */
enum { TT_SOURCE_AUX = TT_GATES, TT_SOURCE_PREVIOUS, TT_SOURCES = TT_SOURCE_PREVIOUS + TT_STATES };

/* Inputs start with the saved values. */
enum {
  TT_BACKWARD_STATES = TT_SAVED_VALUES, /* read one step back, and at the first step from `start` */
  TT_BACKWARD_DY = TT_BACKWARD_STATES + TT_STATES,
  TT_BACKWARD_SOURCES,
  TT_BACKWARD_INPUTS = TT_BACKWARD_SOURCES + TT_SOURCES
};
enum {
  TT_BACKWARD_DX,
  TT_BACKWARD_DAUX = TT_BACKWARD_DX + TT_GATES,
  TT_BACKWARD_PREVIOUS, /* the states that each step started from */
  /* The whole gradients of those that it gave; h's is from before a projection. */
  TT_BACKWARD_DSTATES = TT_BACKWARD_PREVIOUS + TT_STATES,
  TT_BACKWARD_DPEEPHOLES = TT_BACKWARD_DSTATES + TT_STATES /* each row's term of the sum */
};

/* Inputs start with the saved values, and go on with what the first backward scan gave. */
enum {
  TT_TANGENT_PREVIOUS = TT_SAVED_VALUES, /* the last of the states */
  TT_TANGENT_DSTATES,
  TT_TANGENT_DAUX = TT_TANGENT_DSTATES + TT_STATES,
  TT_TANGENT_X,
  TT_TANGENT_PRODUCTS = TT_TANGENT_X + TT_GATES, /* with the direction for each matrix */
  TT_TANGENT_INPUTS = TT_TANGENT_PRODUCTS + TT_MATRICES
};
enum {
  TT_TANGENT_SOURCES, /* without the terms that have the direction for weights in a product */
  TT_TANGENT_Y = TT_TANGENT_SOURCES + TT_SOURCES,
  TT_TANGENT_OF_PREVIOUS,
  TT_TANGENT_OF_AUX,
  TT_TANGENT_DPEEPHOLES, /* the terms that have the tangent of c */
  TT_TANGENT_OUTPUTS = TT_TANGENT_DPEEPHOLES + TT_PEEPHOLES
};

enum { TT_SCAN_INPUTS = TT_TANGENT_INPUTS, TT_SCAN_OUTPUTS = TT_TANGENT_OUTPUTS };

/* ---- Rounds ---- */

/* One round of one kind of scan. */
typedef struct tt_round {
  tt_cell cell;
  tt_scan_kind kind;
  int index;
} tt_round;

TT_CONSTEXPR bool tt_is_last(tt_round round) {
  return round.index + 1 == tt_cell_of(round.cell).rounds;
}

TT_CONSTEXPR tt_round tt_round_after(tt_round round) {
  round.index = tt_is_last(round) ? 0 : 1;
  return round;
}

TT_CONSTEXPR int tt_first_matrix(tt_round round) {
  return round.index == 0 ? 0 : tt_cell_of(round.cell).plain;
}

TT_CONSTEXPR int tt_matrix_count(tt_round round) {
  const tt_cell_signature cell = tt_cell_of(round.cell);
  return (tt_is_last(round) ? cell.matrices : cell.plain) - tt_first_matrix(round);
}

/* The vectors that a round's products take, which the round before it sent: one for all of its
 * matrices, or one for each. */
TT_CONSTEXPR int tt_message_count(tt_round round) {
  return round.kind == TT_SCAN_BACKWARD ? tt_matrix_count(round) : 1;
}

TT_CONSTEXPR bool tt_projects(tt_cell cell) {
  return tt_cell_of(cell).matrices > tt_cell_of(cell).gates;
}

/* Its units and operands are as wide as a projected h. The other round's products are as deep. */
TT_CONSTEXPR bool tt_is_narrow(tt_round round) {
  return tt_projects(round.cell) && round.index == (round.kind != TT_SCAN_BACKWARD);
}

TT_CONSTEXPR int tt_carries_read(tt_round round) {
  return round.index == 0 ? tt_cell_of(round.cell).states : tt_cell_of(round.cell).carries;
}

TT_CONSTEXPR int tt_carries_written(tt_round round) {
  return tt_carries_read(tt_round_after(round));
}

/* Sets of operands are bit masks. */
TT_CONSTEXPR unsigned tt_bit(int index) { return 1U << index; }
TT_CONSTEXPR unsigned tt_bits(int first, int count) { return (tt_bit(count) - 1) << first; }

typedef struct tt_operand_sets {
  unsigned read, written;
} tt_operand_sets;

TT_CONSTEXPR unsigned tt_sources_of(tt_cell_signature cell) {
  return tt_bits(0, cell.gates) | tt_bits(TT_SOURCE_AUX, cell.matrices - cell.plain) |
         tt_bits(TT_SOURCE_PREVIOUS, cell.states);
}

TT_CONSTEXPR tt_operand_sets tt_operands_of_step(tt_cell_signature cell, tt_scan_kind kind) {
  const unsigned saved = tt_bits(0, cell.saved > 0 ? cell.saved - (cell.rounds - 1) : 1);
  const int peepholes = cell.states > TT_STATE_C ? TT_PEEPHOLES : 0;
  const tt_operand_sets forward = {tt_bits(0, cell.gates),
                                   tt_bits(0, cell.saved) | tt_bit(TT_FORWARD_Y)};
  const tt_operand_sets backward = {
      saved | tt_bits(TT_BACKWARD_STATES, cell.states) | tt_bit(TT_BACKWARD_DY) |
          tt_sources_of(cell) << TT_BACKWARD_SOURCES,
      tt_bits(TT_BACKWARD_DX, cell.gates) | tt_bits(TT_BACKWARD_DAUX, cell.matrices - cell.plain) |
          tt_bits(TT_BACKWARD_PREVIOUS, cell.states) | tt_bits(TT_BACKWARD_DSTATES, cell.states) |
          tt_bits(TT_BACKWARD_DPEEPHOLES, peepholes)};
  const tt_operand_sets tangent = {
      saved | tt_bit(TT_TANGENT_PREVIOUS) | tt_bits(TT_TANGENT_DSTATES, cell.states) |
          tt_bits(TT_TANGENT_DAUX, cell.rounds > 1 && !cell.has_daux) |
          tt_bits(TT_TANGENT_X, cell.gates) | tt_bits(TT_TANGENT_PRODUCTS, cell.matrices),
      tt_sources_of(cell) << TT_TANGENT_SOURCES | tt_bit(TT_TANGENT_Y) |
          tt_bit(TT_TANGENT_OF_PREVIOUS) | tt_bits(TT_TANGENT_OF_AUX, cell.rounds - 1) |
          tt_bits(TT_TANGENT_DPEEPHOLES, peepholes)};
  return kind == TT_SCAN_FORWARD ? forward : kind == TT_SCAN_BACKWARD ? backward : tangent;
}

/* A GRU's first round is for r and u. Its second is for c, or on the way back for r. */
TT_CONSTEXPR tt_operand_sets tt_operands_of_gru_round(tt_round round) {
  const unsigned r_and_p = tt_bit(TT_GRU_R) | tt_bit(TT_TANGENT_PREVIOUS);
  const tt_operand_sets forward = {tt_bit(TT_GRU_C), tt_bit(TT_GRU_C) | tt_bit(TT_FORWARD_Y)};
  const tt_operand_sets backward = {tt_bit(TT_GRU_R) | (tt_bit(TT_GRU_R) | tt_bit(TT_SOURCE_AUX))
                                                           << TT_BACKWARD_SOURCES,
                                    tt_bit(TT_BACKWARD_DX + TT_GRU_R) | tt_bit(TT_BACKWARD_DAUX)};
  const tt_operand_sets tangent = {~(tt_bits(TT_TANGENT_X, 2) | tt_bits(TT_TANGENT_PRODUCTS, 2)),
                                   ~tt_bit(TT_TANGENT_OF_AUX)};
  const tt_operand_sets second = round.kind == TT_SCAN_FORWARD    ? forward
                                 : round.kind == TT_SCAN_BACKWARD ? backward
                                                                  : tangent;
  const tt_operand_sets first = {~second.read | (round.kind == TT_SCAN_TANGENT ? r_and_p : 0),
                                 ~second.written};
  return round.index == 0 ? first : second;
}

/* The narrow round has all that is shaped as h. */
TT_CONSTEXPR tt_operand_sets tt_operands_of_projected_round(tt_round round) {
  const tt_operand_sets forward = {0, tt_bit(TT_FORWARD_Y)};
  const tt_operand_sets backward = {tt_bit(TT_BACKWARD_STATES) | tt_bit(TT_BACKWARD_DY) |
                                        tt_bit(TT_BACKWARD_SOURCES + TT_SOURCE_PREVIOUS),
                                    tt_bit(TT_BACKWARD_DAUX) | tt_bit(TT_BACKWARD_PREVIOUS)};
  const tt_operand_sets tangent = {tt_bit(TT_TANGENT_PRODUCTS + TT_GATES),
                                   tt_bit(TT_TANGENT_SOURCES + TT_SOURCE_PREVIOUS) |
                                       tt_bit(TT_TANGENT_Y) | tt_bit(TT_TANGENT_OF_PREVIOUS)};
  const tt_operand_sets narrow = round.kind == TT_SCAN_FORWARD    ? forward
                                 : round.kind == TT_SCAN_BACKWARD ? backward
                                                                  : tangent;
  const tt_operand_sets wide = {~narrow.read, ~narrow.written};
  return tt_is_narrow(round) ? narrow : wide;
}

TT_CONSTEXPR tt_operand_sets tt_operands_of_round(tt_round round) {
  tt_operand_sets sets = tt_operands_of_step(tt_cell_of(round.cell), round.kind);
  if (tt_cell_of(round.cell).rounds > 1) {
    const tt_operand_sets own = tt_projects(round.cell) ? tt_operands_of_projected_round(round)
                                                        : tt_operands_of_gru_round(round);
    sets.read &= own.read, sets.written &= own.written;
  }
  return sets;
}

/* ---- What a formula is told as it runs ---- */

typedef enum tt_activation_role {
  TT_OF_GATES,
  TT_OF_CANDIDATE, /* and of a plain RNN */
  TT_OF_OUTPUT,    /* which is never clipped */
  TT_ACTIVATION_ROLES
} tt_activation_role;

/* A saved value that is not between `low` and `high` came from a clipped input. */
typedef struct tt_cell_activation {
  trimtab_activation activation;
  double low, high;
} tt_cell_activation;

typedef struct tt_cell_rule {
  bool update_selects_candidate, has_peepholes, clips;
  bool is_fast; /* sigmoid for the gates and otherwise tanh, with no clip and no peepholes */
  double clip;
  tt_cell_activation of[TT_ACTIVATION_ROLES];
} tt_cell_rule;

#endif
