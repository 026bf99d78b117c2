// Measures what the units of work cost on a GPU, with the kernels of probes.cu.
#ifndef LOOPCAST_BUNDLE_GPU_PROBES_H
#define LOOPCAST_BUNDLE_GPU_PROBES_H

#include "cuda/compiler.h"
#include "cuda/driver.h"
#include "loopcast/device.h"

// In the bundle's folder.
#define LC_GPU_PROBES_PATH "runner/bundle/probes.cu"

// Fills in the `costs` of the driver's GPU, which `found` describes. It takes a buffer of four to
// eight times the L2 cache. After a failure, the process may be unable to use the GPU.
LC_CHECKED lc_status lc_gpu_calibrate(const lc_cuda_driver *cuda, const lc_cuda_compiler *nvrtc,
                                      lc_named_gpu *found, lc_error *error);

#endif
