// What a CPU kernel calls of TVM's runtime: a pool of threads, workspaces, and a way to complain.
// They behave as TVM's do, so that a kernel takes as long here as there.
#ifndef LOOPCAST_BUNDLE_RUNTIME_H
#define LOOPCAST_BUNDLE_RUNTIME_H

#include "base/race.h"

enum { LC_TENSOR_ALIGNMENT = 64 };

// The cores that this process may run on.
int lc_allowed_cores(void);

// The caller is the pool's first thread. The others spin until it is stopped.
LC_CHECKED lc_status lc_pool_start(int threads, lc_error *error);
void lc_pool_stop(void);
// An lc_parallel_launch.
int lc_pool_launch(int (*task)(int, void *, void *), void *data, int tasks);

// Points a library from dlopen at these functions.
void lc_serve_library(void *library);
// The message of the last kernel that failed.
const char *lc_last_complaint(void);

#endif
