// A CUDA library of TVM's, on a machine that need have no GPU. Its host code runs as it is, but its
// launches and allocations are only written down, as a plan.
#ifndef LOOPCAST_TVM_GPU_LIBRARY_H
#define LOOPCAST_TVM_GPU_LIBRARY_H

#include "base/containers.h"
#include "cuda/plan.h"
#include "tvm/ffi.h"

// One of its device modules.
typedef struct lc_device_code {
  const char *bytes;  // An image (cuda/image.h), or CUDA source.
  size_t size;
} lc_device_code;

typedef struct lc_gpu_library {
  lc_arena arena;
  lc_list codes;  // Of lc_device_code, which point into the library.
  // Private:
  lc_list kernels;
  void *context;
} lc_gpu_library;

// TVM must have loaded the file, and its host code must not have run. From then on it can only be
// recorded. The result stays for as long as the process does, since the host code keeps pointers.
LC_CHECKED lc_status lc_gpu_library_open(const char *path, lc_gpu_library **library,
                                         lc_error *error);

// Calls one of its functions. The tensors among the arguments may be on any device, and their data
// is not touched. `tensors` gets them, and has room for all. One that has the same bytes as an
// earlier one is the same buffer, and is left out. The plan lives in `arena`.
LC_CHECKED lc_status lc_record_plan(const TVMFFIAny *function, lc_ffi_list_view arguments,
                                    lc_arena *arena, lc_plan *plan, const DLTensor **tensors,
                                    lc_error *error);

#endif
