// Kinds of program that TVM's GPU lowering gets wrong, or cannot build. Each was found by executing
// random programs (benchmarks/gpu_execution.py), and the search leaves them out.
#ifndef LOOPCAST_NEST_HAZARDS_H
#define LOOPCAST_NEST_HAZARDS_H

#include "loopcast/nest.h"

// What is wrong with a finished nest; NULL if nothing is known to be, as for any on a CPU.
const char *lc_nest_hazard(const lc_nest *nest);

#endif
