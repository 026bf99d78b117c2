// A logistic loss on pairs, plus a Huber loss on log-time. A pair's label is soft: the chance that
// the measured gap implies. Hard labels would push every gap towards infinity, against the loss on
// time, and would trust a gap of 3% as much as one of 300%.
#include "train/loss.h"

#include <math.h>

#include "model/network.h"

// Smaller gaps are within the noise of timing.
static const double kNoise = 0.02;
// The weight of a mined pair, where any other has 1. Mined pairs then make up half of a full list's
// loss.
static const double kMinedWeight = 14;
static const double kHuberKnee = 0.5;

static double sigmoid(double logit) {
  return 1 / (1 + exp(-logit));
}

static double soft_plus(double logit) {
  return fmax(logit, 0) + log1p(exp(-fabs(logit)));
}

static double pair_loss(const lc_sample *const *samples, const double *predicted, int count,
                        const lc_train_options *options, double *gradient) {
  const double sharpness = options->sharpness;
  double total = 0;
  double weights = 0;
  for (int fast = 0; fast < count; fast++) {
    const lc_sample *winner = samples[fast];
    if (winner->is_lower_bound) {
      continue;
    }
    const double focus =
        exp(options->top_focus * (winner->group->best_log_seconds - winner->log_seconds));
    for (int slow = 0; slow < count; slow++) {
      const double gap = samples[slow]->log_seconds - winner->log_seconds;
      if (gap < kNoise) {
        continue;
      }
      const double weight = focus * (slow / 2 == fast / 2 ? kMinedWeight : 1);
      double logit = sharpness * (predicted[slow] - predicted[fast]);
      if (samples[slow]->is_lower_bound) {  // A larger gap is just as right.
        logit = fmin(logit, sharpness * gap);
      }
      const double label = sigmoid(sharpness * gap);
      const double derivative = weight * sharpness * (sigmoid(logit) - label);
      total += weight * (soft_plus(logit) - label * logit);
      weights += weight;
      gradient[slow] += derivative;
      gradient[fast] -= derivative;
    }
  }
  for (int i = 0; weights > 0 && i < count; i++) {
    gradient[i] /= weights;
  }
  return weights > 0 ? total / weights : 0;
}

static double time_loss(const lc_sample *const *samples, const double *predicted, int count,
                        const lc_train_options *options, double *gradient) {
  const double weight = options->time_weight / count;
  const double drift =
      options->drift > 0 && !lc_graph_is_calibrated(samples[0]->graph) ? options->drift : 0;
  double level = 0;
  int timed = 0;
  for (int i = 0; i < count; i++) {
    level += samples[i]->is_lower_bound ? 0 : predicted[i] - samples[i]->log_seconds;
    timed += !samples[i]->is_lower_bound;
  }
  const double share = timed ? drift / timed : 0;
  double loss = 0;
  double pull = 0;
  for (int i = 0; i < count; i++) {
    const double raw = predicted[i] - samples[i]->log_seconds - share * level;
    const double residual = samples[i]->is_lower_bound ? fmin(raw, 0) : raw;
    const double clipped = fmax(fmin(residual, kHuberKnee), -kHuberKnee);
    loss += weight * clipped * (residual - clipped / 2);
    gradient[i] += weight * clipped;
    pull += weight * clipped;
  }
  for (int i = 0; i < count; i++) {
    gradient[i] -= samples[i]->is_lower_bound ? 0 : share * pull;
  }
  return loss;
}

double lc_ranking_loss(const lc_sample *const *samples, const double *predicted, int count,
                       const lc_train_options *options, double *gradient) {
  for (int i = 0; i < count; i++) {
    gradient[i] = 0;
  }
  const double loss = pair_loss(samples, predicted, count, options, gradient);
  return loss + time_loss(samples, predicted, count, options, gradient);
}
