// A logistic loss on pairs, plus a Huber loss on log-time. A pair's label is soft: the chance that
// the measured gap implies. Hard labels would push every gap towards infinity, against the loss on
// time, and would trust a gap of 3% as much as one of 300%.
#include "train/loss.h"

#include <math.h>

// Logits for one unit of log-time: twice as fast is 94% sure.
static const double kSharpness = 4;
// Smaller gaps are within the noise of timing.
static const double kNoise = 0.02;
static const double kHuberKnee = 0.5;

static double sigmoid(double logit) {
  return 1 / (1 + exp(-logit));
}

static double soft_plus(double logit) {
  return fmax(logit, 0) + log1p(exp(-fabs(logit)));
}

static double pair_loss(const lc_sample *const *samples, const double *predicted, int count,
                        double top_focus, double *slopes) {
  double total = 0;
  double weights = 0;
  for (int fast = 0; fast < count; fast++) {
    const lc_sample *winner = samples[fast];
    if (winner->is_lower_bound) {
      continue;
    }
    const double weight = exp(top_focus * (winner->group->best_log_seconds - winner->log_seconds));
    for (int slow = 0; slow < count; slow++) {
      const double gap = samples[slow]->log_seconds - winner->log_seconds;
      if (gap < kNoise) {
        continue;
      }
      double logit = kSharpness * (predicted[slow] - predicted[fast]);
      if (samples[slow]->is_lower_bound) {  // A larger gap is just as right.
        logit = fmin(logit, kSharpness * gap);
      }
      const double label = sigmoid(kSharpness * gap);
      const double slope = weight * kSharpness * (sigmoid(logit) - label);
      total += weight * (soft_plus(logit) - label * logit);
      weights += weight;
      slopes[slow] += slope;
      slopes[fast] -= slope;
    }
  }
  for (int i = 0; weights > 0 && i < count; i++) {
    slopes[i] /= weights;
  }
  return weights > 0 ? total / weights : 0;
}

double lc_ranking_loss(const lc_sample *const *samples, const double *predicted, int count,
                       const lc_train_options *options, double *slopes) {
  for (int i = 0; i < count; i++) {
    slopes[i] = 0;
  }
  double loss = pair_loss(samples, predicted, count, options->top_focus, slopes);
  const double weight = options->time_weight / count;
  for (int i = 0; i < count; i++) {
    const double raw = predicted[i] - samples[i]->log_seconds;
    const double miss = samples[i]->is_lower_bound ? fmin(raw, 0) : raw;
    const double clipped = fmax(fmin(miss, kHuberKnee), -kHuberKnee);
    loss += weight * clipped * (miss - clipped / 2);
    slopes[i] += weight * clipped;
  }
  return loss;
}
