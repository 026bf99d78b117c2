#include "cuda/timer.h"

#include <math.h>

#include "base/error.h"
#include "base/numbers.h"

// A launch is about 1% of a call this long. A graph is made to take as long.
static const double kGraphSeconds = 3e-4;
// Loading a kernel, or allocating its workspace, does not take this long.
static const double kLongCall = 0.1;
static const double kClockResolution = 5e-7;
// In this mode, the function may call what a capture otherwise forbids, such as an allocation.
enum { kRelaxedCapture = 2, kMostCallsInGraph = 128 };

static lc_status enqueue(const lc_cuda_timer *timer, int64_t launches, lc_error *error) {
  const lc_cuda_driver *cuda = timer->cuda;
  for (int64_t i = 0; i < launches; i++) {
    LC_TRY(timer->graph ? LC_CUDA(cuda, launch_graph, timer->graph, cuda->stream)
                        : timer->enqueue(timer->context, error));
  }
  return LC_OK;
}

static lc_status time_launches(const lc_cuda_timer *timer, int64_t launches, double *seconds,
                               lc_error *error) {
  const lc_cuda_driver *cuda = timer->cuda;
  float milliseconds = 0;
  LC_TRY(enqueue(timer, timer->graph != NULL, error));
  LC_TRY(LC_CUDA(cuda, record, cuda->start, cuda->stream));
  LC_TRY(enqueue(timer, launches, error));
  LC_TRY(LC_CUDA(cuda, record, cuda->end, cuda->stream));
  LC_TRY(LC_CUDA(cuda, wait, cuda->stream));
  LC_TRY(LC_CUDA(cuda, elapsed, &milliseconds, cuda->start, cuda->end));
  *seconds = fmax(1e-3 * milliseconds, kClockResolution) / (double)launches;
  return LC_OK;
}

// The function has just run, so a failure here only means that it cannot be captured.
static void capture(lc_cuda_timer *timer, int64_t calls) {
  const lc_cuda_driver *cuda = timer->cuda;
  void *graph = NULL;
  void *runnable = NULL;
  if (cuda->begin_capture(cuda->stream, kRelaxedCapture)) {
    return;
  }
  const lc_status status = enqueue(timer, calls, NULL);
  if (cuda->end_capture(cuda->stream, &graph)) {
    return;
  }
  if (status == LC_OK && cuda->instantiate(&runnable, graph, 0) == 0) {
    timer->graph = runnable;
    timer->calls_a_launch = calls;
  }
  cuda->destroy_graph(graph);
}

lc_status lc_cuda_time(lc_cuda_timer *timer, int64_t calls, double *seconds, lc_error *error) {
  if (!timer->calls_a_launch) {
    timer->calls_a_launch = 1;
    LC_TRY(time_launches(timer, 1, seconds, error));
    if (*seconds < kLongCall) {
      LC_TRY(time_launches(timer, 1, seconds, error));
    }
    if (*seconds < kGraphSeconds) {
      capture(timer, lc_min((int64_t)ceil(kGraphSeconds / *seconds), kMostCallsInGraph));
    } else if (calls <= 1) {
      return LC_OK;
    }
  }
  const int64_t launches = lc_ceil_div(lc_max(calls, 1), timer->calls_a_launch);
  LC_TRY(time_launches(timer, launches, seconds, error));
  *seconds /= (double)timer->calls_a_launch;
  return LC_OK;
}

void lc_cuda_timer_release(lc_cuda_timer *timer) {
  if (timer->graph) {
    timer->cuda->destroy_runnable(timer->graph);
  }
  timer->graph = NULL;
  timer->calls_a_launch = 0;
}
