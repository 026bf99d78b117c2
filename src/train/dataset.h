#ifndef LOOPCAST_TRAIN_DATASET_H
#define LOOPCAST_TRAIN_DATASET_H

#include "base/containers.h"
#include "loopcast/train.h"

typedef struct lc_sample {
  lc_graph *graph;
  double log_seconds;
  bool is_lower_bound;
  struct lc_group *group;
} lc_sample;

typedef struct lc_group {
  lc_list samples;
  double best_log_seconds;  // Both leave out lower bounds.
  double worst_log_seconds;
} lc_group;

struct lc_dataset {
  lc_arena arena;
  lc_list samples;
  lc_list groups;
  lc_map groups_by_key;
};

#endif
