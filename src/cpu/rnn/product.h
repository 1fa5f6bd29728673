#ifndef TT_CPU_RNN_PRODUCT_H
#define TT_CPU_RNN_PRODUCT_H

#include "cpu/runtime/variant.h"
#include "plan/product.h"

size_t VARIANT(product_bytes)(const tt_product *product);
void VARIANT(product)(const trimtab_context *context, const tt_product *product, void *scratch);

#endif
