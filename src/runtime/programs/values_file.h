// A file of tensors and numbers, by which Python gives a program its arguments and takes its
// results. python/loopcast/measure/standalone.py is the other end.
#ifndef LOOPCAST_RUNTIME_PROGRAMS_VALUES_FILE_H
#define LOOPCAST_RUNTIME_PROGRAMS_VALUES_FILE_H

#include <stdio.h>

#include "runtime/runtime.h"

typedef struct lc_values_file {
  lc_packed_value *values;
  int count;
} lc_values_file;

// Tensors are the file's own bytes, so writing one changes it. All stays until the program ends.
bool lc_map_values(const char *path, lc_values_file *file);

bool lc_write_tensor(FILE *file, const lc_dl_tensor *tensor);

#endif
