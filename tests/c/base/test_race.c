// The race, on a machine that is only pretended.
#include "base/race.h"
#include "check.h"

enum { kKernels = 5, kRounds = 15 };
static const double kTrueSeconds[kKernels] = {1.0e-3, 1.1e-3, 1.2e-3, 1.3e-3, 50e-3};

typedef struct machine {
  double clock;
  double drift;          // The slowdown of every kernel grows by this much a second.
  double crowded_until;  // Until then, a neighbour slows the gauge and kernel 0 alone.
  int64_t calls[kKernels];
} machine;

static lc_status run(void *context, int kernel, int64_t calls, double *seconds) {
  machine *state = context;
  const double crowding = kernel == 0 && state->clock < state->crowded_until ? 1.4 : 1;
  *seconds = (double)calls * kTrueSeconds[kernel] * (1 + state->drift * state->clock) * crowding;
  state->clock += *seconds;
  state->calls[kernel] += calls;
  return LC_OK;
}

static double gauge(void *context) {
  machine *state = context;
  const double reading = state->clock < state->crowded_until ? 2e-5 : 1e-5;
  state->clock += reading;
  return reading;
}

static void time_on(machine *state, double patience, double *seconds) {
  lc_race race = {run, gauge, state, kKernels, kRounds, 1e-4, 1, 0.01, patience, 1e-5, -1};
  double probes[kKernels] = {0};
  double samples[kKernels * kRounds];
  CHECK_OK(lc_race_time(&race, probes, samples, seconds, NULL));
}

int main(void) {
  double seconds[kKernels];
  machine drifting = {.drift = 6};
  time_on(&drifting, 0, seconds);
  CHECK(drifting.drift * drifting.clock > 0.6);
  for (int kernel = 1; kernel < 4; kernel++) {
    CHECK_NEAR(seconds[kernel] / seconds[0], kTrueSeconds[kernel] / kTrueSeconds[0], 0.02);
  }
  CHECK_EQUAL(drifting.calls[4], 2);  // A clear loser is only probed, cold and then warm.

  time_on(&(machine){.crowded_until = 0.5}, 1, seconds);
  CHECK_NEAR(seconds[0], kTrueSeconds[0], 1e-9);

  machine crowded = {.crowded_until = 100};
  time_on(&crowded, 0.2, seconds);
  CHECK_NEAR(seconds[0], 1.4 * kTrueSeconds[0], 1e-9);
  CHECK(crowded.clock < 0.5);  // Patience ran out.
}
