// How far off a prediction may be: as far as the model's errors in training were, and further for
// a program or a device that is unlike those.
#include <math.h>

#include "base/numbers.h"
#include "model/network.h"

// All are standard deviations of log-time, or factors on them. They are judgements, not fits;
// benchmarks/accuracy.py tells how many unseen times the intervals hold.
static const double kUnseenWorkload = 1.5;  // Over the error on the training data itself.
static const double kStrangeness = 0.5;     // The power of it by which the error grows.
static const double kStrangest = 4;
static const double kUncalibrated = 0.25;  // A nominal clock is off by about this much.
static const double kOtherCosts = 0.5;     // The share of a change in unit costs that is misjudged.
static const double kNoExperience = 0.5;

// Keeps a unit of the embedding that hardly moved in training from deciding all.
static const double kLeastSpread = 0.1;

void lc_pool_embedding(const lc_pass *pass, float *pooled) {
  const int terms = lc_term_count(pass->graph->device_kind);
  for (int i = 0; i < LC_EMBEDDING_WIDTH; i++) {
    pooled[i] = 0;
  }
  for (size_t block = 0; pass->embeddings && block < (size_t)pass->graph->counts[LC_NODE_BLOCK];
       block++) {
    double seconds = 0;
    for (int term = 0; term < terms; term++) {
      seconds += pass->causes[block * terms + term];
    }
    lc_add_scaled(pooled, pass->embeddings + block * LC_EMBEDDING_WIDTH,
                  (float)(seconds / pass->seconds), LC_EMBEDDING_WIDTH);
  }
}

bool lc_graph_is_calibrated(const lc_graph *graph) {
  bool found = false;
  for (int term = 0; term < lc_term_count(graph->device_kind); term++) {
    found |= graph->calibration[term] != 1;
  }
  return found;
}

double lc_strangeness(const lc_model *model, const lc_pass *pass) {
  const float *means = model->parameters + model->layout.seen_embedding;
  const float *spreads = model->parameters + model->layout.seen_spread;
  if (!pass->embeddings || !(model->parameters[model->layout.seen_error] > 0)) {
    return 1;
  }
  float pooled[LC_EMBEDDING_WIDTH];
  lc_pool_embedding(pass, pooled);
  double squares = 0;
  for (int i = 0; i < LC_EMBEDDING_WIDTH; i++) {
    const double gap = (pooled[i] - means[i]) / lc_fmax(spreads[i], kLeastSpread);
    squares += gap * gap;
  }
  return lc_fmin(pow(lc_fmax(squares / LC_EMBEDDING_WIDTH, 1), kStrangeness), kStrangest);
}

// Each term's cost against that in training, by its share of the time, less what all have in
// common: a faster clock changes nothing else.
static double device_deviation(const lc_model *model, const lc_pass *pass) {
  const float *seen = model->parameters + model->layout.seen_calibration;
  const lc_graph *graph = pass->graph;
  if (!model->is_calibrated || !lc_graph_is_calibrated(graph)) {
    return kUncalibrated;
  }
  double common = 0;
  for (int term = 0; term < model->terms; term++) {
    common += (logf(graph->calibration[term]) - seen[term]) / model->terms;
  }
  double gap = 0;
  for (int i = 0; i < graph->counts[LC_NODE_BLOCK] * model->terms; i++) {
    const int term = i % model->terms;
    gap += pass->causes[i] / pass->seconds *
           fabs(logf(graph->calibration[term]) - seen[term] - common);
  }
  return kOtherCosts * gap;
}

double lc_deviation(const lc_model *model, const lc_pass *pass) {
  const double seen = model->parameters[model->layout.seen_error];
  return seen > 0 ? lc_fmin(hypot(kUnseenWorkload * seen * lc_strangeness(model, pass),
                                  device_deviation(model, pass)),
                            2)
                  : kNoExperience;
}

lc_interval_seconds lc_interval_around(double seconds, double deviation) {
  static const double kEightyPercent = 1.2816;  // Of a normal distribution, to either side.
  const double factor = exp(kEightyPercent * deviation);
  return (lc_interval_seconds){seconds / factor, seconds * factor};
}
