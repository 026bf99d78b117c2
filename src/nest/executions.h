#ifndef LOOPCAST_NEST_EXECUTIONS_H
#define LOOPCAST_NEST_EXECUTIONS_H

#include "nest/form.h"

// A count, or an upper bound on it.
typedef struct lc_tally {
  double count;
  bool exact;
} lc_tally;

// In how many iterations of the loops around `node` all `guards` hold.
lc_tally lc_count_executions(const lc_node *node, const lc_guard *guards);

#endif
