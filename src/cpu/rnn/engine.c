#include "cpu/rnn/engine.h"

#include "cpu/rnn/product.h"
#include "cpu/rnn/scan.h"
#include "cpu/rnn/weights.h"

const tt_gru_engine VARIANT(gru_engine) = {
    VARIANT(packed_bytes),  VARIANT(pack),    VARIANT(scan_bytes), VARIANT(scan),
    VARIANT(product_bytes), VARIANT(product), VARIANT(project)};
