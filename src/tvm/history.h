// The measurements that a CostModel adapts to. There is a limit to how many it holds, so that an
// update takes no longer late in a run than early on.
#ifndef LOOPCAST_TVM_HISTORY_H
#define LOOPCAST_TVM_HISTORY_H

#include "tvm/corpus.h"

// About ten for each unknown that adaptation fits.
enum { LC_HISTORY_SIZE = 1024 };

// A zeroed struct is empty.
typedef struct lc_history {
  int count;
  // By group, and within a group from the oldest on. There is room for one that is being added.
  uint64_t groups[LC_HISTORY_SIZE + 1];
  lc_measured items[LC_HISTORY_SIZE + 1];
} lc_history;

// Takes over the item's graph. When it is full, it forgets the oldest item of the largest group.
void lc_history_add(lc_history *history, uint64_t group, lc_measured item);
// Adds all items to the dataset, which borrows their graphs until the history next changes.
LC_CHECKED lc_status lc_history_share(const lc_history *history, lc_dataset *dataset,
                                      lc_error *error);
// Empties it.
void lc_history_release(lc_history *history);

#endif
