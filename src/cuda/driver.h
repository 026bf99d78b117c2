// The part of NVIDIA's driver that runs and times kernels. It is opened at run time, so nothing
// needs CUDA to build. Drivers for CUDA 12 and 13 have all of these symbols.
#ifndef LOOPCAST_CUDA_DRIVER_H
#define LOOPCAST_CUDA_DRIVER_H

#include <stddef.h>
#include <stdint.h>

#include "loopcast/status.h"

// Our name, the symbol, and its parameters. Handles are `void *`. Each gives 0 on success.
// clang-format off
#define LC_CUDA_FUNCTIONS(X)                                                                   \
  X(init, cuInit, (unsigned flags))                                                            \
  X(error_name, cuGetErrorName, (int code, const char **name))                                 \
  X(get_device, cuDeviceGet, (int *device, int ordinal))                                       \
  X(retain_context, cuDevicePrimaryCtxRetain, (void **context, int device))                    \
  X(set_context, cuCtxSetCurrent, (void *context))                                             \
  X(load_module, cuModuleLoad, (void **module, const char *path))                              \
  X(unload_module, cuModuleUnload, (void *module))                                             \
  X(get_function, cuModuleGetFunction, (void **function, void *module, const char *name))      \
  X(set_attribute, cuFuncSetAttribute, (void *function, int attribute, int value))             \
  X(allocate, cuMemAlloc_v2, (uint64_t *address, size_t bytes))                                \
  X(release, cuMemFree_v2, (uint64_t address))                                                 \
  X(upload, cuMemcpyHtoD_v2, (uint64_t address, const void *source, size_t bytes))             \
  X(download, cuMemcpyDtoH_v2, (void *destination, uint64_t address, size_t bytes))            \
  X(fill, cuMemsetD8_v2, (uint64_t address, unsigned char value, size_t bytes))                \
  X(launch, cuLaunchKernel,                                                                    \
    (void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,      \
     unsigned block_y, unsigned block_z, unsigned shared_bytes, void *stream,                  \
     void **parameters, void **extra))                                                         \
  X(create_stream, cuStreamCreate, (void **stream, unsigned flags))                            \
  X(destroy_stream, cuStreamDestroy_v2, (void *stream))                                        \
  X(wait, cuStreamSynchronize, (void *stream))                                                 \
  X(create_event, cuEventCreate, (void **event, unsigned flags))                               \
  X(destroy_event, cuEventDestroy_v2, (void *event))                                           \
  X(record, cuEventRecord, (void *event, void *stream))                                        \
  X(elapsed, cuEventElapsedTime, (float *milliseconds, void *start, void *end))                \
  X(begin_capture, cuStreamBeginCapture_v2, (void *stream, int mode))                          \
  X(end_capture, cuStreamEndCapture, (void *stream, void **graph))                             \
  X(instantiate, cuGraphInstantiateWithFlags, (void **runnable, void *graph, uint64_t flags))  \
  X(launch_graph, cuGraphLaunch, (void *runnable, void *stream))                               \
  X(destroy_graph, cuGraphDestroy, (void *graph))                                              \
  X(destroy_runnable, cuGraphExecDestroy, (void *runnable))
// clang-format on

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define LC_DECLARE_CUDA_FUNCTION(name, symbol, parameters) int(*name) parameters;
typedef struct lc_cuda_driver {
  LC_CUDA_FUNCTIONS(LC_DECLARE_CUDA_FUNCTION)
  int version;  // The latest CUDA that it serves, such as 12040 for 12.4.
  // The stream takes its turn with the default one, on which copies run.
  void *stream;
  void *start;
  void *end;
} lc_cuda_driver;

// Starts CUDA on the first GPU, for the calling thread. The process must not fork afterwards. The
// context is the one that CUDA's runtime uses too, and it stays after the driver is closed.
LC_CHECKED lc_status lc_cuda_driver_open(lc_cuda_driver *cuda, lc_error *error);
void lc_cuda_driver_close(lc_cuda_driver *cuda);

// For a function's result. After a kernel's fault, every function fails until the process ends.
LC_CHECKED lc_status lc_cuda_check(const lc_cuda_driver *cuda, int code, const char *action,
                                   lc_error *error);
// It needs `error` in scope, as in LC_CUDA(cuda, wait, cuda->stream).
#define LC_CUDA(cuda, name, ...) lc_cuda_check(cuda, (cuda)->name(__VA_ARGS__), #name, error)

#endif
