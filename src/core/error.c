#include "core/error.h"

#include <stdarg.h>
#include <stdio.h>

static _Thread_local char message[512];

void tt_set_error(const char *format, ...) {
  va_list values;
  va_start(values, format);
  (void)vsnprintf(message, sizeof message, format, values);
  va_end(values);
}

const char *trimtab_last_error(void) { return message; }
