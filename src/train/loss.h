#ifndef LOOPCAST_TRAIN_LOSS_H
#define LOOPCAST_TRAIN_LOSS_H

#include "train/dataset.h"

// The loss of some samples of one group, given the logarithms of their predicted times. Samples 0
// and 1 are a mined pair, as are 2 and 3, and so on; all other pairs count too, but less.
// `gradient` gets the loss's derivative by each prediction.
double lc_ranking_loss(const lc_sample *const *samples, const double *predicted, int count,
                       const lc_train_options *options, double *gradient);

#endif
