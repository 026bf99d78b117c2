#include "search/belief.h"

#include "base/numbers.h"

// In log-time, and for kReach in distance between traits. They gave the best leave-one-out
// likelihood on the programs that a model preferred, in CPU workloads that it had not seen.
static const double kAmplitudes[] = {0.35, 0.15, 0.8};
static const double kReach = 1.9;
static const double kNoise = 0.05;
static const double kOffsetSpread = 1;
// The second is for a model that is wrong. It must make the times 20 times likelier.
static const double kSlopeSpreads[] = {0.1, 1.5};
static const double kDoubtPenalty = 3;
// A second of compiling must promise this much speed.
static const double kBuildPenalty = 0.02;

static double covariance(const lc_belief *belief, const lc_candidate *a, const lc_candidate *b) {
  const double slope = belief->slope_spread * belief->slope_spread *
                       (a->predicted - belief->centre) * (b->predicted - belief->centre);
  const double shared =
      belief->amplitude * belief->amplitude * expf((float)(-lc_candidate_distance(a, b) / kReach));
  return kOffsetSpread * kOffsetSpread + slope + shared;
}

static double dot(const double *a, const double *b, int count) {
  double sum = 0;
  for (int i = 0; i < count; i++) {
    sum += a[i] * b[i];
  }
  return sum;
}

// The candidate's row of Cholesky's factor, against the first `count` points.
static void project(const lc_belief *belief, const lc_candidate *candidate, int count,
                    double *row) {
  for (int i = 0; i < count; i++) {
    row[i] = (covariance(belief, candidate, belief->points[i]) - dot(belief->lower[i], row, i)) /
             belief->lower[i][i];
  }
}

// Gives the negative log-probability of the times, but for a constant.
static double solve(lc_belief *belief, const lc_observation *observations) {
  double *weights = belief->weights;
  double surprise = 0;
  for (int i = 0; i < belief->count; i++) {
    const lc_candidate *point = belief->points[i];
    double *row = belief->lower[i];
    project(belief, point, i, row);
    row[i] =
        sqrt(lc_fmax(covariance(belief, point, point) - dot(row, row, i), 0) + kNoise * kNoise);
    const double miss = observations[i].log_seconds - point->predicted - belief->offset;
    weights[i] = (miss - dot(row, weights, i)) / row[i];
    surprise += weights[i] * weights[i] / 2 + log(row[i]);
  }
  belief->trust = 1;
  for (int i = belief->count; i-- > 0;) {
    for (int j = i + 1; j < belief->count; j++) {
      weights[i] -= belief->lower[j][i] * weights[j];
    }
    weights[i] /= belief->lower[i][i];
    belief->trust += belief->slope_spread * belief->slope_spread * weights[i] *
                     (belief->points[i]->predicted - belief->centre);
  }
  return surprise;
}

void lc_belief_fit(lc_belief *belief, const lc_observation *observations, int count) {
  belief->count = count;
  belief->centre = belief->offset = 0;
  for (int i = 0; i < count; i++) {
    belief->points[i] = observations[i].candidate;
    belief->centre += belief->points[i]->predicted / count;
    belief->offset += (observations[i].log_seconds - belief->points[i]->predicted) / count;
  }
  double least = INFINITY;
  double best[] = {kAmplitudes[0], 0};
  for (size_t doubt = 0; count && doubt < sizeof kSlopeSpreads / sizeof *kSlopeSpreads; doubt++) {
    for (size_t i = 0; i < sizeof kAmplitudes / sizeof *kAmplitudes; i++) {
      belief->amplitude = kAmplitudes[i];
      belief->slope_spread = kSlopeSpreads[doubt];
      const double surprise = solve(belief, observations) + kDoubtPenalty * (double)doubt + (i > 0);
      if (surprise < least) {
        least = surprise;
        best[0] = belief->amplitude;
        best[1] = belief->slope_spread;
      }
    }
  }
  belief->amplitude = best[0];
  belief->slope_spread = best[1];
  solve(belief, observations);
}

double lc_belief_mean(const lc_belief *belief, const lc_candidate *candidate) {
  double mean = candidate->predicted + belief->offset;
  for (int i = 0; i < belief->count; i++) {
    mean += belief->weights[i] * covariance(belief, candidate, belief->points[i]);
  }
  return mean;
}

double lc_belief_spread(const lc_belief *belief, const lc_candidate *candidate) {
  double row[LC_BELIEF_POINTS];
  project(belief, candidate, belief->count, row);
  return sqrt(lc_fmax(covariance(belief, candidate, candidate) - dot(row, row, belief->count), 0));
}

double lc_belief_cost(const lc_belief *belief, const lc_candidate *candidate) {
  return lc_belief_mean(belief, candidate) + kBuildPenalty * candidate->build_seconds;
}

typedef struct entrant {
  const lc_candidate *candidate;
  double cost;
  double variance;
  double row[LC_BELIEF_POINTS + LC_MAX_BATCH];
} entrant;

double lc_expected_gain(double lead, double spread) {
  spread = lc_fmax(spread, 1e-3);
  const double z = lead / spread;
  const double gain = spread * (z * erfc(-z * sqrt(0.5)) / 2 + exp(-z * z / 2) * 0.3989422804);
  return gain > 1e-9 ? gain : z;
}

// Takes the chosen one's time as known, which leaves less to learn from those like it.
static void condition(const lc_belief *belief, const entrant *chosen, entrant *others, int count,
                      int known) {
  const double spread = sqrt(lc_fmax(chosen->variance, 0) + kNoise * kNoise);
  for (entrant *each = others; each < others + count; each++) {
    const double shared = covariance(belief, each->candidate, chosen->candidate);
    each->row[known] = (shared - dot(each->row, chosen->row, known)) / spread;
    each->variance -= each->row[known] * each->row[known];
  }
}

int lc_belief_choose(const lc_belief *belief, const lc_candidate **pool, int size, int count,
                     lc_arena *arena) {
  entrant *entrants = LC_NEW(arena, entrant, size);
  if (!entrants) {
    return -1;
  }
  for (entrant *each = entrants; each < entrants + size; each++) {
    each->candidate = pool[each - entrants];
    each->cost = lc_belief_cost(belief, each->candidate);
    project(belief, each->candidate, belief->count, each->row);
    each->variance = covariance(belief, each->candidate, each->candidate) -
                     dot(each->row, each->row, belief->count);
  }
  double best = INFINITY;
  for (int i = 0; i < belief->count; i++) {
    best = lc_fmin(best, lc_belief_cost(belief, belief->points[i]));
  }
  count = (int)lc_min(count, size);
  for (int chosen = 0; chosen < count; chosen++) {
    int leader = chosen;
    double most = -INFINITY;
    for (int i = chosen; i < size; i++) {
      const double gain = isinf(best) ? -entrants[i].cost
                                      : lc_expected_gain(best - entrants[i].cost,
                                                         sqrt(lc_fmax(entrants[i].variance, 0)));
      leader = gain > most ? i : leader;
      most = lc_fmax(gain, most);
    }
    const entrant displaced = entrants[chosen];
    entrants[chosen] = entrants[leader];
    entrants[leader] = displaced;
    best = lc_fmin(best, entrants[chosen].cost);
    condition(belief, &entrants[chosen], &entrants[chosen + 1], size - chosen - 1,
              belief->count + chosen);
  }
  for (int i = 0; i < size; i++) {
    pool[i] = entrants[i].candidate;
  }
  return count;
}
