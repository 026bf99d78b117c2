#ifndef LOOPCAST_NEST_FOOTPRINT_H
#define LOOPCAST_NEST_FOOTPRINT_H

#include "nest/executions.h"

// The number of distinct elements of `buffer` that one whole run of `node` touches, over all its
// accesses and with their guards. `outer[depth]` is the iteration of each loop around the node;
// NULL means the first. Data-dependent indices give an upper bound, as do irregular patterns of
// over 2^28 elements or 2^26 steps.
lc_tally lc_footprint(const lc_node *node, const lc_buffer *buffer, const int64_t *outer);

#endif
