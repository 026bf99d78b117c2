// What one call of a GPU function does: the buffers that it uses, and the kernels that it launches.
// The interpreter and a bundle's runner both take this, so neither needs TVM's host code.
#ifndef LOOPCAST_CUDA_PLAN_H
#define LOOPCAST_CUDA_PLAN_H

#include <stdint.h>

enum { LC_SCALAR = -1 };

typedef struct lc_kernel_argument {
  int buffer;      // Its number in the plan, or LC_SCALAR.
  int bytes;       // Of the parameter.
  uint64_t value;  // The offset in the buffer, or the scalar's bits.
} lc_kernel_argument;

typedef struct lc_launch {
  const char *kernel;
  int64_t grid[3];
  int64_t block[3];
  int64_t shared_bytes;  // Dynamic.
  lc_kernel_argument *arguments;
  int argument_count;
} lc_launch;

// It borrows all that it points to.
typedef struct lc_plan {
  int64_t *buffer_bytes;  // The function's tensors come first, and then its workspaces.
  int tensor_count;
  int buffer_count;
  lc_launch *launches;
  int launch_count;
} lc_plan;

#endif
