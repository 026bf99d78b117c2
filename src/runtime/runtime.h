// Runs a tuned library with nothing of TVM's: what `loopcast export` puts beside its code.
//
// Reading guide: exported.c checks a caller's arguments, and image.c makes the tuned library, which
// lies within the export, ready to run. module.c calls a kernel, or has machine.c interpret a
// model's bytecode. call.c is what kernels call back: memory from stack.c, threads from pool.c,
// errors, and the functions of sorting.c. `programs` run a library or an export on a file.
// `cuda` stands alone: it is all that an export for a GPU has.
//
// It needs only libc and pthreads. An export compiles all of it as one unit with no external
// names, so that two exports link into one program. So its static names must differ among files.
#ifndef LOOPCAST_RUNTIME_RUNTIME_H
#define LOOPCAST_RUNTIME_RUNTIME_H

#include <stddef.h>

#include "pieces/pieces.h"

#ifndef LC_RUNTIME
#define LC_RUNTIME extern
#endif

// An export's header has these numbers too.
typedef enum lc_run_status {
  LC_RUN_OK,
  LC_RUN_WRONG_ARGUMENT,
  LC_RUN_WRONG_VALUE,
  LC_RUN_WRONG_DEVICE,
  LC_RUN_NO_MEMORY,
  LC_RUN_FAILED,
} lc_run_status;

enum { LC_RUN_ALIGNMENT = 64, LC_RUN_MESSAGE_BYTES = 512 };

typedef struct lc_run_error {
  lc_run_status status;
  char message[LC_RUN_MESSAGE_BYTES];
} lc_run_error;

// The address of a library's symbol, or NULL. It has the signature of dlsym.
typedef void *lc_symbol_finder(void *library, const char *name);

// Fills in the error, and gives `status`.
LC_RUNTIME lc_run_status lc_run_fail(lc_run_error *error, lc_run_status status, const char *format,
                                     ...) __attribute__((format(printf, 3, 4)));

static inline size_t lc_aligned_bytes(size_t bytes) {
  return (bytes + LC_RUN_ALIGNMENT - 1) / LC_RUN_ALIGNMENT * LC_RUN_ALIGNMENT;
}

static inline size_t lc_element_bytes(const lc_dl_tensor *tensor) {
  return ((size_t)tensor->bits * tensor->lanes + 7) / 8;
}

static inline size_t lc_tensor_bytes(const lc_dl_tensor *tensor) {
  size_t bytes = lc_element_bytes(tensor);
  for (int i = 0; i < tensor->rank; i++) {
    bytes *= (size_t)tensor->shape[i];
  }
  return bytes;
}

static inline lc_packed_value lc_packed_pointer(int32_t type_index, void *pointer) {
  return (lc_packed_value){.type_index = type_index, .pointer = pointer};
}

static inline lc_packed_value lc_packed_integer(int64_t integer) {
  return (lc_packed_value){.type_index = LC_INTEGER, .integer = integer};
}

#endif
