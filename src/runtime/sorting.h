// The functions of TVM's runtime with which kernels sort. Equal elements keep their order.
#ifndef LOOPCAST_RUNTIME_SORTING_H
#define LOOPCAST_RUNTIME_SORTING_H

#include "runtime/runtime.h"

// By TVM's name. NULL for any other.
LC_RUNTIME lc_packed_function *lc_sorting_function(const char *name);

#endif
