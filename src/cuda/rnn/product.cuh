/* The GPU's tt_product. */
#pragma once

#include "plan/product.h"

namespace tt {

size_t product_bytes(const trimtab_context *context, const tt_product *product);
trimtab_status launch_product(const trimtab_context *context, const tt_product *product,
                              void *scratch);

} // namespace tt
