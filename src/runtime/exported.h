// What stands behind an export's functions. A unit has one export, which is loaded on its first
// run.
#ifndef LOOPCAST_RUNTIME_EXPORTED_H
#define LOOPCAST_RUNTIME_EXPORTED_H

#include "runtime/image.h"
#include "runtime/module.h"

enum { LC_MOST_THREADS = 1024 };

typedef struct lc_export_size {
  const char *name;
  int64_t low;
  int64_t high;
} lc_export_size;

typedef struct lc_export_argument {
  const char *name;
  bool is_written;
} lc_export_argument;

typedef struct lc_export {
  const lc_image *image;
  const char *kernel;  // NULL for a model.
  lc_memory_plan plan;
  const lc_export_size *sizes;
  int size_count;
  const lc_export_argument *arguments;  // In the library's order, and then a model's results.
  int argument_count;
  int result_count;
  // A library of the first release checks no CPU, and needs its tensors aligned.
  lc_packed_function *cpu_check;
  bool needs_alignment;
} lc_export;

// It comes first, since shapes are computed from the sizes.
LC_RUNTIME lc_run_status lc_export_check_sizes(const lc_export *self, const int64_t *sizes);

// `values` has an entry for each argument, and a model's results point into one array.
LC_RUNTIME lc_run_status lc_export_run(const lc_export *self, const lc_packed_value *values,
                                       void *workspace);

// 0 stands for the plan's, or for as many CPUs as there are if that is fewer.
LC_RUNTIME lc_run_status lc_export_set_threads(int threads);

// Of this thread's last failure, if that had this status. Else in general.
LC_RUNTIME const char *lc_export_message(int status);

#endif
