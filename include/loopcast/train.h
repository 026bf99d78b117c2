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

// Borrows the graph for as long as the dataset lasts. Only samples with the same `group` are ranked
// against each other: one workload, on one device. All are for one kind of device.
LC_CHECKED lc_status lc_dataset_add(lc_dataset *dataset, uint64_t group, const lc_graph *graph,
                                    double seconds, lc_error *error);
// The same for a program whose run timed out: it counts as slower, by any amount, than all that its
// group has so far. In a group with no times yet it tells nothing, and is dropped. Do not add a
// program that failed in another way, since that says nothing of its time.
LC_CHECKED lc_status lc_dataset_add_failure(lc_dataset *dataset, uint64_t group,
                                            const lc_graph *graph, lc_error *error);
// Training draws a group by this weight, at first 1, times the root of its size.
void lc_dataset_weigh(lc_dataset *dataset, uint64_t group, double weight);
int lc_dataset_size(const lc_dataset *dataset);

typedef struct lc_train_options {
  int steps;  // Of 128 samples each. The learning rate falls to zero over them.
  double learning_rate;
  double weight_decay;
  double time_weight;  // Of the loss on log-time; the loss on pairs has weight 1.
  // Of a list's mean error in log-time, the share that is put down to the machine's drift, if its
  // device is not calibrated. From 0 to 1.
  double drift;
  double top_focus;  // A pair's weight is (best time / its faster time) to this power.
  double sharpness;  // Logits of a pair for one unit of log-time between them.
  double spread;     // A sample's chance is the number within 3% of its time to minus this power.
  double hard_negatives;  // The share of pairs, by the end, that are near twins or ranked wrong.
  double restraint;       // Of the penalty on factors away from 1.
  double jitter;          // Width of the noise added to the features.
  uint64_t seed;
  int threads;  // The result does not depend on it.
} lc_train_options;

// The trainer borrows the model, which it changes, and the dataset, which must not change.
LC_CHECKED lc_status lc_trainer_create(lc_model *model, const lc_dataset *dataset,
                                       const lc_train_options *options, lc_trainer **trainer,
                                       lc_error *error);
// Takes up to `steps` of the remaining steps, and gives their mean loss.
LC_CHECKED lc_status lc_trainer_run(lc_trainer *trainer, int steps, double *loss, lc_error *error);
// All that the steps so far have changed, the model too, in bytes that the caller frees.
LC_CHECKED lc_status lc_trainer_pack(const lc_trainer *trainer, char **bytes, size_t *size,
                                     lc_error *error);
// Goes on from such bytes as if it had never stopped. They must be from this version of the
// library, with the same dataset and options; only their size and step can be checked here.
LC_CHECKED lc_status lc_trainer_unpack(lc_trainer *trainer, const char *bytes, size_t size,
                                       lc_error *error);
int lc_trainer_steps_done(const lc_trainer *trainer);
// Accepts NULL.
void lc_trainer_destroy(lc_trainer *trainer);

// After training: notes in the model what its data is like and how well it fits that, from which it
// tells how far off a prediction may be.
LC_CHECKED lc_status lc_model_review(lc_model *model, const lc_dataset *dataset, lc_error *error);

// Fits the device's part of a trained model to a few measurements, with the model as the prior, and
// leaves the network alone. On failure the model may have changed.
LC_CHECKED lc_status lc_model_adapt(lc_model *model, const lc_dataset *dataset, lc_error *error);

// Name; each compares the predicted times of one group with the measured ones.
#define LC_METRICS(X)                                                                       \
  X(kendall_tau) /* tau-b */                                                                \
  X(spearman)                                                                               \
  X(pairwise_accuracy) /* on pairs 5% or more apart */                                      \
  X(top1)              /* the best time of all, over that of the model's first */           \
  X(top_k)             /* the same for the best among its first k */                        \
  X(recall)            /* the share of the best k that are among its first k */             \
  X(ndcg)              /* of its first k, with the best time over each one's as the gain */ \
  X(time_error)        /* the geometric mean of the factor by which times are off */

typedef struct lc_metrics {
#define LC_DECLARE_METRIC(name) double name;
  LC_METRICS(LC_DECLARE_METRIC)
#undef LC_DECLARE_METRIC
} lc_metrics;

// Times are positive. Of equal predictions the slower ranks first, so that a tie earns nothing.
// Refuses measured times that are all equal.
LC_CHECKED lc_status lc_compare_times(const double *measured, const double *predicted, int count,
                                      int k, lc_metrics *metrics, lc_error *error);

// Draws up to `*count` of the times that lie `gap` (as 0.03) or more behind the last one so kept,
// from the fastest on. Gives their positions in `chosen`, and their number in `*count`.
LC_CHECKED lc_status lc_draw_spread(const double *seconds, int size, double gap, uint64_t seed,
                                    int *chosen, int *count, lc_error *error);

#endif
