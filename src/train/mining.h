// Chooses the pairs that training sees.
//
// Pairs are easy, medium or hard by the gap between their times, and the mix moves from the first
// to the last as training goes on. Hard negatives come in as well: near-identical programs with
// different times, and pairs that the model last ranked the wrong way round.
#ifndef LOOPCAST_TRAIN_MINING_H
#define LOOPCAST_TRAIN_MINING_H

#include "base/random.h"
#include "train/dataset.h"

typedef struct lc_miner lc_miner;

typedef struct lc_mined {
  const lc_sample *sample;
  double predicted;  // Its latest log-time, which the trainer fills in; NaN before that.
  // The sum of the sampling weights of its group's members, up to and including this one.
  double cumulative_weight;
  // The program most like it in work whose time clearly differs, or NULL.
  struct lc_mined *twin;
} lc_mined;

// Borrows the dataset, which has samples. NULL if memory runs out.
lc_miner *lc_miner_create(const lc_dataset *dataset, const lc_train_options *options);
// Accepts NULL.
void lc_miner_destroy(lc_miner *miner);

// The members of all groups, in one array.
lc_mined *lc_miner_members(const lc_miner *miner, int *count);

// Fills in `2 * pairs` members of one group. `progress` runs from 0 to 1.
void lc_miner_draw(const lc_miner *miner, lc_random *random, double progress, lc_mined **members,
                   int pairs);

#endif
