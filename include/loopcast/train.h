// Training and evaluation on measured programs. A dataset or trainer serves one thread at a time.
#ifndef LOOPCAST_TRAIN_H
#define LOOPCAST_TRAIN_H

#include "loopcast/model.h"

typedef struct lc_dataset lc_dataset;
typedef struct lc_trainer lc_trainer;

// NULL if memory runs out.
lc_dataset *lc_dataset_create(void);
// Accepts NULL.
void lc_dataset_destroy(lc_dataset *dataset);

// Takes the graph over, even on failure. Only samples with the same `group` are ranked against each
// other: one workload, on one device.
LC_CHECKED lc_status lc_dataset_add(lc_dataset *dataset, uint64_t group, lc_graph *graph,
                                    double seconds, lc_error *error);
// The same for a program that hung or crashed: it counts as slower, by any amount, than all that
// its group has so far. In a group with no times yet it tells nothing, and is dropped.
LC_CHECKED lc_status lc_dataset_add_failure(lc_dataset *dataset, uint64_t group, lc_graph *graph,
                                            lc_error *error);
int lc_dataset_size(const lc_dataset *dataset);

typedef struct lc_train_options {
  int steps;  // Of 128 samples each. The learning rate falls to zero over them.
  double learning_rate;
  double weight_decay;
  double time_weight;  // Of the loss on log-time; the loss on pairs has weight 1.
  double top_focus;    // A pair's weight is (best time / its faster time) to this power.
  double restraint;    // Of the penalty on factors away from 1.
  double jitter;       // Width of the noise added to the features.
  uint64_t seed;
  int threads;  // The result does not depend on it.
} lc_train_options;

// The trainer borrows the model, which it changes, and the dataset, which must not change.
LC_CHECKED lc_status lc_trainer_create(lc_model *model, const lc_dataset *dataset,
                                       const lc_train_options *options, lc_trainer **trainer,
                                       lc_error *error);
// Takes up to `steps` of the remaining steps, and gives their mean loss.
LC_CHECKED lc_status lc_trainer_run(lc_trainer *trainer, int steps, double *loss, lc_error *error);
// Accepts NULL.
void lc_trainer_destroy(lc_trainer *trainer);

// Fine-tunes a trained model on a few measurements, as gently as its errors on them allow. On
// failure the model may have changed.
LC_CHECKED lc_status lc_model_adapt(lc_model *model, const lc_dataset *dataset, int threads,
                                    lc_error *error);

// Means over the groups with two different times or more. Failures are left out.
typedef struct lc_metrics {
  int groups;
  double kendall_tau;        // tau-b
  double pairwise_accuracy;  // On pairs 5% or more apart.
  double top1;               // The best time of all, over the best among the model's first 1 or 5.
  double top5;
  double time_error;  // The geometric mean of the factor by which times are off.
} lc_metrics;

LC_CHECKED lc_status lc_evaluate(const lc_model *model, const lc_dataset *dataset,
                                 lc_metrics *metrics, lc_error *error);

#endif
