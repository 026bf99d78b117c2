#include "search/surrogate.h"

#include "base/numbers.h"

// In log-time, and for kLengthScale in distance between descriptors. They gave the best
// leave-one-out likelihood on the programs that a model preferred, in CPU workloads that it had not
// seen.
static const double kAmplitudes[] = {0.35, 0.15, 0.8};
static const double kLengthScale = 1.9;
static const double kNoise = 0.05;
static const double kOffsetDeviation = 1;
// The second deviation lets the linear term overturn a model that is wrong. It is taken only if it
// raises the log-likelihood by kDoubtPenalty, and so makes the times 20 times likelier.
static const double kLinearDeviations[] = {0.1, 1.5};
static const double kDoubtPenalty = 3;
// A second of compiling must promise this much speed.
static const double kBuildPenalty = 0.02;
// And a program that is sure to fail, this much.
static const double kFailurePenalty = 1;

// From 1 for equal descriptors down to 0.
static double similarity(const lc_candidate *a, const lc_candidate *b) {
  return expf((float)(-lc_candidate_distance(a, b) / kLengthScale));
}

static double covariance(const lc_surrogate *surrogate, const lc_candidate *a,
                         const lc_candidate *b) {
  const double linear = surrogate->linear_deviation * surrogate->linear_deviation *
                        (a->predicted - surrogate->centre) * (b->predicted - surrogate->centre);
  const double shared = surrogate->amplitude * surrogate->amplitude * similarity(a, b) *
                        lc_fmax(a->strangeness, 1) * lc_fmax(b->strangeness, 1);
  return kOffsetDeviation * kOffsetDeviation + linear + shared;
}

static double dot(const double *a, const double *b, int count) {
  double sum = 0;
  for (int i = 0; i < count; i++) {
    sum += a[i] * b[i];
  }
  return sum;
}

// The candidate's row of the Cholesky factor, against the first `count` points.
static void project(const lc_surrogate *surrogate, const lc_candidate *candidate, int count,
                    double *row) {
  for (int i = 0; i < count; i++) {
    row[i] = (covariance(surrogate, candidate, surrogate->points[i]) -
              dot(surrogate->lower[i], row, i)) /
             surrogate->lower[i][i];
  }
}

// Factors the covariance and finds the weights. Gives the negative log-likelihood of the times, up
// to a constant.
static double solve(lc_surrogate *surrogate, const lc_observation *observations) {
  double *weights = surrogate->weights;
  double misfit = 0;
  for (int i = 0; i < surrogate->count; i++) {
    const lc_candidate *point = surrogate->points[i];
    double *row = surrogate->lower[i];
    project(surrogate, point, i, row);
    row[i] =
        sqrt(lc_fmax(covariance(surrogate, point, point) - dot(row, row, i), 0) + kNoise * kNoise);
    const double residual = observations[i].log_seconds - point->predicted - surrogate->offset;
    weights[i] = (residual - dot(row, weights, i)) / row[i];
    misfit += weights[i] * weights[i] / 2 + log(row[i]);
  }
  surrogate->trust = 1;
  for (int i = surrogate->count; i-- > 0;) {
    for (int j = i + 1; j < surrogate->count; j++) {
      weights[i] -= surrogate->lower[j][i] * weights[j];
    }
    weights[i] /= surrogate->lower[i][i];
    surrogate->trust += surrogate->linear_deviation * surrogate->linear_deviation * weights[i] *
                        (surrogate->points[i]->predicted - surrogate->centre);
  }
  return misfit;
}

void lc_surrogate_fit(lc_surrogate *surrogate, const lc_observation *observations, int count) {
  surrogate->count = count;
  surrogate->failure_count = 0;
  surrogate->centre = surrogate->offset = 0;
  for (int i = 0; i < count; i++) {
    surrogate->points[i] = observations[i].candidate;
    surrogate->centre += surrogate->points[i]->predicted / count;
    surrogate->offset += (observations[i].log_seconds - surrogate->points[i]->predicted) / count;
  }
  double least = INFINITY;
  double best[] = {kAmplitudes[0], 0};
  for (size_t doubt = 0; count && doubt < sizeof kLinearDeviations / sizeof *kLinearDeviations;
       doubt++) {
    for (size_t i = 0; i < sizeof kAmplitudes / sizeof *kAmplitudes; i++) {
      surrogate->amplitude = kAmplitudes[i];
      surrogate->linear_deviation = kLinearDeviations[doubt];
      const double misfit =
          solve(surrogate, observations) + kDoubtPenalty * (double)doubt + (i > 0);
      if (misfit < least) {
        least = misfit;
        best[0] = surrogate->amplitude;
        best[1] = surrogate->linear_deviation;
      }
    }
  }
  surrogate->amplitude = best[0];
  surrogate->linear_deviation = best[1];
  solve(surrogate, observations);
}

