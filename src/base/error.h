#ifndef LOOPCAST_BASE_ERROR_H
#define LOOPCAST_BASE_ERROR_H

#include "loopcast/status.h"

void lc_error_format(lc_error *error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

// Writes the message and gives `status`. A macro, so that analysers see the value returned.
#define LC_FAIL(error, status, ...) (lc_error_format(error, __VA_ARGS__), (status))
#define LC_OUT_OF_MEMORY(error) LC_FAIL(error, LC_NO_MEMORY, "out of memory")

#define LC_TRY(call)                 \
  do {                               \
    const lc_status tried_ = (call); \
    if (tried_ != LC_OK) {           \
      return tried_;                 \
    }                                \
  } while (0)

#endif
