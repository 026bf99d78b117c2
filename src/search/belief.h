// What one task's measurements say of the model's error: a Gaussian process on log-time, with a
// common offset, a slope on the model's own prediction, and a part that like programs share.
#ifndef LOOPCAST_SEARCH_BELIEF_H
#define LOOPCAST_SEARCH_BELIEF_H

#include "search/candidate.h"

// Each score looks at every point, so the belief holds only this many measurements.
enum { LC_BELIEF_POINTS = 64 };

typedef struct lc_observation {
  const lc_candidate *candidate;
  double log_seconds;
} lc_observation;

// A zeroed struct is no belief yet: lc_belief_fit makes it one.
typedef struct lc_belief {
  int count;
  const lc_candidate *points[LC_BELIEF_POINTS];
  double weights[LC_BELIEF_POINTS];
  double lower[LC_BELIEF_POINTS][LC_BELIEF_POINTS];  // Cholesky's factor of the points' covariance.
  double amplitude;
  double slope_spread;
  double centre;  // The points' mean prediction,
  double offset;  // and their mean error.
  double trust;   // How much of a predicted difference comes true; 1 at first.
} lc_belief;

// Borrows the candidates. `count` is at most LC_BELIEF_POINTS, and may be 0.
void lc_belief_fit(lc_belief *belief, const lc_observation *observations, int count);

// The expected log-time.
double lc_belief_mean(const lc_belief *belief, const lc_candidate *candidate);
// The deviation around that.
double lc_belief_spread(const lc_belief *belief, const lc_candidate *candidate);
// The mean, plus a little for a long build.
double lc_belief_cost(const lc_belief *belief, const lc_candidate *candidate);

// By how much a log-time beats the best on average, if it is expected `lead` below it. Far behind,
// where that is all but zero, it is a negative number that keeps the order.
double lc_expected_gain(double lead, double spread);

// Moves up to `count` of the pool to its front, each with the most expected improvement once those
// before it are known; so they are good, and unlike each other. Gives their number, or -1 if memory
// runs out. `count` is at most LC_MAX_BATCH.
int lc_belief_choose(const lc_belief *belief, const lc_candidate **pool, int size, int count,
                     lc_arena *arena);

#endif
