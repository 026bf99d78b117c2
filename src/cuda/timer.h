// Times a GPU function's calls by the GPU's own clock.
//
// A host takes some microseconds to launch a kernel, so all shorter kernels would tie. Many calls
// of a short function are therefore captured in a graph, which the GPU runs by itself. One more
// launch of it goes ahead of the timed ones, and hides the time that the host takes to start those.
#ifndef LOOPCAST_CUDA_TIMER_H
#define LOOPCAST_CUDA_TIMER_H

#include "cuda/driver.h"

// The caller fills in the first three, and zeroes the rest.
typedef struct lc_cuda_timer {
  const lc_cuda_driver *cuda;
  lc_status (*enqueue)(void *context, lc_error *error);  // One call, on the driver's stream.
  void *context;
  int64_t calls_a_launch;  // 0 until the first timing.
  void *graph;             // NULL for a long function, or one that cannot be captured.
} lc_cuda_timer;

// The seconds of one call, as the mean of at least `calls`. It waits for the GPU.
LC_CHECKED lc_status lc_cuda_time(lc_cuda_timer *timer, int64_t calls, double *seconds,
                                  lc_error *error);
void lc_cuda_timer_release(lc_cuda_timer *timer);

#endif