void lc_surrogate_add_failure(lc_surrogate *surrogate, const lc_candidate *candidate) {
  if (surrogate->failure_count < LC_SURROGATE_FAILURES) {
    surrogate->failures[surrogate->failure_count++] = candidate;
  }
}

double lc_surrogate_mean(const lc_surrogate *surrogate, const lc_candidate *candidate) {
  double mean = candidate->predicted + surrogate->offset;
  for (int i = 0; i < surrogate->count; i++) {
    mean += surrogate->weights[i] * covariance(surrogate, candidate, surrogate->points[i]);
  }
  return mean;
}

double lc_surrogate_deviation(const lc_surrogate *surrogate, const lc_candidate *candidate) {
  double row[LC_SURROGATE_POINTS];
  project(surrogate, candidate, surrogate->count, row);
  return sqrt(
      lc_fmax(covariance(surrogate, candidate, candidate) - dot(row, row, surrogate->count), 0));
}

// The share of failures among the trials, each weighted by its similarity. One imaginary success
// keeps a single failure from condemning every program.
static double chance_of_failure(const lc_surrogate *surrogate, const lc_candidate *candidate) {
  double failures = 0;
  double successes = 1;
  for (int i = 0; i < surrogate->failure_count; i++) {
    failures += similarity(candidate, surrogate->failures[i]);
  }
  for (int i = 0; failures > 0 && i < surrogate->count; i++) {
    successes += similarity(candidate, surrogate->points[i]);
  }
  return failures / (failures + successes);
}

double lc_surrogate_cost(const lc_surrogate *surrogate, const lc_candidate *candidate) {
  return lc_surrogate_mean(surrogate, candidate) + kBuildPenalty * candidate->build_seconds +
         kFailurePenalty * chance_of_failure(surrogate, candidate);
}

typedef struct contender {
  const lc_candidate *candidate;
  double cost;
  double variance;
  double row[LC_SURROGATE_POINTS + LC_MAX_BATCH];
} contender;

double lc_expected_improvement(double lead, double deviation) {
  deviation = lc_fmax(deviation, 1e-3);
  const double z = lead / deviation;
  const double gain = deviation * (z * erfc(-z * sqrt(0.5)) / 2 + exp(-z * z / 2) * 0.3989422804);
  return gain > 1e-9 ? gain : z;
}

// Takes the chosen one's time as known, which leaves less to learn from those like it.
static void condition(const lc_surrogate *surrogate, const contender *chosen, contender *others,
                      int count, int known) {
  const double deviation = sqrt(lc_fmax(chosen->variance, 0) + kNoise * kNoise);
  for (contender *each = others; each < others + count; each++) {
    const double shared = covariance(surrogate, each->candidate, chosen->candidate);
    each->row[known] = (shared - dot(each->row, chosen->row, known)) / deviation;
    each->variance -= each->row[known] * each->row[known];
  }
}

int lc_surrogate_choose(const lc_surrogate *surrogate, const lc_candidate **pool, int size,
                        int count, lc_arena *arena) {
  contender *contenders = LC_NEW(arena, contender, size);
  if (!contenders) {
    return -1;
  }
  for (contender *each = contenders; each < contenders + size; each++) {
    each->candidate = pool[each - contenders];
    each->cost = lc_surrogate_cost(surrogate, each->candidate);
    project(surrogate, each->candidate, surrogate->count, each->row);
    each->variance = covariance(surrogate, each->candidate, each->candidate) -
                     dot(each->row, each->row, surrogate->count);
  }
  double best = INFINITY;
  for (int i = 0; i < surrogate->count; i++) {
    best = lc_fmin(best, lc_surrogate_cost(surrogate, surrogate->points[i]));
  }
  count = (int)lc_min(count, size);
  for (int chosen = 0; chosen < count; chosen++) {
    int leader = chosen;
    double most = -INFINITY;
    for (int i = chosen; i < size; i++) {
      const double gain = isinf(best)
                              ? -contenders[i].cost
                              : lc_expected_improvement(best - contenders[i].cost,
                                                        sqrt(lc_fmax(contenders[i].variance, 0)));
      leader = gain > most ? i : leader;
      most = lc_fmax(gain, most);
    }
    const contender displaced = contenders[chosen];
    contenders[chosen] = contenders[leader];
    contenders[leader] = displaced;
    best = lc_fmin(best, contenders[chosen].cost);
    condition(surrogate, &contenders[chosen], &contenders[chosen + 1], size - chosen - 1,
              surrogate->count + chosen);
  }
  for (int i = 0; i < size; i++) {
    pool[i] = contenders[i].candidate;
  }
  return count;
}
