// Times kernels against each other on a machine whose speed drifts.
//
// The kernels run round-robin, in a new order each round. The log-time of a sample is modelled as
// the kernel's own plus its round's, and medians separate the two, so that a slow spell of the
// machine does not count against the kernels that happened to run in it.
//
// Pairing cannot mend all: a neighbour on the same physical core halves the speed of one kernel and
// hardly touches another. So a gauge, a fixed short loop, runs before and after each sample, and
// while patience lasts a sample counts only if the gauge was near the best it has ever read.
#ifndef LOOPCAST_BASE_RACE_H
#define LOOPCAST_BASE_RACE_H

#include <stdint.h>

#include "loopcast/status.h"

// Seconds, on a clock that is never set.
double lc_now(void);

// As TVMBackendParallelLaunch, which runs a task on every thread of a pool if `tasks` is 0.
typedef int (*lc_parallel_launch)(int (*task)(int, void *, void *), void *data, int tasks);
// The gauge of a CPU: the time of the slowest thread.
double lc_read_gauge(lc_parallel_launch launch);

// Runs one kernel `calls` times and reports the total time.
typedef lc_status (*lc_race_run)(void *context, int kernel, int64_t calls, double *seconds);

typedef struct lc_race {
  lc_race_run run;
  double (*gauge)(void *context);  // Seconds that the fixed loop takes just now.
  void *context;
  int kernel_count;
  int rounds;
  double slot_seconds;       // A sample repeats its kernel for at least this long.
  double contender_seconds;  // Time to spend on a kernel that might be the fastest,
  double loser_seconds;      // and on one that is clearly slower.
  double patience_seconds;   // Time to spend waiting for a calm machine.
  double best_gauge;         // The lowest reading so far, or 0; kept up to date.
  int reference;             // A kernel that stays for as long as any other does, or -1.
} lc_race;

// `probes[kernel]` is the time of a warm call; a positive entry on input saves repeating it.
// `samples[kernel * rounds + round]` gets seconds a call with the round's drift removed, or NaN
// once the kernel has left the race. `seconds[kernel]` gets their median, or else the probe.
LC_CHECKED lc_status lc_race_time(lc_race *race, double *probes, double *samples, double *seconds,
                                  lc_error *error);

#endif
