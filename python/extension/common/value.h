/* An argument, apart from the language that it was given in. */
#ifndef TRIMTAB_PYTHON_VALUE_H
#define TRIMTAB_PYTHON_VALUE_H

#include "trimtab.h"

typedef enum value_type {
  ODD, /* none of the others */
  NOTHING,
  FLAG,
  WHOLE,
  FRACTION,
  FLAGS,
  WHOLES,
  TEXT,
  TENSOR
} value_type;

typedef struct value {
  value_type type;
  int32_t count; /* of a list's items */
  union {
    int64_t whole; /* or a flag */
    double fraction;
    int64_t items[TRIMTAB_MAX_RANK];
    const char *text;
    void *tensor;
  };
} value;

#endif
