#ifndef LOOPCAST_BASE_PARALLEL_H
#define LOOPCAST_BASE_PARALLEL_H

#include "loopcast/status.h"

enum { LC_MAX_THREADS = 64 };

typedef lc_status (*lc_task)(void *context, int item, int thread, lc_error *error);

// The same as `for (item...) LC_TRY(task(context, item, 0, error))`, except that items run in any
// order on up to `threads` threads, numbered below LC_MAX_THREADS. The threads end with the call,
// because a pool would not survive a fork.
LC_CHECKED lc_status lc_parallel_for(int count, int threads, lc_task task, void *context,
                                     lc_error *error);

#endif
