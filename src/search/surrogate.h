// The surrogate of Bayesian optimization: a Gaussian process that learns the cost model's error in
// log-time from one task's measurements. Its kernel has three parts: a constant, a linear term in
// the model's own prediction, and an exponential kernel on the distance between descriptors. That
// one is wider for a program that the model finds strange, which so is more worth a trial.
#ifndef LOOPCAST_SEARCH_SURROGATE_H
#define LOOPCAST_SEARCH_SURROGATE_H

#include "search/candidate.h"

// Each score looks at every point, so the surrogate holds only this many measurements and failures.
enum { LC_SURROGATE_POINTS = 64, LC_SURROGATE_FAILURES = 16 };

typedef struct lc_observation {
  const lc_candidate *candidate;
  double log_seconds;
} lc_observation;

// Only lc_surrogate_fit makes one ready.
typedef struct lc_surrogate {
  int count;
  const lc_candidate *points[LC_SURROGATE_POINTS];
  double weights[LC_SURROGATE_POINTS];
  double lower[LC_SURROGATE_POINTS]
              [LC_SURROGATE_POINTS];  // The Cholesky factor of the points' covariance.
  double amplitude;                   // The deviation of the exponential kernel,
  double linear_deviation;            // and that of the linear term's coefficient.
  double centre;                      // The points' mean prediction,
  double offset;                      // and their mean error.
  double trust;                       // How much of a predicted difference comes true; 1 at first.
  int failure_count;
  const lc_candidate *failures[LC_SURROGATE_FAILURES];
} lc_surrogate;

// Forgets all earlier points and failures, and borrows the candidates. `count` is at most
// LC_SURROGATE_POINTS, and may be 0.
void lc_surrogate_fit(lc_surrogate *surrogate, const lc_observation *observations, int count);
// Borrows a program that failed, if there is room. It changes costs, and no mean or deviation.
void lc_surrogate_add_failure(lc_surrogate *surrogate, const lc_candidate *candidate);

// The expected log-time.
double lc_surrogate_mean(const lc_surrogate *surrogate, const lc_candidate *candidate);
// The deviation around that.
double lc_surrogate_deviation(const lc_surrogate *surrogate, const lc_candidate *candidate);
// What the search minimizes: the mean, plus penalties for a long build and for a likely failure.
double lc_surrogate_cost(const lc_surrogate *surrogate, const lc_candidate *candidate);

// By how much a log-time beats the best on average, if it is expected `lead` below it. Far behind,
// where that is all but zero, it is a negative number that keeps the order.
double lc_expected_improvement(double lead, double deviation);

// Moves up to `count` of the pool to its front, each with the most expected improvement once those
// before it are known; so they are good, and unlike each other. Gives their number, or -1 if memory
// runs out. `count` is at most LC_MAX_BATCH.
int lc_surrogate_choose(const lc_surrogate *surrogate, const lc_candidate **pool, int size,
                        int count, lc_arena *arena);

#endif
