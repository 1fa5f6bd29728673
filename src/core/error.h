#ifndef TT_CORE_ERROR_H
#define TT_CORE_ERROR_H

#include "trimtab.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Sets this thread's message, which starts with the name of the argument at fault. */
__attribute__((format(printf, 1, 2), cold)) void tt_set_error(const char *format, ...);

#define TT_FAIL(status, ...) (tt_set_error(__VA_ARGS__), (status))
#define TT_INVALID(...) TT_FAIL(TRIMTAB_INVALID_ARGUMENT, __VA_ARGS__)

#define TT_TRY(call)                                                                               \
  do {                                                                                             \
    const trimtab_status tried = (call);                                                           \
    if (tried != TRIMTAB_OK) {                                                                     \
      return tried;                                                                                \
    }                                                                                              \
  } while (0)

#ifdef __cplusplus
}
#endif

#endif
