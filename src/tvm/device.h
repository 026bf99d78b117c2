#ifndef LOOPCAST_TVM_DEVICE_H
#define LOOPCAST_TVM_DEVICE_H

#include "loopcast/device.h"
#include "tvm/ffi.h"

// The hardware, and the device that it is under the latest target. Asking LLVM about a target
// takes as long as scoring many candidates, so the answer is kept.
typedef struct lc_device_source {
  lc_device hardware;
  TVMFFIAny target;
  lc_device device;
  bool is_gpu;
} lc_device_source;

// `description` is a Map of lc_device's fields, or None for this machine.
LC_CHECKED lc_status lc_device_source_init(lc_device_source *source, TVMFFIAny description,
                                           lc_error *error);
void lc_device_source_release(lc_device_source *source);

// Sets `device`. The target, which may be None, gives the thread count, and the vector width that
// the compiler may use.
LC_CHECKED lc_status lc_device_source_aim(lc_device_source *source, TVMFFIAny target,
                                          lc_error *error);

#endif
