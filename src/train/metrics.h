#ifndef LOOPCAST_TRAIN_METRICS_H
#define LOOPCAST_TRAIN_METRICS_H

#include "loopcast/train.h"

// The metrics of one group, from the logs of its times. `groups` is 0 if they are all equal.
lc_metrics lc_compare_times(const double *measured, const double *predicted, int count);

#endif
