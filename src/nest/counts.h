#ifndef LOOPCAST_NEST_COUNTS_H
#define LOOPCAST_NEST_COUNTS_H

#include "nest/form.h"

// Of one LC_OP_MATRIX, whose operands are the two factors and the accumulator.
double lc_matrix_operations(const lc_expr *product);

#endif
