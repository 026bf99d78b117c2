// The measuring child, and the memory that it shares with the supervisor.
#ifndef LOOPCAST_BUNDLE_MEASURE_H
#define LOOPCAST_BUNDLE_MEASURE_H

#include <stdatomic.h>

#include "bundle/device.h"

// It outlives a child's crash, so that the next child goes on where that one stopped.
typedef struct lc_board {
  atomic_bool is_open;   // The child has found the device fit.
  atomic_int compiled;   // The supervisor has compiled the batches before this one.
  atomic_int batch;      // The one being measured.
  atomic_int kernel;     // Of the heat, which is to blame for what happens now; or -1.
  atomic_uint steps;     // It grows with each piece of work,
  _Atomic double limit;  // which may take this many seconds.
  double best_gauge;
  int gauged_threads;
  lc_error stop;  // Why no child can go on.
  lc_outcome outcomes[];
} lc_board;

typedef struct lc_run {
  lc_bundle bundle;
  lc_builder builder;
  const lc_bundle_device *device;
  lc_board *board;
  int results;
} lc_run;

// Calibrates the machine, unless the bundle's folder has its costs. A child does that, so that no
// failure of it keeps kernels from being measured.
void lc_calibrate_once(const lc_run *run);
// Opens the device. Adds its description as a JSON object, with its costs if the folder has them.
LC_CHECKED lc_status lc_open_described(const lc_run *run, lc_text *hardware, lc_error *error);

// Exit statuses of the child.
enum { LC_CHILD_DONE, LC_CHILD_STOPPED, LC_CHILD_SPOILED };

// Measures the batches that have no results, from the board's on. A kernel that fails as it runs
// may have spoiled the process, which then ends, with the failure on the board.
int lc_measure_batches(lc_run *run);

// Checks kernels against the batch's expected values, one round at a time.
typedef struct lc_checker {
  const lc_bundle_device *device;
  const lc_batch *batch;
  const lc_check_round *round;
  void **drawn;       // Each tensor's values before a call.
  lc_text *expected;  // Each output's file.
  void *scratch;      // For any tensor.
  lc_arena arena;
} lc_checker;

// Puts the round's values on the device. The caller ends it, also on failure.
LC_CHECKED lc_status lc_checker_begin(lc_checker *checker, const lc_bundle_device *device,
                                      const lc_batch *batch, int round, lc_error *error);
// Calls the kernel, gives its largest error, and leaves the values as they were.
LC_CHECKED lc_status lc_check_kernel(lc_checker *checker, int kernel, double *worst,
                                     lc_error *error);
void lc_checker_end(lc_checker *checker);

// Runs until all is measured, or for `seconds`. It starts at most `jobs` compilers at a time.
LC_CHECKED lc_status lc_supervise(lc_run *run, int jobs, double seconds, lc_error *error);

#endif
